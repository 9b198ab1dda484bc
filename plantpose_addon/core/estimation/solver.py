"""One robust least-squares fit of pose and lattice to a crop's maps, under the shape prior.

With depth, the same fit also finds the size along each axis.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ..arrays import Array
from ..geometry import icp
from ..geometry.camera import Camera
from ..geometry.planes import main_plane
from ..geometry.pnp import initial_pose
from ..geometry.pointcloud import PointCloud
from ..geometry.raster import rasterise
from ..geometry.transforms import (
    from_Rt,
    invert,
    rotation_about,
    rotation_angle,
    transform,
    umeyama,
)
from ..shape.canonical_frame import is_elongated
from ..shape.category import Category
from ..shape.fitting import PINNED, FitState, PriorSigmas
from ..shape.prior import ShapePrior
from ..shape.symmetry import end_for_end, mirror_axis
from ..threads import one_thread
from . import metric_scale
from .dense_prediction import Correspondences, DensePrediction, RotationPrediction
from .estimate import Estimate
from .residuals import ReprojectionResiduals, SurfaceResiduals, depth_sigma, rotation_residuals

_MIN_MATCHES = 6
# Neighbouring pixels err together, so all of a crop's matches weigh as this many independent ones.
_MATCHES_WORTH, _MATCHES_WORTH_WITH_DEPTH = 12.0, 0.5
_TURN_WORTH, _TURN_WORTH_WITH_DEPTH = 12.0, 0.1
_MATCH_ROUNDS, _OUTLINE_ROUNDS = 2, 5
_DEPTH_POINTS, _ENDS_FAVOURED = 250, 10
_FIXED_SIZE = PriorSigmas()
_LATTICE, _AXES = (
    PriorSigmas(size=0.3, axes=0.02, modes=0.8),
    PriorSigmas(size=0.3, axes=0.1, modes=PINNED),
)
# Set on held-out renders: the cost of a fit whose covariance is right as it stands, and the doubt
# at which half of the rotations are over 30° off.
_EXPECTED_COST = 10.0
_EVEN_DOUBT = 0.032


@dataclass(frozen=True, eq=False)
class _Evidence:
    matches: ReprojectionResiduals
    maps: DensePrediction
    turn: RotationPrediction | None
    crop: Camera
    points: Array | None = None
    freedom: PriorSigmas = _FIXED_SIZE
    ground: Array | None = None


@dataclass(frozen=True, eq=False)
class _Fit:
    state: FitState
    cost: float
    normal: Array


@dataclass(frozen=True, eq=False)
class Solution:
    """An estimate in the crop camera's frame, with the fit that depth can go on from."""

    estimate: Estimate
    fit: _Fit
    evidence: _Evidence


