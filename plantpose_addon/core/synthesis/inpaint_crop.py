"""The image work around a diffusion model: its square inputs, and pasting its output back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from ..arrays import Array

# A crop's side is this many times the fruit's longer side, plus these pixels.
_CONTEXT_FACTOR = 1.35
_CONTEXT_PIXELS = 16
# The model repaints this fraction of its image beyond the silhouette, as it masks in blocks of 8.
_MASK_DILATION = 0.012

# A depth of more metres than this is the sky.
_MAX_DEPTH = 1e3
_HOLE_FILL_PIXELS = 5
# The farthest surface has this grey level, so that it differs from the black of no reading.
_FAR_LEVEL = 20
_NEAR_LEVEL = 255


class InpaintInputs(NamedTuple):
    """What the model gets for one fruit: three square images of one size."""

    photo: Image.Image
    mask: Image.Image
    control: Image.Image


@dataclass(frozen=True, eq=False)
class InpaintRequest:
    """All that decides one fruit's output, besides the model and its schedule."""

    inputs: InpaintInputs
    prompt: str
    negative_prompt: str
    seed: int


@dataclass(frozen=True, eq=False)
class InpaintCrop:
    """The square around one fruit, at the dataset's resolution.

    Where it reaches past the photo, the photo's edge is repeated and the mask is empty.

    Attributes:
        rows: The photo's row (S,) for each of the crop's.
        columns: The photo's column (S,) for each of the crop's.
        photo: sRGB bytes (S, S, 3).
        mask: The fruit's visible mask (S, S).
        depth: Z (S, S) in metres.
    """

    rows: Array
    columns: Array
    photo: Array
    mask: Array
    depth: Array

    @classmethod
    def around(cls, photo: Array, mask: Array, depth: Array) -> "InpaintCrop":
        """The crop that is centred on the box of a mask (H, W), which must not be empty."""
        top, bottom = np.flatnonzero(mask.any(axis=1))[[0, -1]]
        left, right = np.flatnonzero(mask.any(axis=0))[[0, -1]]
        side = int(_CONTEXT_FACTOR * max(bottom - top, right - left)) + _CONTEXT_PIXELS
        wanted_rows = np.arange(side) + (top + bottom + 1 - side) // 2
        wanted_columns = np.arange(side) + (left + right + 1 - side) // 2

        height, width = mask.shape
        rows = wanted_rows.clip(0, height - 1)
        columns = wanted_columns.clip(0, width - 1)
        in_photo = np.outer(rows == wanted_rows, columns == wanted_columns)

        def cut(image: Array) -> Array:
            return image.take(rows, axis=0).take(columns, axis=1)

        return cls(rows, columns, photo=cut(photo), mask=cut(mask) & in_photo, depth=cut(depth))

    def inputs(self, side: int) -> InpaintInputs:
        """The model's inputs, each `side` pixels square."""
        dilation = max(1, round(_MASK_DILATION * len(self.mask)))
        dilated = ndimage.maximum_filter(self.mask, size=1 + 2 * dilation)
        mask = np.where(dilated, np.uint8(255), np.uint8(0))
        control = control_image(self.depth)
        size = (side, side)
        return InpaintInputs(
            photo=Image.fromarray(self.photo).resize(size, Image.Resampling.BICUBIC),
            mask=Image.fromarray(mask).resize(size, Image.Resampling.BILINEAR),
            control=Image.fromarray(control).resize(size, Image.Resampling.BILINEAR).convert("RGB"),
        )

    def resize_output(self, output: Array) -> Array:
        """The model's sRGB bytes, at this crop's size (S, S, 3)."""
        size = (len(self.columns), len(self.rows))
        return np.asarray(Image.fromarray(output).resize(size, Image.Resampling.BICUBIC))

    def paste(self, repainted: Array, photo: Array) -> None:
        """Copy pixels (S, S, 3) into the whole photo, inside the fruit's mask and nowhere else."""
        rows, columns = np.nonzero(self.mask)
        photo[self.rows[rows], self.columns[columns]] = repainted[rows, columns]


def control_image(depth: Array) -> Array:
    """Inverse depth as bytes (H, W), near bright. Pixels with no reading, like the sky, are 0."""
    is_valid = (depth > 0) & (depth < _MAX_DEPTH)
    if not is_valid.any():
        return np.zeros(depth.shape, np.uint8)
    inverse_depth = (1 / np.where(is_valid, depth, np.inf)).astype(np.float32)
    farthest = inverse_depth[is_valid].min()
    nearest = inverse_depth.max()
    if not is_valid.all():
        # A depth camera's small holes would read as pits, so they take their neighbours' depth.
        filled = ndimage.grey_closing(inverse_depth, size=_HOLE_FILL_PIXELS)
        inverse_depth = np.where(is_valid, inverse_depth, filled)

    normalised = (inverse_depth - farthest) / max(nearest - farthest, 1e-9)
    levels = normalised * (_NEAR_LEVEL - _FAR_LEVEL) + _FAR_LEVEL
    return np.where(inverse_depth > 0, levels.clip(0, 255), 0).astype(np.uint8)
