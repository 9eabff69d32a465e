"""The fused kernel as the PyTorch operator `lumenbridge::stem`.

Tensors cross to it as DLPack capsules, so the compiled module serves any build of PyTorch.
"""

import os
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from lumenbridge import _native, reference
from lumenbridge.config import Operands, patches_along

NAME = "lumenbridge::stem"
TENSORS = 10  # the pixels, then those of Operands
HAS_CUDA = _native.HAS_CUDA and torch.version.hip is None  # ROCm's devices are also called cuda

instruction_sets = _native.instruction_sets


def has_kernel(operands: Operands) -> bool:
    """Whether this build has a kernel for the weights' type and kind of device."""
    bias = operands.bias
    return bias.dtype == torch.float32 and (bias.is_cpu or (bias.is_cuda and HAS_CUDA))


def stem(pixels: Tensor, operands: Operands) -> Tensor:
    """float32 [batch, 3, height, width] to [batch, patches, d_model], on the weights' device.

    Tensors that are not contiguous are copied. On the CPU the kernel runs on `torch.get_num_threads()`
    threads, without the GIL. On a GPU it is enqueued on the current stream.
    """
    tokens: Tensor = torch.ops.lumenbridge.stem.default(pixels, *operands)
    return tokens


def _empty_tokens(pixels: Tensor, *arguments: Any) -> Tensor:
    """Checks only what the shape needs. The kernel checks the rest."""
    operands = Operands(*arguments)
    if pixels.dim() != 4:
        raise ValueError(f"pixels must have the shape [batch, 3, height, width], not {list(pixels.shape)}")
    if operands.stride < 1:
        raise ValueError(f"stride must be at least 1, not {operands.stride}")
    batch, _, height, width = pixels.shape
    geometry = operands.kernel, operands.stride, operands.padding
    patches = patches_along(height, *geometry) * patches_along(width, *geometry)
    return pixels.new_empty((batch, patches, operands.bias.numel()), dtype=torch.float32)


def _embed(arguments: tuple[Any, ...], gpu: tuple[int, int, Callable[[int], object]] | None = None) -> Tensor:
    tokens = _empty_tokens(*arguments)
    capsules: list[Any] = [
        each if each is None else to_dlpack(each.contiguous()) for each in arguments[:TENSORS]
    ]
    settings = (*arguments[TENSORS:], torch.get_num_threads(), os.environ.get("TURING_ISA", ""), gpu)
    _native.embed(to_dlpack(tokens), *capsules, *settings)
    return tokens


def _run(*arguments: Any) -> Tensor:
    operands = Operands(*arguments[1:])
    if not operands.bias.is_cuda:
        return _embed(arguments)
    device = operands.bias.device

    def allocate(size: int) -> object:
        return to_dlpack(torch.empty(size, dtype=torch.uint8, device=device))

    with torch.cuda.device(device.index):
        if obstacle := _native.gpu_obstacle(device.index):
            message = f"the fused kernel cannot run on {device}, so plain PyTorch does: {obstacle}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return reference.stem(arguments[0], operands).contiguous()
        return _embed(
            arguments, (device.index, torch.cuda.current_stream(device.index).cuda_stream, allocate)
        )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:TENSORS])
    ctx.settings = inputs[TENSORS:]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """The kernel keeps nothing between its layers, so the reference computes them again."""
    with torch.enable_grad():
        # Views, so that the tensors' own hooks do not fire twice.
        tensors: list[Any] = [each if each is None else each.view_as(each) for each in ctx.saved_tensors]
        tokens = reference.stem(tensors[0], Operands(*tensors[1:], *ctx.settings))
    wanted = [each for each, needed in zip(tensors, ctx.needs_input_grad, strict=False) if needed]
    found = iter(torch.autograd.grad(tokens, wanted, gradient, create_graph=torch.is_grad_enabled()))
    return tuple(next(found) if needed else None for needed in ctx.needs_input_grad)


torch.library.define(
    NAME,
    "(Tensor pixels, Tensor? colour, Tensor depthwise, Tensor pointwise, Tensor bias, Tensor? norm_weight,"
    " Tensor? norm_bias, Tensor? gain, Tensor? depthwise_scale, Tensor? pointwise_scale, int[] ranks,"
    " int kernel, int stride, int padding, float eps) -> Tensor",
    tags=[torch.Tag.pt2_compliant_tag],
)
torch.library.impl(NAME, "default", _run)  # every device, so that the kernel names one that it refuses
torch.library.register_fake(NAME, _empty_tokens)
torch.library.register_autograd(NAME, _backward, setup_context=_remember)
torch.library.register_autocast(NAME, "cpu", torch.float32)
torch.library.register_autocast(NAME, "cuda", torch.float32)
