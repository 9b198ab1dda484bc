"""The meshes of plants: curved shoots, and leaves by the thousand."""

from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array
from ..geometry.mesh import Mesh, tube, tube_coordinates, wrapped_uv
from ..geometry.transforms import unit
from ..texture.backgrounds import paint_leaf
from .props import UP
from .scene_spec import Body, Material

_SHOOT_POINTS = 9
_SHOOT_SIDES = 6
_SHOOT_WOBBLE = 0.12
# A shoot's tip is this share as thick as its base.
_TIP_THICKNESS = 0.5

# A blade's outline has rows of (along, half width), as shares of its length and of its width. It
# begins with the leaf's own stalk.
OVAL = np.array([[0, 0.02], [0.18, 0.02], [0.3, 0.36], [0.52, 0.5], [0.78, 0.36], [1, 0.01]])
TOOTHED = np.array(
    [
        [0, 0.02],
        [0.1, 0.03],
        [0.22, 0.44],
        [0.3, 0.32],
        [0.44, 0.52],
        [0.5, 0.36],
        [0.66, 0.42],
        [0.7, 0.26],
        [0.84, 0.22],
        [1, 0.01],
    ]
)
DIAMOND = np.array([[0, 0.01], [0.45, 0.5], [1, 0.01]])

_WIDTH_PER_LENGTH = (0.42, 0.62)
_FOLD = (0.05, 0.6)
_DROOP = (-0.1, 0.45)
# How far a blade's face strays from looking up.
_FACING_SIGMA = 0.7
# The leaves of one plant have textures of these brightnesses.
_LEAF_SHADES = (0.8, 1.0, 1.2)
_LEAF_ROUGHNESS = 0.42


@dataclass(frozen=True, eq=False)
class Leaves:
    """Blades of one outline. `points` (N, rows, 3, 3) are each row's left, midrib and right."""

    outline: Array
    points: Array

    def where(self, kept: Array) -> "Leaves":
        return replace(self, points=self.points[kept])

    def mesh(self) -> Mesh:
        """All blades as open sheets. Each begins with the three vertices at its foot."""
        count, rows = self.points.shape[:2]
        grid = np.arange(rows * 3).reshape(rows, 3)
        lower = np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:]], axis=-1)
        upper = np.stack([grid[:-1, :-1], grid[1:, 1:], grid[1:, :-1]], axis=-1)
        faces = np.concatenate([lower, upper]).reshape(-1, 3)
        # A leaf's texture has a midrib a quarter of the way up.
        along, half_width = self.outline.T
        v = 0.25 + np.outer(half_width, [-0.5, 0, 0.5])
        uv = np.column_stack([along.repeat(3), v.ravel()])[faces]
        all_faces = faces + grid.size * np.arange(count)[:, None, None]
        return Mesh(
            self.points.reshape(-1, 3), all_faces.reshape(-1, 3), np.tile(uv, (count, 1, 1))
        )

    def bodies(self, green: Array, rng: np.random.Generator) -> list[Body]:
        """The blades as a few bodies, in lighter and darker shades of a colour."""
        shade_of_leaf = rng.integers(len(_LEAF_SHADES), size=len(self.points))
        bodies = []
        for index in np.unique(shade_of_leaf):
            material = Material(paint_leaf(rng, green * _LEAF_SHADES[index]), _LEAF_ROUGHNESS)
            bodies.append(Body(self.where(shade_of_leaf == index).mesh(), material))
        return bodies


def grow_leaves(
    outline: Array, feet: Array, directions: Array, length: float, rng: np.random.Generator
) -> Leaves:
    """Folded, drooping blades of about this length, from feet (N, 3) along directions (N, 3)."""
    count = len(feet)
    forwards = unit(directions)
    sideways = unit(np.cross(forwards, UP + rng.normal(0, _FACING_SIGMA, (count, 3))))
    axes = np.stack([forwards, sideways, np.cross(sideways, forwards)], axis=1)

    def per_leaf(limits: tuple[float, float]) -> Array:
        return rng.uniform(*limits, (count, 1, 1))

    along = outline[:, :1]
    across = outline[:, 1:] * (-1, 0, 1) * per_leaf(_WIDTH_PER_LENGTH)
    lift = per_leaf(_FOLD) * np.abs(across) - per_leaf(_DROOP) * along**2
    local = np.stack(np.broadcast_arrays(along, across, lift), axis=-1)
    local *= length * per_leaf((0.65, 1.25))[..., None]
    return Leaves(outline, feet[:, None, None] + local @ axes[:, None])


def shoot_path(
    start: Array, heading: Array, length: float, sag: float, rng: np.random.Generator
) -> Array:
    """Points (N, 3) along a crooked shoot, whose slope falls by about `sag` from foot to tip."""
    steps = _SHOOT_POINTS - 1
    headings = unit(heading) - np.outer(np.linspace(0, sag, steps), UP)
    headings = unit(headings + rng.normal(0, _SHOOT_WOBBLE, (steps, 3)))
    return np.vstack([start, start + np.cumsum(headings, axis=0) * length / steps])


def points_along(path: Array, shares: Array) -> Array:
    """The points (M, 3) at shares (M,) of the way along a path (N, 3)."""
    stops = np.linspace(0, 1, len(path))
    return np.column_stack([np.interp(shares, stops, axis) for axis in path.T])


def shoot_mesh(path: Array, radius: float) -> Mesh:
    """A tapering tube along a path (N, 3)."""
    tangents = unit(np.gradient(path, axis=0))
    least_followed_axis = np.eye(3)[np.abs(tangents).max(axis=0).argmin()]
    normals = unit(np.cross(tangents, least_followed_axis))
    binormals = np.cross(tangents, normals)
    angles = np.arange(_SHOOT_SIDES)[:, None] * 2 * np.pi / _SHOOT_SIDES
    outwards = normals[:, None] * np.cos(angles) + binormals[:, None] * np.sin(angles)
    radii = radius * np.linspace(1, _TIP_THICKNESS, len(path))
    mesh = tube(path[:, None] + radii[:, None, None] * outwards, path[0], path[-1])
    coordinates = tube_coordinates(np.linspace(0, 1, len(path)), _SHOOT_SIDES)
    return replace(mesh, uv=wrapped_uv(coordinates, mesh.faces))
