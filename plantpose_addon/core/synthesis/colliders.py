"""Small convex stand-ins for a mesh, so that physics is both quick and true to its hollows."""

import numpy as np
from scipy.spatial import ConvexHull

from ..arrays import Array
from ..geometry.mesh import Mesh
from ..geometry.transforms import principal_axes

_SLICES = 6
_FINE_FACES = 100_000


def convex_pieces(mesh: Mesh) -> list[Array]:
    """Point sets whose hulls make up the mesh: one if it is nearly convex, else slices of it."""
    if len(mesh.faces) > _FINE_FACES:
        mesh = mesh.decimated(100)
    whole = _extremes(mesh.vertices, 320)
    along = mesh.vertices[mesh.faces].mean(axis=1) @ principal_axes(whole)[0]
    slot = ((along - along.min()) / np.ptp(along) * _SLICES).astype(int).clip(0, _SLICES - 1)
    if mesh.volume() > 0.9 * _volume(whole):
        return [whole]
    slices = [mesh.vertices[np.unique(mesh.faces[slot == index])] for index in np.unique(slot)]
    pieces = [_extremes(points, 160) for points in slices]
    if min(map(len, pieces)) < 4 or sum(map(_volume, pieces)) > 0.95 * _volume(whole):
        return [whole]
    return pieces


def shrunk(points: Array, margin: float) -> Array:
    """A convex piece made smaller on all sides, so that with a collision margin it is as before."""
    R = principal_axes(points)
    turned = points @ R.T
    middle, extent = (turned.min(axis=0) + turned.max(axis=0)) / 2, np.ptp(turned, axis=0)
    return (middle + (turned - middle) * (1 - 2 * margin / extent.clip(2.5 * margin))) @ R


def _volume(points: Array) -> float:
    return float(ConvexHull(points, qhull_options="QJ").volume)


def _extremes(points: Array, count: int) -> Array:
    """The points that lie farthest in `count` directions."""
    z = 1 - (2 * np.arange(count) + 1) / count
    turn = np.arange(count) * np.pi * (3 - np.sqrt(5))
    directions = np.stack([np.sqrt(1 - z * z) * np.cos(turn), np.sqrt(1 - z * z) * np.sin(turn), z])
    # Seen in a frame where the points are round, so that long flanks get their share.
    turned = points @ principal_axes(points).T
    rounded = turned / np.ptp(turned, axis=0).clip(1e-9) ** 0.75
    return points[np.unique((directions.T @ rounded.T).argmax(axis=1))]
