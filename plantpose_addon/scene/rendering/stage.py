"""Building a plan as Blender objects."""

from typing import Any

import bpy
import numpy as np

from ...core.errors import PlantPoseError
from ...core.geometry.transforms import from_Rt, rotation_between
from ...core.shape.category import Materials
from ...core.synthesis.scene_spec import Body, SceneSpec
from .. import materials
from ..objects import new_mesh, new_object, write_positions

_DATA = ("objects", "meshes", "materials", "images", "lights", "cameras", "worlds", "node_groups")


def build_scene(scene: Any, plan: SceneSpec) -> list[Any]:
    """Add a plan and a camera to a scene, and return the objects of the plan's `bodies`.

    Fruit k has the object index k + 1.
    """
    dressed: dict[Materials, Any] = {}
    for body in plan.room:
        add_body(body, scene.collection, dressed)
    objects = [add_body(body, scene.collection, dressed) for body in plan.bodies]
    fruit = (obj for obj, body in zip(objects, plan.bodies, strict=True) if body.fruit)
    for index, obj in enumerate(fruit, 1):
        obj.pass_index = index
    scene.world = materials.new_world(plan.sky)
    for lamp in plan.lamps:
        light = bpy.data.lights.new("Lamp", "SUN")
        light.color, light.energy, light.angle = lamp.colour, lamp.strength, lamp.spread
        R = rotation_between(np.array([0.0, 0, 1]), lamp.direction)
        new_object("Lamp", light, scene.collection, from_Rt(R, 2 * lamp.direction))
    scene.camera = new_object("Camera", bpy.data.cameras.new("Camera"), scene.collection)
    return objects


def add_body(body: Body, collection: Any, dressed: dict[Materials, Any] | None = None) -> Any:
    """`dressed` keeps the meshes loaded with a user's materials, so as to share textures."""
    name = body.fruit.category.name if body.fruit else "Prop"
    if isinstance(body.look, Materials):
        dressed = {} if dressed is None else dressed
        if body.look not in dressed:
            dressed[body.look] = load_textured_mesh(body.look)
        data = dressed[body.look].copy()
        write_positions(data, body.mesh.vertices)
    else:
        data = new_mesh(name, body.mesh)
        data.materials.append(materials.painted(name, body.look))
    return new_object(name, data, collection, body.T_world_body)


def pack_textures(obj: Any) -> None:
    """Keep an object's generated textures when the file is saved."""
    for material in filter(None, getattr(obj.data, "materials", ())):
        for node in material.node_tree.nodes if material.node_tree else ():
            image = getattr(node, "image", None)
            if image and image.source == "GENERATED":
                image.pack()


def load_textured_mesh(look: Materials) -> Any:
    known = _blocks(*_DATA, "libraries", "texts", "shape_keys")
    try:
        with bpy.data.libraries.load(str(look.path)) as (stored, loaded):
            loaded.meshes = stored.meshes[:1]
    except OSError as error:
        raise PlantPoseError(f"Cannot read {look.path}: {error}") from error
    # Drivers and scripts are code, which a colleague's category must not bring along.
    for block in _blocks(*_DATA, "shape_keys") - known:
        for owner in filter(None, (block, getattr(block, "node_tree", None))):
            owner.animation_data_clear()
    bpy.data.batch_remove(_blocks("texts") - known)
    # Appending leaves an entry for the file, which may be a temporary one.
    bpy.data.batch_remove([lib for lib in _blocks("libraries") - known if not lib.users_id])
    if not loaded.meshes:
        raise PlantPoseError(f"Cannot read {look.path}: it holds no mesh.")
    return loaded.meshes[0]


def _blocks(*kinds: str) -> set[Any]:
    return {block for kind in kinds for block in getattr(bpy.data, kind)}


def remove_objects(objects: list[Any]) -> None:
    """Remove objects of ours, with whatever data only they use."""
    data = {obj.data for obj in objects}
    used = {m for block in data for m in getattr(block, "materials", ()) if m}
    images = {
        getattr(node, "image", None) for m in used if m.node_tree for node in m.node_tree.nodes
    }
    bpy.data.batch_remove(objects)
    for group in (data, used, images):
        bpy.data.batch_remove([block for block in group if block and not block.users])


def clear_everything() -> None:
    """Empty a worker's Blender. Never call this where a user's scene is open."""
    bpy.data.batch_remove(_blocks(*_DATA, "libraries"))
