"""The shapes that one base mesh can take under its lattice, and the Umeyama correction."""

from collections import deque
from functools import cached_property
from typing import TypeVar

import numpy as np

from ..arrays import Array
from ..geometry.transforms import from_Rt, invert, nearest_rotation, transform
from .lattice import Lattice, Size

AnyArray = TypeVar("AnyArray")

# Control points far from the mesh barely move it. This much pull keeps them where they were.
_RIDGE = 1e-5

# Building a shape space takes a second on a dense mesh, so the latest few are kept.
_latest = deque["ShapeSpace"](maxlen=4)
_KEPT_BYTES = 2**29


def deform(points: AnyArray, basis: AnyArray, offsets: AnyArray) -> AnyArray:
    """`P + B C` for NumPy arrays or torch tensors, with offsets (..., K, 3)."""
    return points + basis @ offsets  # type: ignore[operator]


class ShapeSpace:
    """A lattice bound to a base mesh's vertices. Offsets are always (K, 3), in metres.

    Only `deform` and `fit` touch the vertices. All else works on their moments, so the
    correction costs the same for any mesh.
    """

    def __init__(self, vertices: Array, lattice: Lattice) -> None:
        self.vertices = vertices
        self.lattice = lattice
        self.basis = lattice.basis(vertices)
        count = len(vertices)
        self._centre = vertices.mean(axis=0)
        centred = vertices - self._centre
        self._spread = centred.T @ centred / count
        self._basis_mean = self.basis.mean(axis=0)
        self._basis_points = self.basis.T @ centred / count
        self._gram = self.basis.T @ self.basis / count
        self._ridge = _RIDGE * np.trace(self._gram) / lattice.count

    def deform(self, offsets: Array) -> Array:
        return deform(self.vertices, self.basis, offsets)

    def folded(self, offsets: Array) -> Array:
        """Of a sample of the vertices, the indices of those where space is turned inside out."""
        indices, slopes = self._slopes
        return indices[np.linalg.det(np.eye(3) + slopes @ offsets) <= 0]

    @cached_property
    def _slopes(self) -> tuple[Array, Array]:
        indices = np.arange(0, len(self.vertices), -(-len(self.vertices) // 2000))
        slopes = [self.lattice.basis(self.vertices[indices], axis) for axis in range(3)]
        return indices, np.stack(slopes, axis=1)

    def fit(self, displacements: Array, stiffness: float = 1.0) -> Array:
        """The offsets that best give these vertex displacements (N, 3)."""
        normal = self._gram + stiffness * self._ridge * np.eye(self.lattice.count)
        return np.linalg.solve(normal, self.basis.T @ displacements / len(self.vertices))

    def refit(self, other: "ShapeSpace", offsets: Array) -> Array:
        """Offsets for the shape that `offsets` give the same mesh under another lattice."""
        return self.fit(other.basis @ offsets, stiffness=10)

    def mean_shift(self, offsets: Array) -> Array:
        return self._basis_mean @ offsets

    def hidden_pose(self, offsets: Array) -> Array:
        """Umeyama's `T_deformed_base`: the rigid motion that the offsets contain."""
        R = nearest_rotation(self._spread + offsets.T @ self._basis_points)
        return from_Rt(R, self._centre + self.mean_shift(offsets) - R @ self._centre)

    def correct(self, offsets: Array) -> Array:
        """Offsets for the same shape, with no rotation or translation left in them.

        The spline cannot represent a rotation, so moving the control points back is not enough.
        This fits the Umeyama-aligned shape under the six constraints that make it free of pose.
        """
        T = invert(self.hidden_pose(offsets))
        R = T[:3, :3]
        target = (
            (self._basis_points + self._gram @ offsets) @ R.T
            - self._basis_points
            + np.outer(self._basis_mean, transform(T, self._centre) - self._centre)
        )
        rest = self.lattice.rest_points()
        target += self._ridge * (transform(T, rest + offsets) - rest)
        return self.without_pose(self._inverse_normal @ target)

    def without_pose(self, offsets: Array) -> Array:
        """The nearest offsets (..., K, 3) that are free of pose. Linear, unlike `correct`."""
        constraints, remedy = self._pose_constraints
        flat = offsets.reshape(*offsets.shape[:-2], -1)
        return (flat - flat @ constraints.T @ remedy.T).reshape(offsets.shape)

    @cached_property
    def _inverse_normal(self) -> Array:
        return np.linalg.inv(self._gram + self._ridge * np.eye(self.lattice.count))

    @cached_property
    def _pose_constraints(self) -> tuple[Array, Array]:
        """Rows (6, 3K) for Σd = 0 and Σ(p - p̄)×d = 0, and the least change that meets them."""
        axes = np.eye(3)[:, None, :]
        shift = axes * self._basis_mean[:, None]
        turn = np.cross(axes, self._basis_points) / np.sqrt(np.trace(self._spread))
        rows = np.concatenate([shift, turn])
        constraints = rows.reshape(6, -1)
        pulled = (self._inverse_normal @ rows).reshape(6, -1).T
        return constraints, pulled @ np.linalg.inv(constraints @ pulled)


def space_of(vertices: Array, size: Size) -> ShapeSpace:
    """The shapes under a lattice of this size over the vertices' box."""
    for space in _latest:
        if space.lattice.size == size and np.array_equal(space.vertices, vertices):
            return space
    bounds = np.array([vertices.min(axis=0), vertices.max(axis=0)])
    _latest.append(space := ShapeSpace(vertices, Lattice(size, bounds)))
    while len(_latest) > 1 and sum(kept.basis.nbytes for kept in _latest) > _KEPT_BYTES:
        _latest.popleft()
    return space


def forget() -> None:
    _latest.clear()
