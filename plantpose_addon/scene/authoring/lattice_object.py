"""Blender's native lattices around a fruit object.

Lattices and offsets are in the fruit's own frame, in metres. At rest, Blender puts a lattice's
points one unit apart, so the lattice object's scale is their spacing.
"""

import bpy
import numpy as np
from bpy.types import Object

from ...core.arrays import Array
from ...core.shape.lattice import Lattice, LatticeSize
from ..objects import read_vectors, write_vectors


def new_lattice_object(name: str, lattice: Lattice, parent: Object) -> Object:
    """A lattice object at rest, with its transform locked. It is in no collection yet."""
    data = bpy.data.lattices.new(name)
    data.points_u, data.points_v, data.points_w = lattice.size
    obj = bpy.data.objects.new(name, data)
    obj.parent = parent
    obj.location = lattice.bounds.mean(axis=0)
    obj.scale = lattice.spacing
    all_axes = (True, True, True)
    obj.lock_location = all_axes
    obj.lock_rotation = all_axes
    obj.lock_scale = all_axes
    obj.show_in_front = True
    return obj


def read_size(obj: Object) -> LatticeSize:
    """The number of a lattice object's points along each axis."""
    return (obj.data.points_u, obj.data.points_v, obj.data.points_w)


def read_lattice(obj: Object) -> Lattice:
    """The lattice at rest that a lattice object stands for."""
    size = read_size(obj)
    spacing = np.abs(np.array(obj.scale, dtype=float))
    half_extent = spacing * (np.array(size) - 1) / 2
    centre = np.array(obj.location, dtype=float)
    return Lattice(size, centre + np.array([-half_extent, half_extent]))


def read_offsets(obj: Object) -> Array:
    """The points' offsets (K, 3) from rest. They can be read in Edit Mode too."""
    lattice = read_lattice(obj)
    from_centre = read_vectors(obj.data.points, "co_deform") * lattice.spacing
    return from_centre + lattice.bounds.mean(axis=0) - lattice.rest_points()


def write_offsets(obj: Object, offsets: Array) -> None:
    """Move the points to these offsets (K, 3) from rest."""
    lattice = read_lattice(obj)
    from_centre = lattice.rest_points() + offsets - lattice.bounds.mean(axis=0)
    write_vectors(obj.data.points, from_centre / lattice.spacing, "co_deform")
    obj.data.update_tag()
