"""One planned scene, with its cameras, in a Blender scene of its own."""

from typing import Any

import bpy

from ...core.synthesis.scene_spec import SceneSpec, View
from ..objects import new_object, set_camera
from .stage import build_scene, pack_textures, remove_objects

_OURS = "plantpose_preview"


def new_preview(plan: SceneSpec, views: list[View], home: Any) -> Any:
    scene = bpy.data.scenes.new("PLANTPose Preview")
    scene.plantpose.home = home
    build_scene(scene, plan)
    for index, view in enumerate(views):
        if index:
            scene.camera = new_object("Camera", bpy.data.cameras.new("Camera"), scene.collection)
        set_camera(scene, view.camera, view.T_world_camera)
        scene.camera.data.display_size = 0.08
    for obj in scene.objects:
        obj[_OURS] = True
        pack_textures(obj)
    return scene


def remove_preview(scene: Any) -> None:
    """The scene stays, without our objects, if the artist has added any of their own."""
    remove_objects([obj for obj in scene.objects if _OURS in obj and len(obj.users_scene) == 1])
    scene.plantpose.home = None
    if not scene.objects:
        world = scene.world
        bpy.data.scenes.remove(scene)
        if world and not world.users:
            images = [node.image for node in world.node_tree.nodes if getattr(node, "image", None)]
            bpy.data.worlds.remove(world)
            bpy.data.batch_remove([image for image in images if not image.users])
