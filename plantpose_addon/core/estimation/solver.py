"""One robust least-squares fit of pose and lattice to a dense prediction, under the shape prior.

`residuals` has the terms, `objective` minimises their sum, and `depth_refinement` adds the depth.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array
from ..geometry.camera import Camera
from ..geometry.pnp import initial_pose
from ..geometry.pointcloud import PointCloud
from ..geometry.raster import rasterise
from ..geometry.transforms import transform
from ..shape.category import Category
from ..shape.fitting import FitState
from ..shape.prior import ShapePrior
from ..shape.symmetry import flip_transform, mirror_axis
from ..threads import one_thread
from .dense_prediction import Correspondences, DensePrediction, reflection_signs
from .depth_refinement import DepthRefiner
from .estimate import Estimate
from .objective import (
    CORRESPONDENCES_ONLY,
    MEDIUM_KERNELS,
    MIN_CORRESPONDENCES,
    WIDE_KERNELS,
    Minimum,
    Objective,
    SolverStage,
)
from .residuals import ReprojectionResiduals, SurfaceResiduals

_NARROW_KERNELS = SolverStage(iterations=3)
_PHOTO_STAGES = (CORRESPONDENCES_ONLY, WIDE_KERNELS, MEDIUM_KERNELS, _NARROW_KERNELS)
_FLIPPED_POSE_STAGES = (CORRESPONDENCES_ONLY, WIDE_KERNELS)

# Set on held-out renders: the cost of a fit whose covariance is right as it stands.
_EXPECTED_COST = 10.0
# Set on held-out renders: the uncertainty at which half of the rotations are over 30° off.
_EVEN_ODDS_UNCERTAINTY = 0.032
_UNCERTAINTY_SIGMA_POWER = 1.5
# A little over 1, so that a perfect mask leaves some uncertainty.
_UNCERTAINTY_SCORE_CEILING = 1.01


@dataclass(frozen=True, eq=False)
class Solution:
    """An estimate in the crop camera's frame, with the fit that `Solver.refine` goes on from."""

    estimate: Estimate
    state: FitState
    objective: Objective


