"""Tiny random Qwen3-Next and Qwen3.5 checkpoints, as they are published and as llama.cpp converts them."""

import copy
import re

import gguf
import numpy as np
import torch
from models.tiny_checkpoints import LLAMA_SIZES, finish, rope
from models.tiny_vision import CONFIGS, IMAGE_TOKEN
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

RECURS, ATTENDS = "linear_attention", "full_attention"
HYBRID = LLAMA_SIZES | {
    "head_dim": 32,
    "layer_types": [RECURS, ATTENDS, RECURS],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
SPATIAL = rope("default", partial_rotary_factor=0.5, mrope_section=[4, 2, 2], mrope_interleaved=True)
EXPERTS = {
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 64,
}
NEXT = HYBRID | EXPERTS | rope("default", partial_rotary_factor=0.5)

# A variant's name starts with its model_type.
GGUF_VARIANTS = {
    "qwen3_next": NEXT,
    "qwen3_5_text": HYBRID | SPATIAL | {"tie_word_embeddings": True},
    "qwen3_5_moe_text": HYBRID | EXPERTS | SPATIAL,
}
VARIANTS = GGUF_VARIANTS | {
    "qwen3_next-odd": NEXT
    | {
        "linear_key_head_dim": 20,
        "linear_value_head_dim": 44,
        "linear_conv_kernel_dim": 3,
        "attention_bias": True,
        "norm_topk_prob": False,
        "mlp_only_layers": [1],
    },
    "qwen3_5_text-defaults": HYBRID | {"layer_types": None, "num_hidden_layers": 4},
    "qwen3_5_text-yarn": HYBRID
    | rope("yarn", factor=4.0, original_max_position_embeddings=64, partial_rotary_factor=0.5),
}
ARCHITECTURES = {"qwen3_next": "qwen3next", "qwen3_5_text": "qwen35", "qwen3_5_moe_text": "qwen35moe"}


def randomise(model):
    """Seeded. Some heads forget within a few tokens, and others remember a whole prompt."""
    random = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=random)
        if name.endswith("A_log"):
            parameter.data = torch.linspace(-5, 1, len(noise))[noise.argsort()]
        elif parameter.ndim == 1:
            is_plain_norm = name.endswith(".weight") and ("linear_attn" in name or "visual" in name)
            parameter.data = noise * 0.3 + is_plain_norm
        else:
            inputs = parameter.shape[-1] if "experts" in name else parameter[0].numel()
            parameter.data = noise * 1.3 / inputs**0.5
    return model


def build_hybrid(variant, **changes):
    config = AutoConfig.for_model(variant.split("-")[0], **copy.deepcopy(VARIANTS[variant] | changes))
    return randomise(AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval())


def build_hybrid_reader(family):
    vision = dict(CONFIGS["qwen3_vl"]["vision_config"])
    del vision["deepstack_visual_indexes"]
    text = copy.deepcopy(VARIANTS[family + "_text"] | {"tie_word_embeddings": False})
    config = AutoConfig.for_model(family, text_config=text, vision_config=vision, image_token_id=IMAGE_TOKEN)
    return randomise(AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval())


def save_as_published(model, folder):
    """With a layer that drafts, under mtp. Qwen3.5's experts are stacked, and Qwen3-Next's apart."""
    model.config.save_pretrained(folder)
    tensors = {}
    for name, parameter in model.named_parameters():
        at, _, stack = name.partition("experts.")
        if not stack or model.config.model_type != "qwen3_next":
            tensors[name] = parameter.data
            continue
        parts = ["gate_proj", "up_proj"] if stack == "gate_up_proj" else [stack]
        for expert, matrix in enumerate(parameter.data):
            for part, rows in zip(parts, matrix.chunk(len(parts)), strict=True):
                tensors[f"{at}experts.{expert}.{part}.weight"] = rows
    for name in list(tensors):
        if ".layers.1." in name:
            tensors["mtp.layers.0." + name.partition(".layers.1.")[2]] = tensors[name]
    width = model.config.get_text_config().hidden_size
    tensors["mtp.fc.weight"] = torch.zeros(width, 2 * width)
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        tensors[f"mtp.{norm}.weight"] = torch.zeros(width)
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, folder / "model.safetensors")


def _taking_turns(values, config, axis=0):
    """From each key head's value heads together, to the first of every key head, then the second..."""
    sharing = config.linear_num_value_heads // config.linear_num_key_heads
    order = np.arange(values.shape[axis]).reshape(config.linear_num_key_heads, sharing, -1).swapaxes(0, 1)
    return values.take(order.ravel(), axis)


