"""Rigid transforms as 4×4 matrices. `T_a_b` maps points of frame b into frame a."""

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array

# Blender's cameras look down -Z with Y up; OpenCV's look down +Z with Y down.
T_OPENCV_BLENDER = np.diag([1.0, -1.0, -1.0, 1.0])


def from_Rt(R: ArrayLike | None = None, t: ArrayLike = 0.0) -> Array:
    T = np.eye(4)
    if R is not None:
        T[:3, :3] = R
    T[:3, 3] = t
    return T


def invert(T: Array) -> Array:
    return from_Rt(T[:3, :3].T, -T[:3, :3].T @ T[:3, 3])


def transform(T: Array, points: Array) -> Array:
    """Map points (..., 3)."""
    return points @ T[:3, :3].T + T[:3, 3]


def is_rigid(T: Array) -> bool:
    """To within the rounding of a text file."""
    R = T[:3, :3]
    turns = (
        np.isfinite(T).all() and np.abs(R @ R.T - np.eye(3)).max() < 0.02 and np.linalg.det(R) > 0
    )
    return bool(turns and not T[3, :3].any())


def nearest_rotation(M: Array) -> Array:
    """The rotation closest to a 3×3 matrix; never a reflection."""
    U, _, Vt = np.linalg.svd(M)
    return U @ np.diag([1.0, 1.0, np.sign(np.linalg.det(U @ Vt))]) @ Vt


def umeyama(source: Array, target: Array) -> Array:
    """The least-squares `T_target_source` between paired points (N, 3), with scale fixed at 1."""
    source_mean, target_mean = source.mean(axis=0), target.mean(axis=0)
    R = nearest_rotation((target - target_mean).T @ (source - source_mean))
    return from_Rt(R, target_mean - R @ source_mean)


def rotation_angle(T: Array) -> float:
    """The rotation angle of a transform or a rotation matrix, accurate near zero too."""
    R = T[:3, :3]
    sine = np.linalg.norm(R - R.T) / np.sqrt(8)
    return float(np.arctan2(sine, (np.trace(R) - 1) / 2))


def rotation_about(vector: ArrayLike) -> Array:
    """The rotation about a vector by its length."""
    turn = float(np.linalg.norm(np.asarray(vector)))
    S = np.cross(np.eye(3), np.asarray(vector, dtype=float))
    return np.eye(3) + np.sinc(turn / np.pi) * S + np.sinc(turn / (2 * np.pi)) ** 2 / 2 * S @ S


def rotation_between(a: Array, b: Array) -> Array:
    """The smallest rotation that turns direction a into direction b, which must not oppose it."""
    axis = np.cross(a, b)
    sine = np.linalg.norm(axis)
    return rotation_about(axis * np.arctan2(sine, a @ b) / max(float(sine), 1e-300))


def random_rotation(rng: np.random.Generator) -> Array:
    """Uniform over all rotations."""
    return nearest_rotation(rng.normal(size=(3, 3)))


def principal_axes(points: Array) -> Array:
    """A rotation whose rows are the points' axes, the longest first."""
    axes = np.linalg.eigh(np.cov(points.T))[1].T[::-1].copy()
    # An eigenvector's sign is arbitrary and differs between LAPACK builds.
    axes *= np.sign(axes[np.arange(3), np.abs(axes).argmax(axis=1)])[:, None]
    axes[2] = np.cross(axes[0], axes[1])
    return axes


def direction(azimuth: float, elevation: float) -> Array:
    """A unit vector, with Z up."""
    return np.append(
        np.cos(elevation) * np.array([np.cos(azimuth), np.sin(azimuth)]), np.sin(elevation)
    )


def unit(vectors: Array) -> Array:
    return vectors / np.sqrt(np.einsum("...d,...d->...", vectors, vectors)).clip(1e-30)[..., None]
