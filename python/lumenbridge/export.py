"""The stem as an ONNX model, and running one in ONNX Runtime."""

from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from lumenbridge import files, reference
from lumenbridge.stem import Stem

OPSET, IR_VERSION = 17, 8  # the first with LayerNormalization
INPUT, OUTPUT = "pixels", "tokens"


class Graph:
    """Nodes in order. An operand is the name of an earlier result, or a tensor to store."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def name_of(self, operand: str | Tensor) -> str:
        if isinstance(operand, str):
            return operand
        values = operand.detach().cpu()
        values = values.float() if values.is_floating_point() else values
        self.constants.append(numpy_helper.from_array(values.numpy(), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def add_many(self, operator: str, outputs: int, *operands: str | Tensor, **attributes: Any) -> list[str]:
        name = f"{operator}{len(self.nodes)}"
        results = [f"{name}.{index}" for index in range(outputs)]
        self.nodes.append(
            helper.make_node(operator, list(map(self.name_of, operands)), results, name, **attributes)
        )
        return results

    def add(self, operator: str, *operands: str | Tensor, **attributes: Any) -> str:
        return self.add_many(operator, 1, *operands, **attributes)[0]

    def through_bytes(self, values: str, step: float) -> str:
        scale, zero = self.name_of(torch.tensor(step)), self.name_of(torch.tensor(0, dtype=torch.int8))
        return self.add("DequantizeLinear", self.add("QuantizeLinear", values, scale, zero), scale, zero)

    def from_bytes(self, codes: Tensor, scales: Tensor, axis: int) -> str:
        return self.add(
            "DequantizeLinear", codes, scales, torch.zeros(len(scales), dtype=torch.int8), axis=axis
        )


def add_depthwise(graph: Graph, stem: Stem) -> str:
    """To [batch, features, rows, columns]."""
    config, kernel = stem.config, stem.config.kernel_size
    geometry = {
        "kernel_shape": [kernel] * 2,
        "strides": [config.patch_size] * 2,
        "pads": [config.padding] * 4,
    }
    matrix = stem.depthwise if stem.gain is None else reference.ungroup(stem.depthwise, config.taps)
    filters = matrix.T.reshape(-1, 1, kernel, kernel)

    def convolve(planes: str, own: slice, groups: int) -> str:
        if stem.gain is None or stem.depthwise_scale is None:
            return graph.add("Conv", planes, filters[own], group=groups, **geometry)
        planes = graph.through_bytes(planes, 1 / stem.gain.item())
        weights = graph.from_bytes(filters[own], stem.depthwise_scale[own] * stem.gain, axis=0)
        return graph.add("Conv", planes, weights, group=groups, **geometry)

    if stem.colour is None:
        return convolve(INPUT, slice(None), groups=3)
    planes = graph.add_many("Split", 3, graph.add("Conv", INPUT, stem.colour[:, :, None, None]), axis=1)
    starts = np.cumsum([0, *config.ranks])
    maps = [convolve(plane, slice(starts[i], starts[i + 1]), groups=1) for i, plane in enumerate(planes)]
    return graph.add("Concat", *maps, axis=1)


def add_pointwise(graph: Graph, stem: Stem, features: str) -> str:
    if stem.pointwise_scale is None:
        return graph.add("MatMul", features, stem.pointwise)
    # TensorRT takes only constant scales in Q/DQ nodes, so each patch's own step goes around them.
    peaks = graph.add("ReduceMax", graph.add("Abs", features), axes=[2])
    steps = graph.add("Div", graph.add("Max", peaks, torch.tensor(reference.LEAST_PEAK)), torch.tensor(127.0))
    codes = graph.through_bytes(graph.add("Div", features, steps), 1.0)
    matrix = reference.ungroup(stem.pointwise, sum(stem.config.ranks))
    sums = graph.add("MatMul", codes, graph.from_bytes(matrix, stem.pointwise_scale, axis=1))
    return graph.add("Mul", sums, steps)


def to_onnx(stem: Stem, size: tuple[int, int] = (224, 224)) -> onnx.ModelProto:
    """From `pixels`, [batch, 3, *size], to `tokens`, for any batch. An INT8 stem gets Q/DQ nodes."""
    config, graph = stem.config, Graph()
    rows, columns = stem.grid(*size)
    if min(rows, columns) < 1:
        raise ValueError(f"images of {size[0]}x{size[1]} hold no patch of {config.kernel_size} pixels")
    shape = torch.tensor([-1, rows * columns, sum(config.ranks)])
    features = graph.add(
        "Reshape", graph.add("Transpose", add_depthwise(graph, stem), perm=[0, 2, 3, 1]), shape
    )
    tokens = graph.add("Add", add_pointwise(graph, stem, features), stem.bias)
    if stem.norm_weight is not None and stem.norm_bias is not None:
        graph.add("LayerNormalization", tokens, stem.norm_weight, stem.norm_bias, epsilon=float(config.eps))
    graph.nodes[-1].output[0] = OUTPUT

    pixels = helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, ["batch", 3, *size])
    output = helper.make_tensor_value_info(
        OUTPUT, onnx.TensorProto.FLOAT, ["batch", rows * columns, config.d_model]
    )
    model = helper.make_model(
        helper.make_graph(graph.nodes, "lumenbridge", [pixels], [output], graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="lumenbridge",
    )
    helper.set_model_props(model, files.metadata(config))
    return model


class OnnxRuntime:
    """An exported stem, running on the CPU."""

    def __init__(self, model: bytes, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # errors arrive as exceptions
        # Without VNNI, its fastest products of bytes overflow. With it, this changes nothing.
        options.add_session_config_entry("session.x64quantprecision", "1")
        try:
            self.session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its exceptions share no other base
            raise ValueError(f"ONNX Runtime cannot load the model: {error}") from error
        if self.session.get_modelmeta().custom_metadata_map.get("format") != files.FORMAT:
            raise ValueError("the ONNX model is not one that `lumenbridge export` wrote")
        self.size: tuple[int, int] = tuple(self.session.get_inputs()[0].shape[2:])

    def __call__(self, pixels: Tensor) -> Tensor:
        return torch.from_numpy(self.session.run([OUTPUT], {INPUT: pixels.numpy()})[0])
