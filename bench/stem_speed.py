"""Times the stem beside PyTorch in eager mode and ONNX Runtime, on the same weights and threads, alternating.

Each peer runs in several forms, and its fastest counts. A figure is the median of the rounds' medians.
With `--device cuda` the peers are PyTorch's, on the GPU.
"""

import argparse
import time
from functools import partial
from statistics import median

import torch
from stem_gpu import race_on_gpu
from stem_peers import Peer, float_peers, int8_peers
from torch import Tensor

from lumenbridge import LumenBridgeStem, quantize
from lumenbridge.cli import rank
from lumenbridge.quantization import cosines
from lumenbridge.timing import time_calls


def race(ours: Peer, peers: dict[str, dict[str, Peer]], pixels: Tensor, arguments: argparse.Namespace) -> str:
    runners = {("", ""): ours} | {(peer, form): run for peer in peers for form, run in peers[peer].items()}
    for name, run in runners.items():
        if (likeness := cosines(run(pixels), ours(pixels)).mean()) < 0.99:
            raise SystemExit(f"{name} computes something else: its cosine is {likeness:.4f}")
    rounds: dict[tuple[str, str], list[float]] = {name: [] for name in runners}
    for _ in range(arguments.rounds):
        for name, run in runners.items():
            time.sleep(0.03)  # the last runner's threads stop spinning
            rounds[name].append(median(time_calls(partial(run, pixels), arguments.seconds)))
    times = {name: 1e3 * median(each) for name, each in rounds.items()}
    cells = [f"{times['', '']:.3f}"]
    for peer, forms in peers.items():
        ranking = sorted((times[peer, form], form) for form in forms)
        shown = ranking if arguments.all_forms else ranking[:1]
        cells.append("; ".join(f"{each:.3f} ({each / times['', '']:.1f}x, {form})" for each, form in shown))
    return " | ".join(cells)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rank", type=rank)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.15)
    parser.add_argument("--all-forms", action="store_true")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--compile", action="store_true", help="on a GPU, also race torch.compile at batch 32"
    )
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)

    stem, pixels = LumenBridgeStem(rank=arguments.rank).requires_grad_(False), torch.rand(32, 3, 224, 224)
    small = quantize(stem, pixels[:4])
    if arguments.device == "cuda":
        race_on_gpu(stem, small, arguments.compile)
        return
    races = [
        ("float", stem, float_peers(stem, arguments.threads)),
        ("INT8", small, int8_peers(stem, small, pixels[:4], arguments.threads)),
    ]
    print("| Precision | Batch | LumenBridge, ms | PyTorch | ONNX Runtime |\n|---|---|---|---|---|")
    with torch.inference_mode():
        for precision, ours, peers in races:
            for batch in (1, 32):
                print(
                    f"| {precision} | {batch} | {race(ours, peers, pixels[:batch], arguments)} |", flush=True
                )


if __name__ == "__main__":
    main()
