"""The geometry of the paper's method: what its three heads mean, and the way back to the photo.

The network cannot know its crop's focal length, so it predicts for a canonical camera, in whose
image the crop spans -1 to 1. Its lengths are in units of the category's length.
"""

import numpy as np

from ..arrays import Array
from ..geometry.camera import Camera
from ..geometry.pnp import solve_pnp
from ..geometry.transforms import from_Rt, transform
from ..shape.category import Category
from .estimate import Estimate

# The canonical camera's focal length, and a fruit's typical distance from it.
FOCAL = 6.0
DISTANCE = 3.3
# The lattice head gives its offsets in this share of the category's length.
OFFSET_UNIT = 0.1

KEYPOINTS = 128


def keypoints(category: Category) -> Array:
    """The indices of the vertices that the projection loss and PnP use."""
    return np.random.default_rng(0).permutation(len(category.mesh.vertices))[:KEYPOINTS]


def decode(
    category: Category, crop: Camera, R: Array, translation: Array, offsets: Array
) -> Estimate:
    """The fruit in the crop camera's frame, from the heads' outputs (3, 3), (3,) and (K, 3).

    It projects the keypoints with the canonical camera. PnP then finds the pose in which the
    crop's real camera sees them at the same pixels.
    """
    offsets = offsets * OFFSET_UNIT * category.length
    points = category.space.deform(offsets)[keypoints(category)]
    t = translation * category.length
    in_canonical = transform(from_Rt(R, t), points)

    focal_ratio = FOCAL * crop.width / 2 / crop.fx
    image_points = focal_ratio * in_canonical[:, :2] / in_canonical[:, 2:]
    start = from_Rt(R, t * (1, 1, 1 / focal_ratio))
    return Estimate(category, solve_pnp(points, image_points, start), offsets)
