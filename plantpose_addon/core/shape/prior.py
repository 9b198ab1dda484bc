"""A category's shapes as the solver sees them: a mean, and modes with a unit normal prior."""

import numpy as np

from ..arrays import Array
from .category import Category

_MODES = 90
# Real fruit have details that the category's smooth modes lack: this share of its length.
_DETAIL = 0.012


class ShapePrior:
    """`mean` (K, 3) and `modes` (M, K, 3) are free of pose, and the modes leave the size alone.
    The strongest mode is the last.

    One picture cannot tell size from distance, and a fit that may change it shrinks the fruit to
    make the other modes cheaper. `size_spread` is the relative spread that was taken out.
    """

    def __init__(self, category: Category, count: int = _MODES) -> None:
        space, variation = category.space, category.variation
        points, centred = space.lattice.count, space.vertices - space.vertices.mean(axis=0)
        detail = np.eye(3 * points).reshape(-1, points, 3) * _DETAIL * category.length
        # Weights that are even between ±1 have a variance of a third.
        modes = np.concatenate([variation.modes / np.sqrt(3), detail])
        growth, gauge = space.fit(centred), space.basis.T @ centred
        sizes = np.tensordot(modes, gauge, 2) / np.sum(growth * gauge)
        modes = space.without_pose(modes - sizes[:, None, None] * growth)
        moves = (space.basis[:: max(1, len(space.basis) // 600)] @ modes).reshape(len(modes), -1)
        strongest = np.linalg.eigh(moves @ moves.T)[1][:, -count:]
        self.mean = space.without_pose(variation.mean)
        self.modes = np.tensordot(strongest.T, modes, 1)
        self.size_spread = float(np.linalg.norm(sizes))

    def modes_at(self, basis: Array) -> Array:
        """How points with this basis (N, K) move with each mode: (N, 3, M)."""
        return np.tensordot(basis, self.modes.transpose(1, 2, 0), 1)
