"""Planning a whole pick before the arm moves: RRT* between places, and straight lines at them."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import mujoco
import numpy as np
from ompl import base, geometric, util
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from ..core.arrays import Array
from ..core.errors import PlantPoseError
from ..core.geometry.transforms import (
    direction,
    from_Rt,
    invert,
    principal_axes,
    rotation_about,
    transform,
)
from .grasps import APPROACH, Grasp
from .robot import FRUIT, ROBOT, TOOL, WORLD, Kinematics, Robot, add_solid

# Columns are finer where the fingers go.
_CELL, _FINE_CELL, _FINE_REACH = 0.008, 0.0025, 0.025
_STEP = 0.01
_DETOUR, _ITERATIONS = 0.7, 250
_PLACE_GAP, _HEADROOM = 0.005, 0.04
_HOME = from_Rt(np.diag([-1.0, 1, -1]), (0.33, 0, 0.25))


@dataclass(frozen=True, eq=False)
class Motion:
    """Each part is a list of joint positions (N, joints) that starts where the last one ended.

    `place` (x, y) is where the fruit's centre is to be.
    """

    grasp: Grasp
    place: Array
    reach: Array
    approach: Array
    lift: Array
    carry: Array
    lower: Array


def occupancy(points: Array, cell: float) -> Array:
    """Boxes (N, 2, 3) from the table up to each cell's points, as what they hide may be solid."""
    cells, which = np.unique(np.floor(points[:, :2] / cell), axis=0, return_inverse=True)
    low, high = np.full((len(cells), 3), np.inf), np.full((len(cells), 3), -np.inf)
    np.minimum.at(low, which.ravel(), points * (1, 1, 0))
    np.maximum.at(high, which.ravel(), points)
    return np.stack([low - 1e-4, high + 1e-4], axis=1)


