"""The repair for each item of a base mesh's checklist."""

import bmesh
import bpy
import numpy as np
from bpy.types import Object

from ...core.arrays import Array
from ...core.geometry.mesh import Mesh
from ...core.geometry.transforms import from_Rt
from ...core.shape import canonical_frame
from .. import mesh_editing
from ..cursor import show_progress
from ..objects import matrix, read_mesh
from . import rig, skin_preview
from .fruit_objects import make_single_user, write_skin_coordinates

_HALF_TURN_ABOUT_X = np.diag([1.0, -1, -1, 1])
_HALF_TURN_ABOUT_Y = np.diag([-1.0, 1, -1, 1])


def repair(fruit: Object, key: str, *, length: float = 0.0) -> None:
    """Repair the checklist's item of this key, or swap the fruit's two ends for "FLIP".

    `length` is the true length in metres, which "SIZE" needs.
    """
    # This refuses a mesh that is empty or in Edit Mode.
    rig.base_vertices(fruit)
    make_single_user(fruit)
    with skin_preview.set_aside(fruit):
        _repair(fruit, key, length=length)


def reframe(fruit: Object, T_new_old: Array, skin_coordinates: Array) -> None:
    """Move the mesh into another frame (4, 4), and give it these skin coordinates (N, 2)."""
    make_single_user(fruit)
    with skin_preview.set_aside(fruit):
        _transform(fruit, T_new_old)
        write_skin_coordinates(fruit.data, skin_coordinates)
        fruit.data.update()


def _repair(fruit: Object, key: str, *, length: float) -> None:
    mesh = read_mesh(fruit.data)
    show_progress(0.05)
    match key:
        case "TRANSFORM":
            _apply_scale(fruit)
        case "MODIFIERS":
            _apply_modifiers(fruit)
        case "SIZE":
            factor = length / mesh.extent.max()
            _transform(fruit, np.diag([factor, factor, factor, 1]))
        case "AXES":
            _rotate(fruit, mesh, canonical_frame.canonical_rotation(mesh))
        case "ORIGIN":
            _transform(fruit, _centring(mesh))
        case "HOLES":
            _repair_faces(fruit.data, fill_holes=True)
        case "NORMALS":
            _repair_faces(fruit.data, fill_holes=False)
        case "FACES":
            _decimate(fruit)
        case "FLIP" if fruit.plantpose.axis == "y":
            _rotate(fruit, mesh, _HALF_TURN_ABOUT_X)
        case "FLIP":
            _rotate(fruit, mesh, _HALF_TURN_ABOUT_Y)
        case _:
            raise ValueError(f"There is no repair named {key!r}.")
    show_progress(0.9)
    fruit.data.update()
    rig.rebuild(fruit)


def _centring(mesh: Mesh) -> Array:
    """The translation (4, 4) that takes the centre of a mesh's bounding box to the origin."""
    return from_Rt(t=-mesh.bounds.mean(axis=0))


def _apply_scale(fruit: Object) -> None:
    scale = fruit.matrix_world.to_scale()
    _transform(fruit, np.diag([*scale, 1]))
    inverse_scale = [1 / factor for factor in scale]
    fruit.matrix_world = fruit.matrix_world @ matrix(np.diag([*inverse_scale, 1]))


def _rotate(fruit: Object, mesh: Mesh, T_rotated_mesh: Array) -> None:
    """Rotate and centre the mesh, and lay its skin along its new axes."""
    _transform(fruit, _centring(mesh.moved(T_rotated_mesh)) @ T_rotated_mesh)
    write_skin_coordinates(fruit.data, canonical_frame.skin_coordinates(read_mesh(fruit.data)))


def _transform(fruit: Object, T_new_old: Array) -> None:
    """Apply an affine map (4, 4) to the mesh, and with it to its shape and its examples."""
    old_space = rig.shape_space(fruit)
    old_offsets = rig.recover_offsets(fruit)
    old_examples = rig.read_examples(fruit)
    fruit.data.transform(matrix(T_new_old))
    is_mirrored = np.linalg.det(T_new_old) < 0
    if is_mirrored:
        fruit.data.flip_normals()
    rig.rebuild(fruit)
    new_space = rig.shape_space(fruit)

    def transformed(offsets: Array) -> Array:
        displacements = old_space.basis @ offsets
        return new_space.fit(displacements @ T_new_old[:3, :3].T)

    rig.set_offsets(fruit, transformed(old_offsets))
    rig.write_examples(fruit, [transformed(example) for example in old_examples])


def _repair_faces(data: bpy.types.Mesh, *, fill_holes: bool) -> None:
    """Make all normals point outward, after filling the holes if asked to."""
    editable = bmesh.new()
    editable.from_mesh(data)
    show_progress(0.25)
    if fill_holes:
        new_faces = bmesh.ops.holes_fill(editable, edges=editable.edges, sides=0)["faces"]
        bmesh.ops.triangulate(editable, faces=new_faces)
    show_progress(0.5)
    bmesh.ops.recalc_face_normals(editable, faces=editable.faces)
    editable.to_mesh(data)
    editable.free()


def _apply_modifiers(fruit: Object) -> None:
    """Apply the artist's modifiers. The lattice's stays."""
    names = [modifier.name for modifier in fruit.modifiers if modifier.name != rig.MODIFIER_NAME]
    _replace_mesh(fruit, _evaluated_mesh(fruit, modifier_names=names))
    for name in names:
        fruit.modifiers.remove(fruit.modifiers[name])


def _decimate(fruit: Object) -> None:
    dense = _evaluated_mesh(fruit, modifier_names=[])
    show_progress(0.35)
    _replace_mesh(fruit, mesh_editing.decimated(dense))


def _evaluated_mesh(fruit: Object, *, modifier_names: list[str]) -> bpy.types.Mesh:
    """A copy of the fruit's mesh in its own frame, with only these modifiers applied."""
    duplicate = fruit.copy()
    bpy.context.scene.collection.objects.link(duplicate)
    for modifier in list(duplicate.modifiers):
        if modifier.name not in modifier_names:
            duplicate.modifiers.remove(modifier)
    bpy.context.view_layer.update()
    show_progress(0.15)
    data = mesh_editing.merge([duplicate])
    data.transform(duplicate.matrix_world.inverted())
    bpy.data.objects.remove(duplicate)
    return data


def _replace_mesh(fruit: Object, data: bpy.types.Mesh) -> None:
    old_data = fruit.data
    fruit.data = data
    bpy.data.meshes.remove(old_data)
