"""Moving an object by a small, exact step, as an arrow key does."""

import math

import numpy as np
from bpy.types import Object
from mathutils import Vector

from ...core.geometry.pnp import perturb_pose
from ..objects import matrix

_ROTATION_STEP = math.radians(1)
_TRANSLATION_STEP = 0.001


def nudge(obj: Object, direction: Vector, *, rotate: bool) -> None:
    """Move an object by 1 mm along a unit direction of the world, or rotate it by 1° about it."""
    axis = np.array(direction, float)
    if rotate:
        step = np.concatenate([axis * _ROTATION_STEP, np.zeros(3)])
    else:
        step = np.concatenate([np.zeros(3), axis * _TRANSLATION_STEP])
    T_world_object = np.array(obj.matrix_world, float)
    obj.matrix_world = matrix(perturb_pose(T_world_object, step))
