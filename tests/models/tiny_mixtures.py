"""Tiny random Mixtral, Qwen3-MoE, Granite-MoE and gpt-oss, as folders and as GGUF files."""

import copy

import gguf
import torch
from models.tiny_checkpoints import (
    GRANITE,
    LLAMA_SIZES,
    add_granite_factors,
    edit_json,
    finish,
    randomise,
    rope,
)
from models.tiny_vision import CONFIGS, image_processor
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

# More than ten experts, so that their names are out of order.
SIZES = LLAMA_SIZES | {"num_hidden_layers": 2, "num_local_experts": 12, "num_experts_per_tok": 3}
QWEN = {"head_dim": 32, "moe_intermediate_size": 32, "norm_topk_prob": True}
YARN = {"factor": 8.0, "original_max_position_embeddings": 32}  # whose ramp ends far from a whole pair
GPT_OSS = {"head_dim": 32, "sliding_window": 9, **rope("yarn", **YARN, truncate=False)}

# A variant's name starts with its model_type.
GGUF_VARIANTS = {
    "mixtral": {},
    "mixtral-window": {"sliding_window": 11},
    "qwen3_moe": QWEN,
    "granitemoe": GRANITE | {"tie_word_embeddings": True},
    "gpt_oss": GPT_OSS,
}
# GGUF has no way to say these, by the setting that it lacks.
FOLDER_VARIANTS = {
    "qwen3_moe-norm_topk_prob": QWEN
    | {"norm_topk_prob": False, "use_sliding_window": True, "sliding_window": 9},
    "qwen3_moe-mlp_only_layers": QWEN | {"mlp_only_layers": [1]},
    "qwen3_moe-decoder_sparse_step": QWEN | {"decoder_sparse_step": 2},
    "gpt_oss-swiglu_limit": GPT_OSS | {"swiglu_limit": 0.8, "swiglu_alpha": 4.0, "attention_bias": False},
    "gpt_oss-layer_types": GPT_OSS | {"layer_types": ["full_attention", "sliding_attention"]},
}
VARIANTS = GGUF_VARIANTS | FOLDER_VARIANTS
ARCHITECTURES = {
    "mixtral": "llama",
    "qwen3_moe": "qwen3moe",
    "qwen3_vl_moe_text": "qwen3vlmoe",
    "gpt_oss": "gpt-oss",
}


def build_mixture(variant, **changes):
    settings = SIZES | {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0} | VARIANTS[variant] | changes
    config = AutoConfig.for_model(variant.split("-")[0], **copy.deepcopy(settings))
    model = AutoModelForCausalLM.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    )
    model = randomise(model.eval())
    for name, parameter in model.named_parameters():
        if name.endswith("sinks"):
            parameter.data = parameter * 5 + 2
        elif name.endswith("gate_up_proj") and config.model_type == "gpt_oss":
            parameter.data *= 1.5  # so that its limit is often reached
        elif parameter.ndim == 3:
            parameter.data *= 0.04 if config.model_type == "gpt_oss" else 0.5
    return model


def save_reader_with_experts(folder):
    """A Qwen3-VL-MoE."""
    settings = copy.deepcopy(CONFIGS["qwen3_vl"])
    settings["text_config"] |= {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 96}
    # Beyond the shares of rows and columns, llama.cpp does not turn their pairs at all.
    settings["text_config"]["rope_parameters"]["mrope_section"] = [6, 5, 5]
    config = AutoConfig.for_model("qwen3_vl_moe", **settings)
    model = randomise(AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval())
    for parameter in model.parameters():
        if parameter.ndim > 2:
            parameter.data = (parameter - parameter.mean()) / 3
    model.save_pretrained(folder)
    image_processor("qwen3_vl").save_pretrained(folder)
    return model


def edit_tensors(folder, edit):
    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors")


def expert_stacks(model):
    """Each layer's experts as [experts, outputs, inputs] and [experts, outputs], by llama.cpp's names."""
    is_gpt_oss = model.config.model_type == "gpt_oss"
    for name, parameter in model.named_parameters():
        if ".experts." not in name:
            continue
        values, leaf = parameter.detach(), "bias" if name.endswith("_bias") else "weight"
        if is_gpt_oss and leaf == "weight":
            values = values.transpose(1, 2)
        parts = {"down": values}
        if "gate_up" in name:
            halves = (values[:, ::2], values[:, 1::2]) if is_gpt_oss else values.chunk(2, 1)
            parts = dict(zip(["gate", "up"], halves, strict=True))
        for part, stack in parts.items():
            yield f"blk.{name.split('.')[2]}.ffn_{part}_exps.{leaf}", stack.contiguous().numpy()


def write_mixture_gguf(model, path, stacks=True, edit=lambda writer: None):
    """In llama.cpp's conventions, without a vocabulary. The first Mixtral files had no `stacks`."""
    config = model.config
    architecture = ARCHITECTURES.get(config.model_type, config.model_type)
    writer = gguf.GGUFWriter(path, architecture)
    _add_settings(writer, model)
    known = {name: member for member, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(known[architecture], config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        if ".experts." in name:
            continue
        values = parameter.detach().numpy()
        if architecture in ("llama", "granitemoe") and ("q_proj" in name or "k_proj" in name):
            values = values.reshape(-1, 2, _head_width(model) // 2, values.shape[1]).swapaxes(1, 2)
        name = name.replace("block_sparse_moe.router", "mlp.gate").replace("sinks", "sinks.weight")
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), values.reshape(parameter.shape))
    for name, stack in expert_stacks(model):
        if stacks:
            writer.add_tensor(name, stack)
        else:
            for expert, matrix in enumerate(stack):
                writer.add_tensor(name.replace("_exps", f".{expert}"), matrix)
    edit(writer)
    return finish(writer, path)


def _head_width(model):
    return model.model.layers[0].self_attn.head_dim


def _add_settings(writer, model):
    config, scaling = model.config, model.config.rope_parameters
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(_head_width(model))
    writer.add_value_length(_head_width(model))
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_expert_count(config.num_local_experts)
    writer.add_expert_used_count(config.num_experts_per_tok)
    writer.add_rope_freq_base(scaling["rope_theta"])
    if scaling["rope_type"] == "yarn":
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(scaling["factor"])
        writer.add_rope_scaling_orig_ctx_len(scaling["original_max_position_embeddings"])
    if getattr(config, "sliding_window", None):
        writer.add_sliding_window(config.sliding_window)
    if config.model_type in ("qwen3_moe", "gpt_oss"):
        writer.add_expert_feed_forward_length(
            getattr(config, "moe_intermediate_size", config.intermediate_size)
        )
    if config.model_type == "granitemoe":
        add_granite_factors(writer, config)


def store_in_mxfp4(model, folder):
    """Gives a saved gpt-oss the random blocks of a published one, and `model` the numbers they stand for."""

    random = torch.Generator().manual_seed(0)

    def edit(tensors):
        for name, parameter in model.named_parameters():
            if parameter.ndim != 3:
                continue
            experts, inputs, outputs = tensors.pop(name).shape
            grid = (experts, outputs, inputs // 32)
            least = 123 if "gate_up" in name else 119
            blocks = torch.randint(256, (*grid, 16), generator=random, dtype=torch.uint8)
            scales = torch.randint(least, least + 3, grid, generator=random, dtype=torch.uint8)
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            parameter.data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)

    edit_tensors(folder, edit)
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
