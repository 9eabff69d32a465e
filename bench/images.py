"""Times the way from a file's bytes to SmolVLM's tokens and tiles, beside transformers' processor.

    PYTHONPATH=tests .venv/bin/python bench/images.py

Both have one thread. transformers is spared its normalising, which Turing's encoder does.
"""

import io
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from documents import DOCUMENTS
from huggingface_hub import snapshot_download
from image.pictures import encoded, noise
from image.probe import Probe
from PIL import Image
from transformers import AutoProcessor

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
ROUNDS = 7
MESSAGES = [{"role": "user", "content": [{"type": "image", "image": 0}]}]


def files() -> dict[str, bytes]:
    mottled = Image.fromarray(noise(400, 300))
    page = next(document.data for document in DOCUMENTS if document.name.endswith(".pdf"))
    return {
        "JPEG, 1024 by 1024": encoded(mottled.resize((1024, 1024)), "JPEG", quality=90),
        "PNG, 1920 by 1080": encoded(mottled.resize((1920, 1080)), compress_level=6),
        "JPEG, 4032 by 3024": encoded(mottled.resize((4032, 3024)), "JPEG", quality=90),
        "PDF, a page of text": page,
    }


def their_seconds(processor: Any, data: bytes) -> float:
    start = time.perf_counter()
    processor(images=[Image.open(io.BytesIO(data))], text="<image>", do_rescale=False, do_normalize=False)
    return time.perf_counter() - start


def main() -> None:
    torch.set_num_threads(1)
    folder = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    processor = AutoProcessor.from_pretrained(folder)  # type: ignore[no-untyped-call]
    print("| File | Tiles | Turing, ms | transformers, ms |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, Probe("build/image_probe", Path(scratch)) as probe:
        for name, data in files().items():
            replies = [probe.ask([data], model=folder, messages=MESSAGES) for _ in range(ROUNDS)]
            ours = statistics.median(reply.seconds for reply in replies)
            theirs = ""
            if not name.startswith("PDF"):
                theirs = (
                    f"{1000 * statistics.median(their_seconds(processor, data) for _ in range(ROUNDS)):.0f}"
                )
            print(f"| {name} | {len(replies[0].bitmaps)} | {1000 * ours:.0f} | {theirs} |")


if __name__ == "__main__":
    main()
