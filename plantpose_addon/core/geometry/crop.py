"""Resampling a photo for a virtual camera that stands in the same place but looks elsewhere."""

import numpy as np
from PIL import Image

from ..arrays import Array
from .camera import Camera

# What the networks see where the photo ends.
GREY = (124, 116, 104)

# A network's crop is this much wider than the circle around the fruit's box.
MARGIN = 1.05

# Beyond this many photo pixels for each crop pixel, bilinear sampling alone would alias.
_MAX_MINIFICATION = 1.4
# The photo is then scaled down to this many pixels for each crop pixel.
_OVERSAMPLING = 1.2

_UNIT_SQUARE = np.array([[0, 0, 1], [1, 0, 1], [0, 1, 1], [1, 1, 1]])
# Pillow puts pixel centres on halves.
_TO_PILLOW_PIXELS = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])


def warp(image: Image.Image, camera: Camera, crop: Camera, R_camera_crop: Array) -> Array:
    """What the camera `crop` sees of an RGB image or a mask that `camera` took."""
    K_crop = _TO_PILLOW_PIXELS @ crop.K
    H_image_crop = _TO_PILLOW_PIXELS @ camera.K @ R_camera_crop @ np.linalg.inv(K_crop)
    minification = camera.fx / crop.fx
    if minification > _MAX_MINIFICATION:
        image, H_image_crop = _prefiltered(image, H_image_crop, crop, minification)
    coefficients = (H_image_crop / H_image_crop[2, 2]).ravel()[:8]
    warped = image.transform(
        size=crop.size,
        method=Image.Transform.PERSPECTIVE,
        data=coefficients.tolist(),
        resample=Image.Resampling.BILINEAR,
        fillcolor=GREY if image.mode == "RGB" else 0,
    )
    return np.asarray(warped)


def warp_points(depth: Array, camera: Camera, crop: Camera, R_camera_crop: Array) -> Array:
    """The point (S, S, 3) that each of the crop's pixels sees, in the crop camera's frame.

    `depth` (H, W) is the Z that `camera` measured. A pixel without a reading gets zeros.
    """
    crop_pixels = np.moveaxis(np.indices((crop.height, crop.width))[::-1], 0, -1)
    pixels = np.rint(camera.project(crop.rays(crop_pixels) @ R_camera_crop.T))
    clipped = pixels.clip(0, (camera.width - 1, camera.height - 1))
    is_in_image = (clipped == pixels).all(axis=2)
    columns, rows = np.moveaxis(clipped.astype(int), -1, 0)
    z = np.where(is_in_image, depth[rows, columns], 0)
    return (camera.rays(clipped) * z[..., None]) @ R_camera_crop


def _prefiltered(
    image: Image.Image, H_image_crop: Array, crop: Camera, minification: float
) -> tuple[Image.Image, Array]:
    """The part of the image that the crop sees, scaled down, and the homography into that part."""
    corners = (_UNIT_SQUARE * (crop.width, crop.height, 1)) @ H_image_crop.T
    is_in_front = (corners[:, 2] > 0).all()
    if not is_in_front:
        return image, H_image_crop
    corners = (corners[:, :2] / corners[:, 2:]).clip(0, image.size)
    low = corners.min(axis=0)
    high = corners.max(axis=0)
    size = np.ceil((high - low) / minification * _OVERSAMPLING).astype(int)
    if size.min() <= 0:
        return image, H_image_crop

    box = (*low.tolist(), *high.tolist())
    part = image.resize(tuple(size), Image.Resampling.BILINEAR, box=box, reducing_gap=2)
    scale_x, scale_y = size / (high - low)
    H_part_image = np.array(
        [[scale_x, 0, -scale_x * low[0]], [0, scale_y, -scale_y * low[1]], [0, 0, 1]]
    )
    return part, H_part_image @ H_image_crop
