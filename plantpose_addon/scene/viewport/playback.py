"""A picking trial as an animation, in a scene of its own."""

from typing import Any

import bpy
import numpy as np

from ...core.geometry.camera import Camera, look_at
from ...formats.results.trials import Playback
from .. import materials
from ..objects import new_mesh, new_object, set_camera


def new_playback(name: str, playback: Playback) -> Any:
    scene = bpy.data.scenes.new(name)
    scene.render.fps, scene.frame_end = playback.fps, len(playback.parts[0].poses)
    scene.camera = new_object("Camera", bpy.data.cameras.new("Camera"), scene.collection)
    eye, target = np.array([1.25, 0.95, 0.75]), np.array([0.15, 0.1, 0.28])
    set_camera(scene, Camera.centred(1500.0, 1280, 960), look_at(eye, target))
    for part in playback.parts:
        data = new_mesh(part.name, part.mesh)
        red, green, blue = map(int, part.colour)
        data.materials.append(materials.flat(part.name, (red, green, blue)))
        obj = new_object(part.name.capitalize(), data, scene.collection)
        obj.rotation_mode = "QUATERNION"
        moves = np.ptp(part.poses, axis=0).any()
        for frame, pose in enumerate(part.poses if moves else part.poses[:1], 1):
            obj.location, obj.rotation_quaternion = pose[:3], pose[3:]
            for channel in ("location", "rotation_quaternion") if moves else ():
                obj.keyframe_insert(channel, frame=frame)
    return scene
