"""What a category's symmetries mean for its labels and errors."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array
from ..geometry.transforms import from_Rt, invert, rotation_about, rotation_angle, transform
from .category import Category

# BOP's step around a continuous symmetry, in radians.
_STEP = 0.01


@dataclass(frozen=True, eq=False)
class Symmetry:
    """The motions that leave a model as it is: `discrete` (D, 4, 4), and any turn about `axis`."""

    discrete: Array = field(default_factory=lambda: np.eye(4)[None])
    axis: Array | None = None
    offset: Array = field(default_factory=lambda: np.zeros(3))

    @classmethod
    def of(cls, category: Category) -> "Symmetry":
        return cls(axis=category.axis if category.traits.symmetry == "axial" else None)

    @cached_property
    def steps(self) -> Array:
        """All of them, with the continuous turn in steps. The identity comes first."""
        count = 1 if self.axis is None else int(np.ceil(np.pi / _STEP))
        spins = np.array([self._spin(2 * np.pi * k / count) for k in range(count)])
        return (spins[:, None] @ self.discrete).reshape(-1, 4, 4)

    def nearest(self, T: Array) -> Array:
        """The one whose rotation is most like that of `T`."""
        options = list(self.discrete)
        if self.axis is not None:
            axis = self.axis / np.linalg.norm(self.axis)
            for index, S in enumerate(options):
                M = T[:3, :3] @ S[:3, :3].T
                sine = axis @ (M - M.T)[[2, 0, 1], [1, 2, 0]]
                options[index] = self._spin(np.arctan2(sine, np.trace(M) - axis @ M @ axis)) @ S
        return max(options, key=lambda S: np.sum(S[:3, :3] * T[:3, :3]))

    def _spin(self, turn: float) -> Array:
        if self.axis is None:
            return np.eye(4)
        R = rotation_about(turn * self.axis / np.linalg.norm(self.axis))
        return from_Rt(R, self.offset - R @ self.offset)


def mirror_axis(category: Category) -> int | None:
    """An axis across the fruit along which its base mesh is its own mirror image, if any."""
    along = int(category.axis.argmax())
    if category.traits.symmetry == "axial":
        return (along + 2) % 3
    vertices = category.mesh.vertices
    for axis in ((along + 2) % 3, (along + 1) % 3):
        gaps = KDTree(vertices).query(vertices * (1 - 2 * np.eye(3)[axis]))[0]
        if gaps.max() < 0.005 * category.length:
            return axis
    return None


def facing_rotation(category: Category, T_camera_fruit: Array) -> Array:
    """`T_fruit_facing`. An axial fruit has no front, so its front is defined to face the camera."""
    if category.traits.symmetry != "axial":
        return np.eye(4)
    along, eye = int(category.axis.argmax()), invert(T_camera_fruit)[:3, 3]
    azimuth = np.arctan2(eye[(along + 2) % 3], eye[(along + 1) % 3])
    return from_Rt(rotation_about(category.axis * azimuth))


def rotated_offsets(category: Category, offsets: Array, T_fruit_facing: Array) -> Array:
    """Offsets that give the same shape in the turned frame."""
    if category.traits.symmetry != "axial":
        return offsets
    space = category.space
    moves = space.lattice.basis(transform(T_fruit_facing, space.vertices)) @ offsets
    return space.fit(moves @ T_fruit_facing[:3, :3], stiffness=100)


def end_for_end(category: Category) -> Array:
    """The half turn that swaps the fruit's ends and best keeps its shape."""
    vertices = category.mesh.vertices
    tree = KDTree(vertices)
    turns = [from_Rt(rotation_about(np.pi * np.roll(category.axis, shift))) for shift in (1, 2)]
    for T in turns:
        T[:3, 3] = vertices.mean(axis=0) - transform(T, vertices).mean(axis=0)
    return min(turns, key=lambda T: tree.query(transform(T, vertices[::7]))[0].mean())


def rotation_error(category: Category, T_a: Array, T_b: Array) -> float:
    """The angle between two poses. An axial fruit's turn about its axis does not count."""
    if category.traits.symmetry != "axial":
        return rotation_angle(invert(T_a) @ T_b)
    a, b = T_a[:3, :3] @ category.axis, T_b[:3, :3] @ category.axis
    return float(np.arctan2(np.linalg.norm(np.cross(a, b)), a @ b))
