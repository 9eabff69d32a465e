"""Copies a GGUF file with random blocks of another type in its layers, to time a format without quantising.

Embeddings and the head keep their type, as they do in llama.cpp's own mixes.
"""

import argparse
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

# Where a block's scales lie, and values that keep a model's activations finite.
SCALES: dict[str, tuple[int, NDArray[np.generic]]] = {
    "Q4_1": (0, np.array([4e-3, -0.03], np.float16)),
    "Q5_0": (0, np.array([2e-3], np.float16)),
    "Q5_1": (0, np.array([2e-3, -0.031], np.float16)),
    "Q2_K": (80, np.array([1e-3, 1.5e-3], np.float16)),
    "Q3_K": (108, np.array([4e-4], np.float16)),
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("type", choices=SCALES)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    kind = gguf.GGMLQuantizationType[arguments.type]

    reader = gguf.GGUFReader(arguments.source)
    writer = gguf.GGUFWriter(arguments.output, reader.fields["general.architecture"].contents())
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


if __name__ == "__main__":
    main()
