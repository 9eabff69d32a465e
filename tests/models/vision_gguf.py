"""Tiny vision models as GGUF files, in llama.cpp's conventions and in Ollama's."""

import re
from types import SimpleNamespace

import gguf
import numpy as np
from models.tiny_checkpoints import VOCABULARY, finish, write_gguf
from models.tiny_vision import COLOURS, family_of

F32 = gguf.GGMLQuantizationType.F32
PROJECTOR_TYPES = {"idefics3": "idefics3", "gemma3": "gemma3", "qwen3_vl": "qwen3vl_merger"}
MARKERS = {
    "idefics3": ["<fake_token_around_image>", "<global-img>", "<image>"],
    "gemma3": ["<start_of_turn>", "<end_of_turn>", "<start_of_image>", "<end_of_image>"],
    "qwen3_vl": ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>"],
}
OLLAMA_NAMES = {
    "gemma3": {
        r"model.vision_tower.(vision_model.)?(embeddings.)?": "v.",
        "encoder.layers": "blk",
        r"self_attn.(.)_proj": r"attn_\1",
        "self_attn.out_proj": "attn_output",
        "model.multi_modal_projector": "mm",
        "projection_weight": "projection.weight",
    },
    "qwen3_vl": {
        "model.visual": "v",
        "patch_embed.proj": "patch_embed",
        "blocks": "blk",
        "attn.qkv": "attn_qkv",
        "attn.proj": "attn_out",
        "deepstack_merger_list": "deepstack_merger",
    },
}


def is_text(name):
    return name.startswith(("model.language_model.", "model.text_model.", "lm_head."))


def vision_parameters(model):
    """Gemma's one norm of its own kind has 1 added."""
    return {
        name: parameter.detach().numpy() + np.float32("soft_emb_norm" in name)
        for name, parameter in model.named_parameters()
        if not is_text(name)
    }


def add_vocabulary(writer, markers, marker_type=3, size=VOCABULARY):
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *markers]
    types = [2, 3, 3] + [6] * 256 + [marker_type] * len(markers)
    spare = size - len(tokens)
    writer.kv_data[0].pop("tokenizer.ggml.model")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + [f"<spare{index}>" for index in range(spare)])
    writer.add_token_types(types + [4] * spare)
    writer.add_token_scores([0.0] * size)


def language_model_of(model):
    return SimpleNamespace(
        config=model.config.text_config,
        model=getattr(model.model, "text_model", None) or model.model.language_model,
        named_parameters=lambda: [
            (re.sub(r"(language|text)_model\.", "", name), parameter)
            for name, parameter in model.named_parameters()
            if is_text(name)
        ],
    )


def write_text(model, path, edit):
    return write_gguf(language_model_of(model), path, edit=edit)


def write_language_model(model, path, markers=None):
    family = model.config.model_type

    def edit(writer):
        writer.add_chat_template("{{ messages[0].content }}")
        add_vocabulary(writer, MARKERS[family] if markers is None else markers)
        if family == "qwen3_vl":
            writer.add_rope_dimension_sections(
                [*model.config.text_config.rope_parameters["mrope_section"], 0]
            )
            writer.add_num_deepstack_layers(len(model.config.vision_config.deepstack_visual_indexes))

    return write_text(model, path, edit)


def add_sizes(writer, model, prefix):
    vision = model.config.vision_config
    is_qwen = family_of(model) == "qwen3_vl"
    sizes = {
        "embedding_length": vision.hidden_size,
        "block_count": vision.depth if is_qwen else vision.num_hidden_layers,
        "attention.head_count": vision.num_heads if is_qwen else vision.num_attention_heads,
        "patch_size": vision.patch_size,
    }
    sizes |= {"spatial_merge_size": 2} if is_qwen else {"image_size": vision.image_size}
    for name, size in sizes.items():
        writer.add_uint32(prefix + name, size)
    writer.add_float32(prefix + "attention.layer_norm_epsilon", getattr(vision, "layer_norm_eps", 1e-6))
    for name, values in COLOURS.items():
        writer.add_array(prefix + name, values)


