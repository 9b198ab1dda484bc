"""Photos, masks and depth images."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..core.arrays import Array
from .files import reading

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")


def read_photo(path: Path) -> Array:
    """sRGB bytes (H, W, 3), the way up that a viewer shows it, with white behind transparency."""
    with reading(path, Image.DecompressionBombError, SyntaxError), Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return np.asarray(image.convert("RGB"))


def read_values(path: Path) -> Array:
    """The numbers in a mask or a depth image, as stored."""
    with reading(path, Image.DecompressionBombError, SyntaxError), Image.open(path) as image:
        return np.asarray(image)


def png_bytes(pixels: Array) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def jpeg_bytes(pixels: Array) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=97, subsampling=0)
    return buffer.getvalue()
