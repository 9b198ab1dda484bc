"""Pinhole cameras with OpenCV's axes, and pixel centres on integers."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..errors import PlantPoseError
from .transforms import from_Rt, rotation_about, rotation_between

MAX_SIDE = 16384


@dataclass(frozen=True)
class Camera:
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    def __post_init__(self) -> None:
        if not np.isfinite(self.K).all() or min(self.fx, self.fy) <= 0:
            raise PlantPoseError("A camera needs positive fx and fy, and finite cx and cy.")
        if min(self.width, self.height) < 4 or max(self.width, self.height) > MAX_SIDE:
            raise PlantPoseError(f"A camera's width and height must be 4 to {MAX_SIDE} pixels.")

    @classmethod
    def from_matrix(cls, K: Array, width: int, height: int) -> "Camera":
        return cls(float(K[0, 0]), float(K[1, 1]), float(K[0, 2]), float(K[1, 2]), width, height)

    @classmethod
    def centred(cls, focal: float, width: int, height: int) -> "Camera":
        return cls(focal, focal, (width - 1) / 2, (height - 1) / 2, width, height)

    @property
    def K(self) -> Array:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def project(self, points: Array) -> Array:
        """Pixels (..., 2) of points (..., 3) in the camera's frame."""
        # An axis at a time, since NumPy broadcasts slowly over rows of two.
        x, y, z = points[..., 0], points[..., 1], points[..., 2]
        pixels = np.empty((*z.shape, 2))
        pixels[..., 0], pixels[..., 1] = x / z * self.fx + self.cx, y / z * self.fy + self.cy
        return pixels

    def rays(self, pixels: Array) -> Array:
        """The points (..., 3) at depth 1 behind pixels (..., 2)."""
        xy = (pixels - (self.cx, self.cy)) / (self.fx, self.fy)
        return np.concatenate([xy, np.ones_like(xy[..., :1])], axis=-1)

    def resized(self, width: int, height: int) -> "Camera":
        """The same view at another resolution."""
        sx, sy = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return Camera(self.fx * sx, self.fy * sy, cx, cy, width, height)

    def subsampled(self, step: int) -> "Camera":
        """The camera of `image[::step, ::step]`."""
        size = (max(4, -(-side // step)) for side in (self.width, self.height))
        return Camera(self.fx / step, self.fy / step, self.cx / step, self.cy / step, *size)

    def cloud(self, depth: Array) -> Array:
        """The points (N, 3) of a depth image that has 0 for no reading."""
        rows, columns = np.nonzero(depth)
        return self.rays(np.column_stack([columns, rows])) * depth[rows, columns, None]

    def box(self, points: Array) -> Array:
        """The box (x0, y0, x1, y1) around the projection of points (N, 3)."""
        pixels = self.project(points)
        return np.concatenate([pixels.min(axis=0), pixels.max(axis=0)])


def look_at(eye: Array, target: Array, roll: float = 0.0) -> Array:
    """`T_world_camera` for a camera at `eye`, upright about world Z before the roll."""
    forward = (target - eye) / np.linalg.norm(target - eye)
    heading = np.arctan2(forward[1], forward[0])
    right = np.array([np.sin(heading), -np.cos(heading), 0])
    R = np.column_stack([right, np.cross(forward, right), forward])
    return from_Rt(R @ rotation_about([0, 0, roll]), eye)


def aim(
    camera: Camera, box: Array, side: int, margin: float, roll: float = 0.0
) -> tuple[Camera, Array]:
    """A square camera in the same place, turned to a box (x0, y0, x1, y1), and `R_camera_crop`.

    The circle through the box's corners, grown by `margin`, touches the new picture's edges.
    """
    corners = camera.rays(box[[[0, 1], [2, 1], [0, 3], [2, 3]]])
    corners /= np.linalg.norm(corners, axis=1, keepdims=True)
    R = rotation_between(np.array([0.0, 0, 1]), corners.sum(axis=0)) @ rotation_about([0, 0, roll])
    turned = corners @ R
    radius = np.mean(np.linalg.norm(turned[:, :2], axis=1) / turned[:, 2]) * margin
    return Camera.centred(float(side / 2 / radius), side, side), R
