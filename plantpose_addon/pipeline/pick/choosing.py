"""The robot's part of a pick: from one photo with depth to the best fruit, and a plan for it.

It knows nothing of the true scene. Lengths are in metres, in the robot's frame.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from ...core.arrays import Array
from ...core.estimation.estimate import Estimate
from ...core.geometry.transforms import from_Rt, transform
from ...core.shape.canonical_frame import is_elongated
from ...formats.imaging.photos import Photo
from ...picking.grasps import Grasp, NoGrasp, find_end_grasps, find_grasps
from ...picking.gripper import Gripper
from ...picking.levelling import levelled
from ...picking.motion import DragPlan, MotionPlan, MotionPlanner
from ..predict.grasps import doubt_about
from ..predict.surroundings import Surroundings
from ..predictor import Predictor
from .conditions import PLACE

_NO_PLAN = "no plan"
_POOR_GRASP = "only poor grasps"

_UP = np.array([0.0, 0, 1])
# A plane that the camera sees is the arm's table, or lies on it, if it is level to within this.
_MAX_TABLE_TILT = np.radians(3)
# Lower points are the table, and those outside this circle are out of the arm's way.
_MIN_OBSTACLE_HEIGHT = 0.004
_WORKSPACE_CENTRE = (0.35, 0.1)
_WORKSPACE_RADIUS = 0.5

# Fruit are considered from the top down. A score that is 1 higher counts as this much height.
_HEIGHT_PER_SCORE = 0.2
# The first fruit with a grasp of this quality is taken, and without one the best of all.
_GOOD_QUALITY = 0.3
_MAX_GRASPS_PLANNED = 6
# From the side, the robot takes no pick of less than this quality if it may look again from above.
_FAIR_QUALITY = 0.25
_SIDE_VIEW_SINE = np.sin(np.radians(65))
# If it may look again, it drags a long fruit whose grasps are all worse than this into the open.
_LIFTING_QUALITY = 0.08
# The quality of a fruit's grasps is halved if this share of it is covered from above.
_HALVING_COVER = 0.08
_COVER_CELL = 0.006
_MIN_COVER_HEIGHT = 0.008
# A grasp is not tried again if one has failed this near to it, and at less than this angle.
_SAME_GRASP_DISTANCE = 0.012
_SAME_GRASP_COSINE = np.cos(np.radians(20))


@dataclass(eq=False)
class Choice:
    """What the robot has made of one photo.

    Attributes:
        estimates: The fruit that it found, in the camera's frame.
        T_robot_camera: The camera's pose as it reckons it.
        reasons: By its index, why each fruit that it considered cannot be picked.
        chosen: The index of the fruit that `plan` is for.
    """

    photo: Photo
    estimates: list[Estimate]
    T_robot_camera: Array
    reasons: dict[int, str] = field(default_factory=dict)
    chosen: int | None = None
    plan: MotionPlan | DragPlan | None = None


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A fruit in the robot's frame with its obstacles and grasps, and how good a pick it is."""

    index: int
    fruit: Estimate
    table: Array
    obstacles: Array
    grasps: list[Grasp]
    quality: float


