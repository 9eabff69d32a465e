"""Mixtral, Qwen3-MoE, Granite-MoE and gpt-oss, in each way that they are stored, against transformers."""

import numpy as np
import pytest
import torch
from models.logits import Refused, mean_kl, our_logits, reference_logits
from models.test_quantised_safetensors import AWQ, FP8, GPTQ, fp8, integers
from models.tiny_checkpoints import edit_json, random_tokens, rope
from models.tiny_mixtures import (
    GGUF_VARIANTS,
    VARIANTS,
    YARN,
    build_mixture,
    edit_tensors,
    save_reader_with_experts,
    store_in_mxfp4,
    write_mixture_gguf,
)
from models.tiny_vision import error_of, our_answer, prompt_with_tiles
from transformers import AutoModelForCausalLM
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

MAX_KL = 1e-4
TOKENS = random_tokens(80)
EXPERTS = "model.layers.0.mlp.experts"


def loss(build, model, path, backend="cpu"):
    return mean_kl(reference_logits(model, TOKENS), our_logits(build, path, TOKENS, backend))


@pytest.mark.parametrize("variant", VARIANTS)
def test_folder(build, tmp_path, variant):
    model = build_mixture(variant)
    model.save_pretrained(tmp_path)
    assert loss(build, model, tmp_path, "reference") < MAX_KL
    assert loss(build, model, tmp_path) < MAX_KL


@pytest.mark.parametrize("variant", ["mixtral", "qwen3_moe", "granitemoe"])
def test_folder_with_the_names_of_transformers_own_modules(build, tmp_path, variant):
    model = build_mixture(variant)
    model.save_pretrained(tmp_path, save_original_format=False)
    assert loss(build, model, tmp_path) < MAX_KL


@pytest.mark.parametrize("variant", GGUF_VARIANTS)
def test_gguf(build, tmp_path, variant):
    model = build_mixture(variant)
    assert loss(build, model, write_mixture_gguf(model, tmp_path / "tiny.gguf")) < MAX_KL


def test_gguf_with_a_tensor_for_each_expert(build, tmp_path):
    model = build_mixture("mixtral")
    assert loss(build, model, write_mixture_gguf(model, tmp_path / "old.gguf", stacks=False)) < MAX_KL


@pytest.mark.parametrize(
    ("variant", "mistake"),
    [
        ("mixtral", {"num_experts_per_tok": 4}),
        ("mixtral-window", {"sliding_window": 12}),
        ("qwen3_moe", {"norm_topk_prob": False}),
        ("granitemoe", {"residual_multiplier": 0.5}),
        ("gpt_oss", {"swiglu_limit": 8.0}),
        ("gpt_oss", {"swiglu_alpha": 1.0}),
        ("gpt_oss", {"sliding_window": 10}),
        ("gpt_oss", rope("yarn", **YARN, truncate=True)),
    ],
)
def test_a_small_mistake_would_show(variant, mistake):
    right, wrong = build_mixture(variant), build_mixture(variant, **mistake)
    assert mean_kl(reference_logits(right, TOKENS), reference_logits(wrong, TOKENS)) > 10 * MAX_KL


@pytest.mark.parametrize("ending", ["sinks", "router.bias", "gate_up_proj_bias", "down_proj_bias"])
def test_a_lost_vector_would_show(ending):
    right, wrong = build_mixture("gpt_oss"), build_mixture("gpt_oss")
    for name, parameter in wrong.named_parameters():
        if name.endswith(ending):
            parameter.data *= 0
    assert mean_kl(reference_logits(right, TOKENS), reference_logits(wrong, TOKENS)) > 10 * MAX_KL


@pytest.mark.parametrize(
    ("variant", "unstated"),
    [
        ("mixtral", ["rope_parameters", "sliding_window", "rms_norm_eps", "head_dim"]),
        ("qwen3_moe", ["norm_topk_prob", "decoder_sparse_step", "mlp_only_layers", "use_sliding_window"]),
        ("gpt_oss", ["rope_parameters", "layer_types", "swiglu_limit", "swiglu_alpha", "attention_bias"]),
    ],
)
def test_defaults(build, tmp_path, variant, unstated):
    build_mixture(variant).save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", remove=unstated)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager")
    assert loss(build, model, tmp_path) < MAX_KL


@pytest.mark.parametrize("key", ["num_experts", "num_local_experts"])
def test_either_key_counts_the_experts_of_qwen(build, tmp_path, key):
    model = build_mixture("qwen3_moe")
    model.save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", remove=["num_experts", "num_local_experts"], **{key: 12})
    assert loss(build, model, tmp_path) < MAX_KL


def test_modules_that_predict_further_tokens_are_ignored(build, tmp_path):
    model = build_mixture("qwen3_moe")
    model.save_pretrained(tmp_path)
    names = ["mtp.fc.weight", "model.layers.2.enorm.weight", "model.layers.2.mlp.experts.0.up_proj.weight"]
    edit_tensors(tmp_path, lambda tensors: tensors.update({name: torch.ones(3) for name in names}))
    assert loss(build, model, tmp_path) < MAX_KL
    edit_tensors(tmp_path, lambda tensors: tensors.pop(names[1]))
    with pytest.raises(Refused, match=r"layers\.2\.mlp.* has no place"):
        our_logits(build, tmp_path, TOKENS)


