"""Smooth, tileable noise and the few brush strokes that textures are painted with."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..shape.lattice import spline_weights

Shape = tuple[int, int]


@lru_cache(maxsize=256)
def _upsampler(pixels: int, cells: int) -> Array:
    return spline_weights(np.arange(pixels) * cells / pixels, cells, wrap=True).astype(np.float32)


def noise(rng: np.random.Generator, shape: Shape, cells: Shape, octaves: int = 1) -> Array:
    """A field of about unit spread, with `cells` features down and across it."""
    field = np.zeros(shape, np.float32)
    weights = 0.55 ** np.arange(octaves)
    for octave, weight in enumerate(weights / np.linalg.norm(weights)):
        rows, columns = (min(n * 2**octave, side) for n, side in zip(cells, shape, strict=True))
        grid = rng.standard_normal((rows, columns), np.float32) * np.float32(2.08 * weight)
        field += _upsampler(shape[0], rows) @ grid @ _upsampler(shape[1], columns).T
    return field


def step(field: Array, edge: float, softness: float) -> Array:
    """0 below the edge and 1 above it, blending over `softness`."""
    t = ((field - edge) / softness + 0.5).clip(0, 1)
    return t * t * (3 - 2 * t)


class Canvas:
    """An sRGB picture that is painted in layers."""

    def __init__(self, shape: Shape, colour: ArrayLike) -> None:
        self.planes = np.empty((3, *shape), np.float32)
        self.planes[:] = np.reshape(colour, (3, 1, 1))

    def paint(self, colour: ArrayLike, cover: Array) -> None:
        """Lay a colour (0 to 255) over the picture, as far as `cover` (0 to 1) says."""
        ink = np.asarray(colour, np.float32).reshape(3, 1, 1)
        self.planes += (ink - self.planes) * cover.astype(np.float32, copy=False)

    def shade(self, factor: Array) -> None:
        self.planes *= factor

    def pixels(self) -> Array:
        """(H, W, 3) bytes."""
        return self.planes.clip(0, 255).astype(np.uint8).transpose(1, 2, 0)
