"""The EXR files that our own renders are: one part of uncompressed 32-bit scanlines.

OpenEXR's wheel would read them, but it crashes inside Blenders that link the system's OpenEXR.
"""

import re
import struct
from pathlib import Path

import numpy as np

from ...core.arrays import Array


def read_channels(path: Path) -> dict[str, Array]:
    """Each channel (H, W) by its full name, such as `ViewLayer.Depth.Z`."""
    content = path.read_bytes()
    names = re.findall(
        rb"([ -~]+)\0\x02\0\0\0.{12}", _attribute(content, b"channels\0chlist\0"), re.S
    )
    x0, y0, x1, y1 = struct.unpack("<4i", _attribute(content, b"dataWindow\0box2i\0"))
    width, height = x1 - x0 + 1, y1 - y0 + 1
    # The file ends with its rows, each after two integers: its number and its size.
    words = 2 + len(names) * width
    rows = np.frombuffer(content, "<f4", offset=len(content) - 4 * words * height).reshape(
        height, words
    )
    if not np.array_equal(rows[:, 0].view("<i4"), np.arange(y0, y1 + 1)):
        raise OSError(f"{path} was not written whole. Is the temporary folder's disk full?")
    planes = rows[:, 2:].reshape(height, len(names), width)
    return {name.decode(): planes[:, index] for index, name in enumerate(names)}


def _attribute(content: bytes, key: bytes) -> bytes:
    start = content.index(key) + len(key) + 4
    return content[start : start + int.from_bytes(content[start - 4 : start], "little")]
