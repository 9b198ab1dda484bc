"""Rigid ICP from many starts at once."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from ..arrays import Array
from .pointcloud import PointCloud, point_to_disc


def multistart_icp(
    source: Array, target: PointCloud, starts: Array, reaches: Array, spacing: float
) -> tuple[Array, Array]:
    """Each of the poses `T_target_source` (H, 4, 4) after a round of ICP for each of `reaches`.

    `source` is (N, 3), or (H, N, 3) with points for each start. Pairs farther apart than a round's
    reach fade out. It also returns each point's last distance (H, N).
    """
    tree, T = KDTree(target.points), starts.copy()
    for reach in reaches:
        moved = source @ T[:, :3, :3].transpose(0, 2, 1) + T[:, None, :3, 3]
        nearest = target[tree.query(moved.reshape(-1, 3), eps=0.5)[1]]
        gaps = point_to_disc(nearest.points - moved.reshape(-1, 3), nearest.normals, spacing)
        distances = np.linalg.norm(gaps, axis=1).reshape(moved.shape[:2])
        rows = gaps.reshape(moved.shape) / distances.clip(1e-12)[..., None]
        centre = moved.mean(axis=1, keepdims=True)
        radius = np.sqrt(np.mean((moved - centre) ** 2)) + 1e-12
        J = np.concatenate([np.cross((moved - centre) / radius, rows), rows], axis=2)
        weighed = (J / (1 + (distances[..., None] / reach) ** 2) ** 2).transpose(0, 2, 1)
        normal = weighed @ J
        damping = 1e-3 * np.trace(normal, axis1=1, axis2=2)[:, None, None] + 1e-9
        step = np.linalg.solve(normal + damping * np.eye(6), weighed @ distances[..., None])[..., 0]
        R = Rotation.from_rotvec(step[:, :3] / radius).as_matrix()
        T[:, :3, 3] -= centre[:, 0]
        T[:, :3] = R @ T[:, :3]
        T[:, :3, 3] += centre[:, 0] + step[:, 3:]
    return T, distances


def distinct_poses(poses: Array, apart: Callable[[Array, Array], bool], count: int) -> list[int]:
    """The indices of the first `count` poses that are `apart` from all kept before them."""
    kept: list[int] = []
    for index, T in enumerate(poses):
        if len(kept) < count and all(apart(T, poses[other]) for other in kept):
            kept.append(index)
    return kept
