"""The coordinates that networks learn for the points of a fruit's surface.

Each takes `T_fruit_facing` (4, 4), which is `facing_rotation` or the identity, and is measured
along the axes of that frame.
"""

import numpy as np

from ..arrays import Array
from ..geometry.mesh import Mesh
from ..geometry.transforms import invert, transform
from .category import Category


def nocs_coordinates(shape: Mesh, T_fruit_facing: Array) -> Array:
    """Each vertex (N, 3) in NOCS, where the shape's box has a diagonal of 1 around (½, ½, ½)."""
    vertices = transform(invert(T_fruit_facing), shape.vertices)
    return (vertices - shape.bounds.mean(axis=0)) / np.linalg.norm(shape.extent) + 0.5


def base_coordinates(category: Category, T_fruit_facing: Array) -> Array:
    """Each vertex (N, 3) of the base mesh, from 0 to 1 along each side of that mesh's box."""
    vertices = transform(invert(T_fruit_facing), category.mesh.vertices)
    return vertices / category.mesh.extent + 0.5