class Solver:
    def __init__(self, category: Category) -> None:
        self.category, self.prior = category, ShapePrior(category)
        self.mirror = mirror_axis(category)
        self._surface = SurfaceResiduals(category, self.prior)
        self._tree, self._normals = KDTree(category.mesh.vertices), category.mesh.vertex_normals()
        self._flip = end_for_end(category)

    @one_thread
    def solve(self, maps: DensePrediction, crop: Camera, min_score: float = 0.0) -> Solution | None:
        """The fruit at its category's size, or None if the crop shows none that scores enough."""
        read, half = maps.matches(), self.category.mesh.extent / 2
        certainty = maps.certainty()
        if len(read.pixels) < _MIN_MATCHES or certainty < min_score:
            return None
        matches = self._facing(
            Correspondences(read.pixels, read.coordinates * half, read.spread * half), crop
        )
        turn = maps.turn
        fit, evidence = self._from_colour(matches, maps, turn, crop, _OUTLINE_ROUNDS)
        if fit is None:
            return None
        estimate = self._estimate(fit, sized=False)
        patch = rasterise(estimate.mesh(), crop)
        drawn, said = patch.in_frame(patch.mask, crop), maps.whole > 0
        agreement = (drawn & said).sum() / (drawn | said).sum()
        if agreement * certainty < min_score:
            return None
        # The outline picks the stem's end less well than the network, so this is only offered.
        swapped = replace(matches, coordinates=transform(self._flip, matches.coordinates))
        other = self._from_colour(swapped, maps, None, crop, 1)[0]
        estimate = replace(
            estimate,
            score=float(agreement * certainty),
            confidence=turn.confidence if turn else _trust(read, agreement, certainty),
            T_camera_flipped=other.state.T if other else None,
        )
        return Solution(estimate, fit, evidence)

    @one_thread
    def refine(self, solution: Solution, cloud: Array, lattice: bool = True) -> Estimate:
        """Fit the pose, the size along each axis and, with `lattice`, the shape to the depth.

        `cloud` (S, S, 3) is each pixel's measured point. Raises `UnusableEvidence`.
        """
        estimate = solution.estimate
        evidence = replace(solution.evidence, freedom=_LATTICE if lattice else _AXES)
        deep = self._with_depth(solution.fit, evidence, cloud)
        return replace(
            self._estimate(deep, sized=True),
            score=estimate.score,
            confidence=estimate.confidence,
            T_camera_flipped=deep.state.T @ self._flip,
            size_from="depth",
            unrefined=estimate,
        )

    def _estimate(self, fit: _Fit, sized: bool) -> Estimate:
        T = fit.state.T
        covariance = np.linalg.inv(fit.normal)[:6, :6] * max(1, fit.cost / _EXPECTED_COST)
        if not sized:
            covariance[3:, 3:] += self.prior.size_spread**2 * np.outer(T[:3, 3], T[:3, 3])
        offsets = self.prior.mean + np.tensordot(fit.state.weights, self.prior.modes, 1)
        scale = fit.state.scale if sized else np.ones(3)
        return Estimate(self.category, T, offsets, covariance=covariance, scale=scale)

    def _facing(self, matches: Correspondences, crop: Camera) -> Correspondences:
        """The matches or their mirror image, which look the same: whichever face the camera."""
        if self.mirror is None:
            return matches
        points = matches.coordinates
        normal = self._normals[self._tree.query(points)[1]].mean(axis=0)
        away = normal @ _start(matches, crop)[2, :3] > 0
        return replace(matches, coordinates=points * (1 - 2 * away * np.eye(3)[self.mirror]))

    def _from_colour(
        self,
        matches: Correspondences,
        maps: DensePrediction,
        turn: RotationPrediction | None,
        crop: Camera,
        rounds: int,
    ) -> tuple[_Fit | None, _Evidence]:
        evidence = _Evidence(
            ReprojectionResiduals(self.category, self.prior, matches, crop), maps, turn, crop
        )
        state = FitState(_start(matches, crop), np.ones(3), np.zeros(len(self.prior.modes)))
        return self._fit(state, evidence, range(-_MATCH_ROUNDS, rounds)), evidence

    def _fit(self, state: FitState, evidence: _Evidence, steps: range) -> _Fit | None:
        """Steps below 0 use the matches alone, and those below 2 are lenient."""
        points = evidence.points
        worth = _MATCHES_WORTH if points is None else _MATCHES_WORTH_WITH_DEPTH
        turn_worth = _TURN_WORTH if points is None else _TURN_WORTH_WITH_DEPTH
        for step in steps:
            terms = [evidence.matches(state, worth)]
            if evidence.turn:
                terms.append(rotation_residuals(state, evidence.turn, turn_worth))
            if step >= 0:
                local, slack = self._surface.vertices(state), max(1, 3 - step)
                terms.append(
                    self._surface.outline_terms(state, local, evidence.maps, evidence.crop, slack)
                )
                if points is not None:
                    terms.append(self._surface.depth_terms(state, local, points, slack))
                if evidence.ground is not None:
                    terms.append(self._surface.ground_terms(state, local, evidence.ground))
            J, residuals = (np.concatenate(part) for part in zip(*terms, strict=True))
            change, normal, cost = evidence.freedom.solve(state, J, residuals)
            # At most a quarter of the distance.
            state = state.stepped(change / max(1, 4 * abs(change[5] / state.T[2, 3])))
            if not 0.6 * self.category.length * state.scale.mean() < state.T[2, 3] < 1e3:
                return None
        return _Fit(state, cost + float(residuals @ residuals), normal)

    def _with_depth(self, fit: _Fit, evidence: _Evidence, cloud: Array) -> _Fit:
        maps, length = evidence.maps, self.category.length
        shown = ndimage.binary_erosion((maps.masks[0] > 0) & (maps.whole > 0), iterations=2)
        points = cloud[shown & (cloud[..., 2] > 0)]
        if len(points) < max(metric_scale.MIN_READINGS, 0.1 * shown.sum()):
            raise metric_scale.UnusableEvidence(
                "the depth image has almost no readings on the fruit"
            )
        distance, near = (
            np.median(points[:, 2]),
            fit.state.T[2, 3] - self.category.mesh.extent.min() / 3,
        )
        size = metric_scale.plausible(distance / near, "the depth", "its scale")
        points = points[np.abs(points[:, 2] - distance) < 0.6 * length * size]
        points = _chosen(points, _ENDS_FAVOURED * self._is_long)
        evidence = replace(evidence, points=points)
        start = fit.state.rescaled_along_ray(size)
        if evidence.freedom is _AXES:
            start = replace(start, weights=0 * start.weights)
        starts = [start, *(self._tilts(start, evidence, cloud) if self._is_long else [])]
        trials = [self._fit(state, evidence, range(4)) for state in starts]
        best = min(filter(None, trials), key=lambda trial: trial.cost, default=None)
        if best:
            around = cloud[::4, ::4][(maps.whole[::4, ::4] < -2) & (cloud[::4, ::4, 2] > 0)]
            ground = main_plane(around, 2.5 * depth_sigma(points))
            best = self._fit(best.state, replace(evidence, ground=ground), range(4, 8))
        if best:
            local = self._surface.vertices(best.state)
            *_, gaps = self._surface.depth_gaps(best.state, local, points)
            if np.median(np.abs(gaps)) < max(2.5 * depth_sigma(points), 0.03 * length):
                return best
        raise metric_scale.UnusableEvidence("the depth does not have the fruit's shape")

    @cached_property
    def _is_long(self) -> bool:
        return is_elongated(self.category.mesh.extent)

    def _tilts(self, start: FitState, evidence: _Evidence, cloud: Array) -> list[FitState]:
        """A picture leaves a long fruit's tilt and roll in doubt, so the depth proposes others."""
        assert evidence.points is not None
        matches, size = evidence.matches.matches, start.scale.mean()
        columns, rows = np.rint(matches.pixels).astype(int).T
        seen, length = cloud[rows, columns] / size, self.category.length
        points = evidence.points[:80] / size
        usable = np.abs(seen[:, 2] - np.median(points[:, 2])) < 0.6 * length
        if usable.sum() < _MIN_MATCHES:
            return []
        T_fruit_camera = umeyama(seen[usable], matches.coordinates[usable])
        rolls = [from_Rt(rotation_about(self.category.axis * k * np.pi / 4)) for k in range(8)]
        rest = PointCloud(self.category.mesh.vertices[::2], self._normals[::2])
        reaches = length * np.geomspace(0.15, 0.03, 6)
        poses, distances = icp.multistart_icp(
            points, rest, rolls @ T_fruit_camera, reaches, 0.02 * length
        )
        poses = np.linalg.inv(poses[np.argsort(distances.mean(axis=1))])
        kept = icp.distinct_poses(poses, lambda a, b: rotation_angle(invert(a) @ b) > 0.5, 2)
        return [
            FitState(poses[k], np.ones(3), 0 * start.weights).rescaled_along_ray(size) for k in kept
        ]


def _chosen(points: Array, favour: float) -> Array:
    """Some of the points, with more from the ends: they are few, and tell the most about roll."""
    out = np.linalg.norm(points[:, :2] - points[:, :2].mean(axis=0), axis=1)
    chances = 1 + favour * (out / out.max()) ** 4
    count = min(len(points), _DEPTH_POINTS)
    return np.random.default_rng(0).choice(points, count, False, chances / chances.sum())


def _trust(read: Correspondences, agreement: float, certainty: float) -> float:
    """The confidence for a model that does not judge its own rotation."""
    doubt = read.spread.sum(axis=1).mean() ** 1.5 * np.sqrt((1.01 - agreement) * (1.01 - certainty))
    return float(1 / (1 + (doubt / _EVEN_DOUBT) ** 2))


def _start(matches: Correspondences, crop: Camera) -> Array:
    seen = crop.rays(matches.pixels)[:, :2]
    return initial_pose(matches.coordinates, seen, 1 / matches.spread.sum(axis=1) ** 2)
