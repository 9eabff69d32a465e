"""The settings and tensors of published models as GGUF spells them, for random_file.py to fill."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

# Small, so that each token's own embedding stays in the residual, and decides its experts.
BRANCH_GAIN = 0.1

Fields = dict[str, bool | int | float | Sequence[int] | Sequence[float]]  # each key follows the architecture


@dataclass
class Tensor:
    """Its numbers are `mean` plus noise with the deviation `spread`."""

    shape: tuple[int, ...]  # outermost first
    spread: float = 0
    mean: float = 0
    kind: str | None = "F32"  # or None, for the type that was asked for
    choices: int = 0  # in a table of I32, each row instead has distinct numbers below this


@dataclass
class Shape:
    architecture: str
    fields: Fields
    tensors: dict[str, Tensor]

    def first_layers(self, count: int) -> "Shape":
        whole = self.fields["block_count"]
        fields: Fields = {
            key: value[:count] if isinstance(value, Sequence) and len(value) == whole else value
            for key, value in self.fields.items()
        }
        tensors = {
            name: tensor
            for name, tensor in self.tensors.items()
            if not name.startswith("blk.") or int(name.split(".")[1]) < count
        }
        return Shape(self.architecture, fields | {"block_count": count}, tensors)


def matrix(*shape: int, gain: float = 1, kind: str | None = None) -> Tensor:
    """Or a stack of them. Its outputs are `gain` times as large as its inputs."""
    return Tensor(shape, gain / shape[-1] ** 0.5, kind=kind)


def norm(width: int) -> Tensor:
    return Tensor((width,), mean=1)


def attention(width: int, heads: int, key_heads: int, head_width: int) -> dict[str, Tensor]:
    return {
        "attn_norm.weight": norm(width),
        "attn_q.weight": matrix(heads * head_width, width),
        "attn_k.weight": matrix(key_heads * head_width, width),
        "attn_v.weight": matrix(key_heads * head_width, width),
        "attn_output.weight": matrix(width, heads * head_width, gain=BRANCH_GAIN),
    }


def network(width: int, hidden: int, *stack: int, ending: str = "") -> dict[str, Tensor]:
    return {
        f"ffn_gate{ending}.weight": matrix(*stack, hidden, width),
        f"ffn_up{ending}.weight": matrix(*stack, hidden, width),
        f"ffn_down{ending}.weight": matrix(*stack, width, hidden, gain=BRANCH_GAIN),
    }


def experts(width: int, hidden: int, count: int) -> dict[str, Tensor]:
    router = {"ffn_gate_inp.weight": matrix(count, width, kind="F32")}
    return router | network(width, hidden, count, ending="_exps")


def decoder(
    vocabulary: int, width: int, layers: Sequence[dict[str, Tensor]], tied: bool = False
) -> dict[str, Tensor]:
    tensors = {
        "token_embd.weight": Tensor((vocabulary, width), 1, kind=None),
        "output_norm.weight": norm(width),
    }
    if not tied:
        tensors["output.weight"] = matrix(vocabulary, width)
    return tensors | {
        f"blk.{at}.{name}": own for at, layer in enumerate(layers) for name, own in layer.items()
    }


def sizes(
    layers: int, width: int, heads: int, key_heads: int, head_width: int, context: int
) -> dict[str, int]:
    return {
        "block_count": layers,
        "embedding_length": width,
        "attention.head_count": heads,
        "attention.head_count_kv": key_heads,
        "attention.key_length": head_width,
        "attention.value_length": head_width,
        "context_length": context,
    }


def llama(layers: int, width: int, hidden: int) -> Shape:
    heads = width // 128
    layer = attention(width, heads, 8, 128) | {"ffn_norm.weight": norm(width)} | network(width, hidden)
    fields = {"feed_forward_length": hidden, "rope.freq_base": 5e5, "attention.layer_norm_rms_epsilon": 1e-5}
    tensors = decoder(128256, width, [layer] * layers)
    return Shape("llama", {**sizes(layers, width, heads, 8, 128, 131072), **fields}, tensors)


def qwen3_30b_a3b() -> Shape:
    norms = {"attn_q_norm.weight": norm(128), "attn_k_norm.weight": norm(128), "ffn_norm.weight": norm(2048)}
    layer = attention(2048, 32, 4, 128) | norms | experts(2048, 768, 128)
    fields = {
        "feed_forward_length": 6144,
        "expert_feed_forward_length": 768,
        "expert_count": 128,
        "expert_used_count": 8,
        "rope.freq_base": 1e6,
        "attention.layer_norm_rms_epsilon": 1e-6,
    }
    return Shape(
        "qwen3moe", {**sizes(48, 2048, 32, 4, 128, 40960), **fields}, decoder(151936, 2048, [layer] * 48)
    )


def deepseek_v3_671b() -> Shape:
    """As transformers' default configuration has it, with a longer context."""
    width, heads, rank, dense_layers = 7168, 128, 512, 3
    common = {
        "attn_norm.weight": norm(width),
        "attn_q_a.weight": matrix(1536, width),
        "attn_q_a_norm.weight": norm(1536),
        "attn_q_b.weight": matrix(heads * 192, 1536),
        "attn_kv_a_mqa.weight": matrix(rank + 64, width),
        "attn_kv_a_norm.weight": norm(rank),
        "attn_k_b.weight": matrix(heads, rank, 128),
        "attn_v_b.weight": matrix(heads, 128, rank),
        "attn_output.weight": matrix(width, heads * 128, gain=BRANCH_GAIN),
        "ffn_norm.weight": norm(width),
    }
    sparse = experts(width, 2048, 256) | network(width, 2048, ending="_shexp")
    sparse["exp_probs_b.bias"] = Tensor((256,))
    layers = [common | (network(width, 18432) if at < dense_layers else sparse) for at in range(61)]
    fields: Fields = {
        **sizes(61, width, heads, 1, rank + 64, 163840),
        "attention.value_length": rank,
        "attention.key_length_mla": 192,
        "attention.value_length_mla": 128,
        "attention.kv_lora_rank": rank,
        "attention.q_lora_rank": 1536,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "expert_count": 256,
        "expert_used_count": 8,
        "expert_feed_forward_length": 2048,
        "expert_gating_func": 2,
        "expert_group_count": 8,
        "expert_group_used_count": 4,
        "expert_shared_count": 1,
        "expert_weights_norm": True,
        "expert_weights_scale": 2.5,
        "feed_forward_length": 18432,
        "leading_dense_block_count": dense_layers,
        "rope.dimension_count": 64,
        "rope.freq_base": 1e4,
    }
    return Shape("deepseek2", fields, decoder(129280, width, layers))


