"""Importing a mesh with its materials through Blender, and saving those materials for a category.

Throughout, `data` is a Blender mesh datablock.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import bmesh
import bpy
import numpy as np
from mathutils import Matrix

from ..core.arrays import Array
from ..core.errors import PlantPoseError
from ..core.geometry.transforms import from_Rt, rotation_about
from ..core.shape.category import Category, Materials
from ..core.synthesis.scene_spec import Material
from ..formats.files import require_size
from ..formats.meshes import read_mesh
from . import materials
from .objects import (
    new_mesh,
    new_object,
    read_positions,
    read_vectors,
    shade_smooth,
    triangulate,
    write_positions,
)

# Every fruit of a dataset is stored as a mesh of its own, so denser ones are decimated to this.
MAX_FACES = 30_000
# The Decimate modifier meets its ratio only roughly, so it aims this many faces lower.
_DECIMATION_MARGIN = 10

# Vertices closer than this fraction of the mesh's length are welded.
_WELD_DISTANCE = 1e-6
# A colour whose channels differ by no more than this is grey.
_MAX_GREY_CHROMA = 0.05
# UVs and vertex colours are rounded to this many decimals for the materials' digest.
_DIGEST_DECIMALS = 5

_PLY_HEADER_BYTES = 4096
_PLY_TEXTURE_ROUGHNESS = 0.5


def import_file(path: Path) -> Any:
    """One mesh datablock of all that a file shows.

    This replaces the open scene, so it is for worker processes only. The axes stay as in the
    file, except that glTF and USD are rotated to Z up.
    """
    if not path.stat().st_size:
        raise PlantPoseError(f"{path} is empty, so it holds no faces.")
    require_size(path)
    bpy.ops.wm.read_factory_settings(use_empty=True)
    try:
        _run_importer(path)
    except RuntimeError as error:
        raise PlantPoseError(f"Cannot read {path}: {_importer_message(error)}") from error
    shown = [obj for obj in bpy.context.scene.objects if obj.visible_get() and not obj.hide_render]
    data = merge(shown)
    if not data.polygons:
        raise PlantPoseError(f"{path} holds no faces: it is empty, damaged or a point cloud.")
    return data


def merge(objects: Iterable[Any]) -> Any:
    """A new, welded triangle mesh of these objects as they are shown, in the world's frame."""
    wanted = set(objects)
    merged = bmesh.new()
    slots: list[Any] = []
    positions = [np.zeros((0, 3))]
    for instance in bpy.context.evaluated_depsgraph_get().object_instances:
        owner = instance.parent if instance.is_instance else instance.object
        if instance.object.type != "MESH" or owner.original not in wanted:
            continue
        part = _copy_in_world_frame(instance)
        _share_material_slots(part, instance.object, slots)
        if len(wanted) > 1:
            _rename_render_uv_layer(part)
        merged.from_mesh(part)
        positions.append(read_positions(part))
        bpy.data.meshes.remove(part)

    _weld(merged, np.concatenate(positions))
    triangulate(merged)
    data = bpy.data.meshes.new("Merged")
    for material in slots:
        data.materials.append(material)
    merged.to_mesh(data)
    merged.free()

    # Imported normals belong to the old frame and would not follow a deformation.
    if "custom_normal" in data.attributes:
        data.attributes.remove(data.attributes["custom_normal"])
    if not any(slots) and data.color_attributes:
        data.materials.clear()
        data.materials.append(materials.vertex_coloured("Colours", data.color_attributes[0].name))
    shade_smooth(data)
    return data


def write_objects(objects: list[Any], path: Path) -> str:
    """Save the objects, as they are shown and in metres, as one mesh in a .blend file.

    Returns the file's path as a string, as a recipe holds it.
    """
    data = merge(objects)
    data.transform(Matrix.Scale(bpy.context.scene.unit_settings.scale_length, 4))
    prop = bpy.data.objects.new("Prop", data)
    try:
        if not data.polygons:
            names = [obj.name for obj in objects]
            raise PlantPoseError(f"No visible mesh in {names}. Unhide it first.")
        bpy.data.libraries.write(str(path), {prop}, path_remap="ABSOLUTE")
    finally:
        bpy.data.batch_remove([prop, data])
    return str(path)


