"""Tileable textures for plants and the ground under them, as sRGB bytes (H, W, 3)."""

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from .noise import Canvas, noise, smoothstep

_MOTTLED_SHAPE = (32, 32)
_SIDE_PX = 384

_GRASS_TINT = (0.8, 0.72, 0.85)
_SOIL_COLOUR = (92, 80, 60)

_LEAF_COUNT = 2600
_LEAF_HALF_LENGTH_PX = (5, 11)
_LEAF_WIDTH_PER_LENGTH = (0.25, 0.6)
# The brightness of the deepest leaves and of the gaps between them, and that of the nearest.
_DEEP_SHADE = 0.35
_FULL_LIGHT = 1.3


def random_green(rng: np.random.Generator) -> Array:
    """A plant's colour (3,), between the bluish green of old leaves and the yellowish of young."""
    old = np.array([66, 112, 66])
    young = np.array([128, 160, 60])
    return (old + rng.random() * (young - old)) * rng.uniform(0.85, 1.15)


def paint_mottled(colour: ArrayLike, rng: np.random.Generator) -> Array:
    """Bark or a stalk, in lighter and darker patches of one colour."""
    canvas = Canvas(_MOTTLED_SHAPE, np.asarray(colour) * rng.uniform(0.7, 1.2))
    canvas.shade(1 + 0.15 * noise(rng, _MOTTLED_SHAPE, cells=(6, 4), octaves=2))
    return canvas.pixels()


def paint_grass(green: Array, rng: np.random.Generator) -> Array:
    """Grass with patches of bare soil."""
    shape = (_SIDE_PX, _SIDE_PX)
    canvas = Canvas(shape, green * _GRASS_TINT)
    patches = noise(rng, shape, cells=(4, 4), octaves=5)
    canvas.paint(_SOIL_COLOUR, smoothstep(patches, edge=rng.uniform(-1, 1.5), softness=1.5))
    canvas.shade(1 + 0.2 * noise(rng, shape, cells=(90, 90), octaves=2))
    return canvas.pixels()


def paint_foliage(green: Array, rng: np.random.Generator) -> Array:
    """A wall of leaves. The deeper ones are painted first, and are darker."""
    shape = (_SIDE_PX, _SIDE_PX)
    picture = np.full((*shape, 3), green * _DEEP_SHADE)
    reach = _LEAF_HALF_LENGTH_PX[1]
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    for light in np.linspace(_DEEP_SHADE, _FULL_LIGHT, _LEAF_COUNT):
        angle = rng.uniform(0, np.pi)
        half_length = rng.uniform(*_LEAF_HALF_LENGTH_PX)
        along = (x * np.cos(angle) + y * np.sin(angle)) / half_length
        across = (y * np.cos(angle) - x * np.sin(angle)) / half_length
        is_leaf = np.abs(across) < rng.uniform(*_LEAF_WIDTH_PER_LENGTH) * (1 - along**2)
        row, column = rng.integers(_SIDE_PX, size=2)
        pixels = ((y[is_leaf] + row) % _SIDE_PX, (x[is_leaf] + column) % _SIDE_PX)
        picture[pixels] = green * light * rng.normal(1, 0.05, 3)
    picture *= 1 + 0.18 * noise(rng, shape, cells=(5, 5), octaves=2)[..., None]
    return picture.clip(0, 255).astype(np.uint8)
