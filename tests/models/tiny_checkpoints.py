"""Tiny random checkpoints of every family and variant, as Hugging Face folders and as GGUF files."""

import copy
import json
from pathlib import Path

import gguf
import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

VOCABULARY = 301  # not a multiple of any kernel's panel

LLAMA_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 0.02,  # large enough to matter
}
GPT2_SIZES = {
    "vocab_size": VOCABULARY,
    "n_embd": 64,
    "n_layer": 3,
    "n_head": 2,
    "n_positions": 256,
    "layer_norm_epsilon": 0.02,
}
OPT_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "ffn_dim": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
}


def rope(rope_type, **parameters):
    return {"rope_parameters": {"rope_type": rope_type, "rope_theta": 500.0, **parameters}}


YARN = {"factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 9}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 9}
GEMMA2 = {**GEMMA, "attn_logit_softcapping": 1.5, "final_logit_softcapping": 3.0}
GEMMA3 = {
    **GEMMA,
    "num_hidden_layers": 7,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 5000.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    },
}
LONGROPE = {
    "original_max_position_embeddings": 64,
    **rope(
        "longrope",
        partial_rotary_factor=0.75,
        short_factor=[1.0, 1.1, 1.3, 1.5, 2.0, 2.5],
        long_factor=[1, 2, 3, 5, 8, 13],
    ),
}
GRANITE = {
    "attention_multiplier": 0.4,
    "embedding_multiplier": 6.0,
    "residual_multiplier": 0.6,
    "logits_scaling": 0.7,
}

# A variant's name starts with its model_type.
GGUF_VARIANTS = {
    "llama": {},
    "llama-tied": {"tie_word_embeddings": True},
    "llama-biases": {"attention_bias": True, "mlp_bias": True},
    "llama-head_dim": {"head_dim": 32},
    "llama-linear": rope("linear", factor=2.0),
    "llama-llama3": rope("llama3", **LLAMA3),
    "llama-yarn": rope("yarn", **YARN),
    "llama-wide": {"hidden_size": 256, "intermediate_size": 512},  # whole K blocks
    "mistral": {"sliding_window": None, "num_key_value_heads": 1},
    "mistral-window": {"sliding_window": 11},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {"head_dim": 128},
    "qwen3-yarn": {"head_dim": 32, **rope("yarn", **YARN)},
    "gemma2": GEMMA2,
    # llama.cpp knows the largest model, whose scores have another scale, by its depth.
    "gemma2-27b": {**GEMMA2, "num_hidden_layers": 46, "query_pre_attn_scalar": 16},
    "gemma3_text": GEMMA3,
    "gemma3_text-capped": {**GEMMA3, "final_logit_softcapping": 3.0, "attn_logit_softcapping": 1.5},
    "granite": GRANITE,
    "phi3": {},
    "phi3-longrope": LONGROPE,
    "phi3-window": {"sliding_window": 11},
    "smollm3": {"num_hidden_layers": 5},
    "gpt2": {},
    "gpt2-untied": {"tie_word_embeddings": False, "n_inner": 96},
}
# GGUF has no way to say these.
FOLDER_VARIANTS = {
    "llama-gelu": {"hidden_act": "gelu_pytorch_tanh"},
    "llama-dynamic": rope("dynamic", factor=2.0),
    "llama-yarn_betas": rope(
        "yarn", **YARN, beta_fast=4.0, beta_slow=0.5, truncate=False, attention_factor=0.8
    ),
    "llama-yarn_mscale": rope("yarn", **YARN, mscale=2.0, mscale_all_dim=0.5),
    "qwen2-window": {**QWEN_WINDOW, "max_window_layers": 1},
    "qwen3-biases": {"head_dim": 32, "attention_bias": True},
    "qwen3-layer_types": {
        **QWEN_WINDOW,
        "head_dim": 32,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    },
    "gemma2-uncapped": {**GEMMA, "attn_logit_softcapping": None, "final_logit_softcapping": None},
    "gemma3_text-layer_types": {
        **GEMMA,
        "query_pre_attn_scalar": 10,
        "attention_bias": True,
        "layer_types": ["full_attention", "sliding_attention", "full_attention"],
    },
    "granite-biases": {**GRANITE, "attention_bias": True, "mlp_bias": True},
    "opt": {},
    "opt-plain": {"enable_bias": False, "tie_word_embeddings": False, "activation_function": "gelu"},
    "smollm3-window": {**QWEN_WINDOW, "no_rope_layers": [0, 1, 0]},
    "gpt2-scales": {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True, "n_head": 4},
}
VARIANTS = GGUF_VARIANTS | FOLDER_VARIANTS


def build_model(variant, **changes):
    family = variant.split("-")[0]
    sizes = {"gpt2": GPT2_SIZES, "opt": OPT_SIZES}.get(family, LLAMA_SIZES)
    settings = sizes | {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0} | VARIANTS[variant] | changes
    config = AutoConfig.for_model(family, **copy.deepcopy(settings))
    return randomise(AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval())


