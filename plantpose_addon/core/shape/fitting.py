"""The unknowns that all fits share: a pose, a scale along each axis, and the modes' weights."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..geometry.pnp import perturb_pose

PINNED = 1e-5


@dataclass(frozen=True, eq=False)
class FitState:
    """A point lies at `T @ (scale * (rest + modes @ weights))`."""

    T: Array
    scale: Array
    weights: Array

    def jacobian(self, rows: Array, local: Array, modes: Array) -> Array:
        """Rows (N, R, 3) over the motion of points, as rows (N R, 9 + M) over a `stepped` change.

        `local` (N, 3) are those points before `T`, and `modes` (N, 3, M) is how they move.
        """
        R = self.T[:3, :3]
        inward = rows @ R
        parts = [
            np.cross((local @ R.T)[:, None], rows),
            rows,
            inward * local[:, None],
            (inward * self.scale) @ modes,
        ]
        return np.concatenate(parts, axis=2).reshape(-1, 9 + modes.shape[2])

    def stepped(self, change: Array) -> "FitState":
        return FitState(
            perturb_pose(self.T, change),
            self.scale * np.exp(change[6:9]),
            self.weights + change[9:],
        )

    def rescaled_along_ray(self, factor: float) -> "FitState":
        """Scaled about the origin of the frame that `T` maps into."""
        T = self.T.copy()
        T[:3, 3] *= factor
        return FitState(T, self.scale * factor, self.weights)


@dataclass(frozen=True)
class PriorSigmas:
    """The prior's spreads: of the log size, of each axis against it, and of the weights."""

    size: float = PINNED
    axes: float = PINNED
    modes: float = 1.0

    def solve(self, state: FitState, J: Array, residuals: Array) -> tuple[Array, Array, float]:
        """One Gauss-Newton change, its normal matrix, and what the state costs under the prior."""
        prior = np.diag(
            np.concatenate([np.full(9, 1e-3), np.full(len(state.weights), self.modes**-2)])
        )
        prior[6:9, 6:9] = (np.eye(3) - 1 / 3) / self.axes**2 + 1 / (3 * self.size) ** 2
        values = np.concatenate([np.zeros(6), np.log(state.scale), state.weights])
        normal, pull = J.T @ J + prior, prior @ values
        change = np.linalg.solve(normal, J.T @ residuals - pull)
        # At most half a radian, and a fifth of the size.
        change /= max(1, 2 * np.linalg.norm(change[:3]), 5 * np.abs(change[6:9]).max())
        return change, normal, float(values @ pull)
