"""The uniform cubic B-spline, which lattices and smooth noise share."""

import numpy as np

from ..arrays import Array

# Row k holds the coefficients of t**k in the four basis functions.
_SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


def spline_weights(position: Array, count: int, slope: bool = False, wrap: bool = False) -> Array:
    """The weights (N, count) of a row of control points, at positions (N,) along it.

    Args:
        position: Where to evaluate the spline. Control point k lies at position k.
        count: The number of control points.
        slope: Give the weights' derivatives instead.
        wrap: Make the spline periodic. Otherwise the end points repeat beyond the ends.
    """
    cell = np.floor(position)
    t = position - cell
    one = np.ones_like(t)
    powers = [np.zeros_like(t), one, 2 * t, 3 * t * t] if slope else [one, t, t * t, t * t * t]
    weights = np.stack(powers, axis=1) @ _SPLINE

    # Each position has four control points. The weights of one that repeats add up.
    columns = cell.astype(int)[:, None] + np.arange(-1, 3)
    columns = columns % count if wrap else columns.clip(0, count - 1)
    flat_indices = np.arange(len(t))[:, None] * count + columns
    summed = np.bincount(flat_indices.ravel(), weights.ravel(), minlength=len(t) * count)
    return summed.reshape(-1, count)
