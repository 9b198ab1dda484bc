"""Lens distortion in OpenCV's model, and its removal."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..arrays import Array
from ..errors import PlantPoseError
from .camera import Camera
from .crop import GREY

_CELLS = 32


@dataclass(frozen=True)
class Lens:
    """`distortion` is OpenCV's (k1, k2, p1, p2, k3, k4, k5, k6), or the first few of them."""

    camera: Camera
    distortion: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if any(self.distortion[8:]) or not np.isfinite(self.distortion).all():
            raise PlantPoseError("Distortion must be up to 8 numbers: k1 k2 p1 p2 k3 k4 k5 k6.")

    def distort(self, pixels: Array) -> Array:
        """Where the pinhole camera's pixels (..., 2) lie in the real photo."""
        k1, k2, p1, p2, k3, k4, k5, k6 = (*self.distortion, *[0.0] * 8)[:8]
        x, y, z = np.moveaxis(self.camera.rays(pixels), -1, 0)
        r2 = x * x + y * y
        radial = np.polyval([k3, k2, k1, 1], r2) / np.polyval([k6, k5, k4, 1], r2)
        bent_x = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
        bent_y = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
        return self.camera.project(np.stack([bent_x, bent_y, z], axis=-1))

    def straighten_box(self, box: Array) -> Array:
        """A box (x0, y0, x1, y1) of the real photo, in the straightened one."""
        x, y = np.meshgrid(np.linspace(box[0], box[2], 3), np.linspace(box[1], box[3], 3))
        seen = straight = np.column_stack([x.ravel(), y.ravel()])
        for _ in range(20):
            straight = straight + seen - self.distort(straight)
        return np.concatenate([straight.min(axis=0), straight.max(axis=0)])

    def straighten(self, photo: Array) -> Array:
        """A photo, or a depth image, as the pinhole camera would have taken it."""
        if not any(self.distortion):
            return photo
        size = (self.camera.width, self.camera.height)
        xs, ys = (np.unique(np.linspace(0, side, _CELLS + 1).astype(int)) for side in size)
        # Pillow puts pixel centres on halves.
        grid = self.distort(np.stack(np.meshgrid(xs, ys, indexing="ij"), axis=-1) - 0.5) + 0.5
        cells = [
            (
                (int(xs[i]), int(ys[j]), int(xs[i + 1]), int(ys[j + 1])),
                grid[[i, i, i + 1, i + 1], [j, j + 1, j + 1, j]].ravel().tolist(),
            )
            for i in range(len(xs) - 1)
            for j in range(len(ys) - 1)
        ]
        if photo.ndim == 2:
            # Blending depths would put points between an object and its background.
            image = Image.fromarray(photo.astype(np.float32))
            return np.asarray(image.transform(size, Image.Transform.MESH, cells), float)
        how = Image.Resampling.BILINEAR
        return np.asarray(
            Image.fromarray(photo).transform(size, Image.Transform.MESH, cells, how, fillcolor=GREY)
        )
