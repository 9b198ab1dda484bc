"""Converting between categories and the fruit objects that artists work on."""

import zlib
from pathlib import Path

import bmesh
import bpy
import numpy as np
from bpy.types import Context, Object

from ... import presets
from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.shape import canonical_frame
from ...core.shape.bounds import Bounds
from ...core.shape.category import Category, Traits
from ...core.shape.procedural import procedural_category, reshaped
from ...core.synthesis.scene_sampling import textured_fruit
from ...core.texture.skin import Skin
from ...formats.categories import load_preset, load_skins
from .. import mesh_editing, own_materials
from ..cursor import show_progress
from ..objects import (
    new_object,
    read_mesh,
    read_positions,
    read_vectors,
    triangulate,
    write_positions,
    write_vectors,
)
from ..rendering.stage import add_body, pack_textures
from . import own_skins, rig
from .placement import clear_spot
from .stored_values import ANY_SKIN, DECIMALS, EDITED_SKINS, OWN_MATERIALS

_SKIN_ATTRIBUTE = "plantpose_skin"

# A new fruit object always gets the same ripe skin.
_SHOWN_RIPENESS = 0.4
_SHOWN_SKIN_SEED = 1
# A copy's distance from its source along Y, as a share of their two widths. At 0.5 they touch.
_COPY_DISTANCE = 0.7


def add_category(category: Category, context: Context) -> Object:
    """Add a fruit object at the 3D cursor, or nearby if it would be hidden there."""
    rest_offsets = np.zeros((category.space.lattice.count, 3))
    rng = np.random.default_rng(_SHOWN_SKIN_SEED)
    body = textured_fruit(category, rest_offsets, _SHOWN_RIPENESS, rng)
    location = clear_spot(context, category.mesh.extent)
    show_progress(0.4)
    fruit = add_body(body, context.collection)
    show_progress(0.7)
    pack_textures(fruit)
    fruit.name = category.name.capitalize()
    fruit.data.name = category.name.capitalize()
    fruit.location = location
    _make_fruit(fruit, category)
    return fruit


def add_preset(name: str, context: Context) -> Object:
    """Add a procedural fruit at the 3D cursor."""
    preset = load_preset(name)
    fruit = add_category(procedural_category(preset.traits, preset.form), context)
    fruit.plantpose.preset = name
    fruit.plantpose.grown = _vertex_checksum(fruit)
    return fruit


def add_from_objects(objects: list[Object], context: Context) -> tuple[Object, str]:
    """Add a fruit beside these mesh objects, from a clean copy of them as they are shown.

    Returns it, and a sentence on what the cleaning changed, if anything.
    """
    name = context.object.name if context.object in objects else objects[0].name
    metres_per_unit = context.scene.unit_settings.scale_length
    origin = mesh_editing.far_origin(objects)
    show_progress(0.05)
    data = mesh_editing.merge(objects, origin=origin)
    try:
        show_progress(0.5)
        note = mesh_editing.clean(data).summary()
        show_progress(0.7)
        source = read_mesh(data)
        skins = () if own_materials.has_own_colours(data) else load_skins(None)
        category = canonical_frame.category_from_mesh(source, name, metres_per_unit, skins)
    except PlantPoseError:
        bpy.data.meshes.remove(data)
        raise
    write_positions(data, category.mesh.vertices)
    fruit = new_object(f"{name} Base", data, context.collection)
    distance = _COPY_DISTANCE * (source.extent[1] + category.mesh.extent[1])
    fruit.location = origin + source.bounds.mean(axis=0) + np.array([0, distance, 0])
    show_progress(0.85)
    _make_fruit(fruit, category)
    return fruit, note


def is_unedited_preset(fruit: Object) -> bool:
    """Whether the preset's sliders can reshape the mesh without undoing the artist's edits."""
    if not fruit.plantpose.preset or not fruit.data.vertices or fruit.data.is_editmode:
        return False
    return fruit.plantpose.grown == _vertex_checksum(fruit)


def regenerate_mesh(fruit: Object) -> None:
    """Make a procedural fruit's mesh follow the preset's sliders, unless it has been edited."""
    if not is_unedited_preset(fruit):
        return
    settings = fruit.plantpose
    preset = load_preset(settings.preset)
    form = reshaped(
        preset.form,
        length=settings.length,
        girth=settings.girth,
        curve=settings.curve,
        stem=settings.stem,
    )
    make_single_user(fruit)
    write_positions(fruit.data, procedural_category(preset.traits, form).mesh.vertices)
    settings.grown = _vertex_checksum(fruit)
    rig.rebuild(fruit)


def make_single_user(fruit: Object) -> None:
    """Give a fruit a mesh of its own, so that a change leaves its linked duplicates alone."""
    if fruit.data.users > 1:
        fruit.data = fruit.data.copy()


