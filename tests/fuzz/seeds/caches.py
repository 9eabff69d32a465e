"""Parcels, anchors' files and summary heads."""

import hashlib
import struct

from fuzz.seeds.checkpoints import safetensors_header
from fuzz.seeds.common import parts


def parcel():
    """For the fuzzer's own model, whose first layer slides and whose second has a code."""
    label = {
        "model": "tiny",
        "weights": "w",
        "modes": "m",
        "lossy": False,
        "code": "exact",
        "code_digest": "",
    }
    label["kinds"] = ["sliding attention 1x16", "attention 1x16"]
    cold = {"lossy": True, "code": "hex-4", "code_digest": "DIGEST"}
    for tokens, start, more, coded in [(3, 0, {}, 0), (70, 32, {}, 0), (40, 0, cold, 4)]:
        sizes = [(tokens - start) * 64, (tokens - coded) * 64 + coded * 16]
        fields = label | more | {"tokens": tokens, "window_start": start, "sizes": sizes}
        yield parts(fields, struct.pack(f"<{tokens}i", *range(tokens)) + b"\x2c" * sum(sizes))
    record = anchor_record()
    yield b"ANCHOR" + record
    yield b"TGCACHED" + struct.pack("<3Q", 1, len(record), checksum(record)) + b"a" * 32 + record
    yield b"HEAD" + parts(summary_head())


def summary_head():
    shapes = {"queries": [3, 1, 4, 2], "write.weight": [2, 6, 2], "write.bias": [2, 4, 6]}
    shapes |= {"gate.weight": [2, 2, 4, 6], "gate.bias": [2, 2, 4]}
    header, size = safetensors_header({name: ["F32", *shape] for name, shape in shapes.items()})
    digest = hashlib.blake2b(b"\x2c" * size).hexdigest()
    return header | {"__metadata__": {"format": "turing-summary-slots", "version": "1", "checksum": digest}}


def anchor_record():
    """As docs/anchors.md has it."""

    def text(data):
        return struct.pack("<q", len(data)) + data

    def numbers(*items):
        return struct.pack(f"<q{len(items)}i", len(items), *items)

    key = b"".join(map(text, [b"tenant", b"salt", b"name", b"model"]))
    rest = b"".join(map(text, [b'{"prompt": "abc"}', b"stamp", b"0f" * 32]))
    return key + struct.pack("<3q", 1, 1_800_000_000, 8192) + numbers(97, 98, 99) + numbers(2, 3) + rest


def checksum(data):
    """As docs/cold-pages.md has it."""
    words = struct.unpack(f"<{-(-len(data) // 8)}Q", data + bytes(-len(data) % 8))
    total = 0
    for place, word in enumerate([len(data), *words], 1):
        bits = (word + place * 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        total += bits ^ bits >> 31
    return total % 2**64
