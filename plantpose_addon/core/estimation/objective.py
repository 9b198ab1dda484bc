"""The solver's objective for one crop, and the stages of Gauss-Newton that minimise it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Array
from ..geometry.camera import Camera
from ..shape.category import Category
from ..shape.fitting import FitState, PriorSigmas
from .dense_prediction import DensePrediction, RotationPrediction
from .residuals import ReprojectionResiduals, Residuals, SurfaceResiduals, rotation_residuals

MIN_CORRESPONDENCES = 6

# Neighbouring pixels err together, so all correspondences weigh as this many independent ones.
_CORRESPONDENCE_WEIGHT = 12.0
_CORRESPONDENCE_WEIGHT_WITH_DEPTH = 0.5
_ROTATION_WEIGHT = 12.0
_ROTATION_WEIGHT_WITH_DEPTH = 0.1

# One step changes the distance by at most this share of it.
_MAX_DISTANCE_STEP = 0.25
# A fit has diverged once the fruit is nearer than this share of its length, or this far in metres.
_MIN_DISTANCE_SHARE = 0.6
_MAX_DISTANCE = 1e3


@dataclass(frozen=True)
class SolverStage:
    """Some iterations of Gauss-Newton with the same settings.

    Attributes:
        iterations: How many there are.
        uses_surface: Whether the silhouette, the depth and the ground count. Their pairs depend on
            the pose, so they need a rough one first.
        kernel_scale: How many times wider than in the end their robust kernels are.
    """

    iterations: int
    uses_surface: bool = True
    kernel_scale: int = 1


CORRESPONDENCES_ONLY = SolverStage(iterations=2, uses_surface=False)
# The kernels narrow step by step, so that a poor start is not taken for outliers.
WIDE_KERNELS = SolverStage(iterations=1, kernel_scale=3)
MEDIUM_KERNELS = SolverStage(iterations=1, kernel_scale=2)


@dataclass(frozen=True, eq=False)
class Minimum:
    """The state that a fit reached, with the cost and the Hessian from before its last step."""

    state: FitState
    cost: float
    hessian: Array


@dataclass(frozen=True, eq=False)
class Objective:
    """Everything that one fruit is fitted to, in the crop camera's frame.

    Attributes:
        category: The fruit's category.
        crop: The crop's camera.
        prediction: The network's prediction, for its silhouette.
        reprojection: The term for the correspondences.
        surface: The terms for the silhouette, the depth and the ground.
        rotation: The rotation head's prediction, if it is to count.
        prior_sigmas: How freely the size and the shape may change. By default the size is fixed.
        depth_points: Measured points (N, 3) on the fruit, in metres.
        ground: The plane (4,) that the fruit may rest on.
    """

    category: Category
    crop: Camera
    prediction: DensePrediction
    reprojection: ReprojectionResiduals
    surface: SurfaceResiduals
    rotation: RotationPrediction | None
    prior_sigmas: PriorSigmas = field(default_factory=PriorSigmas)
    depth_points: Array | None = None
    ground: Array | None = None

    def minimise(self, state: FitState, stages: Sequence[SolverStage]) -> Minimum | None:
        """Runs the stages in order from a state. It gives None if the fit diverges."""
        for stage in stages:
            for _ in range(stage.iterations):
                terms = self._terms(state, stage)
                jacobian = np.concatenate([term.jacobian for term in terms])
                residuals = np.concatenate([term.values for term in terms])
                step, hessian, prior_cost = self.prior_sigmas.gauss_newton_step(
                    state, jacobian, residuals
                )
                distance_step = abs(step[5] / state.T[2, 3])
                state = state.updated(step / max(1, distance_step / _MAX_DISTANCE_STEP))
                if self._has_diverged(state):
                    return None
        return Minimum(state, cost=prior_cost + float(residuals @ residuals), hessian=hessian)

    def _terms(self, state: FitState, stage: SolverStage) -> list[Residuals]:
        if self.depth_points is None:
            correspondence_weight = _CORRESPONDENCE_WEIGHT
            rotation_weight = _ROTATION_WEIGHT
        else:
            correspondence_weight = _CORRESPONDENCE_WEIGHT_WITH_DEPTH
            rotation_weight = _ROTATION_WEIGHT_WITH_DEPTH

        terms = [self.reprojection(state, correspondence_weight)]
        if self.rotation is not None:
            terms.append(rotation_residuals(state, self.rotation, rotation_weight))
        if stage.uses_surface:
            terms += self._surface_terms(state, stage.kernel_scale)
        return terms

    def _surface_terms(self, state: FitState, kernel_scale: int) -> list[Residuals]:
        surface = self.surface
        local = surface.vertices(state)
        silhouette = surface.silhouette(
            state, local, self.prediction, crop=self.crop, kernel_scale=kernel_scale
        )
        terms = [silhouette]
        if self.depth_points is not None:
            terms.append(surface.depth(state, local, self.depth_points, kernel_scale=kernel_scale))
        if self.ground is not None:
            terms.append(surface.ground(state, local, self.ground))
        return terms

    def _has_diverged(self, state: FitState) -> bool:
        min_distance = _MIN_DISTANCE_SHARE * self.category.length * state.scale.mean()
        return not min_distance < state.T[2, 3] < _MAX_DISTANCE
