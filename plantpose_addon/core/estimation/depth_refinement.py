"""Carrying the fit to a photo on against its depth, which also gives the size along each axis."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..arrays import Array
from ..geometry import icp
from ..geometry.planes import main_plane
from ..geometry.pointcloud import PointCloud
from ..geometry.transforms import from_Rt, rotation_about, umeyama
from ..shape.fitting import FIXED_SIGMA, FitState, PriorSigmas
from ..shape.symmetry import rotation_error
from .dense_prediction import Correspondences
from .metric_scale import NOT_THE_SHAPE, Misfit, require_readings
from .objective import (
    MEDIUM_KERNELS,
    MIN_CORRESPONDENCES,
    WIDE_KERNELS,
    Minimum,
    Objective,
    SolverStage,
)
from .residuals import DepthTerm, Meshes, depth_sigma
from .sighting import Guess, Sighting
from .surface import FitSurface

# Every start is fitted briefly. The best one is then finished, with the ground as well.
_TRIAL_STAGES = (WIDE_KERNELS, MEDIUM_KERNELS, SolverStage(iterations=2))
_FINAL_STAGES = (SolverStage(iterations=4),)
# A lone start needs no trial.
_DIRECT_STAGES = (WIDE_KERNELS, MEDIUM_KERNELS, SolverStage(iterations=2))

LATTICE_PRIOR = PriorSigmas(size=0.3, axes=0.02, modes=0.8)
AXES_PRIOR = PriorSigmas(size=0.3, axes=0.1, modes=FIXED_SIGMA)

# Depth is unreliable at the mask's edge.
_MASK_EROSION_PX = 2
# Points farther from the median depth than this share of the fruit's length are not on it.
_MAX_DEPTH_OFFSET = 0.6
_MAX_DEPTH_POINTS = 250
# A long fruit's ends have few points but tell the most about its roll, so they are oversampled.
_END_OVERSAMPLING = 10
_GROUND_STRIDE_PX = 4
# The network's outline of a long fruit lies about this far inside the true one, in the crop's
# pixels. That would cost a twentieth of the measured volume.
_LONG_FRUIT_INSET_PX = 0.3

# A fit stands if this share of the points lie near it. Near is the largest of: some sigmas of
# noise, a share of its length, and a share of its thickness, since real depth is lumpy on skin.
MIN_INLIER_SHARE = 0.5
_MAX_RESIDUAL_SIGMAS = 2.5
_MAX_RESIDUAL_LENGTHS = 0.03
_MAX_RESIDUAL_THICKNESSES = 0.07

# The ICP that proposes other starts. Its lengths are shares of the fruit's.
_ICP_ROLLS = 8
_ICP_POINTS = 80
_ICP_VERTEX_STRIDE = 2
_ICP_KERNEL_SCALES = np.geomspace(0.15, 0.03, num=6)
_ICP_DISC_RADIUS = 0.02
# This many of its poses are kept, which must be this many radians apart.
_ICP_STARTS = 2
_MIN_ANGLE_BETWEEN_STARTS = 0.5


class DepthRefiner:
    """Fits one category's fruit to the depth."""

    def __init__(self, surface: FitSurface) -> None:
        self._surface = surface
        self._category = surface.category
        base_surface = PointCloud(surface.mesh.vertices, surface.mesh.vertex_normals())
        self._icp_target = base_surface[::_ICP_VERTEX_STRIDE]

    def with_depth(
        self, sighting: Sighting, state: FitState, visible: Array, cloud: Array
    ) -> Sighting:
        """The sighting with measured points and the ground. Raises `UnusableEvidence`.

        Args:
            sighting: What the photo shows.
            state: A fit to that, at any size.
            visible: The crop's pixels (S, S) that show the fruit.
            cloud: Each crop pixel's measured point (S, S, 3) in metres, or zeros.
        """
        interior = ndimage.binary_erosion(visible, iterations=_MASK_EROSION_PX)
        has_reading = interior & (cloud[..., 2] > 0)
        require_readings(has_reading, interior)
        points = cloud[has_reading]

        distance = np.quantile(points[:, 2], 0.5, method="lower")
        length = self._category.length * state.scale.mean() * self._factor(state, distance)
        points = points[np.abs(points[:, 2] - distance) < _MAX_DEPTH_OFFSET * length]
        points = _subsample(points, _END_OVERSAMPLING if self._surface.is_long else 0)
        ground = ground_plane(sighting.is_background, cloud, depth_sigma(points))
        outline = sighting.silhouette
        # Only a network gives correspondences.
        if self._surface.is_long and sighting.correspondences is not None:
            pixels = outline.pixels + _LONG_FRUIT_INSET_PX * outline.normals
            outline = replace(outline, pixels=pixels)
        return replace(sighting, silhouette=outline, depth_points=points, ground=ground)

    def starts(
        self, sighting: Sighting, state: FitState, cloud: Array, *, search: bool
    ) -> list[FitState]:
        """A fit to the photo, slid to the sighting's depth, and with `search` other likely ones."""
        points = sighting.depth_points
        assert points is not None
        start = state.rescaled_along_ray(self._factor(state, np.median(points[:, 2])))
        if not search or not self._surface.is_long or sighting.correspondences is None:
            return [start]
        return [start, *self._icp_starts(start, sighting.correspondences, cloud, points)]

    def fit(
        self, sighting: Sighting, starts: Sequence[FitState], guess: Guess, sigmas: PriorSigmas
    ) -> Minimum:
        """The best minimum for a sighting with depth. Raises `Misfit` if none explains it."""
        stages: Sequence[SolverStage] = _DIRECT_STAGES
        if len(starts) > 1:
            trials = self.trials(sighting, starts, [guess] * len(starts), sigmas)
            starts = [trials[0].state]
            stages = _FINAL_STAGES
        objective = Objective(self._surface, [sighting], [guess], prior_sigmas=sigmas)
        (minimum,) = objective.minimise(starts, stages)
        if minimum is None or self.inlier_share(sighting, minimum) <= MIN_INLIER_SHARE:
            raise Misfit(NOT_THE_SHAPE)
        return minimum

    def trials(
        self,
        sighting: Sighting,
        starts: Sequence[FitState],
        guesses: Sequence[Guess],
        sigmas: PriorSigmas,
    ) -> list[Minimum]:
        """A brief fit from each start, the best first. Raises `Misfit` if all diverge."""
        sightings = [replace(sighting, ground=None)] * len(starts)
        objective = Objective(self._surface, sightings, guesses, prior_sigmas=sigmas)
        minima = list(filter(None, objective.minimise(starts, _TRIAL_STAGES)))
        if not minima:
            raise Misfit(NOT_THE_SHAPE)
        return sorted(minima, key=lambda minimum: minimum.cost)

    def rigid_starts(
        self, points: Array, T_fruit_cameras: Array, *, size: float, count: int
    ) -> list[FitState]:
        """The best few distinct results of rigid ICP from poses (H, 4, 4) to points (N, 3).

        The fruit is `size` times its category's, and the poses are for the points divided by that.
        """
        length = self._category.length
        inverse_poses, distances = icp.multistart_icp(
            source=points[:_ICP_POINTS] / size,
            target=self._icp_target,
            starts=T_fruit_cameras,
            kernel_scales=length * _ICP_KERNEL_SCALES,
            disc_radius=_ICP_DISC_RADIUS * length,
        )
        poses = np.linalg.inv(inverse_poses[np.argsort(distances.mean(axis=1))])
        weights = np.zeros(len(self._surface.prior.modes))
        return [
            FitState(poses[index], np.ones(3), weights).rescaled_along_ray(size)
            for index in icp.distinct_poses(poses, self._are_apart, count)
        ]

    def inlier_share(self, sighting: Sighting, minimum: Minimum) -> float:
        """How many of a sighting's measured points lie on the fitted surface, from 0 to 1."""
        assert sighting.depth_points is not None
        meshes = Meshes.of(self._surface, FitState.stacked([minimum.state]), minimum.offsets[None])
        _, _, distances = DepthTerm(self._surface, [sighting]).point_to_plane(meshes)
        tolerance = max(
            _MAX_RESIDUAL_SIGMAS * depth_sigma(sighting.depth_points),
            _MAX_RESIDUAL_LENGTHS * self._category.length,
            _MAX_RESIDUAL_THICKNESSES * self._surface.mesh.extent.min(),
        )
        return float(np.mean(np.abs(distances) < tolerance))

    def _are_apart(self, T_first: Array, T_second: Array) -> bool:
        return rotation_error(self._category, T_first, T_second) > _MIN_ANGLE_BETWEEN_STARTS

    def _factor(self, state: FitState, distance: float) -> float:
        """How many times larger and farther a fit is, if its visible surface lies this far away."""
        # That surface lies about a third of the fruit's thickness before its origin.
        thickness = self._category.mesh.extent.min() * state.scale.mean()
        return float(distance / (state.T[2, 3] - thickness / 3))

    def _icp_starts(
        self, start: FitState, correspondences: Correspondences, cloud: Array, points: Array
    ) -> list[FitState]:
        """Other starts from rigid ICP, since a photo leaves a long fruit's tilt and roll uncertain.

        The ICP runs at the category's size, from several rolls about the fruit's axis.
        """
        length = self._category.length
        factor = start.scale.mean()
        columns, rows = np.rint(correspondences.pixels).astype(int).T
        measured = cloud[rows, columns] / factor
        distance = np.median(points[:, 2]) / factor
        is_on_fruit = np.abs(measured[:, 2] - distance) < _MAX_DEPTH_OFFSET * length
        if is_on_fruit.sum() < MIN_CORRESPONDENCES:
            return []

        T_fruit_camera = umeyama(measured[is_on_fruit], correspondences.coordinates[is_on_fruit])
        rolls = [
            from_Rt(rotation_about(self._category.axis * step * (2 * np.pi) / _ICP_ROLLS))
            for step in range(_ICP_ROLLS)
        ]
        return self.rigid_starts(points, rolls @ T_fruit_camera, size=factor, count=_ICP_STARTS)


def _subsample(points: Array, end_oversampling: float) -> Array:
    """Some of the points (N, 3). The outermost are `1 + end_oversampling` times as likely."""
    radii = np.linalg.norm(points[:, :2] - points[:, :2].mean(axis=0), axis=1)
    weights = 1 + end_oversampling * (radii / radii.max()) ** 4
    count = min(len(points), _MAX_DEPTH_POINTS)
    return np.random.default_rng(0).choice(points, count, replace=False, p=weights / weights.sum())


def ground_plane(is_background: Array, cloud: Array, sigma: float) -> Array | None:
    """The plane (4,) that holds most of the crop's background, if there is one."""
    points = cloud[::_GROUND_STRIDE_PX, ::_GROUND_STRIDE_PX]
    is_background = is_background[::_GROUND_STRIDE_PX, ::_GROUND_STRIDE_PX]
    return main_plane(points[is_background & (points[..., 2] > 0)], sigma)
