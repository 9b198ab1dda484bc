"""The picture work around a diffusion model: its square inputs, and pasting its output back."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from ..arrays import Array

_CONTEXT = 1.35
# The model repaints this share of its picture beyond the outline, as it masks in blocks of 8.
_SPILL = 0.012


@dataclass(frozen=True, eq=False)
class InpaintCrop:
    """The square around one fruit, at the dataset's resolution. It may reach past the photo."""

    rows: Array
    columns: Array
    photo: Array
    mask: Array
    depth: Array

    @classmethod
    def around(cls, photo: Array, mask: Array, depth: Array) -> "InpaintCrop":
        spans = [np.flatnonzero(mask.any(axis=axis))[[0, -1]] for axis in (1, 0)]
        side = int(_CONTEXT * max(np.ptp(span) for span in spans)) + 16
        rows, columns = (np.arange(side) + (span.sum() + 1 - side) // 2 for span in spans)
        near_rows, near_columns = (
            rows.clip(0, mask.shape[0] - 1),
            columns.clip(0, mask.shape[1] - 1),
        )
        inside = np.outer(rows == near_rows, columns == near_columns)
        photo, mask, depth = (
            a.take(near_rows, 0).take(near_columns, 1) for a in (photo, mask, depth)
        )
        return cls(near_rows, near_columns, photo, mask & inside, depth)

    def inputs(self, side: int) -> tuple[Image.Image, Image.Image, Image.Image]:
        """The photo, the mask and the depth control, each `side` pixels square."""
        reach = 1 + 2 * max(1, round(_SPILL * len(self.mask)))
        mask = ndimage.maximum_filter(self.mask, reach) * np.uint8(255)
        size, smooth = (side, side), Image.Resampling.BILINEAR
        return (
            Image.fromarray(self.photo).resize(size, Image.Resampling.BICUBIC),
            Image.fromarray(mask).resize(size, smooth),
            Image.fromarray(control_image(self.depth)).resize(size, smooth).convert("RGB"),
        )

    def fitted(self, painted: Array) -> Array:
        """The model's bytes at this patch's size."""
        return np.asarray(
            Image.fromarray(painted).resize(
                (len(self.rows), len(self.columns)), Image.Resampling.BICUBIC
            )
        )

    def paste(self, fitted: Array, photo: Array) -> None:
        """Into the whole photo, inside the fruit's mask and nowhere else."""
        rows, columns = np.nonzero(self.mask)
        photo[self.rows[rows], self.columns[columns]] = fitted[rows, columns]


def control_image(depth: Array) -> Array:
    """Inverse depth as bytes, near bright. Pixels with no reading, such as the sky, are black."""
    known = (depth > 0) & (depth < 1e3)
    if not known.any():
        return np.zeros(depth.shape, np.uint8)
    # A depth camera's small holes would read as pits, so they take their neighbours' depth.
    nearness = np.where(known, 1 / np.where(known, depth, 1), 0).astype(np.float32)
    low, high = nearness[known].min(), nearness.max()
    if not known.all():
        nearness = np.where(known, nearness, ndimage.grey_closing(nearness, 5))
    return ((nearness - low) / max(high - low, 1e-9) * 235 + 20).clip(0, 255).astype(np.uint8) * (
        nearness > 0
    )
