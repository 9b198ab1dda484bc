"""What stands around a scene in place of walls: a hedge, or the user's photos."""

from pathlib import Path

import numpy as np

from ..arrays import Array
from ..geometry.mesh import Mesh, joined
from ..geometry.transforms import unit
from ..texture.foliage import paint_foliage
from .foliage import DIAMOND, grow_leaves
from .scene_spec import Body, Material

_PHOTO_PANELS = 8
_PHOTO_HEIGHT_PER_WIDTH = 0.75

_HEDGE_PANELS = 96
# These are shares of the hedge's radius.
_HEDGE_HEIGHT = (0.4, 0.9)
_HEDGE_LEAF_LENGTH = 0.036
_HEDGE_LEAF_DEPTH = 0.06
# The texture repeats this often around the hedge, and its top rises and falls this often.
_HEDGE_TILES = 14
_TREE_TOPS = (7, 15)
_HEDGE_LEAVES = 9000


def photo_walls(photos: list[Path], radius: float) -> list[Body]:
    """A ring of upright 4:3 panels, `radius` metres from the origin, that show photos in turn."""
    corners = _ring(_PHOTO_PANELS, radius / np.cos(np.pi / _PHOTO_PANELS))
    height = _PHOTO_HEIGHT_PER_WIDTH * np.linalg.norm(corners[1] - corners[0])
    whole_photo = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
    panels = [
        _panel(corners[index : index + 2], np.full(2, height), whole_photo)
        for index in range(_PHOTO_PANELS)
    ]
    return [
        Body(joined(panels[index :: len(photos)]), Material(photo))
        for index, photo in enumerate(photos)
    ]


def hedge(radius: float, green: Array, rng: np.random.Generator) -> list[Body]:
    """A ring of trees at least `radius` metres from the origin: a painted wall behind leaves."""
    wall_radius = radius * (1 + _HEDGE_LEAF_DEPTH)
    corners = _ring(_HEDGE_PANELS, wall_radius)
    around = np.linspace(0, 1, len(corners))
    tree_tops = np.abs(np.sin(np.pi * rng.integers(*_TREE_TOPS) * around))
    heights = radius * rng.uniform(*_HEDGE_HEIGHT) * (0.65 + 0.35 * tree_tops)

    u = around * _HEDGE_TILES
    v = heights * _HEDGE_TILES / (2 * np.pi * wall_radius)
    panels = []
    for left in range(_HEDGE_PANELS):
        right = left + 1
        uv = np.array([[u[left], 0], [u[right], 0], [u[right], v[right]], [u[left], v[left]]])
        panels.append(_panel(corners[[left, right]], heights[[left, right]], uv))
    wall = Body(joined(panels), Material(paint_foliage(green, rng)))

    # The leaves are densest near the top, where they break the wall's outline against the sky.
    places = rng.random(_HEDGE_LEAVES)
    feet = np.column_stack([np.interp(places, around, axis) for axis in corners.T])
    feet *= rng.uniform(radius / wall_radius, 1, (_HEDGE_LEAVES, 1))
    feet[:, 2] = np.interp(places, around, heights) * rng.triangular(0, 1, 1.15, _HEDGE_LEAVES)
    directions = unit(rng.normal(size=feet.shape))
    leaves = grow_leaves(DIAMOND, feet, directions, _HEDGE_LEAF_LENGTH * radius, rng)
    return [wall, *leaves.bodies(green, rng)]


def _ring(sides: int, radius: float) -> Array:
    """A polygon's corners (sides + 1, 3) on the floor, from left to right as seen from inside."""
    angles = -(np.arange(sides + 1) + 0.5) * 2 * np.pi / sides
    return radius * np.column_stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)])


def _panel(feet: Array, heights: Array, uv: Array) -> Mesh:
    """An upright quad on two feet (2, 3). `uv` (4, 2) runs anticlockwise from the bottom left."""
    tops = feet + np.outer(heights, [0, 0, 1])
    faces = np.array([[0, 1, 2], [0, 2, 3]])
    return Mesh(np.vstack([feet, tops[::-1]]), faces, uv[faces])
