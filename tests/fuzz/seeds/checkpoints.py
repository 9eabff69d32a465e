"""Models as safetensors folders and .tgate files, and their adapters."""

import math
import struct

from fuzz.seeds.common import TESTS, WIDTH, parts
from fuzz.seeds.gguf_files import gguf_file


def safetensors_header(shapes):
    """A shape may start with its type, which is otherwise F16."""
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, shape in shapes.items():
        dtype, *shape = shape if isinstance(shape[0], str) else ["F16", *shape]
        begin, end = end, end + {"F16": 2, "F32": 4, "I32": 4}.get(dtype, 1) * math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
    return header, end


LLAMA = {
    "model_type": "llama",
    "vocab_size": 4,
    "hidden_size": 64,
    "intermediate_size": 2,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 4,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
}
LLAMA_LAYER = {
    "input_layernorm.weight": [64],
    "post_attention_layernorm.weight": [64],
    "self_attn.q_proj.weight": [8, 64],
    "self_attn.k_proj.weight": [4, 64],
    "self_attn.v_proj.weight": [4, 64],
    "self_attn.o_proj.weight": [64, 8],
    "mlp.gate_proj.weight": [2, 64],
    "mlp.up_proj.weight": [2, 64],
    "mlp.down_proj.weight": [64, 2],
}


def llama_shapes(more=(), without=()):
    layer = {name: shape for name, shape in LLAMA_LAYER.items() if not any(part in name for part in without)}
    shapes = {"model.embed_tokens.weight": [4, 64], "model.norm.weight": [64]}
    return shapes | {f"model.layers.0.{name}": shape for name, shape in (layer | dict(more)).items()}


def llama_variant(settings, more=(), without=()):
    return parts(LLAMA | settings, "", "", safetensors_header(llama_shapes(more, without))[0])


def families():
    norms = {f"{place}_feedforward_layernorm.weight": [64] for place in ["pre", "post"]}
    yield llama_variant({"model_type": "gemma2", "sliding_window": 3, "attn_logit_softcapping": 50.0}, norms)
    norms |= {f"self_attn.{name}_norm.weight": [4] for name in "qk"}
    gemma3 = {"model_type": "gemma3_text", "layer_types": ["sliding_attention"], "rope_local_base_freq": 1e4}
    yield llama_variant(gemma3, norms)
    yield llama_variant({"model_type": "granite", "residual_multiplier": 0.2, "logits_scaling": 8.0})
    yield llama_variant({"model_type": "smollm3", "no_rope_layers": [0]})
    long_rope = {"type": "longrope", "short_factor": [1.0, 1.0], "long_factor": [1.0, 2.0]}
    yield llama_variant(
        {"model_type": "phi3", "rope_scaling": long_rope, "original_max_position_embeddings": 16},
        {"self_attn.qkv_proj.weight": [16, 64], "mlp.gate_up_proj.weight": [4, 64]},
        without=["q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"],
    )


def quantised():
    integers = {"bits": 4, "group_size": 32}
    groups = {"scales": [2, 8], "qzeros": ["I32", 2, 1]}
    scheme = {"group": {"weights": {"type": "int", "num_bits": 4, "group_size": 32}}}
    for config, tensors in [
        (
            {"quant_method": "fp8", "weight_block_size": [4, 64]},
            {"weight": ["F8_E4M3", 8, 64], "weight_scale_inv": [2, 1]},
        ),
        ({"quant_method": "awq"} | integers, {"qweight": ["I32", 64, 1]} | groups),
        ({"quant_method": "gptq"} | integers, {"qweight": ["I32", 8, 8]} | groups),
        (
            {"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": scheme},
            {"weight_packed": ["I32", 8, 8], "weight_scale": [8, 2]},
        ),
    ]:
        module = {f"self_attn.q_proj.{name}": shape for name, shape in tensors.items()}
        yield llama_variant({"quantization_config": config}, module, without=["q_proj"])


