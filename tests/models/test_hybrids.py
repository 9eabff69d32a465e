"""Qwen3-Next and Qwen3.5, of text and with images, from every format, against transformers."""

import functools
import shutil
import subprocess

import numpy as np
import pytest
from convert.folders import byte_level
from models.logits import Refused, mean_kl, our_logits, reference_logits
from models.test_quantised_safetensors import FP8, fp8
from models.tiny_checkpoints import edit_json, random_tokens, rope
from models.tiny_hybrids import (
    GGUF_VARIANTS,
    RECURS,
    VARIANTS,
    build_hybrid,
    build_hybrid_reader,
    save_as_published,
    write_hybrid_gguf,
)
from models.tiny_vision import error_of, image_processor, our_answer, prompt_with_tiles
from models.vision_gguf import MARKERS, add_vocabulary, write_projector
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

MAX_KL = 1e-4
TOLERANCE = 0.01  # of a log-probability
TOKENS = random_tokens(150)


@functools.cache
def expected(variant):
    return reference_logits(build_hybrid(variant), TOKENS)


@pytest.mark.parametrize("variant", VARIANTS)
def test_folder(build, tmp_path, variant):
    build_hybrid(variant).save_pretrained(tmp_path)
    for backend in ("reference", "cpu"):
        assert mean_kl(expected(variant), our_logits(build, tmp_path, TOKENS, backend)) < MAX_KL


@pytest.mark.parametrize("variant", GGUF_VARIANTS)
def test_as_published(build, tmp_path, variant):
    save_as_published(build_hybrid(variant), tmp_path)
    theirs = reference_logits(AutoModelForCausalLM.from_pretrained(tmp_path), TOKENS)
    for logits in (theirs, our_logits(build, tmp_path, TOKENS)):
        assert mean_kl(expected(variant), logits) < MAX_KL


def test_an_interval_stands_for_the_layers_types(build, tmp_path):
    build_hybrid("qwen3_next").save_pretrained(tmp_path)
    older = {
        "full_attention_interval": 2,
        "rope_theta": 500.0,
        "partial_rotary_factor": 0.5,
        "rope_scaling": None,
    }
    edit_json(tmp_path / "config.json", remove=["layer_types", "rope_parameters"], **older)
    assert mean_kl(expected("qwen3_next"), our_logits(build, tmp_path, TOKENS)) < MAX_KL


@pytest.mark.parametrize(
    ("variant", "joined"),
    [*((variant, False) for variant in GGUF_VARIANTS), ("qwen3_next", True), ("qwen3_5_text", True)],
)
def test_gguf(build, tmp_path, variant, joined):
    path = write_hybrid_gguf(build_hybrid(variant), tmp_path / "tiny.gguf", joined)
    assert mean_kl(expected(variant), our_logits(build, path, TOKENS)) < MAX_KL


@pytest.mark.parametrize(
    ("variant", "mistake"),
    [
        ("qwen3_next", {"norm_topk_prob": False}),
        ("qwen3_next", rope("default", partial_rotary_factor=0.25)),
        ("qwen3_5_text", {"rms_norm_eps": 1e-6}),
    ],
)
def test_a_small_mistake_would_show(variant, mistake):
    assert (
        mean_kl(expected(variant), reference_logits(build_hybrid(variant, **mistake), TOKENS)) > 10 * MAX_KL
    )


def test_fp8(build, tmp_path):
    """The rows that are parted from one matrix keep the scales of their blocks."""
    sizes = {"linear_num_value_heads": 4, "linear_value_head_dim": 48, "moe_intermediate_size": 64}
    save_as_published(build_hybrid("qwen3_next", **sizes), tmp_path)
    weights = tmp_path / "model.safetensors"
    codes, floats = load_file(weights), load_file(weights)
    for name in [name for name in codes if name.endswith(("_proj.weight", "qkvz.weight"))]:
        parts, floats[name] = fp8(floats[name], FP8)
        codes |= {name.removesuffix("weight") + part: tensor.contiguous() for part, tensor in parts.items()}
    save_file({name: tensor.contiguous() for name, tensor in floats.items()}, weights)
    logits = reference_logits(AutoModelForCausalLM.from_pretrained(tmp_path), TOKENS[:40])
    save_file(codes, weights)
    edit_json(tmp_path / "config.json", quantization_config=FP8)
    assert mean_kl(logits, our_logits(build, tmp_path, TOKENS[:40], "reference")) < 1e-5


