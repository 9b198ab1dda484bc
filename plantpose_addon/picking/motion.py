"""Planning a whole pick before the arm moves: RRT* between places, and straight lines at them.

Poses and points are in metres in the robot's frame, whose Z is up from the table.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np
from scipy.spatial.transform import Rotation

from ..core.arrays import Array
from ..core.geometry.transforms import from_Rt, invert, rotation_about, transform, unit
from .clearing import sideways_retreat, ways_into_the_open
from .grasp_geometry import FAR_RADIUS, thinned, touches
from .grasp_sampling import ToolPoses
from .grasps import APPROACH_DISTANCE, Grasp
from .home import either_way_round, find_home
from .placing import release_poses, touchdown_distance
from .planning_scene import PlanningScene
from .robot import Robot
from .rrt import find_path

_LINE_STEP = 0.02
# The gripper is checked more closely, so that no finger skips a thin wall.
_SWEEP_STEP = 0.012
# A turn of the tool counts as the way that a point at this distance from it goes.
_TURNING_RADIUS = 0.15
# A joint that moves more than this many radians in one step of a line has met a singularity.
_MAX_JOINT_JUMP = 0.5
# The last part of the approach is slow, and ends if a fingertip feels anything.
_GUARDED_DISTANCE = 0.05
_OBSTACLE_CELL = 0.006
_LOAD_CELL = 0.012

# The fruit is lifted over the obstacles that are within the palm's reach, with this much to spare.
_LIFT_CLEARANCE = 0.035
_MAX_CLEAR_HEIGHT = 0.26
# Where the arm cannot reach that high, it rises by this much, and then nears its base by these.
_FIRST_RISE = 0.06
_INWARD_DISTANCES = (0.06, 0.12)
# Or it points the tool outward by these angles, from this share of the way up on.
_OUTWARD_TILTS = np.radians([25, 45])
_UPRIGHT_SHARE = 0.55
# Over the place, the fruit starts down from its lifted height, or else this far above its release.
_LEAST_DESCENTS = (0.2, 0.13)
# A fruit may turn about the pads by these angles, and must not strike a wall as it is carried.
_SWINGS = np.radians([80, 40])
# Only obstacles that are this near to the fruit's ends can hang over it.
_NEARBY_MARGIN = 0.05

_UP = np.array([0.0, 0, 1])


@dataclass(frozen=True, eq=False)
class Arrival:
    """The way from home to a pose among the obstacles, as paths of joint positions (N, J).

    `reach` ends above them, `descent` just before the pose, and `approach` at it. `opening` is the
    gap between the pads meanwhile.
    """

    opening: float
    reach: Array
    descent: Array
    approach: Array


@dataclass(frozen=True, eq=False)
class SetDown:
    """The way down to the table, as paths of joint positions (N, J).

    `touchdown` is the slow last `touchdown_distance`, and ends when the table takes the weight.
    """

    lower: Array
    touchdown: Array
    touchdown_distance: float


@dataclass(frozen=True, eq=False)
class MotionPlan:
    """A whole pick and place.

    Each phase is a path of joint positions (N, J), which starts where the one before it ends.
    `place` (x, y) is where the fruit's centre is to be set down.
    """

    grasp: Grasp
    place: Array
    arrival: Arrival
    lift: Array
    carry: Array
    set_down: SetDown


@dataclass(frozen=True, eq=False)
class DragPlan:
    """Pulling a fruit along the table into the open, by a grasp that could not lift it."""

    grasp: Grasp
    arrival: Arrival
    drag: Array


class MotionPlanner:
    """Plans one robot's motions, from the obstacles' points and the estimate's vertices alone.

    Attributes:
        home: The joint positions (J,) that each plan starts from.
    """

    def __init__(self, robot: Robot) -> None:
        self._gripper = robot.gripper
        self._scene = PlanningScene(robot)
        self.home = find_home(self._scene)
        self._T_robot_home = self._scene.arm.forward(self.home)
        self._rng = np.random.default_rng(0)
        self._nearby = np.zeros((0, 3))
        self._clear_height = 0.0

    def plan(
        self,
        grasps: Sequence[Grasp],
        fruit_vertices: Array,
        obstacles: Array,
        place: Array,
        seed: Sequence[int] = (0,),
    ) -> MotionPlan | None:
        """The plan for the first grasp that has a whole one. The fruit goes to `place` (x, y).

        `obstacles` (N, 3) are without the fruit's own points. `seed` decides the searches' samples.
        """
        self._take_scene(fruit_vertices, obstacles, seed)
        radius = np.linalg.norm(np.ptp(fruit_vertices, axis=0)) / 2 + _NEARBY_MARGIN
        distances = np.linalg.norm(obstacles[:, :2] - fruit_vertices[:, :2].mean(axis=0), axis=1)
        retreat = sideways_retreat(fruit_vertices, obstacles[distances < radius])
        fruit_points = thinned(fruit_vertices, _LOAD_CELL)
        for grasp in grasps:
            for T_robot_tool in either_way_round(grasp.T, self._T_robot_home):
                turned = replace(grasp, T=T_robot_tool)
                plan = self._plan_grasp(turned, fruit_vertices, fruit_points, retreat, place)
                if plan is not None:
                    return plan
        return None

    def plan_drag(
        self, grasps: Sequence[Grasp], fruit_vertices: Array, obstacles: Array, seed: Sequence[int]
    ) -> DragPlan | None:
        """The plan for the first grasp by which the fruit can be dragged clear of the obstacles."""
        self._take_scene(fruit_vertices, obstacles, seed)
        moves = ways_into_the_open(thinned(fruit_vertices, _OBSTACLE_CELL), self._nearby)
        for grasp, move in product(grasps, moves):
            T_robot_tool, _ = either_way_round(grasp.T, self._T_robot_home)
            waypoints = [T_robot_tool, from_Rt(t=move) @ T_robot_tool]
            if self._sweep_touches(waypoints, grasp.width):
                continue
            self._scene.open_gripper(grasp.opening)
            drag = self._straight_path(waypoints, near=self.home)
            if drag is not None and (
                arrival := self._plan_arrival(T_robot_tool, grasp.opening, drag[0])
            ):
                return DragPlan(grasp, arrival, drag)
        return None

    def _take_scene(self, fruit_vertices: Array, obstacles: Array, seed: Sequence[int]) -> None:
        self._rng = np.random.default_rng(seed)
        distances = np.linalg.norm(obstacles[:, :2] - fruit_vertices[:, :2].mean(axis=0), axis=1)
        self._nearby = thinned(obstacles[distances < FAR_RADIUS], _OBSTACLE_CELL)
        top = max(self._nearby[:, 2].max(initial=0), fruit_vertices[:, 2].max())
        self._clear_height = min(top + _LIFT_CLEARANCE, _MAX_CLEAR_HEIGHT)
        # The fruit stands in the way until it is approached, and then its place is left alone.
        self._scene.set_obstacles(np.vstack([obstacles, fruit_vertices]))

    def _plan_grasp(
        self, grasp: Grasp, vertices: Array, fruit_points: Array, retreat: Array, place: Array
    ) -> MotionPlan | None:
        """The straight lines come first, since they are cheap and fix the ends of the searches."""
        self._scene.open_gripper(grasp.opening)
        at_grasp = self._free_joints(grasp.T, near=self.home)
        if at_grasp is None:
            return None
        load = transform(invert(grasp.T), fruit_points)
        rise = self._clear_height - vertices[:, 2].min()
        # A long fruit may swing down about the pads, so it goes higher if the arm reaches there.
        droop = np.linalg.norm(load, axis=1).max() - (grasp.T[2, 3] - vertices[:, 2].min())
        for extra in (droop, droop / 2, 0) if droop > _LIFT_CLEARANCE else (0,):
            lift = self._plan_lift(grasp, at_grasp, load, retreat, rise + extra)
            if lift is not None:
                break
        if lift is None:
            return None

        set_down = self._plan_set_down(grasp, fruit_points, place, lifted=lift[-1])
        if set_down is None:
            return None
        arrival = self._plan_arrival(grasp.T, grasp.opening, at_grasp)
        if arrival is None:
            return None
        ends = (lift[-1], set_down.lower[0])
        carry = self._free_path(*ends, self._with_swing(load, ends))
        if carry is None:
            return None
        return MotionPlan(grasp, place, arrival, lift=lift, carry=carry, set_down=set_down)

    def _with_swing(self, load: Array, ends: Sequence[Array]) -> Array:
        """The load's points (N, 3), and where they may swing to, as far as is free at both ends."""
        for angle in _SWINGS:
            turns = [rotation_about([0, share * angle, 0]) for share in (-1, -0.5, 0, 0.5, 1)]
            swung = np.vstack([load @ R.T for R in turns])
            if all(self._scene.is_free(joints, load=swung) for joints in ends):
                return swung
        return load

    def _plan_set_down(
        self, grasp: Grasp, fruit_points: Array, place: Array, lifted: Array
    ) -> SetDown | None:
        """Straight down, from the tool's height at the joint positions `lifted` if it reaches."""
        load = transform(invert(grasp.T), fruit_points)
        height = self._scene.arm.forward(lifted)[2, 3]
        for T_release in release_poses(grasp, self._gripper, fruit_points, place):
            distance = touchdown_distance(fruit_points)
            whole = max(height - T_release[2, 3], distance + _LINE_STEP)
            T_near_table = _raised(T_release, distance)
            ways = (
                self._straight_path([_raised(T_release, descent), T_near_table], near=lifted)
                for descent in (whole, *_LEAST_DESCENTS)
                if descent <= whole
            )
            lower = next((way for way in ways if way is not None), None)
            if lower is None or not all(self._scene.is_free(each, load=load) for each in lower):
                continue
            touchdown = self._straight_path([T_near_table, T_release], near=lower[-1])
            if touchdown is not None:
                return SetDown(lower, touchdown, distance)
        return None

    def _plan_arrival(self, T_robot_tool: Array, opening: float, joints: Array) -> Arrival | None:
        """It is planned backwards: out along the tool's axis, and up until the gripper is free."""
        T_guarded = T_robot_tool @ from_Rt(t=(0, 0, -_GUARDED_DISTANCE))
        T_pregrasp = T_robot_tool @ from_Rt(t=(0, 0, -APPROACH_DISTANCE))
        approach = self._straight_path([T_robot_tool, T_guarded], near=joints)
        if approach is None:
            return None
        rise = self._clear_height - T_pregrasp[2, 3]
        for waypoints in self._ways_up(T_pregrasp, rise, opening):
            descent = self._straight_path([T_guarded, *waypoints], near=approach[-1])
            if descent is not None:
                reach = self._free_path(self.home, descent[-1])
                if reach is not None:
                    return Arrival(opening, reach, descent[::-1], approach[::-1])
        return None

    def _plan_lift(
        self, grasp: Grasp, start: Array, load: Array, retreat: Array, rise: float
    ) -> Array | None:
        """Out from under any overhang and then up, or straight up, or back the way it came."""
        back = -_GUARDED_DISTANCE * grasp.T[:3, 2]
        for move in [retreat, np.zeros(3), back][0 if retreat.any() else 1 :]:
            T_clear = from_Rt(t=move) @ grasp.T
            for waypoints in self._ways_up(T_clear, rise - move[2], grasp.width):
                lift = self._straight_path([grasp.T, *waypoints], near=start)
                if lift is not None and self._scene.is_free(lift[-1], load=load):
                    return lift
        return None

    def _ways_up(self, T_start: Array, rise: float, opening: float) -> Iterator[list[Array]]:
        """Waypoints from a pose to one this much higher, on which the gripper touches nothing."""
        rise = max(rise, 0)
        inward = np.append(-unit(T_start[:2, 3]), 0)
        T_top = _raised(T_start, rise)
        T_bend = _raised(T_start, min(rise, _FIRST_RISE))
        ways = [[T_start, T_top]]
        ways += [[T_start, T_bend, from_Rt(t=each * inward) @ T_top] for each in _INWARD_DISTANCES]
        T_upright = _raised(T_start, _UPRIGHT_SHARE * rise)
        for tilt in _OUTWARD_TILTS:
            R_tilt = rotation_about(tilt * np.cross(_UP, inward))
            ways.append([T_start, T_upright, from_Rt(R_tilt @ T_top[:3, :3], T_top[:3, 3])])
        return (each for each in ways if not self._sweep_touches(each, opening))

    def _sweep_touches(self, waypoints: list[Array], opening: float) -> bool:
        poses = np.array(_along(waypoints, _SWEEP_STEP))
        tool_poses = ToolPoses(poses[:, :3, :3], poses[:, :3, 3])
        return bool(touches(tool_poses, opening, self._gripper, self._nearby).any())

    def _straight_path(self, waypoints: list[Array], near: Array) -> Array | None:
        """Joint positions (N, J) that move the tool in straight lines through poses (4, 4).

        The path starts at joint positions near `near`.
        """
        path: list[Array] = []
        previous = near
        for T_robot_tool in _along(waypoints, _LINE_STEP):
            joints = self._free_joints(T_robot_tool, near=previous)
            if joints is None:
                return None
            if path and np.abs(joints - previous).max() > _MAX_JOINT_JUMP:
                return None
            path.append(joints)
            previous = joints
        return np.array(path)

    def _free_path(self, start: Array, goal: Array, load: Array | None = None) -> Array | None:
        return find_path(
            start,
            goal,
            joint_limits=self._scene.arm.joint_limits,
            is_free=lambda joints: self._scene.is_free(joints, load=load),
            rng=self._rng,
        )

    def _free_joints(self, T_robot_tool: Array, near: Array) -> Array | None:
        """Joint positions for this pose at which the arm's own links touch nothing."""
        joints = self._scene.arm.inverse(T_robot_tool, start=near)
        if joints is None or not self._scene.is_free(joints, gripper=False):
            return None
        return joints


def _raised(T_robot_tool: Array, height: float) -> Array:
    return from_Rt(t=(0, 0, height)) @ T_robot_tool


def _along(waypoints: list[Array], step: float) -> list[Array]:
    """Poses at most a step apart, on the straight lines through waypoints. They turn evenly."""
    poses = [waypoints[0]]
    for start, end in pairwise(waypoints):
        move = end[:3, 3] - start[:3, 3]
        turn = Rotation.from_matrix(end[:3, :3] @ start[:3, :3].T).as_rotvec()
        length = max(np.linalg.norm(move), _TURNING_RADIUS * np.linalg.norm(turn))
        for share in np.linspace(0, 1, int(np.ceil(length / step - 1e-6)) + 1)[1:]:
            R = rotation_about(share * turn) @ start[:3, :3]
            poses.append(from_Rt(R, start[:3, 3] + share * move))
    return poses
