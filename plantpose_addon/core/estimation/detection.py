"""Detections and their boxes, which are (x0, y0, x1, y1) in pixels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from ..arrays import Array
from ..geometry.crop import GREY
from .estimate import Estimate
from .mask import Mask

MAX_DETECTIONS = 200

# A network's input is padded to a multiple of its coarsest stride.
_INPUT_MULTIPLE = 32
_MIN_INPUT_SIDE = 64


_SAME_FRUIT_IOU = 0.5

_YOLO_MIN_SCORE = 0.1
_YOLO_NMS_IOU = 0.6


@dataclass(frozen=True, eq=False)
class Detection:
    """A box that may hold a fruit.

    Attributes:
        box: The (x0, y0, x1, y1) around what shows of it.
        score: How surely it holds one, from 0 to 1.
        category: Its kind, or None to leave that to the networks.
        shares: How the detector's votes divide among the kinds.
        is_given: Whether the box is the user's, and so holds a fruit for sure.
        mask: The pixels that show the fruit, if they were given. A user may give booleans (H, W).
        id: What the user's file calls it.
        start: Where the fruit is expected, in the photo's camera frame. If the photo agrees, the
            fit to the depth tries no other rotations.
    """

    box: Array
    score: float = 1.0
    category: str | None = None
    shares: Mapping[str, float] = field(default_factory=dict)
    is_given: bool = False
    mask: Mask | None = None
    id: int | str | None = None
    start: Estimate | None = None


def letterbox(image: Image.Image, side: int, square: bool = False) -> tuple[Array, float]:
    """The image scaled to `side` on its longer side and padded for a network, and that scale."""
    scale = side / max(image.size)
    width = max(1, round(image.width * scale))
    height = max(1, round(image.height * scale))
    padded_size = (side, side) if square else (_padded(width), _padded(height))
    padded = Image.new("RGB", padded_size, GREY)
    padded.paste(image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2))
    return np.asarray(padded), scale


def side_by_side(pictures: Sequence[Array]) -> Array:
    """Pictures (H, W, 3) in a row from left to right. Those that are less high repeat downward."""
    height = max(map(len, pictures))
    return np.hstack([np.resize(picture, (height, *picture.shape[1:])) for picture in pictures])


def boxes_from_yolo(output: Array, names: Sequence[str]) -> list[Detection]:
    """The detections in YOLO11's output (4 + C, N): centres, sizes and each category's score."""
    is_likely = output[4:].max(axis=0) > _YOLO_MIN_SCORE
    detections = []
    for row in output[:, is_likely].T:
        centre = row[:2]
        size = row[2:4]
        scores = row[4:]
        box = np.concatenate([centre - size / 2, centre + size / 2])
        detections.append(Detection(box, float(scores.max()), names[scores.argmax()]))
    return box_nms(detections, _YOLO_NMS_IOU)


def box_nms(detections: Sequence[Detection], max_iou: float) -> list[Detection]:
    """The detections, the best first, without those whose IoU with a better is over `max_iou`."""
    kept: list[Detection] = []
    for detection in best_first(detections):
        if len(kept) == MAX_DETECTIONS:
            break
        better_boxes = np.array([other.box for other in kept]).reshape(-1, 4)
        if not (box_iou(detection.box[None], better_boxes) > max_iou).any():
            kept.append(detection)
    return kept


def apart_from(detections: Sequence[Detection], found: Sequence[Detection]) -> list[Detection]:
    """The detections that show something else than those already `found`."""
    boxes = np.reshape([each.box for each in found], (-1, 4))
    return [
        each
        for each in detections
        if box_iou(each.box[None], boxes).max(initial=0) < _SAME_FRUIT_IOU
    ]


def box_iou(a: Array, b: Array) -> Array:
    """The intersection over union (N, M) of boxes (N, 4) and (M, 4)."""
    low = np.maximum(a[:, None, :2], b[:, :2])
    high = np.minimum(a[:, None, 2:], b[:, 2:])
    intersection = (high - low).clip(0).prod(axis=2)
    union = _box_areas(a)[:, None] + _box_areas(b) - intersection
    return intersection / union.clip(1e-9)


def sigmoid(logits: Array) -> Array:
    """The logistic function, in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


def best_first(detections: Sequence[Detection]) -> list[Detection]:
    """The detections by falling score."""
    return sorted(detections, key=lambda detection: -detection.score)


def _box_areas(boxes: Array) -> Array:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)


def _padded(length: int) -> int:
    return max(_MIN_INPUT_SIDE, math.ceil(length / _INPUT_MULTIPLE) * _INPUT_MULTIPLE)
