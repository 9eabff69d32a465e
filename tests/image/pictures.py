"""Pictures and files to test with."""

import io
import struct
import zlib

import numpy as np
from PIL import Image


def noise(width, height, bands=3, seed=0):
    return np.random.default_rng(seed).integers(256, size=(height, width, bands), dtype=np.uint8)


def encoded(picture, kind="PNG", **options):
    if isinstance(picture, np.ndarray):
        picture = Image.fromarray(picture)
    file = io.BytesIO()
    picture.save(file, kind, **({"compress_level": 0} if kind == "PNG" else {}) | options)
    return file.getvalue()


def png(width, height, rows, interlaced=False):
    """Of 8-bit RGB, from filtered rows, which need not be all of them."""
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, interlaced)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = [struct.pack(f">I{len(chunk)}sI", len(chunk) - 4, chunk, zlib.crc32(chunk)) for chunk in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def plain(level, size=(40, 40)):
    return encoded(Image.new("RGB", size, (level,) * 3))


def pillows(data):
    return np.array(Image.open(io.BytesIO(data)).convert("RGB"))


def distance(one, other):
    assert one.shape == np.shape(other)
    return np.abs(one.astype(int) - other).max()


def stream(text, entries=""):
    return f"<< {entries} /Length {len(text)} >>\nstream\n{text}\nendstream"


def pdf(pages, size=(200, 100), entries="", trailer="", resources="", more=()):
    """A page is its drawing commands, and has `entries` and `resources`. `more` objects follow the pages'."""
    kids = " ".join(f"{3 + 2 * index} 0 R" for index in range(len(pages)))
    named = f"<< /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> {resources} >>"
    objects = ["<< /Type /Catalog /Pages 2 0 R >>", f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>"]
    for commands in pages:
        box = f"/MediaBox [0 0 {size[0]} {size[1]}] {entries}"
        objects.append(
            f"<< /Type /Page /Parent 2 0 R {box} /Resources {named} /Contents {len(objects) + 2} 0 R >>"
        )
        objects.append(stream(commands))
    objects += more
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, text in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{text}\nendobj\n"
    end = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{len(body)}\n%%EOF\n"
    return (body + table + end).encode()


def grey_pdf(*levels, **options):
    return pdf([f"{level / 255:.5f} g 0 0 20000 20000 re f" for level in levels], **options)
