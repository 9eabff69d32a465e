"""The compiled module's boundary, which takes any DLPack array and trusts none."""

import ctypes
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

from lumenbridge import LumenBridgeStem, _native

ROOT = Path(__file__).parents[2]


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def arguments(**changes):
    unused = "colour", "norm_weight", "norm_bias", "gain", "depthwise_scale", "pointwise_scale"
    arrays = {"tokens": ones(2, 6, 5), "pixels": ones(2, 3, 8, 12), "depthwise": ones(16, 4)}
    arrays |= {"pointwise": ones(4, 5), "bias": ones(5)}
    settings = {
        "ranks": (2, 1, 1),
        "kernel": 4,
        "stride": 4,
        "padding": 0,
        "epsilon": 0,
        "threads": 1,
        "isa": "",
    }
    return dict.fromkeys(unused) | arrays | settings | changes


def test_it_needs_no_pytorch_tensors():
    given = arguments()
    _native.embed(**given)
    assert (given["tokens"] == 16 * 4 + 1).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pixels": ones(2, 3, 12, 8).swapaxes(2, 3)}, r"pixels must be contiguous.* \[288, 96, 1, 8\]"),
        ({"pixels": ones(2, 3, 8, 12)[::-1]}, "pixels must be contiguous"),
        ({"tokens": ones(2, 6, 10)[..., :5]}, "tokens must be contiguous"),
        ({"pixels": ones(2, 3, 8, 12, dtype=np.float64)}, "pixels must be float32, not float64"),
        ({"pixels": ones(2, 3, 8, 12, dtype=np.uint8)}, "pixels must be float32, not uint8"),
        (
            {"pixels": ones(2, 8, 12, 3)},
            r"pixels must have the shape \[any, 3, any, any\], not \[2, 8, 12, 3\]",
        ),
        ({"pixels": ones(2, 3, 3, 12)}, r"pixels must be at least \[4, 4\] to hold a patch, not \[3, 12\]"),
        ({"tokens": ones(2, 5, 5)}, r"tokens must have the shape \[2, 6, 5\], not \[2, 5, 5\]"),
        ({"depthwise": ones(15, 4)}, r"depthwise must have the shape \[16, 4\]"),
        ({"pointwise": ones(4, 6)}, r"pointwise must have the shape \[4, 5\]"),
        ({"colour": ones(3)}, r"colour must have the shape \[3, 3\]"),
        ({"norm_weight": ones(5)}, "norm_bias is missing"),
        ({"gain": ones(1)}, "depthwise must be int8, not float32"),
        ({"gain": ones(1), "depthwise": ones(4, 4, 4, dtype=np.int8)}, "depthwise_scale is missing"),
        ({"bias": np.frombuffer(bytearray(21), np.float32, offset=1)}, "bias must be aligned to 4 bytes"),
        ({"ranks": (5, -2, 1)}, "a rank must be from 1 to"),
        ({"stride": 0}, "stride must be from 1 to 128, not 0"),
        ({"kernel": 1 << 40}, "kernel must be from 1 to 128"),
        ({"padding": 2}, "padding must be from 0 to 1, not 2"),
        ({"isa": "z80"}, 'TURING_ISA is "z80", but this processor runs only .*portable'),
    ],
)
def test_it_names_what_is_wrong(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        _native.embed(**arguments(**changes))


def test_it_refuses_another_device():
    capsule = ones(2, 3, 8, 12).__dlpack__()
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int32.from_address(tensor + 8).value = 2  # a DLTensor's device follows its data; 2 is CUDA
    with pytest.raises(ValueError, match="pixels must be on the CPU, not on cuda:0"):
        _native.embed(**arguments(pixels=capsule))


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (torch.ones(3, 8, 8), r"pixels must have the shape \[batch, 3, height, width\], not \[3, 8, 8\]"),
        (torch.ones(1, 4, 8, 8), r"not \[1, 4, 8, 8\]"),
        (torch.ones(1, 3, 2, 0), "to hold a patch"),
        (torch.ones(1, 3, 8, 8).half(), "pixels must be float32, not float16"),
    ],
)
def test_its_errors_come_through_the_module(pixels, message):
    with pytest.raises((TypeError, ValueError), match=message):
        LumenBridgeStem(8, 4)(pixels)


def test_it_releases_the_gil():
    """With switching off, this thread can see the tokens half written only if the kernel let go."""
    tokens = np.zeros((64, 256, 256), np.float32)
    given = arguments(tokens=tokens, pixels=ones(64, 3, 64, 64), pointwise=ones(4, 256), bias=ones(256))
    interval, seen = sys.getswitchinterval(), False
    sys.setswitchinterval(1000)
    try:
        for _ in range(100):
            tokens.fill(0)
            worker = threading.Thread(target=_native.embed, kwargs=given)
            worker.start()  # returns when the worker gives up the GIL
            seen = tokens[-1, -1, -1] == 0
            worker.join()
            if seen:
                break
    finally:
        sys.setswitchinterval(interval)
    assert seen and tokens.all()


def test_the_wheel_needs_none_of_the_engines_libraries():
    sources = ["src/stem/stem.cpp", "src/stem/kernels/kernels.cpp"]
    command = ["c++", "-std=c++20", "-Isrc", "-M", *sources]
    headers = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "float_tile.hpp" in headers and "/fmt/" not in headers and "nlohmann" not in headers
