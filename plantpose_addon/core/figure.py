"""Things to show before a photo, as plain data in the camera's frame."""

from dataclasses import dataclass, field

import numpy as np

from .arrays import Array
from .mesh import Mesh


@dataclass(frozen=True, eq=False)
class Figure:
    """A surface or, with no faces, lines or points. `heat` (N,) colours it, from 0 to 1.

    `item` says which of its frame's objects or estimates it is.
    """

    name: str
    mesh: Mesh
    T: Array
    colour: tuple[int, int, int]
    edges: Array = field(default_factory=lambda: np.zeros((0, 2), int))
    heat: Array | None = None
    item: int = -1


def wires(name: str, points: Array, edges: Array, T: Array, colour: tuple[int, int, int]) -> Figure:
    return Figure(name, Mesh(points, np.zeros((0, 3), int)), T, colour, edges)


def grid_edges(size: tuple[int, int, int]) -> Array:
    """The lines of a lattice whose points are numbered with x fastest."""
    numbers = np.arange(np.prod(size)).reshape(size[::-1])
    runs = [np.moveaxis(numbers, axis, 0) for axis in range(3)]
    return np.concatenate([np.column_stack([run[:-1].ravel(), run[1:].ravel()]) for run in runs])
