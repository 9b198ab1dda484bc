"""A prediction as a scene of its own: the photo behind its camera, and each fruit before it."""

from pathlib import Path
from typing import Any

import bpy
import numpy as np

from ..core.arrays import Array
from ..core.camera import look_at
from ..core.drawing import BLUE, GREEN
from ..core.mesh import Mesh
from ..core.rigid import T_OPENCV_BLENDER, compose, invert
from ..formats.meshes import read_mesh
from ..formats.predictions import ImageRecord
from . import materials
from .objects import new_mesh, new_object, set_camera

PHOTO = "plantpose_photo"
_PREDICTED = "plantpose_score"
_OPACITY = 0.55

# Looking along +Y from a metre up, so that orbiting the view feels upright.
_T_WORLD_CAMERA = look_at(np.array([0.0, 0, 1]), np.array([0.0, 1, 1]))


def show_prediction(folder: Path, record: ImageRecord) -> Any:
    meshes = [read_mesh(folder / fruit.mesh) for fruit in record.fruit]
    photo = materials.load_image(folder / record.photo)
    photo.pack()
    scene = bpy.data.scenes.new(f"Prediction {record.name}")
    scene[PHOTO] = Path(record.source).stem
    scene.camera = new_object(
        "Photo Camera", bpy.data.cameras.new("Photo Camera"), scene.collection
    )
    set_camera(scene, record.camera, _T_WORLD_CAMERA)
    data = scene.camera.data
    data.show_background_images, data.display_size = True, 0.1
    background = data.background_images.new()
    background.image, background.alpha, background.frame_method = photo, 1.0, "STRETCH"
    for fruit, mesh in zip(record.fruit, meshes, strict=True):
        T = np.array(fruit.T_camera_fruit)
        obj = _add(scene, f"Predicted {fruit.category}", mesh.moved(invert(T)), T, BLUE)
        obj[_PREDICTED] = fruit.score
    return scene


def add_scan(scene: Any, name: str, scan: Mesh, T_camera_scan: Array | None) -> Any:
    """A scan in metres, at its true pose or, with none, beside the best prediction."""
    if T_camera_scan is None:
        best = max(predicted(scene), key=lambda obj: obj[_PREDICTED], default=None)
        place = (
            (_T_camera_world(scene) @ np.array(best.matrix_world, float))[:3, 3]
            if best
            else (0, 0, 0.6)
        )
        scan = scan.moved(compose(t=-scan.bounds.mean(axis=0)))
        T_camera_scan = compose(t=np.add(place, (scan.extent.max(), 0, 0)))
    return _add(scene, name, scan, T_camera_scan, GREEN)


def predicted(scene: Any) -> list[Any]:
    return [obj for obj in scene.objects if _PREDICTED in obj]


def _T_camera_world(scene: Any) -> Array:
    return invert(np.array(scene.camera.matrix_world, float) @ T_OPENCV_BLENDER)


def _add(
    scene: Any, name: str, mesh: Mesh, T_camera_mesh: Array, colour: tuple[int, int, int]
) -> Any:
    data = new_mesh(name, mesh)
    data.materials.append(materials.flat(name, colour, _OPACITY))
    return new_object(name, data, scene.collection, invert(_T_camera_world(scene)) @ T_camera_mesh)
