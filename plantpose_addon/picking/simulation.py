"""Carrying a plan out on the true scene in MuJoCo. The fruit is held by friction alone.

Units are SI, and points are in the robot's frame. A grip force is the sum over both fingers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial import ConvexHull

from ..core.arrays import Array
from ..core.geometry.mesh import Mesh
from ..core.geometry.transforms import from_Rt
from ..formats.results.trials import AnimatedBody, Playback
from .body_meshes import body_mesh
from .friction import Fingertip
from .grip import (
    COMMAND_HZ,
    MAX_GRIP_FORCE,
    MIN_NORMAL_FORCE,
    SENSOR_HZ,
    SENSOR_NOISE,
    GripController,
)
from .gripper import BRUISING_FORCE
from .motion import MotionPlan
from .robot import (
    FRUIT,
    JAWS,
    NAME_PREFIX,
    PADS,
    TOOL,
    WORLD,
    Robot,
    add_convex_hull,
    arm_joint_count,
)
from .tactile import PadContact, fingertip_wrench, pad_contact

_PLAYBACK_FPS = 25
_STEPS_PER_FRAME = SENSOR_HZ // _PLAYBACK_FPS
_STEPS_PER_COMMAND = SENSOR_HZ // COMMAND_HZ
# While the gripper is open, the contacts are read only this often, which saves time.
_STEPS_PER_CRASH_CHECK = 5

# A negative force opens the gripper.
_OPENING_FORCE = -4.0
# The gripper closes with a force that rises in steps, until both pads feel a touch.
_CLOSING_FORCE = 1.7
_CLOSING_RAMP = np.linspace(_CLOSING_FORCE, 7, num=20).tolist()
_TOUCH_FORCE = 0.4
_LOWERING_FORCE_FACTOR = 1.2
# The gripper's own force loop follows its command with this time constant.
_FORCE_LAG_SECONDS = 0.05

_APPROACH_SECONDS = 1.1
_RAMP_STEP_SECONDS = 0.1
_SETTLE_SECONDS = 0.2
# The lift is slow, so that the weight passes gently from the table to the fingers.
_LIFT_SECONDS = 2.2
_LOWER_SECONDS = 1.4
_RELEASE_SECONDS = 0.4
_RETREAT_SECONDS = 0.7
# A move between two waypoints takes this long, plus its largest joint motion at this speed.
_MIN_MOVE_SECONDS = 0.5
_JOINT_SPEED = np.radians(50)

# The fruit is held if one of a few commands meets this force, and it is this near to the tool.
_HELD_CHECK_COMMANDS = 3
_MIN_HELD_FORCE = 0.1
_MAX_HELD_DISTANCE = 0.06
_CRASH_FORCE = 30.0
_PLACE_TOLERANCE = 0.04

_FRUIT_BODY = "fruit"
# MuJoCo's `condim` for sliding, torsional and rolling friction.
_FRUIT_CONDIM = 6
_OBSTACLE_RGBA = [0.55, 0.5, 0.45, 1]
# Columns of MuJoCo's `geom_friction`.
_SLIDING = 0
_TORSIONAL = 1


class PickFailed(Exception):
    """Ends a trial. The message is the cause, as picks.json records it."""


@dataclass(frozen=True, eq=False)
class SimulatedScene:
    """The true fruit and the fixed obstacles, each as convex pieces of points (N, 3)."""

    fruit_pieces: Sequence[Array]
    fruit_mass: float
    obstacle_pieces: Sequence[Array] = ()


class ForceSample(NamedTuple):
    """The true grip force at one command, and the two parts that the controller asked for."""

    seconds: float
    grip_force: float
    static_force: float
    dynamic_force: float


class Simulation:
    """One robot and one fruit. `rng` draws the fingertip sensors' noise.

    Attributes:
        fruit_body: The fruit's index among MuJoCo's bodies.
        force_log: One sample for each command so far.
        peak_force: The largest normal force so far at any one contact of robot and fruit.
        bruising_force: The trial fails when `peak_force` passes this.
    """

    def __init__(self, robot: Robot, scene: SimulatedScene, rng: np.random.Generator) -> None:
        self._rng = rng
        self._gripper = robot.gripper
        self._fruit_origin = np.concatenate(scene.fruit_pieces).mean(axis=0)
        self.model = _build_model(robot, scene, self._fruit_origin)
        self.data = mujoco.MjData(self.model)
        self.controller = GripController(Fingertip())
        self.fruit_body = self.model.body(_FRUIT_BODY).id
        self.force_log: list[ForceSample] = []
        self.peak_force = 0.0
        self.bruising_force = BRUISING_FORCE

        joint_count = arm_joint_count(self.model)
        self._arm = slice(joint_count)
        self._jaws = slice(joint_count, joint_count + len(JAWS))
        self._pads = [self.model.geom(name).id for name in PADS]
        self.model.geom_friction[self._pads, _SLIDING] = self.controller.fingertip.mu
        is_fruit = self.model.geom_bodyid == self.fruit_body
        self._geom_groups = np.where(is_fruit, FRUIT, self.model.geom_contype).tolist()

        self._step_count = 0
        self._commanded_force = _OPENING_FORCE
        self._applied_force = _OPENING_FORCE
        self._controller_is_on = False
        self._min_force = 0.0
        self._wrenches = np.zeros((2, 4))
        self._recorded_poses: list[Array] = []

    def pick_and_place(self, plan: MotionPlan) -> None:
        """Raises `PickFailed` unless the fruit is lifted, carried and placed, unbruised."""
        self.pick_up(plan)
        self._move_through(plan.carry)
        self.require_held("dropped while carried")
        self._set_down(plan)

    def pick_up(self, plan: MotionPlan) -> None:
        """Reach for the fruit, close on it and lift it."""
        jaw_position = self._gripper.jaw_position(plan.grasp.opening)
        # The jaws are driven by force, so their upper limit sets the opening.
        self.model.jnt_range[self._jaws, 1] = jaw_position
        self.data.qpos[self._jaws] = jaw_position
        self.data.qpos[self._arm] = plan.reach[0]
        self.data.ctrl[self._arm] = plan.reach[0]
        self._move_through(plan.reach)
        self._follow(plan.approach, _APPROACH_SECONDS)
        self._close_until_touch()

        self.controller.force_factor = plan.grasp.force_factor
        self._controller_is_on = True
        self._min_force = _CLOSING_FORCE * plan.grasp.force_factor
        self._follow(plan.lift, _LIFT_SECONDS)
        self._min_force = 0.0
        self.require_held("slipped while lifted")

    def hold(self, seconds: float) -> None:
        """Let time pass with the arm still."""
        self._run(np.tile(self.data.ctrl[self._arm], (round(seconds * SENSOR_HZ), 1)))

    def require_held(self, cause: str) -> None:
        """Wait a moment, and fail with this cause unless the fruit is in the gripper."""
        self.hold(_HELD_CHECK_COMMANDS / COMMAND_HZ)
        grip_force = max(sample.grip_force for sample in self.force_log[-_HELD_CHECK_COMMANDS:])
        distance = np.linalg.norm(self.data.xipos[self.fruit_body] - self.data.site(TOOL).xpos)
        if grip_force < _MIN_HELD_FORCE or distance > _MAX_HELD_DISTANCE:
            raise PickFailed(cause)

    def playback(self, fruit_mesh: Mesh, fruit_colour: tuple[float, ...]) -> Playback:
        """Every body's motion so far. `fruit_mesh` is the true fruit, where it lay at the start."""
        mujoco.mj_kinematics(self.model, self.data)
        poses = np.array([*self._recorded_poses, self._body_poses()], np.float32)
        parts = []
        for body in range(self.model.nbody):
            if body == self.fruit_body:
                mesh = fruit_mesh.moved(from_Rt(t=-self._fruit_origin))
                colour = fruit_colour
            elif geometry := body_mesh(self.model, body):
                mesh, colour = geometry
            else:
                continue
            name = self.model.body(body).name.removeprefix(NAME_PREFIX)
            parts.append(AnimatedBody(name=name, mesh=mesh, colour=colour, poses=poses[:, body]))
        return Playback(parts, fps=_PLAYBACK_FPS)

    def _close_until_touch(self) -> None:
        # An off-centre fruit meets one finger first, which must push it over to the other.
        for force in _CLOSING_RAMP:
            self._commanded_force = force
            self.hold(_RAMP_STEP_SECONDS)
            if self._wrenches[:, 0].min() > _TOUCH_FORCE:
                self._commanded_force = _CLOSING_FORCE
                self.hold(_SETTLE_SECONDS)
                return
        raise PickFailed("closed on nothing")

    def _set_down(self, plan: MotionPlan) -> None:
        # The table's push would read as slip, so the force is held steady.
        self._controller_is_on = False
        self._commanded_force = min(_LOWERING_FORCE_FACTOR * self._commanded_force, MAX_GRIP_FORCE)
        self._follow(plan.lower, _LOWER_SECONDS)
        self.require_held("dropped while lowered")

        self._commanded_force = _OPENING_FORCE
        self.hold(_RELEASE_SECONDS)
        if np.linalg.norm(self.data.xipos[self.fruit_body, :2] - plan.place) > _PLACE_TOLERANCE:
            raise PickFailed("rolled away when placed")
        self._follow(plan.lower[::-1], _RETREAT_SECONDS)

    def _move_through(self, waypoints: Array) -> None:
        """Move through joint positions (N, J), and stop at each."""
        for start, end in pairwise(waypoints):
            seconds = _MIN_MOVE_SECONDS + np.abs(end - start).max() / _JOINT_SPEED
            self._follow(np.array([start, end]), seconds)

    def _follow(self, path: Array, seconds: float) -> None:
        """Move along joint positions (N, J) in one minimum-jerk motion."""
        t = np.linspace(0, 1, int(seconds * SENSOR_HZ))
        progress = 10 * t**3 - 15 * t**4 + 6 * t**5
        indices = progress * (len(path) - 1)
        targets = [np.interp(indices, range(len(path)), joint) for joint in path.T]
        self._run(np.column_stack(targets))

    def _run(self, targets: Array) -> None:
        """Take one step of physics for each row of the servos' targets (N, J)."""
        noises = self._rng.normal(0, SENSOR_NOISE, size=(len(targets), *self._wrenches.shape))
        for target, noise in zip(targets, noises, strict=True):
            force_error = self._commanded_force - self._applied_force
            self._applied_force += force_error / (_FORCE_LAG_SECONDS * SENSOR_HZ)
            self.data.ctrl[self._arm] = target
            self.data.ctrl[self._jaws] = -self._applied_force / 2
            mujoco.mj_step(self.model, self.data)

            if self._commanded_force > 0:
                self._read_contacts()
                self.controller.sense(self._wrenches + noise)
            elif self._step_count % _STEPS_PER_CRASH_CHECK == 0:
                self._read_contacts()
            if self._step_count % _STEPS_PER_COMMAND == 0:
                self._update_grip()
            if self._step_count % _STEPS_PER_FRAME == 0:
                self._recorded_poses.append(self._body_poses())
            self._step_count += 1

    def _update_grip(self) -> None:
        """Take the controller's next command, and log the forces."""
        controller = self.controller
        # The controller follows the load from the first touch, before it is obeyed.
        requested_force = controller.command() if self._commanded_force > 0 else 0.0
        static_force = 0.0
        dynamic_force = 0.0
        if self._controller_is_on:
            self._commanded_force = max(requested_force, self._min_force)
            static_force = controller.static_force
            dynamic_force = controller.dynamic_force

        # A soft pad's contact grows with its normal force, and so does its torsional friction.
        normal_forces = self._wrenches[:, 0].tolist()
        for pad, normal_force in zip(self._pads, normal_forces, strict=True):
            friction = controller.fingertip.torsional_friction(max(normal_force, MIN_NORMAL_FORCE))
            self.model.geom_friction[pad, _TORSIONAL] = friction

        sample = ForceSample(
            seconds=self.data.time,
            grip_force=sum(normal_forces),
            static_force=static_force,
            dynamic_force=dynamic_force,
        )
        self.force_log.append(sample)

    def _read_contacts(self) -> None:
        """Measure both fingertips' wrenches, and fail on a contact that is too hard."""
        R_robot_tool = self.data.site(TOOL).xmat.reshape(3, 3)
        wrench = np.zeros(6)
        contacts_by_pad: dict[int, list[PadContact]] = {pad: [] for pad in self._pads}
        for index, (first, second) in enumerate(self.data.contact.geom.tolist()):
            groups = self._geom_groups[first] | self._geom_groups[second]
            if groups == FRUIT | WORLD:
                continue
            mujoco.mj_contactForce(self.model, self.data, index, wrench)
            self._check_robot_contact(groups, normal_force=float(wrench[0]))
            for pad, contacts in contacts_by_pad.items():
                if pad in (first, second):
                    contact = pad_contact(
                        self.data,
                        index,
                        wrench,
                        R_robot_tool=R_robot_tool,
                        pad_is_first=pad == first,
                    )
                    contacts.append(contact)
        self._wrenches[:] = [fingertip_wrench(contacts) for contacts in contacts_by_pad.values()]

    def _check_robot_contact(self, groups: int, normal_force: float) -> None:
        if groups & WORLD and normal_force > _CRASH_FORCE:
            raise PickFailed("hit the table or an obstacle")
        if groups & FRUIT:
            self.peak_force = max(self.peak_force, normal_force)
            if normal_force > self.bruising_force:
                raise PickFailed("bruised")

    def _body_poses(self) -> Array:
        """Each body's position and its quaternion with w first (B, 7)."""
        return np.hstack([self.data.xpos, self.data.xquat])


def _build_model(robot: Robot, scene: SimulatedScene, fruit_origin: Array) -> mujoco.MjModel:
    spec = robot.spec()
    for piece in scene.obstacle_pieces:
        add_convex_hull(spec, spec.worldbody, piece, group=WORLD, rgba=_OBSTACLE_RGBA)

    fruit = spec.worldbody.add_body(name=_FRUIT_BODY, pos=fruit_origin)
    fruit.add_freejoint()
    volume = sum(ConvexHull(piece).volume for piece in scene.fruit_pieces)
    for piece in scene.fruit_pieces:
        add_convex_hull(
            spec,
            fruit,
            piece - fruit_origin,
            group=FRUIT,
            density=scene.fruit_mass / volume,
            condim=_FRUIT_CONDIM,
        )
    return spec.compile()
