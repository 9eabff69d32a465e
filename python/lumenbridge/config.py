"""The shape of a stem, and the operands that the kernel and the reference share."""

from dataclasses import dataclass
from math import isfinite
from typing import NamedTuple

from torch import Tensor

MAX_KERNEL = 128

# One number of filters for each of red, green and blue, or (luma, each of the two chroma planes).
Rank = int | tuple[int, int]


def default_rank(patch_size: int) -> tuple[int, int]:
    """Half of luma's frequencies, which keeps small print legible, and an eighth of chroma's."""
    return max(1, patch_size**2 // 2), max(1, patch_size**2 // 8)


def check_count(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}")


@dataclass(frozen=True)
class StemConfig:
    d_model: int
    patch_size: int
    kernel_size: int
    rank: Rank
    norm: bool
    eps: float
    # How pictures from 0 to 1 were normalised for these weights. The stem itself takes pixels as they come.
    image_mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    image_std: tuple[float, ...] = (1.0, 1.0, 1.0)

    def __post_init__(self) -> None:
        check_count("d_model", self.d_model, 1, 1 << 24)
        check_count("patch_size", self.patch_size, 1, MAX_KERNEL)
        check_count("kernel_size", self.kernel_size, self.patch_size, MAX_KERNEL)
        if isinstance(self.rank, tuple) and len(self.rank) != 2:
            raise ValueError(f"rank must be a number or (luma, chroma), not {self.rank!r}")
        for rank in self.ranks:
            check_count("rank", rank, 1, self.taps)
        if not (isfinite(self.eps) and self.eps >= 0):
            raise ValueError(f"eps must be finite and not negative, not {self.eps!r}")
        means, stds = self.image_mean, self.image_std
        if len(means) != 3 or len(stds) != 3 or not all(map(isfinite, means + stds)) or min(stds) <= 0:
            raise ValueError(f"image_mean and image_std must be three numbers each, not {means} and {stds}")

    @property
    def mixes_colours(self) -> bool:
        return isinstance(self.rank, tuple)

    @property
    def ranks(self) -> list[int]:
        return [self.rank[0], self.rank[1], self.rank[1]] if isinstance(self.rank, tuple) else [self.rank] * 3

    @property
    def taps(self) -> int:
        return self.kernel_size**2

    @property
    def padding(self) -> int:
        """Centres an overlapping kernel on its patch. One wider by an odd number leans up and left."""
        return min(self.kernel_size - self.patch_size + 1, self.kernel_size - 1) // 2


class Operands(NamedTuple):
    """A stem's weights and geometry. R is the sum of the ranks and D the width."""

    colour: Tensor | None  # [plane, colour]
    depthwise: Tensor  # [kernel², R]: each plane's filters in turn, as columns
    pointwise: Tensor  # [R, D]
    bias: Tensor  # [D]
    norm_weight: Tensor | None  # [D]
    norm_bias: Tensor | None
    # With these three, both matrices are int8 [rows / 4 rounded up, columns, 4].
    gain: Tensor | None  # [1]: from planes to bytes
    depthwise_scale: Tensor | None  # [R]: from sums to features
    pointwise_scale: Tensor | None  # [D]: from sums to tokens
    ranks: list[int]
    kernel: int
    stride: int
    padding: int
    eps: float


def patches_along(pixels: int, kernel: int, stride: int, padding: int) -> int:
    return max(0, (pixels + 2 * padding - kernel) // stride + 1)
