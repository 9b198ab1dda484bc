"""The dense network's maps of one crop, as the evidence that the solver fits."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from .arrays import Array
from .detection import sigmoid

_MAX_OUTLINE = 160


@dataclass(frozen=True, eq=False)
class Matches:
    """Pixels (N, 2), the base-mesh coordinates seen there (N, 3), and their expected errors."""

    pixels: Array
    coordinates: Array
    spread: Array


@dataclass(frozen=True, eq=False)
class Outline:
    """Pixels (N, 2) on the whole fruit's outline, outward normals, and how far each is seen."""

    pixels: Array
    normals: Array
    seen: Array


@dataclass(frozen=True, eq=False)
class Maps:
    """Logits (2, S, S) of the visible and the whole mask, and coarser maps (3, s, s) of the
    coordinates, from -1 to 1 over the base mesh's box, and of the logarithm of their error.
    """

    masks: Array
    coordinates: Array
    log_spread: Array

    @cached_property
    def whole(self) -> Array:
        """Logits of the whole fruit, without the blobs that are apart from its main part."""
        logits = np.maximum(self.masks[0], self.masks[1])
        labels, _ = ndimage.label(logits > 0)
        areas = np.bincount(labels.ravel(), minlength=2)
        stray = areas < 0.25 * areas[1:].max()
        stray[0] = False
        return np.where(stray[labels], -4.0, logits)

    @cached_property
    def visible(self) -> Array:
        return sigmoid(self.masks[0]) * (self.whole > 0)

    def matches(self) -> Matches:
        cells = self.coordinates.shape[1]
        stride = len(self.whole) // cells
        cover = (self.whole > 0).reshape(cells, stride, cells, stride).mean(axis=(1, 3))
        rows, columns = np.nonzero(cover > 0.7)
        pixels = (np.column_stack([columns, rows]) + 0.5) * stride - 0.5
        spread = np.exp(self.log_spread[:, rows, columns].T.astype(float))
        return Matches(pixels, self.coordinates[:, rows, columns].T.astype(float), spread)

    def outline(self) -> Outline:
        """Where the logits cross zero between neighbouring pixels."""
        logits = ndimage.gaussian_filter(self.whole.clip(-4, 4), 0.5)
        crossings = []
        for field, order in ((logits, [1, 0]), (logits.T, [0, 1])):
            rows, columns = np.nonzero((field[:, :-1] > 0) != (field[:, 1:] > 0))
            here, beside = field[rows, columns], field[rows, columns + 1]
            crossings.append(np.column_stack([rows, columns + here / (here - beside)])[:, order])
        pixels = np.concatenate(crossings)
        pixels = pixels[np.linspace(0, len(pixels) - 1, min(len(pixels), _MAX_OUTLINE)).astype(int)]
        slopes = np.gradient(ndimage.gaussian_filter(logits, 1.0))[::-1]
        normals = -np.column_stack([sample(slope, pixels) for slope in slopes])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-9)
        return Outline(pixels, normals, sample(sigmoid(self.masks[0]), pixels - 1.5 * normals))


def sample(field: Array, pixels: Array) -> Array:
    return ndimage.map_coordinates(field, pixels.T[::-1], order=1, mode="nearest")
