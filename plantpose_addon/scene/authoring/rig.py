"""A fruit in an artist's scene: a mesh, the lattice that they edit, and a hidden, corrected one.

The mesh follows the hidden lattice through a plain Lattice modifier, so a saved file shows its
shape without the extension. Settings live on the mesh object, as `plantpose`, where the edited
lattice is `cage`. Offsets are (K, 3), in metres in the fruit's own frame.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import bpy
import numpy as np
from bpy.types import Object

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.transforms import rotation_angle
from ...core.shape.lattice import Lattice, LatticeSize
from ...core.shape.shape_space import ShapeSpace, cached_shape_space
from ..cursor import show_progress
from ..objects import read_positions
from .lattice_object import (
    fit_lattice_object,
    new_lattice_object,
    read_lattice,
    read_offsets,
    read_size,
    write_offsets,
)
from .stored_values import MODIFIER_NAME as MODIFIER_NAME

# Fewer vertices enclose no volume.
_MIN_VERTICES = 4
# How far a lattice's bounds may lie from the mesh's, as a share of its spacing.
_BOUNDS_TOLERANCE = 1e-4
# Writing offsets sets off another update, so a change below this many metres is not written.
_OFFSET_TOLERANCE = 1e-7
# A panel shows the largest displacement at every redraw, so it looks at no more vertices than this.
_MAX_SAMPLED_VERTICES = 4000


@dataclass(frozen=True, eq=False)
class Deformation:
    """The `raw` offsets of the edited lattice, and those `shown` by the mesh.

    They differ by the Umeyama correction, unless the artist has switched it off.
    """

    space: ShapeSpace
    raw: Array
    shown: Array

    def corrected(self) -> Array:
        """The raw offsets without their rotation and translation."""
        return self.space.correct(self.raw)

    def hidden_rotation(self) -> float:
        """The angle of the rotation that the raw offsets contain, in radians."""
        return rotation_angle(self.space.rigid_motion(self.raw))

    def hidden_translation(self) -> float:
        """How far the raw offsets move the mesh's centre, in metres."""
        return float(np.linalg.norm(self.space.mean_shift(self.raw)))

    def largest_displacement(self) -> float:
        """The farthest that any of a sample of the vertices has moved, in metres."""
        stride = math.ceil(len(self.space.basis) / _MAX_SAMPLED_VERTICES)
        displacements = self.space.basis[::stride] @ self.shown
        return float(np.linalg.norm(displacements, axis=1).max())

    def has_folds(self) -> bool:
        return len(self.space.folded_vertices(self.shown)) > 0


def base_vertices(fruit: Object) -> Array:
    """The undeformed mesh's vertices (N, 3). A mesh that cannot be read raises an error."""
    if fruit.data.is_editmode:
        raise PlantPoseError("Leave the mesh's Edit Mode to go on.")
    if len(fruit.data.vertices) < _MIN_VERTICES:
        raise PlantPoseError("The mesh is empty.")
    return read_positions(fruit.data)


def shape_space(fruit: Object) -> ShapeSpace:
    return cached_shape_space(base_vertices(fruit), tuple(fruit.plantpose.size))


def read_deformation(fruit: Object) -> Deformation:
    """The fruit's current shape. A damaged rig raises an error that says what is wrong."""
    space = shape_space(fruit)
    _check_lattices(fruit, space.lattice)
    raw = read_offsets(fruit.plantpose.cage)
    shown = space.correct(raw) if fruit.plantpose.correct else raw
    return Deformation(space, raw, shown)


def check_intact(fruit: Object) -> None:
    """Raise an error that says what is wrong, if the rig is damaged."""
    _check_lattices(fruit, shape_space(fruit).lattice)


def intact_lattice(fruit: Object) -> Object:
    """The lattice object that the artist edits. A damaged rig raises an error."""
    check_intact(fruit)
    return fruit.plantpose.cage


def reveal_lattice(fruit: Object) -> Object:
    """Unhide the lattice object that the artist edits, and return it."""
    edited = fruit.plantpose.cage
    edited.hide_viewport = False
    edited.hide_set(False)
    return edited


def refresh(fruit: Object) -> None:
    """Make the mesh follow the edited lattice."""
    shown = read_deformation(fruit).shown
    hidden = _hidden_lattice(fruit)
    if not np.allclose(read_offsets(hidden), shown, rtol=0, atol=_OFFSET_TOLERANCE):
        write_offsets(hidden, shown)


def set_offsets(fruit: Object, offsets: Array) -> None:
    """Move the edited lattice's points, and the mesh with them."""
    write_offsets(intact_lattice(fruit), offsets)
    refresh(fruit)


