"""Random instances of a fruit, side by side from unripe to rotten."""

from typing import Any

import bpy
import numpy as np
from mathutils import Matrix

from ...core.synthesis.scene_sampling import skin_material
from .. import materials
from ..objects import new_mesh, new_object, write_positions
from ..rendering.stage import pack_textures, remove_objects
from .fruit_objects import read_category

_COLUMNS, _ROWS = 4, 3
_PLACE = "plantpose_gallery"


def members(fruit: Any) -> list[Any]:
    gallery = fruit.plantpose.gallery
    return [obj for obj in gallery.objects if _PLACE in obj] if gallery else []


def show(fruit: Any, scene: Any) -> None:
    category, settings = read_category(fruit), fruit.plantpose
    clear(fruit)
    settings.gallery = bpy.data.collections.new(f"{fruit.name} Gallery")
    scene.collection.children.link(settings.gallery)
    skins = category.traits.skins
    model = new_mesh(category.name, category.instance()) if skins else fruit.data
    step = 1.45 * category.mesh.extent[:2]
    for place in range(_COLUMNS * _ROWS):
        rng = np.random.default_rng([settings.gallery_seed, place])
        obj = new_object(category.name, model.copy(), settings.gallery)
        if skins:
            paint = skin_material(category, place / (_COLUMNS * _ROWS - 1), rng)
            obj.data.materials.append(materials.painted(category.name, paint))
            pack_textures(obj)
        row, column = divmod(place, _COLUMNS)
        obj[_PLACE], obj.hide_select = place, True
        x, y = step * (column - (_COLUMNS - 1) / 2, -row - 1.3)
        obj.matrix_world = fruit.matrix_world @ Matrix.Translation((x, y, 0))
    if skins:
        bpy.data.meshes.remove(model)
    reshape(fruit)


def reshape(fruit: Any) -> None:
    """Each instance keeps its random numbers, so that it changes smoothly with the bounds."""
    if objects := members(fruit):
        category = read_category(fruit)
        for obj in objects:
            if len(obj.data.vertices) == len(category.mesh.vertices):
                rng = np.random.default_rng([fruit.plantpose.gallery_seed, obj[_PLACE], 1])
                write_positions(obj.data, category.space.deform(category.variation.sample(rng)))


def clear(fruit: Any) -> None:
    """Whatever the artist has put in the gallery's collection stays."""
    remove_objects(members(fruit))
    gallery, fruit.plantpose.gallery = fruit.plantpose.gallery, None
    if gallery and not gallery.objects and not gallery.children:
        bpy.data.collections.remove(gallery)
