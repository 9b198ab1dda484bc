"""The cubic B-spline lattice, a free-form deformation equal to Blender's Lattice modifier.

The deformation is linear: `P' = P + B C`, for points P (N, 3), their basis B (N, K), and the
offsets C (K, 3) of the control points.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..errors import PlantPoseError
from ..geometry.spline import spline_weights

# The number of control points along X, Y and Z.
LatticeSize = tuple[int, int, int]

MAX_POINTS = 1000

_MIN_POINTS_PER_AXIS = 2
# Blender's own limit.
_MAX_POINTS_PER_AXIS = 64
_STRETCH_SAMPLES_PER_CELL = 4


def format_size(size: LatticeSize) -> str:
    """A lattice's size as text, such as `8×3×3`."""
    return "×".join(str(count) for count in size)


@dataclass(frozen=True, eq=False)
class Lattice:
    """A regular grid of K control points, numbered with x fastest.

    `bounds` (2, 3) are the low and the high corner of the box that it spans.
    """

    size: LatticeSize
    bounds: Array

    def __post_init__(self) -> None:
        too_few = min(self.size) < _MIN_POINTS_PER_AXIS
        too_many = max(self.size) > _MAX_POINTS_PER_AXIS or self.count > MAX_POINTS
        if too_few or too_many:
            raise PlantPoseError(
                f"A lattice needs {_MIN_POINTS_PER_AXIS} to {_MAX_POINTS_PER_AXIS} points along "
                f"each axis and at most {MAX_POINTS} in all, not {format_size(self.size)}."
            )
        if not (self.spacing > 0).all():
            raise PlantPoseError("The mesh is flat, so no lattice fits around it.")

    def __repr__(self) -> str:
        return f"<Lattice {format_size(self.size)}>"

    @property
    def count(self) -> int:
        """The number of control points, K."""
        return self.size[0] * self.size[1] * self.size[2]

    @property
    def spacing(self) -> Array:
        """The distance (3,) between neighbouring control points along each axis."""
        return (self.bounds[1] - self.bounds[0]) / (np.array(self.size) - 1)

    def rest_points(self) -> Array:
        """The undeformed control points, (K, 3)."""
        zyx_indices = np.indices(self.size[::-1]).reshape(3, -1).T
        return self.bounds[0] + zyx_indices[:, ::-1] * self.spacing

    def basis(self, points: Array, slope_axis: int | None = None) -> Array:
        """The basis `B` (N, K) at points (N, 3), or its derivative along `slope_axis`."""
        positions = (points - self.bounds[0]) / self.spacing
        x, y, z = (
            spline_weights(positions[:, axis], self.size[axis], slope=axis == slope_axis)
            for axis in range(3)
        )
        if slope_axis is not None:
            # The basis is a product, so any one factor can carry the change of units.
            x = x / self.spacing[slope_axis]
        yx = y[:, :, None] * x[:, None]
        zyx = z[:, :, None, None] * yx[:, None]
        return zyx.reshape(len(points), -1)

    def min_stretch(self, offsets: Array) -> float:
        """The smallest factor by which offsets (K, 3) scale any direction along itself.

        While it is positive, no two points of the box can meet, so the mesh cannot fold. It is
        sampled on a fine grid over the whole box.
        """
        grid = offsets.reshape(*self.size[::-1], 3)
        positions = [
            np.linspace(0, count - 1, _STRETCH_SAMPLES_PER_CELL * (count - 1) + 1)
            for count in self.size
        ]
        derivatives = []
        for slope_axis in range(3):
            x, y, z = (
                spline_weights(positions[axis], self.size[axis], slope=axis == slope_axis)
                for axis in range(3)
            )
            per_cell = np.einsum("ck,bj,ai,kjid->cbad", z, y, x, grid, optimize=True)
            derivatives.append(per_cell.reshape(-1, 3) / self.spacing[slope_axis])
        gradients = np.stack(derivatives, axis=1)
        min_strain = np.linalg.eigvalsh(gradients + gradients.transpose(0, 2, 1)).min() / 2
        return float(1 + min_strain)