class Solver:
    """Finds the pose and shape of one category's fruit from dense predictions.

    `mirror` is the index of the axis on which the category is mirror-symmetric, or None.
    """

    def __init__(self, category: Category) -> None:
        self.category = category
        self.prior = ShapePrior(category)
        self.mirror_axis = mirror_axis(category)
        self._T_flip = flip_transform(category)
        self._base_surface = PointCloud(category.mesh.vertices, category.mesh.vertex_normals())
        self._vertex_tree = KDTree(category.mesh.vertices)
        self._surface_residuals = SurfaceResiduals(category, self.prior)
        self._depth_refiner = DepthRefiner(category, self._base_surface)

    @one_thread
    def solve(
        self, prediction: DensePrediction, crop: Camera, min_score: float = 0.0
    ) -> Solution | None:
        """The fruit at its category's size, or None if the crop shows none that scores enough.

        Its score is the mask's certainty times the IoU of that mask with the fitted mesh's.
        """
        normalised = prediction.correspondences()
        certainty = prediction.certainty()
        if len(normalised.pixels) < MIN_CORRESPONDENCES or certainty < min_score:
            return None
        correspondences = self._facing_camera(self._in_metres(normalised), crop)
        objective = Objective(
            category=self.category,
            crop=crop,
            prediction=prediction,
            reprojection=ReprojectionResiduals(self.category, self.prior, correspondences, crop),
            surface=self._surface_residuals,
            rotation=prediction.rotation,
        )
        minimum = objective.minimise(self._initial_state(correspondences, crop), _PHOTO_STAGES)
        if minimum is None:
            return None

        estimate = self._estimate(minimum, has_metric_scale=False)
        iou = _mask_iou(estimate, crop, prediction.amodal_mask)
        score = float(iou * certainty)
        if score < min_score:
            return None
        if prediction.rotation:
            confidence = prediction.rotation.confidence
        else:
            confidence = _heuristic_confidence(normalised, iou, certainty)
        estimate = replace(
            estimate,
            score=score,
            confidence=confidence,
            T_camera_flipped=self._flipped_pose(objective),
        )
        return Solution(estimate, minimum.state, objective)

    @one_thread
    def refine(self, solution: Solution, cloud: Array, lattice: bool = True) -> Estimate:
        """Fits the pose, the size along each axis and, with `lattice`, the shape to the depth.

        `cloud` (S, S, 3) is each crop pixel's measured point, in metres. Raises `UnusableEvidence`.
        """
        minimum = self._depth_refiner.fit(
            solution.objective, solution.state, cloud, lattice=lattice
        )
        return replace(
            self._estimate(minimum, has_metric_scale=True),
            score=solution.estimate.score,
            confidence=solution.estimate.confidence,
            T_camera_flipped=minimum.state.T @ self._T_flip,
            size_from="depth",
            unrefined=solution.estimate,
        )

    def _in_metres(self, normalised: Correspondences) -> Correspondences:
        half_extent = self.category.mesh.extent / 2
        return Correspondences(
            pixels=normalised.pixels,
            coordinates=normalised.coordinates * half_extent,
            sigmas=normalised.sigmas * half_extent,
        )

    def _facing_camera(self, correspondences: Correspondences, crop: Camera) -> Correspondences:
        """Whichever faces the camera: the correspondences, or their look-alike mirror image."""
        if self.mirror_axis is None:
            return correspondences
        _, nearest = self._vertex_tree.query(correspondences.coordinates)
        mean_normal = self._base_surface.normals[nearest].mean(axis=0)
        view_direction = _weak_perspective_pose(correspondences, crop)[2, :3]
        if mean_normal @ view_direction > 0:
            mirrored = correspondences.coordinates * reflection_signs(self.mirror_axis)
            return replace(correspondences, coordinates=mirrored)
        return correspondences

    def _initial_state(self, correspondences: Correspondences, crop: Camera) -> FitState:
        """The category's mean shape at its own size, in a first pose."""
        T = _weak_perspective_pose(correspondences, crop)
        return FitState(T, np.ones(3), np.zeros(len(self.prior.modes)))

    def _flipped_pose(self, objective: Objective) -> Array | None:
        """The pose with the fruit's two ends swapped, or None if that fit diverges.

        The silhouette tells the stem's end less well than the network, so it is only offered.
        """
        original = objective.reprojection.correspondences
        flipped = replace(original, coordinates=transform(self._T_flip, original.coordinates))
        reprojection = ReprojectionResiduals(self.category, self.prior, flipped, objective.crop)
        objective = replace(objective, reprojection=reprojection, rotation=None)
        start = self._initial_state(flipped, objective.crop)
        minimum = objective.minimise(start, _FLIPPED_POSE_STAGES)
        return None if minimum is None else minimum.state.T

    def _estimate(self, minimum: Minimum, *, has_metric_scale: bool) -> Estimate:
        state = minimum.state
        inflation = max(1, minimum.cost / _EXPECTED_COST)
        covariance = np.linalg.inv(minimum.hessian)[:6, :6] * inflation
        if not has_metric_scale:
            # The unknown size makes the position uncertain along the view ray.
            position = state.T[:3, 3]
            covariance[3:, 3:] += self.prior.size_sigma**2 * np.outer(position, position)
        return Estimate(
            category=self.category,
            T_camera_fruit=state.T,
            offsets=self.prior.mean + np.tensordot(state.weights, self.prior.modes, axes=1),
            covariance=covariance,
            scale=state.scale if has_metric_scale else np.ones(3),
        )


def _weak_perspective_pose(correspondences: Correspondences, crop: Camera) -> Array:
    """A first `T_crop_fruit`, with each correspondence weighted by its inverse variance."""
    image_points = crop.rays(correspondences.pixels)[:, :2]
    weights = 1 / correspondences.sigmas.sum(axis=1) ** 2
    return initial_pose(correspondences.coordinates, image_points, weights)


def _mask_iou(estimate: Estimate, crop: Camera, mask: Array) -> float:
    """The IoU of a mask (S, S) with the estimate's rendered one."""
    raster = rasterise(estimate.mesh(), crop)
    rendered = raster.in_frame(raster.mask, crop)
    return (rendered & mask).sum() / (rendered | mask).sum()


def _heuristic_confidence(normalised: Correspondences, iou: float, certainty: float) -> float:
    """The rotation's confidence for a model without a rotation head, from its other outputs."""
    mean_sigma = normalised.sigmas.sum(axis=1).mean()
    iou_shortfall = _UNCERTAINTY_SCORE_CEILING - iou
    certainty_shortfall = _UNCERTAINTY_SCORE_CEILING - certainty
    mask_error = np.sqrt(iou_shortfall * certainty_shortfall)
    uncertainty = mean_sigma**_UNCERTAINTY_SIGMA_POWER * mask_error
    return float(1 / (1 + (uncertainty / _EVEN_ODDS_UNCERTAINTY) ** 2))
