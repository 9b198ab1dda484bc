"""Whether a repainted fruit still fills its true silhouette.

If it has moved, its edges line up better with a shifted, rotated or shrunk copy of the silhouette
than with the silhouette itself. Blemishes make edges too, but not along a whole copy.

Lengths are in pixels, and points are (row, column).
"""

from itertools import product

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ..arrays import Array
from ..geometry.transforms import unit

MAX_DRIFT = 0.04

_MASK_BLUR_SIGMA = 1.5
_MIN_MASK_GRADIENT = 0.1
_MAX_POINTS = 300
# Each point's colour changes are averaged with its neighbours', found by position and by normal.
_NEIGHBOURS = 4
_NORMAL_WEIGHT = 6
_MIN_POINTS = 4 * _NEIGHBOURS

# Edges are measured at these offsets from the silhouette, along its inward normals.
_OFFSET_STEP = 0.5
_OFFSETS = np.arange(-5, 7.1, _OFFSET_STEP)
_ZERO_OFFSET_INDEX = int(np.abs(_OFFSETS).argmin())
# An edge this near to the silhouette is the silhouette's own.
_EDGE_TOLERANCE = 0.7
# Colour changes of fewer levels than this are noise.
_NOISE_FLOOR = 2.0

# The silhouette is distinct in the render if the mean log ratio of other edges to it is below
# this. It has faded if the repainting keeps less than this fraction of that contrast.
_DISTINCT_LOG_RATIO = -0.3
_FADED_FRACTION = 0.1

# The moved copies (M, 4). Rotation and shrinkage are given by how far they move the fruit's ends.
_SHIFTS = range(-4, 5)
_ROTATIONS = (-7, -3.5, 0, 3.5, 7)
_SHRINKAGES = (0, 2, 4.5, 7)
_MOTIONS = np.array(list(product(_SHIFTS, _SHIFTS, _ROTATIONS, _SHRINKAGES)))


def drift(render: Array, repainted: Array, mask: Array) -> float:
    """How much sharper the best moved silhouette is than the true one, as a mean log ratio.

    It is 1 if the silhouette has faded away, and 0 if it is too short to judge.

    Args:
        render: The crop before repainting, as sRGB bytes (S, S, 3).
        repainted: The model's whole output (S, S, 3), outside the mask too.
        mask: The fruit's true visible mask (S, S).
    """
    points, normals = _silhouette(mask)
    if len(points) < _MIN_POINTS:
        return 0.0
    # Colours are read half a step to either side of each offset.
    sample_offsets = np.append(_OFFSETS, _OFFSETS[-1] + _OFFSET_STEP) - _OFFSET_STEP / 2
    sample_points = points[:, None] + normals[:, None] * sample_offsets[:, None]
    features = np.hstack([points, _NORMAL_WEIGHT * normals])
    _, neighbours = KDTree(features).query(features, k=_NEIGHBOURS)
    before = _edge_profiles(render, sample_points, neighbours)
    after = _edge_profiles(repainted, sample_points, neighbours)

    was_distinct = before.mean() < _DISTINCT_LOG_RATIO
    if was_distinct and after.mean() > _FADED_FRACTION * before.mean():
        return 1.0

    # Shading and shadows have edges of their own, which the render shows too.
    gains = (after - before.clip(min=0) / 2).astype(np.float32)
    gains[:, np.abs(_OFFSETS) <= _EDGE_TOLERANCE] = 0
    row_starts = np.arange(len(points)) * len(_OFFSETS)
    gains_by_motion = gains.take(row_starts + _moved_offset_indices(points, normals))
    return float(gains_by_motion.mean(axis=1).max())


def _silhouette(mask: Array) -> tuple[Array, Array]:
    """Sub-pixel points (N, 2) on the mask's boundary, and their inward normals (N, 2)."""
    pixels = np.argwhere(mask & ~ndimage.binary_erosion(mask))
    if len(pixels) > _MAX_POINTS:
        pixels = np.random.default_rng(0).choice(pixels, _MAX_POINTS, replace=False)
    rows, columns = pixels.T

    blurred = ndimage.gaussian_filter(mask.astype(np.float32), sigma=_MASK_BLUR_SIGMA)
    gradients = np.column_stack([gradient[rows, columns] for gradient in np.gradient(blurred)])
    normals = unit(gradients)
    # The boundary is where the blurred mask passes one half.
    slopes = np.linalg.norm(gradients, axis=1).clip(min=_MIN_MASK_GRADIENT)
    distances_inside = (blurred[rows, columns] - 0.5) / slopes
    return pixels - normals * distances_inside.clip(0, 1)[:, None], normals


def _edge_profiles(image: Array, sample_points: Array, neighbours: Array) -> Array:
    """The edge strength (N, D) at each offset of each point, as a log ratio to that at offset 0.

    `sample_points` is (N, D + 1, 2), and `neighbours` (N, K) are indices of the points.
    """
    coordinates = sample_points.transpose(2, 0, 1)
    channels = [
        ndimage.map_coordinates(channel, coordinates, output=float, order=1, mode="nearest")
        for channel in np.moveaxis(image, 2, 0)
    ]
    colour_changes = np.diff(np.stack(channels, axis=2), axis=1)
    smoothed = colour_changes[neighbours].mean(axis=1)
    log_strengths = np.log(np.linalg.norm(smoothed, axis=2) + _NOISE_FLOOR)
    return log_strengths - log_strengths[:, _ZERO_OFFSET_INDEX, None]


def _moved_offset_indices(points: Array, normals: Array) -> Array:
    """The index (M, N) into `_OFFSETS` at which each moved copy crosses each point's normal."""
    radii = points - points.mean(axis=0)
    radii /= np.abs(radii).max()
    per_rotation = normals[:, 0] * radii[:, 1] - normals[:, 1] * radii[:, 0]
    per_shrinkage = -np.sum(normals * radii, axis=1)
    offsets = _MOTIONS @ np.column_stack([normals, per_rotation, per_shrinkage]).T
    # Adding a half makes the truncation round to the nearest.
    indices = (offsets / _OFFSET_STEP + (_ZERO_OFFSET_INDEX + 0.5)).astype(int)
    return indices.clip(0, len(_OFFSETS) - 1)
