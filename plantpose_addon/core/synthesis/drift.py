"""Whether a repainted fruit still fills its true outline.

If it has moved, its edges line up better with a shifted, turned or shrunk copy of the outline than
with the outline itself. Blemishes make edges too, but not along a whole copy.
"""

from itertools import product

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ..arrays import Array
from ..geometry.transforms import unit

MAX_DRIFT = 0.04
_STEP = 0.5
_DEPTHS = np.arange(-5, 7.1, _STEP)
_ON_OUTLINE = int(np.abs(_DEPTHS).argmin())
_NEIGHBOURS, _MAX_POINTS = 4, 300
# In pixels: two shifts, then a turn and a shrinking, each by how far it moves the fruit's ends.
_MOTIONS = np.array(
    list(product(range(-4, 5), range(-4, 5), (-7, -3.5, 0, 3.5, 7), (0, 2, 4.5, 7)))
)
_NOISE = 2.0


def drift(render: Array, repainted: Array, mask: Array) -> float:
    """How much sharper the best moved outline is than the true one, as a mean log ratio.

    `repainted` is the model's whole picture. It is 1 where the outline has faded away.
    """
    points, normals = _outline(mask)
    if len(points) < 4 * _NEIGHBOURS:
        return 0.0
    places = (
        points[:, None]
        + normals[:, None] * (np.append(_DEPTHS, _DEPTHS[-1] + _STEP) - _STEP / 2)[:, None]
    )
    keys = np.hstack([points, 6 * normals])
    around = KDTree(keys).query(keys, _NEIGHBOURS)[1]
    before, after = (_edges(picture, places, around) for picture in (render, repainted))
    if after.mean() > 0.1 * before.mean() and before.mean() < -0.3:
        return 1.0
    # Shading and shadows have edges of their own, which the render shows too.
    gains = ((after - before.clip(0) / 2) * (np.abs(_DEPTHS) > 0.7)).astype(np.float32)
    spokes = points - points.mean(axis=0)
    spokes /= np.abs(spokes).max()
    turning = normals[:, 0] * spokes[:, 1] - normals[:, 1] * spokes[:, 0]
    moves = _MOTIONS @ np.column_stack([normals, turning, -np.sum(normals * spokes, axis=1)]).T
    columns = (moves / _STEP + (_ON_OUTLINE + 0.5)).astype(int).clip(0, len(_DEPTHS) - 1)
    return float(gains.take(columns + np.arange(len(points)) * len(_DEPTHS)).mean(axis=1).max())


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
    """How fast the colour changes along each normal, as the log of its ratio to the outline's."""
    planes = np.moveaxis(picture, 2, 0)
    colours = np.stack(
        [
            ndimage.map_coordinates(plane, places.transpose(2, 0, 1), float, 1, "nearest")
            for plane in planes
        ],
        2,
    )
    edges = np.log(np.linalg.norm(np.diff(colours, axis=1)[around].mean(axis=1), axis=2) + _NOISE)
    return edges - edges[:, _ON_OUTLINE, None]