def write_skin_coordinates(data: bpy.types.Mesh, coordinates: Array) -> None:
    """Store how far along and around the fruit each vertex lies, as (N, 2)."""
    attribute = data.attributes.get(_SKIN_ATTRIBUTE)
    if attribute is None:
        attribute = data.attributes.new(_SKIN_ATTRIBUTE, "FLOAT2", "POINT")
    write_vectors(attribute.data, coordinates, "vector")


def read_skin_coordinates(data: bpy.types.Mesh) -> Array:
    """What `write_skin_coordinates` stored or, if it has gone, the usual ones for the mesh."""
    attribute = data.attributes.get(_SKIN_ATTRIBUTE)
    if attribute is None:
        return canonical_frame.skin_coordinates(read_mesh(data))
    return read_vectors(attribute.data, "vector", width=2)


def read_category(fruit: Object, scratch: Path | None = None) -> Category:
    """The category that a fruit object describes.

    It has the object's own materials only if there is a folder `scratch` to put them in.
    """
    rig.check_intact(fruit)
    data = fruit.data.copy()
    try:
        _triangulate(data)
        category = _category_without_materials(fruit, data)
        if scratch and not category.traits.skins:
            return own_materials.with_materials(category, data, scratch / "materials.blend")
        return category
    finally:
        bpy.data.meshes.remove(data)


def read_bounds(fruit: Object) -> Bounds:
    properties = fruit.plantpose.bounds
    values = {name: round(getattr(properties, name), DECIMALS) for name in Bounds.__struct_fields__}
    return Bounds(**values)


def write_bounds(fruit: Object, bounds: Bounds) -> None:
    for name in Bounds.__struct_fields__:
        setattr(fruit.plantpose.bounds, name, getattr(bounds, name))


def _triangulate(data: bpy.types.Mesh) -> None:
    """Blender splits a deformed quad by its shape, so the labels need triangles from the start."""
    if len(data.loops) <= 3 * len(data.polygons):
        return
    editable = bmesh.new()
    try:
        editable.from_mesh(data)
        triangulate(editable)
        editable.to_mesh(data)
    finally:
        editable.free()


def _category_without_materials(fruit: Object, data: bpy.types.Mesh) -> Category:
    """The category of a fruit's settings and of `data`, its triangulated mesh."""
    mesh = read_mesh(data)
    if len(mesh.faces) == 0:
        raise PlantPoseError("The mesh has no faces.")
    examples = None
    if fruit.plantpose.use_examples and fruit.plantpose.examples:
        examples = np.array(rig.read_examples(fruit))
    return Category(
        traits=_read_traits(fruit),
        mesh=mesh,
        skin_coordinates=read_skin_coordinates(data),
        T_base_source=np.eye(4),
        examples=examples,
    )


def _read_traits(fruit: Object) -> Traits:
    settings = fruit.plantpose
    name = settings.name.strip()
    return Traits(
        name=name if name else fruit.name,
        lattice=tuple(settings.size),
        axis=settings.axis,
        symmetry=settings.symmetry,
        bounds=read_bounds(fruit),
        skins=read_skins(fruit),
    )


def read_skins(fruit: Object) -> tuple[Skin, ...]:
    """The skins that a fruit is rendered in. There are none if it has its own materials."""
    choice = fruit.plantpose.look
    if choice == EDITED_SKINS:
        return own_skins.read_skins(fruit)
    if choice == OWN_MATERIALS:
        return ()
    if choice == ANY_SKIN:
        return load_skins(None)
    return load_skins(choice)


def _choice_of_skins(skins: tuple[Skin, ...]) -> str:
    if not skins:
        return OWN_MATERIALS
    name = skins[0].name
    if name in presets.files("fruit") and skins == load_skins(name):
        return name
    return ANY_SKIN if skins == load_skins(None) else EDITED_SKINS


def _make_fruit(obj: Object, category: Category) -> None:
    """Give a mesh object a category's settings and a rig."""
    settings = obj.plantpose
    traits = category.traits
    write_skin_coordinates(obj.data, category.skin_coordinates)
    settings.name = traits.name
    settings.size = traits.lattice
    settings.axis = traits.axis
    settings.symmetry = traits.symmetry
    settings.look = _choice_of_skins(traits.skins)
    if settings.look == EDITED_SKINS:
        own_skins.add_skins(obj, traits.skins)
    write_bounds(obj, traits.bounds)
    if category.examples is not None:
        for offsets in category.examples:
            rig.add_example(obj, offsets)
    settings.use_examples = category.examples is not None
    rig.rebuild(obj)
    # This comes last, because the properties' updates act only on a fruit.
    settings.is_fruit = True


def _vertex_checksum(fruit: Object) -> str:
    return str(zlib.crc32(read_positions(fruit.data).data))