def projector_tensors(model):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 4)
    for name, values in vision_parameters(model).items():
        name = re.sub(r"^model\.(vision_tower\.)(vision_model\.)?", r"\1vision_model.", name)
        name = re.sub(r"^model\.(visual|multi_modal)", r"\1", name).replace("_weight", ".weight")
        if name == "visual.patch_embed.proj.weight":
            yield "v.patch_embd.weight", values[:, :, 0]
            yield "v.patch_embd.weight.1", values[:, :, 1]
        elif found := re.fullmatch(r"visual.deepstack_merger_list.(\d).(?:linear_)?(.*)", name):
            layer = model.config.vision_config.deepstack_visual_indexes[int(found[1])]
            yield f"v.deepstack.{layer}.{found[2]}", values
        elif found := re.fullmatch(r"visual.merger.(\w+)(.*)", name):
            yield (
                {"norm": "v.post_ln", "linear_fc1": "mm.0", "linear_fc2": "mm.2"}[found[1]] + found[2],
                values,
            )
        else:
            yield names.get_name(name, try_suffixes=(".weight", ".bias")), values


def write_projector(model, path, edit=lambda fields, tensors: None):
    """`edit` may change the writer's fields, and the arrays by their names."""
    config = model.config
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(PROJECTOR_TYPES[family_of(model)])
    writer.add_vision_use_gelu(True)
    writer.add_vision_projection_dim(config.text_config.hidden_size)
    writer.add_vision_feed_forward_length(config.vision_config.intermediate_size)
    add_sizes(writer, model, "clip.vision.")
    if family_of(model) == "qwen3_vl":
        writer.add_vision_image_size(28)
        taps = getattr(config.vision_config, "deepstack_visual_indexes", [])
        writer.add_vision_is_deepstack_layers([layer in taps for layer in range(config.vision_config.depth)])
    else:
        writer.add_vision_projector_scale_factor(3)
    tensors = dict(projector_tensors(model))
    edit(writer.kv_data[0], tensors)
    for name, values in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(values))
    return finish(writer, path)


def ollama_tensors(model):
    for name, values in vision_parameters(model).items():
        for pattern, spelling in OLLAMA_NAMES[family_of(model)].items():
            name = re.sub(pattern, spelling, name)
        if "attn_qkv" in name:
            yield from zip((name.replace("qkv", part) for part in "qkv"), np.split(values, 3), strict=True)
        else:
            yield name, values.reshape(-1, *values.shape[2:]) if values.ndim == 5 else values


def write_as_ollama(model, path, value_type=F32):
    """One file, as Ollama's library has them. Its quantiser gives attention's values a type of their own."""

    def edit(writer):
        fields = writer.kv_data[0]
        del fields[f"{writer.arch}.vocab_size"]
        add_sizes(writer, model, f"{writer.arch}.vision.")
        if writer.arch == "gemma3":
            add_vocabulary(writer, MARKERS["gemma3"], marker_type=1, size=VOCABULARY + 1)
            fields["gemma3.rope.global.freq_base"] = fields.pop("gemma3.rope.freq_base")
            fields["gemma3.rope.local.freq_base"] = fields.pop("gemma3.rope.freq_base_swa")
            writer.add_array("gemma3.attention.sliding_window_pattern", [True] * 5 + [False, True])
            writer.add_uint32("gemma3.mm.tokens_per_image", model.config.mm_tokens_per_image)
        else:
            add_vocabulary(writer, MARKERS["qwen3_vl"])
            writer.add_array(
                "qwen3vl.rope.mrope_section", model.config.text_config.rope_parameters["mrope_section"]
            )
            taps = model.config.vision_config.deepstack_visual_indexes
            writer.add_array("qwen3vl.vision.deepstack_visual_indexes", list(taps))
            writer.add_uint32("qwen3vl.vision.shortest_edge", 256)
            writer.add_uint32("qwen3vl.vision.longest_edge", 0)
        for name, values in ollama_tensors(model):
            kind = value_type if name.endswith("attn_v.weight") else F32
            writer.add_tensor(name, gguf.quantize(np.ascontiguousarray(values), kind), raw_dtype=kind)

    return write_text(model, path, edit)
