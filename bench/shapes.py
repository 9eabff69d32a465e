"""The settings and tensors of published models as GGUF spells them, for random_file.py to fill."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

# Small, so that each token's own embedding stays in the residual, and decides its experts.
BRANCH_GAIN = 0.1


@dataclass
class Tensor:
    """Its numbers are `mean` plus noise with the deviation `spread`."""

    shape: tuple[int, ...]  # outermost first
    spread: float = 0
    mean: float = 0
    kind: str | None = "F32"  # or None, for the type that was asked for


@dataclass
class Shape:
    architecture: str
    fields: dict[str, bool | int | float | Sequence[int] | Sequence[float]]  # each follows the architecture
    tensors: dict[str, Tensor]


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


def llama_70b() -> Shape:
    layer = attention(8192, 64, 8, 128) | {"ffn_norm.weight": norm(8192)} | network(8192, 28672)
    fields = {"feed_forward_length": 28672, "rope.freq_base": 5e5, "attention.layer_norm_rms_epsilon": 1e-5}
    return Shape(
        "llama", {**sizes(80, 8192, 64, 8, 128, 131072), **fields}, decoder(128256, 8192, [layer] * 80)
    )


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


SHAPES: dict[str, Callable[[], Shape]] = {"llama-70b": llama_70b, "qwen3-30b-a3b": qwen3_30b_a3b}
