"""The robot and the true scene in MuJoCo. A fruit is held by friction alone.

Units are SI, and points are in the robot's frame. A grip force is the sum over both fingers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np

from ..core.arrays import Array
from ..core.geometry.mesh import Mesh
from ..formats.results.trials import AnimatedBody, Playback
from .body_meshes import body_mesh, world_vertices
from .friction import Fingertip
from .grip import (
    COMMAND_HZ,
    MIN_NORMAL_FORCE,
    SENSOR_HZ,
    SENSOR_NOISE,
    GripController,
)
from .gripper import BRUISING_FORCE
from .robot import JAWS, PADS, TOOL, Robot, arm_joint_count
from .tactile import PadContact, fingertip_wrench, pad_contact
from .world import NAME_PREFIX, ROBOT, add_loose_body, add_obstacle, is_asleep, pose_of

PLAYBACK_FPS = 25
_STEPS_PER_FRAME = SENSOR_HZ // PLAYBACK_FPS
_STEPS_PER_COMMAND = SENSOR_HZ // COMMAND_HZ
# While the gripper is open, the contacts are read only this often, which saves time.
_STEPS_PER_CRASH_CHECK = 5

# A negative force opens the gripper.
OPENING_FORCE = -2.5
# The gripper's own force loop follows its command with this time constant.
_FORCE_LAG_SECONDS = 0.05
# After an attempt, the robot waits at most this many times this long for the fruit to lie still.
_MAX_WAITS = 10
_WAIT_SECONDS = 0.2

_CRASH_FORCE = 30.0
# A fruit bruises at the speed of a fall of 50 mm.
_BRUISING_SPEED = 1.0

# Fruit that have left the scene lie in rows of this many behind the arm, this far apart.
_ASIDE_CORNER = np.array([-0.4, -0.5])
_ASIDE_ROW = 5
_ASIDE_SPACING = 0.25

# Columns of MuJoCo's `geom_friction`.
_SLIDING = 0
_TORSIONAL = 1
_NO_FRUIT = -1


class PickFailed(Exception):
    """Ends an attempt. The message is the cause, as picks.json records it."""


class FruitLost(PickFailed):
    """Ends an attempt after which its fruit is not tried again."""


@dataclass(frozen=True, eq=False)
class SimulatedFruit:
    """A true fruit, as convex pieces of points (N, 3) in its own frame."""

    pieces: Sequence[Array]
    T_robot_fruit: Array
    mass: float


@dataclass(frozen=True, eq=False)
class SimulatedScene:
    """The true fruit, the fixed obstacles' convex pieces (N, 3), and the pads' true friction."""

    fruit: Sequence[SimulatedFruit]
    obstacle_pieces: Sequence[Array] = ()
    friction: float = Fingertip.mu


class ForceSample(NamedTuple):
    """The true grip force at one command, and the two parts that the controller asked for."""

    seconds: float
    grip_force: float
    static_force: float
    dynamic_force: float


class Simulation:
    """One robot and some fruit, each known by its index in the scene.

    `rng` draws the fingertip sensors' noise. The controller reckons with `assumed_friction`.

    Attributes:
        fruit_bodies: Each fruit's index among MuJoCo's bodies.
        force_log: One sample for each command of the latest attempt.
        peak_forces: For each fruit, the largest normal force so far at one contact with the robot.
        bruises: For each fruit that is bruised, how and in which frame that happened.
        commanded_force: The grip force that the gripper is asked for.
        controller_is_on: Whether the controller sets that force, to at least `min_force`.
        wrenches: Both fingertips' true wrenches (2, 4), with the normal force first.
    """

    def __init__(
        self,
        robot: Robot,
        scene: SimulatedScene,
        rng: np.random.Generator,
        *,
        home: Array,
        assumed_friction: float = Fingertip.mu,
    ) -> None:
        self._rng = rng
        self._gripper = robot.gripper
        self._home = home
        self._true_fingertip = Fingertip(mu=scene.friction)
        self.model = _build_model(robot, scene)
        self.data = mujoco.MjData(self.model)
        self.controller = GripController(Fingertip(mu=assumed_friction))
        self.fruit_bodies = list(range(self.model.nbody - len(scene.fruit), self.model.nbody))
        self.force_log: list[ForceSample] = []
        self.peak_forces = [0.0] * len(scene.fruit)
        self.bruises: dict[int, tuple[str, int]] = {}

        joint_count = arm_joint_count(self.model)
        self._arm = slice(joint_count)
        self._jaws = slice(joint_count, joint_count + len(JAWS))
        self._fruit_dofs = slice(self._jaws.stop, None)
        self._pads = [self.model.geom(name).id for name in PADS]
        self._tool_site = self.data.site(TOOL)
        self.model.geom_friction[self._pads, _SLIDING] = scene.friction
        # The servos stand in for the arm's own, which make up for its joints' friction.
        self.model.dof_damping[self._arm] = 0
        self.model.dof_frictionloss[self._arm] = 0
        self._is_robot = (self.model.geom_contype == ROBOT).tolist()
        fruit_of_geom = self.model.geom_bodyid - self.fruit_bodies[0]
        self._fruit_of_geom = fruit_of_geom.clip(_NO_FRUIT).tolist()

        self._step_count = 0
        self._start_time = 0.0
        self.commanded_force = OPENING_FORCE
        self._applied_force = OPENING_FORCE
        self.controller_is_on = False
        self.min_force = 0.0
        self.wrenches = np.zeros((2, 4))
        self._recorded_poses: list[Array] = []
        self._start_at(home, self._gripper.max_opening)

    @property
    def frame(self) -> int:
        """The number of the playback's next frame."""
        return len(self._recorded_poses)

    @property
    def arm_targets(self) -> Array:
        """The joint positions (J,) that the servos aim at."""
        return self.data.ctrl[self._arm]

    @property
    def jaw_position(self) -> float:
        return float(self.data.qpos[self._jaws][0])

    @property
    def tool_position(self) -> Array:
        return self._tool_site.xpos

    def begin_attempt(self, joints: Array, opening: float) -> None:
        """Put the robot here at once, and start a new log of forces."""
        self._start_at(joints, opening)
        self._start_time = self.data.time
        self.force_log = []

    def fruit_pose(self, fruit: int) -> Array:
        """A fruit's `T_robot_fruit`."""
        return pose_of(self.data, self.fruit_bodies[fruit])

    def hold(self, seconds: float) -> None:
        """Let time pass with the arm still."""
        self._run(np.tile(self.arm_targets, (round(seconds * SENSOR_HZ), 1)))

    def follow(self, path: Array, seconds: float) -> None:
        """Move smoothly along joint positions (N, J)."""
        self._run(_minimum_jerk(path, seconds))

    def follow_until(self, path: Array, seconds: float, must_stop: Callable[[], bool]) -> bool:
        """Follow a path, and tell whether its end was reached."""
        targets = _minimum_jerk(path, seconds)
        for start in range(0, len(targets), _STEPS_PER_CRASH_CHECK):
            self._run(targets[start : start + _STEPS_PER_CRASH_CHECK])
            if must_stop():
                self.data.ctrl[self._arm] = self.data.qpos[self._arm]
                return False
        return True

    def felt_weight(self) -> float:
        """The downward part of the load along both pads, as their sensors tell it."""
        up_x, _, up_z = self._tool_site.xmat.reshape(3, 3)[2]
        force_x, force_z = self.controller.tangential_load
        return float(force_x * up_x + force_z * up_z)

    def set_aside(self, fruit: int) -> None:
        """Take a fruit out of the scene, and lay it on the table behind the arm."""
        body = self.fruit_bodies[fruit]
        joint = self.data.joint(self.model.body_jntadr[body])
        lowest = world_vertices(self.model, self.data, [body])[:, 2].min()
        row, column = divmod(fruit, _ASIDE_ROW)
        joint.qpos[:2] = _ASIDE_CORNER + _ASIDE_SPACING * np.array([-row, column])
        joint.qpos[2] -= lowest
        joint.qvel[:] = 0
        mujoco.mj_kinematics(self.model, self.data)

    def come_to_rest(self) -> None:
        """Put the arm at home with the gripper open, and wait for the fruit to lie still."""
        self._start_at(self._home, self._gripper.max_opening)
        for _ in range(_MAX_WAITS):
            self.hold(_WAIT_SECONDS)
            # The robot is the first tree of bodies.
            if is_asleep(self.data, trees=slice(1, None)):
                return

    def playback(self, meshes: Sequence[Mesh], colour: tuple[float, ...]) -> Playback:
        """Every body's motion so far. `meshes` are the true fruit, each in its own frame."""
        poses = np.array([*self._recorded_poses, self._body_poses()], np.float32)
        shapes = {body: body_mesh(self.model, body) for body in range(self.fruit_bodies[0])}
        shapes |= {
            body: (mesh, colour) for body, mesh in zip(self.fruit_bodies, meshes, strict=True)
        }
        parts = [
            AnimatedBody(
                self.model.body(body).name.removeprefix(NAME_PREFIX), *shape, poses[:, body]
            )
            for body, shape in shapes.items()
            if shape is not None
        ]
        return Playback(parts, fps=PLAYBACK_FPS)

    def _start_at(self, joints: Array, opening: float) -> None:
        """Put the robot here at once, with a controller that has felt nothing yet."""
        jaw_position = self._gripper.jaw_position(opening)
        # The jaws are driven by force, so their upper limit sets the opening.
        self.model.jnt_range[self._jaws, 1] = jaw_position
        self.data.qpos[self._jaws] = jaw_position
        self.data.qpos[self._arm] = joints
        self.data.ctrl[self._arm] = joints
        self.data.qvel[: self._jaws.stop] = 0
        mujoco.mj_kinematics(self.model, self.data)
        self.controller = GripController(self.controller.fingertip)
        self.controller_is_on = False
        self.commanded_force = OPENING_FORCE
        self._applied_force = OPENING_FORCE
        self.wrenches[:] = 0

    def _run(self, targets: Array) -> None:
        """Take one step of physics for each row of the servos' targets (N, J)."""
        noises = self._rng.normal(0, SENSOR_NOISE, size=(len(targets), *self.wrenches.shape))
        arm_controls = self.data.ctrl[self._arm]
        jaw_controls = self.data.ctrl[self._jaws]
        least_force, greatest_force = self._gripper.description.force_n
        # A closed pad has one contact, whose torsional friction is then the fingertip's own. At
        # other times a fruit needs several, or it would rock on one of its facets for ever.
        is_closed = self.commanded_force > 0
        self.model.opt.disableflags = int(mujoco.mjtDisableBit.mjDSBL_MULTICCD) if is_closed else 0
        for target, noise in zip(targets, noises, strict=True):
            force = self.commanded_force
            if is_closed:
                force = min(max(self.controller.gentle(force), least_force), greatest_force)
            self._applied_force += (force - self._applied_force) / (_FORCE_LAG_SECONDS * SENSOR_HZ)
            arm_controls[:] = target
            jaw_controls[:] = -self._applied_force / 2
            mujoco.mj_step(self.model, self.data)

            if is_closed:
                self._read_contacts()
                self.controller.sense(self.wrenches + noise)
            elif self._step_count % _STEPS_PER_CRASH_CHECK == 0:
                self._read_contacts()
            if self._step_count % _STEPS_PER_COMMAND == 0:
                self._update_grip()
                self._check_falls()
            if self._step_count % _STEPS_PER_FRAME == 0:
                self._recorded_poses.append(self._body_poses())
            self._step_count += 1

    def _update_grip(self) -> None:
        """Take the controller's next command, and log the forces."""
        controller = self.controller
        # The controller follows the load from the first touch, before it is obeyed.
        requested_force = controller.command() if self.commanded_force > 0 else 0.0
        static_force = 0.0
        dynamic_force = 0.0
        if self.controller_is_on:
            self.commanded_force = max(requested_force, self.min_force)
            static_force = controller.static_force
            dynamic_force = controller.dynamic_force

        # A soft pad's contact grows with its normal force, and so does its torsional friction.
        normal_forces = self.wrenches[:, 0].tolist()
        for pad, normal_force in zip(self._pads, normal_forces, strict=True):
            friction = self._true_fingertip.torsional_friction(max(normal_force, MIN_NORMAL_FORCE))
            self.model.geom_friction[pad, _TORSIONAL] = friction

        sample = ForceSample(
            seconds=self.data.time - self._start_time,
            grip_force=sum(normal_forces),
            static_force=static_force,
            dynamic_force=dynamic_force,
        )
        self.force_log.append(sample)

    def _read_contacts(self) -> None:
        """Measure both fingertips' wrenches, and check each of the robot's contacts."""
        R_robot_tool = self._tool_site.xmat.reshape(3, 3)
        wrench = np.zeros(6)
        contacts_by_pad: dict[int, list[PadContact]] = {pad: [] for pad in self._pads}
        for index, (first, second) in enumerate(self.data.contact.geom.tolist()):
            if not (self._is_robot[first] or self._is_robot[second]):
                continue
            mujoco.mj_contactForce(self.model, self.data, index, wrench)
            fruit = max(self._fruit_of_geom[first], self._fruit_of_geom[second])
            self._check_robot_contact(fruit, normal_force=float(wrench[0]))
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
        self.wrenches[:] = [fingertip_wrench(contacts) for contacts in contacts_by_pad.values()]

    def _check_robot_contact(self, fruit: int, normal_force: float) -> None:
        if fruit == _NO_FRUIT:
            if normal_force > _CRASH_FORCE:
                raise FruitLost("hit the table or an obstacle")
            return
        self.peak_forces[fruit] = max(self.peak_forces[fruit], normal_force)
        if normal_force > BRUISING_FORCE:
            self.bruises.setdefault(fruit, ("bruised", self.frame))

    def _check_falls(self) -> None:
        # A free body's first three velocities are along the world's axes.
        falling_speeds = -self.data.qvel[self._fruit_dofs][2::6]
        for fruit in np.flatnonzero(falling_speeds > _BRUISING_SPEED).tolist():
            self.bruises.setdefault(fruit, ("bruised by a fall", self.frame))

    def _body_poses(self) -> Array:
        """Each body's position and its quaternion with w first (B, 7)."""
        return np.hstack([self.data.xpos, self.data.xquat])


def _minimum_jerk(path: Array, seconds: float) -> Array:
    """The servos' targets at each step of one smooth motion along joint positions (N, J)."""
    t = np.linspace(0, 1, int(seconds * SENSOR_HZ))
    progress = 10 * t**3 - 15 * t**4 + 6 * t**5
    indices = progress * (len(path) - 1)
    return np.column_stack([np.interp(indices, range(len(path)), joint) for joint in path.T])


def _build_model(robot: Robot, scene: SimulatedScene) -> mujoco.MjModel:
    spec = robot.spec()
    for piece in scene.obstacle_pieces:
        add_obstacle(spec, piece)
    for index, fruit in enumerate(scene.fruit):
        name = f"{NAME_PREFIX}fruit" + (f" {index}" if len(scene.fruit) > 1 else "")
        add_loose_body(spec, name, fruit.pieces, fruit.T_robot_fruit, fruit.mass)
    return spec.compile()
