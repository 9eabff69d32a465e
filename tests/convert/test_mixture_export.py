"""`turing convert` and `turing show` with mixtures of experts."""

import json
import subprocess

import gguf
import numpy as np
import pytest
from convert.folders import TEXTS, byte_level
from convert.test_gguf_export import tensors_of
from models.logits import mean_kl, our_logits, reference_logits
from models.tiny_checkpoints import random_tokens
from models.tiny_hybrids import build_hybrid
from models.tiny_mixtures import (
    FOLDER_VARIANTS,
    GGUF_VARIANTS,
    build_mixture,
    expert_stacks,
    save_reader_with_experts,
    store_in_mxfp4,
    write_mixture_gguf,
)

TOKENS = random_tokens(80)


def save_tokenizer(folder):
    byte_level().save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))


def save_mixture(folder, variant, **changes):
    model = build_mixture(variant, **changes)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return model


@pytest.mark.parametrize("variant", GGUF_VARIANTS)
def test_gguf_is_as_llama_cpp_writes_it(build, convert, tmp_path, variant):
    model = save_mixture(tmp_path, variant)
    ours = convert(tmp_path)
    assert mean_kl(reference_logits(model, TOKENS), our_logits(build, ours, TOKENS)) < 1e-4
    written, expected = tensors_of(ours), tensors_of(write_mixture_gguf(model, tmp_path / "theirs.gguf"))
    assert written.keys() == expected.keys()
    for name, tensor in expected.items():
        np.testing.assert_array_equal(written[name].data, tensor.data, err_msg=name, strict=True)


@pytest.mark.parametrize("variant", FOLDER_VARIANTS)
def test_what_gguf_cannot_express_is_refused_by_name(convert, tmp_path, variant):
    save_mixture(tmp_path, variant)
    assert variant.split("-")[1] in convert(tmp_path, status=1)


@pytest.mark.parametrize("variant", ["granitemoe", "gpt_oss"])
def test_both_formats_hold_what_quantising_on_load_gives(build, convert, tmp_path, variant):
    save_mixture(tmp_path, variant)
    expected = our_logits(build, tmp_path, TOKENS, quant="Q4_0")
    packed = convert(tmp_path, "--quant", "Q4_0", "--threads", "3", name="out.tgate")
    for path in [
        convert(tmp_path, "--quant", "Q4_0", "--threads", "3"),
        packed,
        convert(packed, name="again.gguf"),
    ]:
        np.testing.assert_array_equal(our_logits(build, path, TOKENS), expected, err_msg=path.name)


def test_the_language_model_of_qwen3_vl(build, convert, tmp_path):
    model = save_reader_with_experts(tmp_path)
    save_tokenizer(tmp_path)
    path = convert(tmp_path, "--mmproj", "none")
    assert mean_kl(reference_logits(model, TOKENS), our_logits(build, path, TOKENS)) < 1e-4


def test_a_family_that_is_only_read_is_refused_by_name(convert, tmp_path):
    build_hybrid("qwen3_next").save_pretrained(tmp_path)
    save_tokenizer(tmp_path)
    assert '"qwen3_next", which Turing cannot write as GGUF' in convert(tmp_path, status=1)


def test_mxfp4_is_copied_without_loss(convert, tmp_path):
    model = save_mixture(tmp_path, "gpt_oss")
    store_in_mxfp4(model, tmp_path)
    written = tensors_of(convert(tmp_path, "--quant", "Q8_0"))
    for name, stack in expert_stacks(model):
        assert written[name].tensor_type.name == ("MXFP4" if name.endswith("weight") else "F32")
        np.testing.assert_array_equal(gguf.dequantize(written[name].data, written[name].tensor_type), stack)


def test_calibration_leaves_routed_experts_as_they_would_be(convert, tmp_path):
    save_mixture(tmp_path, "qwen3_moe")
    text = tmp_path / "text.txt"
    text.write_text("".join(TEXTS).replace("\0", ""))
    plain = tensors_of(convert(tmp_path, "--quant", "Q4_0", name="plain.gguf"))
    calibrated = tensors_of(convert(tmp_path, "--quant", "Q4_0", "--calibration", text, "--chunks", "1"))
    changed = {name for name in plain if not np.array_equal(plain[name].data, calibrated[name].data)}
    assert "blk.1.attn_q.weight" in changed
    assert not [name for name in changed if "ffn" in name]


def test_show_names_the_experts(build, tmp_path):
    save_mixture(tmp_path, "qwen3_moe-mlp_only_layers", num_hidden_layers=3)
    shown = subprocess.run(
        [build / "turing", "show", tmp_path], capture_output=True, text=True, check=True
    ).stdout
    assert "3 of 12 for each token, in 2 layers" in shown
