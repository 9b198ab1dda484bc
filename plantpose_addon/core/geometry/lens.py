"""Lens distortion in the models of OpenCV and RealSense, and its removal."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from PIL import Image

from ..arrays import Array
from ..errors import PlantPoseError
from .camera import Camera
from .crop import GREY
from .orientation import ORIENTATIONS, UPRIGHT, turn_camera, turn_matrix

# RealSense's `modified` model applies the tangential terms after the radial ones.
DistortionModel = Literal["opencv", "modified", "fisheye"]
# Which photos a camera fits: its own image `scaled`, also that image `cropped` to its 16:9 middle,
# or, if its size is `unknown`, any photo that is centred on its principal point.
Sizing = Literal["scaled", "cropped", "unknown"]

# Each model's coefficients, in order.
COEFFICIENTS: dict[DistortionModel, list[str]] = {
    "opencv": ["k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "tx", "ty"],
    "modified": ["k1", "k2", "p1", "p2", "k3"],
    "fisheye": ["k1", "k2", "k3", "k4"],
}

# An image is undistorted in a grid with this many cells a side, bilinearly within each.
_GRID_CELLS = 32
# The models have no closed-form inverse, so points are undistorted by Newton's method.
_INVERSE_ITERATIONS = 12
_DERIVATIVE_STEP_PX = 0.01
_INVERSE_TOLERANCE_PX = 0.1
_TINY_RADIUS = 1e-12


@dataclass(frozen=True)
class Lens:
    """A pinhole camera with all else that its calibration states. It is stored whole in files.

    Attributes:
        camera: The pinhole camera of the undistorted photo.
        distortion: The model's `COEFFICIENTS`, or the first few of them.
        model: What the coefficients mean.
        skew: The intrinsic matrix's skew over its fx.
        orientation: The EXIF orientation by which `camera` was turned. The distortion and the
            skew hold in the axes from before that turn.
        sizing: Which photos the camera fits.
        depth_scale: Millimetres per step of the camera's depth images, if it is known.
    """

    camera: Camera
    distortion: tuple[float, ...] = ()
    model: DistortionModel = "opencv"
    skew: float = 0.0
    orientation: int = UPRIGHT
    sizing: Sizing = "scaled"
    depth_scale: float | None = None

    def __post_init__(self) -> None:
        names = COEFFICIENTS[self.model]
        if any(self.distortion[len(names) :]) or not np.isfinite(self.distortion).all():
            raise PlantPoseError(
                f"Distortion must be up to {len(names)} numbers in the {self.model} model: "
                f"{' '.join(names)}."
            )
        if self.orientation not in ORIENTATIONS:
            raise PlantPoseError(f"An orientation is 1 to 8, not {self.orientation}.")

    @property
    def is_pinhole(self) -> bool:
        """Whether photos need no undistorting. A fisheye distorts even with no coefficients."""
        return self.model != "fisheye" and not any(self.distortion) and not self.skew

    def turned(self, orientation: int) -> "Lens":
        """The lens of a photo as it is shown, from this one of the photo as it is stored."""
        return replace(self, camera=turn_camera(self.camera, orientation), orientation=orientation)

    def distort(self, pixels: Array) -> Array:
        """Where the pinhole camera's pixels (..., 2) lie in the distorted photo."""
        R_shown_stored = turn_matrix(self.orientation)
        x, y, z = np.moveaxis(self.camera.rays(pixels) @ R_shown_stored, -1, 0)
        count = len(COEFFICIENTS[self.model])
        coefficients = [*self.distortion, *[0.0] * count][:count]
        x, y = _DISTORTIONS[self.model](x, y, coefficients)
        rays = np.stack([x + self.skew * y, y, z], axis=-1)
        return self.camera.project(rays @ R_shown_stored.T)

    def undistort_box(self, box: Array) -> Array:
        """The box in the undistorted photo around a box (x0, y0, x1, y1) of the distorted one."""
        x0, y0, x1, y1 = box
        x, y = np.meshgrid(np.linspace(x0, x1, num=3), np.linspace(y0, y1, num=3))
        pixels = np.column_stack([x.ravel(), y.ravel()])
        if not self.is_pinhole:
            pixels = self._undistort_pixels(pixels)
        return np.concatenate([pixels.min(axis=0), pixels.max(axis=0)])

    def undistort(self, photo: Array) -> Array:
        """A photo (H, W, 3) or a depth image (H, W), as the pinhole camera would have taken it."""
        if self.is_pinhole:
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

    def _undistort_pixels(self, distorted: Array) -> Array:
        """The inverse of `distort` for pixels (N, 2).

        A pixel further out than the model reaches goes to the edge of the undistorted photo.
        """
        size = np.array(self.camera.size)
        pixels = distorted
        for _ in range(_INVERSE_ITERATIONS):
            reached = self.distort(pixels)
            changes = [self.distort(pixels + d) - reached for d in _DERIVATIVE_STEP_PX * np.eye(2)]
            jacobians = np.stack(changes, axis=-1) / _DERIVATIVE_STEP_PX
            steps = np.linalg.pinv(jacobians) @ (distorted - reached)[..., None]
            pixels = (pixels + steps[..., 0]).clip(-size, 2 * size)

        centre = np.array([self.camera.cx, self.camera.cy])
        outward = distorted - centre
        is_exact = np.linalg.norm(self.distort(pixels) - distorted, axis=1) < _INVERSE_TOLERANCE_PX
        # Far out, a polynomial folds back through the centre, and gives false solutions.
        is_same_side = ((pixels - centre) * outward).sum(axis=1) > -1
        at_edge = (centre + 2 * outward).clip(0, size)
        return np.where((is_exact & is_same_side)[:, None], pixels, at_edge)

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


def _opencv(x: Array, y: Array, coefficients: list[float]) -> tuple[Array, Array]:
    """Radial, tangential and thin prism distortion on the plane z = 1, and then a tilted sensor."""
    k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, tilt_x, tilt_y = coefficients
    r2 = x * x + y * y
    radial = np.polyval([k3, k2, k1, 1], r2) / np.polyval([k6, k5, k4, 1], r2)
    u = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + r2 * (s1 + s2 * r2)
    v = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y) + r2 * (s3 + s4 * r2)

    cos_x, sin_x = np.cos(tilt_x), np.sin(tilt_x)
    cos_y, sin_y = np.cos(tilt_y), np.sin(tilt_y)
    w = sin_y * u - cos_y * sin_x * v + cos_y * cos_x
    return cos_x * u / w, (cos_y * v - sin_x * sin_y * u) / w


def _modified(x: Array, y: Array, coefficients: list[float]) -> tuple[Array, Array]:
    """RealSense's variant, by which its SDK projects both modified and inverse Brown-Conrady."""
    k1, k2, p1, p2, k3 = coefficients
    r2 = x * x + y * y
    radial = np.polyval([k3, k2, k1, 1], r2)
    x, y = x * radial, y * radial
    return x + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), y + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)


def _fisheye(x: Array, y: Array, coefficients: list[float]) -> tuple[Array, Array]:
    """Kannala and Brandt's model, in which the radius is a polynomial of the ray's angle."""
    k1, k2, k3, k4 = coefficients
    radius = np.maximum(np.hypot(x, y), _TINY_RADIUS)
    angle = np.arctan(radius)
    scale = angle * np.polyval([k4, k3, k2, k1, 1], angle * angle) / radius
    return x * scale, y * scale


_DISTORTIONS = {"opencv": _opencv, "modified": _modified, "fisheye": _fisheye}
