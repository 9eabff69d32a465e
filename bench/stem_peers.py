"""Ways to run a stem without overlap in PyTorch and ONNX Runtime, so that the fastest competes."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxruntime import quantization
from torch import Tensor
from torch.nn import functional as F

from lumenbridge import LumenBridgeStem, QuantizedStem, reference
from lumenbridge.export import INPUT, Graph, OnnxRuntime, to_onnx
from lumenbridge.stem import Stem

Peer = Callable[[Tensor], Tensor]


def layer_norm(stem: Stem, tokens: Tensor) -> Tensor:
    return F.layer_norm(tokens, tokens.shape[-1:], stem.norm_weight, stem.norm_bias, stem.config.eps)


def filters_of(stem: LumenBridgeStem) -> list[Tensor]:
    """Those of one grouped convolution, or of one for each plane."""
    side = stem.config.kernel_size
    filters = stem.depthwise.T.reshape(-1, 1, side, side).contiguous()
    return [filters] if stem.colour is None else list(filters.split(stem.config.ranks))


def cut(stem: Stem, planes: Tensor) -> Tensor:
    """[3, batch * patches, taps]."""
    side = stem.config.patch_size
    return planes.unfold(2, side, side).unfold(3, side, side).transpose(0, 1).reshape(3, -1, side * side)


def convolutions(stem: LumenBridgeStem, layout: torch.memory_format) -> Peer:
    filters, pointwise = (
        [each.to(memory_format=layout) for each in filters_of(stem)],
        stem.pointwise.T.contiguous(),
    )

    def run(pixels: Tensor) -> Tensor:
        planes = reference.mix_colours(pixels, stem.colour).chunk(len(filters), dim=1)
        maps = [
            F.conv2d(plane, own, stride=stem.config.patch_size, groups=plane.shape[1]).permute(0, 2, 3, 1)
            for plane, own in zip(planes, filters, strict=True)
        ]
        features = maps[0] if len(maps) == 1 else torch.cat(maps, dim=-1)
        tokens = F.conv2d(features.permute(0, 3, 1, 2), pointwise[:, :, None, None], stem.bias)
        return layer_norm(stem, tokens.flatten(2).mT)

    return run


def products(stem: LumenBridgeStem) -> Peer:
    filters = [each.contiguous() for each in stem.depthwise.split(stem.config.ranks, dim=1)]

    def run(pixels: Tensor) -> Tensor:
        planes = cut(stem, reference.mix_colours(pixels, stem.colour))
        features = torch.cat([plane @ own for plane, own in zip(planes, filters, strict=True)], dim=1)
        return layer_norm(stem, torch.addmm(stem.bias, features, stem.pointwise)).view(
            len(pixels), -1, stem.config.d_model
        )

    return run


def integer_products(stem: QuantizedStem) -> Peer:
    """The INT8 stem's very arithmetic."""
    config, gain, first_scale, second_scale = (
        stem.config,
        stem.gain,
        stem.depthwise_scale,
        stem.pointwise_scale,
    )
    assert gain is not None and first_scale is not None and second_scale is not None
    filters = [
        each.contiguous() for each in reference.ungroup(stem.depthwise, config.taps).split(config.ranks, 1)
    ]
    pointwise = reference.ungroup(stem.pointwise, sum(config.ranks)).contiguous()
    if pointwise.is_cuda:  # cuBLAS multiplies bytes fastest by columns
        pointwise, *filters = (each.T.contiguous().T for each in (pointwise, *filters))

    def run(pixels: Tensor) -> Tensor:
        planes = pixels * gain if stem.colour is None else reference.mix_colours(pixels, stem.colour * gain)
        codes = cut(stem, planes.round_().clamp_(-128, 127).to(torch.int8))
        sums = [torch._int_mm(plane, own) for plane, own in zip(codes, filters, strict=True)]
        features = torch.cat(sums, dim=1).float().mul_(first_scale)
        steps = reference.steps_of(features)
        tokens = torch._int_mm(features.div_(steps).round_().to(torch.int8), pointwise).float()
        tokens = tokens.mul_(second_scale).mul_(steps).add_(stem.bias)
        return layer_norm(stem, tokens).view(len(pixels), -1, stem.config.d_model)

    return run


