"""The meshes of all that is not fruit: distractors, containers, leaves and the room.

Most are solids of revolution. A profile (N, 2) has rows of (height, radius), as shares of the
solid's size. Sizes are (x, y, z) in metres.
"""

from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..geometry.mesh import Mesh, tube, tube_coordinates, wrapped_uv
from ..geometry.transforms import from_Rt, rotation_between

Extent = tuple[float, float, float]

UP = np.array([0.0, 0, 1])

_BALL_ARC = np.linspace(0.15, np.pi - 0.15, 12)
_BALL = np.column_stack([(1 - np.cos(_BALL_ARC)) / 2, np.sin(_BALL_ARC)])
_STRAIGHT = np.array([[0.0, 1], [1, 1]])
_BOTTLE = np.array([[0, 0.9], [0.03, 1], [0.6, 1], [0.72, 0.8], [0.8, 0.4], [1, 0.38]])
_CUP = np.array([[0, 0.7], [1, 1]])
_PUNNET = np.array([[0, 0.82], [1, 1]])
_BOWL = np.array([[0, 0.45], [0.12, 0.65], [0.35, 0.82], [0.65, 0.94], [1, 1]])

_BOX_SIDES = 4
_ROUND_SIDES = 20

# Each container's profile and number of sides.
_CONTAINERS = {
    "bin": (_STRAIGHT, _BOX_SIDES),
    "punnet": (_PUNNET, _BOX_SIDES),
    "bowl": (_BOWL, _ROUND_SIDES),
}
# The thickness of a container's wall, as a share of its length.
_WALL_THICKNESS = 0.015

# The two axes that span a face whose normal is X, Y or Z.
_IN_PLANE_AXES = np.array([[1, 2], [0, 2], [0, 1]])


def lathe(profile: Array, size: Extent, sides: int) -> Mesh:
    """A solid of revolution about Z that stands on the origin.

    With four sides and a straight profile it is a box of that size.
    """
    rings = _rings(profile, size, sides)
    return _capped_tube(rings, start=rings[0].mean(axis=0), end=rings[-1].mean(axis=0))


def slab(size: Extent, tile: float = 1.0) -> Mesh:
    """A box that stands on the origin, and whose texture repeats every `tile` metres."""
    mesh = lathe(_STRAIGHT, size, _BOX_SIDES)
    normal_axis = np.abs(mesh.face_vectors()).argmax(axis=1)
    corners = mesh.vertices[mesh.faces]
    uv = np.take_along_axis(corners, _IN_PLANE_AXES[normal_axis][:, None], axis=2)
    return replace(mesh, uv=uv / tile)


def distractor(rng: np.random.Generator, size: float) -> Mesh:
    """A random box, tin, cup, bottle, pen or ball, about `size` metres long."""
    width, depth = rng.uniform(0.25, 0.8, 2) * size
    lying_box = (_STRAIGHT, (size, width, depth / 1.5), _BOX_SIDES)
    standing_box = (_STRAIGHT, (width, depth / 1.5, size), _BOX_SIDES)
    tin = (_STRAIGHT, (width, width, (size + depth) / 2), _ROUND_SIDES)
    cup = (_CUP, (width, width, 1.2 * width), _ROUND_SIDES)
    bottle = (_BOTTLE, (0.42 * size, 0.2 * size + depth / 4, 1.1 * size), _ROUND_SIDES)
    pen = (_STRAIGHT, (width / 4, width / 4, size), 12)
    ball = (_BALL, (width, width, (width + depth) / 2), _ROUND_SIDES)
    kinds = [lying_box, standing_box, tin, cup, bottle, pen, ball]
    profile, extent, sides = kinds[rng.integers(len(kinds))]
    return lathe(profile, extent, sides)


def container(kind: str, size: Extent) -> tuple[Mesh, list[Array]]:
    """An open `bin`, `punnet` or `bowl` of this inner size, which stands on the origin.

    It comes with its colliders: one for each facet of its wall, and one for its floor.
    """
    profile, sides = _CONTAINERS[kind]
    length, width, height = size
    wall = _WALL_THICKNESS * length
    inner = _rings(profile, size, sides) + np.array([0, 0, wall])
    outer = _rings(profile, (length + 2 * wall, width + 2 * wall, height + wall), sides)
    # The surface runs up the outside and down the inside.
    rings = np.concatenate([outer, inner[::-1]])
    mesh = _capped_tube(rings, start=np.zeros(3), end=inner[0].mean(axis=0))

    shell = np.stack([inner, outer], axis=2)  # (rings, sides, 2, 3)
    colliders = []
    for ring in range(len(profile) - 1):
        for side in range(sides):
            facet = shell[ring : ring + 2, [side - 1, side]]
            colliders.append(facet.reshape(-1, 3))
    floor = shell[0]
    colliders.append(floor.reshape(-1, 3))
    return mesh, colliders


def rod(start: Array, end: Array, radius: float) -> Mesh:
    """A cylinder between two points."""
    length = float(np.linalg.norm(end - start))
    mesh = lathe(_STRAIGHT, (2 * radius, 2 * radius, length), sides=8)
    return mesh.moved(from_Rt(rotation_between(UP, end - start), start))


def capsule(radius: float, half_length: float, rounded: bool) -> Mesh:
    """A cylinder along Z and centred on the origin, with round ends or flat ones."""
    arc = np.linspace(0.2, np.pi / 2, 5) if rounded else np.array([np.pi / 2])
    lower_end = np.column_stack([-half_length - radius * np.cos(arc), np.sin(arc)])
    upper_end = lower_end[::-1] * (-1, 1)
    # The profile's heights are in metres already.
    return lathe(np.vstack([lower_end, upper_end]), (2 * radius, 2 * radius, 1), sides=16)


def leaf(rng: np.random.Generator, length: float) -> Mesh:
    """A thin, curled blade along Z and centred on the origin."""
    along = np.linspace(0.03, 0.97, 8)
    profile = np.column_stack([along, np.sin(np.pi * along**0.8)])
    width = rng.uniform(0.35, 0.6) * length
    thickness = 0.004 * length
    mesh = lathe(profile, (width, thickness, length), sides=8)

    x, y, z = (mesh.vertices - (0, 0, length / 2)).T
    fold = rng.uniform(0.1, 0.5) * np.abs(x)
    bend = rng.uniform(-0.8, 0.8) * z * z / length
    curl = fold + bend
    return mesh.with_vertices(np.column_stack([x, y + curl, z]))


def _rings(profile: Array, size: Extent, sides: int) -> Array:
    """The vertices (N, sides, 3) of a polygon for each row of a profile."""
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    # The polygon's sides, and not its corners, are at the radius 0.5.
    polygon = np.column_stack([np.cos(angles), np.sin(angles)]) / np.cos(np.pi / sides) / 2
    heights = profile[:, 0, None, None]
    radii = profile[:, 1, None, None]
    xy = radii * polygon * size[:2]
    z = np.broadcast_to(heights * size[2], (len(profile), sides, 1))
    return np.concatenate([xy, z], axis=2)


def _capped_tube(rings: Array, start: Array, end: Array) -> Mesh:
    """The closed mesh through rings (N, sides, 3) and two end points, with a texture around it."""
    ring_count, sides, _ = rings.shape
    mesh = tube(rings, start, end)
    along = np.linspace(0.1, 0.9, ring_count)
    return replace(mesh, uv=wrapped_uv(tube_coordinates(along, sides), mesh.faces))
