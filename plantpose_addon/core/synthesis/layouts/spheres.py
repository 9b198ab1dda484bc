"""Spheres around fruit, for keeping things apart. A set of them is (N, 4): x, y, z, radius."""

import numpy as np
from scipy.spatial.distance import cdist

from ...arrays import Array
from ...geometry.transforms import transform
from ..scene_spec import Body

# A fruit that is less than this many times as long as it is thick takes one sphere.
_ROUND_ELONGATION = 1.5
_SPHERES_PER_ELONGATION = 6
_MAX_SPHERES = 40


def enclosing_spheres(body: Body) -> Array:
    """Spheres in a fruit's frame that hold all its vertices, from the blossom end to the stem."""
    assert body.fruit is not None
    elongation = body.mesh.extent.max() / body.mesh.extent.min()
    count = 1
    if elongation >= _ROUND_ELONGATION:
        count = int(min(_SPHERES_PER_ELONGATION * elongation, _MAX_SPHERES))
    along = body.fruit.category.skin_coordinates[:, 0]
    slice_of_vertex = (along * count).astype(int).clip(0, count - 1)
    spheres = []
    for index in np.unique(slice_of_vertex):
        points = body.mesh.vertices[slice_of_vertex == index]
        centre = (points.min(axis=0) + points.max(axis=0)) / 2
        spheres.append([*centre, np.linalg.norm(points - centre, axis=1).max()])
    return np.array(spheres)


def spheres_at(points: Array, radius: float) -> Array:
    """Spheres of one radius around points (N, 3)."""
    return np.column_stack([points, np.full(len(points), radius)])


def moved_spheres(T: Array, spheres: Array) -> Array:
    return np.column_stack([transform(T, spheres[:, :3]), spheres[:, 3]])


def touching(spheres: Array, others: Array) -> Array:
    """Whether each of the spheres (N,) reaches into any of the others."""
    distances = cdist(spheres[:, :3], others[:, :3])
    return (distances < spheres[:, 3:] + others[:, 3]).any(axis=1)
