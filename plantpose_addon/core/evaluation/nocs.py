"""The 3D IoU of the NOCS benchmark, with the correction that CATRE made to it.

NOCS's own code takes the extremes over each corner's three coordinates, and multiplies eight
lengths into a volume. The correction takes them over the eight corners. Both compare the boxes
along the camera's axes that enclose the two posed boxes, and not the posed boxes themselves.
"""

from functools import lru_cache

import numpy as np

from ..arrays import Array
from ..geometry.transforms import from_Rt, rotation_about
from ..shape.symmetry import Symmetry

# Each recall's key, with the IoU that a match must exceed.
IOU_LIMITS = {"iou3d_25": 0.25, "iou3d_50": 0.5, "iou3d_75": 0.75}

# NOCS tries so many turns of the prediction about an axis of symmetry.
_TURNS = 20
_CACHED_SYMMETRIES = 64


def iou_3d(
    true_bounds: Array,
    T_true: Array,
    predicted_bounds: Array,
    T_predicted: Array,
    symmetry: Symmetry,
) -> float:
    """The largest IoU of two objects' boxes over the symmetric turns of the predicted one.

    Bounds (2, 3) are in each object's own frame, and poses (4, 4) in the camera's, in metres.
    """
    true_low, true_high = _enclosing_boxes(true_bounds, T_true[None])
    low, high = _enclosing_boxes(predicted_bounds, T_predicted @ _turns(symmetry))
    shared_sides = np.minimum(high, true_high) - np.maximum(low, true_low)
    intersections = shared_sides.clip(0).prod(axis=1)
    unions = (high - low).prod(axis=1) + (true_high - true_low).prod() - intersections
    return float((intersections / unions.clip(np.finfo(float).tiny)).max())


def _enclosing_boxes(bounds: Array, poses: Array) -> tuple[Array, Array]:
    """The least and the greatest coordinates (P, 3) of a box in each of the poses (P, 4, 4)."""
    low, high = bounds
    centres = poses[:, :3, :3] @ ((low + high) / 2) + poses[:, :3, 3]
    half_sides = np.abs(poses[:, :3, :3]) @ ((high - low) / 2)
    return centres - half_sides, centres + half_sides


@lru_cache(_CACHED_SYMMETRIES)
def _turns(symmetry: Symmetry) -> Array:
    """NOCS's samples of a continuous symmetry, each with every discrete one (S, 4, 4)."""
    if symmetry.axis is None:
        return symmetry.discrete
    axis = symmetry.axis / np.linalg.norm(symmetry.axis)
    rotations = [rotation_about(2 * np.pi * step / _TURNS * axis) for step in range(_TURNS)]
    turns = np.array([from_Rt(R, symmetry.offset - R @ symmetry.offset) for R in rotations])
    return (turns[:, None] @ symmetry.discrete).reshape(-1, 4, 4)
