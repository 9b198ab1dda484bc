"""A fruit in an artist's scene: a mesh, the lattice they drag, and a hidden, corrected one.

The mesh follows the hidden lattice through a plain Lattice modifier, so a saved file shows its
shape without the extension. Settings live on the mesh object, as `plantpose`.
"""

from dataclasses import dataclass
from typing import Any

import bpy
import numpy as np

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.transforms import rotation_angle
from ...core.shape.shape_space import ShapeSpace, space_of
from ..objects import read_positions
from .lattice_object import new_lattice_object, read_lattice, read_offsets, write_offsets

MODIFIER = "PLANTPose"


@dataclass(frozen=True, eq=False)
class Sculpt:
    """The artist's offsets, and those that the mesh shows."""

    space: ShapeSpace
    raw: Array
    shown: Array

    def figures(self) -> tuple[float, float, float]:
        """The hidden rotation and shift of the mesh's centre, and the largest displacement."""
        rows = self.space.basis[:: -(-len(self.space.basis) // 4000)]
        largest = np.linalg.norm(rows @ self.shown, axis=1).max()
        shift = np.linalg.norm(self.space.mean_shift(self.raw))
        return rotation_angle(self.space.hidden_pose(self.raw)), float(shift), float(largest)


def base_vertices(fruit: Any) -> Array:
    if fruit.data.is_editmode:
        raise PlantPoseError("Leave the mesh's Edit Mode to go on.")
    if len(fruit.data.vertices) < 4:
        raise PlantPoseError("The mesh is empty.")
    return read_positions(fruit.data)


def shape_space(fruit: Any) -> ShapeSpace:
    return space_of(base_vertices(fruit), tuple(fruit.plantpose.size))


def read_sculpt(fruit: Any) -> Sculpt:
    """Raises a message that says what is wrong, if the rig is no longer whole."""
    space, cage, driver = shape_space(fruit), fruit.plantpose.cage, _driver(fruit)
    if not cage or not cage.users_collection or not driver:
        raise PlantPoseError("The lattice or its modifier was deleted. Rebuild the lattice.")
    if cage.parent != fruit or driver.parent != fruit:
        raise PlantPoseError("This copy still uses another fruit's lattice. Rebuild the lattice.")
    lattice = read_lattice(cage)
    fits = np.allclose(
        lattice.bounds, space.lattice.bounds, rtol=0, atol=1e-4 * lattice.spacing.min()
    )
    if lattice.size != space.lattice.size or not fits or any(cage.rotation_euler):
        raise PlantPoseError("The lattice no longer fits the mesh. Rebuild the lattice.")
    raw = read_offsets(cage)
    return Sculpt(space, raw, space.correct(raw) if fruit.plantpose.correct else raw)


def refresh(fruit: Any) -> None:
    """Make the mesh follow the artist's lattice."""
    shown, driver = read_sculpt(fruit).shown, _driver(fruit)
    if not np.allclose(read_offsets(driver), shown, rtol=0, atol=1e-7):
        write_offsets(driver, shown)


def set_offsets(fruit: Any, offsets: Array) -> None:
    read_sculpt(fruit)
    write_offsets(fruit.plantpose.cage, offsets)
    refresh(fruit)


def rebuild(fruit: Any, size: tuple[int, int, int] | None = None) -> None:
    """Give a fruit new lattices that fit its mesh, keeping its shape and its examples."""
    settings, vertices = fruit.plantpose, base_vertices(fruit)
    old_size, size = tuple(settings.size), size or tuple(settings.size)
    old_space, space = space_of(vertices, old_size), space_of(vertices, size)
    lattice = space.lattice
    if settings.cage and settings.cage.mode == "EDIT":
        bpy.ops.object.mode_set(mode="OBJECT")
    old = [cage for cage in (settings.cage, _driver(fruit)) if cage]
    shapes = [kept_offsets(fruit), *examples(fruit)]
    settings.size = size
    if size != old_size:
        shapes = [space.refit(old_space, offsets) for offsets in shapes]
    for example, offsets in zip(settings.examples, shapes[1:], strict=True):
        example["offsets"] = offsets.ravel().tolist()

    own = [cage for cage in old if cage.parent == fruit]
    bpy.data.batch_remove([*own, *(cage.data for cage in own if cage.data.users == 1)])
    settings.cage = new_lattice_object(f"{fruit.name} Lattice", lattice, fruit)
    for collection in fruit.users_collection:
        collection.objects.link(settings.cage)
    modifier = fruit.modifiers.get(MODIFIER) or fruit.modifiers.new(MODIFIER, "LATTICE")
    modifier.object = settings.corrected = new_lattice_object(
        f".{fruit.name} Corrected", lattice, fruit
    )
    set_offsets(fruit, shapes[0])


def kept_offsets(fruit: Any) -> Array:
    """The shape, from whichever of a damaged rig's lattices still has it."""
    size = tuple(fruit.plantpose.size)
    for cage in filter(None, (fruit.plantpose.cage, _driver(fruit))):
        if (cage.data.points_u, cage.data.points_v, cage.data.points_w) == size and all(cage.scale):
            return read_offsets(cage)
    return np.zeros((int(np.prod(size)), 3))


def examples(fruit: Any) -> list[Array]:
    return [np.array(example["offsets"]).reshape(-1, 3) for example in fruit.plantpose.examples]


def _driver(fruit: Any) -> Any:
    modifier = fruit.modifiers.get(MODIFIER)
    return modifier.object if modifier and modifier.type == "LATTICE" else None