def _recurrent_tensors(tensors, config, joined):
    """`joined` is as Qwen3-Next's first files and Qwen3.5's latest have their projections."""
    keys = config.linear_num_key_heads * config.linear_key_head_dim
    stored = {
        "ssm_a": -np.exp(tensors["A_log"]),
        "ssm_dt.bias": tensors["dt_bias"],
        "ssm_conv1d.weight": tensors["conv1d.weight"][:, 0],
        "ssm_out.weight": tensors["out_proj.weight"],
    }
    if config.model_type == "qwen3_next":
        stored["ssm_ba.weight"], whole = tensors["in_proj_ba.weight"], tensors["in_proj_qkvz.weight"]
        by_head = whole.reshape(config.linear_num_key_heads, -1, config.hidden_size)
        key = config.linear_key_head_dim
        parts = np.split(by_head, [key, 2 * key, key + by_head.shape[1] // 2], axis=1)
        *qkv, gate = (part.reshape(-1, config.hidden_size) for part in parts)
        apart = {"attn_qkv.weight": np.concatenate(qkv), "attn_gate.weight": gate}
        stored |= {"ssm_in.weight": whole} if joined else apart
    else:
        for name, part in {"attn_qkv": "qkv", "attn_gate": "z", "ssm_beta": "b", "ssm_alpha": "a"}.items():
            stored[f"{name}.weight"] = tensors[f"in_proj_{part}.weight"]
        for name, values in stored.items():
            if name in ("attn_qkv.weight", "ssm_conv1d.weight"):
                stored[name] = np.concatenate([values[: 2 * keys], _taking_turns(values[2 * keys :], config)])
            else:
                stored[name] = _taking_turns(values, config, axis=int(name == "ssm_out.weight"))
        pairs = {"attn_qkv_gate": ("attn_qkv", "attn_gate"), "ssm_beta_alpha": ("ssm_beta", "ssm_alpha")}
        for name, parts in pairs.items() if joined else ():
            stored[f"{name}.weight"] = np.concatenate([stored.pop(f"{part}.weight") for part in parts])
    return stored | {"ssm_norm.weight": tensors["norm.weight"]}


def _gguf_tensors(model, architecture, joined):
    config = model.config.get_text_config()
    known = {name: member for member, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(known[architecture], config.num_hidden_layers)
    stored, recurrent = {}, {}
    for name, parameter in model.named_parameters():
        name, values = name.replace("language_model.", ""), parameter.detach().numpy()
        if found := re.fullmatch(r"model.layers.(\d+).linear_attn.(.*)", name):
            recurrent.setdefault(found[1], {})[found[2]] = values
        elif found := re.fullmatch(r"model.layers.(\d+).mlp.experts.(.*)_proj", name):
            parts = found[2].split("_")
            for part, stack in zip(parts, np.split(values, len(parts), axis=1), strict=True):
                stored[f"blk.{found[1]}.ffn_{part}_exps.weight"] = stack
        elif "visual" not in name:
            values = values + 1 if name.endswith("norm.weight") else values.squeeze()
            stored[names.get_name(name, try_suffixes=(".weight",))] = values
    for layer, tensors in recurrent.items():
        for name, values in _recurrent_tensors(tensors, config, joined).items():
            stored[f"blk.{layer}.{name}"] = values

    drafting = f"blk.{config.num_hidden_layers}."
    stored |= {name.replace("blk.1.", drafting): stored[name] for name in stored if name.startswith("blk.1.")}
    stored[drafting + "nextn.eh_proj.weight"] = np.zeros((config.hidden_size, 2 * config.hidden_size), "f4")
    for norm in ("enorm", "hnorm", "shared_head_norm"):
        stored[f"{drafting}nextn.{norm}.weight"] = np.ones(config.hidden_size, "f4")
    return stored


def write_hybrid_gguf(model, path, joined=False, edit=lambda writer, tensors: None):
    """With a layer that drafts, and no vocabulary. `edit` may change the writer and the named arrays."""
    config = model.config.get_text_config()
    writer = gguf.GGUFWriter(path, ARCHITECTURES[config.model_type])
    writer.add_tokenizer_model("none")
    sizes = {
        "vocab_size": config.vocab_size,
        "block_count": config.num_hidden_layers + 1,
        "nextn_predict_layers": 1,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "full_attention_interval": 4,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": config.head_dim,
        "attention.value_length": config.head_dim,
        "rope.dimension_count": int(config.head_dim * config.rope_parameters["partial_rotary_factor"]),
        "ssm.conv_kernel": config.linear_conv_kernel_dim,
        "ssm.state_size": config.linear_key_head_dim,
        "ssm.group_count": config.linear_num_key_heads,
        "ssm.time_step_rank": config.linear_num_value_heads,
        "ssm.inner_size": config.linear_num_value_heads * config.linear_value_head_dim,
    }
    if config.model_type != "qwen3_5_text":
        sizes["expert_count"], sizes["expert_used_count"] = config.num_experts, config.num_experts_per_tok
        sizes["expert_feed_forward_length"] = config.moe_intermediate_size
        sizes["expert_shared_feed_forward_length"] = config.shared_expert_intermediate_size
    for key, size in sizes.items():
        writer.add_uint32(f"{writer.arch}.{key}", size)
    recurs = [kind == RECURS for kind in config.layer_types]
    writer.add_array(f"{writer.arch}.attention.recurrent_layers", [*recurs, False])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if config.model_type != "qwen3_next":
        writer.add_rope_dimension_sections([*config.rope_parameters["mrope_section"], 0])

    tensors = _gguf_tensors(model, writer.arch, joined)
    edit(writer, tensors)
    for name, values in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(values))
    return finish(writer, path)
