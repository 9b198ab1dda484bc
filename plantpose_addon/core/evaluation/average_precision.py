"""Average precision and recall as COCO defines them, for the boxes or the masks of one kind.

Each image is matched by itself, and leaves only a few bytes for each detection.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..estimation.mask import Mask

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
MAX_DETECTIONS = 100
NO_MATCH = -1

# All objects, and then the small, medium and large ones, in square pixels. Both ends belong.
_AREA_RANGES = np.array([[0, np.inf], [0, 32**2], [32**2, 96**2], [96**2, np.inf]])
_ALL, _SMALL, _MEDIUM, _LARGE = range(len(_AREA_RANGES))
_RECALL_STEPS = np.linspace(0, 1, 101)
_THRESHOLD_BITS = 1 << np.arange(len(IOU_THRESHOLDS))
_THRESHOLD_OF = {"ap50": 0, "ap75": 5}
_SIZES = {"small": _SMALL, "medium": _MEDIUM, "large": _LARGE}

# What is kept of a detection. `rank` is its place in its image by score. `right` and `false` have
# a number for each range of areas, with a bit for each threshold. With neither, it is ignored.
OUTCOME = np.dtype(
    [
        ("score", "<f8"),
        ("rank", "u1"),
        ("right", "<u2", len(_AREA_RANGES)),
        ("false", "<u2", len(_AREA_RANGES)),
    ]
)


@dataclass(frozen=True, eq=False)
class TrueObject:
    """An object to be found in a photo.

    Attributes:
        box: Its (x0, y0, x1, y1) in pixels, whose centres lie on integers.
        area: What makes it small, medium or large, in square pixels.
        mask: Its visible pixels, if they are known.
        is_crowd: It stands for several objects. Any number of detections may lie within it.
        is_ignored: It need not be found, and one detection of it is not false.
    """

    box: Array
    area: float
    mask: Mask | None = None
    is_crowd: bool = False
    is_ignored: bool = False

    @property
    def is_scored(self) -> bool:
        """Whether it counts as found or missed."""
        return not self.is_crowd and not self.is_ignored


class ScoredMask(NamedTuple):
    """A detection: its score, and its visible pixels, whose box is its box."""

    score: float
    mask: Mask

    @property
    def box(self) -> Array:
        """As `Mask.box`, but of no area where there are no pixels."""
        return _box_of(self.mask)


class ImageMatches(NamedTuple):
    """One image's matches.

    Attributes:
        outcomes: An `OUTCOME` for each detection.
        true_counts: The number of objects to be found in each range of areas.
        partners: Each detection's true object at an IoU of 0.5, or `NO_MATCH`.
    """

    outcomes: Array
    true_counts: list[int]
    partners: Array


class Figure(NamedTuple):
    """A value from 0 to 1, and the number of true objects that it is over."""

    value: float
    objects: int


def best_first(detections: Sequence[ScoredMask]) -> list[ScoredMask]:
    """The detections of one kind in one image that count, in the order in which they match."""
    return sorted(detections, key=lambda detection: -detection.score)[:MAX_DETECTIONS]


def match_boxes(detections: Sequence[ScoredMask], truths: Sequence[TrueObject]) -> ImageMatches:
    """Match detections, which `best_first` has ordered, by their boxes."""
    boxes = np.reshape([detection.box for detection in detections], (-1, 4))
    true_boxes = np.reshape([true.box for true in truths], (-1, 4))
    return _match(
        detections,
        truths,
        intersections=_box_intersections(boxes, true_boxes),
        areas=(boxes[:, 2:] - boxes[:, :2]).prod(axis=1),
        true_areas=(true_boxes[:, 2:] - true_boxes[:, :2]).prod(axis=1),
    )


def match_masks(detections: Sequence[ScoredMask], truths: Sequence[TrueObject]) -> ImageMatches:
    """As `match_boxes`, by masks. Every true object must have one."""
    true_masks = [true.mask for true in truths if true.mask is not None]
    boxes = np.reshape([detection.box for detection in detections], (-1, 4))
    true_boxes = np.reshape([_box_of(mask) for mask in true_masks], (-1, 4))
    intersections = _box_intersections(boxes, true_boxes)
    for found, true in np.argwhere(intersections):
        intersections[found, true] = _shared_area(detections[found].mask, true_masks[true])
    return _match(
        detections,
        truths,
        intersections=intersections,
        areas=np.array([detection.mask.area for detection in detections]),
        true_areas=np.array([mask.area for mask in true_masks]),
    )


def figures(outcomes: Array, true_counts: Sequence[int]) -> dict[str, Figure]:
    """COCO's twelve figures for one kind, but for those of a size that no true object has.

    `outcomes` are those of all images in their order, and `true_counts` the sums of theirs.
    """
    if not true_counts[_ALL]:
        return {}
    outcomes = outcomes[np.argsort(-outcomes["score"], kind="stable")]
    count = true_counts[_ALL]
    precisions = _average_precisions(outcomes, _ALL, count)
    values = {"ap": Figure(float(precisions.mean()), count)}
    for key, threshold in _THRESHOLD_OF.items():
        values[key] = Figure(float(precisions[threshold]), count)
    for limit in (1, 10, MAX_DETECTIONS):
        recall = _average_recall(outcomes[outcomes["rank"] < limit], _ALL, count)
        values[f"ar{limit}"] = Figure(recall, count)

    for name, size in _SIZES.items():
        if count := true_counts[size]:
            precision = float(_average_precisions(outcomes, size, count).mean())
            values[f"ap_{name}"] = Figure(precision, count)
            values[f"ar_{name}"] = Figure(_average_recall(outcomes, size, count), count)
    return values


def _box_of(mask: Mask) -> Array:
    box = mask.box
    return np.zeros(4) if box is None else box


def _box_intersections(boxes: Array, others: Array) -> Array:
    """The area (N, M) that each of the boxes (N, 4) shares with each of the others (M, 4)."""
    low = np.maximum(boxes[:, None, :2], others[:, :2])
    high = np.minimum(boxes[:, None, 2:], others[:, 2:])
    return (high - low).clip(0).prod(axis=2)


def _shared_area(first: Mask, second: Mask) -> int:
    """The number of pixels in both of two masks whose boxes overlap."""
    left = max(first.x, second.x)
    top = max(first.y, second.y)
    right = min(mask.x + mask.pixels.shape[1] for mask in (first, second))
    bottom = min(mask.y + mask.pixels.shape[0] for mask in (first, second))
    first_part, second_part = (
        mask.pixels[top - mask.y : bottom - mask.y, left - mask.x : right - mask.x]
        for mask in (first, second)
    )
    return int(np.count_nonzero(first_part & second_part))


def _match(
    detections: Sequence[ScoredMask],
    truths: Sequence[TrueObject],
    *,
    intersections: Array,
    areas: Array,
    true_areas: Array,
) -> ImageMatches:
    """Match in every range of areas and at every threshold, from the intersections (D, G)."""
    is_crowd = np.array([true.is_crowd for true in truths], bool)
    is_scored = np.array([true.is_scored for true in truths], bool)
    is_counted = is_scored & _in_ranges(np.array([true.area for true in truths]))
    # A detection is measured against a crowd by how much of it lies within.
    unions = np.where(is_crowd, areas[:, None], areas[:, None] + true_areas - intersections)
    ious = intersections / np.where(unions > 0, unions, 1)
    partners = _partners(ious, is_counted, is_crowd)

    # `NO_MATCH` indexes the added column.
    counts_with_none = np.column_stack([is_counted, np.zeros(len(_AREA_RANGES), bool)])
    is_right = counts_with_none[np.arange(len(_AREA_RANGES))[:, None], partners]
    is_false = (partners == NO_MATCH) & _in_ranges(areas).T[..., None]
    outcomes = np.zeros(len(detections), OUTCOME)
    outcomes["score"] = [detection.score for detection in detections]
    outcomes["rank"] = np.arange(len(detections))
    outcomes["right"] = is_right @ _THRESHOLD_BITS
    outcomes["false"] = is_false @ _THRESHOLD_BITS
    return ImageMatches(outcomes, is_counted.sum(axis=1).tolist(), partners[:, _ALL, 0])


def _in_ranges(areas: Array) -> Array:
    """Whether each area (N,) lies in each range, as booleans (ranges, N)."""
    return (areas >= _AREA_RANGES[:, :1]) & (areas <= _AREA_RANGES[:, 1:])


def _partners(ious: Array, is_counted: Array, is_crowd: Array) -> Array:
    """Each detection's true object (D, ranges, thresholds), from the IoUs (D, G).

    A detection takes the free object that it overlaps most, and the last of several equal ones.
    It takes one that is not counted (ranges, G) only if no other will do.
    """
    shape = (len(_AREA_RANGES), len(IOU_THRESHOLDS))
    partners = np.full((len(ious), *shape), NO_MATCH)
    is_free = np.ones((*shape, len(is_crowd)), bool)
    for detection, overlaps in enumerate(ious):
        near = np.flatnonzero(overlaps >= IOU_THRESHOLDS[0])[::-1]
        if not len(near):
            continue
        is_open = is_free[..., near] & (overlaps[near] >= IOU_THRESHOLDS[:, None])
        merits = is_open * (overlaps[near] + is_counted[:, None, near])
        chosen = np.where(is_open.any(axis=2), near[merits.argmax(axis=2)], NO_MATCH)
        partners[detection] = chosen
        is_free[..., near] &= is_crowd[near] | (chosen[..., None] != near)
    return partners


def _average_precisions(outcomes: Array, size: int, true_count: int) -> Array:
    """The AP at each threshold: the mean of the best precision at or beyond each step of recall."""
    precisions = []
    for bit in _THRESHOLD_BITS:
        is_right = outcomes["right"][:, size] & bit > 0
        is_false = outcomes["false"][:, size] & bit > 0
        places = np.flatnonzero(is_right[is_right | is_false]) + 1
        found = np.arange(1, len(places) + 1)
        # A recall that is never reached has no precision.
        envelope = np.maximum.accumulate(np.append(found / places, 0)[::-1])[::-1]
        precisions.append(envelope[np.searchsorted(found / true_count, _RECALL_STEPS)].mean())
    return np.array(precisions)


def _average_recall(outcomes: Array, size: int, true_count: int) -> float:
    found = [np.count_nonzero(outcomes["right"][:, size] & bit) for bit in _THRESHOLD_BITS]
    return float(np.mean(found) / true_count)
