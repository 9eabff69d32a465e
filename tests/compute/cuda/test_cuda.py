"""Whole models through the CUDA module: on the emulator, and on a GPU where there is one."""

import shutil

import pytest
from models.logits import Refused, mean_kl, our_logits, reference_logits
from models.tiny_checkpoints import VARIANTS, build_model, random_tokens

EMULATED_VARIANTS = ["llama-biases", "mistral-window", "qwen3", "gpt2"]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    build_model("llama-wide", num_hidden_layers=1).save_pretrained(folder)
    return folder


@pytest.fixture
def bare(build, tmp_path_factory):
    """A folder with the probe and no module."""
    folder = tmp_path_factory.mktemp("build")
    shutil.copy(build / "logits_probe", folder)
    return folder


@pytest.fixture
def emulated(build, bare):
    shutil.copy(build / "libturing_emulated_module.so", bare / "libturing_cuda.so")
    return bare


@pytest.fixture(scope="module")
def gpu(build, llama):
    try:
        our_logits(build, llama, [1], "cuda")
    except Refused as refusal:
        if "no CUDA module" in str(refusal) or "no NVIDIA" in str(refusal):
            pytest.skip(str(refusal))
        raise
    return build


def test_a_missing_or_broken_module_is_named(bare, llama):
    with pytest.raises(Refused, match="no CUDA module: .*libturing_cuda.so is missing"):
        our_logits(bare, llama, [1], "cuda")
    (bare / "libturing_cuda.so").write_text("not a library")
    with pytest.raises(Refused, match="cannot load the CUDA module"):
        our_logits(bare, llama, [1], "cuda")


def test_an_unsupported_head_width_is_named(emulated, tmp_path):
    build_model("llama", head_dim=24).save_pretrained(tmp_path)
    with pytest.raises(Refused, match="heads of width 24"):
        our_logits(emulated, tmp_path, [1], "cuda")


@pytest.mark.parametrize(
    ("device", "variant"),
    [("emulated", name) for name in EMULATED_VARIANTS] + [("gpu", name) for name in VARIANTS],
)
def test_logits_match_transformers(request, tmp_path, device, variant):
    programs = request.getfixturevalue(device)
    model, tokens = build_model(variant), random_tokens(90)
    model.save_pretrained(tmp_path)
    # Two steps through the kernels for prompts, and the last ten tokens through those for decoding.
    logits = our_logits(programs, tmp_path, tokens, "cuda", chunk=40)
    assert mean_kl(reference_logits(model, tokens), logits) < 1e-4


@pytest.mark.parametrize(
    ("device", "quant", "count"),
    [("emulated", "Q4_K_M", 35)] + [("gpu", quant, 250) for quant in ("Q4_0", "Q5_0", "Q8_0", "Q4_K_M")],
)
def test_quantised_decoding_is_right_and_has_the_same_bits_in_any_steps(request, llama, device, quant, count):
    programs, tokens = request.getfixturevalue(device), random_tokens(count)
    alone = our_logits(programs, llama, tokens, "cuda", quant, chunk=1)
    assert mean_kl(our_logits(programs, llama, tokens, "reference", quant), alone) < 1e-4
    for chunk in (13, 32):
        assert our_logits(programs, llama, tokens, "cuda", quant, chunk).tobytes() == alone.tobytes()
