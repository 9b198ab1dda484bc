"""Blender's native lattices around a fruit object. A fruit's own space is in metres."""

from typing import Any

import bpy
import numpy as np

from ...core.arrays import Array
from ...core.shape.lattice import Lattice
from ..objects import read_vectors, write_vectors


def new_lattice_object(name: str, lattice: Lattice, parent: Any) -> Any:
    """An object in no collection yet."""
    data = bpy.data.lattices.new(name)
    data.points_u, data.points_v, data.points_w = lattice.size
    cage = bpy.data.objects.new(name, data)
    cage.parent = parent
    cage.location, cage.scale = lattice.bounds.mean(axis=0), lattice.spacing
    cage.lock_location = cage.lock_rotation = cage.lock_scale = (True, True, True)
    cage.show_in_front = True
    return cage


def read_lattice(cage: Any) -> Lattice:
    size = (cage.data.points_u, cage.data.points_v, cage.data.points_w)
    half = np.abs(np.array(cage.scale, dtype=float)) * (np.array(size) - 1) / 2
    return Lattice(size, np.array(cage.location, dtype=float) + np.array([-half, half]))


def read_offsets(cage: Any) -> Array:
    """In edit mode too."""
    lattice = read_lattice(cage)
    points = read_vectors(cage.data.points, "co_deform") * lattice.spacing
    return points + lattice.bounds.mean(axis=0) - lattice.rest_points()


def write_offsets(cage: Any, offsets: Array) -> None:
    lattice = read_lattice(cage)
    points = lattice.rest_points() + offsets - lattice.bounds.mean(axis=0)
    write_vectors(cage.data.points, points / lattice.spacing, "co_deform")
    cage.data.update_tag()
