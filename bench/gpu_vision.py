"""Times image encoders of published shapes and random weights on a GPU, beside transformers in BF16.

Both go from a tile's bytes on the host to its tokens on the host. transformers' layers are also timed alone,
under a CUDA graph. Errors are relative to transformers in float32. Prints a line of JSON for each shape.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

TEXT = {"num_hidden_layers": 1, "vocab_size": 256, "intermediate_size": 256, "pad_token_id": 0}


def siglip(layers: int, width: int, hidden: int, heads: int, side: int, patch: int) -> dict[str, Any]:
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_attention_heads": heads,
        "image_size": side,
        "patch_size": patch,
        "vision_use_head": False,
    }


SHAPES: dict[str, dict[str, Any]] = {
    "smolvlm-256m": {
        "model_type": "idefics3",
        "vision_config": siglip(12, 768, 3072, 12, 512, 16),
        "text_config": TEXT | {"model_type": "llama", "hidden_size": 576, "num_attention_heads": 9},
        "scale_factor": 4,
        "image_token_id": 255,
        "pad_token_id": 0,
    },
    "gemma3-4b": {
        "model_type": "gemma3",
        "vision_config": siglip(27, 1152, 4304, 16, 896, 14),
        "text_config": TEXT | {"hidden_size": 2560},
        "image_token_index": 255,
    },
}


def median_milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(11):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return round(1000 * statistics.median(times), 2)


def save(name: str, folder: Path) -> Any:
    with torch.device("cuda"):
        model = AutoModelForImageTextToText.from_config(  # type: ignore[no-untyped-call]
            AutoConfig.for_model(**SHAPES[name]), dtype=torch.bfloat16
        ).eval()
    for parameter in model.parameters():
        if parameter.ndim == 2:  # Gemma's projector starts as zeros
            parameter.normal_(std=parameter.shape[1] ** -0.5)
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text("{}")
    return model.model


def measure(name: str, program: Path, folder: Path) -> dict[str, Any]:
    model = save(name, folder)
    is_gemma = model.config.model_type == "gemma3"
    tower = model.vision_tower if is_gemma else model.vision_model
    projector = model.multi_modal_projector if is_gemma else model.connector
    sizes = model.config.vision_config
    pixels = torch.randint(256, (1, sizes.image_size, sizes.image_size, 3), dtype=torch.uint8)

    def encode() -> torch.Tensor:
        values = (pixels.to(model.device).permute(0, 3, 1, 2) / 127.5 - 1).to(model.dtype)
        tokens: torch.Tensor = projector(tower(pixel_values=values).last_hidden_state)
        return tokens.cpu()

    pixels.numpy().tofile(folder / "tile")
    figures = {
        "turing_ms": float(subprocess.check_output([program, folder, folder / "tile", folder / "tokens"]))
    }
    figures["transformers_ms"] = median_milliseconds(encode)
    layers = next(module for path, module in tower.named_modules() if path.endswith("encoder"))
    rows = torch.randn(1, (sizes.image_size // sizes.patch_size) ** 2, sizes.hidden_size).to(
        model.device, model.dtype
    )
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        layers(rows)
    figures["transformers_layers_ms"] = median_milliseconds(graph.replay)

    results = {
        "turing": torch.from_numpy(np.fromfile(folder / "tokens", np.float32)),
        "transformers": encode(),
    }
    model.float()
    exact = encode().flatten()
    for who, tokens in results.items():
        figures[f"{who}_error"] = round(float((tokens.flatten() - exact).norm() / exact.norm()), 5)
    return {"model": name, **figures}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/encoder_bench"))
    program = parser.parse_args().program
    for name in SHAPES:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            print(json.dumps(measure(name, program, Path(folder))), flush=True)


if __name__ == "__main__":
    main()