def randomise(model):
    """Seeded, so that every weight, bias and norm moves the output."""
    random = torch.Generator().manual_seed(0)
    adds_one = model.config.model_type.startswith("gemma")
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=random)
        if parameter.ndim == 2:
            parameter.data = noise * 1.3 / model.config.get_text_config().hidden_size ** 0.5
        else:
            parameter.data = noise * 0.3 + (name.endswith(".weight") and not adds_one)
    return model


def random_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(VOCABULARY, size=count).tolist()


def edit_json(path, remove=(), **changes):
    settings = {key: value for key, value in json.loads(path.read_text()).items() if key not in remove}
    path.write_text(json.dumps(settings | changes))


def write_gguf(
    model, path, matrix_type=gguf.GGMLQuantizationType.F32, blocks=None, edit=None, **writer_options
):
    """Writes `model` in llama.cpp's conventions, without a vocabulary; returns the (first) file.

    `blocks` maps some parameters' names to the (type, bytes) to store for them. `edit` may change the writer.
    """
    config = model.config
    architecture = {"mistral": "llama", "gemma3_text": "gemma3", "qwen3_vl_text": "qwen3vl"}.get(
        config.model_type, config.model_type
    )
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    if architecture == "gpt2":
        writer.add_feed_forward_length(config.n_inner or 4 * config.n_embd)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        _add_llama_settings(writer, model)
        _add_rope_settings(writer, model)

    known = {name: member for member, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(known[architecture], config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        values = parameter.detach().numpy()
        if architecture == "gpt2" and name.endswith(("c_attn.weight", "c_proj.weight", "c_fc.weight")):
            values = values.T
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            values = values + 1
        if architecture in ("llama", "granite", "smollm3") and ("q_proj" in name or "k_proj" in name):
            values = values.reshape(-1, 2, _head_width(model) // 2, *values.shape[1:]).swapaxes(1, 2)
            values = values.reshape(parameter.shape)
        kind = matrix_type if values.ndim == 2 else gguf.GGMLQuantizationType.F32
        kind, stored = (blocks or {}).get(name, (kind, gguf.quantize(np.ascontiguousarray(values), kind)))
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), stored, raw_dtype=kind)
    if edit:
        edit(writer)

    return finish(writer, writer.format_shard_names(Path(path))[0])


def finish(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _head_width(model):
    return model.model.layers[0].self_attn.head_dim


def _add_llama_settings(writer, model):
    config, head_width = model.config, _head_width(model)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_key_length(head_width)
    writer.add_value_length(head_width)
    if getattr(config, "sliding_window", None) or config.model_type == "phi3":
        writer.add_sliding_window(config.sliding_window or 0)
    if config.model_type == "gemma2":
        writer.add_attn_logit_softcapping(config.attn_logit_softcapping)
    if getattr(config, "final_logit_softcapping", None):
        writer.add_final_logit_softcapping(config.final_logit_softcapping)
    if config.model_type == "granite":
        add_granite_factors(writer, config)


def add_granite_factors(writer, config):
    writer.add_attention_scale(config.attention_multiplier)
    writer.add_embedding_scale(config.embedding_multiplier)
    writer.add_residual_scale(config.residual_multiplier)
    writer.add_logit_scale(config.logits_scaling)


def _add_rope_settings(writer, model):
    scaling, head_width = model.config.rope_parameters, _head_width(model)
    if "sliding_attention" in scaling:
        writer.add_rope_freq_base_swa(scaling["sliding_attention"]["rope_theta"])
        scaling = scaling["full_attention"]
    writer.add_rope_dimension_count(int(head_width * scaling.get("partial_rotary_factor", 1)))
    writer.add_rope_freq_base(scaling["rope_theta"])
    if scaling["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(scaling["rope_type"]))
        writer.add_rope_scaling_factor(scaling["factor"])
    if scaling["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(scaling["original_max_position_embeddings"])
        writer.add_rope_scaling_yarn_attn_factor(0.5)  # from an attn_factor, which changes nothing
    if scaling["rope_type"] == "longrope":
        writer.add_rope_scaling_orig_ctx_len(scaling["original_max_position_embeddings"])
        writer.add_rope_scaling_attn_factors(model.model.rotary_emb.attention_scaling)
        for length in ("long", "short"):
            writer.add_tensor(f"rope_factors_{length}.weight", np.float32(scaling[f"{length}_factor"]))
    if scaling["rope_type"] == "llama3":
        plain = scaling["rope_theta"] ** -(np.arange(0, head_width, 2) / head_width)
        divisors = plain / model.model.rotary_emb.inv_freq.numpy()
        writer.add_tensor("rope_freqs.weight", divisors.astype(np.float32))
