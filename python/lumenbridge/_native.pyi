from collections.abc import Sequence

def instruction_sets() -> list[str]: ...

# Each `object` is a DLPack array or capsule. With `gain`, the weights are INT8.
def embed(
    tokens: object,
    pixels: object,
    colour: object | None,
    depthwise: object,
    pointwise: object,
    bias: object,
    norm_weight: object | None,
    norm_bias: object | None,
    gain: object | None,
    depthwise_scale: object | None,
    pointwise_scale: object | None,
    ranks: Sequence[int],
    kernel: int,
    stride: int,
    padding: int,
    epsilon: float,
    threads: int,
    isa: str,
) -> None: ...