def compressor(module: str, width: int, head_width: int, ratio: int) -> dict[str, Tensor]:
    outputs = head_width * (2 if ratio == 4 else 1)  # the shorter chunks overlap
    return {
        f"{module}_compressor_kv.weight": matrix(outputs, width),
        f"{module}_compressor_gate.weight": matrix(outputs, width),
        f"{module}_compressor_ape.weight": Tensor((ratio, outputs)),
        f"{module}_compressor_norm.weight": norm(head_width),
    }


def stream_mixer(module: str, inputs: int, outputs: int, scales: int) -> dict[str, Tensor]:
    return {
        f"{module}_fn.weight": matrix(outputs, inputs, kind="F32"),
        f"{module}_base.weight": Tensor((outputs,)),
        f"{module}_scale.weight": norm(scales),
    }


def deepseek_v4_284b() -> Shape:
    """As transformers' default configuration has it."""
    width, vocabulary, hashed_layers = 4096, 129280, 3
    ratios = [4 if at > 2 and at % 2 == 1 else 128 for at in range(43)]
    common = {
        "attn_norm.weight": norm(width),
        "attn_sinks.weight": Tensor((64,)),
        "attn_q_a.weight": matrix(1024, width),
        "attn_q_a_norm.weight": norm(1024),
        "attn_q_b.weight": matrix(64 * 512, 1024),
        "attn_kv.weight": matrix(512, width),
        "attn_kv_a_norm.weight": norm(512),
        "attn_output_a.weight": matrix(8 * 1024, 64 * 512 // 8),
        "attn_output_b.weight": matrix(width, 8 * 1024, gain=BRANCH_GAIN),
        "ffn_norm.weight": norm(width),
    }
    common |= stream_mixer("hc_attn", 4 * width, 24, 3) | stream_mixer("hc_ffn", 4 * width, 24, 3)
    common |= experts(width, 2048, 256) | network(width, 2048, ending="_shexp")
    indexer = {"indexer.proj.weight": matrix(64, width), "indexer.attn_q_b.weight": matrix(64 * 128, 1024)}
    indexer |= compressor("indexer", width, 128, 4)
    table = {"ffn_gate_tid2eid.weight": Tensor((vocabulary, 6), kind="I32", choices=256)}
    layers = [
        common
        | compressor("attn", width, 512, ratio)
        | (indexer if ratio == 4 else {})
        | (table if at < hashed_layers else {"exp_probs_b.bias": Tensor((256,))})
        for at, ratio in enumerate(ratios)
    ]
    fields: Fields = {
        **sizes(43, width, 64, 1, 512, 1 << 20),
        "attention.compress_ratios": ratios,
        "attention.compress_rope_freq_base": 1.6e5,
        "attention.indexer.head_count": 64,
        "attention.indexer.key_length": 128,
        "attention.indexer.top_k": 512,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "attention.output_group_count": 8,
        "attention.output_lora_rank": 1024,
        "attention.q_lora_rank": 1024,
        "attention.sliding_window": 128,
        "expert_count": 256,
        "expert_used_count": 6,
        "expert_feed_forward_length": 2048,
        "expert_gating_func": 4,
        "expert_shared_count": 1,
        "expert_weights_norm": True,
        "expert_weights_scale": 1.5,
        "hash_layer_count": hashed_layers,
        "hyper_connection.count": 4,
        "hyper_connection.epsilon": 1e-6,
        "hyper_connection.sinkhorn_iterations": 20,
        "rope.dimension_count": 64,
        "rope.freq_base": 1e4,
        "swiglu_clamp_exp": [10.0] * len(ratios),
    }
    return Shape(
        "deepseek4", fields, decoder(vocabulary, width, layers) | stream_mixer("output_hc", 4 * width, 4, 1)
    )


def qwen3_5(width: int, hidden: int) -> Shape:
    """The language model of the two smallest sizes. Its tied embedding is Q6_K, as in llama.cpp's mixes."""
    heads, head_width = 16, 128
    values = heads * head_width
    recurs = {
        "attn_norm.weight": norm(width),
        "attn_qkv_gate.weight": matrix(4 * values, width),
        "ssm_beta_alpha.weight": matrix(2 * heads, width),
        "ssm_conv1d.weight": matrix(3 * values, 4, kind="F32"),
        "ssm_a": Tensor((heads,), 0.01, -0.1),
        "ssm_dt.bias": Tensor((heads,), 1),
        "ssm_norm.weight": norm(head_width),
        "ssm_out.weight": matrix(width, values, gain=BRANCH_GAIN),
    }
    attends = attention(width, 8, 2, 256) | {
        "attn_q.weight": matrix(2 * 8 * 256, width),  # with the gates
        "attn_q_norm.weight": norm(256),
        "attn_k_norm.weight": norm(256),
    }
    rest = {"post_attention_norm.weight": norm(width)} | network(width, hidden)
    tensors = decoder(248320, width, ([recurs | rest] * 3 + [attends | rest]) * 6, tied=True)
    tensors["token_embd.weight"] = matrix(248320, width, kind="Q6_K")
    fields: Fields = {
        "feed_forward_length": hidden,
        "full_attention_interval": 4,
        "ssm.conv_kernel": 4,
        "ssm.state_size": head_width,
        "ssm.group_count": heads,
        "ssm.time_step_rank": heads,
        "ssm.inner_size": values,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "rope.freq_base": 1e7,
        "attention.layer_norm_rms_epsilon": 1e-6,
    }
    return Shape("qwen35", {**sizes(24, width, 8, 2, 256, 262144), **fields}, tensors)


SHAPES: dict[str, Callable[[], Shape]] = {
    "deepseek-v3-671b": deepseek_v3_671b,
    "deepseek-v4-284b": deepseek_v4_284b,
    "llama-8b": lambda: llama(32, 4096, 14336),
    "llama-70b": lambda: llama(80, 8192, 28672),
    "qwen3-30b-a3b": qwen3_30b_a3b,
    "qwen3.5-0.8b": lambda: qwen3_5(1024, 3584),
    "qwen3.5-2b": lambda: qwen3_5(2048, 6144),
}
