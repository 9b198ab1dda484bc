"""The objects that stand for one frame's labels, and the lattice around one that is being edited.

Each object holds its fruit's number. All meshes, poses and offsets are in metres.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import bpy
import numpy as np
from bpy.types import Object, Scene

from ...core.arrays import Array
from ...core.custom_properties import SCAN
from ...core.display.overlay_mesh import OverlayMesh
from ...core.geometry.mesh import Mesh
from ...core.geometry.transforms import from_Rt, invert, nearest_rotation
from ...core.shape.lattice import Lattice
from ..authoring.lattice_object import new_lattice_object, read_offsets, write_offsets
from ..objects import MADE_FOR_SCENE, new_mesh, read_positions, write_positions
from . import viewer

# On a fruit's mesh.
_COLOUR = "plantpose_colour"
# On a lattice that we made.
_CAGE = "plantpose_cage"

# Blender keeps poses and vertices in single precision, so changes below these are only rounding.
_POSE_TOLERANCE = 2e-5
_SCALE_TOLERANCE = 1e-4
_VERTEX_TOLERANCE = 1e-6

_KEY_MARKER = "Key"
_DOUBT_MARKER = "?"


class Placement(NamedTuple):
    """An object's pose (4, 4) in the photo's camera frame, and its scale (3,)."""

    T_camera_object: Array
    scale: Array

    @property
    def is_resized(self) -> bool:
        return bool(np.abs(self.scale - 1).max() > _SCALE_TOLERANCE)

    def is_at(self, T_camera_object: Array) -> bool:
        return bool(np.abs(self.T_camera_object - T_camera_object).max() < _POSE_TOLERANCE)


def fruit_objects(scene: Scene) -> tuple[dict[int, Object], list[Object]]:
    """Each fruit's object by its number, and then the copies that the user has made of them."""
    marked = [obj for obj in scene.objects if SCAN in obj and obj.type == "MESH"]
    originals: dict[int, Object] = {}
    copies = []
    for obj in sorted(marked, key=lambda obj: (obj.get(MADE_FOR_SCENE) != obj.name, obj.name)):
        if originals.setdefault(number_of(obj), obj) != obj:
            copies.append(obj)
    return originals, copies


def number_of(obj: Object) -> int:
    return int(obj[SCAN])


def is_shown(obj: Object, scene: Scene) -> bool:
    view_layer = scene.view_layers[0]
    if obj.hide_viewport:
        return False
    # An object that was made a moment ago may not be in the view layer yet.
    return obj.name not in view_layer.objects or not obj.hide_get(view_layer=view_layer)


def placement_of(obj: Object, scene: Scene) -> Placement:
    """Where an object stands, even just after an undo, when `matrix_world` is out of date."""
    matrix = obj.matrix_basis
    if obj.parent or obj.constraints:
        scene.view_layers[0].update()
        matrix = obj.matrix_world
    T = invert(viewer.T_WORLD_CAMERA) @ np.array(matrix, float)
    scale = np.linalg.norm(T[:3, :3], axis=0)
    if np.linalg.det(T[:3, :3]) <= 0:
        # No pose mirrors or flattens, so this counts as resized to nothing.
        scale = np.zeros(3)
    return Placement(from_Rt(nearest_rotation(T[:3, :3]), T[:3, 3]), scale)


def show_fruit(
    scene: Scene, obj: Object | None, overlay: OverlayMesh, *, number: int, can_resize: bool
) -> None:
    """Make an object, or a new one, show a fruit as it is labelled.

    Only what differs is set, since each change makes Blender call for another save.
    """
    if obj is None:
        obj = viewer.add_overlay(scene, overlay)
    claim(obj, number)
    if obj.mode == "OBJECT":
        _show_mesh(obj, overlay.mesh)
    if tuple(obj.data.get(_COLOUR, ())) != overlay.colour:
        viewer.paint_plain(obj.data, overlay.colour)
        obj.data[_COLOUR] = overlay.colour
    if obj.animation_data:
        # The labels are the animation. Keyframes would move the object away from them.
        obj.animation_data_clear()
    if obj.lock_scale[0] == can_resize:
        obj.lock_scale = (not can_resize,) * 3
    if not is_shown(obj, scene):
        obj.hide_viewport = False
        obj.hide_set(False, view_layer=scene.view_layers[0])
    placement = placement_of(obj, scene)
    if placement.is_resized or not placement.is_at(overlay.T):
        viewer.set_pose(obj, overlay.T)


