"""Whether a repainted fruit still fills its true outline.

Where it has drawn back, the picture's sharpest change lies inside the outline and not on it.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from .arrays import Array
from .cloud import unit

MAX_DRIFT = 0.12
_STEP = 0.5
_DEPTHS = np.arange(-2.5, 7, _STEP)
_NEIGHBOURS, _MAX_POINTS = 9, 300
_RETREAT_PX = 0.8


def drift(render: Array, repainted: Array, mask: Array) -> float:
    """The share of the clearly seen outline from which the fruit has drawn back."""
    points, normals = _outline(mask)
    if len(points) < 2 * _NEIGHBOURS:
        return 0.0
    places = points[:, None] + normals[:, None] * _DEPTHS[:, None]
    # Only as far as the fruit's middle, where the other side's edge would begin to show.
    room = ndimage.map_coordinates(
        ndimage.distance_transform_edt(mask), places.transpose(2, 0, 1), order=1
    )
    usable = (room > 0.55 * _DEPTHS)[:, 1:]
    keys = np.hstack([points, 6 * normals])
    around = KDTree(keys).query(keys, _NEIGHBOURS)[1]
    before, after = (_edges(picture, places, around) * usable for picture in (render, repainted))
    depths = _DEPTHS[1:] - _STEP / 2
    true, found = _peak(before, depths), _peak(after, depths)
    clear = np.abs(true) < 1.2
    weights = clear * np.minimum(before.max(axis=1), after.max(axis=1)).clip(0, 10)
    return float(weights @ (found - true > _RETREAT_PX) / max(weights.sum(), 1e-9))


def _outline(mask: Array) -> tuple[Array, Array]:
    """Points (row, column) on the outline, and normals that point inward."""
    soft = ndimage.gaussian_filter(mask.astype(np.float32), 1.5)
    pixels = np.argwhere(mask & ~ndimage.binary_erosion(mask))
    if len(pixels) > _MAX_POINTS:
        pixels = np.random.default_rng(0).choice(pixels, _MAX_POINTS, replace=False)
    slopes = np.column_stack([slope[tuple(pixels.T)] for slope in np.gradient(soft)])
    inside = (soft[tuple(pixels.T)] - 0.5) / np.linalg.norm(slopes, axis=1).clip(0.1)
    return pixels - unit(slopes) * inside.clip(0, 1)[:, None], unit(slopes)


def _edges(picture: Array, places: Array, around: Array) -> Array:
    """How fast the colour changes along each normal. Blemishes average out over the neighbours."""
    planes = np.moveaxis(picture, 2, 0)
    colours = np.stack(
        [
            ndimage.map_coordinates(plane, places.transpose(2, 0, 1), float, 1, "nearest")
            for plane in planes
        ],
        2,
    )
    return np.linalg.norm(np.diff(colours, axis=1)[around].mean(axis=1), axis=2)


def _peak(edges: Array, depths: Array) -> Array:
    weights = (edges - 0.75 * edges.max(axis=1, keepdims=True)).clip(0)
    weights *= np.abs(depths - depths[edges.argmax(axis=1), None]) < 1.6
    return weights @ depths / weights.sum(axis=1).clip(1e-9)
