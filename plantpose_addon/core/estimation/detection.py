"""From a detector's outputs to boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..arrays import Array
from ..geometry.crop import GREY

STRIDE = 8
MAX_DETECTIONS = 100

_MIN_VOTE = 0.3
_SAME_BOX = 0.45


@dataclass(frozen=True, eq=False)
class Detection:
    """`box` is (x0, y0, x1, y1). A box that the user gave has no category."""

    box: Array
    score: float = 1.0
    category: str | None = None

    @property
    def is_given(self) -> bool:
        return self.category is None


def letterbox(image: Image.Image, side: int, square: bool = False) -> tuple[Array, float]:
    """The picture scaled to `side` on its longer side and padded for a network, and that scale."""
    scale = side / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    width, height = (side if square else max(64, -(-length // 32) * 32) for length in size)
    padded = Image.new("RGB", (width, height), GREY)
    padded.paste(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2))
    return np.asarray(padded), scale


def boxes_from_votes(logits: Array, distances: Array, names: Sequence[str]) -> list[Detection]:
    """Our detector's cells (C, H, W) and (4, H, W). Boxes have pixel centres on halves."""
    found = []
    for name, plane in zip(names, logits, strict=True):
        votes = sigmoid(plane)
        rows, columns = np.nonzero(votes > _MIN_VOTE)
        centres = (np.column_stack([columns, rows, columns, rows]) + 0.5) * STRIDE
        boxes = centres + distances[:, rows, columns].T * (-1, -1, 1, 1)
        weights = votes[rows, columns]
        agree = box_iou(boxes, boxes)
        free = np.ones(len(boxes), bool)
        # The box that most cells agree on goes first, and takes its voters with it.
        for best in np.argsort(-(agree**2) @ weights):
            if not free[best]:
                continue
            voters = free & (agree[best] > _SAME_BOX)
            voters[best] = True
            free &= ~voters
            box = np.average(
                boxes[voters], axis=0, weights=weights[voters] * agree[best, voters] + 1e-9
            )
            # A real fruit has about as many voters as a line through its box has cells.
            needed = max(2, round(float(np.hypot(*(box[2:] - box[:2]))) / STRIDE))
            found.append(
                Detection(box, float(np.sort(weights[voters])[-needed:].sum() / needed), name)
            )
    return sorted(found, key=lambda detection: -detection.score)[:MAX_DETECTIONS]


def boxes_from_yolo(output: Array, names: Sequence[str]) -> list[Detection]:
    """YOLO11's (4 + C, N): centres, sizes and a score for each category."""
    scores = output[4:].max(axis=0)
    kept = output[:, scores > 0.1].T
    found = [
        Detection(
            np.concatenate([row[:2] - row[2:4] / 2, row[:2] + row[2:4] / 2]),
            float(row[4:].max()),
            names[row[4:].argmax()],
        )
        for row in kept
    ]
    return box_nms(found, 0.6)


def box_nms(detections: Sequence[Detection], overlap: float) -> list[Detection]:
    """The best first, without those whose box overlaps a better one's by more than `overlap`."""
    kept: list[Detection] = []
    for detection in sorted(detections, key=lambda detection: -detection.score):
        boxes = np.array([other.box for other in kept]).reshape(-1, 4)
        if len(kept) < MAX_DETECTIONS and not (box_iou(detection.box[None], boxes) > overlap).any():
            kept.append(detection)
    return kept


def box_iou(a: Array, b: Array) -> Array:
    """(N, M) for boxes (N, 4) and (M, 4)."""
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared = sides.clip(0).prod(axis=2)
    areas = (a[:, 2:] - a[:, :2]).prod(axis=1)[:, None] + (b[:, 2:] - b[:, :2]).prod(axis=1)
    return shared / (areas - shared).clip(1e-9)


def sigmoid(logits: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(logits / 2)
