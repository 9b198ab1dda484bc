"""The evidence for the metric scale, which one photo leaves open.

Scaling a fruit about the camera keeps its image, so each kind of evidence gives one factor.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from scipy import ndimage

from ..arrays import Array
from ..errors import PlantPoseError
from ..geometry.camera import Camera
from ..geometry.mesh import Mesh
from ..geometry.raster import rasterise
from ..geometry.transforms import transform, unit
from ..geometry.units import checked_length
from .estimate import Estimate, SizeSource

# Evidence that would scale a fruit by a factor outside this range is taken to be wrong.
_MIN_FACTOR = 0.35
_MAX_FACTOR = 2.8

# The depth needs this many readings on a fruit, and one at this share of its pixels.
_MIN_READINGS = 20
_MIN_READING_SHARE = 0.1
# Depth is unreliable at a mask's edge, so it is eroded once more for each of this many pixels.
_PIXELS_PER_EROSION = 30
# Ratios of measured to rendered depth within this share of their mode are always inliers.
_DEPTH_RATIO_TOLERANCE = 0.01
# The largest standard deviation of the depth's residuals, as a share of the fruit's length.
_MAX_DEPTH_RESIDUAL = 0.25

_MIN_PARALLAX = np.radians(3)
# Two views show the same fruit if the cost of their triangulation is less than this.
_MAX_MATCH_COST = 0.35
# Views whose factors are within this share of their mode are always inliers.
_VIEW_FACTOR_TOLERANCE = 0.1


class UnusableEvidence(PlantPoseError):
    """The evidence does not tell this fruit's size. The message says why."""


class SizeEvidence(Protocol):
    """Something that tells a fruit's true size. `source` names its kind."""

    source: ClassVar[SizeSource]

    def factor(self, estimate: Estimate) -> float:
        """How many times larger and farther the fruit is. Raises `UnusableEvidence`."""


@dataclass(frozen=True, eq=False)
class DepthEvidence:
    """A depth image (H, W), which holds Z in metres, with 0 for no reading."""

    source: ClassVar[SizeSource] = "depth"

    camera: Camera
    depth: Array

    def factor(self, estimate: Estimate) -> float:
        return from_depth(estimate.mesh(), self.camera, self.depth)


class LengthEvidence:
    """The length of every fruit, along the longest side of its box."""

    source: ClassVar[SizeSource] = "length"

    def __init__(self, length_mm: float) -> None:
        self._length = checked_length(length_mm)

    def factor(self, estimate: Estimate) -> float:
        return self._length / float(estimate.shape().extent.max())


class TableEvidence:
    """The table under the fruit: its upward normal, then the camera's height over it in mm."""

    source: ClassVar[SizeSource] = "table"

    def __init__(self, table: Sequence[float]) -> None:
        numbers = np.array(table, float)
        is_four_numbers = numbers.shape == (4,) and np.isfinite(numbers).all()
        if not is_four_numbers or not numbers[:3].any() or numbers[3] <= 0:
            raise PlantPoseError(
                "A table is its upward normal in the camera's axes, then the "
                "camera's height over it in mm."
            )
        self._normal = unit(numbers[:3])
        self._height = numbers[3] / 1000

    def factor(self, estimate: Estimate) -> float:
        # How far the fruit's lowest point is below the camera, as a share of the table's distance.
        share_of_height = (estimate.mesh().vertices @ self._normal / -self._height).max()
        factor = 1 / share_of_height if share_of_height > 0 else np.inf
        return plausible(factor, evidence="the table", to_check="its plane")


class _Triangulation(NamedTuple):
    """The factor that one other view gives. The match with the lowest cost sorts first."""

    cost: float
    factor: float
    weight: float


