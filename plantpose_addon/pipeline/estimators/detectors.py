"""The detectors: boxes around the fruit in a photo."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from ...core.estimation.detection import (
    Detection,
    box_nms,
    boxes_from_yolo,
    letterbox,
    side_by_side,
)
from ...core.estimation.scales import fuse_scales
from ...core.estimation.votes import MIN_VOTE, STRIDE, boxes_from_votes
from ...formats.models import Model

_NMS_IOU = 0.5
_ROUGH_NMS_IOU = 0.6
# The photo's longer side is scaled to each of these multiples of the model's side.
_ZOOMS = (0.3, 0.5, 0.85, 1.4)
# These are for small fruit in a large photo, and are used if they still shrink it by this factor.
_CLOSE_ZOOMS = (2.4, 4.0)
_MAX_CLOSE_SCALE = 0.6
_MAX_INPUT_SIDE = 2048
# A rough detector's zooms, each with a factor for its scores, so that the best box of a fruit is
# tried first.
_ROUGH_ZOOMS = {2: 0.9, 1: 1.0, 1 / 2: 0.95, 1 / 3: 0.95}


class Detector(ABC):
    """Runs a detection model, and keeps the boxes that score enough.

    A `rough` one misses less and is wrong more often. It suits a pose network that aims its own
    crops and rejects those without a fruit.
    """

    def __init__(self, model: Model, *, min_score: float, rough: bool = False) -> None:
        self.rough = rough
        self.model = model
        self.min_score = min_score

    def detect(self, image: Image.Image) -> list[Detection]:
        """The detections in the photo's pixels, the best first."""
        kept = [each for each in self.propose(image) if each.score >= self.min_score]
        return box_nms(kept, _ROUGH_NMS_IOU if self.rough else _NMS_IOU)

    @abstractmethod
    def propose(self, image: Image.Image) -> list[Detection]:
        """All that the network proposes, in the photo's pixels."""


class VotingDetector(Detector):
    """Our own: every cell that lies on a fruit votes for that fruit's box, at several scales."""

    def propose(self, image: Image.Image) -> list[Detection]:
        side = self.model.description.side
        if self.rough:
            by_zoom = self.at_sides(image, [int(zoom * side) for zoom in _ROUGH_ZOOMS])
            return [
                replace(detection, score=factor * detection.score)
                for factor, detections in zip(_ROUGH_ZOOMS.values(), by_zoom, strict=True)
                for detection in detections
            ]
        longer_side = max(image.size)
        close = [zoom for zoom in _CLOSE_ZOOMS if zoom * side <= _MAX_CLOSE_SCALE * longer_side]
        sides = [int(zoom * side) for zoom in (*_ZOOMS, *close) if zoom * side <= _MAX_INPUT_SIDE]
        scales = [each / longer_side for each in sides]
        return fuse_scales(dict(zip(scales, self.at_sides(image, sides), strict=True)))

    def at_sides(
        self, image: Image.Image, sides: Sequence[int], min_vote: float = MIN_VOTE
    ) -> list[list[Detection]]:
        """What the network sees when the photo's longer side has each of these numbers of pixels.

        It has learnt from mosaics, and misses fruit in a small picture that it is given alone. So
        the small ones are run side by side.
        """
        small = [side for side in sorted(sides, reverse=True) if side < self.model.description.side]
        groups = [[side] for side in sides if side not in small]
        found: dict[int, list[Detection]] = {}
        for group in filter(None, [small, *groups]):
            found.update(zip(group, self._in_one_run(image, group, min_vote), strict=True))
        return [found[side] for side in sides]

    def _in_one_run(
        self, image: Image.Image, sides: Sequence[int], min_vote: float
    ) -> Iterator[list[Detection]]:
        pictures, scales = zip(*(letterbox(image, side) for side in sides), strict=True)
        logits, distances = self.model.run(side_by_side(pictures))[:2]
        names = self.model.description.categories
        left = 0
        for picture, scale in zip(pictures, scales, strict=True):
            rows, columns = np.floor_divide(picture.shape[:2], STRIDE)
            cells = np.s_[:, :rows, left : left + columns]
            left += columns
            detections = boxes_from_votes(
                logits[cells], distances[cells], names, min_vote, rough=self.rough
            )
            yield [_in_photo(detection, scale) for detection in detections]


class YoloDetector(Detector):
    def propose(self, image: Image.Image) -> list[Detection]:
        description = self.model.description
        pixels, scale = letterbox(image, description.side, square=True)
        detections = boxes_from_yolo(self.model.run(pixels)[0], description.categories)
        return [_in_photo(detection, scale) for detection in detections]


def _in_photo(detection: Detection, scale: float) -> Detection:
    """From a scaled picture, whose pixel centres lie on halves."""
    return replace(detection, box=detection.box / scale - 0.5)
