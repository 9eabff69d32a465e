"""How much small print survives each rank: Tesseract reads a page recovered from a new stem's tokens.

Needs Debian's tesseract-ocr and fonts-dejavu-core.
"""

import io
import os
import random
import string
import subprocess

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional as F

from lumenbridge import LumenBridgeStem
from lumenbridge.config import Rank

RANKS: list[Rank] = [1, 16, 32, 64, (96, 24), (128, 32), 256]
FONT_PIXELS = [9, 10, 12, 16]
LINES, WORDS, SIDE = 20, 6, 448


def made_up_word(generator: random.Random) -> str:
    """No dictionary can repair these."""
    if generator.random() < 0.5:
        return f"{generator.uniform(10, 1000):.2f}"
    return "".join(generator.choices(string.ascii_lowercase, k=5))


def render(lines: list[list[str]], font_pixels: int) -> Tensor:
    page, font = Image.new("RGB", (SIDE, SIDE), "white"), ImageFont.truetype("DejaVuSans.ttf", font_pixels)
    for index, words in enumerate(lines):
        ImageDraw.Draw(page).text((5, 5 + 21 * index), "  ".join(words), "black", font)
    return torch.from_numpy(np.array(page)).permute(2, 0, 1) / 255


def through_tokens(pages: Tensor, rank: Rank) -> Tensor:
    """The least-squares pictures that have the pages' tokens."""
    stem = LumenBridgeStem(d_model=1024, rank=rank, norm=False)
    blank = stem(torch.zeros(1, 3, 16, 16))[0]
    matrix = stem(torch.eye(768).view(768, 3, 16, 16))[:, 0] - blank
    patches = (stem(pages) - blank) @ torch.linalg.pinv(matrix, rtol=1e-4)
    return F.fold(patches.mT, (SIDE, SIDE), 16, stride=16)


def read(page: Tensor) -> set[str]:
    picture = Image.fromarray((page.mean(dim=0).clamp(0, 1) * 255).round().byte().numpy())
    file = io.BytesIO()
    picture.resize((3 * SIDE, 3 * SIDE), Image.Resampling.BICUBIC).save(file, "PNG")  # it needs large print
    command, environment = ["tesseract", "-", "-", "--psm", "6"], os.environ | {"OMP_THREAD_LIMIT": "1"}
    result = subprocess.run(command, input=file.getvalue(), env=environment, capture_output=True, check=True)
    return set(result.stdout.decode().split())


@torch.no_grad()
def main() -> None:
    generator = random.Random(0)
    torch.manual_seed(0)
    lines = [[made_up_word(generator) for _ in range(WORDS)] for _ in range(LINES)]
    words = {word for line in lines for word in line}
    print(
        "| Rank | "
        + " | ".join(f"{each} px" for each in FONT_PIXELS)
        + " |\n|"
        + "---|" * (1 + len(FONT_PIXELS))
    )
    pages = torch.stack([render(lines, each) for each in FONT_PIXELS])
    for rank in RANKS:
        shares = [len(words & read(page)) / len(words) for page in through_tokens(pages, rank)]
        print(f"| {rank} | " + " | ".join(f"{share:.0%}" for share in shares) + " |", flush=True)


if __name__ == "__main__":
    main()
