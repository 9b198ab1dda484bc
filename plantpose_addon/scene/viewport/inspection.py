"""A prediction as a scene of its own: the photo behind its camera, and each fruit before it."""

from pathlib import Path
from typing import Any

import bpy
import numpy as np

from ...core.arrays import Array
from ...core.custom_properties import PHOTO
from ...core.display.drawing import BLUE, GREEN
from ...core.display.overlay_mesh import OverlayMesh
from ...core.geometry.mesh import Mesh
from ...core.geometry.transforms import from_Rt, invert
from ...formats.imaging.images import read_photo
from ...formats.meshes import read_mesh
from ...formats.results.predictions import ImageRecord
from .viewer import add_overlay, pose_of, show_photo

_PREDICTED = "plantpose_score"


def show_prediction(folder: Path, record: ImageRecord) -> Any:
    meshes = [read_mesh(folder / fruit.mesh) for fruit in record.fruit]
    pixels = read_photo(folder / record.photo)
    scene = bpy.data.scenes.new(f"Prediction {record.name}")
    scene[PHOTO] = Path(record.source).stem
    show_photo(scene, pixels, record.camera).pack()
    for fruit, mesh in zip(record.fruit, meshes, strict=True):
        T = np.array(fruit.T_camera_fruit)
        obj = add_overlay(
            scene, OverlayMesh(f"Predicted {fruit.category}", mesh.moved(invert(T)), T, BLUE)
        )
        obj[_PREDICTED] = fruit.score
    return scene


def add_scan(scene: Any, name: str, scan: Mesh, T_camera_scan: Array | None) -> Any:
    """A scan in metres, at its true pose or, with none, beside the best prediction."""
    if T_camera_scan is None:
        best = max(predicted(scene), key=lambda obj: obj[_PREDICTED], default=None)
        place = pose_of(best)[:3, 3] if best else (0, 0, 0.6)
        scan = scan.moved(from_Rt(t=-scan.bounds.mean(axis=0)))
        T_camera_scan = from_Rt(t=np.add(place, (scan.extent.max(), 0, 0)))
    return add_overlay(scene, OverlayMesh(name, scan, T_camera_scan, GREEN))


def predicted(scene: Any) -> list[Any]:
    return [obj for obj in scene.objects if _PREDICTED in obj]