def decimated(data: Any) -> Any:
    """The mesh with at most `MAX_FACES` triangles. A denser one is removed and replaced."""
    if len(data.polygons) <= MAX_FACES:
        return data
    obj = new_object("Decimating", data, bpy.context.scene.collection)
    modifier = obj.modifiers.new("Decimate", "DECIMATE")
    modifier.ratio = (MAX_FACES - _DECIMATION_MARGIN) / len(data.polygons)
    modifier.use_collapse_triangulate = True
    bpy.context.view_layer.update()
    result = merge([obj])
    bpy.data.batch_remove([obj, data])
    return result


def has_own_colours(data: Any) -> bool:
    """Whether a mesh's materials are usable: not all plain grey, and with no texture missing."""
    nodes = _material_nodes(data)
    if any(_is_missing_texture(node) for node in nodes):
        return False
    return any(_is_coloured_shader(node) for node in nodes)


def with_materials(category: Category, data: Any, path: Path) -> Category:
    """The category with the materials of `data`, which are saved to the .blend file `path`.

    `data` is the mesh that the category was made from. It is moved into the category's frame.
    """
    write_positions(data, category.mesh.vertices)
    nodes = _material_nodes(data)
    images = list(dict.fromkeys(node.image for node in nodes if getattr(node, "image", None)))
    for image in images:
        if image.is_dirty:
            raise PlantPoseError(
                f"Save or pack the image {image.name} first: it has unsaved paint."
            )
    with _packed(images):
        digest = _appearance_digest(data, nodes, images)
        bpy.data.libraries.write(str(path), {data}, compress=True)
    return replace(category, materials=Materials(path, digest))


