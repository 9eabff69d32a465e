"""Writes a GGUF file of random blocks, to time a format or a model's shape without quantising.

From a file, it copies all but the layers' matrices: embeddings and the head keep their type, as they do in
llama.cpp's own mixes. From a shape's name, every matrix is of the given type, and the vocabulary is made up.
"""

import argparse
import functools
import math
from pathlib import Path
from typing import BinaryIO

import gguf
import numpy as np
from numpy.typing import NDArray
from shapes import SHAPES, Shape, Tensor

POOL_BYTES = 32 << 20
CHAT_TEMPLATE = "{% for message in messages %}{{ message.content }}\n{% endfor %}"

# Where a block's scales lie, and values that keep a model's activations finite.
SCALES: dict[str, tuple[int, NDArray[np.generic]]] = {
    "Q8_0": (0, np.array([2e-4], np.float16)),
    "Q4_0": (0, np.array([4e-3], np.float16)),
    "Q4_1": (0, np.array([4e-3, -0.03], np.float16)),
    "Q5_0": (0, np.array([2e-3], np.float16)),
    "Q5_1": (0, np.array([2e-3, -0.031], np.float16)),
    "Q2_K": (80, np.array([1e-3, 1.5e-3], np.float16)),
    "Q3_K": (108, np.array([4e-4], np.float16)),
    "Q4_K": (0, np.array([1.4e-4, 1.05e-3], np.float16)),
    "Q5_K": (0, np.array([7e-5, 1.085e-3], np.float16)),
    "Q6_K": (208, np.array([7e-5], np.float16)),
    "IQ4_NL": (0, np.array([3e-4], np.float16)),
    "IQ4_XS": (0, np.array([7e-5], np.float16)),
    "MXFP4": (0, np.array([120], np.uint8)),
}


def random_blocks(kind: gguf.GGMLQuantizationType, rows: int, columns: int) -> NDArray[np.uint8]:
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    shape = (rows * columns // block_size, block_bytes)
    blocks = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    at, scales = SCALES[kind.name]
    blocks[:, at : at + scales.nbytes] = scales.view(np.uint8)
    return blocks.reshape(rows, -1)


@functools.cache
def pool(kind: gguf.GGMLQuantizationType, spread: float) -> NDArray[np.uint8]:
    """Blocks whose numbers have that deviation, and no mean: one would turn all tokens the same way."""
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = random_blocks(kind, POOL_BYTES // block_bytes, block_size)
    factor = spread / float(gguf.dequantize(blocks[:1024], kind).std())
    at, scales = SCALES[kind.name]
    if scales.dtype == np.uint8:  # an exponent, of codes that are symmetric
        blocks[:, at] = scales.item() + round(math.log2(factor))
    else:
        signs = np.random.default_rng(1).choice([-factor, factor], (len(blocks), 1))
        blocks[:, at : at + scales.nbytes] = (signs * scales.astype(float)).astype(np.float16).view(np.uint8)
    return blocks


def write_tensor(
    file: BinaryIO, tensor: Tensor, kind: gguf.GGMLQuantizationType, random: np.random.Generator
) -> None:
    """Quantised tensors are runs of a pool, each from another place, which costs no more than the writing."""
    if kind.name == "F32":
        file.write(random.normal(tensor.mean, tensor.spread, tensor.shape).astype(np.float32).data)
        return
    if kind.name == "I32":
        firsts = random.integers(tensor.choices, size=(tensor.shape[0], 1))
        file.write(((firsts + np.arange(tensor.shape[1])) % tensor.choices).astype(np.int32).data)
        return
    blocks, left = pool(kind, tensor.spread), math.prod(tensor.shape) // gguf.GGML_QUANT_SIZES[kind][0]
    while left > 0:
        run = blocks[random.integers(len(blocks)) :][:left]
        file.write(run.data)
        left -= len(run)


def add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    """Text is spelled in bytes, and the other tokens show as their numbers."""
    kinds = gguf.TokenType
    tokens = {"<unk>": kinds.UNKNOWN, "<s>": kinds.CONTROL, "</s>": kinds.CONTROL, "▁": kinds.NORMAL}
    tokens |= {f"<0x{byte:02X}>": kinds.BYTE for byte in range(256)}
    tokens |= {f"▁#{token}": kinds.NORMAL for token in range(len(tokens), size)}
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    writer.add_token_scores([0.0] * size)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template(CHAT_TEMPLATE)


def write_shape(shape: Shape, kind: gguf.GGMLQuantizationType, output: Path, headers_only: bool) -> None:
    writer = gguf.GGUFWriter(output, shape.architecture)
    for key, value in shape.fields.items():
        # llama.cpp takes counts only as unsigned.
        stored = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"{shape.architecture}.{key}", value, stored)
    add_vocabulary(writer, shape.tensors["token_embd.weight"].shape[0])
    entries = []
    for name, tensor in shape.tensors.items():
        own = gguf.GGMLQuantizationType[tensor.kind or kind.name]
        block_size, block_bytes = gguf.GGML_QUANT_SIZES[own]
        size = math.prod(tensor.shape) // block_size * block_bytes
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, own)
        entries.append((tensor, own, size))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()

    random = np.random.default_rng(0)
    offset = writer.ggml_pad(output.stat().st_size, writer.data_alignment)
    with output.open("r+b") as file:
        for tensor, own, size in entries:
            if not headers_only:
                file.seek(offset)
                write_tensor(file, tensor, own, random)
            offset += writer.ggml_pad(size, writer.data_alignment)
        file.truncate(offset)


def copy_file(source: Path, kind: gguf.GGMLQuantizationType, output: Path) -> None:
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(output, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, field.contents(), *field.types[:2])
    made: dict[tuple[int, int], NDArray[np.uint8]] = {}
    for tensor in reader.tensors:
        if tensor.name.startswith("blk.") and len(tensor.shape) == 2:
            shape = int(tensor.shape[1]), int(tensor.shape[0])
            if shape not in made:
                made[shape] = random_blocks(kind, *shape)
            writer.add_tensor(tensor.name, made[shape], raw_dtype=kind)
        else:
            writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help=f"a GGUF file, or one of: {' '.join(SHAPES)}")
    parser.add_argument("type", choices=SCALES)
    parser.add_argument("output", type=Path)
    parser.add_argument(
        "--headers-only", action="store_true", help="leave a shape's weights a hole, for turing plan"
    )
    parser.add_argument("--layers", type=int, help="keep only this many of a shape's layers")
    arguments = parser.parse_args()
    kind = gguf.GGMLQuantizationType[arguments.type]
    if arguments.source in SHAPES:
        shape = SHAPES[arguments.source]()
        if arguments.layers is not None:
            if arguments.layers < 1 or f"blk.{arguments.layers - 1}.attn_norm.weight" not in shape.tensors:
                parser.error(f"--layers must be from 1 to {shape.fields['block_count']}")
            shape = shape.first_layers(arguments.layers)
        write_shape(shape, kind, arguments.output, arguments.headers_only)
    elif arguments.headers_only or arguments.layers is not None:
        parser.error("--headers-only and --layers are for a shape")
    else:
        copy_file(Path(arguments.source), kind, arguments.output)


if __name__ == "__main__":
    main()
