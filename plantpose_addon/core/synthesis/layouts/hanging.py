"""Fruit that hang among leaves.

Lengths here are multiples of the largest fruit's diameter, unless they say otherwise.
"""

import numpy as np

from ...arrays import Array
from ...geometry.mesh import Mesh, joined
from ...geometry.transforms import from_Rt, random_rotation, rotation_about, rotation_between
from ...texture.backgrounds import paint_leaf
from .. import props
from ..props import UP
from ..scene_spec import Body, Material
from .stems import stem_position, wooden_body
from .table import EMPTY_SCENE_LENGTH

# The lowest row of fruit is two diameters above this height in metres.
_GROUND_CLEARANCE = 0.6
# Each fruit has its own cell of a dynamic upright grid, so that none touch.
_CELL_SIZE = 1.4
_CELL_JITTER = 0.15
_TILT_SIGMA = 0.25

_STALK_LENGTH = 0.15
_STALK_RADIUS = 0.015
_STALK_TILT_SIGMA = 0.15
_TWIG_HALF_LENGTH = 0.6
_TWIG_RADIUS = 0.03

# How far the foliage reaches beyond the grid's width, plane and height.
_FOLIAGE_MARGIN = (2, 3, 1.2)
_LEAF_TEXTURES = 3
_LEAF_ROUGHNESS = 0.45
# Leaves grow with the square root of the fruit's diameter, relative to this one in metres.
_REFERENCE_DIAMETER = 0.08
# A leaf's centre keeps this share of its length plus the diameter from each fruit's centre.
_LEAF_CLEARANCE = 0.52


def hanging(fruit: list[Body], rng: np.random.Generator) -> tuple[list[Body], Array]:
    """Nothing falls. Each fruit hangs from a twig, clear of the others and of the leaves."""
    diameter = max((body.mesh.diameter() for body in fruit), default=EMPTY_SCENE_LENGTH)
    grid = _Grid(len(fruit), diameter)
    cells = rng.permutation(grid.side**2)[: len(fruit)]

    bodies = []
    centres = []
    twigs = []
    for body, cell in zip(fruit, cells, strict=True):
        centre = grid.random_point_in(int(cell), rng)
        hung = _hung_at(body, centre, rng)
        twigs += _stalk_and_twig(stem_position(hung), diameter, rng)
        bodies.append(hung)
        centres.append(centre)
    if twigs:
        bodies.append(wooden_body(twigs, rng))

    for _ in range(_LEAF_TEXTURES):
        leaves = _leaves(grid, centres, rng)
        if leaves:
            bodies.append(Body(joined(leaves), Material(paint_leaf(rng), _LEAF_ROUGHNESS)))
    return bodies, np.array([grid.centre - grid.foliage_reach, grid.centre + grid.foliage_reach])


class _Grid:
    """A square of cells in the XZ plane, about half of which get a fruit. It is in metres."""

    def __init__(self, fruit_count: int, diameter: float) -> None:
        self.diameter = diameter
        self.side = int(np.ceil(np.sqrt(2 * fruit_count + 1)))
        self.bottom = _GROUND_CLEARANCE + 2 * diameter
        half_cell = _CELL_SIZE / 2
        self.centre = UP * (self.bottom + half_cell * (self.side - 1) * diameter)
        half_size = np.array([half_cell * self.side, 0, half_cell * self.side])
        self.foliage_reach = (half_size + _FOLIAGE_MARGIN) * diameter

    def random_point_in(self, cell: int, rng: np.random.Generator) -> Array:
        column, row = divmod(cell, self.side)
        off_plane = rng.uniform(-1, 1)
        in_cells = np.array([column - (self.side - 1) / 2, off_plane, row])
        jitter = rng.uniform(-_CELL_JITTER, _CELL_JITTER, 3) * self.diameter
        return in_cells * _CELL_SIZE * self.diameter + (jitter + self.bottom * UP)


def _hung_at(body: Body, centre: Array, rng: np.random.Generator) -> Body:
    """A fruit with its stem roughly up, and the centre of its bounding box at a point."""
    assert body.fruit is not None
    R_tilt = rotation_about(rng.normal(0, _TILT_SIGMA, 3))
    R_spin = rotation_about(UP * rng.uniform(0, 2 * np.pi))
    R_upright = rotation_between(body.fruit.category.axis, UP)
    T_centred = from_Rt(t=-body.mesh.bounds.mean(axis=0))
    return body.placed(from_Rt(R_tilt @ R_spin @ R_upright, centre) @ T_centred)


def _stalk_and_twig(stem: Array, diameter: float, rng: np.random.Generator) -> list[Mesh]:
    """A stalk that rises from a fruit's stem, and the level twig that it hangs from."""
    stalk_direction = UP + rng.normal(0, _STALK_TILT_SIGMA, 3)
    joint = stem + stalk_direction * _STALK_LENGTH * diameter
    half_twig = np.append(rng.normal(size=2), 0)
    half_twig *= _TWIG_HALF_LENGTH * diameter / np.linalg.norm(half_twig)
    stalk = props.rod(stem, joint, _STALK_RADIUS * diameter)
    twig = props.rod(joint - half_twig, joint + half_twig, _TWIG_RADIUS * diameter)
    return [stalk, twig]


def _leaves(grid: _Grid, fruit_centres: list[Array], rng: np.random.Generator) -> list[Mesh]:
    """Random leaves around the grid, without those that would touch a fruit."""
    count = int(rng.integers(20, 50)) * grid.side // 2
    leaves = []
    for _ in range(count):
        length = rng.uniform(0.06, 0.11) * (grid.diameter / _REFERENCE_DIAMETER) ** 0.5
        position = grid.centre + rng.uniform(-grid.foliage_reach, grid.foliage_reach)
        clearance = _LEAF_CLEARANCE * (grid.diameter + length)
        if all(np.linalg.norm(position - centre) > clearance for centre in fruit_centres):
            leaf = props.leaf(rng, length)
            leaves.append(leaf.moved(from_Rt(random_rotation(rng), position)))
    return leaves
