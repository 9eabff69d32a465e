"""Tiny random DeepSeek and GLM models, in transformers' folders and in llama.cpp's GGUF."""

import copy
import re
import sys
from contextlib import ExitStack
from unittest import mock

import gguf
import numpy as np
import torch
from models.tiny_checkpoints import VOCABULARY, finish, rope
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache, Glm5NextForConditionalGeneration

SHARED = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
    "rms_norm_eps": 0.02,
    "q_lora_rank": 64,
    "moe_intermediate_size": 64,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "routed_scaling_factor": 1.7,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
LATENT = {
    **SHARED,
    "num_key_value_heads": 4,
    "intermediate_size": 128,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 24,
    "v_head_dim": 32,
    "n_group": 4,
    "topk_group": 2,
}
# Enough index heads that no entry is likely to score exactly 0, a tie that torch would break as it pleased.
INDEXED = {"index_n_heads": 24, "index_head_dim": 32}
STREAMS = {"hc_eps": 0.01, "hc_sinkhorn_iters": 3, "swiglu_limit": 1.5}
YARN = {"factor": 8.0, "original_max_position_embeddings": 64}

V3 = {**LATENT, "num_hidden_layers": 3, "first_k_dense_replace": 1, "qk_rope_head_dim": 8}
V4 = {
    **SHARED,
    **INDEXED,
    **STREAMS,
    "num_hidden_layers": 4,
    "head_dim": 64,
    "qk_rope_head_dim": 16,
    "o_groups": 2,
    "o_lora_rank": 32,
    "sliding_window": 9,
    "index_topk": 12,
    "compress_ratios": [0, 4, 128, 4, 0],
    "num_hash_layers": 1,
    "rope_theta": 500.0,
    "compress_rope_theta": 3000.0,
}
GLM = {
    **LATENT,
    **INDEXED,
    **STREAMS,
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "indexed_attention"] * 2,
    "mlp_layer_types": ["dense"] + ["sparse"] * 3,
    "linear_num_heads": 4,
    "linear_head_dim": 16,
    "linear_lower_bound": -3.0,
    "index_kpool": 4,
    "index_topk": 48,
}
GLM_VISION = {
    "depth": 1,
    "hidden_size": 16,
    "num_heads": 2,
    "intermediate_size": 16,
    "out_hidden_size": 64,
    "projection_intermediate_size": 16,
}

# A variant's name starts with its model_type.
GGUF_VARIANTS = {
    "deepseek_v3": V3 | rope("yarn", **YARN, mscale=0.8, mscale_all_dim=0.8) | {"n_shared_experts": 2},
    "deepseek_v3-plain": V3 | {"q_lora_rank": None, "n_group": 1, "topk_group": 1, "norm_topk_prob": False},
    "deepseek_v4": V4 | {"rope_scaling": {"type": "yarn", **YARN}},
    "glm5_next": GLM,
    "glm5_next-sharing": GLM
    | {
        "layer_types": ["linear_attention", "indexed_attention", "indexed_attention", "linear_attention"],
        "indexer_types": ["full", "full", "shared", "full"],
        "linear_lower_bound": None,
        "index_kpool": 6,
    },
}
VARIANTS = GGUF_VARIANTS | {
    "deepseek_v3-halves": V3
    | rope("yarn", **YARN, mscale=2.0, mscale_all_dim=0.5)
    | {"rope_interleave": False, "attention_bias": True, "tie_word_embeddings": True},
    # Chunks that divide no page, and a table in the layer that sees only the rows whose logits are wanted.
    "deepseek_v4-odd": V4
    | {
        "compress_rates": {"compressed_sparse_attention": 3, "heavily_compressed_attention": 50},
        "mlp_layer_types": ["moe", "moe", "moe", "hash_moe"],
        "scoring_func": "sigmoid",
        "hc_mult": 3,
    },
}


