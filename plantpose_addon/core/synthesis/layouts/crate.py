"""A crate or shop bin that is heaped full."""

import numpy as np
from scipy.spatial import ConvexHull

from ...arrays import Array
from ...geometry.mesh import Mesh
from ...geometry.transforms import from_Rt
from ...texture.backgrounds import paint_packaging, paint_surface, random_colour
from .. import props
from ..scene_spec import Body, Material
from .heap import Group, group_mesh, heap
from .table import EMPTY_SCENE_LENGTH

_LAYERS = (1.6, 2.3)
_LENGTH_PER_WIDTH = (1.15, 1.5)
# A crate is wider than its longest content by at least this factor.
_MIN_WIDTH_PER_DIAMETER = 1.15
# In a layer, a ball takes this share of its surface's area. Long things pack more loosely, by this
# power of their elongation.
_FLOOR_PER_SURFACE = 0.4
_LOOSENESS_POWER = 0.15
# The walls of a crate in which nothing touches them are this share of its width high.
_LOW_WALL = 0.2

_WOOD_PROBABILITY = 0.25
_PRINTED_PROBABILITY = 0.3
# Black and green plastic, and cardboard.
_PLAIN_COLOURS = ((34, 34, 36), (40, 92, 56), (176, 138, 96))
_TEXTURE_PX = 128


def in_crate(bodies: list[Body], rng: np.random.Generator) -> tuple[list[Body], Array]:
    """Nothing falls. The bodies lie in about two layers in a crate, which is the last body."""
    groups = [[bodies[index]] for index in rng.permutation(len(bodies))]
    return groups_in_crate(groups, rng, layers=rng.uniform(*_LAYERS))


def groups_in_crate(
    groups: list[Group], rng: np.random.Generator, *, layers: float
) -> tuple[list[Body], Array]:
    """The same for groups of bodies that are joined."""
    size = _floor_size(groups, layers, rng)
    heaped = heap(groups, size, rng, level=False)
    height = _wall_height(heaped, size)

    length, width = size
    mesh, colliders = props.container("bin", (length, width, height))
    crate = Body(mesh, _material(rng), colliders=colliders)
    T_world_heap = from_Rt(t=props.UP * (mesh.bounds[1, 2] - height))
    bodies = [body.placed(T_world_heap @ body.T_world_body) for body in heaped]
    return [*bodies, crate], mesh.bounds


def _floor_size(groups: list[Group], layers: float, rng: np.random.Generator) -> Array:
    """The inner length and width (2,) at which the groups fill this many layers."""
    meshes = [group_mesh(group) for group in groups]
    area = sum(_floor_area(mesh) for mesh in meshes) / layers
    length_per_width = rng.uniform(*_LENGTH_PER_WIDTH)
    longest = max((mesh.diameter() for mesh in meshes), default=EMPTY_SCENE_LENGTH)
    width = max(np.sqrt(area / length_per_width), _MIN_WIDTH_PER_DIAMETER * longest)
    return np.array([length_per_width * width, width])


def _wall_height(heaped: list[Body], size: Array) -> float:
    """A height that reaches half a thickness up each body at a wall, and so holds it in."""
    heights = []
    for body in heaped:
        bounds = body.world_mesh().bounds
        half_thickness = body.mesh.extent.min() / 2
        if (np.abs(bounds[:, :2]) + half_thickness / 2 > size / 2).any():
            heights.append(bounds[0, 2] + half_thickness)
    return max(heights, default=_LOW_WALL * size[1])


def _floor_area(mesh: Mesh) -> float:
    elongation = mesh.extent.max() / mesh.extent.min()
    return _FLOOR_PER_SURFACE * ConvexHull(mesh.vertices).area * elongation**_LOOSENESS_POWER


def _material(rng: np.random.Generator) -> Material:
    draw = rng.random()
    if draw < _WOOD_PROBABILITY:
        texture = paint_surface("wood", rng, _TEXTURE_PX)
    elif draw < _WOOD_PROBABILITY + _PRINTED_PROBABILITY:
        texture = paint_packaging(rng, random_colour(rng), _TEXTURE_PX)
    else:
        texture = np.full((2, 2, 3), rng.choice(_PLAIN_COLOURS), np.uint8)
    return Material(texture, roughness=rng.uniform(0.35, 0.8))