def test_gpt_oss_in_16_bits(build, tmp_path):
    model = build_mixture("gpt_oss")
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16()
    model.save_pretrained(tmp_path, max_shard_size="200KB")
    assert loss(build, model.float(), tmp_path) < MAX_KL


def test_gpt_oss_in_mxfp4(build, tmp_path):
    model = build_mixture("gpt_oss")
    model.save_pretrained(tmp_path)
    store_in_mxfp4(model, tmp_path)
    assert loss(build, model, tmp_path, "reference") < 1e-5
    assert loss(build, model, tmp_path) < 1e-2


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("down_proj_scales", lambda scales: scales * 0 + 255, "not a number"),
        ("down_proj_scales", lambda scales: scales[1:], "down_proj_scales has shape"),
        ("down_proj_scales", lambda scales: scales.half(), "has element type F16"),
        ("down_proj_blocks", lambda blocks: blocks.flatten(2), "impossible shape"),
        ("down_proj_blocks", lambda blocks: blocks[..., :8], "down_proj_blocks has shape"),
        ("gate_up_proj_bias", lambda bias: bias[:, 1:], "no stack of experts"),
        ("gate_up_proj_bias", lambda bias: bias[1:], r"lacks tensor .*experts\.11\.gate_proj\.bias"),
    ],
)
def test_stacks_that_are_refused(build, tmp_path, name, change, message):
    model, name = build_mixture("gpt_oss"), f"{EXPERTS}.{name}"
    model.save_pretrained(tmp_path)
    store_in_mxfp4(model, tmp_path)
    edit_tensors(tmp_path, lambda tensors: tensors.update({name: change(tensors[name])}))
    with pytest.raises(Refused, match=message):
        our_logits(build, tmp_path, TOKENS, "reference")


def with_powers_of_two(weight, config):
    """FP8 for the way down, and FP4 for the rest, both scaled by exponents alone."""
    outputs, inputs = weight.shape
    if outputs > inputs:
        codes, grid, least = (
            fp8(weight, config | {"weight_block_size": weight.shape})[0]["weight"],
            (2, 1),
            118,
        )
    else:
        codes, grid, least = (
            torch.randint(-128, 128, (outputs, inputs // 2)).char(),
            (outputs, inputs // 32),
            121,
        )
    scales = torch.randint(least, least + 3, grid, dtype=torch.uint8).view(torch.float8_e8m0fnu)
    values = Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)
    return {"weight": codes, "weight_scale_inv": scales}, values


@pytest.mark.parametrize(
    ("variant", "config", "quantise"),
    [
        ("mixtral", AWQ, integers),
        ("mixtral", GPTQ | {"group_size": 32}, integers),
        ("qwen3_moe", FP8 | {"weight_block_size": [48, 64]}, fp8),
        ("qwen3_moe", FP8 | {"weight_block_size": [64, 64], "scale_fmt": "ue8m0"}, with_powers_of_two),
    ],
)
def test_quantised_experts_run_as_stored(build, tmp_path, variant, config, quantise):
    torch.manual_seed(0)
    hidden = "intermediate_size" if variant == "mixtral" else "moe_intermediate_size"
    build_mixture(variant, hidden_size=128, num_local_experts=4, **{hidden: 64}).save_pretrained(tmp_path)
    parts = {}

    def round_experts(tensors):
        for name in [name for name in tensors if ".experts." in name]:
            parts[name], tensors[name] = quantise(tensors[name], config)

    def store_parts(tensors):
        for name, stored in parts.items():
            del tensors[name]
            tensors |= {name.replace("weight", part): tensor for part, tensor in stored.items()}

    edit_tensors(tmp_path, round_experts)
    expected = reference_logits(AutoModelForCausalLM.from_pretrained(tmp_path), TOKENS)
    edit_tensors(tmp_path, store_parts)
    edit_json(tmp_path / "config.json", quantization_config=config)
    assert mean_kl(expected, our_logits(build, tmp_path, TOKENS, "reference")) < 1e-5
    assert mean_kl(expected, our_logits(build, tmp_path, TOKENS)) < 1e-2


def test_qwen3_vl_with_experts(build, tmp_path):
    model = save_reader_with_experts(tmp_path)
    prompt = prompt_with_tiles("qwen3_vl", [(40, 72)])
    answer = our_answer(build, tmp_path, prompt, tmp_path)
    assert error_of(answer, model, prompt) < 0.01

    # The published stacks have their inputs first, and transformers takes either order.
    edit_tensors(
        tmp_path,
        lambda tensors: tensors.update({name: tensors[name].mT for name in tensors if ".experts." in name}),
    )
    assert np.array_equal(answer, our_answer(build, tmp_path, prompt, tmp_path))