def build_model(variant, **changes):
    family = variant.split("-")[0]
    settings = copy.deepcopy(VARIANTS[variant] | changes)
    if family == "glm5_next":
        config = AutoConfig.for_model(family, text_config=settings, vision_config=GLM_VISION)
        return _randomise(Glm5NextForConditionalGeneration._from_config(config, attn_implementation="eager"))
    config = AutoConfig.for_model(family, **settings)
    return _randomise(AutoModelForCausalLM.from_config(config, attn_implementation="eager"))


def _randomise(model):
    random = torch.Generator().manual_seed(0)
    for name, tensor in model.state_dict().items():
        noise = torch.randn(tensor.shape, generator=random)
        if name.endswith("tid2eid"):
            shuffled = torch.rand(VOCABULARY, SHARED["n_routed_experts"], generator=random).argsort()
            tensor.copy_(shuffled[:, : tensor.shape[1]])
        elif name.endswith(("position_bias", "_ape")):
            tensor.copy_(noise)
        elif tensor.ndim > 1:
            tensor.copy_(noise * 1.2 / tensor.shape[-1] ** 0.5)
        else:
            tensor.copy_(noise * 0.3 + name.endswith((".weight", "scale")))
    return model.eval()


def logits_with_a_16_bit_cache(model, tokens):
    """transformers' logits, with what Turing caches rounded as it is there.

    Otherwise a near tie between two experts or two chunks falls the other way at a few positions.
    """

    def rounded(value):
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        return value.half().float() if is_float else value

    def rounding(function):
        return lambda *args, **options: function(*map(rounded, args), **options)

    stores = [(DynamicCache, "update"), (DynamicCache, "update_compressed_states")]
    if model.config.model_type != "deepseek_v3":
        stores.append((sys.modules[type(model).__module__], "prepare_compression_groups"))
    with ExitStack() as patches, torch.no_grad():
        for owner, name in stores:
            patches.enter_context(mock.patch.object(owner, name, rounding(getattr(owner, name))))
        return model(torch.tensor([tokens]), use_cache=True).logits[0].numpy()


# After "blk.N.", for what follows "layers.N." less "self_attn.", "mlp." and ".weight".
LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    **{f"{part}_proj": f"attn_{part}" for part in ("q", "k", "v", "q_a", "q_b", "kv", "kv_b", "k_b", "v_b")},
    **dict.fromkeys(["q_a_layernorm", "q_a_norm"], "attn_q_a_norm"),
    **dict.fromkeys(["kv_a_layernorm", "kv_norm"], "attn_kv_a_norm"),
    "kv_a_proj_with_mqa": "attn_kv_a_mqa",
    "o_proj": "attn_output",
    "o_a_proj": "attn_output_a",
    "o_b_proj": "attn_output_b",
    "sinks": "attn_sinks",
    **{
        f"{module}.{part}": f"{stored}_compressor_{stored_part}"
        for module, stored in [("compressor", "attn"), ("compressor.indexer", "indexer")]
        for part, stored_part in [
            ("kv_proj", "kv"),
            ("gate_proj", "gate"),
            ("position_bias", "ape"),
            ("kv_norm", "norm"),
        ]
    },
    **dict.fromkeys(["compressor.indexer.q_b_proj", "indexer.wq_b"], "indexer.attn_q_b"),
    **dict.fromkeys(["compressor.indexer.scorer.weights_proj", "indexer.weights_proj"], "indexer.proj"),
    "indexer.wk": "indexer.attn_k",
    "indexer.k_norm": "indexer.k_norm",
    "indexer.k_norm.bias": "indexer.k_norm.bias",
    "indexer.index_kpool_compress_gate": "indexer_compressor_gate",
    "indexer.index_kpool_compress_ape": "indexer_compressor_ape",
    **{f"{part}_conv1d": f"ssm_conv1d_{part}" for part in "qkv"},
    **{f"forget_gate.f_{half}_proj": f"ssm_f_{half}" for half in "ab"},
    **{f"g_{half}_proj": f"ssm_g_{half}" for half in "ab"},
    "forget_gate.dt_bias": "ssm_dt.bias",
    "forget_gate.A_log": "ssm_a",
    "b_proj": "ssm_beta",
    "o_norm": "ssm_norm",
    **{f"{at}_hc.{part}": f"hc_{at}_{part}" for at in ("attn", "ffn") for part in ("fn", "base", "scale")},
    "gate": "ffn_gate_inp",
    "gate.e_score_correction_bias": "exp_probs_b.bias",
    "gate.tid2eid": "ffn_gate_tid2eid",
    **{
        f"{module}{part}_proj": f"ffn_{part}{ending}"
        for module, ending in [("", ""), ("experts.", "_exps"), ("shared_experts.", "_shexp")]
        for part in ("gate", "up", "down")
    },
}
OTHER_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    **{f"hc_head.hc_{part}": f"output_hc_{part}" for part in ("fn", "base", "scale")},
}


