"""Decoding and encoding images and videos."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ...core.arrays import Array
from ...core.geometry.camera import MAX_SIDE
from ...core.geometry.orientation import (
    ORIENTATIONS,
    UPRIGHT,
    stored_image,
    turn_image,
    turned_size,
)
from ..files import reading

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp"),
    *(".avif", ".heic", ".heif", ".hif"),
)
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm")

# Pillow raises SyntaxError for some damaged files, and its HEIF and AVIF decoders the others.
_DECODER_ERRORS = (Image.DecompressionBombError, SyntaxError, EOFError, RuntimeError)
_MAX_PIXELS = MAX_SIDE**2
# The decoders of these formats turn the image upright by themselves.
_DECODED_UPRIGHT = ("TIFF", "HEIF")
# The further pictures in a phone's JPEG or HEIF file are only previews and maps of the first.
_PAGED_FORMATS = ("TIFF", "WEBP", "PNG", "GIF")
# EXIF data that follows a PNG's pixels lies within this many bytes of the file's end.
_PNG_TAIL_BYTES = 2**16
_STRIP_ROWS = 512
_HAS_16_BITS = "has_16_bits"
# The brightest byte of a 16-bit image that holds a sensor's 12 bits unscaled.
_MAX_UNSCALED_BYTE = 15

# The EXIF orientation for each number of anticlockwise quarter turns.
_QUARTER_TURNS = (1, 8, 3, 6)
# A whole video may end this much before its stated duration.
_DURATION_TOLERANCE_FRAMES = 2
_DURATION_TOLERANCE_SECONDS = 0.1

# zlib's fastest level, since a dataset has many masks and depth images to write.
_PNG_COMPRESSION = 1


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """An image file that is not yet decoded. A fault in the block is an error that names it."""
    # Given a path, Pillow maps a plain TIFF into memory, and scrambles one that lies sideways.
    with (
        reading(path, *_DECODER_ERRORS),
        _own_size_limit(),
        Path(path).open("rb") as file,
        _identify(file) as image,
    ):
        if image.width * image.height > _MAX_PIXELS:
            raise ValueError(
                f"it is {image.width}×{image.height}, and the limit is {MAX_SIDE} pixels a side."
            )
        # Pillow keeps only the high bytes of 16-bit colours, and forgets so once it has decoded.
        if image.format in ("PNG", "TIFF"):
            modes = [str(tile.args) for tile in getattr(image, "tile", ())]
            image.info[_HAS_16_BITS] = any(";16" in mode for mode in modes)
        yield image


def read_photo(path: Path) -> Array:
    """A photo as sRGB bytes (H, W, 3): upright as a viewer shows it, and white where clear."""
    with open_image(path) as image:
        return upright_pixels(image)


def upright_pixels(image: Image.Image) -> Array:
    """A Pillow image's pixels, as `read_photo` gives a file's."""
    orientation = UPRIGHT if image.format in _DECODED_UPRIGHT else orientation_of(image)
    image = _with_8_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    pixels = np.empty((*turned_size(image.size, orientation)[::-1], 3), np.uint8)
    stored = stored_image(pixels, orientation)
    # Converted at once, a large photo would be held twice more.
    for top in range(0, image.height, _STRIP_ROWS):
        bottom = min(top + _STRIP_ROWS, image.height)
        stored[top:bottom] = image.crop((0, top, image.width, bottom))
    return pixels


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation that takes the sensor's image to the upright one."""
    if image.format == "HEIF":
        orientation = image.info.get("original_orientation")
    else:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    # Viewers ignore any other value, such as the 0 of some phones.
    return int(orientation) if orientation and orientation in ORIENTATIONS else UPRIGHT


def read_values(path: Path) -> Array:
    """The numbers in a mask or a depth image, as they are stored."""
    with open_image(path) as image:
        orientation = orientation_of(image) if image.format in _DECODED_UPRIGHT else UPRIGHT
        values = np.asarray(image)
    return stored_image(values, orientation)


def size_of(path: Path) -> tuple[int, int]:
    """The width and height of what `read_photo` gives, without decoding it."""
    return size_and_orientation(path)[0]


def size_and_orientation(path: Path) -> tuple[tuple[int, int], int]:
    """An image's upright width and height, and its EXIF orientation."""
    with open_image(path) as image:
        # Pillow would decode a whole PNG to look for EXIF data after the pixels.
        if image.format == "PNG" and not _may_have_exif(image, path):
            return image.size, UPRIGHT
        orientation = orientation_of(image)
        if image.format in _DECODED_UPRIGHT:
            return image.size, orientation
        return turned_size(image.size, orientation), orientation


def page_count(path: Path) -> int:
    """How many pages or frames an image file has. `read_photo` gives only the first."""
    with open_image(path) as image:
        return getattr(image, "n_frames", 1) if image.format in _PAGED_FORMATS else 1


