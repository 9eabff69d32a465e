"""The stem in plain PyTorch, for any device and type. The kernel is held against this."""

import torch
from torch import Tensor
from torch.nn import functional as F

from lumenbridge.config import Operands

LEAST_PEAK = 1e-20


def stem(pixels: Tensor, operands: Operands) -> Tensor:
    """[batch, 3, height, width] to [batch, patches, d_model]."""
    planes = mix_colours(pixels, operands.colour)
    if operands.gain is None:
        tokens = F.linear(
            filter_planes(planes, operands.depthwise, operands), operands.pointwise.T, operands.bias
        )
    else:
        tokens = multiply_bytes(planes * operands.gain, operands) + operands.bias
    if operands.norm_weight is None:
        return tokens
    return F.layer_norm(tokens, tokens.shape[-1:], operands.norm_weight, operands.norm_bias, operands.eps)


def mix_colours(pixels: Tensor, colour: Tensor | None) -> Tensor:
    return pixels if colour is None else (colour @ pixels.flatten(2)).view(pixels.shape)


def filter_planes(planes: Tensor, depthwise: Tensor, operands: Operands) -> Tensor:
    """The depthwise convolution, flattened to [batch, patches, features]."""
    filters = depthwise.T.reshape(-1, 1, operands.kernel, operands.kernel)
    maps = [
        F.conv2d(plane, own, stride=operands.stride, padding=operands.padding)
        for plane, own in zip(planes.split(1, dim=1), filters.split(operands.ranks), strict=True)
    ]
    return torch.cat(maps, dim=1).flatten(2).mT


def multiply_bytes(planes: Tensor, operands: Operands) -> Tensor:
    """Both INT8 layers. Doubles hold their sums exactly."""
    assert operands.depthwise_scale is not None and operands.pointwise_scale is not None
    depthwise = ungroup(operands.depthwise, operands.kernel**2).double()
    pointwise = ungroup(operands.pointwise, sum(operands.ranks)).double()
    features = filter_planes(to_codes(planes), depthwise, operands).float() * operands.depthwise_scale
    steps = steps_of(features)
    return (to_codes(features * (1 / steps)) @ pointwise).float() * operands.pointwise_scale * steps


def steps_of(features: Tensor) -> Tensor:
    """Each patch's features are rounded in steps of their own."""
    return features.abs().amax(dim=-1, keepdim=True).clamp(min=LEAST_PEAK) / 127


def to_codes(values: Tensor) -> Tensor:
    return values.round().clamp(-128, 127).double()


def group(matrix: Tensor) -> Tensor:
    """[rows, columns] to [rows / 4, columns, 4], the order in which processors multiply bytes."""
    return F.pad(matrix, (0, 0, 0, -len(matrix) % 4)).reshape(-1, 4, matrix.shape[1]).mT.contiguous()


def ungroup(groups: Tensor, rows: int) -> Tensor:
    return groups.mT.flatten(0, 1)[:rows]