def quantized_operators(stem: LumenBridgeStem) -> Peer:
    """PyTorch's own INT8 kernels with fixed scales, for pixels from 0 to 1: less work than the stem does."""
    ops: Any = torch.ops.quantized
    side, pointwise = [stem.config.patch_size] * 2, stem.pointwise.T.contiguous()

    def to_bytes(weights: Tensor) -> Tensor:
        return torch.quantize_per_tensor(weights.detach(), weights.abs().max().item() / 127, 0, torch.qint8)

    groups = 3 if stem.colour is None else 1
    filters = [
        ops.conv2d_prepack(to_bytes(each), None, side, [0, 0], [1, 1], groups) for each in filters_of(stem)
    ]
    linear = ops.linear_prepack(to_bytes(pointwise), stem.bias.detach())

    def run(pixels: Tensor) -> Tensor:
        planes = torch.quantize_per_tensor(
            reference.mix_colours(pixels, stem.colour), 1 / 72, 128, torch.quint8
        )
        maps = [
            ops.conv2d(plane, own, 1 / 8, 128).permute(0, 2, 3, 1)
            for plane, own in zip(planes.chunk(len(filters), dim=1), filters, strict=True)
        ]
        features = maps[0] if len(maps) == 1 else ops.cat(maps, 3, 1 / 8, 128)
        return layer_norm(stem, ops.linear(features.flatten(1, 2), linear, 1 / 32, 128).dequantize())

    return run


def as_products(stem: LumenBridgeStem) -> onnx.ModelProto:
    """The exported model for 224 pixels, with matrix products in place of its convolutions."""
    model, graph, side = to_onnx(stem), Graph(), stem.config.patch_size
    planes = INPUT
    if stem.colour is not None:
        planes = graph.add("MatMul", stem.colour, graph.add("Reshape", INPUT, torch.tensor([0, 3, -1])))
    grid = graph.add("Reshape", planes, torch.tensor([0, 3, 224 // side, side, 224 // side, side]))
    patches = graph.add("Transpose", grid, perm=[1, 0, 2, 4, 3, 5])
    patches = graph.add("Reshape", patches, torch.tensor([3, -1, side * side]))
    filters = stem.depthwise.split(stem.config.ranks, dim=1)
    maps = [
        graph.add("MatMul", *each) for each in zip(graph.add_many("Split", 3, patches), filters, strict=True)
    ]
    shape = torch.tensor([-1, (224 // side) ** 2, sum(stem.config.ranks)])
    features = graph.add("Reshape", graph.add("Concat", *maps, axis=2), shape)
    tokens = graph.add("Add", graph.add("MatMul", features, stem.pointwise), stem.bias)
    assert stem.norm_weight is not None and stem.norm_bias is not None
    graph.add("LayerNormalization", tokens, stem.norm_weight, stem.norm_bias)
    graph.nodes[-1].output[0] = model.graph.output[0].name
    model.graph.CopyFrom(
        onnx.helper.make_graph(
            graph.nodes, "products", model.graph.input, model.graph.output, graph.constants
        )
    )
    return model


def by_its_own_quantiser(model: onnx.ModelProto, pixels: Tensor) -> bytes:
    """With fixed scales throughout, which ONNX Runtime fuses best."""

    class Reader:
        def __init__(self) -> None:
            self.batches = iter([{INPUT: pixels.numpy()}])

        def get_next(self) -> object:
            return next(self.batches, None)

    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder) / "float.onnx", Path(folder) / "int8.onnx"
        source.write_bytes(model.SerializeToString())
        # The colour mix stays in floats, as in the stem.
        colour = {each.name for each in model.graph.initializer if each.dims[:2] == [3, 3]}
        nodes = [each.name for each in model.graph.node if colour & set(each.input)]
        kinds = ["Conv", "MatMul", "Concat", "Transpose", "Reshape", "Split"]
        quantization.quantize_static(
            source, result, Reader(), op_types_to_quantize=kinds, nodes_to_exclude=nodes
        )
        return result.read_bytes()


def float_forms(stem: LumenBridgeStem) -> dict[str, Peer]:
    return {
        "reference": stem.reference,
        "convolutions": convolutions(stem, torch.contiguous_format),
        "channels last": convolutions(stem, torch.channels_last),
        "products": products(stem),
    }


def float_peers(stem: LumenBridgeStem, threads: int) -> dict[str, dict[str, Peer]]:
    return {
        "PyTorch": float_forms(stem),
        "ONNX Runtime": {
            "exported": OnnxRuntime(to_onnx(stem).SerializeToString(), threads),
            "products": OnnxRuntime(as_products(stem).SerializeToString(), threads),
        },
    }


def int8_peers(
    stem: LumenBridgeStem, small: QuantizedStem, pixels: Tensor, threads: int
) -> dict[str, dict[str, Peer]]:
    return {
        "PyTorch": {
            "integer products": integer_products(small),
            "quantized operators": quantized_operators(stem),
        },
        "ONNX Runtime": {
            "exported": OnnxRuntime(to_onnx(small).SerializeToString(), threads),
            "its quantiser": OnnxRuntime(by_its_own_quantiser(to_onnx(stem), pixels), threads),
            "its quantiser, products": OnnxRuntime(by_its_own_quantiser(as_products(stem), pixels), threads),
        },
    }
