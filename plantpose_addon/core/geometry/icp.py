"""Rigid ICP from many starts at once."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from ..arrays import Array
from .pointcloud import PointCloud, point_to_disc

# A neighbour may be this share farther than the nearest one, which makes the search quicker.
_SEARCH_TOLERANCE = 0.5
# Levenberg damping, as a share of the Hessian's trace.
_DAMPING = 1e-3


def multistart_icp(
    source: Array, target: PointCloud, starts: Array, kernel_scales: Array, disc_radius: float
) -> tuple[Array, Array]:
    """Refines several poses by point-to-disc ICP with a Geman-McClure kernel.

    Args:
        source: The points (N, 3), or (H, N, 3) to give each start its own.
        target: The surface to move them onto.
        starts: The initial poses `T_target_source` (H, 4, 4).
        reaches: The kernel's scale in each iteration. Pairs that are farther apart fade out.
        spacing: The radius of the disc that each of the target's points stands for.

    Returns:
        The poses (H, 4, 4), and each point's distance (H, N) before the last step.
    """
    tree = KDTree(target.points)
    poses = starts.copy()
    for kernel_scale in kernel_scales:
        moved = source @ poses[:, :3, :3].transpose(0, 2, 1) + poses[:, None, :3, 3]
        queries = moved.reshape(-1, 3)
        _, indices = tree.query(queries, eps=_SEARCH_TOLERANCE)
        nearest = target[indices]
        residuals = point_to_disc(nearest.points - queries, nearest.normals, disc_radius)
        distances = np.linalg.norm(residuals, axis=1).reshape(moved.shape[:2])
        directions = residuals.reshape(moved.shape) / distances.clip(1e-12)[..., None]

        centres = moved.mean(axis=1, keepdims=True)
        R, t = _gauss_newton_step(moved - centres, directions, distances, kernel_scale)
        poses[:, :3, 3] -= centres[:, 0]
        poses[:, :3] = R @ poses[:, :3]
        poses[:, :3, 3] += centres[:, 0] + t
    return poses, distances


def distinct_poses(poses: Array, apart: Callable[[Array, Array], bool], count: int) -> list[int]:
    """The indices of the first `count` poses (H, 4, 4) that are `apart` from all kept before."""
    kept: list[int] = []
    for index, T in enumerate(poses):
        if len(kept) < count and all(apart(T, poses[other]) for other in kept):
            kept.append(index)
    return kept


def _gauss_newton_step(
    centred: Array, directions: Array, distances: Array, kernel_scale: float
) -> tuple[Array, Array]:
    """The rotations (H, 3, 3) about the origin and the translations (H, 3) of one iteration.

    Each of the points (H, N, 3) should move by its distance (H, N) along its direction (H, N, 3).
    """
    # Dividing by the radius lets one damping serve both rotation and translation.
    radius = np.sqrt(np.mean(centred**2)) + 1e-12
    J = np.concatenate([np.cross(centred / radius, directions), directions], axis=2)
    inverse_weights = (1 + (distances[..., None] / kernel_scale) ** 2) ** 2
    JtW = (J / inverse_weights).transpose(0, 2, 1)
    hessian = JtW @ J
    damping = _DAMPING * np.trace(hessian, axis1=1, axis2=2)[:, None, None] + 1e-9
    step = np.linalg.solve(hessian + damping * np.eye(6), JtW @ distances[..., None])[..., 0]
    return Rotation.from_rotvec(step[:, :3] / radius).as_matrix(), step[:, 3:]
