"""An arm with our gripper on a table, as a MuJoCo model.

The robot's frame has its origin at the arm's base, on the table, with Z up. Units are SI.
"""

from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

from ..core.arrays import Array
from ..core.errors import PlantPoseError
from ..formats.files import reading
from .grip import SENSOR_HZ
from .gripper import (
    FINGER_LENGTH,
    FLANGE_TO_TOOL,
    LEFT_FINGER,
    PAD_HALF_SIZE,
    PALM,
    PALM_HALF_SIZE,
    RIGHT_FINGER,
    STROKE,
    Gripper,
    collision_boxes,
)

SIA5 = Path(__file__).with_name("sia5.xml")

# Our parts' names have a prefix, so that they cannot clash with those of the user's arm.
NAME_PREFIX = "plantpose_"
PADS = (f"{NAME_PREFIX}pad_0", f"{NAME_PREFIX}pad_1")
JAWS = (f"{NAME_PREFIX}jaw_0", f"{NAME_PREFIX}jaw_1")
TOOL = f"{NAME_PREFIX}tool"

# Collision groups, as bits. A geom collides with the two groups that it is not in.
ROBOT = 1
WORLD = 2
FRUIT = 4
_COLLIDES_WITH = {ROBOT: WORLD | FRUIT, WORLD: ROBOT | FRUIT, FRUIT: ROBOT | WORLD}

_MIN_JOINTS = 6
_MIN_ARMATURE = 0.3
_SERVO_STIFFNESS = 20000.0
_SERVO_DAMPING = 400.0

_PALM_MASS = 0.55
_ADAPTER_MASS = 0.1
_ADAPTER_RADIUS = 0.03
_SHAFT_MASS = 0.03
# A finger's shaft stands back by this much on its inner side, so that the pad touches first.
_SHAFT_INSET = 0.001
_PAD_MASS = 0.01
_JAW_DAMPING = 15.0
_JAW_ARMATURE = 0.1
# The time constant and damping ratio of the constraint that makes both jaws move alike.
_COUPLING_SOLREF = [0.004, 1]
# Stiffness and damping. A swinging arm makes MuJoCo's contacts drift, by less the more they damp.
_PAD_SOLREF = [-2500, -400]
# MuJoCo's `condim` for sliding and torsional friction.
_PAD_CONDIM = 4
# Of fruit on a table: sliding, then torsional and rolling, which stand in for its flat spot.
_FRICTION = [0.35, 0.003, 0.001]

_TABLE_HALF_SIZE = [0.7, 0.7, 0.01]
_TABLE_RGBA = [0.7, 0.65, 0.58, 1]
_METAL_RGBA = [0.6, 0.6, 0.62, 1]
_PAD_RGBA = [0.1, 0.1, 0.1, 1]


@dataclass(frozen=True)
class Robot:
    """An arm from an MJCF or URDF file, with the gripper on the Z axis of its body `flange`.

    With no `flange`, the arm's last body carries the gripper.
    """

    gripper: Gripper
    arm: Path = SIA5
    flange: str | None = None

    def spec(self) -> mujoco.MjSpec:
        """A new model to add to, in which stiff servos drive the arm and gravity is compensated."""
        spec = self._read_arm()
        flange = self._find_flange(spec)
        _add_servos(spec)
        _add_gripper(spec, flange, self.gripper)
        _, *robot_bodies = spec.bodies
        for body in robot_bodies:
            body.gravcomp = 1
        for geom in spec.geoms:
            if geom.contype or geom.conaffinity:
                geom.contype = ROBOT
                geom.conaffinity = _COLLIDES_WITH[ROBOT]
        add_collider(
            spec.worldbody,
            WORLD,
            name="table",
            type=mujoco.mjtGeom.mjGEOM_PLANE,
            size=_TABLE_HALF_SIZE,
            rgba=_TABLE_RGBA,
        )
        _configure_solver(spec)
        return spec

    def _read_arm(self) -> mujoco.MjSpec:
        """The arm without its own actuators and keyframes."""
        with reading(self.arm):
            # Raises the system's own error for a missing file.
            self.arm.stat()
            spec = mujoco.MjSpec.from_file(str(self.arm))
            spec.compiler.fusestatic = False
            for element in (*spec.keys, *spec.actuators):
                spec.delete(element)
            model = spec.compile()
        has_free_or_ball_joint = model.nq != model.njnt
        if has_free_or_ball_joint or model.njnt < _MIN_JOINTS:
            raise PlantPoseError(
                f"{self.arm} must be a fixed arm with six or more joints and no gripper.",
                parameters=["arm"],
            )
        return spec

    def _find_flange(self, spec: mujoco.MjSpec) -> mujoco.MjsBody:
        if self.flange is None:
            return spec.bodies[-1]
        flange = spec.body(self.flange)
        if flange is None:
            names = [body.name for body in spec.bodies]
            raise PlantPoseError(
                f"{self.arm} has no body {self.flange}: {names}.", parameters=["flange"]
            )
        return flange


