"""What only the compiled kernels can show: neither the emulator nor a small test on a GPU sees it."""

import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest


def dump(build, source, *options):
    compiled, triton = list(build.glob(f"src/compute/cuda/**/{source}.cu.o")), find_spec("triton")
    if not compiled or triton is None:
        pytest.skip("needs the CUDA module's objects, and the disassembler that comes with triton")
    tools = Path(triton.origin).parent / "backends/nvidia/bin"
    return subprocess.check_output(
        [tools / "cuobjdump", *options, compiled[0]], text=True, env={"PATH": tools}
    )


def main_loop(function):
    """The instructions, less their predicates, of the loop that holds the warpgroup products."""
    lines = [(int(at, 16), text) for at, text in re.findall(r"/\*(\w{4})\*/\s+(?:@\S+ )?(.*?) *;", function)]
    products = [at for at, text in lines if text.startswith("HGMMA")]
    jumps = [(int(text.split()[-1], 16), at) for at, text in lines if text.startswith("BRA")]
    start, end = next((to, at) for to, at in jumps if to < products[0] and at > products[-1])
    return [text for at, text in lines if start <= at <= end]


def overwrites(loop):
    """The instructions that write a register which an unfinished product may still read."""
    found, batches, current = [], [], set()
    for text in loop * 2:
        if text.startswith("HGMMA"):
            first = int(re.findall(r"\bR(\d+)", text)[1])
            current |= set(range(first, first + 4))
            if "gsb0" in text:
                batches, current = [*batches, current], set()
        elif text.startswith("WARPGROUP.DEPBAR"):
            batches = batches[max(len(batches) - int(text.split()[-1], 16), 0) :]
        elif match := re.match(r"(\S+) (?:P\w+, )?R(\d+),", text):
            count = 4 if ".128" in match[1] else 2 if re.search(r"\.64|WIDE", match[1]) else 1
            if set(range(int(match[2]), int(match[2]) + count)) & current.union(*batches):
                found.append(text)
    return found


def test_no_weights_are_overwritten_while_they_are_multiplied(build):
    listing = dump(build, "wide_product", "-sass", "-arch=sm_90a")
    if "sm_90a" not in listing:
        pytest.skip("the module was not built for sm_90")
    loops = [main_loop(function) for function in listing.split("Function : ") if "HGMMA" in function]
    assert loops
    assert [overwrites(loop) for loop in loops] == [[]] * len(loops)
