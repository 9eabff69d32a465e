"""`turing convert --calibration`."""

import pytest
import torch
from convert.folders import TEXTS, byte_level, save_folder
from models.logits import mean_kl, our_logits, reference_logits


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text("".join(TEXTS).replace("\0", ""))
    return path


@pytest.mark.parametrize("variant", ["llama-wide", "phi3", "gpt2"])
def test_calibration_spares_the_columns_with_large_inputs(build, convert, tmp_path, text, variant):
    model = save_folder(tmp_path, variant)
    for name, parameter in model.named_parameters():
        if name.endswith(
            ("layernorm.weight", "ln_1.weight", "ln_2.weight")
        ):  # a few loud inputs, as in real models
            parameter.data *= torch.where(torch.arange(len(parameter)) % 16 == 3, 3, 0.2)
    model.save_pretrained(tmp_path)
    tokens = byte_level().encode("The tide turned at 4 o'clock, and nobody on the pier had noticed. " * 3).ids

    def loss(*flags):
        path = convert(tmp_path, "--quant", "Q4_K_S", *flags)
        return mean_kl(reference_logits(model, tokens), our_logits(build, path, tokens)), path.stat().st_size

    (plain, plain_size), (calibrated, size) = loss(), loss("--calibration", text, "--chunks", "4")
    assert calibrated < 0.8 * plain
    assert size == plain_size


def test_the_file_depends_on_the_text_and_not_on_the_threads(convert, tmp_path, text):
    save_folder(tmp_path)

    def written(*flags):
        return convert(tmp_path, "--quant", "Q4_0", "--calibration", text, *flags).read_bytes()

    assert written("--threads", "1") == written("--threads", "3") != written("--chunks", "1")


def test_both_formats_get_the_same_matrices(build, convert, tmp_path, text):
    save_folder(tmp_path)
    flags = "--quant", "Q4_0", "--calibration", text
    gguf, tgate = (
        our_logits(build, convert(tmp_path, *flags, name=name), [5, 6, 7])
        for name in ("out.gguf", "out.tgate")
    )
    assert (gguf == tgate).all()
    assert (gguf != our_logits(build, tmp_path, [5, 6, 7], quant="Q4_0")).any()


def test_calibration_follows_the_memory_plan(convert, tmp_path, text):
    save_folder(tmp_path)
    assert "50 MiB" in convert(tmp_path, "--quant=Q4_0", "--calibration", text, "--memory=50M", status=1)
    assert not list(tmp_path.glob("out*"))


def test_a_calibration_that_would_do_nothing_is_refused(convert, tmp_path, text):
    save_folder(tmp_path)
    assert "requires --quant" in convert(tmp_path, "--calibration", text, status=2)
    for quant in ("F16", "Q8_0"):
        assert "nothing to calibrate" in convert(tmp_path, "--quant", quant, "--calibration", text, status=1)
    for content, message in [
        (b"", "has 0 tokens"),
        (b"Too short.", "at least 256"),
        (b"caf\xe9" * 300, "UTF-8"),
    ]:
        text.write_bytes(content)
        assert message in convert(tmp_path, "--quant", "Q4_0", "--calibration", text, status=1)
    assert not list(tmp_path.glob("out*"))
