"""The cubic B-spline lattice, equal to Blender's Lattice modifier.

A deformation is linear in the control points' offsets: `P' = P + B C`.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..errors import PlantPoseError

Size = tuple[int, int, int]

MAX_POINTS = 1000

# Row k holds the coefficients of t**k in the four basis functions.
_SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


def spline_weights(position: Array, count: int, slope: bool = False, wrap: bool = False) -> Array:
    """Weights (N, count) of control points 0, 1, … at positions (N,), or their derivatives.

    Control points past the ends repeat the end point or, with `wrap`, start over.
    """
    cell = np.floor(position)
    t = position - cell
    one = np.ones_like(t)
    powers = [0 * one, one, 2 * t, 3 * t * t] if slope else [one, t, t * t, t * t * t]
    four = np.stack(powers, axis=1) @ _SPLINE
    columns = cell.astype(int)[:, None] + np.arange(-1, 3)
    columns = columns % count if wrap else columns.clip(0, count - 1)
    flat = np.arange(len(t))[:, None] * count + columns
    return np.bincount(flat.ravel(), four.ravel(), len(t) * count).reshape(-1, count)


@dataclass(frozen=True, eq=False)
class Lattice:
    """Control points on a regular grid over the box `bounds` (2, 3), numbered with x fastest."""

    size: Size
    bounds: Array

    def __post_init__(self) -> None:
        if min(self.size) < 2 or max(self.size) > 64 or self.count > MAX_POINTS:
            raise PlantPoseError(
                f"A lattice needs 2 to 64 points along each axis and at most {MAX_POINTS} in all, "
                f"not {'×'.join(map(str, self.size))}."
            )
        if not (self.spacing > 0).all():
            raise PlantPoseError("The mesh is flat, so no lattice fits around it.")

    @property
    def count(self) -> int:
        return self.size[0] * self.size[1] * self.size[2]

    @property
    def spacing(self) -> Array:
        return (self.bounds[1] - self.bounds[0]) / (np.array(self.size) - 1)

    def rest_points(self) -> Array:
        """The undeformed control points, (K, 3)."""
        steps = np.indices(self.size[::-1]).reshape(3, -1).T[:, ::-1]
        return self.bounds[0] + steps * self.spacing

    def basis(self, points: Array, slope_axis: int | None = None) -> Array:
        """`B` (N, K) for points (N, 3), or its derivative along one axis."""
        positions = (points - self.bounds[0]) / self.spacing
        x, y, z = (
            spline_weights(positions[:, axis], self.size[axis], axis == slope_axis)
            for axis in range(3)
        )
        if slope_axis is not None:
            x = x / self.spacing[slope_axis]
        return (z[:, :, None, None] * (y[:, :, None] * x[:, None])[:, None]).reshape(len(x), -1)

    def least_stretch(self, offsets: Array) -> float:
        """The smallest factor by which any direction is scaled along itself, anywhere in the box.

        While it is positive, no two points of the box can meet, so the mesh cannot fold. It is
        sampled four times in each cell along each axis.
        """
        grid = offsets.reshape(*self.size[::-1], 3)
        gradient = []
        for slope_axis in range(3):
            x, y, z = (
                spline_weights(np.linspace(0, count - 1, 4 * count - 3), count, axis == slope_axis)
                for axis, count in enumerate(self.size)
            )
            slopes = np.einsum("ck,bj,ai,kjid->cbad", z, y, x, grid, optimize=True)
            gradient.append(slopes.reshape(-1, 3) / self.spacing[slope_axis])
        G = np.stack(gradient, axis=1)
        return float(1 + np.linalg.eigvalsh(G + G.transpose(0, 2, 1)).min() / 2)