def claim(obj: Object, number: int) -> None:
    """Make an object that of the fruit with this number. Its name tells it from a later copy."""
    obj[SCAN] = number
    obj[MADE_FOR_SCENE] = obj.name


def remove(objects: Collection[Object]) -> None:
    """Remove fruit's objects, with their lattices and the meshes that nothing else uses."""
    cages = [cage for obj in objects if (cage := cage_of(obj))]
    doomed = [*cages, *objects]
    if any(obj.mode != "OBJECT" for obj in doomed):
        bpy.ops.object.mode_set(mode="OBJECT")
    if doomed:
        bpy.data.batch_remove([*doomed, *(obj.data for obj in doomed if obj.data.users == 1)])


def add_cage(obj: Object, lattice: Lattice, offsets: Array, scene: Scene) -> Object:
    """Put a lattice with offsets (K, 3) around a fruit's object."""
    cage = new_lattice_object(f"{obj.name} Lattice", lattice, parent=obj)
    cage[_CAGE] = True
    scene.collection.objects.link(cage)
    write_offsets(cage, offsets)
    return cage


def is_cage(obj: Object | None) -> bool:
    return obj is not None and _CAGE in obj


def cage_of(obj: Object) -> Object | None:
    return next(filter(is_cage, obj.children), None)


def cage_offsets(obj: Object, count: int) -> Array | None:
    """The offsets (K, 3) of the lattice around a fruit's object, if it has one of K points."""
    cage = cage_of(obj)
    if cage is None or len(cage.data.points) != count:
        return None
    return read_offsets(cage)


def show_vertices(obj: Object, vertices: Array) -> None:
    """Move the vertices of a fruit's object to these (V, 3), unless they are there."""
    if np.abs(read_positions(obj.data) - vertices).max() > _VERTEX_TOLERANCE:
        write_positions(obj.data, vertices)


def update_cage(obj: Object, offsets: Array, scene: Scene) -> None:
    """Give a fruit's lattice these offsets (K, 3), or remove it if its Edit Mode has been left."""
    cage = cage_of(obj)
    if cage is None:
        return
    if cage.mode == "EDIT":
        shown = cage_offsets(obj, len(offsets))
        if shown is not None and np.abs(shown - offsets).max() > _VERTEX_TOLERANCE:
            write_offsets(cage, offsets)
        return
    view_layer = scene.view_layers[0]
    if view_layer.objects.active == cage:
        view_layer.objects.active = obj
        obj.select_set(True, view_layer=view_layer)
    bpy.data.batch_remove([cage, cage.data])


def show_markers(scene: Scene, *, keys: Sequence[int], doubts: Sequence[int]) -> None:
    """Mark these frames of the timeline, and leave the user's own markers."""
    wanted = {(_KEY_MARKER, frame) for frame in keys} | {(_DOUBT_MARKER, frame) for frame in doubts}
    markers = scene.timeline_markers
    ours = [marker for marker in markers if marker.name in (_KEY_MARKER, _DOUBT_MARKER)]
    if {(marker.name, marker.frame) for marker in ours} == wanted:
        return
    for marker in ours:
        markers.remove(marker)
    for name, frame in sorted(wanted):
        markers.new(name, frame=frame).select = False


def _show_mesh(obj: Object, mesh: Mesh) -> None:
    data = obj.data
    counts = (len(data.vertices), len(data.polygons))
    if data.users > 1 or counts != (len(mesh.vertices), len(mesh.faces)):
        obj.data = new_mesh(obj.name, mesh)
        if not data.users:
            bpy.data.meshes.remove(data)
    else:
        show_vertices(obj, mesh.vertices)
