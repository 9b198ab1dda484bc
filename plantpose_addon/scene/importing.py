"""Reading any mesh with its materials through Blender's importers, and making a category of it."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import bmesh
import bpy
import numpy as np
from mathutils import Matrix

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

# Every fruit of a dataset is stored as a mesh of its own, so denser ones are thinned to this.
MAX_FACES = 30_000


def import_file(path: Path) -> Any:
    """One mesh from all that a file shows. This replaces the open scene: for workers only.

    Axes stay as in the file, except that glTF and USD are turned to Z up.
    """
    if not path.stat().st_size:
        raise PlantPoseError(f"{path} is empty, so it holds no faces.")
    require_size(path)
    bpy.ops.wm.read_factory_settings(use_empty=True)
    suffix, file = path.suffix.lower(), str(path)
    try:
        if suffix == ".blend":
            bpy.ops.wm.open_mainfile(filepath=file, load_ui=False, use_scripts=False)
            # A library of objects has no scene that shows them.
            if not any(obj.users_scene for obj in bpy.data.objects):
                for obj in bpy.data.objects:
                    bpy.context.scene.collection.objects.link(obj)
            bpy.context.view_layer.update()
        elif suffix == ".obj":
            bpy.ops.wm.obj_import(filepath=file, forward_axis="Y", up_axis="Z")
        elif suffix == ".stl":
            bpy.ops.wm.stl_import(filepath=file)
        elif suffix == ".ply":
            bpy.ops.wm.ply_import(filepath=file)
            _add_ply_texture(path)
        elif suffix in (".gltf", ".glb"):
            _import_gltf(path)
        elif bpy.app.build_options.usd:
            bpy.ops.wm.usd_import(filepath=file, import_textures_mode="IMPORT_PACK")
        else:
            raise PlantPoseError(f"Cannot read {path}: this Blender was built without USD.")
    except RuntimeError as error:
        lines = [
            line for line in str(error).splitlines() if line and not line.startswith("Location")
        ]
        cause = lines[-1]
        if "_draco" in cause and "OSError" in cause:
            cause = "this Blender has no Draco library. Save it without Draco compression."
        raise PlantPoseError(f"Cannot read {path}: {cause}") from error
    data = merge(
        [obj for obj in bpy.context.scene.objects if obj.visible_get() and not obj.hide_render]
    )
    if not data.polygons:
        raise PlantPoseError(f"{path} holds no faces: it is empty, damaged or a point cloud.")
    return data


def merge(objects: Iterable[Any]) -> Any:
    """A new, welded triangle mesh of these objects as they are shown, in the world's frame."""
    wanted = set(objects)
    depsgraph = bpy.context.evaluated_depsgraph_get()
    merged, slots, parts = bmesh.new(), list[Any](), [np.zeros((0, 3))]
    for instance in depsgraph.object_instances:
        owner = instance.parent if instance.is_instance else instance.object
        if instance.object.type != "MESH" or owner.original not in wanted:
            continue
        part = instance.object.data.copy()
        part.transform(instance.matrix_world)
        if instance.matrix_world.is_negative:
            part.flip_normals()
        used = [
            slot.material and slot.material.original for slot in instance.object.material_slots
        ] or [None]
        slots += [material for material in dict.fromkeys(used) if material not in slots]
        index = np.empty(len(part.polygons), np.int32)
        part.polygons.foreach_get("material_index", index)
        places = np.array([slots.index(material) for material in used], np.int32)
        part.polygons.foreach_set("material_index", places[index.clip(0, len(used) - 1)])
        # Parts are joined by layer name, and materials read the layer that is active for rendering.
        for layer in part.uv_layers:
            if layer.active_render and len(wanted) > 1:
                layer.name = "UVMap"
        merged.from_mesh(part)
        parts.append(read_positions(part))
        bpy.data.meshes.remove(part)

    points = np.concatenate(parts)
    if len(points) and np.isfinite(points).all():
        bmesh.ops.remove_doubles(
            merged, verts=merged.verts, dist=1e-6 * np.ptp(points, axis=0).max()
        )
    bmesh.ops.delete(merged, geom=[v for v in merged.verts if not v.link_faces], context="VERTS")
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
    """Save the objects, as they are shown and in metres, as one mesh in a .blend file."""
    data = merge(objects)
    data.transform(Matrix.Scale(bpy.context.scene.unit_settings.scale_length, 4))
    obj = bpy.data.objects.new("Prop", data)
    try:
        if not data.polygons:
            raise PlantPoseError(
                f"No visible mesh in {[o.name for o in objects]}. Unhide it first."
            )
        bpy.data.libraries.write(str(path), {obj}, path_remap="ABSOLUTE")
    finally:
        bpy.data.batch_remove([obj, data])
    return str(path)


