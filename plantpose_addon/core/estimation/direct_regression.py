"""The geometry of the paper's method: what its three heads mean, and the way back to the photo."""

import numpy as np

from ..arrays import Array
from ..geometry.camera import Camera
from ..geometry.pnp import solve_pnp
from ..geometry.transforms import from_Rt, transform
from ..shape.category import Category
from .estimate import Estimate

# The network cannot know its crop's focal length, so it works in a frame where the crop spans
# -1 to 1 at this focal length, and lengths are in units of the category's length.
FOCAL = 6.0
DISTANCE = 3.3
OFFSET_UNIT = 0.1

KEYPOINTS = 128


def keypoints(category: Category) -> Array:
    """The vertices that the projection loss and PnP use."""
    return np.random.default_rng(0).permutation(len(category.mesh.vertices))[:KEYPOINTS]


def decode(
    category: Category, crop: Camera, R: Array, translation: Array, offsets: Array
) -> Estimate:
    """The heads' outputs as a fruit in the crop camera's frame: reproject, then PnP."""
    offsets = offsets * OFFSET_UNIT * category.length
    points = category.space.deform(offsets)[keypoints(category)]
    t = translation * category.length
    posed = transform(from_Rt(R, t), points)
    zoom = FOCAL * crop.width / 2 / crop.fx
    start = from_Rt(R, t * (1, 1, 1 / zoom))
    return Estimate(category, solve_pnp(points, zoom * posed[:, :2] / posed[:, 2:], start), offsets)
