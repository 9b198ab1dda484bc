"""Importing a mesh with its materials through Blender, and saving those materials for a category.

Throughout, `data` is a Blender mesh datablock.
"""

import hashlib
import re
import tempfile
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
from ..core.geometry.cleaning import CleanScan, clean_scan
from ..core.geometry.mesh import Mesh
from ..core.geometry.transforms import from_Rt, rotation_about, transform
from ..core.shape.category import Category, Materials
from ..core.synthesis.scene_spec import Material
from ..formats import mesh_text, meshes, ply
from ..formats.files import reading, require_size
from . import materials
from .objects import (
    matrix,
    new_mesh,
    new_object,
    read_mesh,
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

# Blender cannot read a PLY file whose vertices have a list among their properties.
_PLY_VERTEX_LIST = re.compile(
    rb"element\s+vertex\b(?:(?!\nelement\s).)*\nproperty\s+list", re.DOTALL
)
_T_Z_UP_Y_UP = from_Rt(rotation_about([np.pi / 2, 0, 0]))


def import_file(path: Path) -> tuple[Any, Array]:
    """One mesh datablock of all that a file shows, and where its origin (3,) lies in the file.

    That is the file's own origin, unless the mesh is too far from it for Blender's single
    precision. This replaces the open scene, so it is for worker processes only. The axes stay as
    in the file, except that glTF and USD are rotated to Z up.
    """
    if not path.stat().st_size:
        raise PlantPoseError(f"{path} is empty, so it holds no faces.")
    require_size(path)
    suffix = path.suffix.lower()
    origin = _import_objects(path)
    offset = far_origin(_shown_objects())
    data = merge(_shown_objects(), origin=offset)
    if not data.polygons:
        raise PlantPoseError(f"{path} holds no faces: it is empty, damaged or a point cloud.")
    if offset.any() and suffix in (".gltf", ".glb") and not meshes.needs_blender(path):
        # Blender has rounded the objects' places too.
        true_corner = meshes.read_mesh(path).moved(_T_Z_UP_Y_UP).bounds[0]
        offset = true_corner - read_positions(data).min(axis=0)
    return data, origin + offset


def far_origin(objects: list[Any]) -> Array:
    """The centre (3,) of objects that are too far out for single precision, and otherwise zero."""
    placed = [np.zeros((0, 3))]
    for obj in objects:
        if obj.type == "MESH" and obj.data.polygons:
            placed.append(transform(np.array(obj.matrix_world, float), read_positions(obj.data)))
    return Mesh(np.vstack(placed), np.zeros((0, 3), int)).far_origin()


def clean(data: Any) -> CleanScan:
    """Leave only the fruit in a mesh of ours, facing outwards. A clean mesh is not touched."""
    fruit = clean_scan(read_mesh(data))
    keep_part(data, fruit.kept, turned=fruit.turned, fill_holes=True)
    return fruit


def keep_part(data: Any, kept: Array, *, turned: Array, fill_holes: bool) -> None:
    """Keep these vertices (N,) of a mesh, with its UVs and colours, and turn these triangles (F,).

    `fill_holes` closes the surface where that cuts through it.
    """
    if kept.all() and not turned.any():
        return
    polygon_of = np.empty(len(data.loop_triangles), np.int32)
    data.loop_triangles.foreach_get("polygon_index", polygon_of)
    triangles = read_mesh(data).faces
    cut_corners = triangles[~kept[triangles].all(axis=1)]

    editable = bmesh.new()
    editable.from_mesh(data)
    vertices = list(editable.verts)
    faces = list(editable.faces)
    bmesh.ops.reverse_faces(editable, faces=[faces[i] for i in np.unique(polygon_of[turned])])
    rim = [vertices[i] for i in np.unique(cut_corners[kept[cut_corners]])]
    bmesh.ops.delete(editable, geom=[vertices[i] for i in np.flatnonzero(~kept)], context="VERTS")
    if fill_holes:
        edges = [edge for vertex in rim for edge in vertex.link_edges if edge.is_boundary]
        caps = bmesh.ops.holes_fill(editable, edges=list(dict.fromkeys(edges)), sides=0)["faces"]
        bmesh.ops.triangulate(editable, faces=caps)
    editable.to_mesh(data)
    editable.free()
    shade_smooth(data)


def merge(objects: Iterable[Any], origin: Array | None = None) -> Any:
    """A new, welded triangle mesh of these objects as they are shown, in the world's axes.

    Its origin is the world's, or the point `origin` (3,).
    """
    wanted = set(objects)
    merged = bmesh.new()
    slots: list[Any] = []
    positions = [np.zeros((0, 3))]
    for instance in bpy.context.evaluated_depsgraph_get().object_instances:
        owner = instance.parent if instance.is_instance else instance.object
        if instance.object.type != "MESH" or owner.original not in wanted:
            continue
        part = _copy_in_world_frame(instance, origin)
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


def _shown_objects() -> list[Any]:
    return [obj for obj in bpy.context.scene.objects if obj.visible_get() and not obj.hide_render]


def _import_objects(path: Path) -> Array:
    """Replace the scene with a file's objects. Returns the place (3,) of its origin in the file."""
    suffix = path.suffix.lower()
    if suffix == ".obj":
        return _import_obj(path)
    if suffix == ".ply":
        return _import_ply(path)
    if suffix in (".off", ".stl"):
        return _import_colourless(path)
    _import_with_blender(path)
    return np.zeros(3)


def _import_obj(path: Path) -> Array:
    with reading(path):
        content = path.read_bytes()
        # Blender would pass over these faults, and read another mesh than `align` does.
        face_count = mesh_text.plain_obj(content).count(b"\nf ")
    if mesh_text.is_plain(content):
        _import_with_blender(path)
        is_whole = sum(len(data.polygons) for data in bpy.data.meshes) >= face_count
        if is_whole and not far_origin(_shown_objects()).any():
            return np.zeros(3)

    origin = meshes.read_mesh(path).far_origin()
    with tempfile.TemporaryDirectory() as scratch:
        with reading(path):
            copy = mesh_text.copy_obj(path, Path(scratch), origin)
        _import_with_blender(copy)
    return origin


def _import_ply(path: Path) -> Array:
    """Blender reads the faces, colours and UVs, but the positions are ours if they are far out."""
    mesh = meshes.read_scan(path)
    origin = mesh.far_origin()
    content = ply.plain_ply(path.read_bytes())
    if _PLY_VERTEX_LIST.search(content.partition(b"end_header")[0]):
        _show_alone(mesh.moved(from_Rt(t=-origin)))
        return origin
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, path.name)
        copy.write_bytes(content)
        _import_with_blender(copy, source=path)
    _add_ply_texture(path)
    if origin.any() and len(mesh.faces):
        (obj,) = _shown_objects()
        write_positions(obj.data, mesh.vertices - origin)
        bpy.context.view_layer.update()
    return origin


