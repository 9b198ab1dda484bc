"""What the motion planner knows of the world: the table, the depth's points and the estimate.

Points are in metres in the robot's frame, whose Z is up from the table.
"""

from enum import Enum

import mujoco
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from ..core.arrays import Array
from ..core.geometry.transforms import direction, from_Rt, invert, principal_axes
from .kinematics import Kinematics
from .robot import FRUIT, ROBOT, TOOL, WORLD, Robot, add_collider

# Obstacles are columns on a grid, which is finer within reach of the fruit, where the fingers go.
_COARSE_CELL = 0.008
_FINE_CELL = 0.0025
_FINE_REACH = 0.025
# Gives a column of one point a volume.
_COLUMN_PADDING = 1e-4

_RETREAT_SAMPLES = 300
_RETREAT_AZIMUTHS = np.radians(np.arange(0, 360, 20))
_RETREAT_DISTANCES = (0.01, 0.02, 0.035, 0.05)
_RETREAT_HEIGHT = 0.004
# An obstacle's point overhangs the fruit's points that are this near to it, seen from above.
_OVERHANG_RADIUS = 0.002


class FruitState(Enum):
    """How the fruit's bounding box takes part in collisions."""

    # The gripper is at the fruit, and is meant to touch it.
    IGNORED = "ignored"
    # It is an obstacle until it is approached.
    RESTING = "resting"
    # It is a part of the gripper once it is lifted.
    ATTACHED = "attached"


class PlanningScene:
    """Checks the arm for collisions with obstacles (N, 3) and with a fruit's vertices (V, 3).

    Attributes:
        T_robot_box: The pose of the fruit's bounding box, whose X is its longest axis.
        box_half_size: That box's half size (3,).
    """

    def __init__(self, robot: Robot, obstacles: Array, fruit_vertices: Array) -> None:
        self._gripper = robot.gripper
        self.T_robot_box, self.box_half_size = _oriented_box(fruit_vertices)
        spec = robot.spec()
        _add_obstacles(spec, obstacles, fruit_vertices)
        self._add_fruit_boxes(spec)
        self.arm = Kinematics(spec.compile())

        resting = self.arm.model.geom(FruitState.RESTING.value).id
        attached = self.arm.model.geom(FruitState.ATTACHED.value).id
        self._ignored_geoms = {
            FruitState.IGNORED: {resting, attached},
            FruitState.RESTING: {attached},
            FruitState.ATTACHED: {resting},
        }

    def open_gripper(self, opening: float) -> None:
        """Set the gap between the pads."""
        self.arm.data.qpos[self.arm.joint_count :] = self._gripper.jaw_position(opening)

    def attach_fruit(self, T_robot_tool: Array) -> None:
        """Put the attached box where the gripper has it after a grasp at this pose."""
        T_tool_box = invert(T_robot_tool) @ self.T_robot_box
        body = self.arm.model.body(FruitState.ATTACHED.value)
        body.pos = T_tool_box[:3, 3]
        body.quat = _quaternion(T_tool_box)

    def is_free(self, joints: Array | list[float], fruit: FruitState) -> bool:
        """Whether the robot touches nothing at these joint positions."""
        self.arm.set_joints(joints)
        mujoco.mj_collision(self.arm.model, self.arm.data)
        ignored = self._ignored_geoms[fruit]
        return all(ignored.intersection(pair) for pair in self.arm.data.contact.geom.tolist())

    def _add_fruit_boxes(self, spec: mujoco.MjSpec) -> None:
        resting = spec.worldbody.add_body(
            name=FruitState.RESTING.value,
            pos=self.T_robot_box[:3, 3],
            quat=_quaternion(self.T_robot_box),
        )
        add_collider(
            resting,
            FRUIT,
            name=FruitState.RESTING.value,
            type=mujoco.mjtGeom.mjGEOM_BOX,
            size=self.box_half_size,
        )
        # The pose is a placeholder, which `attach_fruit` replaces.
        attached = spec.body(TOOL).add_body(
            name=FruitState.ATTACHED.value, pos=[0, 0, 0.01], quat=[0, 1, 0, 0]
        )
        attached.add_geom(
            name=FruitState.ATTACHED.value,
            type=mujoco.mjtGeom.mjGEOM_BOX,
            size=self.box_half_size,
            contype=ROBOT,
            conaffinity=WORLD,
        )


def sideways_retreat(fruit_vertices: Array, obstacles: Array) -> Array:
    """The shortest sideways move (3,), barely off the table, that best clears an overhang.

    It is zero if no obstacle (N, 3) hangs over the fruit's vertices (V, 3).
    """
    points = fruit_vertices[:: 1 + len(fruit_vertices) // _RETREAT_SAMPLES]
    is_high = obstacles[:, 2] > np.median(points[:, 2])
    overhang = KDTree(obstacles[is_high, :2])

    def points_covered(move: Array) -> int:
        moved = points[:, :2] + move[:2]
        distances, _ = overhang.query(moved, distance_upper_bound=_OVERHANG_RADIUS)
        return int(np.isfinite(distances).sum())

    no_move = np.zeros(3)
    covered_at_rest = points_covered(no_move)
    if covered_at_rest == 0:
        return no_move

    moves = [no_move]
    for distance in _RETREAT_DISTANCES:
        for azimuth in _RETREAT_AZIMUTHS:
            move = direction(azimuth, elevation=0) * distance + (0, 0, _RETREAT_HEIGHT)
            # A move must not lead further under the overhang on its way.
            if points_covered(move / 2) <= covered_at_rest:
                moves.append(move)
    return min(moves, key=points_covered)


def _add_obstacles(spec: mujoco.MjSpec, obstacles: Array, fruit_vertices: Array) -> None:
    footprint = KDTree(fruit_vertices[:, :2])
    distances, _ = footprint.query(obstacles[:, :2], distance_upper_bound=_FINE_REACH)
    is_near = np.isfinite(distances)
    coarse = _occupied_columns(obstacles[~is_near], _COARSE_CELL)
    fine = _occupied_columns(obstacles[is_near], _FINE_CELL)
    for low, high in (*coarse, *fine):
        add_collider(
            spec.worldbody,
            WORLD,
            type=mujoco.mjtGeom.mjGEOM_BOX,
            size=(high - low) / 2,
            pos=(high + low) / 2,
        )


def _occupied_columns(points: Array, cell_size: float) -> Array:
    """Boxes (C, 2, 3) from the table up to each cell's points, as what they hide may be solid."""
    cells, cell_of_point = np.unique(
        np.floor(points[:, :2] / cell_size), axis=0, return_inverse=True
    )
    lows = np.full((len(cells), 3), np.inf)
    highs = np.full((len(cells), 3), -np.inf)
    on_table = points * (1, 1, 0)
    np.minimum.at(lows, cell_of_point.ravel(), on_table)
    np.maximum.at(highs, cell_of_point.ravel(), points)
    return np.stack([lows - _COLUMN_PADDING, highs + _COLUMN_PADDING], axis=1)


def _oriented_box(points: Array) -> tuple[Array, Array]:
    """The pose (4, 4) and half size (3,) of the points' bounding box along their principal axes."""
    axes = principal_axes(points)
    aligned = points @ axes.T
    low = aligned.min(axis=0)
    high = aligned.max(axis=0)
    centre = ((low + high) / 2) @ axes
    return from_Rt(axes.T, centre), (high - low) / 2


def _quaternion(T: Array) -> Array:
    """A pose's rotation as MuJoCo takes it, with w first."""
    return np.roll(Rotation.from_matrix(T[:3, :3]).as_quat(), 1)
