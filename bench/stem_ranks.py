"""Plots how faithful and how fast a factorised ViT-B/16 stem is at each rank.

The ViT runs in float on crops of six photographs, with its own patch embedding and with each stem. Six other
photographs calibrate. Fidelity takes about ten minutes of a core, so `--results` keeps it between runs.
"""

import argparse
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import skimage.data
import sklearn.datasets
import torch
from plot import Panel, Series, plot
from torch import Tensor, nn

from lumenbridge import LumenBridgeStem, pictures, quantize, replace_patch_embedding
from lumenbridge.config import Rank
from lumenbridge.export import OnnxRuntime, to_onnx
from lumenbridge.quantization import cosines
from lumenbridge.stem import Stem
from lumenbridge.timing import time_calls

MODEL = "google/vit-base-patch16-224"
CALIBRATION = "china.jpg motorcycle_left.png ihc.png hubble_deep_field.jpg coins.png grass.png"
JUDGED = "astronaut.png chelsea.png coffee.png rocket.jpg flower.jpg camera.png"


@dataclass(frozen=True)
class Case:
    rank: Rank
    int8: bool = True

    def __str__(self) -> str:
        return f"{self.rank}, {'INT8' if self.int8 else 'float'}"


CURVE = [Case(rank) for rank in [(32, 8), (64, 16), (96, 24), (128, 32), (256, 64)]]
OTHERS = {"float": Case((128, 32), int8=False), "INT8, RGB": Case(64)}


def photographs(names: str) -> list[Path]:
    folders = Path(skimage.data.__file__).parent, Path(sklearn.datasets.__file__).parent / "images"
    return [next(each / name for each in folders if (each / name).exists()) for name in names.split()]


def load_vit() -> nn.Module:
    from torch.utils.mkldnn import MkldnnLinear
    from transformers import ViTForImageClassification

    model: nn.Module = ViTForImageClassification.from_pretrained(MODEL)
    for name, layer in list(model.eval().named_modules()):
        if isinstance(layer, nn.Linear):  # the same floats, and twice as fast on AMD's processors
            model.set_submodule(name, MkldnnLinear(layer, torch.float32))
    return model


def classify(model: nn.Module, pixels: Tensor) -> Tensor:
    return torch.cat([model(batch).logits for batch in pixels.split(4)]).log_softmax(dim=-1)


def judge(stems: dict[Case, Stem], pixels: Tensor, results: dict[str, Any], path: Path) -> None:
    if all(str(case) in results for case in stems):
        return
    model = load_vit()
    expected = classify(model, pixels)
    for case, stem in stems.items():
        if str(case) in results:
            continue
        replace_patch_embedding(model, stem)
        found = classify(model, pixels)
        results[str(case)] = {
            "top1": (found.argmax(dim=-1) == expected.argmax(dim=-1)).float().mean().item(),
            "kl": (expected.exp() * (expected - found)).sum(dim=-1).mean().item(),
        }
        path.write_text(json.dumps(results, indent=1))


def report_file(whole: Stem, small: Stem, pixels: Tensor) -> None:
    session = OnnxRuntime(to_onnx(small).SerializeToString(), torch.get_num_threads())
    likeness = torch.cat([cosines(session(batch), whole(batch)) for batch in pixels.split(16)])
    print(f"Files: {len(small.serialize()):,} bytes in INT8 and {len(whole.serialize()):,} in float.")
    print(f"ONNX: {to_onnx(small).ByteSize():,} and {to_onnx(whole).ByteSize():,} bytes.")
    print(f"INT8 in ONNX Runtime, to float: mean cosine {likeness.mean():.5f}, least {likeness.min():.5f}.")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crops", type=int, default=300)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--results", type=Path, default=Path("build/stem_ranks.json"))
    parser.add_argument("--plot", type=Path, default=Path("docs/lumenbridge-ranks.svg"))
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)

    config = LumenBridgeStem.from_pretrained(MODEL).config
    calibration = pictures.crops(photographs(CALIBRATION), config)
    pixels = pictures.crops(photographs(JUDGED), config, count=arguments.crops)
    stems: dict[Case, Stem] = {}
    for case in sorted([*CURVE, *OTHERS.values()], key=lambda case: case.rank != config.rank):
        whole = LumenBridgeStem.from_pretrained(MODEL, rank=case.rank, images=calibration)
        stems[case] = quantize(whole, calibration) if case.int8 else whole
    report_file(stems[OTHERS["float"]], stems[Case(config.rank)], pixels)

    results = json.loads(arguments.results.read_text()) if arguments.results.exists() else {}
    if results.get("crops") != arguments.crops:
        results = {"crops": arguments.crops}
    judge(stems, pixels, results, arguments.results)

    print("| Rank | Filters | Same top-1 | KL | µs an image |\n|---|---|---|---|---|")
    top1, times = {}, {}
    for case in [*CURVE, *OTHERS.values()]:
        filters, result = sum(stems[case].config.ranks), results[str(case)]
        microseconds = median(time_calls(partial(stems[case], pixels[:32]), 0.5)) * 1e6 / len(pixels[:32])
        top1[case], times[case] = (filters, 100 * result["top1"]), (filters, microseconds)
        print(f"| {case} | {filters} | {result['top1']:.1%} | {result['kl']:.4f} | {microseconds:.0f} |")

    def series(points: dict[Case, tuple[int, float]]) -> list[Series]:
        curve = Series("INT8, luma and chroma", [points[case] for case in CURVE])
        return [curve, *(Series(name, [points[case]]) for name, case in OTHERS.items())]

    panels = [Panel("Same top-1 answer, %", series(top1)), Panel("Microseconds an image", series(times))]
    arguments.plot.write_text(plot(panels, "filters in all"))


if __name__ == "__main__":
    main()
