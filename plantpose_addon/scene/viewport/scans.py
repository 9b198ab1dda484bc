"""Scans as the user's objects, which are only read, and the fitted meshes that we lay on them."""

from dataclasses import replace
from typing import Any

import bpy
import numpy as np

from ...core.alignment.aligner import Alignment
from ...core.arrays import Array
from ...core.custom_properties import FIT
from ...core.display.drawing import BLUE
from ...core.errors import PlantPoseError
from ...core.geometry.mesh import Mesh
from ...core.geometry.transforms import from_Rt, nearest_rotation, transform
from ...core.shape.category import Category
from ..objects import matrix, new_mesh, new_object, read_mesh, write_positions
from . import viewer

# A scan that we opened is shown at about its true size. This is that object's scale.
_SHOWN_AT = "plantpose_shown_at"
_KEPT = (
    "mode",
    "metres_per_unit",
    "size_is_known",
    "scan_to_mesh",
    "mesh_to_scan",
    "verdict",
    "reason",
)


def add_scan(name: str, mesh: Mesh, scale: float, centre: Array, context: Any) -> Any:
    """With `centre` at the 3D cursor. Only the object is moved and scaled, not its vertices."""
    T = from_Rt(scale * np.eye(3), np.array(context.scene.cursor.location) - scale * centre)
    obj = new_object(name, new_mesh(name, mesh), context.collection, T)
    obj[_SHOWN_AT] = scale
    return obj


def add_copy(scan: Any, part: Mesh, collection: Any) -> Any:
    """A part of what `read_scan` gave, as an object in the same place."""
    name, T = f"{scan.name} Clean", np.diag([*[_shown_at(scan)] * 3, 1])
    obj = new_object(name, new_mesh(name, part), collection, T)
    obj[_SHOWN_AT] = _shown_at(scan)
    return obj


def read_scan(scan: Any, without: str = "") -> Mesh:
    """In the world's axes and the file's units, without the vertex group of that name."""
    if scan is None or scan.type != "MESH":
        raise PlantPoseError("Choose a scan first: open one, or select its mesh.")
    if scan.data.is_editmode:
        scan.update_from_editmode()
    shown = scan.evaluated_get(bpy.context.evaluated_depsgraph_get())
    mesh = (
        read_mesh(shown.data).moved(np.array(shown.matrix_world, float)).scaled(1 / _shown_at(scan))
    )
    if not without:
        return mesh
    if without not in scan.vertex_groups:
        raise PlantPoseError(f"{scan.name} has no vertex group {without}.")
    group = scan.vertex_groups[without].index
    inside = [any(g.group == group and g.weight > 0 for g in v.groups) for v in shown.data.vertices]
    return mesh.part(~np.array(inside, bool))


def show_fit(
    fitted: Any, scan: Any, alignment: Alignment, heat: Array | None, collection: Any
) -> Any:
    """Update the fitted object, or make one. It holds the alignment, so undo restores both."""
    unit = _shown_at(scan) / alignment.metres_per_unit
    shape = alignment.shape().scaled(unit)
    if fitted is None or len(fitted.data.vertices) != len(shape.vertices):
        name = f"{scan.name} Fitted"
        fitted = new_object(name, new_mesh(name, shape), collection)
        # A good fit lies in the scan's own surface, and the two would flicker.
        fitted.show_in_front = True
    write_positions(fitted.data, shape.vertices)
    fitted.matrix_world = matrix(from_Rt(alignment.T[:3, :3], alignment.T[:3, 3] * unit))
    fitted[FIT] = {name: getattr(alignment, name) for name in _KEPT} | {
        "scan": scan,
        "scale": alignment.scale.tolist(),
        "offsets": alignment.offsets.ravel().tolist(),
    }
    if heat is None:
        viewer.paint_plain(fitted.data, BLUE)
    else:
        viewer.paint_heat(fitted.data, shape.faces, heat)
    return fitted


def fit_of(scan: Any, scene: Any) -> Any:
    return next(
        (o for o in scene.objects if FIT in o and scan and o[FIT].get("scan") == scan), None
    )


def read_fit(fitted: Any, category: Category) -> Alignment:
    """With the pose that the object has now."""
    stored = fitted[FIT]
    if len(stored["offsets"]) != 3 * category.space.lattice.count or len(
        fitted.data.vertices
    ) != len(category.mesh.vertices):
        raise PlantPoseError("This fit is of another fruit. Align again.")
    T = np.array(fitted.matrix_world, float)
    T = from_Rt(
        nearest_rotation(T[:3, :3]),
        T[:3, 3] * stored["metres_per_unit"] / _shown_at(stored["scan"]),
    )
    shape: dict[str, Any] = {
        "scale": np.array(stored["scale"]),
        "offsets": np.reshape(stored["offsets"], (-1, 3)),
    }
    alignment = Alignment(category, T=T, **shape, **{name: stored[name] for name in _KEPT})
    return replace(alignment, size_is_known=bool(alignment.size_is_known))


def in_file_units(scan: Any, points: Array) -> Array:
    return points / _shown_at(scan)


def hit(obj: Any, origin: Array, direction: Array) -> Array | None:
    """Where a ray of the world meets an object, in the world. A cloud gives a point near it."""
    T = np.array(obj.matrix_world, float)
    if obj.data.polygons:
        inverse = np.linalg.inv(T)
        found, place, *_ = obj.ray_cast(transform(inverse, origin), inverse[:3, :3] @ direction)
        return transform(T, np.array(place, float)) if found else None
    gaps = transform(T, read_mesh(obj.data).vertices) - origin
    along = gaps @ direction
    near = np.linalg.norm(gaps - np.outer(along, direction), axis=1) < 0.015 * max(obj.dimensions)
    return origin + gaps[near][along[near].argmin()] if near.any() else None


def _shown_at(scan: Any) -> float:
    return float(scan.get(_SHOWN_AT, 1.0))