def decimated(data: Any) -> Any:
    """The mesh with at most `MAX_FACES` triangles. A denser one is replaced."""
    if len(data.polygons) <= MAX_FACES:
        return data
    obj = new_object("Thinning", data, bpy.context.scene.collection)
    decimate = obj.modifiers.new("Decimate", "DECIMATE")
    decimate.ratio, decimate.use_collapse_triangulate = (MAX_FACES - 10) / len(data.polygons), True
    bpy.context.view_layer.update()
    result = merge([obj])
    bpy.data.batch_remove([obj, data])
    return result


def has_own_colours(data: Any) -> bool:
    """Whether a mesh has colours of its own: not plain grey, and not from a missing texture."""
    coloured = False
    for material in filter(None, data.materials):
        for node in _nodes(material.node_tree):
            if node.type == "TEX_IMAGE" and not (node.image and node.image.size[0]):
                return False
            for socket in node.inputs if node.type.startswith("BSDF") else ():
                if socket.identifier in ("Base Color", "Color"):
                    coloured |= socket.is_linked or np.ptp(socket.default_value[:3]) > 0.05
    return bool(coloured)


def with_materials(category: Category, data: Any, path: Path) -> Category:
    """The category dressed in the materials of its own mesh `data`, which are saved to `path`."""
    write_positions(data, category.mesh.vertices)
    digest = hashlib.sha256()
    for layer in data.uv_layers:
        digest.update(read_vectors(layer.uv, "vector", 2).round(5).tobytes())
    for layer in data.color_attributes:
        digest.update(read_vectors(layer.data, "color", 4).round(5).tobytes())
    nodes = [node for m in filter(None, data.materials) for node in _nodes(m.node_tree)]
    images = list(dict.fromkeys(node.image for node in nodes if getattr(node, "image", None)))
    for node in nodes:
        values = [getattr(socket, "default_value", None) for socket in node.inputs]
        numbers = [
            np.array(v, float).tolist()
            for v in values
            if not isinstance(v, str | bpy.types.ID | None)
        ]
        digest.update(repr((node.type, numbers)).encode())
    # Textures are packed only for as long as the writing takes, since they may be the user's.
    loose = [i for i in images if i.source == "FILE" and not i.packed_file]
    if unsaved := [image.name for image in images if image.is_dirty]:
        raise PlantPoseError(f"Save or pack the image {unsaved[0]} first: it has unsaved paint.")
    try:
        for image in loose:
            image.pack()
        for image in images:
            digest.update(image.packed_file.data if image.packed_file else b"")
        bpy.data.libraries.write(str(path), {data}, compress=True)
    finally:
        for image in loose:
            if image.packed_file:
                image.unpack(method="REMOVE")
    return replace(category, materials=Materials(path, digest.hexdigest()))


def _nodes(tree: Any) -> list[Any]:
    nodes = list(tree.nodes) if tree else []
    return nodes + [
        inner for node in nodes if node.type == "GROUP" for inner in _nodes(node.node_tree)
    ]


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
    """BOP's models name their texture in a comment, which Blender ignores."""
    with path.open("rb") as file:
        named = re.search(rb"comment TextureFile (.+?)\r?\n", file.read(4096))
    texture = path.parent / named[1].decode(errors="replace") if named else None
    for data in bpy.data.meshes:
        if texture and texture.is_file() and data.uv_layers:
            data.materials.append(materials.painted("Texture", Material(texture, 0.5)))
