"""Tileable value noise, a smooth step, and the canvas on which textures are painted."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..geometry.spline import spline_weights

# Rows and columns.
Resolution = tuple[int, int]

# The amplitude of each octave, relative to the one before it.
_PERSISTENCE = 0.55
# Spline interpolation shrinks the grid's standard deviation by about this factor.
_SPLINE_GAIN = 2.08


def noise(
    rng: np.random.Generator, shape: Resolution, cells: Resolution, octaves: int = 1
) -> Array:
    """A smooth, tileable field of `shape`, with mean 0 and a standard deviation of about 1.

    Its first octave has `cells` features down and across, and each further one has twice as many.
    """
    height, width = shape
    field = np.zeros(shape, np.float32)
    amplitudes = _PERSISTENCE ** np.arange(octaves)
    amplitudes = amplitudes / np.linalg.norm(amplitudes)
    for octave, amplitude in enumerate(amplitudes):
        rows = min(cells[0] * 2**octave, height)
        columns = min(cells[1] * 2**octave, width)
        grid = rng.standard_normal((rows, columns), np.float32)
        grid = grid * np.float32(_SPLINE_GAIN * amplitude)
        field += _upsampler(height, rows) @ grid @ _upsampler(width, columns).T
    return field


def smoothstep(field: Array, edge: float, softness: float) -> Array:
    """The smoothstep function: 0 below the edge and 1 above it, over a width of `softness`."""
    t = ((field - edge) / softness + 0.5).clip(0, 1)
    return t * t * (3 - 2 * t)


class Canvas:
    """An sRGB picture that is painted in layers. `planes` is (3, H, W), from 0 to 255."""

    def __init__(self, shape: Resolution, colour: ArrayLike) -> None:
        self.planes = np.empty((3, *shape), np.float32)
        self.planes[:] = np.reshape(colour, (3, 1, 1))

    def paint(self, colour: ArrayLike, opacity: Array) -> None:
        """Blend in a colour (0 to 255) with the opacity `opacity` (H, W), from 0 to 1."""
        ink = np.asarray(colour, np.float32).reshape(3, 1, 1)
        self.planes += (ink - self.planes) * opacity.astype(np.float32, copy=False)

    def shade(self, factor: Array) -> None:
        """Multiply the picture by a factor that broadcasts to (3, H, W)."""
        self.planes *= factor

    def pixels(self) -> Array:
        """The picture as bytes (H, W, 3)."""
        return self.planes.clip(0, 255).astype(np.uint8).transpose(1, 2, 0)


@lru_cache(maxsize=256)
def _upsampler(pixels: int, cells: int) -> Array:
    """The matrix (pixels, cells) that interpolates a periodic row of values."""
    positions = np.arange(pixels) * cells / pixels
    return spline_weights(positions, cells, wrap=True).astype(np.float32)
