"""The shapes that one base mesh can take under its lattice, and the Umeyama correction."""

import math
from collections import deque
from functools import cached_property
from typing import TypeVar

import numpy as np

from ..arrays import Array
from ..geometry.transforms import from_Rt, invert, nearest_rotation, transform
from .lattice import Lattice, LatticeSize, format_size

AnyArray = TypeVar("AnyArray")

# Control points far from the mesh barely move it. This much regularisation keeps them in place.
_RIDGE = 1e-5
_REFIT_STIFFNESS = 10
_MAX_FOLD_SAMPLES = 2000

# Building a shape space takes a second on a dense mesh, so the latest few are cached.
_cache: deque["ShapeSpace"] = deque(maxlen=4)
_MAX_CACHE_BYTES = 2**29


def deform(points: AnyArray, basis: AnyArray, offsets: AnyArray) -> AnyArray:
    """`P + B C` for NumPy arrays or torch tensors, with offsets (..., K, 3)."""
    return points + basis @ offsets  # type: ignore[operator]


class ShapeSpace:
    """A lattice bound to a base mesh's vertices. Offsets are always (K, 3), in metres.

    The pose correction uses only the vertices' moments, so it costs the same for any mesh.

    Attributes:
        vertices: The base mesh's vertices (N, 3), in metres in the fruit's frame.
        lattice: The lattice, with K control points.
        basis: The weight (N, K) of each control point at each vertex.
    """

    def __init__(self, vertices: Array, lattice: Lattice) -> None:
        self.vertices = vertices
        self.lattice = lattice
        self.basis = lattice.basis(vertices)

        count = len(vertices)
        self._centroid = vertices.mean(axis=0)
        centred = vertices - self._centroid
        self._covariance = centred.T @ centred / count
        self._basis_mean = self.basis.mean(axis=0)
        self._cross_covariance = self.basis.T @ centred / count
        self._gram = self.basis.T @ self.basis / count
        self._ridge = _RIDGE * np.trace(self._gram) / lattice.count

    def __repr__(self) -> str:
        size = format_size(self.lattice.size)
        return f"<ShapeSpace of {len(self.vertices):,} vertices in a {size} lattice>"

    def deform(self, offsets: Array) -> Array:
        """The vertices (N, 3) under these offsets."""
        return deform(self.vertices, self.basis, offsets)

    def folded_vertices(self, offsets: Array) -> Array:
        """The indices of the vertices at which the deformation turns space inside out.

        On a dense mesh, only a regular sample of the vertices is tested.
        """
        indices, basis_gradients = self._fold_samples
        jacobians = np.eye(3) + basis_gradients @ offsets
        return indices[np.linalg.det(jacobians) <= 0]

    def fit(self, displacements: Array, stiffness: float = 1.0) -> Array:
        """The offsets that give these vertex displacements (N, 3), by regularised least squares.

        A higher `stiffness` gives smaller, smoother offsets that fit less closely.
        """
        normal = self._gram + stiffness * self._ridge * np.eye(self.lattice.count)
        return np.linalg.solve(normal, self.basis.T @ displacements / len(self.vertices))

    def refit(self, other: "ShapeSpace", offsets: Array) -> Array:
        """The offsets in this space for the shape that `offsets` give in another of its mesh."""
        return self.fit(other.basis @ offsets, stiffness=_REFIT_STIFFNESS)

    def mean_shift(self, offsets: Array) -> Array:
        """The displacement (3,) of the vertices' centroid."""
        return self._basis_mean @ offsets

    def rigid_motion(self, offsets: Array) -> Array:
        """The rigid motion that the offsets contain: Umeyama's `T_deformed_base` (4, 4)."""
        R = nearest_rotation(self._covariance + offsets.T @ self._cross_covariance)
        return from_Rt(R, self._centroid + self.mean_shift(offsets) - R @ self._centroid)

    def correct(self, offsets: Array) -> Array:
        """Offsets for the same shape, with no rotation or translation left in them.

        The spline cannot represent a rotation, so moving the control points back is not enough.
        This fits the Umeyama-aligned shape under the six constraints that make it free of pose.
        """
        T_base_deformed = invert(self.rigid_motion(offsets))
        R = T_base_deformed[:3, :3]

        # The right-hand side of `fit` for the aligned shape, from the moments alone.
        rotated_moments = (self._cross_covariance + self._gram @ offsets) @ R.T
        centroid_shift = transform(T_base_deformed, self._centroid) - self._centroid
        right_side = (
            rotated_moments - self._cross_covariance + np.outer(self._basis_mean, centroid_shift)
        )

        # The ridge draws each control point to its own aligned position.
        rest = self.lattice.rest_points()
        right_side += self._ridge * (transform(T_base_deformed, rest + offsets) - rest)
        return self.without_pose(self._inverse_normal @ right_side)

    def without_pose(self, offsets: Array) -> Array:
        """The nearest offsets (..., K, 3) that are free of pose. Unlike `correct`, it is linear."""
        constraints, pseudoinverse = self._pose_constraints
        flat = offsets.reshape(*offsets.shape[:-2], -1)
        violations = flat @ constraints.T
        return (flat - violations @ pseudoinverse.T).reshape(offsets.shape)

    @cached_property
    def _fold_samples(self) -> tuple[Array, Array]:
        """The indices (S,) of some vertices, and the basis's gradient (S, 3, K) at them."""
        stride = math.ceil(len(self.vertices) / _MAX_FOLD_SAMPLES)
        indices = np.arange(0, len(self.vertices), stride)
        points = self.vertices[indices]
        derivatives = [self.lattice.basis(points, slope_axis=axis) for axis in range(3)]
        return indices, np.stack(derivatives, axis=1)

    @cached_property
    def _inverse_normal(self) -> Array:
        return np.linalg.inv(self._gram + self._ridge * np.eye(self.lattice.count))

    @cached_property
    def _pose_constraints(self) -> tuple[Array, Array]:
        """The constraints (6, 3K) on pose-free offsets, and their pseudoinverse (3K, 6).

        They are Σd = 0 and Σ(p - p̄)×d = 0, for vertices p and their displacements d. The
        pseudoinverse is weighted so that it meets them with the least change to the mesh.
        """
        axes = np.eye(3)[:, None, :]
        translation_rows = axes * self._basis_mean[:, None]
        rms_radius = np.sqrt(np.trace(self._covariance))
        rotation_rows = np.cross(axes, self._cross_covariance) / rms_radius
        rows = np.concatenate([translation_rows, rotation_rows])
        constraints = rows.reshape(6, -1)
        weighted = (self._inverse_normal @ rows).reshape(6, -1).T
        return constraints, weighted @ np.linalg.inv(constraints @ weighted)


def cached_shape_space(vertices: Array, size: LatticeSize) -> ShapeSpace:
    """The shape space of vertices (N, 3) in a lattice over their bounding box. It is cached."""
    for space in _cache:
        if space.lattice.size == size and np.array_equal(space.vertices, vertices):
            return space
    bounds = np.array([vertices.min(axis=0), vertices.max(axis=0)])
    space = ShapeSpace(vertices, Lattice(size, bounds))
    _cache.append(space)
    while len(_cache) > 1 and sum(cached.basis.nbytes for cached in _cache) > _MAX_CACHE_BYTES:
        _cache.popleft()
    return space


def clear_cache() -> None:
    """Empty the cache of `space_of`."""
    _cache.clear()