def test_on_the_emulated_gpu(build, tmp_path):
    build_hybrid("qwen3_5_text").save_pretrained(tmp_path)
    shutil.copy(build / "logits_probe", tmp_path)
    shutil.copy(build / "libturing_emulated_module.so", tmp_path / "libturing_cuda.so")
    for count, chunk in ((40, 36), (6, 1)):  # a prompt, and steps that are replayed
        logits = our_logits(tmp_path, tmp_path, TOKENS[:count], "cuda", chunk=chunk)
        assert mean_kl(expected("qwen3_5_text")[:count], logits) < MAX_KL


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_5_moe"])
def test_images(build, tmp_path, family):
    def as_a_chat_model(writer, _):
        writer.add_chat_template("{{ messages[0].content }}")
        add_vocabulary(writer, MARKERS["qwen3_vl"])

    model, prompt, folder = build_hybrid_reader(family), prompt_with_tiles("qwen3_vl"), tmp_path / "folder"
    save_as_published(model, folder)
    image_processor("qwen3_vl").save_pretrained(folder)
    file = write_hybrid_gguf(model, tmp_path / "m-F32.gguf", edit=as_a_chat_model)
    write_projector(model, tmp_path / "mmproj-F32.gguf")
    for source in (folder, file):
        answer = our_answer(build, source, prompt, tmp_path)
        assert error_of(answer, model, prompt) < TOLERANCE
    assert np.array_equal(answer, our_answer(build, file, prompt, tmp_path, rows=17))
    # The first picture still matters at the end.
    prompt.tiles[0][1][:8] = 0
    assert error_of(answer, model, prompt) > 2 * TOLERANCE


@pytest.mark.parametrize("variant", ["qwen3_next", "qwen3_5_text"])
def test_a_tgate_keeps_the_bits(build, tmp_path, variant):
    model, folder, packed = build_hybrid(variant), tmp_path / "folder", tmp_path / "m.tgate"
    save_as_published(model, folder)
    byte_level().save(str(folder / "tokenizer.json"))
    file = write_hybrid_gguf(model, tmp_path / "m.gguf", edit=lambda writer, _: add_vocabulary(writer, []))
    for source in (folder, file):
        subprocess.run([build / "turing", "convert", source, "-o", packed, "--quant", "Q8_0"], check=True)
        logits = our_logits(build, packed, TOKENS)
        assert np.array_equal(logits, our_logits(build, source, TOKENS, quant="Q8_0"))
        assert MAX_KL < mean_kl(expected(variant), logits) < 0.1  # rounding changes some choices of experts
        packed.unlink()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"layer_types": [RECURS] * 3}, "layer_types is .* some layer must attend"),
        ({"layer_types": [RECURS, "sliding_attention", RECURS]}, "only full_attention and linear_attention"),
        ({"layer_types": [RECURS]}, "not one of 3 items"),
        ({"linear_num_value_heads": 5}, "linear_num_value_heads is 5, but not a multiple of the 2 key heads"),
        ({"linear_key_head_dim": 32}, r"in_proj_qkvz.weight has shape \[256, 64\], .* 320 rows"),
        ({"linear_conv_kernel_dim": 9}, "linear_conv_kernel_dim is 9"),
        ({"linear_conv_kernel_dim": 3}, "conv1d.weight has shape"),
        ({"hidden_act": "gelu"}, "hidden_act is"),
        ({"attn_output_gate": False}, "attn_output_gate is"),
        ({"output_gate_type": "sigmoid"}, "output_gate_type is"),
    ],
)
def test_impossible_settings_are_named(build, tmp_path, changes, cause):
    build_hybrid("qwen3_next").save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", **changes)
    with pytest.raises(Refused, match=cause):
        our_logits(build, tmp_path, [1])


@pytest.mark.parametrize(
    ("tensor", "change", "cause"),
    [
        ("ssm_a", np.negative, "blk.0.ssm_a holds .*, but must be negative"),
        ("ssm_a", lambda rates: rates[:4], r"blk.0.ssm_a has shape \[4\]"),
        ("ssm_conv1d.weight", lambda filters: filters.reshape(-1, 2, 2), "no filter for each channel"),
    ],
)
def test_impossible_tensors_are_named(build, tmp_path, tensor, change, cause):
    def edit(_, tensors):
        tensors[f"blk.0.{tensor}"] = change(tensors[f"blk.0.{tensor}"])

    path = write_hybrid_gguf(build_hybrid("qwen3_5_text"), tmp_path / "tiny.gguf", edit=edit)
    with pytest.raises(Refused, match=cause):
        our_logits(build, path, [1])
