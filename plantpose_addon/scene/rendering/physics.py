"""Dropping a plan's loose bodies with Blender's rigid-body physics, in a scene of its own."""

from typing import Any

import bpy
import numpy as np

from ...core.arrays import Array
from ...core.geometry.mesh import Mesh
from ...core.geometry.transforms import from_Rt, nearest_rotation
from ...core.synthesis.colliders import shrunk
from ...core.synthesis.scene_spec import Body, SceneSpec
from ..objects import new_mesh, new_object, write_vectors

# Bullet is tuned for bodies about one unit across, so the world is scaled until the smallest is.
# These are all in those units.
_MARGIN = 0.01
_GRAVITY = 15.0
_STILL = 0.002

_FRAMES = 400
_CHECK_EVERY = 6


def settle(plan: SceneSpec) -> list[Array] | None:
    """`T_world_body` for each of the plan's bodies at rest, or None if one keeps moving."""
    loose = [body for body in plan.bodies if body.loose]
    if not loose:
        return [body.T_world_body for body in plan.bodies]
    scale = 1 / min(body.mesh.extent.max() for body in loose)
    scene = bpy.data.scenes.new("Physics")
    collection = bpy.data.collections.new("Physics")
    try:
        _add_world(scene, collection)
        for body in plan.room + plan.bodies:
            if body.concave:
                _terrain(body.world_mesh().scaled(scale), collection)
            elif not body.loose:
                for points in body.colliders:
                    _hull(points * scale, _scaled(body.T_world_body, scale), collection, "PASSIVE")
        centres = [body.mesh.surface_centre() for body in loose]
        objects = [_loose(b, c, scale, collection) for b, c in zip(loose, centres, strict=True)]
        radii = np.array([body.mesh.extent.max() * scale / 2 for body in loose])
        rest = _run(scene, objects, radii)
    finally:
        objects = list(collection.objects)
        bpy.data.batch_remove([scene, collection, *objects, *(obj.data for obj in objects)])
    if rest is None:
        return None
    poses = (
        from_Rt(nearest_rotation(T[:3, :3]), T[:3, 3] / scale) @ from_Rt(t=-centre)
        for T, centre in zip(rest, centres, strict=True)
    )
    return [next(poses) if body.loose else body.T_world_body for body in plan.bodies]


def _add_world(scene: Any, collection: Any) -> None:
    scene.collection.children.link(collection)
    with bpy.context.temp_override(scene=scene):
        bpy.ops.rigidbody.world_add()
    world = scene.rigidbody_world
    # Objects become rigid bodies as they are linked to this collection.
    world.collection = collection
    world.substeps_per_frame = 6
    world.solver_iterations = 20
    world.point_cache.frame_end = _FRAMES
    scene.gravity = (0, 0, -_GRAVITY)


def _scaled(T: Array, scale: float) -> Array:
    return from_Rt(T[:3, :3], T[:3, 3] * scale)


def _hull(points: Array, T_world_hull: Array | None, collection: Any, kind: str) -> Any:
    data = bpy.data.meshes.new("Collider")
    data.vertices.add(len(points))
    write_vectors(data.vertices, shrunk(points, _MARGIN))
    obj = new_object("Collider", data, collection, T_world_hull)
    rigid = obj.rigid_body
    rigid.type, rigid.collision_shape = kind, "CONVEX_HULL"
    rigid.use_margin, rigid.collision_margin = True, _MARGIN
    rigid.friction = 0.8
    return obj


def _terrain(mesh: Mesh, collection: Any) -> None:
    rigid = new_object("Collider", new_mesh("Collider", mesh), collection).rigid_body
    rigid.type, rigid.collision_shape = "PASSIVE", "MESH"
    rigid.collision_margin, rigid.friction = _MARGIN / 10, 0.8


def _loose(body: Body, centre: Array, scale: float, collection: Any) -> Any:
    """An object whose origin, which Bullet takes for the centre of mass, is the body's centre."""
    pieces = [(points - centre) * scale for points in body.colliders]
    T = _scaled(body.T_world_body @ from_Rt(t=centre), scale)
    obj = _hull(np.concatenate(pieces), T, collection, "ACTIVE")
    rigid = obj.rigid_body
    if len(pieces) > 1:
        rigid.collision_shape = "COMPOUND"
        for points in pieces:
            _hull(points, None, collection, "ACTIVE").parent = obj
    # Masses follow size only loosely, because Bullet lets heavy bodies sink into light ones.
    rigid.mass = float(np.prod(body.mesh.extent * scale)) ** (1 / 3)
    # Bullet has no rolling friction here; this damping stands in for it.
    rigid.linear_damping, rigid.angular_damping = 0.3, 0.95
    # Piles tremble for ever, so bodies sleep after two seconds of hardly moving.
    rigid.use_deactivation = True
    rigid.deactivate_linear_velocity = rigid.deactivate_angular_velocity = 0.3
    return obj


def _run(scene: Any, objects: list[Any], radii: Array) -> Array | None:
    # Only a depsgraph that was updated this way runs the simulation.
    scene.view_layers[0].update()
    before, calm = None, 0
    for frame in range(1, _FRAMES):
        scene.frame_set(frame)
        if frame % _CHECK_EVERY:
            continue
        now = np.array([obj.matrix_world for obj in objects], dtype=float)
        if before is not None:
            change = np.abs(now - before)
            motion = change[:, :3, 3].max(axis=1) + radii * change[:, :3, :3].max(axis=(1, 2))
            calm = calm + 1 if motion.max() < _STILL else 0
            if calm == 2:
                return now
        before = now
    return None
