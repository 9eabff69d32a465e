"""Builds and runs TensorRT engines of exported stems. PyTorch holds the GPU's memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lumenbridge.export import INPUT, OUTPUT


def import_tensorrt() -> Any:
    try:
        import tensorrt
    except ImportError as error:
        raise RuntimeError(f'cannot load TensorRT ({error}): install ".[vision,tensorrt]"') from error
    if not torch.cuda.is_available():
        raise RuntimeError("TensorRT needs an NVIDIA GPU, and PyTorch finds none")
    return tensorrt


def build_engine(model: bytes, batches: tuple[int, int, int]) -> bytes:
    """An engine for this GPU from an ONNX model, for the (least, commonest, largest) batch."""
    if not 1 <= batches[0] <= batches[1] <= batches[2]:
        raise ValueError(f"the least, commonest and largest batch must be in that order, not {batches}")
    trt = import_tensorrt()
    logger = trt.Logger(trt.Logger.WARNING)
    builder = trt.Builder(logger)
    # Networks are strongly typed, so the model's Q/DQ nodes alone decide what runs in INT8.
    network = builder.create_network()
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model):
        reasons = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise ValueError(f"TensorRT cannot read the ONNX model: {reasons}")
    if network.num_inputs != 1 or network.get_input(0).name != INPUT:
        raise ValueError("the ONNX model is not one that `lumenbridge export` wrote")

    image = tuple(network.get_input(0).shape)[1:]
    profile = builder.create_optimization_profile()
    profile.set_shape(INPUT, *((batch, *image) for batch in batches))
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    config.clear_flag(trt.BuilderFlag.TF32)  # on by default, and keeps only 10 bits of a float
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise RuntimeError("TensorRT could not build the engine; its log says why")
    return bytes(plan)


class Engine:
    """A built engine. It holds code that the GPU runs, so load only one that you trust."""

    def __init__(self, plan: bytes) -> None:
        trt = import_tensorrt()
        self.logger = trt.Logger(trt.Logger.WARNING)
        self.runtime = trt.Runtime(self.logger)
        self.engine = self.runtime.deserialize_cuda_engine(plan)
        if self.engine is None:
            raise ValueError("TensorRT cannot load the engine: it is damaged, or for another GPU or version")
        if [self.engine.get_tensor_name(index) for index in range(self.engine.num_io_tensors)] != [
            INPUT,
            OUTPUT,
        ]:
            raise ValueError("the engine is not one that `lumenbridge build-engine` wrote")
        least, _, most = self.engine.get_tensor_profile_shape(INPUT, 0)
        self.batches = range(least[0], most[0] + 1)
        self.size: tuple[int, int] = most[2], most[3]

    def bind(self, pixels: Tensor) -> Callable[[], Tensor]:
        """Copies `pixels` to the GPU. The result embeds them, waits, and returns the tokens there."""
        context = self.engine.create_execution_context()
        if len(pixels) not in self.batches or not context.set_input_shape(INPUT, tuple(pixels.shape)):
            raise ValueError(
                f"the engine takes batches of {self.batches[0]} to {self.batches[-1]} images"
                f" of {self.size[0]}x{self.size[1]}, not {list(pixels.shape)}"
            )
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            tensors = {INPUT: pixels.to("cuda", torch.float32).contiguous()}
            shape = tuple(context.get_tensor_shape(OUTPUT))
            tensors[OUTPUT] = tensors[INPUT].new_empty(shape)
        for name, tensor in tensors.items():
            context.set_tensor_address(name, tensor.data_ptr())

        def run() -> Tensor:
            if not context.execute_async_v3(stream.cuda_stream):
                raise RuntimeError("TensorRT could not run the engine; its log says why")
            stream.synchronize()
            return tensors[OUTPUT]

        return run
