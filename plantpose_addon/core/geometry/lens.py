"""Lens distortion in OpenCV's model, and its removal."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..arrays import Array
from ..errors import PlantPoseError
from .camera import Camera
from .crop import GREY

_COEFFICIENTS = 8
# An image is undistorted in a grid with this many cells a side, bilinearly within each.
_GRID_CELLS = 32
# The model has no closed-form inverse, so points are undistorted by fixed-point iteration.
_INVERSE_ITERATIONS = 20


@dataclass(frozen=True)
class Lens:
    """A pinhole camera with its distortion.

    `distortion` is OpenCV's (k1, k2, p1, p2, k3, k4, k5, k6), or the first few of them.
    """

    camera: Camera
    distortion: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if any(self.distortion[_COEFFICIENTS:]) or not np.isfinite(self.distortion).all():
            raise PlantPoseError("Distortion must be up to 8 numbers: k1 k2 p1 p2 k3 k4 k5 k6.")

    def distort(self, pixels: Array) -> Array:
        """Where the pinhole camera's pixels (..., 2) lie in the distorted photo."""
        padded = [*self.distortion] + [0.0] * _COEFFICIENTS
        k1, k2, p1, p2, k3, k4, k5, k6 = padded[:_COEFFICIENTS]
        x, y, z = np.moveaxis(self.camera.rays(pixels), -1, 0)
        r2 = x * x + y * y
        radial = np.polyval([k3, k2, k1, 1], r2) / np.polyval([k6, k5, k4, 1], r2)
        distorted_x = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
        distorted_y = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
        return self.camera.project(np.stack([distorted_x, distorted_y, z], axis=-1))

    def undistort_box(self, box: Array) -> Array:
        """The box in the undistorted photo around a box (x0, y0, x1, y1) of the distorted one."""
        x0, y0, x1, y1 = box
        x, y = np.meshgrid(np.linspace(x0, x1, num=3), np.linspace(y0, y1, num=3))
        distorted = np.column_stack([x.ravel(), y.ravel()])
        undistorted = distorted
        for _ in range(_INVERSE_ITERATIONS):
            undistorted = undistorted + distorted - self.distort(undistorted)
        return np.concatenate([undistorted.min(axis=0), undistorted.max(axis=0)])

    def undistort(self, photo: Array) -> Array:
        """A photo (H, W, 3) or a depth image (H, W), as the pinhole camera would have taken it."""
        if not any(self.distortion):
            return photo
        size = self.camera.size
        cells = self._grid_cells()
        is_depth = photo.ndim == 2
        if is_depth:
            # Blending depths would put points between an object and its background.
            depth = Image.fromarray(photo.astype(np.float32)).transform(
                size, Image.Transform.MESH, cells, resample=Image.Resampling.NEAREST
            )
            return np.asarray(depth, dtype=float)
        image = Image.fromarray(photo).transform(
            size, Image.Transform.MESH, cells, resample=Image.Resampling.BILINEAR, fillcolor=GREY
        )
        return np.asarray(image)

    def _grid_cells(self) -> list[tuple[tuple[int, int, int, int], list[float]]]:
        """Each cell's box in the undistorted image, and its four corners in the distorted one."""
        xs = np.unique(np.linspace(0, self.camera.width, _GRID_CELLS + 1).astype(int))
        ys = np.unique(np.linspace(0, self.camera.height, _GRID_CELLS + 1).astype(int))
        grid = np.stack(np.meshgrid(xs, ys, indexing="ij"), axis=-1)
        # Pillow puts pixel centres on halves.
        distorted = self.distort(grid - 0.5) + 0.5

        cells = []
        for i in range(len(xs) - 1):
            for j in range(len(ys) - 1):
                box = (int(xs[i]), int(ys[j]), int(xs[i + 1]), int(ys[j + 1]))
                # Pillow takes the corners anticlockwise from the top left.
                corners = distorted[[i, i, i + 1, i + 1], [j, j + 1, j + 1, j]]
                cells.append((box, corners.ravel().tolist()))
        return cells
