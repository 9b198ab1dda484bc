"""Settling the size that one picture leaves open.

Scaling a fruit about the camera keeps its picture, so each way gives a factor for `Estimate.slid`.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage

from .arrays import Array
from .camera import Camera
from .cloud import unit
from .errors import PlantPoseError
from .estimate import Estimate, SizeSource
from .mesh import Mesh
from .raster import rasterise
from .rigid import transform

SIZES = (0.35, 2.8)
MIN_READINGS = 20
_MIN_PARALLAX = np.radians(3)


class Unusable(PlantPoseError):
    """The evidence does not tell this fruit's size. The message says why."""


def resized(
    estimate: Estimate, source: SizeSource, way: Callable[..., float], *evidence: object
) -> Estimate:
    """The estimate at the size that one of the ways below gives, or else with a note of why not."""
    try:
        return estimate.slid(way(*evidence), source)
    except Unusable as error:
        return estimate.unsized(error)


def depth_pairs(posed: Mesh, camera: Camera, depth: Array) -> tuple[Array, Array]:
    """Rendered and measured Z, at the pixels inside the outline whose ratio is the common one."""
    patch = rasterise(posed, camera)
    height, width = patch.mask.shape
    measured = depth[patch.y : patch.y + height, patch.x : patch.x + width]
    inside = ndimage.binary_erosion(patch.mask, iterations=1 + min(height, width) // 30)
    drawn, measured = patch.depth[inside & (measured > 0)], measured[inside & (measured > 0)]
    if len(drawn) < max(MIN_READINGS, 0.1 * inside.sum()):
        raise Unusable("the depth image has almost no readings on the fruit")
    kept = common(measured / drawn, 0.01)
    return drawn[kept], measured[kept]


def common(values: Array, least: float) -> Array:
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
        raise Unusable("the depth on the fruit is too scattered")
    return factor


def from_length(estimate: Estimate, length: float) -> float:
    return length / float(estimate.shape().extent.max())


def table_plane(given: Sequence[float]) -> Array:
    """The plane for `from_table`, from its normal and its distance from the camera in mm."""
    numbers = np.array(given, float)
    if (
        numbers.shape != (4,)
        or not np.isfinite(numbers).all()
        or not numbers[:3].any()
        or numbers[3] <= 0
    ):
        raise PlantPoseError(
            "A table is its upward normal in the camera's axes, then the "
            "camera's height over it in mm."
        )
    return np.append(unit(numbers[:3]), numbers[3] / 1000)


def from_table(estimate: Estimate, plane: Array) -> float:
    """For a fruit that rests on the plane `plane[:3] @ x + plane[3] = 0` of the camera's frame."""
    reach = (estimate.mesh().vertices @ plane[:3] / -plane[3]).max()
    return plausible(1 / reach if reach > 0 else np.inf, "the table", "its plane")


def from_views(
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
        raise Unusable("no other view shows this fruit from a different place")
    kept = common(np.array(factors), 0.1)
    factor = np.average(np.array(factors)[kept], weights=np.array(weights)[kept])
    return plausible(float(factor), "the views", "their poses")


def plausible(factor: float, source: str, suspect: str) -> float:
    if not SIZES[0] < factor < SIZES[1]:
        raise Unusable(f"{source} would make it {factor:.3g} times its usual size: check {suspect}")
    return factor
