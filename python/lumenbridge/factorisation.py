"""Cuts a dense patch embedding into depthwise filters and a pointwise layer, with little expected error."""

import torch
from torch import Tensor
from torch.nn import functional as F

from lumenbridge import basis
from lumenbridge.config import StemConfig

# Photographs from 0 to 1, roughly: their mean, the variances of luma and chroma, and how alike pixels are.
PRIOR_MEAN = 0.45
PRIOR_VARIANCES = (0.18, 0.018, 0.004)
PRIOR_REACH, PRIOR_POWER = 100, 0.75  # the correlation at a distance d is exp(-(d / reach) ** power)
PRIOR_SHARE = 0.05  # beside real images, so that what they lack (colour, say) is not given up


def prior_moments(config: StemConfig) -> tuple[Tensor, Tensor]:
    """The mean and covariance of a normalised patch, as [3 * taps] values."""
    mean, std = (torch.tensor(each, dtype=torch.float64) for each in (config.image_mean, config.image_std))
    axes = basis.luma_and_chroma() / std
    colours = axes.T @ torch.diag(torch.tensor(PRIOR_VARIANCES, dtype=torch.float64)) @ axes
    steps = torch.arange(config.kernel_size, dtype=torch.float64)
    places = torch.cartesian_prod(steps, steps)
    likeness = torch.exp(-((torch.cdist(places, places) / PRIOR_REACH) ** PRIOR_POWER))
    return ((PRIOR_MEAN - mean) / std).repeat_interleave(config.taps), torch.kron(colours, likeness)


def patches_of(image: Tensor, config: StemConfig) -> Tensor:
    """[3, height, width] to [patches, 3 * taps]."""
    return F.unfold(image, config.kernel_size, stride=config.patch_size, padding=config.padding).T


def patch_moments(config: StemConfig, pixels: Tensor | None) -> tuple[Tensor, Tensor]:
    prior_mean, prior = prior_moments(config)
    if pixels is None:
        return prior_mean, prior
    total, products, count = torch.zeros_like(prior_mean), torch.zeros_like(prior), 0
    for image in pixels:
        patches = patches_of(image, config).double()
        total, count = total + patches.sum(dim=0), count + len(patches)
        products.addmm_(patches.T, patches)
    mean = total / count
    return mean, torch.lerp(products / count - torch.outer(mean, mean), prior, PRIOR_SHARE)


def factorise(weight: Tensor, bias: Tensor, config: StemConfig, pixels: Tensor | None) -> dict[str, Tensor]:
    """The state of a `LumenBridgeStem` for a convolution's `weight`, [width, 3, patch, patch]."""
    taps = config.taps
    colour = basis.luma_and_chroma() if config.mixes_colours else torch.eye(3, dtype=torch.float64)
    to_planes = torch.kron(colour, torch.eye(taps, dtype=torch.float64))
    mean, covariance = patch_moments(config, pixels)
    mean, covariance = to_planes @ mean, to_planes @ covariance @ to_planes.T
    dense = to_planes @ weight.double().flatten(1).T  # [3 * taps, width]

    filters, mixes = [], []
    for plane, rank in enumerate(config.ranks):
        own = slice(plane * taps, (plane + 1) * taps)
        # The directions in which this plane moves the tokens most. Past the width, filters go unused.
        root = torch.linalg.cholesky(covariance[own, own])
        directions = torch.linalg.svd(root.T @ dense[own], full_matrices=False).Vh[:rank]
        directions = F.pad(directions, (0, 0, 0, rank - len(directions)))
        found = dense[own] @ directions.T
        lengths = torch.linalg.vector_norm(found, dim=0)
        spare = basis.lowest_frequencies(config.kernel_size, rank)
        filters.append(torch.where(lengths > 0, found / lengths, spare))
        mixes.append(directions * lengths[:, None])
    depthwise, pointwise = torch.block_diag(*filters), torch.cat(mixes)

    # Planes are correlated, so one's features predict some of what another's rank lost.
    shared = depthwise.T @ covariance
    inverse = torch.linalg.pinv(shared @ depthwise, rtol=1e-10, hermitian=True)
    pointwise = pointwise + inverse @ shared @ (dense - depthwise @ pointwise)
    state = {
        "depthwise": torch.cat(filters, dim=1),
        "pointwise": pointwise,
        "bias": bias.double() + mean @ (dense - depthwise @ pointwise),
    }
    return state | {"colour": colour} if config.mixes_colours else state
