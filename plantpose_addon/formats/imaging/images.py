"""Decoding and encoding images and videos."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ...core.arrays import Array
from ..files import reading

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm")

# Pillow raises SyntaxError for some damaged files.
_DECODER_ERRORS = (Image.DecompressionBombError, SyntaxError)
# zlib's fastest level, since a dataset has many masks and depth images to write.
_PNG_COMPRESSION = 1


def read_photo(path: Path) -> Array:
    """A photo as sRGB bytes (H, W, 3): upright as a viewer shows it, and white where clear."""
    with reading(path, *_DECODER_ERRORS), Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
        is_16_bit = image.mode.startswith("I")
        if is_16_bit:
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return np.asarray(image.convert("RGB"))


def read_values(path: Path) -> Array:
    """The numbers in a mask or a depth image, as they are stored."""
    with reading(path, *_DECODER_ERRORS), Image.open(path) as image:
        return np.asarray(image)


def size_of(path: Path) -> tuple[int, int]:
    """An image's stored width and height in pixels, read from its header alone."""
    with reading(path, Image.DecompressionBombError), Image.open(path) as image:
        return image.size


def film_focal_mm(path: Path) -> float | None:
    """A photo's 35 mm equivalent focal length, if its EXIF data has one."""
    with reading(path), Image.open(path) as image:
        exif = image.getexif().get_ifd(ExifTags.IFD.Exif)
        focal_mm = exif.get(ExifTags.Base.FocalLengthIn35mmFilm)
    if isinstance(focal_mm, int) and focal_mm > 0:
        return float(focal_mm)
    return None


def video_frames(path: Path) -> Iterator[Array]:
    """Each frame of a video as sRGB bytes (H, W, 3), upright as a player shows it."""
    import av

    # FFmpeg gets a file object, so that a playlist cannot make it open anything else.
    with (
        reading(path, av.FFmpegError, IndexError),
        path.open("rb") as file,
        av.open(file, "r", options={"protocol_whitelist": "none"}) as video,
    ):
        for frame in video.decode(video=0):
            yield np.rot90(frame.to_ndarray(format="rgb24"), k=round(frame.rotation / 90))


def png_bytes(pixels: Array) -> bytes:
    """RGB bytes (H, W, 3), or 8-bit or 16-bit values (H, W), as a PNG file."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=_PNG_COMPRESSION)
    return buffer.getvalue()


def jpeg_bytes(pixels: Array, quality: int = 97) -> bytes:
    """RGB bytes (H, W, 3) as a JPEG file, without chroma subsampling."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality, subsampling=0)
    return buffer.getvalue()
