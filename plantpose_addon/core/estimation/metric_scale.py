"""The evidence for the metric scale, which one photo leaves open.

Scaling a fruit about the camera keeps its image, so each kind of evidence gives one factor.
`depth_evidence` and `views_evidence` have the other kinds.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Protocol

import numpy as np
from scipy import ndimage

from ..arrays import Array
from ..errors import PlantPoseError
from ..geometry.camera import Camera
from ..geometry.mesh import Mesh
from ..geometry.raster import rasterise
from ..geometry.transforms import T_OPENCV_BLENDER, unit
from ..geometry.units import checked_length
from ..shape.category import Category
from .estimate import Estimate, SizeSource
from .size_range import WIDEST_RANGE, SizeRange

NO_READINGS = "the depth image has almost no readings on the fruit"
NOT_THE_SHAPE = (
    "the depth does not have the fruit's shape: check that the depth is aligned to the photo"
)

# The depth needs this many readings on a fruit, and one at this share of its pixels.
_MIN_READINGS = 20
_MIN_READING_SHARE = 0.1
# Depth is unreliable at a mask's edge, so it is eroded once more for each of this many pixels.
_PIXELS_PER_EROSION = 30
# Ratios of measured to rendered depth within this share of their mode are always inliers.
_DEPTH_RATIO_TOLERANCE = 0.01
# The largest standard deviation of the depth's residuals, as a share of the fruit's length.
_MAX_DEPTH_RESIDUAL = 0.25

# A slip explains a size whose logarithm is within this of the one that it leads to.
_SLIP_TOLERANCE = 0.35
# What makes a stated length this many times the true one.
_LENGTH_SLIPS = {0.1: "centimetres", 1 / 25.4: "inches"}
# No camera sees a fruit from less than this over its table, in millimetres.
_MIN_CAMERA_HEIGHT_MM = 10


class UnusableEvidence(PlantPoseError):
    """The evidence does not tell this fruit's size. The message says why."""


class Misfit(UnusableEvidence):
    """The evidence and the fruit that was fitted to the photo disagree, so either may be wrong."""


class SizeEvidence(Protocol):
    """Something that tells a fruit's true size. `source` names its kind."""

    source: ClassVar[SizeSource]

    def factor(self, estimate: Estimate) -> float:
        """How many times larger and farther the fruit is. Raises `UnusableEvidence`."""

    def size_range(self, category: Category) -> SizeRange:
        """The sizes that this evidence is believed for."""

    def advice(self, ratio: float) -> str:
        """What to check if it makes a fruit this many times its usual size."""


class LengthEvidence:
    """The length of every fruit, along the longest side of its box."""

    source: ClassVar[SizeSource] = "length"

    def __init__(self, length_mm: float) -> None:
        self._length = checked_length(length_mm)

    def factor(self, estimate: Estimate) -> float:
        return self._length / float(estimate.shape().extent.max())

    def size_range(self, category: Category) -> SizeRange:
        return WIDEST_RANGE

    def advice(self, ratio: float) -> str:
        slip = likely_slip(ratio, _LENGTH_SLIPS)
        return "check that it is in millimetres" + ("" if slip is None else f", and not in {slip}")


