from collections.abc import Callable, Sequence

HAS_CUDA: bool

def instruction_sets() -> list[str]: ...
def gpu_obstacle(index: int) -> str: ...

# Each `object` is a DLPack array or capsule. With `gain`, the weights are INT8.
# `gpu` is the current device, a stream, and what allocates scratch bytes for that stream.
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
    gpu: tuple[int, int, Callable[[int], object]] | None = None,
) -> None: ...
