"""The shapes of all that is not fruit: distractors, containers, leaves and the room."""

from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..geometry.mesh import Mesh, tube, tube_coordinates, wrapped_uv
from ..geometry.transforms import from_Rt, rotation_between

_ARC = np.linspace(0.15, np.pi - 0.15, 12)
_BALL = np.column_stack([(1 - np.cos(_ARC)) / 2, np.sin(_ARC)])
_STRAIGHT = np.array([[0.0, 1], [1, 1]])
_BOTTLE = np.array([[0, 0.9], [0.03, 1], [0.6, 1], [0.72, 0.8], [0.8, 0.4], [1, 0.38]])
_CUP = np.array([[0, 0.7], [1, 1]])


def lathe(profile: Array, size: tuple[float, float, float], sides: int) -> Mesh:
    """A solid on the origin from rows of (height, radius), both as shares of `size`.

    With four sides and a straight profile it is a box of that size.
    """
    rings = _rings(profile, size, sides)
    mesh = tube(rings, rings[0].mean(axis=0), rings[-1].mean(axis=0))
    along = np.linspace(0.1, 0.9, len(profile))
    return replace(mesh, uv=wrapped_uv(tube_coordinates(along, sides), mesh.faces))


def slab(size: tuple[float, float, float], tile: float = 1.0) -> Mesh:
    """A box on the origin whose texture repeats every `tile` metres."""
    mesh = lathe(_STRAIGHT, size, 4)
    facing = np.abs(mesh.face_vectors()).argmax(axis=1)
    in_plane = np.array([[1, 2], [0, 2], [0, 1]])[facing]
    uv = np.take_along_axis(mesh.vertices[mesh.faces], in_plane[:, None], axis=2)
    return replace(mesh, uv=uv / tile)


def distractor(rng: np.random.Generator, size: float) -> Mesh:
    """A box, tin, cup, bottle, pen or ball about `size` long."""
    a, b = rng.uniform(0.25, 0.8, 2) * size
    profile, extent, sides = [
        (_STRAIGHT, (size, a, b / 1.5), 4),
        (_STRAIGHT, (a, b / 1.5, size), 4),
        (_STRAIGHT, (a, a, (size + b) / 2), 20),
        (_CUP, (a, a, 1.2 * a), 20),
        (_BOTTLE, (0.42 * size, 0.2 * size + b / 4, 1.1 * size), 20),
        (_STRAIGHT, (a / 4, a / 4, size), 12),
        (_BALL, (a, a, (a + b) / 2), 20),
    ][rng.integers(7)]
    return lathe(profile, extent, sides)


def container(kind: str, size: tuple[float, float, float]) -> tuple[Mesh, list[Array]]:
    """An open `bin`, `punnet` or `bowl` of this inner size, and convex pieces that keep it hollow.

    It stands on the origin.
    """
    profile, sides = {
        "bin": (_STRAIGHT, 4),
        "punnet": (np.array([[0, 0.82], [1, 1]]), 4),
        "bowl": (np.array([[0, 0.45], [0.12, 0.65], [0.35, 0.82], [0.65, 0.94], [1, 1]]), 20),
    }[kind]
    wall = 0.015 * size[0]
    inner = _rings(profile, size, sides) + np.array([0, 0, wall])
    outer = _rings(profile, (size[0] + 2 * wall, size[1] + 2 * wall, size[2] + wall), sides)
    mesh = tube(np.concatenate([outer, inner[::-1]]), np.zeros(3), inner[0].mean(axis=0))
    along = np.linspace(0.1, 0.9, 2 * len(profile))
    mesh = replace(mesh, uv=wrapped_uv(tube_coordinates(along, sides), mesh.faces))
    shell = np.stack([inner, outer], axis=2)
    pieces = [
        shell[ring : ring + 2, [side - 1, side]].reshape(-1, 3)
        for ring in range(len(profile) - 1)
        for side in range(sides)
    ]
    return mesh, [*pieces, shell[0].reshape(-1, 3)]


def rod(start: Array, end: Array, radius: float) -> Mesh:
    mesh = lathe(_STRAIGHT, (2 * radius, 2 * radius, float(np.linalg.norm(end - start))), 8)
    return mesh.moved(from_Rt(rotation_between(np.array([0.0, 0, 1]), end - start), start))


def capsule(radius: float, half_length: float, rounded: bool) -> Mesh:
    """A cylinder along Z and centred on the origin, with round ends or flat ones."""
    arc = np.linspace(0.2, np.pi / 2, 5) if rounded else np.array([np.pi / 2])
    end = np.column_stack([-half_length - radius * np.cos(arc), np.sin(arc)])
    return lathe(np.vstack([end, end[::-1] * (-1, 1)]), (2 * radius, 2 * radius, 1), 16)


def leaf(rng: np.random.Generator, length: float) -> Mesh:
    """A thin, curled blade centred on the origin."""
    along = np.linspace(0.03, 0.97, 8)
    profile = np.column_stack([along, np.sin(np.pi * along**0.8)])
    mesh = lathe(profile, (rng.uniform(0.35, 0.6) * length, 0.004 * length, length), 8)
    x, y, z = (mesh.vertices - (0, 0, length / 2)).T
    curl = rng.uniform(0.1, 0.5) * np.abs(x) + rng.uniform(-0.8, 0.8) * z * z / length
    return mesh.with_vertices(np.column_stack([x, y + curl, z]))


def _rings(profile: Array, size: tuple[float, float, float], sides: int) -> Array:
    around = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    outline = np.column_stack([np.cos(around), np.sin(around)]) / np.cos(np.pi / sides) / 2
    xy = profile[:, 1, None, None] * outline * size[:2]
    z = np.broadcast_to(profile[:, 0, None, None] * size[2], (len(profile), sides, 1))
    return np.concatenate([xy, z], axis=2)
