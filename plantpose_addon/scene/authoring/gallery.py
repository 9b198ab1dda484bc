"""Random instances of a fruit, side by side from unripe to rotten."""

import bpy
import numpy as np
from bpy.types import Object, Scene
from mathutils import Matrix, Vector

from ...core.shape.category import Category
from ...core.synthesis.scene_sampling import skin_material
from .. import materials
from ..cursor import show_progress
from ..objects import new_mesh, new_object, write_positions
from ..rendering.stage import pack_textures, remove_objects
from .fruit_objects import read_category
from .stored_values import GALLERY_INDEX

_COLUMNS = 4
_ROWS = 3
_COUNT = _COLUMNS * _ROWS
# The distance between neighbours, as a multiple of the fruit's extent.
_SPACING = 1.45
# The distance from the fruit to the first row, in rows.
_FIRST_ROW_DISTANCE = 1.3
# The view is centred on this member, and takes in this many of the fruit's lengths.
_VIEW_CENTRE_MEMBER = 2
_VIEW_LENGTHS = 4.2

# This sets the random numbers of an instance's shape apart from those of its skin.
_SHAPE_STREAM = 1


def members(fruit: Object) -> list[Object]:
    """The instances in a fruit's gallery, if it has one."""
    collection = fruit.plantpose.gallery
    if collection is None:
        return []
    return [obj for obj in collection.objects if GALLERY_INDEX in obj]


def show_new(fruit: Object, scene: Scene) -> None:
    """Replace a fruit's gallery with one from the next seed, in a collection of its own."""
    settings = fruit.plantpose
    settings.gallery_seed += 1
    category = read_category(fruit)
    clear(fruit)
    settings.gallery = bpy.data.collections.new(f"{fruit.name} Gallery")
    scene.collection.children.link(settings.gallery)

    has_skins = bool(category.traits.skins)
    template = new_mesh(category.name, category.instance()) if has_skins else fruit.data
    for index in range(_COUNT):
        show_progress(index / _COUNT)
        obj = new_object(category.name, template.copy(), settings.gallery)
        if has_skins:
            _add_skin(obj, category, index=index, seed=settings.gallery_seed)
        obj[GALLERY_INDEX] = index
        obj.hide_select = True
        obj.matrix_world = fruit.matrix_world @ _placement(category, index)
    if has_skins:
        bpy.data.meshes.remove(template)
    reshape(fruit)


def reshape(fruit: Object) -> None:
    """Give the instances shapes within the fruit's current bounds.

    Each keeps its random numbers, so that it changes smoothly with the bounds.
    """
    instances = members(fruit)
    if not instances:
        return
    category = read_category(fruit)
    seed = fruit.plantpose.gallery_seed
    for obj in instances:
        if len(obj.data.vertices) == len(category.mesh.vertices):
            rng = np.random.default_rng([seed, obj[GALLERY_INDEX], _SHAPE_STREAM])
            offsets = category.variation.sample(rng)
            write_positions(obj.data, category.space.deform(offsets))


def clear(fruit: Object) -> None:
    """Remove the instances. Whatever the artist has put in the gallery's collection stays."""
    remove_objects(members(fruit))
    collection = fruit.plantpose.gallery
    fruit.plantpose.gallery = None
    if collection and not collection.objects and not collection.children:
        bpy.data.collections.remove(collection)


def view_target(fruit: Object) -> tuple[Vector, float]:
    """The centre in the world and the size in metres of a view of the fruit with its gallery."""
    centre = members(fruit)[_VIEW_CENTRE_MEMBER].matrix_world.translation
    return centre, _VIEW_LENGTHS * max(fruit.dimensions)


def _add_skin(obj: Object, category: Category, *, index: int, seed: int) -> None:
    ripeness = index / (_COUNT - 1)
    material = skin_material(category, ripeness, np.random.default_rng([seed, index]))
    obj.data.materials.append(materials.textured(category.name, material))
    pack_textures(obj)


def _placement(category: Category, index: int) -> Matrix:
    """An instance's pose in the fruit's frame. The rows lie along X, on the fruit's -Y side."""
    row, column = divmod(index, _COLUMNS)
    step_x, step_y = _SPACING * category.mesh.extent[:2]
    x = step_x * (column - (_COLUMNS - 1) / 2)
    y = step_y * (-row - _FIRST_ROW_DISTANCE)
    return Matrix.Translation((x, y, 0))
