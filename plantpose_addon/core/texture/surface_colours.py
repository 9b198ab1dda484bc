"""The colours of a scan, as points on its surface, and the colour space in which they compare."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array
from ..geometry.transforms import transform

_GAMMA = 2.2
# From linear sRGB to CIE XYZ, with each row divided by that of the white point D65.
_XYZ_FROM_RGB = np.array(
    [[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]]
)
_LAB_FROM_CUBE_ROOTS = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]])
_LAB_BLACK = np.array([16, 0, 0])
# CIELAB is linear below this, and it is taken to be constant there.
_DARKEST = 0.004


@dataclass(frozen=True, eq=False)
class SurfaceColours:
    """Points (N, 3) that are spread evenly over a surface, and its sRGB bytes (N, 3) at each."""

    points: Array
    colours: Array

    def moved(self, T: Array) -> "SurfaceColours":
        """The same colours under a transform (4, 4)."""
        return SurfaceColours(transform(T, self.points), self.colours)

    def at(self, points: Array) -> Array:
        """The colours (..., 3) that lie nearest to points (..., 3)."""
        return self.colours[KDTree(self.points).query(points)[1]]


def lab(colours: Array) -> Array:
    """sRGB colours (..., 3) from 0 to 255 in CIELAB, where distances are those that eyes see."""
    xyz = linear_light(np.asarray(colours)) @ _XYZ_FROM_RGB.T
    return np.cbrt(xyz.clip(_DARKEST)) @ _LAB_FROM_CUBE_ROOTS.T - _LAB_BLACK


def linear_light(colours: Array) -> Array:
    """Colours in sRGB from 0 to 255, in linear light from 0 to 1."""
    return (colours / 255) ** _GAMMA


def srgb_bytes(linear: Array) -> Array:
    """Colours in linear light, from 0 to 1, as sRGB from 0 to 255."""
    return 255 * linear.clip(0, 1) ** (1 / _GAMMA)
