"""The Gaussian shape prior that the pose solver and non-rigid ICP fit under."""

import numpy as np

from ..arrays import Array
from .category import Category
from .shape_space import ShapeSpace

_DEFAULT_MODE_COUNT = 90
# Real fruit have details that the category's smooth modes lack. So each control point also moves
# on its own, with a standard deviation of this fraction of the fruit's length.
_DETAIL_SIGMA = 0.012
# The principal components are found on about this many of the vertices.
_PCA_VERTICES = 600


class ShapePrior:
    """A category's shapes as a mean and M modes, whose weights are unit normal.

    The modes do not change the size. One image cannot tell size from distance, and a fit that may
    change the size shrinks the fruit to make the other modes cheaper.

    Attributes:
        mean: Offsets (K, 3) in metres, free of pose.
        modes: Offsets (M, K, 3) in metres, free of pose. The strongest mode is the last.
        size_spread: The standard deviation of the relative size, which the modes leave out.
    """

    def __init__(self, category: Category, count: int = _DEFAULT_MODE_COUNT) -> None:
        space = category.space
        variation = category.variation
        point_count = space.lattice.count
        unit_offsets = np.eye(3 * point_count).reshape(-1, point_count, 3)
        detail = unit_offsets * _DETAIL_SIGMA * category.length
        # The variation's weights are uniform between ±1, which has a variance of a third.
        modes = np.concatenate([variation.modes / np.sqrt(3), detail])

        modes, size_changes = _split_off_size(space, modes)
        self.mean = space.without_pose(variation.mean)
        self.modes = _principal_modes(space, space.without_pose(modes), count)
        self.size_sigma = float(np.linalg.norm(size_changes))

    def modes_at(self, basis: Array) -> Array:
        """Each mode's displacement (N, 3, M) of the points that have this basis (N, K)."""
        return np.tensordot(basis, self.modes.transpose(1, 2, 0), axes=1)


def _split_off_size(space: ShapeSpace, modes: Array) -> tuple[Array, Array]:
    """The modes (M, K, 3) at a constant size, and the relative change of size (M,) in each."""
    centred = space.vertices - space.vertices.mean(axis=0)
    # The offsets that scale the mesh uniformly, and how any offsets change its second moment.
    growth = space.fit(centred)
    size_gradient = space.basis.T @ centred
    size_changes = np.tensordot(modes, size_gradient, axes=2) / np.sum(growth * size_gradient)
    return modes - size_changes[:, None, None] * growth, size_changes


def _principal_modes(space: ShapeSpace, modes: Array, count: int) -> Array:
    """The `count` combinations of the modes that move the vertices most, in ascending order."""
    stride = max(1, len(space.basis) // _PCA_VERTICES)
    displacements = (space.basis[::stride] @ modes).reshape(len(modes), -1)
    _, eigenvectors = np.linalg.eigh(displacements @ displacements.T)
    return np.tensordot(eigenvectors[:, -count:].T, modes, axes=1)
