"""Documents with figures on them, for a vision model to read.

    python bench/documents.py FOLDER    # writes them there

They are twice as wide as they are high, which makes nine tiles for SmolVLM where a square makes seventeen.
"""

import io
import sys
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

SIZE = (1024, 512)


class Document(NamedTuple):
    name: str
    data: bytes
    question: str
    figure: str  # which a right answer holds


class Sheet:
    def __init__(self) -> None:
        self._image = Image.new("RGB", SIZE, "white")
        self.draw = ImageDraw.Draw(self._image)

    def write(self, x: int, y: int, text: str, size: int = 28, anchor: str = "ls") -> None:
        self.draw.text((x, y), text, "black", ImageFont.load_default(size), anchor)

    def png(self) -> bytes:
        file = io.BytesIO()
        self._image.save(file, "PNG")
        return file.getvalue()


def invoice() -> bytes:
    items = [("Oak planks", 12, 28.50), ("Brass hinges", 8, 6.25), ("Linseed oil", 3, 14.90)]
    rows = [("Item", "Quantity", "Price", "Amount")]
    rows += [(name, str(count), f"${price:.2f}", f"${count * price:.2f}") for name, count, price in items]
    sheet = Sheet()
    sheet.write(60, 80, "INVOICE", 48)
    sheet.write(964, 80, "Harbour Timber Ltd", anchor="rs")
    for index, (name, *figures) in enumerate(rows):
        y = 170 + 56 * index
        sheet.write(60, y, name)
        for x, figure in zip((560, 760, 964), figures, strict=True):
            sheet.write(x, y, figure, anchor="rs")
        sheet.draw.line((60, y + 18, 964, y + 18), "grey")
    total = sum(count * price for _, count, price in items)
    sheet.write(964, 440, f"Total: ${total:.2f}", 36, "rs")
    return sheet.png()


def bar_chart() -> bytes:
    sheet = Sheet()
    sheet.write(512, 56, "Bicycles sold", 36, "ms")
    for index, (month, sold) in enumerate({"January": 42, "February": 67, "March": 93, "April": 58}.items()):
        x, top = 190 + 215 * index, 440 - 3 * sold
        sheet.draw.rectangle((x - 65, top, x + 65, 440), "steelblue")
        sheet.write(x, top - 12, str(sold), anchor="ms")
        sheet.write(x, 480, month, anchor="ms")
    sheet.draw.line((80, 100, 80, 440, 950, 440), "black", 2)
    return sheet.png()


def pdf_page() -> bytes:
    """Its text is text, in one of the fonts that every reader has."""
    lines = [
        (24, "Annual report of the Riverside Library"),
        (16, "The library opened a new reading room in spring."),
        (16, "Members: 815"),
        (16, "Books on loan: 2964"),
        (16, "Volunteers: 37"),
    ]
    text = "\n".join(
        f"BT /F {size} Tf 40 {245 - 45 * index} Td ({line}) Tj ET" for index, (size, line) in enumerate(lines)
    )
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 600 300] /Contents 4 0 R"
        " /Resources << /Font << /F 5 0 R >> >> >>",
        f"<< /Length {len(text)} >>\nstream\n{text}\nendstream",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    file = "%PDF-1.4\n"
    table = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(file):010} 00000 n \n"
        file += f"{number} 0 obj\n{body}\nendobj\n"
    trailer = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R >>\nstartxref\n{len(file)}\n%%EOF\n"
    return (file + table + trailer).encode()


DOCUMENTS = [
    Document("invoice.png", invoice(), "What is the total?", "436.70"),
    Document("chart.png", bar_chart(), "How many bicycles were sold in March?", "93"),
    Document("report.pdf", pdf_page(), "How many books are on loan?", "2964"),
]

if __name__ == "__main__":
    for document in DOCUMENTS:
        (Path(sys.argv[1]) / document.name).write_bytes(document.data)
