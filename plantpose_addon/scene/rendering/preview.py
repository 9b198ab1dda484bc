"""One scene of a dataset, with its cameras, in a Blender scene of its own."""

from typing import Any

import bpy

from ...core.synthesis.scene_spec import SceneSpec, View
from ..objects import set_camera
from .stage import add_camera, build_scene, images_of, pack_textures, remove_objects, remove_unused

# The custom property that tells our objects from any that the user adds. Saved files hold it.
_PREVIEW_MARK = "plantpose_preview"
_CAMERA_DISPLAY_SIZE = 0.08


def new_preview(scene_spec: SceneSpec, views: list[View], home: Any) -> Any:
    """A new Blender scene with a camera for each view. `home` is the scene to go back to."""
    scene = bpy.data.scenes.new("PLANTPose Preview")
    scene.plantpose.home = home
    build_scene(scene, scene_spec)
    for index, view in enumerate(views):
        # The first view takes the camera that the scene was built with.
        if index > 0:
            add_camera(scene)
        set_camera(scene, view.camera, view.T_world_camera)
        scene.camera.data.display_size = _CAMERA_DISPLAY_SIZE
    for obj in scene.objects:
        obj[_PREVIEW_MARK] = True
        pack_textures(obj)
    return scene


def remove_preview(scene: Any) -> None:
    """Remove a preview. Its scene stays, without our objects, if the user has added any."""
    ours = [obj for obj in scene.objects if _PREVIEW_MARK in obj]
    remove_objects([obj for obj in ours if len(obj.users_scene) == 1])
    scene.plantpose.home = None
    if scene.objects:
        return
    world = scene.world
    bpy.data.scenes.remove(scene)
    if world and not world.users:
        images = images_of(world)
        bpy.data.worlds.remove(world)
        remove_unused(images)
