"""True poses, as other people's datasets store them."""

from pathlib import Path

import numpy as np

from ..core.arrays import Array
from ..core.camera import Camera
from ..core.errors import PlantPoseError
from ..core.rigid import compose
from .bop import PoseEntry
from .files import read_document, reading


def read_pose(path: Path, obj_id: int = 0, image: str = "") -> Array:
    """`T_camera_object` in metres, from YCB-Video's `*-meta.mat`, BOP's `scene_gt.json` or text.

    Text is a 4×4 matrix in metres. `obj_id` 0 means the only object. BOP needs the image's stem.
    """
    if path.suffix.lower() == ".mat":
        meta = _read_mat(path)
        pairs = zip(
            meta["cls_indexes"].ravel(),
            np.atleast_3d(meta["poses"]).transpose(2, 0, 1),
            strict=True,
        )
        poses = [(int(key), compose(pose[:, :3], pose[:, 3])) for key, pose in pairs]
    elif path.suffix.lower() == ".json":
        images = read_document(path, dict[int, list[PoseEntry]])
        if not image.isdecimal() or int(image) not in images:
            raise PlantPoseError(f"{path} has no poses for the image {image}.")
        poses = [(entry.obj_id, entry.matrix()) for entry in images[int(image)]]
    else:
        with reading(path):
            T = np.loadtxt(path, encoding="utf-8-sig").reshape(4, 4)
        if not np.allclose(T[:3, :3] @ T[:3, :3].T, np.eye(3), atol=1e-3) or T[3, :3].any():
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
    return Camera.from_matrix(_read_mat(path)["intrinsic_matrix"], 640, 480)


def _read_mat(path: Path) -> dict[str, Array]:
    from scipy.io import loadmat

    names = ("cls_indexes", "poses", "intrinsic_matrix")
    with reading(path, Exception):
        meta = loadmat(path, variable_names=names)
        return {name: meta[name] for name in names}
