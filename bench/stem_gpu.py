"""The GPU's half of stem_speed.py. Times are of CUDA graphs, so they leave out Python but for one column."""

from collections.abc import Callable
from itertools import cycle, islice
from statistics import median

import torch
from stem_peers import Peer, float_forms, integer_products, products
from torch import Tensor

from lumenbridge import LumenBridgeStem, QuantizedStem
from lumenbridge.quantization import cosines
from lumenbridge.stem import Stem

CALLS = 16  # in a graph, each on pixels and tokens of its own, so that large batches miss the cache


def microseconds(run: Callable[[], object]) -> float:
    times: list[float] = []
    for _ in range(9):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        run()
        end.record()
        end.synchronize()
        times.append(1e3 * start.elapsed_time(end))
    return median(times)


def in_graph(run: Peer, batches: list[Tensor]) -> float:
    run(batches[0])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        tokens = [run(pixels) for pixels in batches]
    return microseconds(graph.replay) / len(tokens)


def from_python(run: Peer, batches: list[Tensor]) -> float:
    def call_all() -> None:
        for pixels in islice(cycle(batches), 4 * CALLS):
            run(pixels)

    return microseconds(call_all) / (4 * CALLS)


def ceilings() -> tuple[float, float, float]:
    """In a microsecond: the bytes that a copy reads and writes, and products of halves and of bytes."""
    side, memory = 4096, torch.rand(1 << 28, device="cuda")
    halves = torch.randn(side, side, device="cuda").half()
    codes = (halves * 30).to(torch.int8)
    return (
        2 * memory.nbytes / microseconds(memory.clone),
        side**3 / microseconds(lambda: halves @ halves.T),
        side**3 / microseconds(lambda: torch._int_mm(codes, codes.T)),
    )


def floors(stem: Stem, pixels: Tensor, rates: tuple[float, float, float]) -> str:
    """The kernel multiplies floats as three products of halves."""
    tokens, config = stem(pixels), stem.config
    count = tokens.numel() // config.d_model * sum(config.ranks) * (config.taps + config.d_model)
    arithmetic = 3 * count / rates[1] if stem.gain is None else count / rates[2]
    return f"{(pixels.nbytes + tokens.nbytes) / rates[0]:.1f}, {arithmetic:.1f}"


def fastest(ours: Peer, forms: dict[str, Peer], batches: list[Tensor], tf32: bool) -> str:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    for name, run in forms.items():
        if (likeness := cosines(run(batches[0]), ours(batches[0])).mean()) < 0.99:
            raise SystemExit(f"{name} computes something else: its cosine is {likeness:.4f}")
    times = {name: in_graph(run, batches) for name, run in forms.items()}
    return "; ".join(f"{times[name]:.1f} ({name})" for name in sorted(times, key=times.__getitem__))


def race_on_gpu(stem: LumenBridgeStem, small: QuantizedStem, compiles: bool) -> None:
    stem, small, rates = stem.cuda(), small.cuda(), ceilings()
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: {rates[0] / 1e6:.2f} TB/s,"
        f" {rates[1] / 5e5:.0f} TFLOP/s in halves, {rates[2] / 5e5:.0f} TOP/s in bytes\n"
    )
    print(
        "| Precision | Batch | LumenBridge, µs | From Python | Floors: memory, arithmetic"
        " | Eager | With TF32 | Compiled |"
    )
    print("|---" * 8 + "|")
    races: list[tuple[str, Stem, dict[str, Peer], Peer]] = [
        ("float", stem, float_forms(stem), products(stem)),
        ("INT8", small, {"integer products": integer_products(small)}, integer_products(small)),
    ]
    for precision, ours, forms, to_compile in races:
        for batch in (1, 32, 256):
            batches = [torch.rand(batch, 3, 224, 224, device="cuda") for _ in range(CALLS)]
            compiled = (
                {"compiled": torch.compile(to_compile, dynamic=False)} if compiles and batch == 32 else {}
            )
            cells = [
                f"{in_graph(ours, batches):.1f}",
                f"{from_python(ours, batches):.1f}",
                floors(ours, batches[0], rates),
                fastest(ours, forms, batches, tf32=False),
                fastest(ours, forms if ours is stem else {}, batches, tf32=True),
                fastest(ours, compiled, batches, tf32=False),
            ]
            print(f"| {precision} | {batch} | {' | '.join(cells)} |", flush=True)
