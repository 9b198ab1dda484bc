"""The file of a contact sheet, which says what it is, so that no other picture is replaced."""

import io
from collections.abc import Container
from pathlib import Path

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from ...core.arrays import Array
from ..files import write_file

_COMMENT = b"PLANTPose contact sheet"
_QUALITY = 97


def write_sheet(path: Path, pixels: Array) -> None:
    """Write RGB bytes (H, W, 3) as a JPEG file that `is_sheet` knows."""
    write_file(path, _encode(Image.fromarray(pixels)))


def is_sheet(path: Path, widths: Container[int]) -> bool:
    """Whether a file is one of our contact sheets.

    Those of release 0.3.0 have no comment. They are known by their name, a width in `widths`, and
    the tables of our encoder, with none of the metadata that cameras and editors add.
    """
    try:
        with JpegImageFile(path) as image:
            if image.info.get("comment") == _COMMENT:
                return True
            reference = JpegImageFile(io.BytesIO(_encode(Image.new("RGB", (1, 1)))))
            return (
                "sheet" in path.name
                and image.width in widths
                and image.quantization == reference.quantization
                and list(image.app) == ["APP0"]
            )
    # Pillow raises SyntaxError for a file that is no JPEG.
    except (OSError, SyntaxError):
        return False


def _encode(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=_QUALITY, subsampling=0, comment=_COMMENT)
    return buffer.getvalue()
