"""The evidence for the true size, which one picture leaves open.

Scaling a fruit about the camera keeps its picture, so each kind of evidence gives one factor.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from scipy import ndimage

from ..arrays import Array
from ..errors import PlantPoseError
from ..geometry.camera import Camera
from ..geometry.mesh import Mesh
from ..geometry.raster import rasterise
from ..geometry.transforms import transform, unit
from ..geometry.units import stated_size
from .estimate import Estimate, SizeSource

SIZES = (0.35, 2.8)
MIN_READINGS = 20
_MIN_PARALLAX = np.radians(3)


class UnusableEvidence(PlantPoseError):
    """The evidence does not tell this fruit's size. The message says why."""


class SizeEvidence(Protocol):
    source: ClassVar[SizeSource]

    def factor(self, estimate: Estimate) -> float:
        """How many times larger and farther the fruit is. Raises `UnusableEvidence`."""


@dataclass(frozen=True, eq=False)
class DepthEvidence:
    """`depth` (H, W) is Z in metres, with 0 for no reading."""

    source: ClassVar[SizeSource] = "depth"

    camera: Camera
    depth: Array

    def factor(self, estimate: Estimate) -> float:
        return from_depth(estimate.mesh(), self.camera, self.depth)


class LengthEvidence:
    """The length of every fruit, along the longest side of its box."""

    source: ClassVar[SizeSource] = "length"

    def __init__(self, length_mm: float) -> None:
        stated_size(None, length_mm)
        self._length = length_mm / 1000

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
        share_of_height = (estimate.mesh().vertices @ self._normal / -self._height).max()
        factor = 1 / share_of_height if share_of_height > 0 else np.inf
        return plausible(factor, "the table", "its plane")


@dataclass(frozen=True, eq=False)
class ViewsEvidence:
    """`others` has each other view's `T_world_camera`, and the fruit that were found in it."""

    source: ClassVar[SizeSource] = "views"

    T_world_camera: Array
    others: Sequence[tuple[Array, list[Estimate]]]

    def factor(self, estimate: Estimate) -> float:
        return _triangulate(estimate, self.T_world_camera, self.others)


def depth_pairs(posed: Mesh, camera: Camera, depth: Array) -> tuple[Array, Array]:
    """Rendered and measured Z, at the pixels inside the outline whose ratio is the common one."""
    patch = rasterise(posed, camera)
    height, width = patch.mask.shape
    measured = depth[patch.y : patch.y + height, patch.x : patch.x + width]
    inside = ndimage.binary_erosion(patch.mask, iterations=1 + min(height, width) // 30)
    drawn, measured = patch.depth[inside & (measured > 0)], measured[inside & (measured > 0)]
    if len(drawn) < max(MIN_READINGS, 0.1 * inside.sum()):
        raise UnusableEvidence("the depth image has almost no readings on the fruit")
    kept = near_mode(measured / drawn, 0.01)
    return drawn[kept], measured[kept]


def near_mode(values: Array, least: float) -> Array:
    """Which values lie near the densest half of them, to at least `least` of their size."""
    ordered, half = np.sort(values), len(values) // 2
    widths = ordered[half:] - ordered[: len(ordered) - half]
    middle = ordered[widths.argmin()] + widths.min() / 2
    return np.abs(values - middle) <= max(2 * widths.min(), least * middle)


def from_depth(posed: Mesh, camera: Camera, depth: Array) -> float:
    """The picking paper's refinement in closed form: the least-squares factor on one render."""
    drawn, measured = depth_pairs(posed, camera, depth)
    factor = plausible(float(measured @ drawn / (drawn @ drawn)), "the depth", "its scale")
    if np.std(measured / factor - drawn) > 0.25 * posed.extent.max():
        raise UnusableEvidence("the depth on the fruit is too scattered")
    return factor


def plausible(factor: float, source: str, suspect: str) -> float:
    if not SIZES[0] < factor < SIZES[1]:
        raise UnusableEvidence(
            f"{source} would make it {factor:.3g} times its usual size: check {suspect}"
        )
    return factor


def _triangulate(
    own: Estimate, T_world_camera: Array, others: Sequence[tuple[Array, list[Estimate]]]
) -> float:
    """`others` are the other views: each `T_world_camera`, and the fruit found there."""
    eye = T_world_camera[:3, 3]
    ray = transform(T_world_camera, own.T_camera_fruit[:3, 3]) - eye
    factors, weights = [], []
    for T, estimates in others:
        options = []
        for other in (e for e in estimates if e.category.name == own.category.name):
            sight = transform(T, other.T_camera_fruit[:3, 3]) - T[:3, 3]
            sine = np.linalg.norm(np.cross(unit(ray), unit(sight)))
            if sine > np.sin(_MIN_PARALLAX):
                rays = np.column_stack([ray, -sight])
                both = np.linalg.lstsq(rays, T[:3, 3] - eye, rcond=None)[0]
                miss = np.linalg.norm(rays @ both - T[:3, 3] + eye) / own.category.length
                # The same fruit's rays meet, and both views then give it the same size.
                if both.min() > 0 and (doubt := miss + abs(np.log(both[0] / both[1]))) < 0.35:
                    options.append((doubt, both[0], sine**2))
        if options:
            factors.append(min(options)[1])
            weights.append(min(options)[2])
    if not factors:
        raise UnusableEvidence("no other view shows this fruit from a different place")
    kept = near_mode(np.array(factors), 0.1)
    factor = np.average(np.array(factors)[kept], weights=np.array(weights)[kept])
    return plausible(float(factor), "the views", "their poses")
