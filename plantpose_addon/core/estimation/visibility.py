"""What a photo shows of each fruit: its visible mask, and that mask's share of the whole fruit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from ..arrays import Array
from ..geometry.camera import MIN_SIDE, Camera, aim
from ..geometry.crop import MARGIN, warp
from ..geometry.raster import NEAR, depth_image
from ..geometry.transforms import from_Rt
from .dense_prediction import DensePrediction
from .detection import box_iou, sigmoid
from .estimate import Estimate
from .mask import Mask

# Among leaves the network is unsure of a fruit's rim, and a mask that is cut at even odds is too
# small. This cuts it at about a third, which hardly moves a sure outline.
_LOGIT_OFFSET = 0.6
# Meshes are rendered in crops of this side, so that a large photo costs no more than a small one.
_RENDER_SIDE = 256
# Far enough outside the mask's own pixels to hold all that interpolation can add to it.
_WINDOW_MARGIN_PX = 1
_BOX_CORNERS = ((0, 0), (0, -1), (-1, 0), (-1, -1))

# A box is near the frame's edge within this share of its longer side.
_EDGE_REACH = 0.1
# A fit near the edge is of a whole fruit if this much of it shows, and it fills its detection.
_WHOLE_SHARE = 0.9
_WHOLE_IOU = 0.5


def with_predicted_mask(
    estimate: Estimate,
    prediction: DensePrediction,
    *,
    crop: Camera,
    R_camera_crop: Array,
    camera: Camera,
) -> Estimate:
    """The estimate with the visibility that a network's masks for a crop of the photo give."""
    amodal_logits = prediction.amodal_logits + _LOGIT_OFFSET
    probabilities = sigmoid(np.minimum(prediction.masks[0] + _LOGIT_OFFSET, amodal_logits))
    return _with_mask(estimate, probabilities, amodal_logits > 0, crop, R_camera_crop, camera)


def with_rendered_masks(estimates: Sequence[Estimate], camera: Camera) -> list[Estimate]:
    """One photo's estimates. Those without a mask get that of their rendered mesh.

    Only the frame and the other estimates hide such a fruit, since nothing else is known.
    """
    if all(estimate.mask is not None for estimate in estimates):
        return list(estimates)
    meshes = [estimate.mesh() for estimate in estimates]
    boxes = np.array([camera.box(mesh.vertices) for mesh in meshes])
    overlaps = box_iou(boxes, boxes) > 0
    np.fill_diagonal(overlaps, False)

    masked = []
    for index, estimate in enumerate(estimates):
        if estimate.mask is not None:
            masked.append(estimate)
            continue
        crop, R_camera_crop = aim(camera, boxes[index], _RENDER_SIDE, MARGIN)
        T_crop_camera = from_Rt(R_camera_crop.T)
        depth = depth_image(meshes[index].moved(T_crop_camera), crop)
        amodal = np.isfinite(depth)
        visible = amodal.copy()
        for other in np.flatnonzero(overlaps[index]):
            visible &= depth <= depth_image(meshes[other].moved(T_crop_camera), crop)
        masked.append(_with_mask(estimate, visible, amodal, crop, R_camera_crop, camera))
    return masked


def is_cut_off(estimate: Estimate, camera: Camera, detected_box: Array | None = None) -> bool:
    """Whether the frame's edge cuts a fruit, which may have been found from a detected box."""
    box = camera.box(estimate.mesh().vertices)
    if _gap_to_edge(box, camera) < 0:
        return True
    if detected_box is None:
        detected_box = box
    if min(_gap_to_edge(box, camera), _gap_to_edge(detected_box, camera)) > _EDGE_REACH:
        return False
    # The fit may have shrunk away from the edge, onto the end that shows.
    if box_iou(box[None], detected_box[None]) < _WHOLE_IOU:
        return True
    if estimate.visible_box is not None and _gap_to_edge(estimate.visible_box, camera) <= 0:
        return True
    return estimate.visible_share is not None and estimate.visible_share < _WHOLE_SHARE


