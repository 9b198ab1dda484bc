"""A scanline rasteriser in NumPy, which samples at pixel centres."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from .camera import Camera
from .mesh import Mesh
from .silhouette import signed_areas

# The near clipping plane, in metres.
NEAR = 1e-3

_NO_FACE = -1
_MIN_AREA_PX = 1e-14
# Each span is widened by this, to close the cracks that rounding would leave along shared edges.
_SPAN_PADDING_PX = 1e-9


@dataclass(frozen=True, eq=False)
class Raster:
    """The window of an image that a mesh covers, with its top left pixel at (x, y).

    `depth` (h, w) is Z, and is infinite off the mesh. `face` (h, w) is the nearest triangle's
    index, and is -1 off the mesh.
    """

    x: int
    y: int
    depth: Array
    face: Array

    @property
    def mask(self) -> Array:
        """Which of the window's pixels (h, w) the mesh covers."""
        return self.face >= 0

    def window_of(self, image: Array) -> Array:
        """A view of this window in a whole image. The raster must have no overscan."""
        height, width = self.face.shape
        return image[self.y : self.y + height, self.x : self.x + width]

    def in_frame(self, values: Array, camera: Camera, fill: float = 0) -> Array:
        """The camera's whole image (H, W, ...), with values (h, w, ...) in this window."""
        image = np.full((camera.height, camera.width, *values.shape[2:]), fill, dtype=values.dtype)
        # With overscan, the window may reach beyond the image on any side.
        source = values[max(-self.y, 0) :, max(-self.x, 0) :]
        target = image[max(self.y, 0) :, max(self.x, 0) :]
        height = min(source.shape[0], target.shape[0])
        width = min(source.shape[1], target.shape[1])
        target[:height, :width] = source[:height, :width]
        return image


def rasterise(mesh: Mesh, camera: Camera, overscan: int = 0, *, front_only: bool = False) -> Raster:
    """Draws a mesh given in the camera's frame, on a canvas `overscan` images wider on each side.

    Triangles that reach behind the camera are left out. So are those that face away, with
    `front_only`, which halves the work for a closed mesh that is seen from outside.
    """
    z = mesh.vertices[:, 2].clip(NEAR)
    pixels = camera.project(np.column_stack([mesh.vertices[:, :2], z]))
    # The corners' pixels and inverse depths, each (3, F). `take` keeps each row contiguous.
    corners = np.ascontiguousarray(mesh.faces.T)
    x = pixels[:, 0].take(corners)
    y = pixels[:, 1].take(corners)
    w = (1 / z).take(corners)
    areas = signed_areas(x, y)
    extents = -areas if front_only else np.abs(areas)
    drawn = np.flatnonzero((w.max(axis=0) < 1 / NEAR) & (extents > _MIN_AREA_PX))
    x, y, w, areas = (values.take(drawn, axis=-1) for values in (x, y, w, areas))

    # One span for each row of each face, and then one fragment for each pixel of each span.
    span_faces, span_rows = _integers_between(
        y.min(axis=0), y.max(axis=0), size=camera.height, overscan=overscan
    )
    left, right = _span_ends(x, y, span_faces, span_rows)
    spans, columns = _integers_between(left, right, size=camera.width, overscan=overscan)
    if not len(spans):
        return Raster(x=0, y=0, depth=np.full((1, 1), np.inf), face=np.full((1, 1), _NO_FACE))
    faces = span_faces[spans]
    rows = span_rows[spans]

    # Inverse depth is linear in the image, so Cramer's rule gives its slopes on each face.
    slope_x = signed_areas(w, y) / areas
    slope_y = signed_areas(x, w) / areas
    inverse_depths = (
        w[0][faces]
        + slope_x[faces] * (columns - x[0][faces])
        + slope_y[faces] * (rows - y[0][faces])
    )
    return _z_buffer(rows, columns, drawn[faces], inverse_depths)


def depth_image(mesh: Mesh, camera: Camera) -> Array:
    """The Z (H, W) of a mesh given in the camera's frame, which is infinite off the mesh."""
    raster = rasterise(mesh, camera)
    return raster.in_frame(raster.depth, camera, fill=np.inf)


def interpolate(values: Array, mesh: Mesh, camera: Camera, raster: Raster) -> Array:
    """Per-vertex values (N, C) at each pixel (h, w, C) of the mesh's raster, and 0 off the mesh."""
    rows, columns = np.nonzero(raster.mask)
    rays = camera.rays(np.column_stack([columns + raster.x, rows + raster.y]))
    triangles = mesh.faces[raster.face[rows, columns]]
    corners = mesh.vertices[triangles]
    # A corner's perspective-correct weight is the volume that the ray spans with the other two.
    opposite_planes = np.cross(np.roll(corners, 1, axis=1), np.roll(corners, 2, axis=1))
    weights = np.einsum("nd,ncd->nc", rays, opposite_planes)
    weights /= weights.sum(axis=1, keepdims=True)

    result = np.zeros((*raster.mask.shape, values.shape[1]))
    result[rows, columns] = np.einsum("nc,ncd->nd", weights, values[triangles])
    return result


def _z_buffer(rows: Array, columns: Array, faces: Array, inverse_depths: Array) -> Raster:
    """The nearest fragment at each pixel. Each argument has one entry for each fragment."""
    left = int(columns.min())
    top = int(rows.min())
    width = int(columns.max()) - left + 1
    height = int(rows.max()) - top + 1
    pixel_of = (rows - top) * width + columns - left

    nearest = np.zeros(height * width)
    np.maximum.at(nearest, pixel_of, inverse_depths)
    is_nearest = inverse_depths == nearest[pixel_of]
    face = np.full(height * width, _NO_FACE)
    face[pixel_of[is_nearest]] = faces[is_nearest]
    with np.errstate(divide="ignore"):
        depth = 1 / nearest
    return Raster(
        x=left, y=top, depth=depth.reshape(height, width), face=face.reshape(height, width)
    )


def _integers_between(low: Array, high: Array, *, size: int, overscan: int) -> tuple[Array, Array]:
    """Each closed interval's integers on the canvas, as the intervals' indices and the values."""
    canvas_start = -overscan * size
    canvas_stop = (overscan + 1) * size
    starts = np.ceil(low).clip(canvas_start, canvas_stop).astype(int)
    stops = np.floor(high + 1).clip(canvas_start, canvas_stop).astype(int)
    counts = (stops - starts).clip(0)
    intervals = np.repeat(np.arange(len(counts)), counts)
    counts_before = np.cumsum(counts) - counts
    return intervals, np.arange(len(intervals)) + (starts - counts_before)[intervals]


def _span_ends(x: Array, y: Array, faces: Array, rows: Array) -> tuple[Array, Array]:
    """Where triangles `faces` (N,), of those with corners x and y (3, F), meet their rows (N,)."""
    left = np.full(len(rows), np.inf)
    right = np.full(len(rows), -np.inf)
    for corner in range(3):
        start_x = x[corner]
        start_y = y[corner]
        run = x[corner - 1] - start_x
        rise = y[corner - 1] - start_y
        with np.errstate(divide="ignore", invalid="ignore"):
            along_edge = (rows - start_y[faces]) / rise[faces]
            # This is 0 where the edge crosses the row, and elsewhere NaN, which `fmin` ignores.
            blanks = 0 / ((along_edge >= 0) & (along_edge <= 1))
            crossings = start_x[faces] + along_edge * run[faces] + blanks
        np.fmin(left, crossings, out=left)
        np.fmax(right, crossings, out=right)
    return left - _SPAN_PADDING_PX, right + _SPAN_PADDING_PX
