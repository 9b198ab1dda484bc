"""Masks as labels store them, in run lengths or polygons, drawn over their own boxes alone."""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array
from ...core.geometry.silhouette import fill_silhouette

# COCO packs a count into characters from "0" on, each with five bits and a bit for "more".
_FIRST_CHARACTER = ord("0")
_BITS_PER_CHARACTER = 5
_MORE_BIT = 0x20
_SIGN_BIT = 0x10
# From this count on, each is stored as its difference from the count two before it.
_FIRST_DIFFERENCE = 3


def unpacked_counts(text: str) -> list[int]:
    """The run lengths in one of COCO's compressed strings."""
    counts: list[int] = []
    value = 0
    shift = 0
    for character in text:
        code = ord(character) - _FIRST_CHARACTER
        value |= (code & (_MORE_BIT - 1)) << shift
        shift += _BITS_PER_CHARACTER
        if code & _MORE_BIT:
            continue
        if code & _SIGN_BIT:
            value -= 1 << shift
        if len(counts) >= _FIRST_DIFFERENCE:
            value += counts[-2]
        counts.append(value)
        value = 0
        shift = 0
    return counts


def run_length_mask(counts: Array, height: int, box: Array) -> Array:
    """The box's part of a mask whose runs go down its columns, from a run of zeros."""
    left, top, right, bottom = _whole_pixels(box)
    ends = np.cumsum(counts).clip(left * height, right * height)
    lengths = np.diff(ends, prepend=left * height)
    columns = np.repeat(np.arange(len(counts)) % 2 == 1, lengths).reshape(-1, height)
    return columns.T[top:bottom]


def polygon_mask(polygons: Sequence[Array], box: Array) -> Array:
    """The box's part of the union of polygons (N, 2), whose pixel centres lie on halves.

    As in COCO, a pixel belongs if its centre does.
    """
    left, top, right, bottom = _whole_pixels(box)
    height, width = bottom - top, right - left
    mask = np.zeros((height, width), bool)
    for polygon in polygons:
        x, y = (polygon - (left, top) - 0.5).T
        corners = np.arange(len(polygon))
        edges = np.column_stack([corners, np.roll(corners, -1)])
        mask |= fill_silhouette(x, y, edges, np.ones(len(edges)), height=height, width=width)
    return mask


def unpacked_mask(bits: Array, width: int) -> Array:
    """The mask that `np.packbits` packed along its rows."""
    return np.unpackbits(bits, axis=1, count=width).view(bool)


def box_in_photo(box: Array, size: tuple[int, int]) -> Array | None:
    """The part of a box (x0, y0, x1, y1) within a photo of this size, if it has any."""
    clipped = box.clip(0, (*size, *size))
    return clipped if (clipped[2:] > clipped[:2]).all() else None


def _whole_pixels(box: Array) -> list[int]:
    return [int(value) for value in (*np.floor(box[:2]), *np.ceil(box[2:]))]
