"""Perspective-n-point: the pose that puts known 3D points on their rays."""

import contextlib

import numpy as np
from scipy.spatial.transform import Rotation

from ..arrays import Array
from ..errors import PlantPoseError
from .transforms import from_Rt, nearest_rotation, rotation_about, transform


def initial_pose(points: Array, seen: Array, weights: Array) -> Array:
    """A first `T_camera_points` from points (N, 3) seen at (N, 2) on the plane z = 1.

    It assumes that they lie near the optical axis and are small against their distance.
    """
    weights = weights / weights.sum()
    centre, middle = weights @ points, weights @ seen
    root = np.sqrt(weights)[:, None]
    affine = np.linalg.lstsq((points - centre) * root, (seen - middle) * root, rcond=1e-3)[0].T
    R = nearest_rotation(np.vstack([affine, np.zeros(3)]))
    turned = (points - centre) @ R[:2].T
    scale = np.sqrt(
        np.sum((root * (seen - middle)) ** 2) / max(np.sum((root * turned) ** 2), 1e-18)
    )
    return from_Rt(R, np.append(middle, 1) / max(scale, 1e-6) - R @ centre)


def projection_jacobian(posed: Array) -> Array:
    """How the projections of points (N, 3) onto z = 1 follow the points: (N, 2, 3)."""
    jacobian = np.zeros((len(posed), 2, 3))
    jacobian[:, 0, 0] = jacobian[:, 1, 1] = 1
    jacobian[:, :, 2] = -posed[:, :2] / posed[:, 2:]
    return jacobian / posed[:, 2, None, None]


def pose_jacobian(rows: Array, posed: Array, T: Array) -> Array:
    """Rows (..., 3) over a posed point's motion, as rows (..., 6) over the `nudged` step."""
    return np.concatenate([np.cross(posed - T[:3, 3], rows), rows], axis=-1)


def perturb_pose(T: Array, step: Array) -> Array:
    """A pose turned about its own origin by `step[:3]` and moved by `step[3:]`, in camera axes."""
    return from_Rt(rotation_about(step[:3]) @ T[:3, :3], T[:3, 3] + step[3:6])


def solve_pnp(points: Array, seen: Array, start: Array) -> Array:
    """The least-squares `T_camera_points` near `start`, for points seen at (N, 2) on z = 1."""
    T = start
    for _ in range(30):
        posed = transform(T, points)
        J = pose_jacobian(projection_jacobian(posed), posed[:, None], T).reshape(-1, 6)
        step = np.linalg.lstsq(J, (seen - posed[:, :2] / posed[:, 2:]).ravel(), rcond=None)[0]
        T = perturb_pose(T, step * min(1, 0.3 * T[2, 3] / max(abs(step[5]), 1e-12)))
        if np.abs(step).max() < 1e-9:
            break
    return T


def pose_from_pairs(points: Array, seen: Array) -> tuple[Array, float]:
    """`T_camera_points` with no start given, and its root mean square miss on z = 1."""
    if len(points) < 4 or np.linalg.svd(points - points[0], compute_uv=False)[1] < 1e-3:
        raise PlantPoseError("Pick at least four pairs of points that are not on one line.")
    distance = points.std(axis=0).sum() / max(seen.std(axis=0).sum(), 1e-6)
    place, found = np.append(seen.mean(axis=0), 1) * distance, []
    for R in Rotation.create_group("O").as_matrix():
        with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            T = solve_pnp(points, seen, from_Rt(R, place - R @ points.mean(axis=0)))
            posed = transform(T, points)
            if posed[:, 2].min() > 0:
                found.append(
                    (T, float(np.sqrt(2 * np.mean((posed[:, :2] / posed[:, 2:] - seen) ** 2))))
                )
    if not found:
        raise PlantPoseError("No pose fits these pairs.")
    return min(found, key=lambda pair: pair[1])
