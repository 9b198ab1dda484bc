"""Covering a mask with a few tight rectangles, each of which costs a render."""

import numpy as np

from ..arrays import Array

Window = tuple[slice, slice]

# What one more rectangle costs, in pixels.
_OVERHEAD = 900


def cover(mask: Array, top: int = 0, left: int = 0) -> list[Window]:
    """Rectangles that do not overlap and together hold every pixel of the mask."""
    rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    if not len(rows):
        return []
    mask = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    top, left, (height, width) = top + int(rows[0]), left + int(columns[0]), mask.shape
    whole = [(slice(top, top + height), slice(left, left + width))]
    if mask.size - np.count_nonzero(mask) < _OVERHEAD:
        return whole
    if height > width:
        halves = cover(mask[: height // 2], top, left) + cover(
            mask[height // 2 :], top + height // 2, left
        )
    else:
        halves = cover(mask[:, : width // 2], top, left) + cover(
            mask[:, width // 2 :], top, left + width // 2
        )
    return min(whole, halves, key=_cost)


def grown(window: Window, rim: int, shape: tuple[int, ...]) -> Window:
    rows, columns = (
        slice(max(p.start - rim, 0), min(p.stop + rim, n))
        for p, n in zip(window, shape, strict=True)
    )
    return rows, columns


def _cost(windows: list[Window]) -> int:
    return sum((r.stop - r.start) * (c.stop - c.start) + _OVERHEAD for r, c in windows)
