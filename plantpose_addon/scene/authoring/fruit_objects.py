"""Between categories and the fruit objects that artists work on."""

import zlib
from pathlib import Path
from typing import Any

import bmesh
import bpy
import numpy as np

from ...core.errors import PlantPoseError
from ...core.shape import canonical_frame
from ...core.shape.bounds import Bounds
from ...core.shape.category import Category, Traits
from ...core.shape.procedural import grow, reshaped
from ...core.synthesis.scene_sampling import textured_fruit
from ...formats.categories import load_preset, load_skins
from .. import importing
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
from . import rig

SKIN_ATTRIBUTE = "plantpose_skin"
OWN, ANY = "OWN", "ANY"

_RIPE = 0.4


def add_category(category: Category, context: Any) -> Any:
    """A new fruit object at the 3D cursor."""
    body = textured_fruit(
        category, np.zeros((category.space.lattice.count, 3)), _RIPE, np.random.default_rng(1)
    )
    fruit = add_body(body, context.collection)
    pack_textures(fruit)
    fruit.name = fruit.data.name = category.name.capitalize()
    fruit.location = context.scene.cursor.location
    _make_fruit(fruit, category)
    return fruit


def add_preset(name: str, context: Any) -> Any:
    preset = load_preset(name)
    fruit = add_category(grow(preset.traits, preset.form), context)
    fruit.plantpose.preset, fruit.plantpose.grown = name, _checksum(fruit)
    return fruit


def is_as_grown(fruit: Any) -> bool:
    """Whether the preset's sliders can reshape the mesh without undoing the artist's edits."""
    usable = fruit.plantpose.preset and fruit.data.vertices and not fruit.data.is_editmode
    return bool(usable) and fruit.plantpose.grown == _checksum(fruit)


def regrow(fruit: Any) -> None:
    settings = fruit.plantpose
    if not is_as_grown(fruit):
        return
    preset = load_preset(settings.preset)
    form = reshaped(preset.form, settings.length, settings.girth, settings.curve, settings.stem)
    if fruit.data.users > 1:
        fruit.data = fruit.data.copy()
    write_positions(fruit.data, grow(preset.traits, form).mesh.vertices)
    settings.grown = _checksum(fruit)
    rig.rebuild(fruit)


def adopt_objects(objects: list[Any], context: Any) -> Any:
    """A new fruit beside these objects, from a copy of them as they are shown."""
    data = importing.merge(objects)
    try:
        source, scale = read_mesh(data), context.scene.unit_settings.scale_length
        skins = () if importing.has_own_colours(data) else load_skins(None)
        name = (context.object if context.object in objects else objects[0]).name
        category = canonical_frame.category_from_mesh(source, name, scale, skins)
    except PlantPoseError:
        bpy.data.meshes.remove(data)
        raise
    write_positions(data, category.mesh.vertices)
    fruit = new_object(f"{name} Base", data, context.collection)
    fruit.location = source.bounds.mean(axis=0) + np.array(
        [0, 0.7 * (source.extent[1] + category.mesh.extent[1]), 0]
    )
    _make_fruit(fruit, category)
    return fruit


def set_skin_coordinates(data: Any, coordinates: Any) -> None:
    layer = data.attributes.get(SKIN_ATTRIBUTE) or data.attributes.new(
        SKIN_ATTRIBUTE, "FLOAT2", "POINT"
    )
    write_vectors(layer.data, coordinates, "vector")


def read_category(fruit: Any, scratch: Path | None = None) -> Category:
    """The category that a fruit object describes. Its own materials need a folder to be put in."""
    settings = fruit.plantpose
    rig.read_sculpt(fruit)
    # Blender splits a deformed quad by its shape, so the labels need triangles from the start.
    data, triangles = fruit.data.copy(), bmesh.new()
    try:
        if len(data.loops) > 3 * len(data.polygons):
            triangles.from_mesh(data)
            triangulate(triangles)
            triangles.to_mesh(data)
        mesh, layer = read_mesh(data), data.attributes.get(SKIN_ATTRIBUTE)
        if not len(mesh.faces):
            raise PlantPoseError("The mesh has no faces.")
        coordinates = (
            read_vectors(layer.data, "vector", 2)
            if layer
            else canonical_frame.skin_coordinates(mesh)
        )
        traits = Traits(
            name=settings.name.strip() or fruit.name,
            lattice=tuple(settings.size),
            axis=settings.axis,
            symmetry=settings.symmetry,
            bounds=_read_bounds(settings),
            skins=()
            if settings.look == OWN
            else load_skins(None if settings.look == ANY else settings.look),
        )
        examples = (
            np.array(rig.examples(fruit)) if settings.use_examples and settings.examples else None
        )
        category = Category(traits, mesh, coordinates, np.eye(4), examples=examples)
        if settings.look == OWN and scratch:
            return importing.with_materials(category, data, scratch / "materials.blend")
        return category
    finally:
        triangles.free()
        bpy.data.meshes.remove(data)


def _make_fruit(fruit: Any, category: Category) -> None:
    traits, settings = category.traits, fruit.plantpose
    set_skin_coordinates(fruit.data, category.skin_coordinates)
    settings.name, settings.size = traits.name, traits.lattice
    settings.axis, settings.symmetry = traits.axis, traits.symmetry
    settings.look = (
        OWN if not traits.skins else traits.skins[0].name if len(traits.skins) == 1 else ANY
    )
    _write_bounds(settings, traits.bounds)
    for offsets in () if category.examples is None else category.examples:
        add_example(fruit, offsets)
    settings.use_examples = category.examples is not None
    rig.rebuild(fruit)
    settings.is_fruit = True


def add_example(fruit: Any, offsets: Any) -> None:
    examples = fruit.plantpose.examples
    example = examples.add()
    example.name, example["offsets"] = f"Shape {len(examples)}", offsets.ravel().tolist()
    fruit.plantpose.example_index = len(examples) - 1


def follow_examples(fruit: Any) -> None:
    """Let the examples, not the bounds, say how the fruit's shape varies."""
    settings = fruit.plantpose
    reach = (
        np.linalg.norm(rig.examples(fruit), axis=2).max()
        / np.ptp(rig.base_vertices(fruit), axis=0).max()
    )
    _write_bounds(settings, _read_bounds(settings).following(float(reach)))
    settings.use_examples = True


def _read_bounds(settings: Any) -> Bounds:
    return Bounds(
        **{key: round(getattr(settings.bounds, key), 6) for key in Bounds.__struct_fields__}
    )


def _write_bounds(settings: Any, bounds: Bounds) -> None:
    for key in Bounds.__struct_fields__:
        setattr(settings.bounds, key, getattr(bounds, key))


def _checksum(fruit: Any) -> str:
    return str(zlib.crc32(read_positions(fruit.data).data))
