"""Reading the EXR files of our own renders: one part of uncompressed 32-bit scanlines.

OpenEXR's wheel would read them, but it crashes inside Blenders that link the system's OpenEXR.
"""

import re
import struct
from pathlib import Path

import numpy as np

from ...core.arrays import Array

_WORD_BYTES = 4
# Each scanline starts with two integers: its row number and its size.
_SCANLINE_HEADER_WORDS = 2
# An entry of the channel list: a name, the pixel type 2 for floats, and 12 bytes of other fields.
_FLOAT_CHANNEL = re.compile(rb"([ -~]+)\0\x02\0\0\0.{12}", re.DOTALL)


def read_channels(path: Path) -> dict[str, Array]:
    """Each channel (H, W) by its full name, such as `ViewLayer.Depth.Z`."""
    content = path.read_bytes()
    names = _FLOAT_CHANNEL.findall(_header_attribute(content, b"channels", b"chlist"))
    x0, y0, x1, y1 = struct.unpack("<4i", _header_attribute(content, b"dataWindow", b"box2i"))
    width = x1 - x0 + 1
    height = y1 - y0 + 1

    # The file ends with its scanlines.
    scanline_words = _SCANLINE_HEADER_WORDS + len(names) * width
    start = len(content) - _WORD_BYTES * scanline_words * height
    scanlines = np.frombuffer(content, "<f4", offset=start).reshape(height, scanline_words)
    row_numbers = scanlines[:, 0].view("<i4")
    if not np.array_equal(row_numbers, np.arange(y0, y1 + 1)):
        raise OSError(f"{path} was not written whole. Is the temporary folder's disk full?")

    planes = scanlines[:, _SCANLINE_HEADER_WORDS:].reshape(height, len(names), width)
    return {name.decode(): planes[:, index] for index, name in enumerate(names)}


def _header_attribute(content: bytes, name: bytes, type_name: bytes) -> bytes:
    """An attribute's value, which follows its name, its type and its size."""
    key = name + b"\0" + type_name + b"\0"
    size_start = content.index(key) + len(key)
    value_start = size_start + _WORD_BYTES
    size = int.from_bytes(content[size_start:value_start], "little")
    return content[value_start : value_start + size]
