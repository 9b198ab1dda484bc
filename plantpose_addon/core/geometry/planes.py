"""Finding the table or the ground among points, by RANSAC and a least-squares refit.

A plane is (4,): its unit normal and its offset, so a point's height is `plane @ (x, y, z, 1)`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from .pointcloud import MIN_POINTS, PointCloud
from .transforms import principal_axes, unit

# The table. Its cloud may have any units, so lengths are shares of the cloud's diagonal.
TABLE_POINTS = 3000
_TABLE_CANDIDATES = 100
_TABLE_VOTE_TOLERANCE = 0.015
_TABLE_MIN_NORMAL_COSINE = 0.9
_TABLE_REFITS = 3
_TABLE_MIN_INLIER_SHARE = 0.3
_TABLE_INLIER_SIGMAS = 3
_TABLE_MIN_SIGMA = 0.001
# The plane is raised by this much, so that none of the table's points lie above it.
_TABLE_CLEARANCE_SIGMAS = 3.5
# For Gaussian noise, sigma is about this many times the median absolute deviation.
_SIGMA_PER_MAD = 1.5

# What stands on the table.
_MIN_OBJECT_POINTS = 10
_MIN_SHARE_ABOVE = 0.7
_MIN_TABLE_TO_OBJECT_AREA = 1.3

# The main plane in a depth image.
_MAIN_CANDIDATES = 40
_MAIN_REFITS = 2
_MAIN_MIN_INLIER_SHARE = 0.5
_MAIN_INLIER_SIGMAS = 2.5


@dataclass(frozen=True, eq=False)
class _PlaneFit:
    """A least-squares plane through `centre`. Its `axes` (3, 3) are rows, with the normal last.

    `heights` (N,) and `inliers` (N,) are for all of the points, and `sigma` is the inliers' noise.
    """

    axes: Array
    centre: Array
    heights: Array
    inliers: Array
    sigma: float

    @property
    def normal(self) -> Array:
        return self.axes[2]


def find_table(cloud: PointCloud) -> Array | None:
    """A plane just over the flat ground that the rest stands on, or None if there is no such.

    Heights are positive above it. Each candidate is the tangent plane at one point.
    """
    cloud = cloud[:TABLE_POINTS]
    diagonal = float(np.linalg.norm(_robust_extent(cloud.points, trimmed_percent=1)))
    candidates = cloud[:_TABLE_CANDIDATES]
    is_parallel = np.abs(candidates.normals @ cloud.normals.T) > _TABLE_MIN_NORMAL_COSINE
    inliers = _vote(
        cloud.points, candidates, tolerance=_TABLE_VOTE_TOLERANCE * diagonal, may_vote=is_parallel
    )

    def sigma_of(heights: Array) -> float:
        return max(_SIGMA_PER_MAD * np.median(np.abs(heights)), _TABLE_MIN_SIGMA * diagonal)

    fit = _refit(
        cloud.points,
        inliers,
        rounds=_TABLE_REFITS,
        min_inlier_share=_TABLE_MIN_INLIER_SHARE,
        inlier_sigmas=_TABLE_INLIER_SIGMAS,
        sigma_of=sigma_of,
    )
    if fit is None or (~fit.inliers).sum() < _MIN_OBJECT_POINTS:
        return None
    up_sign = np.sign(np.median(fit.heights[~fit.inliers]))
    if not _supports_the_rest(fit, cloud.points, up_sign):
        return None
    up = up_sign * fit.normal
    return np.append(up, -up @ fit.centre - _TABLE_CLEARANCE_SIGMAS * fit.sigma)


def main_plane(points: Array, sigma: float) -> Array | None:
    """The plane that holds half of the points (N, 3), whose noise is `sigma`, if one does.

    Its height is positive at the origin. Each candidate is the plane through three points.
    """
    if len(points) < MIN_POINTS:
        return None
    triples = np.random.default_rng(0).integers(len(points), size=(3, _MAIN_CANDIDATES))
    a, b, c = points[triples]
    normals = np.cross(b - a, c - a)
    spans_a_plane = normals.any(axis=1)
    inliers = _vote(
        points,
        candidates=PointCloud(a, unit(normals)),
        tolerance=_MAIN_INLIER_SIGMAS * sigma,
        may_vote=spans_a_plane[:, None],
    )
    fit = _refit(
        points,
        inliers,
        rounds=_MAIN_REFITS,
        min_inlier_share=_MAIN_MIN_INLIER_SHARE,
        inlier_sigmas=_MAIN_INLIER_SIGMAS,
        sigma_of=lambda _: sigma,
    )
    if fit is None:
        return None
    offset = -fit.normal @ fit.centre
    return np.append(fit.normal, offset) * np.sign(offset)


def _vote(points: Array, candidates: PointCloud, *, tolerance: float, may_vote: Array) -> Array:
    """Which of the points (N, 3) are inliers of the candidate plane that has the most.

    Each of the C candidates is a point with a normal. `may_vote` broadcasts to (C, N).
    """
    offsets = np.sum(candidates.normals * candidates.points, axis=1)
    heights = candidates.normals @ points.T - offsets[:, None]
    votes = (np.abs(heights) < tolerance) & may_vote
    return votes[votes.sum(axis=1).argmax()]


def _refit(
    points: Array,
    inliers: Array,
    *,
    rounds: int,
    min_inlier_share: float,
    inlier_sigmas: float,
    sigma_of: Callable[[Array], float],
) -> _PlaneFit | None:
    """Fits a plane to the inliers and selects them anew, in turn. None if they are too few.

    `sigma_of` gives the noise from the heights of the points that the plane was fitted to.
    """
    for _ in range(rounds):
        if inliers.mean() < min_inlier_share:
            return None
        axes = principal_axes(points[inliers])
        centre = points[inliers].mean(axis=0)
        heights = (points - centre) @ axes[2]
        sigma = sigma_of(heights[inliers])
        inliers = np.abs(heights) < inlier_sigmas * sigma
    return _PlaneFit(axes=axes, centre=centre, heights=heights, inliers=inliers, sigma=sigma)


def _supports_the_rest(fit: _PlaneFit, points: Array, up_sign: float) -> bool:
    """Whether the other points lie mostly on one side of the plane, and cover less than it does."""
    is_above = up_sign * fit.heights > _TABLE_INLIER_SIGMAS * fit.sigma
    if is_above.sum() < _MIN_SHARE_ABOVE * (~fit.inliers).sum():
        return False

    def area(selected: Array) -> float:
        in_plane = points[selected] @ fit.axes[:2].T
        return float(np.prod(_robust_extent(in_plane, trimmed_percent=2)))

    # A box's side is flat too, but it does not reach out beyond the rest.
    return area(fit.inliers) >= _MIN_TABLE_TO_OBJECT_AREA * area(is_above)


def _robust_extent(points: Array, trimmed_percent: int) -> Array:
    """The range (D,) of points (N, D) on each axis, without this percentage at either end."""
    high, low = np.percentile(points, [100 - trimmed_percent, trimmed_percent], axis=0)
    return high - low
