"""A second reader and writer of .tgate files, made from docs/tgate.md."""

import json
from pathlib import Path

import numpy as np
from safetensors import safe_open

VERSION_1 = Path(__file__).parent.parent / "formats" / "version1.tgate"


def read(path):
    """The header's fields, and the entries in the order of their bytes."""
    with safe_open(path, "numpy") as file:
        return file.metadata(), {name: file.get_tensor(name) for name in file.offset_keys()}


def write(path, fields, entries, shift=0):
    header, offset = {"__metadata__": fields}, 0
    for name, values in entries.items():
        dtype = {"uint8": "U8", "float32": "F32"}[values.dtype.name]
        header[name] = {
            "dtype": dtype,
            "shape": values.shape,
            "data_offsets": [offset, offset + values.nbytes],
        }
        offset += values.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-(8 + len(text)) % 64 + shift)
    data = b"".join(values.tobytes() for values in entries.values())
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def unpack(field, stored):
    """The numbers of a weights entry."""
    if field == "plain":
        return stored
    layout, rows, columns = field.split()
    rows, slices = int(rows), -(-int(columns) // 32)
    panels = -(-rows // 32)
    if layout == "F32.panels1":
        values = stored.view(np.float32).reshape(panels, -1, 32).swapaxes(1, 2)
    else:
        bits = {"Q4_0.panels1": 4, "Q8_0.panels1": 8}[layout]
        blocks = stored.reshape(panels, slices, 64 + 128 * bits)
        scales = blocks[..., :64].copy().view(np.float16).astype(np.float32)
        groups = blocks[..., 64:].reshape(panels, slices, bits, 32, 4)
        if bits == 4:
            groups = np.concatenate([groups & 15, groups >> 4], axis=2)
        values = (groups.astype(np.float32) - 2 ** (bits - 1)) * scales[:, :, None, :, None]
        values = values.transpose(0, 3, 1, 2, 4)
    return values.reshape(32 * panels, -1)[:rows, : int(columns)]


def weights(path):
    fields, entries = read(path)
    return {
        name.removeprefix("weights/"): unpack(fields[name], stored)
        for name, stored in entries.items()
        if name.startswith("weights/")
    }
