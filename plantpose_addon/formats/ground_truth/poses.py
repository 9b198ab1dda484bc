"""True poses, as other people's datasets store them."""

from pathlib import Path

import numpy as np

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.camera import Camera
from ...core.geometry.transforms import from_Rt, invert, is_rigid
from ..bop import CameraEntry, PoseEntry
from ..files import read_document, reading


def read_pose(path: Path, obj_id: int = 0, image: str = "") -> Array:
    """`T_camera_object` in metres, from YCB-Video's `*-meta.mat`, BOP's `scene_gt.json` or text.

    Text is a 4×4 matrix in metres. `obj_id` 0 means the only object. BOP needs the image's stem.
    """
    if path.suffix.lower() == ".mat":
        poses = read_ycb_meta(path)[2]
    elif path.suffix.lower() == ".json":
        images = read_document(path, dict[int, list[PoseEntry]])
        if not image.isdecimal() or int(image) not in images:
            raise PlantPoseError(f"{path} has no poses for the image {image}.")
        poses = [(entry.obj_id, entry.matrix()) for entry in images[int(image)]]
    else:
        with reading(path):
            T = np.loadtxt(path, encoding="utf-8-sig").reshape(4, 4)
        if not is_rigid(T):
            raise PlantPoseError(
                f"{path} is not a rigid 4×4 pose with its translation in the last column."
            )
        return T
    chosen = [T for key, T in poses if obj_id in (0, key)]
    if len(chosen) != 1:
        raise PlantPoseError(
            f"{path} has the objects {[key for key, _ in poses]}. Give the ID of one."
        )
    return chosen[0]


def read_ycb_camera(path: Path) -> Camera:
    return read_ycb_meta(path)[0]


def read_ycb_meta(path: Path) -> tuple[Camera, float, list[tuple[int, Array]]]:
    """A frame's camera, its millimetres per unit of depth, and each object's number and pose."""
    from scipy.io import loadmat

    with reading(path, Exception):
        meta = loadmat(
            path, variable_names=("cls_indexes", "poses", "intrinsic_matrix", "factor_depth")
        )
        pairs = zip(
            meta["cls_indexes"].ravel(),
            np.atleast_3d(meta["poses"]).transpose(2, 0, 1),
            strict=True,
        )
        poses = [(int(key), from_Rt(pose[:, :3], pose[:, 3])) for key, pose in pairs]
        depth_scale = 1000 / float(np.ravel(meta.get("factor_depth", 10000))[0])
        return Camera.from_matrix(meta["intrinsic_matrix"], 640, 480), depth_scale, poses


def read_views(path: Path) -> dict[str, Array]:
    """`T_world_camera` by photo name, from 4×4 matrices in metres or BOP's `scene_camera.json`."""
    views = {}
    for name, entry in read_document(path, dict[str, list[list[float]] | CameraEntry]).items():
        with reading(f"{name} in {path}", TypeError):
            if isinstance(entry, CameraEntry):
                R, t_mm = np.array(entry.cam_R_w2c, float), np.array(entry.cam_t_w2c, float)
                name, T = name.zfill(6), invert(from_Rt(R.reshape(3, 3), t_mm / 1000))
            else:
                T = np.reshape(entry, (4, 4))
            if not is_rigid(T):
                raise ValueError("it is not a rigid pose with its translation in the last column.")
        views[name] = T
    return views
