"""Perspective-n-point: the pose that puts known 3D points on their rays.

Image points are in normalised coordinates, which lie on the plane z = 1.
"""

import numpy as np
from scipy.spatial.transform import Rotation

from ..arrays import Array
from ..errors import PlantPoseError
from .camera import normalised_coordinates
from .transforms import from_Rt, nearest_rotation, rotation_about, transform

_MAX_ITERATIONS = 30
_CONVERGED_STEP = 1e-9
# One step changes the depth by at most this share of it, so it cannot pass the camera.
_MAX_DEPTH_STEP = 0.3
# Points whose extent in some direction is under this share of the largest count as flat.
_FLATNESS = 1e-3
_MIN_PAIRS = 4
# Points count as collinear if their second singular value is under this, in metres.
_MIN_WIDTH = 1e-3


def initial_pose(points: Array, image_points: Array, weights: Array) -> Array:
    """A first `T_camera_points` from points (N, 3), their image points (N, 2) and weights (N,).

    It assumes weak perspective: the points lie near the optical axis, and their extent is small
    against their distance.
    """
    weights = weights / weights.sum()
    root_weights = np.sqrt(weights)[:, None]
    centre = weights @ points
    image_centre = weights @ image_points
    centred = points - centre
    weighted_image = (image_points - image_centre) * root_weights

    affine = np.linalg.lstsq(centred * root_weights, weighted_image, rcond=_FLATNESS)[0].T
    R = nearest_rotation(np.vstack([affine, np.zeros(3)]))
    weighted_model = root_weights * (centred @ R[:2].T)
    inverse_depth = np.sqrt(np.sum(weighted_image**2) / max(np.sum(weighted_model**2), 1e-18))
    centre_in_camera = np.append(image_centre, 1) / max(inverse_depth, 1e-6)
    return from_Rt(R, centre_in_camera - R @ centre)


def projection_jacobian(posed: Array) -> Array:
    """The Jacobian (N, 2, 3) of the image points by their points (N, 3) in the camera's frame."""
    jacobian = np.zeros((len(posed), 2, 3))
    jacobian[:, 0, 0] = 1
    jacobian[:, 1, 1] = 1
    jacobian[:, :, 2] = -normalised_coordinates(posed)
    return jacobian / posed[:, 2, None, None]


def perturb_pose(T: Array, step: Array) -> Array:
    """A pose rotated about its own origin by `step[:3]`, and moved by `step[3:6]`.

    The rotation vector and the translation are both in the camera's axes.
    """
    return from_Rt(rotation_about(step[:3]) @ T[:3, :3], T[:3, 3] + step[3:6])


def solve_pnp(points: Array, image_points: Array, start: Array) -> Array:
    """The least-squares `T_camera_points` for points (N, 3) and their image points (N, 2).

    Gauss-Newton finds the local minimum near the pose `start`.
    """
    T = start
    for _ in range(_MAX_ITERATIONS):
        posed = transform(T, points)
        residuals = image_points - normalised_coordinates(posed)
        step = np.linalg.lstsq(_pose_jacobian(posed, T), residuals.ravel(), rcond=None)[0]
        depth_step = max(abs(step[5]), 1e-12)
        T = perturb_pose(T, step * min(1, _MAX_DEPTH_STEP * T[2, 3] / depth_step))
        if np.abs(step).max() < _CONVERGED_STEP:
            break
    return T


def pose_from_pairs(points: Array, image_points: Array) -> tuple[Array, float]:
    """`T_camera_points` for points (N, 3) and their image points (N, 2), with no start given.

    It starts from each of a cube's 24 rotations. It also returns the root mean square
    reprojection error, in normalised coordinates.
    """
    if len(points) < _MIN_PAIRS or _are_collinear(points):
        raise PlantPoseError("Pick at least four pairs of points that are not on one line.")
    distance = points.std(axis=0).sum() / max(image_points.std(axis=0).sum(), 1e-6)
    centre_in_camera = np.append(image_points.mean(axis=0), 1) * distance

    solutions = []
    for R in Rotation.create_group("O").as_matrix():
        start = from_Rt(R, centre_in_camera - R @ points.mean(axis=0))
        with np.errstate(all="ignore"):
            try:
                T = solve_pnp(points, image_points, start)
            except np.linalg.LinAlgError:
                continue
            posed = transform(T, points)
            if posed[:, 2].min() > 0:
                residuals = normalised_coordinates(posed) - image_points
                solutions.append((T, float(np.sqrt(2 * np.mean(residuals**2)))))
    if not solutions:
        raise PlantPoseError("No pose fits these pairs.")
    return min(solutions, key=lambda solution: solution[1])


def _pose_jacobian(posed: Array, T: Array) -> Array:
    """The Jacobian (2N, 6) of the image points of `posed` (N, 3) by the step of `perturb_pose`."""
    by_translation = projection_jacobian(posed)
    by_rotation = np.cross(posed[:, None] - T[:3, 3], by_translation)
    return np.concatenate([by_rotation, by_translation], axis=-1).reshape(-1, 6)


def _are_collinear(points: Array) -> bool:
    singular_values = np.linalg.svd(points - points[0], compute_uv=False)
    return bool(singular_values[1] < _MIN_WIDTH)