def regrown_from_tip(estimate: Estimate, camera: Camera, ratio: float) -> Estimate:
    """A fruit that was fitted to its own tip, moved to where that tip really is.

    The tip's true distance is `ratio` times the estimate's. The fruit keeps its size, and its end
    that is farthest from the frame's edge keeps its pixel, so the rest reaches out of the frame.
    """
    vertices = estimate.mesh().vertices
    pixels = camera.project(vertices)
    gaps = np.hstack([pixels, np.subtract(camera.size, pixels)])
    nearest_edge = gaps.min(axis=0).argmin()
    inner_end = vertices[gaps[:, nearest_edge].argmax()]
    T_move = from_Rt(t=(ratio - 1) * inner_end)
    T_flipped = estimate.T_camera_flipped
    return replace(
        estimate,
        T_camera_fruit=T_move @ estimate.T_camera_fruit,
        T_camera_flipped=None if T_flipped is None else T_move @ T_flipped,
    )


def _gap_to_edge(box: Array, camera: Camera) -> float:
    """How far a box lies inside the frame, as a share of its longer side."""
    gaps = np.concatenate([box[:2] + 0.5, np.subtract(camera.size, 0.5) - box[2:]])
    return float(gaps.min() / (box[2:] - box[:2]).max())


def _with_mask(
    estimate: Estimate,
    probabilities: Array,
    amodal: Array,
    crop: Camera,
    R_camera_crop: Array,
    camera: Camera,
) -> Estimate:
    """The estimate with its visibility, from how surely each crop pixel (S, S) shows the fruit."""
    empty = Mask.from_window(np.zeros((0, 0), bool), x=0, y=0, photo_size=camera.size)
    is_visible = probabilities > 0.5
    area = np.count_nonzero(is_visible)
    if not area:
        return replace(estimate, mask=empty, visible_share=0.0)

    pixels = _pixels_in_frame(_box_corners(is_visible), crop, R_camera_crop, camera)
    if len(pixels) < len(_BOX_CORNERS):
        pixels = _pixels_in_frame(np.argwhere(is_visible)[:, ::-1], crop, R_camera_crop, camera)
        area = len(pixels)
    if not area:
        return replace(estimate, mask=empty, visible_share=0.0)

    # Away from the optical axis, a crop's pixel covers more of the photo.
    crop_pixel_px = camera.fx / crop.fx / R_camera_crop[2, 2] ** 2
    margin = _WINDOW_MARGIN_PX + 2 * crop_pixel_px
    x, y, window = _window_around(pixels, margin, camera)
    image = Image.fromarray(np.rint(255 * probabilities).astype(np.uint8))
    shows_fruit = warp(image, crop, window, R_camera_crop.T) > 255 // 2
    return replace(
        estimate,
        mask=Mask.from_window(shows_fruit, x=x, y=y, photo_size=camera.size),
        visible_share=float(area / np.count_nonzero(amodal)),
    )


def _box_corners(mask: Array) -> Array:
    """The corners (4, 2) of the box around a mask (H, W) that is not empty."""
    columns = np.flatnonzero(mask.any(axis=0))
    rows = np.flatnonzero(mask.any(axis=1))
    return np.array([(columns[across], rows[down]) for across, down in _BOX_CORNERS])


def _pixels_in_frame(
    crop_pixels: Array, crop: Camera, R_camera_crop: Array, camera: Camera
) -> Array:
    """The photo's pixels (n, 2) for those of a crop's pixels (N, 2) that lie in its frame."""
    rays = crop.rays(crop_pixels) @ R_camera_crop.T
    pixels = camera.project(rays[rays[:, 2] > NEAR])
    x, y = pixels.T + 0.5
    return pixels[(x >= 0) & (y >= 0) & (x < camera.width) & (y < camera.height)]


def _window_around(pixels: Array, margin: float, camera: Camera) -> tuple[int, int, Camera]:
    """The first column and row of the photo's part around pixels (N, 2), and that part's camera."""
    size = np.array(camera.size)
    low = np.floor(pixels.min(axis=0) - margin).clip(0, size - MIN_SIDE)
    high = np.ceil(pixels.max(axis=0) + margin + 1).clip(low + MIN_SIDE, size)
    x, y = low.astype(int).tolist()
    width, height = (high - low).astype(int).tolist()
    return x, y, replace(camera, cx=camera.cx - x, cy=camera.cy - y, width=width, height=height)