def _run_importer(path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix == ".blend":
        _open_blend(path)
    elif suffix == ".obj":
        bpy.ops.wm.obj_import(filepath=str(path), forward_axis="Y", up_axis="Z")
    elif suffix == ".stl":
        bpy.ops.wm.stl_import(filepath=str(path))
    elif suffix == ".ply":
        bpy.ops.wm.ply_import(filepath=str(path))
        _add_ply_texture(path)
    elif suffix in (".gltf", ".glb"):
        _import_gltf(path)
    elif bpy.app.build_options.usd:
        bpy.ops.wm.usd_import(filepath=str(path), import_textures_mode="IMPORT_PACK")
    else:
        raise PlantPoseError(f"Cannot read {path}: this Blender was built without USD.")


def _importer_message(error: RuntimeError) -> str:
    """The cause of an importer's failure, whose message may hold a whole traceback."""
    lines = [line for line in str(error).splitlines() if line and not line.startswith("Location")]
    cause = lines[-1]
    if "_draco" in cause and "OSError" in cause:
        return "this Blender has no Draco library. Save it without Draco compression."
    return cause


def _open_blend(path: Path) -> None:
    bpy.ops.wm.open_mainfile(filepath=str(path), load_ui=False, use_scripts=False)
    # A library of objects has no scene that shows them.
    if not any(obj.users_scene for obj in bpy.data.objects):
        for obj in bpy.data.objects:
            bpy.context.scene.collection.objects.link(obj)
    bpy.context.view_layer.update()


def _import_gltf(path: Path) -> None:
    try:
        bpy.ops.import_scene.gltf(filepath=str(path))
    except RuntimeError as error:
        # For some kinds of material, Blender gives up on the whole file if a texture is missing.
        if "Unable to pack" not in str(error):
            raise
        bpy.ops.wm.read_factory_settings(use_empty=True)
        T_z_up_y_up = from_Rt(rotation_about([np.pi / 2, 0, 0]))
        new_object("Mesh", new_mesh("Mesh", read_mesh(path)), bpy.context.collection, T_z_up_y_up)


def _add_ply_texture(path: Path) -> None:
    """Apply the texture that a BOP model names in a comment, which Blender ignores."""
    with path.open("rb") as file:
        comment = re.search(rb"comment TextureFile (.+?)\r?\n", file.read(_PLY_HEADER_BYTES))
    if not comment:
        return
    texture = path.parent / comment[1].decode(errors="replace")
    for data in bpy.data.meshes:
        if texture.is_file() and data.uv_layers:
            material = Material(texture, _PLY_TEXTURE_ROUGHNESS)
            data.materials.append(materials.textured("Texture", material))


def _copy_in_world_frame(instance: Any) -> Any:
    part = instance.object.data.copy()
    part.transform(instance.matrix_world)
    if instance.matrix_world.is_negative:
        part.flip_normals()
    return part


def _share_material_slots(part: Any, obj: Any, slots: list[Any]) -> None:
    """Add an object's materials to `slots`, and make the faces of its mesh `part` index those."""
    own = [slot.material.original if slot.material else None for slot in obj.material_slots]
    if not own:
        own = [None]
    for material in own:
        if material not in slots:
            slots.append(material)
    shared_indices = np.array([slots.index(material) for material in own], np.int32)
    face_indices = np.empty(len(part.polygons), np.int32)
    part.polygons.foreach_get("material_index", face_indices)
    part.polygons.foreach_set("material_index", shared_indices[face_indices.clip(0, len(own) - 1)])


def _rename_render_uv_layer(part: Any) -> None:
    """Give the layer that materials read the same name in all parts, since layers join by name."""
    for layer in part.uv_layers:
        if layer.active_render:
            layer.name = "UVMap"


def _weld(mesh: Any, positions: Array) -> None:
    """Merge a BMesh's coincident vertices, and delete those in no face. `positions` is (N, 3)."""
    if len(positions) and np.isfinite(positions).all():
        distance = _WELD_DISTANCE * np.ptp(positions, axis=0).max()
        bmesh.ops.remove_doubles(mesh, verts=mesh.verts, dist=distance)
    loose = [vertex for vertex in mesh.verts if not vertex.link_faces]
    bmesh.ops.delete(mesh, geom=loose, context="VERTS")


def _material_nodes(data: Any) -> list[Any]:
    """The shader nodes of all of a mesh's materials."""
    nodes = []
    for material in data.materials:
        if material:
            nodes += _tree_nodes(material.node_tree)
    return nodes


def _tree_nodes(tree: Any) -> list[Any]:
    """A node tree's nodes, and then those inside its groups."""
    if not tree:
        return []
    nodes = list(tree.nodes)
    for node in tree.nodes:
        if node.type == "GROUP":
            nodes += _tree_nodes(node.node_tree)
    return nodes


def _is_missing_texture(node: Any) -> bool:
    if node.type != "TEX_IMAGE":
        return False
    return node.image is None or node.image.size[0] == 0


def _is_coloured_shader(node: Any) -> bool:
    if not node.type.startswith("BSDF"):
        return False
    return any(
        socket.is_linked or np.ptp(socket.default_value[:3]) > _MAX_GREY_CHROMA
        for socket in node.inputs
        if socket.identifier in ("Base Color", "Color")
    )


@contextmanager
def _packed(images: list[Any]) -> Iterator[None]:
    """Pack images into the open file only for the block, since that file may be the user's."""
    external = [image for image in images if image.source == "FILE" and not image.packed_file]
    try:
        for image in external:
            image.pack()
        yield
    finally:
        for image in external:
            if image.packed_file:
                image.unpack(method="REMOVE")


def _appearance_digest(data: Any, nodes: list[Any], images: list[Any]) -> str:
    """A hash of a mesh's UVs and vertex colours, its nodes' inputs, and its packed images."""
    digest = hashlib.sha256()
    for layer in data.uv_layers:
        digest.update(read_vectors(layer.uv, "vector", 2).round(_DIGEST_DECIMALS).tobytes())
    for layer in data.color_attributes:
        digest.update(read_vectors(layer.data, "color", 4).round(_DIGEST_DECIMALS).tobytes())
    for node in nodes:
        values = [getattr(socket, "default_value", None) for socket in node.inputs]
        numbers = [
            np.array(value, dtype=float).tolist()
            for value in values
            if not isinstance(value, str | bpy.types.ID | None)
        ]
        digest.update(repr((node.type, numbers)).encode())
    for image in images:
        if image.packed_file:
            digest.update(image.packed_file.data)
    return digest.hexdigest()