def gguf_contents(model, splits_heads=True):
    """The architecture, and the fields and tensors that llama.cpp's converter gives it.

    Without `splits_heads`, as its older versions did.
    """
    config = model.config.get_text_config()
    family = model.config.model_type
    tensors = {}
    for name, tensor in model.state_dict().items():
        if ".visual." not in name:
            for own_name, values in _parts(config, name, tensor.numpy(), splits_heads):
                tensors[_gguf_name(own_name)] = np.ascontiguousarray(values)
    fields = _shared_fields(config)
    if family != "deepseek_v4":
        fields |= _latent_fields(config, splits_heads)
    if family != "deepseek_v3":
        fields |= _stream_and_index_fields(config)
    architecture, own_fields = {
        "deepseek_v3": ("deepseek2", _v3_fields),
        "deepseek_v4": ("deepseek4", _v4_fields),
        "glm5_next": ("glm5-next", _glm_fields),
    }[family]
    return architecture, fields | own_fields(config), tensors


def write_gguf(path, architecture, fields, tensors):
    """A tensor is an array, or its (type, blocks)."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_tokenizer_model("none")
    adders = {bool: "add_bool", int: "add_uint32", float: "add_float32", str: "add_string", list: "add_array"}
    for key, value in fields.items():
        if value is not None:
            getattr(writer, adders[type(value)])(f"{architecture}.{key}", value)
    for name, tensor in tensors.items():
        raw_type, values = tensor if isinstance(tensor, tuple) else (None, tensor)
        writer.add_tensor(name, values, raw_dtype=raw_type)
    return finish(writer, path)


def _parts(config, name, values, splits_heads):
    if name.endswith("gate_up_proj"):
        halves = np.split(values, 2, axis=1)
        return [(name.replace("gate_up", part), halves[i]) for i, part in enumerate(["gate", "up"])]
    if name.endswith("kv_b_proj.weight") and splits_heads:
        heads = values.reshape(config.num_attention_heads, -1, config.kv_lora_rank)
        keys, rest = np.split(heads, [config.qk_nope_head_dim], axis=1)
        return [(name.replace("kv_b", "k_b"), keys.swapaxes(1, 2)), (name.replace("kv_b", "v_b"), rest)]
    if name.endswith("conv1d.weight"):
        thirds = np.split(values[None], 3, axis=1)
        return [(name.replace("conv1d", f"{part}_conv1d"), thirds[i]) for i, part in enumerate("qkv")]
    if name.endswith("A_log"):
        return [(name, -np.exp(values))]
    return [(name, values.astype(np.int32) if name.endswith("tid2eid") else values)]


def _gguf_name(name):
    name = re.sub(r"^model\.(language_model\.)?|\.weight$", "", name)
    if match := re.fullmatch(r"layers\.(\d+)\.(?:self_attn\.|mlp\.)?(.*)", name):
        name = f"blk.{match[1]}.{LAYER_NAMES[match[2]]}"
    else:
        name = OTHER_NAMES[name]
    return name if name.endswith((".bias", "ssm_a")) else f"{name}.weight"


def _shared_fields(config):
    return {
        "vocab_size": config.vocab_size,
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": 1,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "attention.q_lora_rank": config.q_lora_rank,
        "rope.dimension_count": config.qk_rope_head_dim,
        "expert_count": config.n_routed_experts,
        "expert_used_count": config.num_experts_per_tok,
        "expert_feed_forward_length": config.moe_intermediate_size,
        "expert_shared_count": config.n_shared_experts,
        "expert_weights_scale": config.routed_scaling_factor,
        "expert_weights_norm": config.norm_topk_prob or None,
    }


def _latent_fields(config, splits_heads):
    fields = {
        "feed_forward_length": config.intermediate_size,
        "attention.kv_lora_rank": config.kv_lora_rank,
        "expert_gating_func": 2,
        "expert_group_count": config.n_group,
        "expert_group_used_count": config.topk_group,
    }
    if not splits_heads:
        return fields | {
            "attention.head_count_kv": config.num_attention_heads,
            "attention.key_length": config.qk_head_dim,
            "attention.value_length": config.v_head_dim,
        }
    return fields | {
        "attention.key_length": config.kv_lora_rank + config.qk_rope_head_dim,
        "attention.value_length": config.kv_lora_rank,
        "attention.key_length_mla": config.qk_head_dim,
        "attention.value_length_mla": config.v_head_dim,
    }


def _stream_and_index_fields(config):
    return {
        "hyper_connection.count": config.hc_mult,
        "hyper_connection.sinkhorn_iterations": config.hc_sinkhorn_iters,
        "hyper_connection.epsilon": config.hc_eps,
        "swiglu_clamp_exp": [config.swiglu_limit] * config.num_hidden_layers,
        "swiglu_clamp_shexp": [config.swiglu_limit] * config.num_hidden_layers,
        "attention.indexer.head_count": config.index_n_heads,
        "attention.indexer.key_length": config.index_head_dim,
        "attention.indexer.top_k": config.index_topk,
    }


def _yarn_fields(parameters):
    if parameters["rope_type"] != "yarn":
        return {}
    return {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": parameters["factor"],
        "rope.scaling.original_context_length": parameters["original_max_position_embeddings"],
        "rope.scaling.yarn_log_multiplier": 0.1 * parameters.get("mscale_all_dim", 0) or None,
    }


def _v3_fields(config):
    return _yarn_fields(config.rope_parameters) | {
        "rope.freq_base": config.rope_parameters["rope_theta"],
        "leading_dense_block_count": config.first_k_dense_replace,
    }


def _v4_fields(config):
    return _yarn_fields(config.rope_parameters["compress"]) | {
        "rope.freq_base": config.rope_theta,
        "attention.compress_rope_freq_base": config.compress_rope_theta,
        "attention.compress_ratios": [config.compress_rates.get(kind, 0) for kind in config.layer_types],
        "attention.key_length": config.head_dim,
        "attention.value_length": config.head_dim,
        "attention.sliding_window": config.sliding_window,
        "attention.output_group_count": config.o_groups,
        "attention.output_lora_rank": config.o_lora_rank,
        "embedding_length_out": config.hc_mult * config.hidden_size,
        "expert_gating_func": 4,
        "hash_layer_count": config.mlp_layer_types.count("hash_moe"),
    }


def _glm_fields(config):
    return {
        "attention.head_count_kv": [int(kind != "linear_attention") for kind in config.layer_types],
        "attention.layer_norm_epsilon": 1e-6,
        "attention.indexer.kpool": config.index_kpool,
        "attention.indexer.kpool_select_tail": True,
        "attention.indexer.types": [kind == "full" for kind in config.indexer_types],
        "ssm.conv_kernel": config.linear_conv_kernel_dim,
        "kda.head_dim": config.linear_head_dim,
        "kda.gate_lower_bound": config.linear_lower_bound,
        "leading_dense_block_count": config.mlp_layer_types.count("dense"),
    }
