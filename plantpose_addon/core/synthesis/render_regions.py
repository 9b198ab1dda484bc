"""Covering a mask with a few tight rectangles, each of which costs a render."""

import numpy as np

from ..arrays import Array

# The rows and columns of a rectangle in an image.
Region = tuple[slice, slice]

# One more render must save this many pixels, since it takes time to start.
_OVERHEAD_PIXELS = 2500


def cover(mask: Array, top: int = 0, left: int = 0) -> list[Region]:
    """Rectangles that do not overlap and together hold every pixel of a mask (H, W).

    The mask's bounding box is halved for as long as that makes it cheaper to render. `top` and
    `left` are where the mask lies in the image.
    """
    rows = np.flatnonzero(mask.any(axis=1))
    columns = np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return []
    mask = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    top += int(rows[0])
    left += int(columns[0])
    height, width = mask.shape

    bounding_box = [(slice(top, top + height), slice(left, left + width))]
    wasted_pixels = mask.size - np.count_nonzero(mask)
    if wasted_pixels < _OVERHEAD_PIXELS:
        return bounding_box
    if height > width:
        middle = height // 2
        first_half = cover(mask[:middle], top, left)
        second_half = cover(mask[middle:], top + middle, left)
    else:
        middle = width // 2
        first_half = cover(mask[:, :middle], top, left)
        second_half = cover(mask[:, middle:], top, left + middle)
    return min(bounding_box, first_half + second_half, key=_cost)


def padded(region: Region, padding: int, shape: tuple[int, ...]) -> Region:
    """A region with more pixels on each side, as far as an image of `shape` (H, W) allows."""
    rows, columns = region
    height, width = shape
    return (
        slice(max(rows.start - padding, 0), min(rows.stop + padding, height)),
        slice(max(columns.start - padding, 0), min(columns.stop + padding, width)),
    )


def relative_to(region: Region, outer: Region) -> Region:
    """Where a region lies in the picture that is cut out by a larger one."""
    rows, columns = region
    top = outer[0].start
    left = outer[1].start
    return (
        slice(rows.start - top, rows.stop - top),
        slice(columns.start - left, columns.stop - left),
    )


def _cost(regions: list[Region]) -> int:
    areas = [(rows.stop - rows.start) * (columns.stop - columns.start) for rows, columns in regions]
    return sum(areas) + len(regions) * _OVERHEAD_PIXELS
