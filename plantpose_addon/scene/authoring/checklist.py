"""What makes a base mesh fit for use, and a fix for each thing that does not."""

import zlib
from dataclasses import dataclass
from typing import Any

import bmesh
import bpy
import numpy as np

from ...core.arrays import Array
from ...core.geometry.mesh import Mesh
from ...core.geometry.transforms import from_Rt
from ...core.shape import canonical_frame
from .. import importing
from ..objects import matrix, read_mesh
from . import rig
from .fruit_objects import set_skin_coordinates

FRUIT_LENGTHS = (0.005, 0.5)

_surveys: dict[tuple[int, int], list["Check"]] = {}


@dataclass(frozen=True)
class Check:
    key: str
    passed: bool
    text: str


def checklist(fruit: Any) -> list[Check]:
    """Quick enough for every redraw: the mesh is surveyed again only when it has changed."""
    corners = np.empty(len(fruit.data.loops), np.int32)
    vertices = rig.base_vertices(fruit)
    if len(corners):
        fruit.data.attributes[".corner_vert"].data.foreach_get("value", corners)
    key = (zlib.crc32(vertices.data), zlib.crc32(corners.data))
    if key not in _surveys:
        _surveys.clear()
        _surveys[key] = _survey(read_mesh(fruit.data))
    unscaled = np.allclose(fruit.matrix_world.to_scale(), 1, atol=1e-4)
    plain = all(modifier.name == rig.MODIFIER for modifier in fruit.modifiers)
    return [
        Check("TRANSFORM", unscaled, "Scale applied" if unscaled else "Scale not applied"),
        Check("MODIFIERS", plain, "Modifiers applied" if plain else "Has modifiers"),
        *_surveys[key],
    ]


def _survey(mesh: Mesh) -> list[Check]:
    length, faces = float(mesh.extent.max()), len(mesh.faces)
    T = canonical_frame.canonical_rotation(mesh)
    # Either end may be the stem, and a round cross-section has no right way up.
    tight = np.prod(mesh.extent) < 1.15 * np.prod(mesh.moved(T).extent)
    aligned = bool(abs(T[0, 0]) > 0.95 and tight)
    centred = bool(np.abs(mesh.bounds.mean(axis=0)).max() < 0.01 * length)
    directed = mesh.directed_edges().astype(np.int64)
    weights = [len(mesh.vertices), 1]
    closed = bool(np.unique(np.sort(directed, axis=1) @ weights, return_counts=True)[1].min() > 1)
    volume = np.sum(mesh.face_vectors() * (mesh.vertices[mesh.faces[:, 0]] - mesh.surface_centre()))
    outward = bool(volume > 0 and len(np.unique(directed @ weights)) == len(directed))
    return [
        Check(
            "SIZE", FRUIT_LENGTHS[0] <= length <= FRUIT_LENGTHS[1], f"{length * 1000:,.0f} mm long"
        ),
        Check("AXES", aligned, "Along its axes" if aligned else "Off its axes"),
        Check("ORIGIN", centred, "Origin centred" if centred else "Origin off centre"),
        Check("HOLES", closed, "No holes" if closed else "Has holes"),
        Check("NORMALS", outward, "Normals outward" if outward else "Flipped normals"),
        Check("FACES", faces <= importing.MAX_FACES, f"{faces:,} triangles"),
    ]


def fix(fruit: Any, key: str, length: float = 0.0) -> None:
    """Mend one item. `length` is the true length in metres, for SIZE. FLIP swaps the two ends."""
    rig.base_vertices(fruit)
    if fruit.data.users > 1:
        fruit.data = fruit.data.copy()
    mesh = read_mesh(fruit.data)
    if key == "TRANSFORM":
        _transform(fruit, np.diag([*fruit.matrix_world.to_scale(), 1]))
        fruit.matrix_world = fruit.matrix_world @ matrix(
            np.diag([*(1 / s for s in fruit.matrix_world.to_scale()), 1])
        )
    elif key == "SIZE":
        _transform(fruit, np.diag([*[length / mesh.extent.max()] * 3, 1]))
    elif key == "ORIGIN":
        _transform(fruit, from_Rt(t=-mesh.bounds.mean(axis=0)))
    elif key in ("AXES", "FLIP"):
        T = canonical_frame.canonical_rotation(mesh) if key == "AXES" else np.diag([-1.0, 1, -1, 1])
        if key == "FLIP" and fruit.plantpose.axis == "y":
            T = np.diag([1.0, -1, -1, 1])
        _transform(fruit, from_Rt(t=-mesh.moved(T).bounds.mean(axis=0)) @ T)
        set_skin_coordinates(fruit.data, canonical_frame.skin_coordinates(read_mesh(fruit.data)))
    elif key in ("HOLES", "NORMALS"):
        _mend_faces(fruit.data, fill=key == "HOLES")
    else:
        _bake(fruit, thin=key == "FACES")
    fruit.data.update()
    rig.rebuild(fruit)


def _transform(fruit: Any, T: Array) -> None:
    """Move the mesh, and with it the sculpted shape and the examples."""
    old = rig.shape_space(fruit)
    shapes = [rig.kept_offsets(fruit), *rig.examples(fruit)]
    fruit.data.transform(matrix(T))
    if np.linalg.det(T) < 0:
        fruit.data.flip_normals()
    rig.rebuild(fruit)
    new = rig.shape_space(fruit)
    sculpt, *examples = (new.fit(old.basis @ offsets @ T[:3, :3].T) for offsets in shapes)
    rig.set_offsets(fruit, sculpt)
    for example, offsets in zip(fruit.plantpose.examples, examples, strict=True):
        example["offsets"] = offsets.ravel().tolist()


def _mend_faces(data: Any, fill: bool) -> None:
    mesh = bmesh.new()
    mesh.from_mesh(data)
    if fill:
        patches = bmesh.ops.holes_fill(mesh, edges=mesh.edges, sides=0)["faces"]
        bmesh.ops.triangulate(mesh, faces=patches)
    bmesh.ops.recalc_face_normals(mesh, faces=mesh.faces)
    mesh.to_mesh(data)
    mesh.free()


def _bake(fruit: Any, thin: bool) -> None:
    """Apply the artist's modifiers or, with `thin`, thin the mesh. The lattice stays live."""
    stand_in = fruit.copy()
    bpy.context.scene.collection.objects.link(stand_in)
    for modifier in list(stand_in.modifiers):
        if thin or modifier.name == rig.MODIFIER:
            stand_in.modifiers.remove(modifier)
    bpy.context.view_layer.update()
    data = importing.merge([stand_in])
    data.transform(stand_in.matrix_world.inverted())
    bpy.data.objects.remove(stand_in)
    old, fruit.data = fruit.data, importing.decimated(data) if thin else data
    bpy.data.meshes.remove(old)
    for modifier in list(fruit.modifiers):
        if not thin and modifier.name != rig.MODIFIER:
            fruit.modifiers.remove(modifier)
