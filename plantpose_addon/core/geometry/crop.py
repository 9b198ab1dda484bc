"""Resampling a photo for a camera that stands in the same place but looks elsewhere."""

import numpy as np
from PIL import Image

from ..arrays import Array
from .camera import Camera

# What the networks see where the photo ends.
GREY = (124, 116, 104)

# A network's crop is this much wider than the circle around the fruit's box.
MARGIN = 1.05

_CORNERS = np.array([[0, 0, 1], [1, 0, 1], [0, 1, 1], [1, 1, 1]])
_HALF_PIXEL = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])


def warp(image: Image.Image, camera: Camera, crop: Camera, R_camera_crop: Array) -> Array:
    """What `crop` sees of an RGB picture or a mask that `camera` took."""
    # Pillow puts pixel centres on halves.
    H = _HALF_PIXEL @ camera.K @ R_camera_crop @ np.linalg.inv(_HALF_PIXEL @ crop.K)
    shrink = camera.fx / crop.fx
    corners = (_CORNERS * (crop.width, crop.height, 1)) @ H.T
    if shrink > 1.4 and (corners[:, 2] > 0).all():
        # Sampling alone would alias, so the part in view is scaled down first.
        corners = (corners[:, :2] / corners[:, 2:]).clip(0, image.size)
        low, high = corners.min(axis=0), corners.max(axis=0)
        size = np.ceil((high - low) / shrink * 1.2).astype(int)
        if size.min() > 0:
            box = (*low.tolist(), *high.tolist())
            image = image.resize(tuple(size), Image.Resampling.BILINEAR, box, reducing_gap=2)
            sx, sy = size / (high - low)
            H = np.array([[sx, 0, -sx * low[0]], [0, sy, -sy * low[1]], [0, 0, 1]]) @ H
    warped = image.transform(
        (crop.width, crop.height),
        Image.Transform.PERSPECTIVE,
        (H / H[2, 2]).ravel()[:8].tolist(),
        Image.Resampling.BILINEAR,
        fillcolor=GREY if image.mode == "RGB" else 0,
    )
    return np.asarray(warped)


def warp_points(depth: Array, camera: Camera, crop: Camera, R_camera_crop: Array) -> Array:
    """The point (S, S, 3) that each of the crop's pixels sees, in its frame. Zeros for no depth."""
    rays = crop.rays(np.moveaxis(np.indices((crop.height, crop.width))[::-1], 0, -1))
    pixels = np.rint(camera.project(rays @ R_camera_crop.T))
    inside = pixels.clip(0, (camera.width - 1, camera.height - 1))
    columns, rows = np.moveaxis(inside.astype(int), -1, 0)
    z = np.where((inside == pixels).all(axis=2), depth[rows, columns], 0)
    return camera.rays(inside) * z[..., None] @ R_camera_crop
