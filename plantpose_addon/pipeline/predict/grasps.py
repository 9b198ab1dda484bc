"""Grasps on a photo's fruit, among its neighbours and its depth, and their export for MoveIt."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from ...core.arrays import Array
from ...core.estimation.estimate import Estimate
from ...core.geometry.planes import find_table
from ...core.geometry.pointcloud import estimate_normals, sample_surface
from ...core.geometry.raster import depth_image
from ...core.geometry.transforms import from_Rt
from ...formats.files import FORMAT_VERSION, json_bytes
from ...formats.imaging.photos import Photo
from ...picking.grasps import APPROACH, Grasp, rank_grasps
from ...picking.gripper import BRUISING, FLANGE_TO_TOOL, Gripper

_FRAME = "camera_optical_frame"
_OWN, _TRAIL = 0.005, 0.02


def surroundings(fruit: Estimate, photo: Photo) -> Array:
    """The depth's points (N, 3) that are not the fruit's own."""
    if photo.depth is None:
        return np.zeros((0, 3))
    mesh, camera, depth = fruit.mesh(), photo.camera, photo.depth
    drawn = depth_image(mesh, camera)
    rim = 3 + 2 * round(_OWN * camera.fx / fruit.T_camera_fruit[2, 3])
    farthest = ndimage.maximum_filter(np.where(np.isfinite(drawn), drawn, 0), rim)
    # Flying pixels trail behind the outline. What lies before it may be a punnet's wall.
    unsure = camera.cloud(depth * (depth < farthest))
    surface = KDTree(sample_surface(mesh, 4000, np.random.default_rng(0)).points)
    apart = np.isinf(surface.query(unsure, distance_upper_bound=_OWN)[0])
    return np.vstack([unsure[apart], camera.cloud(depth * (depth > farthest + _TRAIL))])


def grasps_of(
    found: Sequence[Estimate], photo: Photo, gripper: Gripper | None = None
) -> list[list[Grasp]]:
    """Each fruit's grasps in the camera's frame. The table is looked for in the depth around it."""
    rng, ranked = np.random.default_rng(0), []
    samples = [sample_surface(fruit.mesh(), 600, rng).points for fruit in found]
    for index, fruit in enumerate(found):
        cloud = surroundings(fruit, photo)
        cloud = cloud[np.linalg.norm(cloud - fruit.T_camera_fruit[:3, 3], axis=1) < 0.25]
        table = None
        if len(cloud) > 500:
            table = find_table(
                estimate_normals(np.vstack([rng.choice(cloud, 2000), samples[index]]))
            )
        obstacles = np.concatenate([cloud, *samples[:index], *samples[index + 1 :]])
        hand = gripper or Gripper.fitting(float(fruit.shape().extent.min()))
        ranked.append(rank_grasps(fruit, hand, table, obstacles))
    return ranked


def grasps_json(found: Sequence[Estimate], photo: Photo) -> bytes:
    fruit = [
        [_message(grasp, f"fruit_{k}", rank) for rank, grasp in enumerate(grasps)]
        for k, grasps in enumerate(grasps_of(found, photo))
    ]
    return json_bytes({"format_version": FORMAT_VERSION, "fruit": fruit})


def _message(grasp: Grasp, fruit: str, rank: int) -> dict[str, Any]:
    """The fields of `moveit_msgs/Grasp`. Its pose is the flange's, not the fingertips'."""
    T = grasp.T @ from_Rt(t=(0, 0, -FLANGE_TO_TOOL))
    header = {"frame_id": _FRAME}

    def named(values: Array) -> dict[str, float]:
        return dict(zip("xyzw", values.tolist(), strict=False))

    def posture(gap: float) -> dict[str, Any]:
        return {
            "joint_names": ["left_finger_joint", "right_finger_joint"],
            "points": [{"positions": [gap / 2] * 2}],
        }

    def along(sign: int) -> dict[str, Any]:
        direction = {"header": header, "vector": named(sign * T[:3, 2])}
        return {"direction": direction, "desired_distance": APPROACH, "min_distance": APPROACH / 2}

    orientation = named(Rotation.from_matrix(T[:3, :3]).as_quat())
    return {
        "id": f"{fruit}_grasp_{rank}",
        "pre_grasp_posture": posture(grasp.opening),
        "grasp_posture": posture(grasp.width),
        "grasp_pose": {
            "header": header,
            "pose": {"position": named(T[:3, 3]), "orientation": orientation},
        },
        "grasp_quality": grasp.quality,
        "pre_grasp_approach": along(1),
        "post_grasp_retreat": along(-1),
        "post_place_retreat": along(-1),
        "max_contact_force": BRUISING,
        "allowed_touch_objects": [fruit],
    }
