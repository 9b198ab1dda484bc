"""Carrying a plan out on the true scene in MuJoCo. The fruit is held by friction alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from ..core.arrays import Array
from ..core.geometry.mesh import Mesh, joined
from ..core.geometry.transforms import from_Rt
from ..core.synthesis import props
from ..formats.results.trials import Part, Playback
from .friction import Fingertip
from .grip import COMMAND_HZ, MAX_FORCE, SENSOR_HZ, SENSOR_NOISE, SlipControl
from .gripper import BRUISING
from .motion import Motion
from .robot import FRUIT, JAWS, PADS, TOOL, WORLD, Robot, add_hull

FPS = 25
_CRASH = 30.0
_SEARCH_FORCE, _TOUCH = 1.7, 0.4
# The gripper's own force loop follows its command with this lag.
_FORCE_LAG = 0.05
_JOINT_SPEED = np.radians(50)
_PLACED_WITHIN = 0.04


class Failed(Exception):
    """The message is the cause."""


@dataclass(frozen=True, eq=False)
class Scene:
    """Convex pieces in the robot's frame. Obstacles stay where they are."""

    fruit: Sequence[Array]
    mass: float
    obstacles: Sequence[Array] = ()


class Simulation:
    """`forces` gets a row a command: seconds, the true grip, and its static and dynamic part."""

    def __init__(self, robot: Robot, scene: Scene, rng: np.random.Generator) -> None:
        spec, self._rng, self._gripper = robot.spec(), rng, robot.gripper
        for points in scene.obstacles:
            add_hull(spec, spec.worldbody, WORLD, points, rgba=[0.55, 0.5, 0.45, 1])
        self.origin = np.concatenate(scene.fruit).mean(axis=0)
        body = spec.worldbody.add_body(name="fruit", pos=self.origin)
        body.add_freejoint()
        density = scene.mass / sum(ConvexHull(points).volume for points in scene.fruit)
        for points in scene.fruit:
            add_hull(
                spec,
                body,
                FRUIT,
                points - self.origin,
                density=density,
                condim=6,
            )
        self.model = model = spec.compile()
        self.data, self.control = mujoco.MjData(model), SlipControl(Fingertip())
        self._count, self.fruit = model.joint(JAWS[0]).id, model.body("fruit").id
        self._pads = [model.geom(name).id for name in PADS]
        model.geom_friction[self._pads, 0] = self.control.fingertip.mu
        self._kinds = np.where(model.geom_bodyid == self.fruit, FRUIT, model.geom_contype).tolist()
        self._steps, self._force, self._command, self._floor = 0, -4.0, -4.0, 0.0
        self._gripping, self.wrenches, self.peak = False, np.zeros((2, 4)), 0.0
        self.forces: list[tuple[float, float, float, float]] = []
        self._frames: list[Array] = []
        self.bruising = BRUISING

    def pick(self, motion: Motion) -> None:
        """Raises `Failed` unless the fruit is lifted, carried and placed, unbruised."""
        self.take(motion)
        self.follow(motion.carry, stops=True)
        self.require_held("dropped while carried")
        # The table's push would read as slip, so the force stays as it is.
        self._gripping, self._command = False, min(1.2 * self._command, MAX_FORCE)
        self.follow(motion.lower, 1.4)
        self.require_held("dropped while lowered")
        self._command = -4.0
        self.hold(0.4)
        if np.linalg.norm(self.data.xipos[self.fruit, :2] - motion.place) > _PLACED_WITHIN:
            raise Failed("rolled away when placed")
        self.follow(motion.lower[::-1], 0.7)

    def take(self, motion: Motion) -> None:
        """Reach, close and lift."""
        gap = (motion.grasp.opening - self._gripper.closed) / 2
        self.model.jnt_range[self._count : self._count + 2, 1] = gap
        self.data.qpos[: self._count + 2] = [*motion.reach[0], gap, gap]
        self.data.ctrl[: self._count] = motion.reach[0]
        self.follow(motion.reach, stops=True)
        self.follow(motion.approach, 1.1)
        # An off-centre fruit meets one finger first, which must push it over to the other.
        for self._command in np.linspace(_SEARCH_FORCE, 7, 20).tolist():
            self.hold(0.1)
            if self.wrenches[:, 0].min() > _TOUCH:
                break
        else:
            raise Failed("closed on nothing")
        self._command = _SEARCH_FORCE
        self.hold(0.2)
        # Slowly at first, while the weight passes from the table to the fingers.
        self.control.firmness = motion.grasp.firmness
        self._gripping, self._floor = True, _SEARCH_FORCE * motion.grasp.firmness
        self.follow(motion.lift, 2.2)
        self._floor = 0.0
        self.require_held("slipped while lifted")

    def follow(self, path: Array, seconds: float | None = None, stops: bool = False) -> None:
        """With the least jerk: over the whole path or, with `stops`, from point to point."""
        for part in [path[k : k + 2] for k in range(len(path) - 1)] if stops else [path]:
            span = seconds or 0.5 + np.abs(part[-1] - part[0]).max() / _JOINT_SPEED
            t = np.linspace(0, 1, int(span * SENSOR_HZ))
            places = (10 * t**3 - 15 * t**4 + 6 * t**5) * (len(part) - 1)
            self._run(np.column_stack([np.interp(places, range(len(part)), q) for q in part.T]))

    def hold(self, seconds: float) -> None:
        self._run(np.tile(self.data.ctrl[: self._count], (round(seconds * SENSOR_HZ), 1)))

    def require_held(self, cause: str) -> None:
        self.hold(0.06)
        recent = [row[1] for row in self.forces[-3:]]
        away = np.linalg.norm(self.data.xipos[self.fruit] - self.data.site(TOOL).xpos)
        if max(recent) < 0.1 or away > 0.06:
            raise Failed(cause)

    def playback(self, fruit: Mesh, colour: tuple[float, ...]) -> Playback:
        """`fruit` is its true mesh in the robot's frame."""
        mujoco.mj_kinematics(self.model, self.data)
        last = np.hstack([self.data.xpos, self.data.xquat])
        parts, poses = [], np.array([*self._frames, last], np.float32)
        for body in range(self.model.nbody):
            geoms = np.flatnonzero(self.model.geom_bodyid == body)
            name = self.model.body(body).name.removeprefix("plantpose_")
            if body == self.fruit:
                parts.append(
                    Part(name, fruit.moved(from_Rt(t=-self.origin)), colour, poses[:, body])
                )
            elif len(geoms):
                mesh = joined([self._mesh(geom) for geom in geoms])
                parts.append(
                    Part(
                        name, mesh, tuple(255 * self.model.geom_rgba[geoms[0], :3]), poses[:, body]
                    )
                )
        return Playback(parts, FPS)

    def _run(self, targets: Array) -> None:
        model, data = self.model, self.data
        noise = self._rng.normal(0, SENSOR_NOISE, (len(targets), 2, 4))
        for target, error in zip(targets, noise, strict=True):
            self._force += (self._command - self._force) / (_FORCE_LAG * SENSOR_HZ)
            data.ctrl[: self._count], data.ctrl[self._count :] = target, -self._force / 2
            mujoco.mj_step(model, data)
            if self._command > 0 or self._steps % 5 == 0:
                self._feel()
            if self._command > 0:
                self.control.sense(self.wrenches + error)
            if self._steps % (SENSOR_HZ // COMMAND_HZ) == 0:
                self._decide()
            if self._steps % (SENSOR_HZ // FPS) == 0:
                self._frames.append(np.hstack([data.xpos, data.xquat]))
            self._steps += 1

    def _decide(self) -> None:
        control, normals = self.control, self.wrenches[:, 0].tolist()
        asked = control.command() if self._command > 0 else 0.0
        if self._gripping:
            self._command = max(asked, self._floor)
        for pad, normal in zip(self._pads, normals, strict=True):
            self.model.geom_friction[pad, 1] = control.fingertip.torsion(max(normal, 0.1))
        parts = (control.static, control.dynamic) if self._gripping else (0.0, 0.0)
        self.forces.append((self.data.time, sum(normals), *parts))

    def _feel(self) -> None:
        """Each pad's wrench in the tool's axes, and any contact that ends the trial."""
        wrench, touches = np.zeros(6), list[list[tuple[float, ...]]]([[], []])
        axes = self.data.site(TOOL).xmat.reshape(3, 3)
        for index, (a, b) in enumerate(self.data.contact.geom.tolist()):
            kinds = self._kinds[a] | self._kinds[b]
            if kinds == FRUIT | WORLD:
                continue
            mujoco.mj_contactForce(self.model, self.data, index, wrench)
            if kinds & WORLD and wrench[0] > _CRASH:
                raise Failed("hit the table or an obstacle")
            if kinds & FRUIT:
                self.peak = max(self.peak, float(wrench[0]))
                if wrench[0] > self.bruising:
                    raise Failed("bruised")
            for side, pad in enumerate(self._pads):
                if pad in (a, b):
                    frame = self.data.contact.frame[index].reshape(3, 3)
                    x, y, z = (wrench[:3] @ frame @ axes * (1 if pad == a else -1)).tolist()
                    at_x, _, at_z = (self.data.contact.pos[index] @ axes).tolist()
                    twist = float(wrench[3] * (frame[0] @ axes[:, 1]) * (1 if pad == a else -1))
                    touches[side].append((abs(y), x, z, twist, at_x, at_z))
        self.wrenches[:] = [_summed(contacts) for contacts in touches]

    def _mesh(self, geom: int) -> Mesh:
        model, kinds = self.model, mujoco.mjtGeom
        kind, size = kinds(model.geom_type[geom]), model.geom_size[geom]
        if kind == kinds.mjGEOM_MESH:
            mesh = model.geom_dataid[geom]
            vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
            solid = Mesh(
                vertices.astype(float),
                model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]],
            )
        elif kind in (kinds.mjGEOM_BOX, kinds.mjGEOM_PLANE):
            drop = size[2] * (2 if kind == kinds.mjGEOM_PLANE else 1)
            solid = props.slab(tuple(2 * size)).moved(from_Rt(t=(0, 0, -drop)))
        else:
            solid = props.capsule(size[0], size[1], rounded=kind != kinds.mjGEOM_CYLINDER)
        R = Rotation.from_quat(np.roll(model.geom_quat[geom], -1)).as_matrix()
        return Mesh(solid.vertices, solid.faces).moved(from_Rt(R, model.geom_pos[geom]))


def _summed(contacts: list[tuple[float, ...]]) -> tuple[float, ...]:
    """One pad's contacts as one wrench about their centre of pressure."""
    if len(contacts) < 2:
        return contacts[0][:4] if contacts else (0.0,) * 4
    normal, x, z, twist, *places = np.array(contacts).T
    at_x, at_z = (place - place @ normal / max(normal.sum(), 1e-9) for place in places)
    return normal.sum(), x.sum(), z.sum(), twist.sum() + at_z @ x - at_x @ z
