"""What cannot be read gets one line that names the cause."""

import io
import os
import shutil
import struct

import numpy as np
import pytest
import tifffile
from image.pictures import encoded, grey_pdf, noise, pdf, plain, png
from image.probe import Probe, Refused
from PIL import Image

PICTURE = Image.fromarray(noise(64, 48))
SAMPLES = {kind: encoded(PICTURE, kind) for kind in ("PNG", "JPEG", "WebP", "GIF", "PDF")}
SAMPLES["TIFF"] = encoded(PICTURE, "TIFF", save_all=True, append_images=[PICTURE], compression="tiff_lzw")


def refusal(probe, data, **request):
    with pytest.raises(Refused) as refused:
        probe.pages(data, **request)
    return str(refused.value)


@pytest.mark.parametrize(
    ("cause", "data"),
    [
        ("empty", b""),
        ("of no known format", b"total: 12\n"),
        ("of no known format", b"P6 1 1 255 abc"),
        ("HEIC", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"),
        ("AVIF", b"\0\0\0\x20ftypavif\0\0\0\0avifmif1"),
        ("a video", b"\0\0\0\x20ftypisom"),
        ("SVG", b'\xef\xbb\xbf<?xml version="1.0"?>\n<svg width="9" height="9"/>'),
        ("a web page", b"<!DOCTYPE html><HTML><svg/>Not found"),
        ("BMP", encoded(PICTURE, "BMP")),
        ("an icon", encoded(PICTURE, "ICO")),
        ("compressed with gzip", b"\x1f\x8b\x08"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named(probe, cause, data):
    assert refusal(probe, data).startswith(f"file0: the file is {cause}")


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize("share", [0.01, 0.3, 0.7, 0.95])
def test_a_file_that_is_cut_short_is_refused(probe, kind, share):
    data = SAMPLES[kind]
    assert f"the {kind} is damaged or cut short" in refusal(probe, data[: int(len(data) * share)])


def test_a_png_with_a_changed_byte_is_refused(probe):
    data = bytearray(SAMPLES["PNG"])
    data[5000] ^= 1
    assert "the PNG is damaged or cut short: " in refusal(probe, data)


@pytest.mark.parametrize("kind", SAMPLES)
def test_random_damage_ends_in_pixels_or_one_line(probe, kind):
    random, refusals = np.random.default_rng(0), 0
    for _ in range(20 if kind == "PDF" else 60):  # each PDF starts a process
        data = np.frombuffer(SAMPLES[kind], np.uint8).copy()
        data[random.integers(-200, 200, size=4)] = random.integers(256, size=4)
        try:
            assert probe.pages(data.tobytes(), width=4, height=4)
        except Refused as error:
            assert "\n" not in str(error)
            refusals += 1
    assert refusals > 0


def jpeg_header(width, height, progressive=False):
    data = bytearray(encoded(PICTURE, "JPEG", progressive=progressive))
    struct.pack_into(">HH", data, data.index(b"\xff\xc2" if progressive else b"\xff\xc0") + 5, height, width)
    return data


def gif_header(side):
    return SAMPLES["GIF"].replace(struct.pack("<HH", *PICTURE.size), struct.pack("<HH", side, side), 2)


def webp_header(side):
    data = bytearray(encoded(PICTURE, "WEBP", lossless=True))
    struct.pack_into("<I", data, data.index(b"VP8L") + 9, (side - 1) | (side - 1) << 14)
    return data


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (
            png(50_000, 50_000, b""),
            "50000 by 50000 pixels; the limits are 65535 a side and 250 million in all",
        ),
        (png(70_000, 1, b""), "70000 by 1 pixels; the limits"),
        (jpeg_header(60_000, 60_000), "60000 by 60000 pixels; the limits"),
        (jpeg_header(15_500, 15_500, progressive=True), "2162 MB to decode; the limit is 2000"),
        (webp_header(15_000), "MB to decode; the limit is 2000"),
        (gif_header(16_000), "16000 by 16000 pixels"),
        (pdf([""], size=(20_000, 100)), "from 3 to 14400 points"),
        (pdf([""], size=(10**12, 10**12)), "from 3 to 14400 points"),
        (pdf([""], size=(1, 100)), "from 3 to 14400 points"),
        (pdf([""] * 1001), "has 1001 pages; the limit is 1000"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_what_is_enormous_is_refused_by_its_header(probe, data, cause):
    assert cause in refusal(probe, data, header_only=True)


def test_a_jpeg_of_endless_scans_is_refused_by_its_header(probe):
    data = encoded(PICTURE, "JPEG", progressive=True)
    last_scan, room = data[data.rindex(b"\xff\xda") : -2], 100 - data.count(b"\xff\xda")
    assert probe.pages(data[:-2] + last_scan * room + data[-2:], header_only=True) == []
    assert "more than 100 scans" in refusal(
        probe, data[:-2] + last_scan * (room + 1) + data[-2:], header_only=True
    )


@pytest.mark.parametrize("progressive", [False, True])
def test_a_photograph_of_200_megapixels_is_within_the_limits(probe, progressive):
    assert probe.pages(jpeg_header(16_320, 12_240, progressive), header_only=True) == []


@pytest.mark.parametrize(
    ("pixels", "options", "cause"),
    [
        (np.zeros((4, 4), np.float32), {}, "floating-point"),
        (np.zeros((4, 4), np.int16), {}, "signed"),
        (noise(4, 4, 9), {"photometric": "minisblack", "planarconfig": "contig"}, "9 channels"),
        (noise(4, 4), {"subfiletype": 1}, "only a thumbnail"),
        (np.zeros((1001, 1, 5), np.uint8), {"photometric": "minisblack"}, "more than 1000 pages"),
    ],
    ids=["float", "signed", "channels", "raw", "pages"],
)
def test_tiffs_that_are_no_pictures(probe, pixels, options, cause):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    assert cause in refusal(probe, file.getvalue())


def test_a_tiff_whose_pages_go_in_a_circle(probe):
    assert "list of pages is broken" in refusal(probe, b"II*\0" + struct.pack("<IH12xI", 8, 1, 8))


def tiff_with_tags(count, size, pages=1):
    """Of one grey pixel. The private tags all have the same `size` bytes."""
    tags = [(256, 3, 1, 1), (257, 3, 1, 1), (258, 3, 1, 8), (262, 3, 1, 1), (273, 4, 1, 8), (279, 4, 1, 1)]
    tags += [(60_000 + index, 7, size, 8) for index in range(count)]
    directory = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
    first, *links = [8 + size + page * (len(directory) + 4) for page in range(pages)] + [0]
    chain = b"".join(directory + struct.pack("<I", link) for link in links)
    return b"II*\0" + struct.pack("<I", first) + b"\7" * size + chain


@pytest.mark.parametrize(("most", "size"), [(2, 100_000), (294, 8)])
def test_a_tiff_whose_tags_swell(probe, most, size):
    assert probe.decode(tiff_with_tags(most, size)).max() == 7
    assert "more than 300 tags, or tags of more than twice" in refusal(probe, tiff_with_tags(most + 1, size))


def test_a_tiff_whose_pages_share_a_large_tag(probe):
    assert "more than 1000 MB in all" in refusal(probe, tiff_with_tags(1, 1_100_000, pages=1000))


def test_an_encrypted_pdf(probe):
    lock = (
        f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'ab' * 32}> /U <{'cd' * 32}> >> /ID [<01> <01>]"
    )
    assert "the PDF is encrypted" in refusal(probe, pdf([""], trailer=lock))


def test_libvips_own_switch_turns_pdfs_off(build, tmp_path):
    with Probe(build / "image_probe", tmp_path, env=os.environ | {"VIPS_BLOCK_UNTRUSTED": "1"}) as probe:
        assert "VIPS_BLOCK_UNTRUSTED" in refusal(probe, grey_pdf(0))
        assert probe.decode(plain(7)).max() == 7


def test_a_program_without_the_module_says_so_at_an_image(build, tmp_path):
    with Probe(shutil.copy(build / "image_probe", tmp_path), tmp_path) as probe:
        assert "made without libvips" in refusal(probe, plain(7))
        assert "turing_pdf is missing" in refusal(probe, grey_pdf(7))
        (tmp_path / "libturing_vips.so").write_text("no library")
        assert "images need libvips" in refusal(probe, plain(7))


def test_threads_get_their_own_pixels_and_their_own_errors(probe, reader):
    files = [
        *SAMPLES.values(),
        *(data[:-300] for data in SAMPLES.values()),
        pdf(["BT /F 40 Tf (Sum) Tj ET"]),
    ] * 2
    model = reader("gemma3").folder
    alone = [probe.ask([data], model=model, at_once=True).outcomes[0] for data in files]
    for _ in range(5):
        for outcome, expected in zip(
            probe.ask(files, model=model, at_once=True).outcomes, alone, strict=True
        ):
            if isinstance(expected, str):
                assert expected.partition(": ")[2].startswith(outcome.partition(": ")[2])
            else:
                assert outcome == expected
