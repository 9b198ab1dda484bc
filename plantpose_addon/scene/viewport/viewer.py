"""A scene that shows one photo at a time behind its camera, with figures before it."""

from collections.abc import Sequence
from typing import Any

import bpy
import numpy as np
from PIL import Image, ImageOps

from ...core.arrays import Array
from ...core.custom_properties import ITEM
from ...core.display.drawing import heat_colours
from ...core.display.overlay_mesh import OverlayMesh
from ...core.geometry.camera import Camera, look_at
from ...core.geometry.transforms import T_OPENCV_BLENDER, from_Rt, invert, nearest_rotation
from .. import materials
from ..objects import matrix, new_mesh, new_object, set_camera
from . import depth_cloud

_SHOWN = "plantpose_shown"
_BANDS = 10
_MAX_SIDE = 1600
# Looking along +Y from a metre up, so that orbiting the view feels upright.
T_WORLD_CAMERA = look_at(np.array([0.0, 0, 1]), np.array([0.0, 1, 1]))


def show_photo(scene: Any, pixels: Array, camera: Camera, depth: Array | None = None) -> Any:
    """Returns the image, which the next photo takes over. Depth shows as a cloud in free views."""
    depth_cloud.show(scene, pixels, camera, depth, T_WORLD_CAMERA)
    if scene.camera is None:
        scene.camera = new_object(
            "Photo Camera", bpy.data.cameras.new("Photo Camera"), scene.collection
        )
        scene.camera.data.show_background_images, scene.camera.data.display_size = True, 0.1
        scene.camera.hide_select = True
    set_camera(scene, camera, T_WORLD_CAMERA)
    backgrounds = scene.camera.data.background_images
    background = backgrounds[0] if backgrounds else backgrounds.new()
    background.alpha, background.frame_method = 1.0, "STRETCH"
    if max(camera.size) > _MAX_SIDE:
        pixels = np.asarray(ImageOps.contain(Image.fromarray(pixels), (_MAX_SIDE, _MAX_SIDE)))
    old, background.image = background.image, materials.new_image("Photo", pixels[::-1])
    if old and not old.users:
        bpy.data.images.remove(old)
    background.image.name = "Photo"
    return background.image


def show_overlays(scene: Any, figures: Sequence[OverlayMesh]) -> None:
    """In place of those shown before. What the user has added to the scene stays."""
    old = [obj for obj in scene.objects if obj.get(_SHOWN) == obj.name]
    bpy.data.batch_remove([*old, *(obj.data for obj in old if obj.data.users == 1)])
    owners: dict[bytes, Any] = {}
    for figure in figures:
        obj = add_overlay(scene, figure)
        # What is drawn in a fruit's own frame follows it when the user moves it.
        if figure.item >= 0:
            owners[figure.T.tobytes()] = obj
        elif owner := owners.get(figure.T.tobytes()):
            obj.parent, obj.matrix_basis = owner, matrix(np.eye(4))
        # By name, so that a copy which the user makes is theirs.
        obj[_SHOWN], obj[ITEM], obj.hide_select = obj.name, figure.item, figure.item < 0


def add_overlay(scene: Any, figure: OverlayMesh) -> Any:
    data = new_mesh(figure.name, figure.mesh)
    if figure.heat is None:
        data.materials.append(_colour(figure.colour, figure.opacity))
    else:
        paint_heat(data, figure.mesh.faces, figure.heat)
    return new_object(figure.name, data, scene.collection, T_WORLD_CAMERA @ figure.T)


def paint_heat(data: Any, faces: Array, heat: Array) -> None:
    """In bands, each a material, since those show under any of the viewport's settings."""
    data.materials.clear()
    for colour in 255 * heat_colours(np.linspace(0, 1, _BANDS)):
        data.materials.append(_colour(tuple(colour.astype(int).tolist()), 1.0))
    bands = (heat[faces].mean(axis=1) * _BANDS).clip(0, _BANDS - 1)
    data.polygons.foreach_set("material_index", bands.astype(np.int32))
    data.update()


def paint_plain(data: Any, colour: tuple[int, int, int]) -> None:
    data.materials.clear()
    data.materials.append(_colour(colour, OverlayMesh.opacity))


def pose_of(obj: Any) -> Array:
    """`T_camera_object`, whatever scale the object has been given."""
    T = invert(T_WORLD_CAMERA) @ np.array(obj.matrix_world, float)
    return from_Rt(nearest_rotation(T[:3, :3]), T[:3, 3])


def set_pose(obj: Any, T_camera_object: Array) -> None:
    obj.matrix_world = matrix(T_WORLD_CAMERA @ T_camera_object)


def view_rotation(view: Any) -> Array | None:
    """`R_view_camera` of a viewport, or None while it looks through the camera."""
    if view is None or view.view_perspective == "CAMERA":
        return None
    return (T_OPENCV_BLENDER @ np.array(view.view_matrix, float) @ T_WORLD_CAMERA)[:3, :3]


def _colour(colour: tuple[int, int, int], opacity: float) -> Any:
    name = f"PLANTPose {bytes(colour).hex()} {opacity:.0%}"
    return bpy.data.materials.get(name) or materials.flat(name, colour, opacity)
