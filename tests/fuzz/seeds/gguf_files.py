"""Models as GGUF files."""

import math
import struct

from fuzz.seeds.common import WIDTH, parts


def gguf_value(value):
    """Its type's number, and its bytes."""
    if isinstance(value, list):
        items = [gguf_value(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    number, code = {bool: (7, "?"), int: (5, "<i"), float: (6, "<f")}[type(value)]
    return number, struct.pack(code, value)


def gguf_file(fields, shapes=()):
    """Matrices and their stacks are Q4_0, and other tensors F32, like a matrix whose shape is a tuple."""
    header, data = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(fields)), b""
    for key, value in fields.items():
        number, content = gguf_value(value)
        header += gguf_value(key)[1] + struct.pack("<I", number) + content
    for name, shape in dict(shapes).items():
        is_matrix = len(shape) >= 2 and isinstance(shape, list)
        header += gguf_value(name)[1] + struct.pack(f"<I{len(shape)}Q", len(shape), *reversed(shape))
        header += struct.pack("<IQ", 2 if is_matrix else 0, len(data))
        one = struct.pack("<f", -1 if name.endswith("ssm_a") else 1)
        data += b"\x2c" * (math.prod(shape) // 32 * 18) if is_matrix else one * math.prod(shape)
        data += bytes(-len(data) % 32)
    return header + bytes(-len(header) % 32) + data


def gguf_model(family, more_settings, more_shapes, more_fields=()):
    """Its fields and shapes."""
    shapes = {"token_embd": [4, WIDTH], "output_norm": [WIDTH]}
    shapes |= {f"blk.0.{name}": [WIDTH] for name in ["attn_norm", "ffn_norm"]}
    shapes |= {f"blk.0.{name}": [8, WIDTH] for name in ["attn_k", "attn_v"]}
    for name in ["attn_q", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        shapes[f"blk.0.{name}"] = [WIDTH, WIDTH]
    settings = {
        "context_length": 64,
        "block_count": 1,
        "embedding_length": WIDTH,
        "feed_forward_length": WIDTH,
        "attention.head_count": 4,
        "attention.head_count_kv": 1,
        "attention.key_length": 8,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 1e4,
    }
    fields = {"general.architecture": family, "general.alignment": 32, "general.sampling.top_k": 40}
    fields |= {"tokenizer.ggml.tokens": list("abcd"), "tokenizer.ggml.eos_token_id": 3} | dict(more_fields)
    fields |= {f"{family}.{key}": value for key, value in (settings | more_settings).items()}
    return fields, {f"{name}.weight": shape for name, shape in (shapes | more_shapes).items()}


HEAD_NORMS = {"blk.0.attn_q_norm": [8], "blk.0.attn_k_norm": [8]}
GEMMA_NORMS = HEAD_NORMS | {"blk.0.post_attention_norm": [WIDTH], "blk.0.post_ffw_norm": [WIDTH]}
TOWER = {"embedding_length": 4, "block_count": 1, "attention.head_count": 1, "patch_size": 2, "image_size": 8}


def with_biases(modules):
    weights = {f"{name}.weight": shape for name, shape in modules.items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in modules.items()}


def tower_shapes(attention=("q", "k", "v")):
    layer = {"ln1": (4,), "ln2": (4,), "attn_out": (4, 4), "ffn_up": (6, 4), "ffn_down": (4, 6)}
    layer |= {f"attn_{name}": (4 * len(name), 4) for name in attention}
    modules = {f"v.blk.0.{name}": shape for name, shape in layer.items()}
    return with_biases(modules | {"v.patch_embd": (4, 3, 2, 2), "v.post_ln": (4,)}) | {
        "v.position_embd.weight": (16, 4)
    }


def vision_models():
    def model(family, marker, settings, shapes):
        tokens = {"tokenizer.ggml.tokens": [*"abc", marker], "tokenizer.ggml.token_type": [1, 1, 1, 3]}
        return gguf_model(family, settings, shapes, tokens)

    def with_mmproj(text, kind, settings, shapes):
        fields = {f"clip.vision.{key}": value for key, value in (TOWER | settings).items()}
        fields |= {"general.architecture": "clip", "clip.projector_type": kind}
        return parts(gguf_file(*text), gguf_file(fields, shapes))

    def as_ollama(text, settings, shapes):
        settings = {f"vision.{key}": value for key, value in TOWER.items()} | settings
        family = text[0]["general.architecture"]
        return gguf_file(
            text[0] | {f"{family}.{key}": value for key, value in settings.items()}, text[1] | shapes
        )

    llama = model("llama", "<fake_token_around_image>", {}, {})
    yield with_mmproj(
        llama, "idefics3", {"preproc_image_size": 16}, tower_shapes() | {"mm.model.fc.weight": (WIDTH, 16)}
    )

    gemma = model("gemma3", "<start_of_image>", {"attention.sliding_window": 3}, GEMMA_NORMS)
    shapes = tower_shapes() | {"mm.soft_emb_norm.weight": (4,), "mm.input_projection.weight": (4, WIDTH)}
    yield with_mmproj(gemma, "gemma3", {"projector.scale_factor": 2, "image_std": [0.5] * 3}, shapes)
    own = {"mm.tokens_per_image": 4, "rope.local.freq_base": 1e4, "attention.sliding_window_pattern": [True]}
    yield as_ollama(gemma, own, shapes)

    qwen = model(
        "qwen3vl", "<|vision_start|>", {"rope.dimension_sections": [2, 1, 1, 0], "block_count": 2}, HEAD_NORMS
    )
    qwen[1].update({name.replace("blk.0", "blk.1"): shape for name, shape in qwen[1].items()})
    mergers = {"mm.0": (16, 16), "mm.2": (WIDTH, 16)}
    mergers = with_biases(
        mergers
        | {"v.deepstack.0.norm": (16,), "v.deepstack.0.fc1": (16, 16), "v.deepstack.0.fc2": (WIDTH, 16)}
    )
    shapes = tower_shapes(["qkv"]) | mergers | {"v.patch_embd.weight.1": (4, 3, 2, 2)}
    yield with_mmproj(qwen, "qwen3vl_merger", {"spatial_merge_size": 2, "image_max_pixels": 64}, shapes)
    shapes = tower_shapes() | mergers | {"v.patch_embd.weight": (12, 2, 2, 2)}
    yield as_ollama(qwen, {"vision.deepstack_visual_indexes": [0], "vision.longest_edge": 64}, shapes)


def gguf_mixtures():
    def model(family, settings, shapes, biases=()):
        fields, dense = gguf_model(family, {"expert_count": 2, "expert_used_count": 1} | settings, shapes)
        unwanted = ["ffn_gate.w", "ffn_up.w", "ffn_down.w"] + ["ffn_norm"] * (family == "gpt-oss")
        kept = {name: shape for name, shape in dense.items() if not any(part in name for part in unwanted)}
        return gguf_file(fields, kept | {"blk.0.ffn_gate_inp.weight": (2, WIDTH)} | dict(biases))

    matrices = [f"blk.0.ffn_{part}" for part in ["gate", "up", "down"]]
    yield model("llama", {}, {f"{name}.{expert}": [WIDTH, WIDTH] for name in matrices for expert in range(2)})
    stacks = {f"{name}_exps": [2, WIDTH, WIDTH] for name in matrices}
    yield model("qwen3moe", {"expert_feed_forward_length": WIDTH}, stacks | HEAD_NORMS)
    own = {"blk.0.attn_sinks": [4], "blk.0.post_attention_norm": [WIDTH]}
    biases = {f"{name}.bias": (2, WIDTH) for name in stacks} | {"blk.0.ffn_gate_inp.bias": [2]}
    yield model("gpt-oss", {"attention.sliding_window": 3}, stacks | own, biases)


def gguf_hybrids():
    """The first layer attends, and the second recurs."""
    settings = {
        "block_count": 3,
        "nextn_predict_layers": 1,
        "attention.recurrent_layers": [False, True, False],
        "rope.dimension_count": 4,
        "rope.dimension_sections": [1, 1, 0, 0],
        "ssm.conv_kernel": 2,
        "ssm.state_size": 4,
        "ssm.group_count": 1,
        "ssm.time_step_rank": 2,
        "ssm.inner_size": WIDTH,
    }
    recurrent = {"ssm_conv1d": (WIDTH + 8, 2), "ssm_norm": [WIDTH // 2]}
    recurrent |= {name: [WIDTH] for name in ["attn_norm", "post_attention_norm"]}
    recurrent |= {name: [WIDTH, WIDTH] for name in ["ssm_out", "ffn_gate", "ffn_up", "ffn_down"]}
    for mingled, small in [("attn_qkv_gate", "ssm_beta_alpha"), ("ssm_in", "ssm_ba")]:
        layer = recurrent | {mingled: [2 * WIDTH + 8, WIDTH], small: [4, WIDTH]}
        more = HEAD_NORMS | {f"blk.1.{name}": shape for name, shape in layer.items()}
        fields, shapes = gguf_model("qwen35", settings, more | {"blk.0.attn_q": [2 * WIDTH, WIDTH]})
        shapes["blk.0.post_attention_norm.weight"] = shapes.pop("blk.0.ffn_norm.weight")
        yield gguf_file(fields, shapes | {"blk.1.ssm_a": [2], "blk.1.ssm_dt.bias": [2]})


def gguf_latents():
    """DeepSeek-V3, DeepSeek-V4 and GLM, each with one layer of experts."""
    square, norm = [WIDTH, WIDTH], [WIDTH]
    settings = {"attention.head_count": 1, "attention.key_length": WIDTH, "attention.q_lora_rank": WIDTH}
    settings |= {"expert_count": 2, "expert_used_count": 1, "expert_feed_forward_length": WIDTH}
    shared = {"attn_norm": norm, "attn_q_a": square, "attn_q_a_norm": norm, "attn_q_b": square}
    shared |= {"attn_kv_a_norm": norm, "ffn_norm": norm, "ffn_gate_inp": (2, WIDTH)}
    for part in ["gate", "up", "down"]:
        shared |= {f"ffn_{part}_exps": [2, *square], f"ffn_{part}_shexp": square}

    def model(family, more_settings, layer, others=()):
        fields, _ = gguf_model(family, settings | more_settings, {})
        shapes = {f"blk.0.{name}": shape for name, shape in (shared | layer).items()}
        shapes |= {"token_embd": [4, WIDTH], "output_norm": norm} | dict(others)
        shapes = {name if name.endswith(".bias") else f"{name}.weight": shapes[name] for name in shapes}
        return gguf_file(fields, shapes | {"blk.0.exp_probs_b.bias": [2]})

    def streams(name, mixes, scales):
        return {f"{name}_fn": (mixes, 2 * WIDTH), f"{name}_base": [mixes], f"{name}_scale": [scales]}

    latent = {"attention.kv_lora_rank": WIDTH, "attention.value_length": WIDTH, "expert_gating_func": 2}
    layer = {"attn_kv_a_mqa": [WIDTH + 8, WIDTH], "attn_kv_b": [2 * WIDTH - 8, WIDTH], "attn_output": square}
    yield model("deepseek2", latent | {"rope.dimension_count": 8}, layer)

    indexed = {"hyper_connection.count": 2, "attention.indexer.top_k": 2}
    indexed |= {"attention.indexer.head_count": 1, "attention.indexer.key_length": WIDTH}
    mixed = streams("hc_attn", 8, 3) | streams("hc_ffn", 8, 3)
    mixed |= {"indexer.attn_q_b": square, "indexer.proj": (1, WIDTH)}
    own = {"rope.dimension_count": 8, "attention.compress_ratios": [4], "attention.sliding_window": 3}
    own |= {"attention.output_group_count": 1, "attention.output_lora_rank": WIDTH, "hash_layer_count": 0}
    own |= {"expert_weights_norm": True}
    layer = {"attn_kv": square, "attn_sinks": [1], "attn_output_a": square, "attn_output_b": square}
    pooling = {"kv": [2 * WIDTH, WIDTH], "gate": [2 * WIDTH, WIDTH], "ape": (4, 2 * WIDTH), "norm": norm}
    layer |= {f"{of}_compressor_{name}": pooling[name] for of in ["attn", "indexer"] for name in pooling}
    yield model("deepseek4", indexed | own, mixed | layer, streams("output_hc", 2, 1))

    own = {"rope.dimension_count": 0, "attention.head_count_kv": [1], "attention.indexer.kpool": 2}
    layer = {"attn_k_b": [1, *square], "attn_v_b": [1, *square], "indexer_compressor_ape": (2, WIDTH)}
    layer |= dict.fromkeys(
        ["attn_kv_a_mqa", "attn_output", "indexer.attn_k", "indexer_compressor_gate"], square
    )
    layer |= {"indexer.k_norm": norm, "indexer.k_norm.bias": norm}
    yield model("glm5next", latent | indexed | own, mixed | layer)


def gguf():
    yarn = {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 4.0,
        "rope.scaling.original_context_length": 16,
    }
    yield gguf_file(
        *gguf_model("llama", {"attention.sliding_window": 3}, {"rope_freqs": [4], "output": [4, WIDTH]})
    )
    yield gguf_file(*gguf_model("qwen3", yarn, HEAD_NORMS))
    yield from vision_models()
    yield from gguf_mixtures()
    yield from gguf_hybrids()
    yield from gguf_latents()
