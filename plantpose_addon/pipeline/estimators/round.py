"""The round method: the dense method's fit, with all of a photo's crops run as one batch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.arrays import Array
from ...core.estimation.dense_prediction import CONFIDENCE_ANGLE, DensePrediction
from ...core.estimation.detection import Detection, box_iou
from ...core.estimation.mask_nms import MaskNms
from ...formats.imaging.photos import Photo
from .base import Crop, Hypothesis, Segmentation
from .dense import DenseEstimator

# The network has learnt on crops that are aimed this roughly.
_WELL_AIMED_IOU = 0.72
# A second aim is taken only if it is still near the detection, and has not gone to a neighbour.
_SAME_FRUIT_IOU = 0.3
_MAX_AIMS = 3

# The network sometimes takes one end for the other, but seldom at every roll of the crop. Only the
# first fruit of a photo are seen again, so that a full bin stays quick.
_FURTHER_ROLLS = (2 * np.pi / 3, -2 * np.pi / 3)
_MAX_VOTED_FRUIT = 3

_LONG_KIND_RATIO = 1.55
# On each side, as a share of the box.
_LONG_KIND_MARGIN = 0.18


class RoundEstimator(DenseEstimator):
    """Its network does not tell the kinds apart, and takes each crop to show a fruit."""

    names_kinds = False

    def estimate(
        self, photo: Photo, detection: Detection, found: MaskNms | None
    ) -> Hypothesis | None:
        return self.estimate_all(photo, [detection], found)[0]

    def estimate_all(
        self, photo: Photo, detections: Sequence[Detection], found: MaskNms | None
    ) -> list[Hypothesis | None]:
        segmentations = self._aimed(photo, detections)
        for index, detection in enumerate(detections[:_MAX_VOTED_FRUIT]):
            # A track has its own votes.
            if detection.start is None:
                segmentations[index] = self._by_vote(segmentations[index])

        # A detection without a kind is fitted as each of the wanted ones.
        owners = []
        named = []
        for index, detection in enumerate(detections):
            for kind in [detection.category] if detection.category else self.wanted:
                category_index = self.model.description.categories.index(kind)
                owners.append(index)
                named.append(replace(segmentations[index], category_index=category_index))
        fits: list[list[Hypothesis]] = [[] for _ in detections]
        all_fits = self.fit_all(named, [detections[index] for index in owners])
        for index, fit in zip(owners, all_fits, strict=True):
            if fit is not None:
                fits[index].append(fit)
        return [max(each, key=lambda fit: fit.estimate.score, default=None) for each in fits]

    def segment(self, crop: Crop, kind: str | None = None) -> Segmentation:
        return self._segment_all([crop])[0]

    def _segment_all(self, crops: Sequence[Crop]) -> list[Segmentation]:
        outputs = self.model.run_all([crop.pixels for crop in crops])
        return [
            Segmentation(crop, each, 0, DensePrediction.read(each, 0))
            for crop, each in zip(crops, outputs, strict=True)
        ]

    def _aimed(self, photo: Photo, detections: Sequence[Detection]) -> list[Segmentation]:
        """Crop again those fruit whose boxes were only of a part, such as the part that shows."""
        detected = np.reshape([detection.box for detection in detections], (-1, 4))
        boxes = {
            index: self._first_box(detection, np.delete(detected, index, axis=0))
            for index, detection in enumerate(detections)
        }
        segmentations: dict[int, Segmentation] = {}
        for _ in range(_MAX_AIMS):
            crops = [self.crop(photo, box) for box in boxes.values()]
            segmentations.update(zip(boxes, self._segment_all(crops), strict=True))
            boxes = {
                index: better
                for index, box in boxes.items()
                if (better := _better_box(segmentations[index], box, detections[index])) is not None
            }
        return list(segmentations.values())

    def _by_vote(self, first: Segmentation) -> Segmentation:
        """Of a crop at several rolls, the one whose stem axis is nearest to their mean.

        Its confidence is the mean of theirs, with 0 for each that is far from it.
        """
        views = [first, *self._segment_all([first.crop.rolled(roll) for roll in _FURTHER_ROLLS])]
        rotations = [view.prediction.rotation for view in views if view.prediction.rotation]
        if len(rotations) < len(views):
            return first
        axes = np.array(
            [
                view.crop.R_camera_crop @ rotation.R[:, 2]
                for view, rotation in zip(views, rotations, strict=True)
            ]
        )
        weights = np.array([1 / rotation.sigmas.mean() for rotation in rotations])
        best = int(np.argmax(axes @ (weights @ axes)))
        agrees = axes @ axes[best] > np.cos(2 * CONFIDENCE_ANGLE)
        confidence = float(np.mean(agrees * [rotation.confidence for rotation in rotations]))
        rotation = replace(rotations[best], confidence=confidence)
        return replace(views[best], prediction=replace(views[best].prediction, rotation=rotation))

    def _first_box(self, detection: Detection, neighbours: Array) -> Array:
        """A detector's box often leaves out a pear's neck, so a long kind's is made wider.

        That is not done beside other boxes (N, 4), where two fruit would pass for one long one.
        """
        box = detection.box
        if detection.is_given or detection.category is None:
            return box
        index = self.model.description.categories.index(detection.category)
        extent = self.model.categories[index].mesh.extent
        if extent.max() < _LONG_KIND_RATIO * extent.min():
            return box
        margin = _LONG_KIND_MARGIN * (box[2:] - box[:2])
        wider = box + np.concatenate([-margin, margin])
        return box if box_iou(wider[None], neighbours).any() else wider


def _better_box(segmentation: Segmentation, box: Array, detection: Detection) -> Array | None:
    """The box of the whole fruit, unless the crop's own is near enough to it."""
    crop = segmentation.crop
    pixels = crop.with_given_mask(segmentation.prediction, detection).amodal_pixels()
    if not len(pixels):
        return None
    whole = crop.photo.camera.box(crop.camera.rays(pixels) @ crop.R_camera_crop.T)
    to_crop, to_detection = box_iou(whole[None], np.array([box, detection.box]))[0]
    is_same_fruit = to_detection > _SAME_FRUIT_IOU or detection.is_given
    return whole if to_crop < _WELL_AIMED_IOU and is_same_fruit else None
