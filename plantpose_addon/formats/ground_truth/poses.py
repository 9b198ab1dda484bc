"""Ground-truth poses of objects and cameras, as other people's datasets store them."""

from pathlib import Path

import numpy as np

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.transforms import from_Rt, invert, is_rigid
from ..bop import CameraEntry, PoseEntry
from ..files import read_document, reading
from ..ycb_video import read_ycb_meta

_ANY_OBJECT = 0


def read_pose(path: Path, obj_id: int = _ANY_OBJECT, image: str = "") -> Array:
    """One object's `T_camera_object` (4, 4), in metres.

    Args:
        path: YCB-Video's `*-meta.mat`, BOP's `scene_gt.json`, or a 4×4 matrix in metres as text.
        obj_id: The object's id. 0 stands for the only object in the image.
        image: The stem of the image's file, which BOP's file needs.
    """
    suffix = path.suffix.lower()
    if suffix == ".mat":
        poses = read_ycb_meta(path).poses
    elif suffix == ".json":
        poses = _read_bop_poses(path, image)
    else:
        return _read_matrix(path)

    matching = [T for object_id, T in poses if obj_id in (_ANY_OBJECT, object_id)]
    if len(matching) != 1:
        object_ids = [object_id for object_id, _ in poses]
        raise PlantPoseError(f"{path} has the objects {object_ids}. Give the ID of one.")
    return matching[0]


def read_views(path: Path) -> dict[str, Array]:
    """Each photo's `T_world_camera` (4, 4) in metres, by the photo's name.

    The file is BOP's `scene_camera.json`, or JSON that maps names to 4×4 matrices in metres.
    """
    entries = read_document(path, dict[str, list[list[float]] | CameraEntry])
    views = {}
    for key, entry in entries.items():
        with reading(f"{key} in {path}", TypeError):
            if isinstance(entry, CameraEntry):
                # BOP's keys are image ids, and its files are named with six digits.
                name = key.zfill(6)
                R_camera_world = np.array(entry.cam_R_w2c, dtype=float).reshape(3, 3)
                t_mm = np.array(entry.cam_t_w2c, dtype=float)
                T_world_camera = invert(from_Rt(R_camera_world, t_mm / 1000))
            else:
                name = key
                T_world_camera = np.reshape(entry, (4, 4))
            if not is_rigid(T_world_camera):
                raise ValueError("it is not a rigid pose with its translation in the last column.")
        views[name] = T_world_camera
    return views


def _read_bop_poses(path: Path, image: str) -> list[tuple[int, Array]]:
    entries = read_document(path, dict[int, list[PoseEntry]])
    if not image.isdecimal() or int(image) not in entries:
        raise PlantPoseError(f"{path} has no poses for the image {image}.")
    return [(entry.obj_id, entry.matrix()) for entry in entries[int(image)]]


def _read_matrix(path: Path) -> Array:
    with reading(path):
        T = np.loadtxt(path, encoding="utf-8-sig").reshape(4, 4)
    if not is_rigid(T):
        raise PlantPoseError(
            f"{path} is not a rigid 4×4 pose with its translation in the last column."
        )
    return T