def video_frames(path: Path) -> Iterator[tuple[Array, int]]:
    """Each frame as upright sRGB bytes (H, W, 3), with the EXIF orientation that turned it so.

    A video that is cut short or damaged gives its good frames, and then an error.
    """
    import av

    count = 0
    with reading(path), path.open("rb") as file:
        try:
            # FFmpeg gets a file object, so that a playlist cannot make it open anything else.
            with av.open(file, "r", options={"protocol_whitelist": "none"}) as video:
                for frame in _decode_whole(video):
                    orientation = _QUARTER_TURNS[round(frame.rotation / 90) % 4]
                    yield turn_image(frame.to_ndarray(format="rgb24"), orientation), orientation
                    count += 1
        except (av.FFmpegError, EOFError) as error:
            cause = error.strerror if isinstance(error, av.FFmpegError) else error
            if count:
                raise ValueError(
                    f"the video is truncated or damaged after {count} frames ({cause})."
                ) from error
            raise ValueError(f"it is truncated, damaged or not a video ({cause}).") from error


def png_bytes(pixels: Array) -> bytes:
    """RGB bytes (H, W, 3), or 8-bit or 16-bit values (H, W), as a PNG file."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=_PNG_COMPRESSION)
    return buffer.getvalue()


def jpeg_bytes(pixels: Array | Image.Image, quality: int = 97) -> bytes:
    """An RGB image or its bytes (H, W, 3) as a JPEG file, without chroma subsampling."""
    buffer = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(buffer, "JPEG", quality=quality, subsampling=0)
    return buffer.getvalue()


@contextmanager
def _own_size_limit() -> Iterator[None]:
    """Raise Pillow's limit on pixels to ours, for the block alone."""
    limit = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = _MAX_PIXELS
    try:
        yield
    finally:
        # Another thread may have had it raised on entry, and restores it by itself.
        if limit != _MAX_PIXELS:
            Image.MAX_IMAGE_PIXELS = limit


def _with_8_bits(image: Image.Image) -> Image.Image:
    """The image with a byte for each channel. Raises `ValueError` if its white is not known."""
    has_16_bits = image.info.get(_HAS_16_BITS, False)
    if image.mode == "F":
        raise ValueError("its pixels are floats, whose white is unknown. Save it with 8 bits.")
    if image.mode.startswith("I"):
        values = np.asarray(image)
        if values.min() < 0 or values.max() > np.iinfo(np.uint16).max:
            raise ValueError("its pixels have over 16 bits. Save it with 8 bits.")
        image = Image.fromarray((values >> 8).astype(np.uint8))
        has_16_bits = True
    if has_16_bits and np.max(np.reshape(image.getextrema(), (-1, 2))[:3]) <= _MAX_UNSCALED_BYTE:
        raise ValueError(
            "it uses at most 12 of its 16 bits, so it is all but black. "
            "If it is a photo and not depth, scale it to the full range."
        )
    return image


def _identify(file: BinaryIO) -> Image.Image:
    """Open an image by its content. The HEIF plugin is loaded for what Pillow does not know."""
    with suppress(UnidentifiedImageError):
        return Image.open(file)
    import pi_heif

    pi_heif.register_heif_opener()
    try:
        return Image.open(file)
    except UnidentifiedImageError:
        raise ValueError("it is damaged, or not an image.") from None


def _may_have_exif(png: Image.Image, path: Path) -> bool:
    if any(word in str(key).lower() for key in png.info for word in ("exif", "xmp")):
        return True
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _PNG_TAIL_BYTES))
        tail = file.read()
    return any(mark in tail for mark in (b"eXIf", b"type exif", b"adobe.xmp"))


def _decode_whole(video: Any) -> Iterator[Any]:
    """A video's frames. FFmpeg takes a cut for the end, so this raises `EOFError` after one."""
    import av

    if not video.streams.video:
        raise EOFError("it has no pictures")
    stream = video.streams.video[0]
    frame_seconds = float(1 / stream.average_rate) if stream.average_rate else 0.0
    stated_seconds = (video.duration or 0) / av.time_base
    if video.format.name == "avi":
        # FFmpeg shortens an AVI's duration to what is left of the file.
        stated_seconds = float(stream.frames * stream.time_base)

    seconds = 0.0
    for packet in video.demux():
        # The sound may outlast the pictures, so every stream counts towards the duration.
        start = packet.dts if packet.pts is None else packet.pts
        if start is not None:
            seconds = max(seconds, float((start + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        if packet.is_corrupt:
            # The decoder still holds the last good frames.
            yield from stream.decode(None)
            raise EOFError("a frame is incomplete")
        yield from packet.decode()

    tolerance = max(_DURATION_TOLERANCE_SECONDS, _DURATION_TOLERANCE_FRAMES * frame_seconds)
    if seconds < stated_seconds - tolerance:
        raise EOFError(f"it ends at {seconds:.1f} of {stated_seconds:.1f} seconds")
