"""Random instances of a fruit, side by side from unripe to rotten."""

from typing import Any

import bpy
import numpy as np
from mathutils import Matrix

from ..core.planning import dressed
from .authoring import read_category
from .objects import new_object, write_vectors
from .stage import add_body, pack_textures, remove_objects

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
    rest = np.zeros((category.space.lattice.count, 3))
    step = 1.45 * category.mesh.extent[:2]
    for place in range(_COLUMNS * _ROWS):
        rng = np.random.default_rng([settings.gallery_seed, place])
        if category.traits.skins:
            body = dressed(category, rest, place / (_COLUMNS * _ROWS - 1), rng)
            obj = add_body(body, settings.gallery)
            pack_textures(obj)
        else:
            obj = new_object(category.name, fruit.data.copy(), settings.gallery)
        row, column = divmod(place, _COLUMNS)
        obj[_PLACE], obj.hide_select = place, True
        x, y = step * (column - (_COLUMNS - 1) / 2, -row - 1.3)
        obj.matrix_world = fruit.matrix_world @ Matrix.Translation((x, y, 0))
    reshape(fruit)


def reshape(fruit: Any) -> None:
    """Each instance keeps its random numbers, so that it changes smoothly with the bounds."""
    if objects := members(fruit):
        category = read_category(fruit)
        for obj in objects:
            if len(obj.data.vertices) == len(category.mesh.vertices):
                rng = np.random.default_rng([fruit.plantpose.gallery_seed, obj[_PLACE], 1])
                write_vectors(
                    obj.data.vertices, category.space.deform(category.variation.sample(rng))
                )
                obj.data.update()


def clear(fruit: Any) -> None:
    """Whatever the artist has put in the gallery's collection stays."""
    remove_objects(members(fruit))
    gallery, fruit.plantpose.gallery = fruit.plantpose.gallery, None
    if gallery and not gallery.objects and not gallery.children:
        bpy.data.collections.remove(gallery)