def rebuild(fruit: Object, size: LatticeSize | None = None) -> None:
    """Give a fruit lattices that fit its mesh, keeping its shape and its examples."""
    settings = fruit.plantpose
    vertices = base_vertices(fruit)
    old_size = tuple(settings.size)
    if size is None:
        size = old_size
    old_space = cached_shape_space(vertices, old_size)
    if size != old_size:
        show_progress(0.2)
    space = cached_shape_space(vertices, size)
    if settings.cage and settings.cage.mode == "EDIT":
        bpy.ops.object.mode_set(mode="OBJECT")

    offsets = recover_offsets(fruit)
    examples = read_examples(fruit)
    settings.size = size
    if size != old_size:
        show_progress(0.8)
        offsets = space.refit(old_space, offsets)
        examples = [space.refit(old_space, example) for example in examples]
    write_examples(fruit, examples)

    own_objects = [obj for obj in _lattice_objects(fruit) if obj.parent == fruit]
    if len(own_objects) == 2 and settings.cage.users_collection:
        # They are kept, since Blender 5.2's undo can mix up an object with one that replaces it.
        for obj in own_objects:
            fit_lattice_object(obj, space.lattice)
    else:
        _remove_lattices(fruit)
        _add_lattices(fruit, space.lattice)
    set_offsets(fruit, offsets)


def recover_offsets(fruit: Object) -> Array:
    """The offsets from whichever of a damaged rig's lattices still has them, or else zeros."""
    size = tuple(fruit.plantpose.size)
    for obj in _lattice_objects(fruit):
        if read_size(obj) == size and all(obj.scale):
            return read_offsets(obj)
    return np.zeros((math.prod(size), 3))


def read_examples(fruit: Object) -> list[Array]:
    """The offsets of each example shape."""
    return [np.array(example["offsets"]).reshape(-1, 3) for example in fruit.plantpose.examples]


def write_examples(fruit: Object, examples: Sequence[Array]) -> None:
    """Replace the offsets of each example shape."""
    for example, offsets in zip(fruit.plantpose.examples, examples, strict=True):
        example["offsets"] = offsets.ravel().tolist()


def add_example(fruit: Object, offsets: Array) -> None:
    """Add an example shape, and select it."""
    examples = fruit.plantpose.examples
    example = examples.add()
    example.name = f"Shape {len(examples)}"
    example["offsets"] = offsets.ravel().tolist()
    fruit.plantpose.example_index = len(examples) - 1


def _check_lattices(fruit: Object, expected: Lattice) -> None:
    edited = fruit.plantpose.cage
    hidden = _hidden_lattice(fruit)
    if not edited or not edited.users_collection or not hidden:
        raise PlantPoseError("The lattice or its modifier was deleted. Rebuild the lattice.")
    if edited.parent != fruit or hidden.parent != fruit:
        raise PlantPoseError("This copy still uses another fruit's lattice. Rebuild the lattice.")
    actual = read_lattice(edited)
    tolerance = _BOUNDS_TOLERANCE * actual.spacing.min()
    has_same_bounds = np.allclose(actual.bounds, expected.bounds, rtol=0, atol=tolerance)
    is_rotated = any(edited.rotation_euler)
    if actual.size != expected.size or not has_same_bounds or is_rotated:
        raise PlantPoseError("The lattice no longer fits the mesh. Rebuild the lattice.")


def _hidden_lattice(fruit: Object) -> Object:
    """The lattice object that deforms the mesh. It is None if it or its modifier was deleted."""
    modifier = fruit.modifiers.get(MODIFIER_NAME)
    if modifier is None or modifier.type != "LATTICE":
        return None
    return modifier.object


def _lattice_objects(fruit: Object) -> list[Object]:
    """The edited lattice and then the hidden one, as far as they exist."""
    return [obj for obj in (fruit.plantpose.cage, _hidden_lattice(fruit)) if obj]


def _remove_lattices(fruit: Object) -> None:
    """Remove the fruit's own lattices. A duplicate may still point at its original's."""
    own_objects = [obj for obj in _lattice_objects(fruit) if obj.parent == fruit]
    unshared_data = [obj.data for obj in own_objects if obj.data.users == 1]
    bpy.data.batch_remove([*own_objects, *unshared_data])


def _add_lattices(fruit: Object, lattice: Lattice) -> None:
    settings = fruit.plantpose
    settings.cage = new_lattice_object(f"{fruit.name} Lattice", lattice, fruit)
    for collection in fruit.users_collection:
        collection.objects.link(settings.cage)
    modifier = fruit.modifiers.get(MODIFIER_NAME)
    if modifier is None:
        modifier = fruit.modifiers.new(MODIFIER_NAME, "LATTICE")
    hidden = new_lattice_object(f".{fruit.name} Corrected", lattice, fruit)
    modifier.object = hidden
    settings.corrected = hidden
