"""An arm with our gripper on a table, as a MuJoCo model, and its inverse kinematics."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from ..core.arrays import Array
from ..core.errors import PlantPoseError
from ..core.geometry.transforms import from_Rt
from ..formats.files import reading
from .grip import SENSOR_HZ
from .gripper import FINGER_LENGTH, FLANGE_TO_TOOL, PAD, PALM, STROKE, Gripper, boxes

SIA5 = Path(__file__).with_name("sia5.xml")
PADS = ("plantpose_pad_0", "plantpose_pad_1")
JAWS = ("plantpose_jaw_0", "plantpose_jaw_1")
TOOL = "plantpose_tool"
# Contact classes: the robot meets the world and the fruit, and the fruit meets the world.
ROBOT, WORLD, FRUIT = 1, 2, 4
_GEOM = mujoco.mjtGeom
_SERVO, _SERVO_DAMPING = 20000.0, 400.0
_JAW_DAMPING = 15.0
# Stiffness and damping. A swinging arm makes MuJoCo's contacts drift, by less the more they damp.
_PAD_CONTACT = [-2500, -400]
# Of fruit on a table: sliding, then torsional and rolling, which stand in for its flat spot.
_FRICTION = [0.35, 0.003, 0.001]


@dataclass(frozen=True)
class Robot:
    """`arm` is an MJCF or URDF file. The gripper sits on the Z axis of its body `flange`."""

    gripper: Gripper
    arm: Path = SIA5
    flange: str | None = None

    def spec(self) -> Any:
        """The arm's own actuators give way to stiff servos, with gravity compensated."""
        with reading(self.arm):
            self.arm.stat()
            spec = mujoco.MjSpec.from_file(str(self.arm))
            spec.compiler.fusestatic = False
            for element in (*spec.keys, *spec.actuators):
                spec.delete(element)
            model = spec.compile()
        if not model.njnt or model.nq != model.njnt or model.njnt < 6:
            raise PlantPoseError(
                f"{self.arm} must be a fixed arm with six or more joints and no gripper."
            )
        flange = spec.bodies[-1] if self.flange is None else spec.body(self.flange)
        if flange is None:
            raise PlantPoseError(
                f"{self.arm} has no body {self.flange}: {[b.name for b in spec.bodies]}."
            )
        for number, joint in enumerate(spec.joints):
            joint.name, joint.armature = joint.name or f"joint {number}", max(joint.armature, 0.3)
            joint.actfrclimited = mujoco.mjtLimited.mjLIMITED_FALSE
            servo = spec.add_actuator(target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
            servo.set_to_position(kp=_SERVO, kv=_SERVO_DAMPING)
        self._add_gripper(spec, flange)
        for body in spec.bodies[1:]:
            body.gravcomp = 1
        for geom in spec.geoms:
            if geom.contype or geom.conaffinity:
                geom.contype, geom.conaffinity = ROBOT, WORLD | FRUIT
        add_solid(
            spec.worldbody,
            WORLD,
            type=_GEOM.mjGEOM_PLANE,
            size=[0.7, 0.7, 0.01],
            name="table",
            rgba=[0.7, 0.65, 0.58, 1],
        )
        option = spec.option
        option.timestep, option.integrator = 1 / SENSOR_HZ, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        # Soft contacts creep, unless friction is far stiffer than they are.
        option.cone, option.impratio, option.noslip_iterations = (
            mujoco.mjtCone.mjCONE_ELLIPTIC,
            10,
            5,
        )
        # One contact for each pad, whose torsional friction is then the fingertip's own.
        option.disableflags |= mujoco.mjtDisableBit.mjDSBL_MULTICCD
        return spec

    def _add_gripper(self, spec: Any, flange: Any) -> None:
        hand = flange.add_body(name=TOOL, pos=[0, 0, FLANGE_TO_TOOL])
        hand.add_site(name=TOOL)
        (centres,), halves = boxes(np.array([self.gripper.closed]))
        grey, neck = [0.6, 0.6, 0.62, 1], (FLANGE_TO_TOOL - FINGER_LENGTH) / 2 - PALM[2]
        hand.add_geom(type=_GEOM.mjGEOM_BOX, size=PALM, pos=centres[2], mass=0.55, rgba=grey)
        place = [0, 0, neck - FLANGE_TO_TOOL]
        hand.add_geom(
            type=_GEOM.mjGEOM_CYLINDER, size=[0.03, neck, 0], pos=place, mass=0.1, rgba=grey
        )
        for side, (jaw, pad) in enumerate(zip(JAWS, PADS, strict=True)):
            finger, outward = hand.add_body(name=jaw), np.array([0.0, 1 - 2 * side, 0])
            slide = mujoco.mjtJoint.mjJNT_SLIDE
            finger.add_joint(
                name=jaw,
                type=slide,
                axis=outward,
                range=[0, STROKE / 2],
                damping=_JAW_DAMPING,
                armature=0.1,
            )
            # The shaft stands back a little, so that the pad touches first.
            shaft, back = halves[side] - (0, 0.001, PAD[2]), 0.001 * outward - (0, 0, PAD[2])
            finger.add_geom(
                type=_GEOM.mjGEOM_BOX, size=shaft, pos=centres[side] + back, mass=0.03, rgba=grey
            )
            finger.add_geom(
                name=pad, type=_GEOM.mjGEOM_BOX, size=PAD, pos=centres[side] * (0, 1, 0), mass=0.01,
                condim=4, priority=1, solref=_PAD_CONTACT, rgba=[0.1, 0.1, 0.1, 1],
            )  # fmt: skip
            spec.add_actuator(target=jaw, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        coupling = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=JAWS[0], name2=JAWS[1])
        coupling.data[:5], coupling.solref = [0, 1, 0, 0, 0], [0.004, 1]


def add_solid(body: Any, kind: int, **options: Any) -> Any:
    meets = {WORLD: ROBOT | FRUIT, FRUIT: ROBOT | WORLD}[kind]
    return body.add_geom(contype=kind, conaffinity=meets, friction=_FRICTION, **options)


def add_hull(spec: Any, body: Any, kind: int, points: Array, **options: Any) -> Any:
    mesh = spec.add_mesh(name=f"plantpose_hull_{len(spec.meshes)}", uservert=points.ravel())
    return add_solid(body, kind, type=_GEOM.mjGEOM_MESH, meshname=mesh.name, **options)


class Kinematics:
    """The arm's joints come first in `qpos`, then the two jaws."""

    def __init__(self, model: Any) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        self.count = model.joint(JAWS[0]).id
        limited = model.jnt_limited[: self.count, None].astype(bool)
        self.limits = np.where(limited, model.jnt_range[: self.count], [-np.pi, np.pi])
        self._site = model.site(TOOL).id

    def tool(self, joints: Array) -> Array:
        self.data.qpos[: self.count] = joints
        mujoco.mj_kinematics(self.model, self.data)
        return from_Rt(
            self.data.site_xmat[self._site].reshape(3, 3), self.data.site_xpos[self._site]
        )

    def reach(self, T: Array, start: Array, rounds: int = 60) -> Array | None:
        """Joints near `start` that put the tool at `T`, by damped least squares."""
        joints, J = start.copy(), np.zeros((6, self.model.nv))
        for _ in range(rounds):
            now = self.tool(joints)
            turn = Rotation.from_matrix(T[:3, :3] @ now[:3, :3].T).as_rotvec()
            miss = np.concatenate([T[:3, 3] - now[:3, 3], 0.3 * turn])
            if miss @ miss < 1e-8:
                return joints
            mujoco.mj_comPos(self.model, self.data)
            mujoco.mj_jacSite(self.model, self.data, J[:3], J[3:], self._site)
            rows = J[:, : self.count] * np.repeat([1, 0.3], 3)[:, None]
            # Joints near their limits move less, which leaves the work to the others.
            room = np.abs(self.limits - joints[:, None]).min(axis=1).clip(0.02, 0.5)
            damping = (1e-5 + 0.05 * miss @ miss) * np.eye(6)
            step = room * (rows.T @ np.linalg.solve(rows * room @ rows.T + damping, miss))
            joints = (joints + step / max(1, 2 * np.abs(step).max())).clip(*self.limits.T)
        return None