@dataclass(frozen=True, eq=False)
class Chooser:
    """Holds what all the choices of a run share."""

    predictor: Predictor
    gripper: Gripper
    planner: MotionPlanner

    def choose(
        self,
        photo: Photo,
        T_robot_camera: Array,
        *,
        is_last_look: bool,
        failed: Sequence[Grasp],
        pose_error: Array,
        seed: Sequence[int],
    ) -> Choice:
        """Find the fruit, and plan the pick of the best one.

        `T_robot_camera` is the calibration. No grasp like the `failed` ones is taken. `pose_error`
        (3,) is added to each estimate, and `seed` decides the planner's samples.
        """
        estimates = self.predictor(photo)
        surroundings = Surroundings(estimates, photo)
        assert photo.depth is not None
        choice = Choice(photo, estimates, levelled(T_robot_camera, photo.camera, photo.depth))
        may_see_better = not is_last_look and -T_robot_camera[2, 2] < _SIDE_VIEW_SINE
        candidates = self._candidates(choice, surroundings, failed, pose_error)
        may_drag = not is_last_look and not may_see_better
        for candidate, drags in self._moves(candidates, failed, may_drag=may_drag):
            if candidate.quality < _FAIR_QUALITY and may_see_better:
                choice.reasons.setdefault(candidate.index, _POOR_GRASP)
                continue
            grasps = candidate.grasps[:_MAX_GRASPS_PLANNED]
            scene = (candidate.fruit.mesh().vertices, candidate.obstacles)
            if drags:
                choice.plan = self.planner.plan_drag(grasps, *scene, seed)
            else:
                choice.plan = self.planner.plan(grasps, *scene, PLACE, seed)
            if choice.plan is not None:
                choice.chosen = candidate.index
                choice.reasons.pop(candidate.index, None)
                break
            choice.reasons.setdefault(candidate.index, _NO_PLAN)
        return choice

    def _moves(
        self, candidates: Iterable[_Candidate], failed: Sequence[Grasp], *, may_drag: bool
    ) -> Iterator[tuple[_Candidate, bool]]:
        """Each way to go on, the best first, and whether it is to drag the fruit, not to pick it.

        A long fruit with only poor grasps is dragged into the open, if need be by an end. Only
        then is it lifted all the same.
        """
        hemmed_in = []
        for candidate in candidates:
            is_long = is_elongated(candidate.fruit.category.mesh.extent)
            best = max((grasp.quality for grasp in candidate.grasps), default=0)
            if is_long and may_drag and best < _LIFTING_QUALITY:
                hemmed_in.append(candidate)
            elif candidate.grasps:
                yield candidate, False
        held = [candidate for candidate in hemmed_in if candidate.grasps]
        yield from ((candidate, True) for candidate in held)
        for each in hemmed_in:
            grasps = find_end_grasps(each.fruit, self.gripper, each.table, each.obstacles)
            if grasps := [grasp for grasp in grasps if not _is_among(grasp, failed)]:
                yield replace(each, grasps=grasps), True
        yield from ((candidate, False) for candidate in held)

    def _candidates(
        self, choice: Choice, surroundings: Surroundings, failed: Sequence[Grasp], pose_error: Array
    ) -> Iterator[_Candidate]:
        """The fruit: each good one as it is found, and then the rest, best first."""
        T = choice.T_robot_camera
        priorities = [
            transform(T, fruit.position)[2] + _HEIGHT_PER_SCORE * fruit.score
            for fruit in choice.estimates
        ]
        poor = []
        for index in np.argsort(priorities)[::-1].tolist():
            seen = choice.estimates[index]
            if doubt_about(seen):
                choice.reasons[index] = NoGrasp.IN_DOUBT.value
                continue
            fruit = replace(seen, T_camera_fruit=from_Rt(t=pose_error) @ T @ seen.T_camera_fruit)
            table_height = _table_height(surroundings.table(index), T, seen)
            obstacles = _in_workspace(transform(T, surroundings.obstacles(index)), table_height)
            table = np.append(_UP, -table_height)
            found = find_grasps(fruit, self.gripper, table, obstacles)
            grasps = [grasp for grasp in found.grasps if not _is_among(grasp, failed)]
            if not grasps:
                choice.reasons[index] = (found.reason or NoGrasp.BLOCKED).value
                poor.append(_Candidate(index, fruit, table, obstacles, grasps, quality=0))
                continue
            cover = _covered_share(fruit.mesh().vertices, obstacles) / _HALVING_COVER
            quality = grasps[0].quality * (seen.visible_share or 1) ** 2 / (1 + cover)
            candidate = _Candidate(index, fruit, table, obstacles, grasps, quality)
            if candidate.quality >= _GOOD_QUALITY:
                yield candidate
            else:
                poor.append(candidate)
        yield from sorted(poor, key=lambda candidate: -candidate.quality)


def _table_height(table: Array | None, T_robot_camera: Array, fruit: Estimate) -> float:
    """The height under a fruit of a level plane in the camera's frame, or else the arm's base's."""
    if table is None or T_robot_camera[2, :3] @ table[:3] < np.cos(_MAX_TABLE_TILT):
        return 0.0
    foot = fruit.position - (fruit.position @ table[:3] + table[3]) * table[:3]
    return float(transform(T_robot_camera, foot)[2])


def _in_workspace(points: Array, table_height: float) -> Array:
    points = points[points[:, 2] > table_height + _MIN_OBSTACLE_HEIGHT]
    return points[np.linalg.norm(points[:, :2] - _WORKSPACE_CENTRE, axis=1) < _WORKSPACE_RADIUS]


def _covered_share(vertices: Array, obstacles: Array) -> float:
    """About how much of a fruit with these vertices (V, 3) has obstacles (N, 3) over it."""
    corner = vertices[:, :2].min(axis=0)
    shape = (np.ptp(vertices[:, :2], axis=0) / _COVER_CELL).astype(int) + 1

    def tops(points: Array) -> Array:
        cells = np.floor((points[:, :2] - corner) / _COVER_CELL).astype(int)
        is_inside = ((cells >= 0) & (cells < shape)).all(axis=1)
        heights = np.full(shape, -np.inf)
        np.maximum.at(heights, tuple(cells[is_inside].T), points[is_inside, 2])
        return heights

    fruit_tops = tops(vertices)
    # At its rim a fruit is low, and an obstacle that is only beside it is higher.
    inside = ndimage.binary_erosion(np.isfinite(fruit_tops), np.ones((2, 2)))
    around = ndimage.maximum_filter(fruit_tops, size=3)
    return float(
        np.sum(inside & (tops(obstacles) > around + _MIN_COVER_HEIGHT)) / max(1, inside.sum())
    )


def _is_among(grasp: Grasp, others: Sequence[Grasp]) -> bool:
    for other in others:
        is_near = np.linalg.norm(grasp.T[:3, 3] - other.T[:3, 3]) < _SAME_GRASP_DISTANCE
        cosines = np.abs(np.sum(grasp.T[:3, :3] * other.T[:3, :3], axis=0))
        if is_near and cosines.min() > _SAME_GRASP_COSINE:
            return True
    return False
