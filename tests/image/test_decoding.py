"""Files to pixels, against Pillow."""

import io
import struct

import numpy as np
import pytest
import tifffile
from image.pictures import distance, encoded, grey_pdf, noise, pdf, pillows, png
from PIL import Image, ImageCms, ImageDraw, ImageOps

ORIENTATION = 0x0112
PICTURE = Image.fromarray(noise(67, 45))


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *[("PNG", mode, {}) for mode in ("RGB", "L", "P", "1")],
        ("PNG", "P", {"bits": 2}),
        *[("JPEG", "RGB", {"subsampling": subsampling}) for subsampling in (0, 1, 2)],
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "L", {}),
        ("MPO", "RGB", {"save_all": True, "append_images": [PICTURE.rotate(180)]}),
        ("WEBP", "RGB", {"lossless": True}),
        ("WEBP", "RGB", {}),
        ("GIF", "P", {}),
        *[("TIFF", mode, {}) for mode in ("RGB", "L", "P", "1", "CMYK")],
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
        ("TIFF", "RGB", {"compression": "jpeg"}),
        ("TIFF", "RGB", {"big_tiff": True}),
        ("TIFF", "1", {"compression": "group4"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_ordinary_pictures_are_pillows_to_the_byte(probe, kind, mode, options):
    data = encoded(PICTURE.quantize(4) if "bits" in options else PICTURE.convert(mode), kind, **options)
    assert distance(probe.decode(data), pillows(data)) == 0


def test_an_interlaced_png(probe):
    passes = [
        (0, 0, 8, 8),
        (0, 4, 8, 8),
        (4, 0, 8, 4),
        (0, 2, 4, 4),
        (2, 0, 4, 2),
        (0, 1, 2, 2),
        (1, 0, 2, 1),
    ]
    pixels = np.array(PICTURE)
    rows = [b"\0" + row.tobytes() for y, x, down, across in passes for row in pixels[y::down, x::across]]
    assert distance(probe.decode(png(*PICTURE.size, b"".join(rows), interlaced=True)), pixels) == 0


def tiff(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


@pytest.mark.parametrize("options", [{"tile": (16, 32)}, {"byteorder": ">"}, {"rowsperstrip": 7}], ids=str)
def test_tiffs_of_other_layouts(probe, options):
    assert distance(probe.decode(tiff(np.array(PICTURE), **options)), np.array(PICTURE)) == 0


def test_webp_is_the_same_picture_as_png(probe):
    ramp = np.arange(64, dtype=np.uint8) * 4
    gradient = np.dstack(np.broadcast_arrays(ramp, ramp[:, None], np.uint8(90)))
    expected = probe.decode(encoded(gradient))
    assert distance(probe.decode(encoded(gradient, "WEBP", lossless=True)), expected) == 0
    assert distance(probe.decode(encoded(gradient, "WEBP", quality=95)), expected) < 12


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_turned_upright(probe, kind, orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    stored = Image.fromarray(pillows(encoded(noise(96, 64), kind)))
    stored.getexif()[ORIENTATION] = orientation
    upright = probe.decode(encoded(noise(96, 64), kind, exif=exif))
    assert upright.shape[:2] == ((96, 64) if orientation >= 5 else (64, 96))
    assert distance(upright, np.array(ImageOps.exif_transpose(stored))) == 0


def test_what_is_transparent_is_white(probe):
    ring = Image.new("L", (64, 64), 0)
    ImageDraw.Draw(ring).ellipse((8, 8, 56, 56), outline=255, width=6)
    alpha = np.array(ring)[..., None]
    hidden = np.dstack([noise(64, 64) * (alpha == 0), alpha])
    palette = Image.fromarray(alpha[..., 0] // 255)
    palette.putpalette([200, 30, 30, 0, 0, 0])
    for data in [
        encoded(np.dstack([np.zeros((64, 64, 3), np.uint8), alpha])),
        encoded(hidden),
        encoded(hidden, "WEBP", lossless=True, exact=True),
        encoded(hidden, "TIFF"),
        encoded(hidden[..., 2:]),
        encoded(palette, transparency=0),
        encoded(palette, "GIF", transparency=0),
        encoded(palette.convert("RGB"), transparency=(200, 30, 30)),
        tiff(hidden.astype(np.uint16) * 257, photometric="rgb", extrasamples=["unassalpha"]),
        tiff(hidden * (alpha > 0), photometric="rgb", extrasamples=["assocalpha"]),
    ]:
        assert distance(probe.decode(data), (255 - alpha).repeat(3, 2)) == 0


def test_partial_transparency_is_blended(probe):
    picture = Image.fromarray(noise(64, 64, 4))
    expected = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
    assert distance(probe.decode(encoded(picture)), np.array(expected)) == 0


def test_sixteen_bits_are_scaled_and_not_clipped(probe):
    deep = np.random.default_rng(0).integers(1 << 16, size=(20, 30, 3), dtype=np.uint16)
    expected = np.round(deep / 257)
    assert distance(probe.decode(tiff(deep)), expected) == 0
    assert distance(probe.decode(encoded(deep[..., 0])), expected[..., [0, 0, 0]]) == 0


def test_cmyk_is_never_inverted(probe):
    flag = np.full((64, 64, 3), 255, np.uint8)
    flag[:, :32, 1:] = 0
    adobe = encoded(Image.fromarray(flag).convert("CMYK"), "JPEG", quality=100)
    # Pillow writes no YCCK, so it is given those planes as inks, and Adobe's marker is changed to say so.
    planes = np.dstack([255 - np.array(Image.fromarray(255 - flag).convert("YCbCr")), flag[..., :1] * 0])
    ycck = bytearray(encoded(Image.frombytes("CMYK", (64, 64), planes.tobytes()), "JPEG", quality=100))
    ycck[ycck.index(b"Adobe") + 11] = 2
    for data in (adobe, bytes(ycck)):
        assert distance(pillows(data), flag) <= 2
        assert distance(probe.decode(data), flag) <= 2


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))


def test_an_srgb_profile_changes_nothing(probe):
    assert distance(probe.decode(encoded(PICTURE, icc_profile=SRGB.tobytes())), np.array(PICTURE)) == 0


@pytest.mark.parametrize(("kind", "mode"), [("JPEG", "RGB"), ("PNG", "RGBA"), ("TIFF", "RGB")])
def test_another_profile_is_followed_whatever_its_name(probe, kind, mode):
    swapped = SRGB.tobytes().replace(b"rXYZ", b"_XYZ").replace(b"bXYZ", b"rXYZ").replace(b"_XYZ", b"bXYZ")
    data = encoded(PICTURE.convert(mode), kind, icc_profile=swapped)
    expected = ImageCms.profileToProfile(Image.fromarray(pillows(data)), io.BytesIO(swapped), SRGB)
    assert distance(np.array(expected), pillows(data)) > 100
    assert distance(probe.decode(data), np.array(expected)) <= 3


def icc_profile(kinds, name, body):
    """With a white point and one more tag. `kinds` are its class, colour space and connection space."""
    white = struct.pack(">3i", 63190, 65536, 54061)
    header = struct.pack(">I4xI12s12x4s28x12s48x", 176 + len(body), 0x02100000, kinds, b"acsp", white)
    tags = struct.pack(">I4sII4sII", 2, b"wtpt", 156, 20, name, 176, len(body))
    return header + tags + b"XYZ " + bytes(4) + white + body


def test_a_cmyk_profile_is_followed(probe):
    ramp, matrix = bytes(range(256)), struct.pack(">9i", *(np.eye(3, dtype=int).flatten() << 16))
    lab = [
        (240 - 40 * (c + m) - 120 * k, 128 + 30 * (m - c), 128 + 30 * (y - c))
        for c, m, y, k in np.ndindex(2, 2, 2, 2)
    ]
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + matrix + ramp * 4 + bytes(sum(lab, ())) + ramp * 3
    profile = icc_profile(b"scnrCMYKLab ", b"A2B0", table)
    inks = Image.frombytes("CMYK", (20, 20), noise(20, 20, 4).tobytes())
    expected = np.array(ImageCms.profileToProfile(inks, io.BytesIO(profile), SRGB, outputMode="RGB"))
    assert distance(probe.decode(encoded(inks, "TIFF", icc_profile=profile)), expected) <= 3


def test_a_grey_profile_is_followed(probe):
    profile = icc_profile(b"mntrGRAYXYZ ", b"kTRC", b"curv" + bytes(8))
    data = encoded(Image.new("L", (8, 8), 128), "JPEG", icc_profile=profile)
    assert distance(probe.decode(data), np.full((8, 8, 3), 188)) <= 1  # half the light


@pytest.mark.parametrize(
    ("mode", "profile"),
    [("RGB", b"junk" * 4 + b"RGB " * 60), ("L", SRGB.tobytes()), ("CMYK", SRGB.tobytes())],
    ids=["broken", "rgb_on_grey", "rgb_on_cmyk"],
)
def test_a_profile_that_cannot_apply_is_ignored(probe, mode, profile):
    data = encoded(PICTURE.convert(mode), "JPEG", icc_profile=profile)
    assert distance(probe.decode(data), pillows(data)) <= 1


def test_lab(probe):
    colour = Image.new("RGB", (8, 8), (200, 80, 60))
    lab = ImageCms.profileToProfile(colour, SRGB, ImageCms.createProfile("LAB"), outputMode="LAB")
    assert distance(probe.decode(encoded(lab, "TIFF")), np.array(colour)) <= 8


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG"])
def test_an_animation_is_its_first_frame(probe, kind):
    data = encoded(PICTURE, kind, save_all=True, append_images=[PICTURE.rotate(180)])
    assert distance(probe.decode(data), pillows(data)) == 0


@pytest.mark.parametrize("options", [{}, {"bigtiff": True, "byteorder": ">"}], ids=str)
def test_every_page_of_a_tiff_is_read_and_no_thumbnail(probe, options):
    pages, file = [noise(30, 20), noise(10, 50, seed=1)], io.BytesIO()
    with tifffile.TiffWriter(file, **options) as writer:
        for page in pages:
            writer.write(page)
            writer.write(page[::2, ::2], subfiletype=1)
    for read, page in zip(probe.pages(file.getvalue()), pages, strict=True):
        assert distance(read, page) == 0


def test_every_page_of_a_pdf_is_drawn_on_white(probe):
    red, text, blank = probe.pages(
        pdf(["1 0 0 rg 0 0 50 100 re f", "BT /F 40 Tf 10 30 Td (Total) Tj ET", ""])
    )
    assert (red[:, :50] == (255, 0, 0)).all() and (red[:, 50:] == 255).all()
    assert 200 < (text[..., 0] < 128).sum() < 2000
    assert distance(blank, np.full((100, 200, 3), 255)) == 0


def test_a_pdf_page_is_turned_as_it_says(probe):
    page = probe.decode(pdf(["0 0 50 100 re f"], entries="/Rotate 90"))
    assert page.shape == (200, 100, 3) and (page[:50] == 0).all() and (page[50:] == 255).all()


@pytest.mark.parametrize(
    "data", [encoded(PICTURE), encoded(PICTURE, "JPEG"), grey_pdf(9)], ids=["png", "jpeg", "pdf"]
)
def test_bytes_after_the_end_are_ignored(probe, data):
    assert distance(probe.decode(data + bytes(3000)), probe.decode(data)) == 0


def test_a_pdf_that_was_saved_as_text(probe):
    data = pdf(["0 0 50 100 re f"])
    assert distance(probe.decode(b"\xef\xbb\xbf\n" + data.replace(b"\n", b"\r\n")), probe.decode(data)) == 0


def test_nothing_is_kept_of_a_decoded_file(probe):
    photo = encoded(np.kron(noise(10, 10), np.ones((60, 60, 1), np.uint8)), "WEBP", method=0)
    memory = [probe.ask([photo + bytes(turn)], width=1, height=1).memory for turn in range(40)]
    assert memory[-1] - memory[9] < 15e6  # each has 1.4 MB of pixels