def way_out(fruit: Array, obstacles: Array) -> Array:
    """The shortest sideways move, barely off the ground, that leaves the least over the fruit."""
    points = fruit[:: 1 + len(fruit) // 300]
    over = obstacles[obstacles[:, 2] > np.median(points[:, 2])]
    tree = KDTree(over[:, :2])

    def covered(move: Array) -> int:
        return int(
            np.isfinite(tree.query(points[:, :2] + move[:2], distance_upper_bound=0.002)[0]).sum()
        )

    ways = [direction(turn, 0) for turn in np.radians(np.arange(0, 360, 20))]
    moves = [
        np.zeros(3),
        *(way * far + (0, 0, 0.004) for far in (0.01, 0.02, 0.035, 0.05) for way in ways),
    ]
    at_first = covered(moves[0])
    return (
        min((move for move in moves if covered(move / 2) <= at_first), key=covered)
        if at_first
        else moves[0]
    )


class Planner:
    """It knows the table, the obstacles' points and the estimate's vertices, and no truth."""

    def __init__(self, robot: Robot, obstacles: Array, fruit: Array) -> None:
        util.setLogLevel(util.LOG_NONE)
        self._robot, self._fruit, self._centre = robot, fruit, fruit.mean(axis=0)
        spec, box = robot.spec(), mujoco.mjtGeom.mjGEOM_BOX
        gaps = KDTree(fruit[:, :2]).query(obstacles[:, :2], distance_upper_bound=_FINE_REACH)[0]
        for group, cell in ((np.isinf(gaps), _CELL), (np.isfinite(gaps), _FINE_CELL)):
            for low, high in occupancy(obstacles[group], cell):
                add_solid(
                    spec.worldbody, WORLD, type=box, size=(high - low) / 2, pos=(high + low) / 2
                )
        # The fruit is an obstacle until it is approached, and part of the hand once it is lifted.
        axes = principal_axes(fruit)
        low, high = (fruit @ axes.T).min(axis=0), (fruit @ axes.T).max(axis=0)
        self._T_box, half = from_Rt(axes.T, (low + high) / 2 @ axes), (high - low) / 2
        waiting = spec.worldbody.add_body(name="waiting", **_placing(self._T_box))
        add_solid(waiting, FRUIT, name="waiting", type=box, size=half)
        carried = spec.body(TOOL).add_body(name="carried", pos=[0, 0, 0.01], quat=[0, 1, 0, 0])
        carried.add_geom(name="carried", type=box, size=half, contype=ROBOT, conaffinity=WORLD)
        self._arm = Kinematics(spec.compile())
        near = np.linalg.norm(obstacles[:, :2] - self._T_box[:2, 3], axis=1) < half[0] + 0.05
        self._rise = float(np.clip(obstacles[near, 2].max(initial=0) + 0.03, APPROACH, 0.2))
        self._way_out = way_out(fruit, obstacles[near])
        self.home = self._find_home()

    def plan(self, grasps: list[Grasp], place: Array) -> Motion | None:
        """The first grasp whose whole sequence has a plan. The fruit goes to `place` (x, y)."""
        for grasp in grasps:
            for turn in (0, np.pi):
                T = grasp.T @ from_Rt(rotation_about([0, 0, turn]))
                if motion := self._plan(replace(grasp, T=T), place):
                    return motion
        return None

    def _plan(self, grasp: Grasp, place: Array) -> Motion | None:
        arm = self._arm
        arm.data.qpos[arm.count :] = (grasp.opening - self._robot.gripper.closed) / 2
        self._use("")
        # Walls go on outside the picture, so the arm arrives well above those that it knows.
        above = from_Rt(t=(0, 0, self._rise + _HEADROOM - APPROACH)) @ grasp.before()
        approach = self._lines([above, grasp.before(), grasp.T], self.home)
        if approach is None:
            return None
        rise, out = from_Rt(t=(0, 0, self._rise)), from_Rt(t=self._way_out) @ grasp.T
        lift = self._lines([grasp.T, out, rise @ out], approach[-1])
        if lift is None and self._way_out.any():
            lift = self._lines([grasp.T, rise @ grasp.T], approach[-1])
        # Turned with the arm's base, so that the wrist does as it did at the pick.
        turn = np.arctan2(place[1], place[0]) - np.arctan2(grasp.T[1, 3], grasp.T[0, 3])
        T_place = from_Rt(rotation_about([0, 0, turn])) @ grasp.T
        T_place[:2, 3] += place - transform(T_place @ invert(grasp.T), self._centre)[:2]
        T_place[2, 3] += _PLACE_GAP - min(self._fruit[:, 2].min(), grasp.T[2, 3] - 0.012).clip(0)
        lower = None if lift is None else self._lines([rise @ T_place, T_place], lift[-1])
        if lift is None or lower is None:
            return None
        self._use("waiting")
        reach = self._free_path(self.home, approach[0])
        self._use("carried")
        for name, value in _placing(invert(grasp.T) @ self._T_box).items():
            setattr(arm.model.body("carried"), name, value)
        carry = None if reach is None else self._free_path(lift[-1], lower[0])
        return (
            None
            if reach is None or carry is None
            else Motion(grasp, place, reach, approach, lift, carry, lower)
        )

    def _use(self, fruit: str) -> None:
        self._ignored = {
            self._arm.model.geom(name).id for name in ("waiting", "carried") if name != fruit
        }

    def _is_free(self, joints: Array | list[float]) -> bool:
        arm = self._arm
        arm.data.qpos[: arm.count] = joints
        mujoco.mj_kinematics(arm.model, arm.data)
        mujoco.mj_collision(arm.model, arm.data)
        return all(self._ignored.intersection(pair) for pair in arm.data.contact.geom.tolist())

    def _lines(self, corners: list[Array], near: Array) -> Array | None:
        """Straight from each pose to the next. All are turned alike."""
        poses, path = corners[:1], list[Array]()
        for start, end in pairwise(corners):
            count = int(np.ceil(np.linalg.norm(end[:3, 3] - start[:3, 3]) / _STEP))
            poses += list(np.linspace(start, end, count + 1)[1:])
        for T in poses:
            joints = self._arm.reach(T, path[-1] if path else near)
            if (
                joints is None
                or not self._is_free(joints)
                or (path and np.abs(joints - path[-1]).max() > 0.3)
            ):
                return None
            path.append(joints)
        return np.array(path)

    def _free_path(self, start: Array, goal: Array) -> Array | None:
        count = self._arm.count
        space, bounds = base.RealVectorStateSpace(count), base.RealVectorBounds(count)
        # In seven dimensions a detour is found only if the search keeps near the straight way.
        near = np.sort([start, goal], axis=0).T + np.array([-_DETOUR, _DETOUR])
        for joint, (low, high) in enumerate(near.clip(*self._arm.limits.T[..., None])):
            bounds.setLow(joint, low - 1e-6)
            bounds.setHigh(joint, high + 1e-6)
        space.setBounds(bounds)
        setup = geometric.SimpleSetup(space)
        information = setup.getSpaceInformation()

        def joints(state: Any) -> list[float]:
            return [state[joint] for joint in range(count)]

        setup.setStateValidityChecker(lambda state: self._is_free(joints(state)))
        information.setStateValidityCheckingResolution(0.025 / space.getMaximumExtent())
        ends = space.allocState(), space.allocState()
        for state, values in zip(ends, (start, goal), strict=True):
            for joint, value in enumerate(values):
                state[joint] = value
        setup.setStartAndGoalStates(*ends)
        # Good enough to stop at: half as long again as the straight way.
        objective = base.PathLengthOptimizationObjective(information)
        objective.setCostThreshold(base.Cost(1.5 * float(np.linalg.norm(goal - start)) + 0.1))
        setup.setOptimizationObjective(objective)
        planner = geometric.RRTstar(information)
        planner.setGoalBias(0.2)
        planner.setRange(1.0)
        setup.setPlanner(planner)
        if not (self._is_free(start) and self._is_free(goal)):
            return None
        # Counted, not timed, so that a busy machine finds the same plans.
        setup.solve(base.PlannerTerminationCondition(lambda: planner.numIterations() > _ITERATIONS))
        if not setup.haveExactSolutionPath():
            return None
        path = setup.getSolutionPath()
        geometric.PathSimplifier(information).reduceVertices(path)
        return np.array([joints(path.getState(index)) for index in range(path.getStateCount())])

    def _find_home(self) -> Array:
        """Over the table with the tool down, and as far from the joints' limits as can be found."""
        arm, rng = self._arm, np.random.default_rng(0)
        self._use("")
        middle, half = arm.limits.mean(axis=1), np.ptp(arm.limits, axis=1) / 2
        for spread in (0.1, 0.5, 1.0):
            found = [
                arm.reach(_HOME, middle + spread * half * rng.uniform(-1, 1, arm.count))
                for _ in range(3)
            ]
            if free := [joints for joints in found if joints is not None and self._is_free(joints)]:
                return min(free, key=lambda joints: np.sum(((joints - middle) / half) ** 2))
        raise PlantPoseError(
            "The arm cannot hold the gripper pointing down, 330 mm before its base."
        )


def _placing(T: Array) -> dict[str, Array]:
    """MuJoCo's quaternions have w first."""
    return {"pos": T[:3, 3], "quat": np.roll(Rotation.from_matrix(T[:3, :3]).as_quat(), 1)}
