"""The colour planes and the filters that a new stem starts with."""

import math

import torch
from torch import Tensor


def luma_and_chroma() -> Tensor:
    """Orthonormal [plane, colour]: brightness, red against blue, and green against both."""
    axes = torch.tensor([[1, 1, 1], [1, 0, -1], [1, -2, 1]], dtype=torch.float64)
    return axes / (axes * axes).sum(dim=1, keepdim=True).sqrt()


def lowest_frequencies(side: int, count: int) -> Tensor:
    """[side², count]: the smoothest of the two-dimensional cosine transform's orthonormal filters."""
    pairs = sorted(((y, x) for y in range(side) for x in range(side)), key=lambda pair: math.hypot(*pair))
    down, across = map(list, zip(*pairs[:count], strict=True))
    steps = torch.arange(side, dtype=torch.float64)
    waves = torch.cos(torch.outer(steps + 0.5, steps) * math.pi / side)
    waves = waves / (waves * waves).sum(dim=0).sqrt()
    return (waves[:, None, down] * waves[None, :, across]).flatten(0, 1)
