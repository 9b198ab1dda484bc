"""Convex decomposition of meshes, so that physics is quick and still respects their hollows."""

import numpy as np
from scipy.spatial import ConvexHull

from ..arrays import Array
from ..geometry.mesh import Mesh
from ..geometry.transforms import principal_axes

# A mesh with more faces than this is first decimated to that resolution.
_MAX_FACES = 100_000
_DECIMATION_RESOLUTION = 100

_SLICE_COUNT = 6
# A hull has at most one vertex for each of this many directions.
_HULL_DIRECTIONS = 320
_SLICE_DIRECTIONS = 160
_MIN_HULL_VERTICES = 4

# Slicing gains nothing where the mesh, or its slices' hulls, fill this share of its own hull.
_NEARLY_CONVEX = 0.9
_MAX_SLICED_VOLUME = 0.95

# An extent is scaled towards 1 by this power before the support points are found.
_ROUNDING_POWER = 0.75
# A piece thinner than this many margins shrinks as if it were this thick, and so keeps a volume.
_MIN_EXTENT_IN_MARGINS = 2.5


def convex_pieces(mesh: Mesh) -> list[Array]:
    """Point sets (N, 3) whose convex hulls together approximate a mesh.

    A nearly convex mesh gives one set. Any other is sliced across its longest axis.
    """
    if len(mesh.faces) > _MAX_FACES:
        mesh = mesh.decimated(_DECIMATION_RESOLUTION)
    hull = _support_points(mesh.vertices, _HULL_DIRECTIONS)
    hull_volume = _hull_volume(hull)
    if mesh.volume() > _NEARLY_CONVEX * hull_volume:
        return [hull]

    slices = _slices(mesh, axis=principal_axes(hull)[0])
    pieces = [_support_points(vertices, _SLICE_DIRECTIONS) for vertices in slices]
    if any(len(piece) < _MIN_HULL_VERTICES for piece in pieces):
        return [hull]
    if sum(_hull_volume(piece) for piece in pieces) > _MAX_SLICED_VOLUME * hull_volume:
        return [hull]
    return pieces


def shrunk(points: Array, margin: float) -> Array:
    """A convex piece (N, 3) made smaller on all sides, by what a collision margin will add."""
    R = principal_axes(points)
    aligned = points @ R.T
    centre = (aligned.min(axis=0) + aligned.max(axis=0)) / 2
    extent = np.ptp(aligned, axis=0).clip(_MIN_EXTENT_IN_MARGINS * margin)
    scale = 1 - 2 * margin / extent
    return (centre + (aligned - centre) * scale) @ R


def _slices(mesh: Mesh, axis: Array) -> list[Array]:
    """The vertices of the faces in each of several equally thick slices across an axis."""
    along = mesh.vertices[mesh.faces].mean(axis=1) @ axis
    share = (along - along.min()) / np.ptp(along)
    slice_of_face = (share * _SLICE_COUNT).astype(int).clip(0, _SLICE_COUNT - 1)
    slices = []
    for index in np.unique(slice_of_face):
        faces = mesh.faces[slice_of_face == index]
        slices.append(mesh.vertices[np.unique(faces)])
    return slices


def _hull_volume(points: Array) -> float:
    # "QJ" jitters the points, so that Qhull accepts a flat set.
    return float(ConvexHull(points, qhull_options="QJ").volume)


def _support_points(points: Array, direction_count: int) -> Array:
    """Those of the points (N, 3) that lie farthest in any of several directions."""
    # The points are made rounder first, so that their long sides get their share of directions.
    aligned = points @ principal_axes(points).T
    rounded = aligned / np.ptp(aligned, axis=0).clip(1e-9) ** _ROUNDING_POWER
    farthest = (_fibonacci_sphere(direction_count) @ rounded.T).argmax(axis=1)
    return points[np.unique(farthest)]


def _fibonacci_sphere(count: int) -> Array:
    """Unit vectors (count, 3) that are evenly spaced over the sphere."""
    z = 1 - (2 * np.arange(count) + 1) / count
    azimuth = np.arange(count) * np.pi * (3 - np.sqrt(5))
    radius = np.sqrt(1 - z * z)
    return np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth), z]).T
