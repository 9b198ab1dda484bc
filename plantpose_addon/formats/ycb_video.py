"""YCB-Video's `*-meta.mat` files, each of which describes one frame."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.geometry.camera import Camera
from ..core.geometry.transforms import from_Rt
from .files import reading

# The files do not hold the image size, which is the same throughout the dataset.
_WIDTH = 640
_HEIGHT = 480
_DEFAULT_DEPTH_UNITS_PER_METRE = 10000


class YcbMeta(NamedTuple):
    """The annotations of one frame.

    Attributes:
        camera: The intrinsics.
        depth_scale: Millimetres per unit of the depth image.
        poses: Each object's class index, and its `T_camera_object` (4, 4) in metres.
    """

    camera: Camera
    depth_scale: float
    poses: list[tuple[int, Array]]


def read_ycb_meta(path: Path) -> YcbMeta:
    """The camera, depth scale and poses in a `*-meta.mat` file."""
    from scipy.io import loadmat

    # SciPy lets any exception out of its parser.
    with reading(path, Exception):
        variables = loadmat(
            path, variable_names=("cls_indexes", "poses", "intrinsic_matrix", "factor_depth")
        )
        class_indices = variables["cls_indexes"].ravel()
        # The poses are stored as (3, 4, N), or as (3, 4) for a single object.
        matrices = np.atleast_3d(variables["poses"]).transpose(2, 0, 1)
        poses = [
            (int(class_index), from_Rt(Rt[:, :3], Rt[:, 3]))
            for class_index, Rt in zip(class_indices, matrices, strict=True)
        ]
        units_per_metre = variables.get("factor_depth", _DEFAULT_DEPTH_UNITS_PER_METRE)
        depth_scale = 1000 / float(np.ravel(units_per_metre)[0])
        camera = Camera.from_matrix(variables["intrinsic_matrix"], _WIDTH, _HEIGHT)
    return YcbMeta(camera, depth_scale, poses)
