"""A scanline rasteriser in NumPy, which samples at pixel centres."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from .camera import Camera
from .mesh import Mesh

NEAR = 1e-3


@dataclass(frozen=True, eq=False)
class Raster:
    """The window of a picture that a mesh covers, with its top left pixel at (x, y).

    `depth` is Z, infinite off the mesh. `face` is the nearest triangle's index, -1 off the mesh.
    """

    x: int
    y: int
    depth: Array
    face: Array

    @property
    def mask(self) -> Array:
        return self.face >= 0

    def in_frame(self, values: Array, camera: Camera, fill: float = 0) -> Array:
        """Values of this window's shape, placed in the camera's whole picture."""
        frame = np.full((camera.height, camera.width, *values.shape[2:]), fill, dtype=values.dtype)
        part = values[max(-self.y, 0) :, max(-self.x, 0) :]
        window = frame[max(self.y, 0) :, max(self.x, 0) :][: part.shape[0], : part.shape[1]]
        window[:] = part[: window.shape[0], : window.shape[1]]
        return frame


def rasterise(mesh: Mesh, camera: Camera, overscan: int = 0) -> Raster:
    """Draw a mesh given in the camera's frame, on a canvas `overscan` frames wider on each side.

    Triangles that reach behind the camera are left out.
    """
    z = mesh.vertices[:, 2]
    pixels = camera.project(np.column_stack([mesh.vertices[:, :2], z.clip(NEAR)]))
    x, y, w = (values[mesh.faces.T] for values in (*pixels.T, 1 / z.clip(NEAR)))
    area = (x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0])
    drawn = (w.max(axis=0) < 1 / NEAR) & (np.abs(area) > 1e-14)

    face, row = _integers_between(y.min(axis=0), y.max(axis=0), camera.height, overscan, drawn)
    left, right = _row_span(x[:, face], y[:, face], row)
    span, column = _integers_between(left, right, camera.width, overscan)
    if not len(span):
        return Raster(0, 0, np.full((1, 1), np.inf), np.full((1, 1), -1))
    face, row = face[span], row[span]

    # Inverse depth is linear in the picture.
    area = np.where(drawn, area, 1)
    slope_x = ((w[1] - w[0]) * (y[2] - y[0]) - (w[2] - w[0]) * (y[1] - y[0])) / area
    slope_y = ((w[2] - w[0]) * (x[1] - x[0]) - (w[1] - w[0]) * (x[2] - x[0])) / area
    nearness = (
        w[0][face] + slope_x[face] * (column - x[0][face]) + slope_y[face] * (row - y[0][face])
    )

    x0, y0 = int(column.min()), int(row.min())
    shape = (int(row.max()) - y0 + 1, int(column.max()) - x0 + 1)
    flat = (row - y0) * shape[1] + column - x0
    nearest = np.zeros(shape[0] * shape[1])
    np.maximum.at(nearest, flat, nearness)
    wins = nearness == nearest[flat]
    faces = np.full(nearest.shape, -1)
    faces[flat[wins]] = face[wins]
    with np.errstate(divide="ignore"):
        return Raster(x0, y0, (1 / nearest).reshape(shape), faces.reshape(shape))


def depth_image(mesh: Mesh, camera: Camera) -> Array:
    """Z for the whole picture, infinite off the mesh."""
    patch = rasterise(mesh, camera)
    return patch.in_frame(patch.depth, camera, np.inf)


def interpolate(values: Array, mesh: Mesh, camera: Camera, patch: Raster) -> Array:
    """Per-vertex values (N, C) at each pixel of the mesh's patch, 0 off the mesh."""
    rows, columns = np.nonzero(patch.mask)
    rays = camera.rays(np.column_stack([columns + patch.x, rows + patch.y]))
    corners = mesh.faces[patch.face[rows, columns]]
    a = mesh.vertices[corners]
    weights = np.einsum("nd,ncd->nc", rays, np.cross(np.roll(a, 1, axis=1), np.roll(a, 2, axis=1)))
    result = np.zeros((*patch.mask.shape, values.shape[1]))
    weights /= weights.sum(axis=1, keepdims=True)
    result[rows, columns] = np.einsum("nc,ncd->nd", weights, values[corners])
    return result


def _integers_between(
    low: Array, high: Array, size: int, overscan: int, keep: Array | bool = True
) -> tuple[Array, Array]:
    """Every integer on the canvas in each interval, as (interval's index, integer)."""
    start, end = -overscan * size, (overscan + 1) * size
    first = np.ceil(low).clip(start, end).astype(int)
    counts = (np.floor(high + 1).clip(start, end).astype(int) - first).clip(0) * keep
    index = np.repeat(np.arange(len(counts)), counts)
    return index, np.arange(len(index)) + (first - np.cumsum(counts) + counts)[index]


def _row_span(x: Array, y: Array, row: Array) -> tuple[Array, Array]:
    """Where triangles with corners x, y (3, N) start and end on their rows (N,)."""
    next_x, next_y = np.roll(x, 1, axis=0), np.roll(y, 1, axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        share = (row - y) / (next_y - y)
        crossing = x + share * (next_x - x)
    crosses = (share >= 0) & (share <= 1)
    # The slack closes the cracks that rounding would leave along shared edges.
    left = np.where(crosses, crossing, np.inf).min(axis=0) - 1e-9
    return left, np.where(crosses, crossing, -np.inf).max(axis=0) + 1e-9