class TableEvidence:
    """The table under the fruit: its upward normal, then the camera's height over it in mm.

    `R_photo_camera` (3, 3) turns the normal's axes into the estimates', if they differ.
    """

    source: ClassVar[SizeSource] = "table"

    def __init__(self, table: Sequence[float], R_photo_camera: Array | None = None) -> None:
        numbers = np.array(table, float)
        is_four_numbers = numbers.shape == (4,) and np.isfinite(numbers).all()
        if not is_four_numbers or not numbers[:3].any() or numbers[3] <= 0:
            raise PlantPoseError(
                "A table is its upward normal in the camera's axes, then the "
                "camera's height over it in mm."
            )
        if numbers[3] < _MIN_CAMERA_HEIGHT_MM:
            raise PlantPoseError(
                f"The camera cannot be {numbers[3]:g} mm over the table. "
                f"If that height is in metres, give {1000 * numbers[3]:g}."
            )
        self._normal = unit(numbers[:3])
        self._height = numbers[3] / 1000
        self._R_photo_camera = np.eye(3) if R_photo_camera is None else R_photo_camera

    def factor(self, estimate: Estimate) -> float:
        vertices = estimate.mesh().vertices @ self._R_photo_camera
        factor = self._factor_onto(self._normal, vertices)
        if factor is not None:
            return factor

        def fits(normal: Array) -> bool:
            factor = self._factor_onto(normal, vertices)
            return factor is not None and WIDEST_RANGE.holds(factor)

        axes = "X is right, Y is down and Z is forward"
        if fits(-self._normal) or fits(T_OPENCV_BLENDER[:3, :3] @ self._normal):
            raise UnusableEvidence(
                f"the table's normal points down: it must point up, where {axes}"
            )
        raise UnusableEvidence(f"it lies above the table's horizon: check the normal, where {axes}")

    def size_range(self, category: Category) -> SizeRange:
        return SizeRange.of(category)

    def advice(self, ratio: float) -> str:
        if slip := likely_slip(ratio, _LENGTH_SLIPS):
            return f"check that the camera's height is in millimetres, and not in {slip}"
        return "check its normal and the camera's height, and that the fruit rests on it"

    def _factor_onto(self, normal: Array, vertices: Array) -> float | None:
        """The factor that rests vertices (N, 3) on the table, or None if their rays miss it."""
        drop = (vertices @ -normal).max()
        return float(self._height / drop) if drop > 0 else None


def from_depth(posed: Mesh, camera: Camera, depth: Array) -> float:
    """`fitted_factor` for any object, which must be in the widest range of sizes."""
    factor = fitted_factor(posed, camera, depth)
    if not WIDEST_RANGE.holds(factor):
        raise UnusableEvidence(f"the depth would make it {factor:.3g} times its size")
    return factor


def fitted_factor(posed: Mesh, camera: Camera, depth: Array) -> float:
    """The least-squares factor between one render of a mesh and the measured depth (H, W).

    This is the picking paper's refinement in closed form. Raises `UnusableEvidence`.
    """
    rendered, measured = depth_pairs(posed, camera, depth)
    factor = float(measured @ rendered / (rendered @ rendered))
    if np.std(measured / factor - rendered) > _MAX_DEPTH_RESIDUAL * posed.extent.max():
        raise Misfit(NOT_THE_SHAPE)
    return factor


def depth_pairs(posed: Mesh, camera: Camera, depth: Array) -> tuple[Array, Array]:
    """The rendered and the measured Z (N,) inside a mesh's mask, without outliers in their ratio.

    The mesh is in the camera's frame. Raises `UnusableEvidence`.
    """
    raster = rasterise(posed, camera)
    window = raster.window_of(depth)
    erosions = 1 + min(raster.mask.shape) // _PIXELS_PER_EROSION
    interior = ndimage.binary_erosion(raster.mask, iterations=erosions)
    has_reading = interior & (window > 0)
    require_readings(has_reading, interior)

    rendered = raster.depth[has_reading]
    measured = window[has_reading]
    inliers = near_mode(measured / rendered, min_tolerance=_DEPTH_RATIO_TOLERANCE)
    return rendered[inliers], measured[inliers]


def require_readings(has_reading: Array, mask: Array) -> None:
    """Raises `UnusableEvidence` unless enough of the pixels of a fruit's mask have a depth."""
    if has_reading.sum() < max(_MIN_READINGS, _MIN_READING_SHARE * mask.sum()):
        raise UnusableEvidence(NO_READINGS)


def likely_slip(ratio: float, slips: Mapping[float, str]) -> str | None:
    """Of the slips, each by the ratio that it leads to, the one that explains a size's ratio."""
    nearest = min(slips, key=lambda each: abs(np.log(ratio / each)))
    return slips[nearest] if abs(np.log(ratio / nearest)) < _SLIP_TOLERANCE else None


def near_mode(values: Array, *, min_tolerance: float) -> Array:
    """Which of the values (N,) lie near their mode, the middle of their shortest half.

    Near is within twice that half's width, or within `min_tolerance` times the mode.
    """
    ordered = np.sort(values)
    half = len(values) // 2
    widths = ordered[half:] - ordered[: len(ordered) - half]
    mode = ordered[widths.argmin()] + widths.min() / 2
    return np.abs(values - mode) <= max(2 * widths.min(), min_tolerance * mode)