def mixtures():
    def model(family, settings, experts, more=()):
        settings = {"model_type": family, "num_local_experts": 2, "num_experts_per_tok": 1} | settings
        shapes = {f"mlp.experts.{name}": shape for name, shape in experts.items()}
        return llama_variant(settings, shapes | {"mlp.gate.weight": [2, 64]} | dict(more), without=["mlp."])

    apart = {"w1": [2, 64], "w3": [2, 64], "w2": [64, 2]}
    yield model(
        "mixtral", {}, {f"{n}.{name}.weight": shape for name, shape in apart.items() for n in range(2)}
    )
    yield model("granitemoe", {}, {"gate_up_proj": [2, 4, 64], "down_proj": [2, 64, 2]})

    fp4 = {"weight": ["I8", 2, 32], "weight_scale_inv": ["F8_E8M0", 2, 2]}
    experts = {f"{n}.w1.{name}": shape for name, shape in fp4.items() for n in range(2)}
    settings = {
        "moe_intermediate_size": 2,
        "mlp_only_layers": [1],
        "quantization_config": {"quant_method": "fp8"},
    }
    norms = {f"self_attn.{name}_norm.weight": [4] for name in "qk"}
    yield model("qwen3_moe", settings, experts | {"up_proj": [2, 2, 64], "down_proj": [2, 64, 2]}, norms)

    own = {"self_attn.sinks": [2], "mlp.router.bias": [2]}
    settings = {
        "attention_bias": False,
        "swiglu_limit": 7.0,
        "quantization_config": {"quant_method": "mxfp4"},
    }
    rest = {"gate_up_proj_bias": [2, 4], "down_proj": [2, 2, 64], "down_proj_bias": [2, 64]}
    blocks = {"gate_up_proj_blocks": ["U8", 2, 4, 2, 16], "gate_up_proj_scales": ["U8", 2, 4, 2]}
    for gate_up in [{"gate_up_proj": [2, 64, 4]}, blocks]:
        yield model("gpt_oss", settings, gate_up | rest, own)


def safetensors():
    yield from families()
    yield from mixtures()
    yield from quantised()
    generation = {"do_sample": True, "temperature": 0.6, "top_k": 20, "eos_token_id": [2, 3]}
    header, size = safetensors_header(llama_shapes())
    scaling = {"factor": 4.0, "original_max_position_embeddings": 16}
    llama3 = scaling | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    yield parts(LLAMA | {"rope_scaling": llama3}, generation, "", header)
    index = {"weight_map": dict.fromkeys(llama_shapes(), "shard")}
    yield parts(LLAMA | {"rope_scaling": scaling | {"type": "yarn"}}, "", index, header)
    whole = struct.pack("<Q", len(parts(header))) + parts(header) + bytes(size)
    yield parts(LLAMA | {"model_type": "mistral", "sliding_window": 3}, "", "", whole)

    config = {"model_type": "gpt2", "vocab_size": 4, "n_positions": 4, "n_embd": 8, "n_layer": 1, "n_head": 2}
    modules = {"attn.c_attn": [8, 24], "attn.c_proj": [8, 8], "mlp.c_fc": [8, 32], "mlp.c_proj": [32, 8]}
    modules = {f"h.0.{name}": shape for name, shape in (modules | {"ln_1": [8], "ln_2": [8]}).items()}
    shapes = {"wte.weight": [4, 8], "wpe.weight": [4, 8]}
    for name, shape in (modules | {"ln_f": [8]}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    yield parts(config | {"layer_norm_epsilon": 1e-5}, "", "", safetensors_header(shapes)[0])


def tgate():
    for name in ("version1", "drafter1"):
        whole = (TESTS / f"formats/{name}.tgate").read_bytes()
        data_start = 8 + int.from_bytes(whole[:8], "little")
        yield whole
        yield parts(whole[8:data_start], whole[data_start:])


def adapter():
    """For the fuzzer's own model, a Llama of two layers."""
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "bias": "none", "init_lora_weights": "eva"}
    config |= {"rank_pattern": {"k_.*": 3}, "alpha_pattern": {"lm_head": 1.5}, "use_rslora": True}
    shapes = {
        "model.embed_tokens.lora_embedding_A": [2, 4],
        "model.embed_tokens.lora_embedding_B": [WIDTH, 2],
    }
    shapes |= {"lm_head.lora_A.weight": [2, WIDTH], "lm_head.lora_B.weight": [4, 2]}
    keys = "model.layers.1.self_attn.k_proj.lora_"
    shapes |= {keys + "A.weight": [3, WIDTH], keys + "B.weight": [8, 3]}
    header, _ = safetensors_header({f"base_model.model.{name}": shape for name, shape in shapes.items()})
    yield parts(config | {"target_modules": ".*(proj|head|tokens)", "exclude_modules": ["up_proj"]}, header)
    chosen = {"target_modules": ["k_proj", "lm_head", "model.embed_tokens"], "layers_to_transform": [1]}
    yield parts(config | chosen | {"layers_pattern": "layers"}, header)

    fields = {"general.type": "adapter", "general.architecture": "llama", "adapter.type": "lora"}
    factors = {"blk.0.attn_q": ([2, WIDTH], (WIDTH, 2)), "token_embd": ((4, 2), (WIDTH, 2))}
    shapes = {
        f"{name}.weight.lora_{'ab'[half]}": pair[half] for name, pair in factors.items() for half in (0, 1)
    }
    yield parts("", gguf_file(fields | {"adapter.lora.alpha": 4.0}, shapes))