def arm_joint_count(model: mujoco.MjModel) -> int:
    """The number of the arm's joints. They come first in `qpos` and `ctrl`, then the two jaws."""
    return model.joint(JAWS[LEFT_FINGER]).id


def add_collider(body: mujoco.MjsBody, group: int, **attributes: object) -> None:
    """Add a geom of a collision group to a body. `attributes` are MuJoCo's."""
    body.add_geom(
        contype=group, conaffinity=_COLLIDES_WITH[group], friction=_FRICTION, **attributes
    )


def add_convex_hull(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, points: Array, *, group: int, **attributes: object
) -> None:
    """Add the hull of points (N, 3) in a body's frame as a collider."""
    mesh = spec.add_mesh(name=f"{NAME_PREFIX}hull_{len(spec.meshes)}", uservert=points.ravel())
    add_collider(body, group, type=mujoco.mjtGeom.mjGEOM_MESH, meshname=mesh.name, **attributes)


def _add_servos(spec: mujoco.MjSpec) -> None:
    for number, joint in enumerate(spec.joints):
        if not joint.name:
            joint.name = f"joint {number}"
        joint.armature = max(joint.armature, _MIN_ARMATURE)
        joint.actfrclimited = mujoco.mjtLimited.mjLIMITED_FALSE
        servo = spec.add_actuator(target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        servo.set_to_position(kp=_SERVO_STIFFNESS, kv=_SERVO_DAMPING)


def _add_gripper(spec: mujoco.MjSpec, flange: mujoco.MjsBody, gripper: Gripper) -> None:
    tool = flange.add_body(name=TOOL, pos=[0, 0, FLANGE_TO_TOOL])
    tool.add_site(name=TOOL)
    (centres,), half_sizes = collision_boxes(np.array([gripper.min_opening]))
    tool.add_geom(
        type=mujoco.mjtGeom.mjGEOM_BOX,
        size=half_sizes[PALM],
        pos=centres[PALM],
        mass=_PALM_MASS,
        rgba=_METAL_RGBA,
    )
    # A cylinder fills the gap between the flange and the palm.
    adapter_half_length = (FLANGE_TO_TOOL - FINGER_LENGTH) / 2 - PALM_HALF_SIZE[2]
    tool.add_geom(
        type=mujoco.mjtGeom.mjGEOM_CYLINDER,
        size=[_ADAPTER_RADIUS, adapter_half_length, 0],
        pos=[0, 0, adapter_half_length - FLANGE_TO_TOOL],
        mass=_ADAPTER_MASS,
        rgba=_METAL_RGBA,
    )
    for finger in (LEFT_FINGER, RIGHT_FINGER):
        _add_finger(tool, finger, centre=centres[finger], half_size=half_sizes[finger])
        spec.add_actuator(target=JAWS[finger], trntype=mujoco.mjtTrn.mjTRN_JOINT)

    coupling = spec.add_equality(
        type=mujoco.mjtEq.mjEQ_JOINT, name1=JAWS[LEFT_FINGER], name2=JAWS[RIGHT_FINGER]
    )
    # One jaw's position is a polynomial of the other's, and these coefficients make them equal.
    coupling.data[:5] = [0, 1, 0, 0, 0]
    coupling.solref = _COUPLING_SOLREF


def _add_finger(tool: mujoco.MjsBody, finger: int, *, centre: Array, half_size: Array) -> None:
    """Add a sliding jaw with its shaft and its pad, which together fill the finger's box."""
    outward = np.array([0.0, np.sign(centre[1]), 0.0])
    jaw = tool.add_body(name=JAWS[finger])
    jaw.add_joint(
        name=JAWS[finger],
        type=mujoco.mjtJoint.mjJNT_SLIDE,
        axis=outward,
        range=[0, STROKE / 2],
        damping=_JAW_DAMPING,
        armature=_JAW_ARMATURE,
    )
    shaft_offset = _SHAFT_INSET * outward - (0, 0, PAD_HALF_SIZE[2])
    jaw.add_geom(
        type=mujoco.mjtGeom.mjGEOM_BOX,
        size=half_size - (0, _SHAFT_INSET, PAD_HALF_SIZE[2]),
        pos=centre + shaft_offset,
        mass=_SHAFT_MASS,
        rgba=_METAL_RGBA,
    )
    jaw.add_geom(
        name=PADS[finger],
        type=mujoco.mjtGeom.mjGEOM_BOX,
        size=PAD_HALF_SIZE,
        pos=[0, centre[1], 0],
        mass=_PAD_MASS,
        condim=_PAD_CONDIM,
        # The pad's contact parameters overrule those of whatever it touches.
        priority=1,
        solref=_PAD_SOLREF,
        rgba=_PAD_RGBA,
    )


def _configure_solver(spec: mujoco.MjSpec) -> None:
    option = spec.option
    option.timestep = 1 / SENSOR_HZ
    option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    # Soft contacts creep, unless friction is far stiffer than they are.
    option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    option.impratio = 10
    option.noslip_iterations = 5
    # One contact for each pad, whose torsional friction is then the fingertip's own.
    option.disableflags |= mujoco.mjtDisableBit.mjDSBL_MULTICCD
