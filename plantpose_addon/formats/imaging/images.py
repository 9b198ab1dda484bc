"""Photos, masks and depth images."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ...core.arrays import Array
from ..files import reading

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm")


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


def size_of(path: Path) -> tuple[int, int]:
    with reading(path, Image.DecompressionBombError), Image.open(path) as image:
        return image.size


def film_focal_mm(path: Path) -> float | None:
    """The focal length on 35 mm film, if the photo's EXIF data has it."""
    with reading(path), Image.open(path) as image:
        focal = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
    return float(focal) if isinstance(focal, int) and focal > 0 else None


def video_frames(path: Path) -> Iterator[Array]:
    """Each frame as sRGB bytes, the way up that a player shows it."""
    import av

    # From a file object, so that a playlist cannot make FFmpeg open anything else.
    with (
        reading(path, av.FFmpegError, IndexError),
        path.open("rb") as file,
        av.open(file, "r", options={"protocol_whitelist": "none"}) as video,
    ):
        for frame in video.decode(video=0):
            yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))


def read_values(path: Path) -> Array:
    """The numbers in a mask or a depth image, as stored."""
    with reading(path, Image.DecompressionBombError, SyntaxError), Image.open(path) as image:
        return np.asarray(image)


def png_bytes(pixels: Array) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def jpeg_bytes(pixels: Array, quality: int = 97) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality, subsampling=0)
    return buffer.getvalue()