def _import_colourless(path: Path) -> Array:
    mesh = meshes.read_mesh(path)
    origin = mesh.far_origin()
    if path.suffix.lower() == ".stl" and not origin.any() and _is_plain_stl(path):
        _import_with_blender(path)
    else:
        _show_alone(mesh.moved(from_Rt(t=-origin)))
    return origin


def _is_plain_stl(path: Path) -> bool:
    content = path.read_bytes()
    return meshes.is_binary_stl(content) or mesh_text.is_plain(content)


def _show_alone(mesh: Mesh, T_world_mesh: Array | None = None) -> None:
    bpy.ops.wm.read_factory_settings(use_empty=True)
    new_object("Mesh", new_mesh("Mesh", mesh), bpy.context.collection, T_world_mesh)
    bpy.context.view_layer.update()


def _import_with_blender(path: Path, source: Path | None = None) -> None:
    """Replace the scene with a file's objects. Errors name the `source` of a copied file."""
    bpy.ops.wm.read_factory_settings(use_empty=True)
    try:
        _run_importer(path)
    except RuntimeError as error:
        raise PlantPoseError(f"Cannot read {source or path}: {_importer_message(error)}") from error
    bpy.context.view_layer.update()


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
        _show_alone(meshes.read_mesh(path), _T_Z_UP_Y_UP)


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


def _copy_in_world_frame(instance: Any, origin: Array | None) -> Any:
    T_world_part = np.array(instance.matrix_world, float)
    if origin is not None:
        T_world_part[:3, 3] -= origin
    part = instance.object.data.copy()
    part.transform(matrix(T_world_part))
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
