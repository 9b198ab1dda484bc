"""Planning a whole pick before the arm moves: RRT* between places, and straight lines at them.

Poses and points are in metres in the robot's frame, whose Z is up from the table.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ..core.arrays import Array
from ..core.errors import PlantPoseError
from ..core.geometry.transforms import from_Rt, invert, rotation_about, transform
from .grasps import APPROACH_DISTANCE, Grasp
from .planning_scene import FruitState, PlanningScene, sideways_retreat
from .robot import Robot
from .rrt import find_path

# The arm starts with the tool pointing down over the table.
_T_ROBOT_HOME = from_Rt(np.diag([-1.0, 1, -1]), t=(0.33, 0, 0.25))
# The search for its joints starts from random ones, within these fractions of their ranges in turn.
_HOME_SEARCH_RANGES = (0.1, 0.5, 1.0)
_HOME_STARTS = 3

_LINE_STEP = 0.01
# A joint that moves more than this many radians in one step of a line has met a singularity.
_MAX_JOINT_JUMP = 0.3

# The fruit is lifted over the obstacles that are this near to its ends, with this much to spare.
_NEARBY_MARGIN = 0.05
_LIFT_CLEARANCE = 0.03
_MAX_LIFT_HEIGHT = 0.2
# Walls go on outside the picture, so the arm arrives this much higher than it lifts.
_HEADROOM = 0.04

# The fruit is let go this far above the table, or higher if the tool would be below its least.
_RELEASE_GAP = 0.005
_MIN_TOOL_HEIGHT = 0.012


@dataclass(frozen=True, eq=False)
class MotionPlan:
    """A whole pick and place.

    Each of the five phases is a path of joint positions (N, J), which starts where the one before
    it ends. `place` (x, y) is where the fruit's centre is to be set down.
    """

    grasp: Grasp
    place: Array
    reach: Array
    approach: Array
    lift: Array
    carry: Array
    lower: Array


class MotionPlanner:
    """Plans from the obstacles' points (N, 3) and the estimate's vertices (V, 3) alone.

    `seed` decides the samples of its searches.
    """

    def __init__(
        self, robot: Robot, obstacles: Array, fruit_vertices: Array, seed: Sequence[int] = (0,)
    ) -> None:
        self._rng = np.random.default_rng(seed)
        self._scene = PlanningScene(robot, obstacles, fruit_vertices)
        self._fruit_centre = fruit_vertices.mean(axis=0)
        self._fruit_bottom = fruit_vertices[:, 2].min()

        distances = np.linalg.norm(obstacles[:, :2] - self._scene.T_robot_box[:2, 3], axis=1)
        nearby = obstacles[distances < self._scene.box_half_size[0] + _NEARBY_MARGIN]
        clear_height = nearby[:, 2].max(initial=0) + _LIFT_CLEARANCE
        self._lift_height = float(np.clip(clear_height, APPROACH_DISTANCE, _MAX_LIFT_HEIGHT))
        self._retreat = sideways_retreat(fruit_vertices, nearby)
        self._home = self._find_home()

    def plan(self, grasps: list[Grasp], place: Array) -> MotionPlan | None:
        """The plan for the first grasp that has a whole one. The fruit goes to `place` (x, y)."""
        for grasp in grasps:
            # The gripper is symmetric, so the wrist may take each grasp either way round.
            for roll in (0, np.pi):
                T_robot_tool = grasp.T @ from_Rt(rotation_about([0, 0, roll]))
                plan = self._plan_grasp(replace(grasp, T=T_robot_tool), place)
                if plan is not None:
                    return plan
        return None

    def _plan_grasp(self, grasp: Grasp, place: Array) -> MotionPlan | None:
        """The straight lines come first, since they are cheap and fix the ends of the searches."""
        self._scene.open_gripper(grasp.opening)
        approach = self._plan_approach(grasp)
        if approach is None:
            return None
        lift = self._plan_lift(grasp, start=approach[-1])
        if lift is None:
            return None
        T_release = self._release_pose(grasp, place)
        lower = self._straight_path([self._lifted(T_release), T_release], near=lift[-1])
        if lower is None:
            return None

        reach = self._free_path(self._home, approach[0], FruitState.RESTING)
        if reach is None:
            return None
        self._scene.attach_fruit(grasp.T)
        carry = self._free_path(lift[-1], lower[0], FruitState.ATTACHED)
        if carry is None:
            return None
        return MotionPlan(
            grasp, place, reach=reach, approach=approach, lift=lift, carry=carry, lower=lower
        )

    def _plan_approach(self, grasp: Grasp) -> Array | None:
        """Straight down to the pre-grasp pose, and on along the tool's axis."""
        T_pregrasp = grasp.pregrasp_pose()
        descent = self._lift_height + _HEADROOM - APPROACH_DISTANCE
        T_above = from_Rt(t=(0, 0, descent)) @ T_pregrasp
        return self._straight_path([T_above, T_pregrasp, grasp.T], near=self._home)

    def _plan_lift(self, grasp: Grasp, start: Array) -> Array | None:
        """Out from under any overhang and then up or, if that is blocked, straight up."""
        T_clear = from_Rt(t=self._retreat) @ grasp.T
        lift = self._straight_path([grasp.T, T_clear, self._lifted(T_clear)], near=start)
        if lift is None and self._retreat.any():
            return self._straight_path([grasp.T, self._lifted(grasp.T)], near=start)
        return lift

    def _lifted(self, T_robot_tool: Array) -> Array:
        return from_Rt(t=(0, 0, self._lift_height)) @ T_robot_tool

    def _release_pose(self, grasp: Grasp, place: Array) -> Array:
        """The tool's pose that holds the fruit's centre over `place`, just above the table."""
        # Rotated with the arm's base, so that the wrist does as it did at the pick.
        yaw = np.arctan2(place[1], place[0]) - np.arctan2(grasp.T[1, 3], grasp.T[0, 3])
        T_release = from_Rt(rotation_about([0, 0, yaw])) @ grasp.T
        carried_centre = transform(T_release @ invert(grasp.T), self._fruit_centre)
        T_release[:2, 3] += place - carried_centre[:2]
        # A fruit that lay on something must be set down lower than it was picked.
        drop = min(self._fruit_bottom, grasp.T[2, 3] - _MIN_TOOL_HEIGHT)
        T_release[2, 3] += _RELEASE_GAP - max(drop, 0)
        return T_release

    def _straight_path(self, waypoints: list[Array], near: Array) -> Array | None:
        """Joint positions (N, J) that move the tool in straight lines through poses (4, 4).

        All the poses have one rotation. The path starts at joint positions near `near`.
        """
        poses = [waypoints[0]]
        for start, end in pairwise(waypoints):
            steps = int(np.ceil(np.linalg.norm(end[:3, 3] - start[:3, 3]) / _LINE_STEP))
            poses.extend(np.linspace(start, end, steps + 1)[1:])

        path: list[Array] = []
        previous = near
        for T_robot_tool in poses:
            joints = self._free_joints(T_robot_tool, near=previous)
            if joints is None:
                return None
            if path and np.abs(joints - previous).max() > _MAX_JOINT_JUMP:
                return None
            path.append(joints)
            previous = joints
        return np.array(path)

    def _free_path(self, start: Array, goal: Array, fruit: FruitState) -> Array | None:
        return find_path(
            start,
            goal,
            joint_limits=self._scene.arm.joint_limits,
            is_free=lambda joints: self._scene.is_free(joints, fruit),
            rng=self._rng,
        )

    def _free_joints(self, T_robot_tool: Array, near: Array) -> Array | None:
        """Joint positions for this pose at which the robot touches nothing but the fruit."""
        joints = self._scene.arm.inverse(T_robot_tool, start=near)
        if joints is None or not self._scene.is_free(joints, FruitState.IGNORED):
            return None
        return joints

    def _find_home(self) -> Array:
        """Joint positions for the home pose, as far from the joints' limits as can be found."""
        rng = np.random.default_rng(0)
        limits = self._scene.arm.joint_limits
        middles = limits.mean(axis=1)
        half_ranges = np.ptp(limits, axis=1) / 2

        def off_centre(joints: Array) -> float:
            return np.sum(((joints - middles) / half_ranges) ** 2)

        for fraction in _HOME_SEARCH_RANGES:
            solutions = []
            for _ in range(_HOME_STARTS):
                start = middles + fraction * half_ranges * rng.uniform(-1, 1, len(limits))
                joints = self._free_joints(_T_ROBOT_HOME, near=start)
                if joints is not None:
                    solutions.append(joints)
            if solutions:
                return min(solutions, key=off_centre)
        raise PlantPoseError(
            "The arm cannot hold the gripper pointing down, 330 mm before its base.",
            parameters=["arm", "flange"],
        )
