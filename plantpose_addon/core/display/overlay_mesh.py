"""Things to show before a photo, as plain data in the camera's frame."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..geometry.mesh import Mesh
from ..geometry.transforms import invert, unit

_OUTLINE_FACES = 30_000


@dataclass(frozen=True, eq=False)
class OverlayMesh:
    """`heat` (N,) colours it, from 0 to 1. `item` says which of its frame's objects it is."""

    name: str
    mesh: Mesh
    T: Array
    colour: tuple[int, int, int]
    opacity: float = 0.55
    heat: Array | None = None
    item: int = -1


def wires(
    name: str,
    points: Array,
    edges: Array,
    T: Array,
    colour: tuple[int, int, int],
    radius: float = 0.0007,
) -> OverlayMesh:
    """Lines as thin three-sided rods, since the viewport draws bare edges in black."""
    ends = points[edges]
    along = unit(ends[:, 1] - ends[:, 0])
    side = unit(np.cross(along, (0.53, 0.62, 0.58)))
    turns = np.arange(3)[:, None] * 2 * np.pi / 3
    ring = radius * (np.cos(turns) * side[:, None] + np.sin(turns) * np.cross(along, side)[:, None])
    rod = np.array([[0, 1, 4], [0, 4, 3], [1, 2, 5], [1, 5, 4], [2, 0, 3], [2, 3, 5]])
    faces = rod + 6 * np.arange(len(edges))[:, None, None]
    return OverlayMesh(
        name,
        Mesh((ends[:, :, None] + ring[:, None]).reshape(-1, 3), faces.reshape(-1, 3)),
        T,
        colour,
        1.0,
    )


def outline(figure: OverlayMesh) -> OverlayMesh:
    """Its rim as the photo's camera sees it. Translucent fills that overlap blend to grey."""
    mesh = figure.mesh if len(figure.mesh.faces) < _OUTLINE_FACES else figure.mesh.decimated(100)
    edges, faces = mesh.shared_edges()
    sight = mesh.vertices[mesh.faces[:, 0]] - invert(figure.T)[:3, 3]
    facing = (np.einsum("fd,fd->f", mesh.face_vectors(), sight) < 0)[faces]
    rim = edges[facing[:, 0] != facing[:, 1]]
    radius = 0.0018 * float(np.linalg.norm(figure.T[:3, 3]))
    return wires(f"{figure.name} Outline", mesh.vertices, rim, figure.T, figure.colour, radius)


def grid_edges(size: tuple[int, int, int]) -> Array:
    """The lines of a lattice whose points are numbered with x fastest."""
    numbers = np.arange(np.prod(size)).reshape(size[::-1])
    runs = [np.moveaxis(numbers, axis, 0) for axis in range(3)]
    return np.concatenate([np.column_stack([run[:-1].ravel(), run[1:].ravel()]) for run in runs])
