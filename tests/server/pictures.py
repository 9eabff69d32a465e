"""Files for a model to look at."""

import base64

from image.pictures import encoded
from image.pictures import noise as random_pixels
from PIL import Image


def plain(colour, size=(96, 48), kind="PNG"):
    return encoded(Image.new("RGB", size, colour), kind, compress_level=1)


def noise(seed, size=(96, 48), kind="PNG", **options):
    """No cache holds it, unless a test has used its seed."""
    pixels = random_pixels(*size, seed=seed)
    return encoded(pixels, kind, **options)


def pdf(*colours):
    first, *rest = [Image.new("RGB", (96, 48), colour) for colour in colours]
    return encoded(first, "PDF", save_all=True, append_images=rest)


def base64_of(data):
    return base64.b64encode(data).decode()


def data_url(data, label="image/png"):
    return f"data:{label};base64,{base64_of(data)}"