@dataclass(frozen=True, eq=False)
class ViewsEvidence:
    """Other views of the same scene, against which the fruit's origin is triangulated.

    `others` has each other view's `T_world_camera`, and the fruit that were found in it.
    """

    source: ClassVar[SizeSource] = "views"

    T_world_camera: Array
    others: Sequence[tuple[Array, list[Estimate]]]

    def factor(self, estimate: Estimate) -> float:
        best_matches = []
        for T_world_other, candidates in self.others:
            triangulations = [
                self._triangulate(estimate, candidate, T_world_other)
                for candidate in candidates
                if candidate.category.name == estimate.category.name
            ]
            matches = [match for match in triangulations if match is not None]
            if matches:
                best_matches.append(min(matches))
        if not best_matches:
            raise UnusableEvidence("no other view shows this fruit from a different place")

        factors = np.array([match.factor for match in best_matches])
        weights = np.array([match.weight for match in best_matches])
        inliers = _near_mode(factors, min_tolerance=_VIEW_FACTOR_TOLERANCE)
        factor = float(np.average(factors[inliers], weights=weights[inliers]))
        return plausible(factor, evidence="the views", to_check="their poses")

    def _triangulate(
        self, estimate: Estimate, other: Estimate, T_world_other: Array
    ) -> _Triangulation | None:
        """Where the rays to two estimates meet, or None if they cannot be of the same fruit."""
        position = self.T_world_camera[:3, 3]
        other_position = T_world_other[:3, 3]
        ray = transform(self.T_world_camera, estimate.T_camera_fruit[:3, 3]) - position
        other_ray = transform(T_world_other, other.T_camera_fruit[:3, 3]) - other_position
        parallax_sine = np.linalg.norm(np.cross(unit(ray), unit(other_ray)))
        if not parallax_sine > np.sin(_MIN_PARALLAX):
            return None

        rays = np.column_stack([ray, -other_ray])
        factors = np.linalg.lstsq(rays, other_position - position, rcond=None)[0]
        if factors.min() <= 0:
            return None
        # The same fruit's rays meet, and both views then give it the same size.
        factor, other_factor = factors
        ray_distance = np.linalg.norm(rays @ factors - other_position + position)
        cost = ray_distance / estimate.category.length + abs(np.log(factor / other_factor))
        if cost >= _MAX_MATCH_COST:
            return None
        return _Triangulation(cost=cost, factor=factor, weight=float(parallax_sine**2))


def from_depth(posed: Mesh, camera: Camera, depth: Array) -> float:
    """The least-squares factor between one render of a mesh and the measured depth (H, W).

    This is the picking paper's refinement in closed form. Raises `UnusableEvidence`.
    """
    rendered, measured = depth_pairs(posed, camera, depth)
    factor = plausible_by_depth(float(measured @ rendered / (rendered @ rendered)))
    if np.std(measured / factor - rendered) > _MAX_DEPTH_RESIDUAL * posed.extent.max():
        raise UnusableEvidence("the depth on the fruit is too scattered")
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
    inliers = _near_mode(measured / rendered, min_tolerance=_DEPTH_RATIO_TOLERANCE)
    return rendered[inliers], measured[inliers]


def require_readings(has_reading: Array, mask: Array) -> None:
    """Raises `UnusableEvidence` unless enough of the pixels of a fruit's mask have a depth."""
    if has_reading.sum() < max(_MIN_READINGS, _MIN_READING_SHARE * mask.sum()):
        raise UnusableEvidence("the depth image has almost no readings on the fruit")


def plausible(factor: float, *, evidence: str, to_check: str) -> float:
    """The factor, if a fruit can be that large. Otherwise it raises `UnusableEvidence`."""
    if not _MIN_FACTOR < factor < _MAX_FACTOR:
        raise UnusableEvidence(
            f"{evidence} would make it {factor:.3g} times its usual size: check {to_check}"
        )
    return factor


def plausible_by_depth(factor: float) -> float:
    """A factor from the depth, checked by `plausible`."""
    return plausible(factor, evidence="the depth", to_check="its scale")


def _near_mode(values: Array, *, min_tolerance: float) -> Array:
    """Which of the values (N,) lie near their mode, the middle of their shortest half.

    Near is within twice that half's width, or within `min_tolerance` times the mode.
    """
    ordered = np.sort(values)
    half = len(values) // 2
    widths = ordered[half:] - ordered[: len(ordered) - half]
    mode = ordered[widths.argmin()] + widths.min() / 2
    return np.abs(values - mode) <= max(2 * widths.min(), min_tolerance * mode)
