"""Carrying the fit to a photo on against its depth, which also gives the size along each axis."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..arrays import Array
from ..geometry import icp
from ..geometry.planes import main_plane
from ..geometry.pointcloud import PointCloud
from ..geometry.transforms import from_Rt, invert, rotation_about, rotation_angle, umeyama
from ..shape.canonical_frame import is_elongated
from ..shape.category import Category
from ..shape.fitting import FIXED_SIGMA, FitState, PriorSigmas
from .dense_prediction import Correspondences, DensePrediction
from .metric_scale import NOT_THE_SHAPE, Misfit, require_readings
from .objective import (
    MEDIUM_KERNELS,
    MIN_CORRESPONDENCES,
    WIDE_KERNELS,
    Minimum,
    Objective,
    SolverStage,
)
from .residuals import BACKGROUND_LOGIT, depth_sigma

# Every start is fitted briefly. The best one is then finished, with the ground as well.
_TRIAL_STAGES = (WIDE_KERNELS, MEDIUM_KERNELS, SolverStage(iterations=2))
_FINAL_STAGES = (SolverStage(iterations=4),)

_LATTICE_PRIOR = PriorSigmas(size=0.3, axes=0.02, modes=0.8)
_AXES_PRIOR = PriorSigmas(size=0.3, axes=0.1, modes=FIXED_SIGMA)

# Depth is unreliable at the mask's edge.
_MASK_EROSION_PX = 2
# Points farther from the median depth than this share of the fruit's length are not on it.
_MAX_DEPTH_OFFSET = 0.6
_MAX_DEPTH_POINTS = 250
# A long fruit's ends have few points but tell the most about its roll, so they are oversampled.
_END_OVERSAMPLING = 10
_GROUND_STRIDE_PX = 4

# A fit stands if its median residual is under this many sigmas, or this share of the length.
_MAX_RESIDUAL_SIGMAS = 2.5
_MAX_RESIDUAL_SHARE = 0.03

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
    """Fits one category's fruit to the depth. `surface` is its base mesh's vertices and normals."""

    def __init__(self, category: Category, surface: PointCloud) -> None:
        self._category = category
        self._icp_target = surface[::_ICP_VERTEX_STRIDE]
        self._is_elongated = is_elongated(category.mesh.extent)

    def fit(self, objective: Objective, state: FitState, cloud: Array, *, lattice: bool) -> Minimum:
        """The minimum of an objective once the depth is added. Raises `UnusableEvidence`.

        Args:
            objective: The objective for the photo alone.
            state: Its minimum, at the category's size.
            cloud: Each crop pixel's measured point (S, S, 3) in metres, or zeros.
            lattice: Whether the shape may change too. Otherwise it is the category's mean.
        """
        points, factor = self._points_on_fruit(objective.prediction, state, cloud)
        prior_sigmas = _LATTICE_PRIOR if lattice else _AXES_PRIOR
        objective = replace(objective, depth_points=points, prior_sigmas=prior_sigmas)

        start = state.rescaled_along_ray(factor)
        if not lattice:
            start = replace(start, weights=0 * start.weights)
        starts = [start]
        if self._is_elongated:
            starts += self._icp_starts(start, objective.reprojection.correspondences, cloud, points)

        trials = [objective.minimise(each, _TRIAL_STAGES) for each in starts]
        converged = [trial for trial in trials if trial is not None]
        if converged:
            best = min(converged, key=lambda trial: trial.cost)
            ground = _ground_plane(objective.prediction, cloud, depth_sigma(points))
            final = replace(objective, ground=ground).minimise(best.state, _FINAL_STAGES)
            if final is not None and self._explains_depth(objective, final.state, points):
                return final
        raise Misfit(NOT_THE_SHAPE)

    def _points_on_fruit(
        self, prediction: DensePrediction, state: FitState, cloud: Array
    ) -> tuple[Array, float]:
        """A sample (N, 3) of the measured points on the fruit, and the rough scale they imply."""
        interior = ndimage.binary_erosion(prediction.visible_mask, iterations=_MASK_EROSION_PX)
        has_reading = interior & (cloud[..., 2] > 0)
        require_readings(has_reading, interior)
        points = cloud[has_reading]

        measured_depth = np.median(points[:, 2])
        # The visible surface lies about a third of the fruit's thickness before its origin.
        predicted_depth = state.T[2, 3] - self._category.mesh.extent.min() / 3
        factor = measured_depth / predicted_depth
        max_offset = _MAX_DEPTH_OFFSET * self._category.length * factor
        points = points[np.abs(points[:, 2] - measured_depth) < max_offset]
        end_oversampling = _END_OVERSAMPLING if self._is_elongated else 0
        return _subsample(points, end_oversampling), factor

    def _icp_starts(
        self, start: FitState, correspondences: Correspondences, cloud: Array, points: Array
    ) -> list[FitState]:
        """Other starts from rigid ICP, since a photo leaves a long fruit's tilt and roll uncertain.

        The ICP runs at the category's size, from several rolls about the fruit's axis.
        """
        length = self._category.length
        factor = start.scale.mean()
        source = points[:_ICP_POINTS] / factor
        columns, rows = np.rint(correspondences.pixels).astype(int).T
        measured = cloud[rows, columns] / factor
        is_on_fruit = np.abs(measured[:, 2] - np.median(source[:, 2])) < _MAX_DEPTH_OFFSET * length
        if is_on_fruit.sum() < MIN_CORRESPONDENCES:
            return []

        T_fruit_camera = umeyama(measured[is_on_fruit], correspondences.coordinates[is_on_fruit])
        rolls = [
            from_Rt(rotation_about(self._category.axis * step * (2 * np.pi) / _ICP_ROLLS))
            for step in range(_ICP_ROLLS)
        ]
        inverse_poses, distances = icp.multistart_icp(
            source=source,
            target=self._icp_target,
            starts=rolls @ T_fruit_camera,
            kernel_scales=length * _ICP_KERNEL_SCALES,
            disc_radius=_ICP_DISC_RADIUS * length,
        )
        poses = np.linalg.inv(inverse_poses[np.argsort(distances.mean(axis=1))])
        return [
            FitState(poses[index], np.ones(3), 0 * start.weights).rescaled_along_ray(factor)
            for index in icp.distinct_poses(poses, _are_apart, _ICP_STARTS)
        ]

    def _explains_depth(self, objective: Objective, state: FitState, points: Array) -> bool:
        local = objective.surface.vertices(state)
        _, _, distances = objective.surface.point_to_plane(state, local, points)
        tolerance = max(
            _MAX_RESIDUAL_SIGMAS * depth_sigma(points), _MAX_RESIDUAL_SHARE * self._category.length
        )
        return bool(np.median(np.abs(distances)) < tolerance)


def _subsample(points: Array, end_oversampling: float) -> Array:
    """Some of the points (N, 3). The outermost are `1 + end_oversampling` times as likely."""
    radii = np.linalg.norm(points[:, :2] - points[:, :2].mean(axis=0), axis=1)
    weights = 1 + end_oversampling * (radii / radii.max()) ** 4
    count = min(len(points), _MAX_DEPTH_POINTS)
    return np.random.default_rng(0).choice(points, count, replace=False, p=weights / weights.sum())


def _ground_plane(prediction: DensePrediction, cloud: Array, sigma: float) -> Array | None:
    """The plane (4,) that holds most of the crop's background, if there is one."""
    points = cloud[::_GROUND_STRIDE_PX, ::_GROUND_STRIDE_PX]
    logits = prediction.amodal_logits[::_GROUND_STRIDE_PX, ::_GROUND_STRIDE_PX]
    return main_plane(points[(logits < BACKGROUND_LOGIT) & (points[..., 2] > 0)], sigma)


def _are_apart(T_first: Array, T_second: Array) -> bool:
    return rotation_angle(invert(T_first) @ T_second) > _MIN_ANGLE_BETWEEN_STARTS
