"""The networks' part of a prediction: detect, name each box's kind, and run its pose model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ..core.errors import PlantPoseError
from ..core.estimation.detection import Detection, apart_from, best_first
from ..core.estimation.estimate import Estimate
from ..core.estimation.mask_nms import MaskNms
from ..core.estimation.sighting import Guess
from ..core.shape.canonical_frame import is_elongated
from ..formats.imaging.photos import Photo
from ..formats.model_sets import ModelSet, open_models
from ..formats.models import Model
from .estimators.base import (
    CropEstimator,
    FrameEstimator,
    Hypothesis,
    MaskEstimator,
    PoseEstimator,
    Refinement,
)
from .estimators.classifier import Classifier, least_useful_score
from .estimators.detectors import Detector
from .estimators.framing import framed
from .given_boxes import Boxes, OnSkippedBox, given_detections
from .methods import Method, method_named

# A fit is given up early if its score times this power of its rough box's is under the minimum.
_ROUGH_SCORE_POWER = 0.7
# A part of a long fruit is at most this share of its length.
_MAX_PART_SHARE = 0.25


class Finder:
    """Runs a set of models. Each network is loaded on first use."""

    def __init__(
        self, models: ModelSet, *, min_score: float, refine: Refinement, known: Guess | None
    ) -> None:
        self._models = models
        self._min_score = min_score
        self._refine = refine
        self._known = known
        self._estimators: dict[Path, CropEstimator | FrameEstimator] = {}

    def find(
        self, photo: Photo, boxes: Boxes | None, on_skipped_box: OnSkippedBox | None
    ) -> list[Hypothesis]:
        """The fruit in the boxes, or else all that are found."""
        estimator = self.estimator_for(None)
        if isinstance(estimator, CropEstimator):
            if boxes is None:
                return self._at_detections(photo)
            return self._in_boxes(photo, boxes, on_skipped_box)
        if boxes is not None:
            label = method_of(estimator.model).label
            raise PlantPoseError(f"{label} finds the fruit by itself, and takes no boxes.")
        return list(filter(None, (framed(found, photo) for found in estimator.estimate(photo))))

    def detect(self, photo: Photo) -> list[Detection]:
        """The detections of the wanted kinds that score enough, without the pose networks."""
        found: list[Detection] = []
        for detector in self._detectors_in_turn():
            found += self._judged(photo, detector, apart_from(detector.detect(photo.image), found))
        return found

    def estimator_for(self, kind: str | None) -> CropEstimator | FrameEstimator:
        """The estimator of the pose model for one of the wanted kinds, or else the first one's."""
        models = self._models
        model = models.poses[0] if kind is None else models.pose_model(kind)
        if model.folder not in self._estimators:
            self._estimators[model.folder] = method_of(model).estimator_class()(
                model,
                wanted=[name for name in models.kinds if models.pose_model(name) is model],
                min_score=self._min_score,
                refine=self._refine,
                known=self._known,
            )
        return self._estimators[model.folder]

    @cached_property
    def detectors(self) -> list[Detector]:
        """The set's detector, and then those of single kinds."""
        detectors = []
        for model in self._models.detector_models:
            method = method_of(model)
            if not method.is_detector:
                raise PlantPoseError(f"{model.folder} is a pose model, not a detector.")
            rough = all(map(self._checks_itself, model.description.categories))
            min_score = self._min_score
            if self._judge is not None and not rough:
                min_score = least_useful_score(min_score, is_expected=self._is_kind_expected)
            detectors.append(method.estimator_class()(model, min_score=min_score, rough=rough))
        detected = [name for each in detectors for name in each.model.description.categories]
        if self._judge is None and not set(detected) & set(self._models.kinds):
            raise PlantPoseError(
                f"The detector finds {', '.join(detected)}, "
                f"but the model knows {', '.join(self._models.kinds)}. "
                "Give boxes, or train a detector and give that.",
                parameters=["boxes", "detector"],
            )
        return detectors

    @property
    def detector_sha256(self) -> str:
        """A digest of the networks that find and name the boxes."""
        digests = [detector.model.sha256 for detector in self.detectors]
        if self._judge is not None:
            digests.append(self._judge.sha256)
        return "+".join(digests)

    @cached_property
    def _classifier(self) -> Classifier | None:
        model = self._models.classifier_model
        return None if model is None else Classifier(model)

    @property
    def _judge(self) -> Classifier | None:
        """The classifier, if it has the last word on the detector's boxes."""
        return self._classifier if self._models.checks_detections else None

    @property
    def _is_kind_expected(self) -> bool:
        """Whether only one kind is wanted, which is then expected to be there."""
        return len(self._models.kinds) == 1

    @property
    def _needs_kinds(self) -> bool:
        """Whether a box must be named before its pose model sees it."""
        estimator = self.estimator_for(None)
        names_kinds = isinstance(estimator, CropEstimator) and estimator.names_kinds
        return len(self._models.poses) > 1 or not names_kinds

    def _checks_itself(self, kind: str) -> bool:
        """Whether the kind is wanted, and its pose network rejects a crop that does not show it."""
        if kind not in self._models.kinds:
            return False
        estimator = self.estimator_for(kind)
        return isinstance(estimator, MaskEstimator) and estimator.names_kinds

    def _detectors_in_turn(self) -> list[Detector]:
        """Those of single kinds, and then the set's own, unless rough ones cover all the kinds."""
        general, *added = self.detectors
        covered = {
            kind for each in added if each.rough for kind in each.model.description.categories
        }
        return added if covered >= set(self._models.kinds) else [*added, general]

    def _judged(
        self, photo: Photo, detector: Detector, detections: list[Detection]
    ) -> list[Detection]:
        """A detector's boxes that are of the kinds it is there for, and score enough."""
        if self._judge is not None:
            detections = self._judge.judge(
                photo.image, detections, self._models.prior, is_expected=self._is_kind_expected
            )
        is_general = detector is self.detectors[0]
        kinds = self._models.kinds if is_general else detector.model.description.categories
        wanted = [each for each in detections if each.category in kinds]
        return best_first([each for each in wanted if each.score >= self._min_score])

    def _at_detections(self, photo: Photo) -> list[Hypothesis]:
        """The classifier sees a box before the pose network does, but a rough one only after."""
        found = MaskNms(photo.camera)
        hypotheses: dict[Estimate, Hypothesis] = {}
        for detector in self._detectors_in_turn():
            detections = [
                detection
                for detection in detector.detect(photo.image)
                if not any(_lies_on(detection, estimate) for estimate in hypotheses)
            ]
            if not detector.rough:
                detections = self._judged(photo, detector, detections)
            if not self._needs_kinds and (detector.rough or self._judge is None):
                # The pose network sees a fruit closer than the detector does, so it names the kind.
                detections = [replace(detection, category=None) for detection in detections]
            fit = self._fit_and_judge if detector.rough and self._judge else self._estimate
            for _, hypothesis in fit(photo, detections, found):
                if hypothesis is not None and hypothesis.estimate.score >= self._min_score:
                    found.add(hypothesis.estimate)
                    hypotheses[hypothesis.estimate] = hypothesis
        distinct = found.distinct()
        long_fruit = [each for each in distinct if is_elongated(each.category.mesh.extent)]
        parts = [each for each in long_fruit if _is_part_of(each, long_fruit)]
        return [hypotheses[estimate] for estimate in distinct if estimate not in parts]

    def _fit_and_judge(
        self, photo: Photo, detections: Sequence[Detection], found: MaskNms
    ) -> Iterator[tuple[Detection, Hypothesis]]:
        """The fruit at rough boxes. A good fit and a sure classifier make up for a faint box."""
        assert self._judge is not None
        by_raised = {
            replace(each, score=each.score**_ROUGH_SCORE_POWER): each for each in detections
        }
        for raised, hypothesis in self._estimate(photo, list(by_raised), found):
            if hypothesis is None or hypothesis.estimate.score < self._min_score:
                continue
            detection = by_raised[raised]
            estimate = hypothesis.estimate
            kind = estimate.category.name
            box = detection.box if estimate.visible_box is None else estimate.visible_box
            score = self._judge.score_find(
                photo.image,
                replace(detection, box=box, category=kind),
                fit_score=estimate.score / raised.score,
                is_expected=self._is_kind_expected,
            )
            yield detection, replace(hypothesis, estimate=replace(estimate, score=score))

    def _in_boxes(
        self, photo: Photo, boxes: Boxes, on_skipped_box: OnSkippedBox | None
    ) -> list[Hypothesis]:
        given = given_detections(photo, boxes, self._models.kinds, on_skipped_box)
        named = [self._with_kind(photo, detection) for detection in given]
        by_detection = dict(self._estimate(photo, list(filter(None, named)), None))

        kinds = self._models.kinds
        hypotheses = []
        for (detection, as_typed), with_kind in zip(given.items(), named, strict=True):
            if with_kind is not None and (hypothesis := by_detection[with_kind]):
                hypotheses.append(hypothesis)
            elif on_skipped_box is not None:
                kind = detection.category or (kinds[0] if len(kinds) == 1 else "fruit")
                message = f"No {kind} was found in the box {as_typed} of {photo.name}."
                on_skipped_box(PlantPoseError(message))
        return hypotheses

    def _with_kind(self, photo: Photo, detection: Detection) -> Detection | None:
        """A user's box, named if its pose model needs that. It is None if it shows nothing."""
        if detection.category is not None or not self._needs_kinds or self._classifier is None:
            return detection
        kind = self._classifier.name(photo.image, detection.box, among=self._models.kinds)
        return None if kind is None else replace(detection, category=kind)

    def _estimate(
        self, photo: Photo, detections: Sequence[Detection], found: MaskNms | None
    ) -> Iterator[tuple[Detection, Hypothesis | None]]:
        """Each detection with its fruit. Those of one pose model go to it together."""
        groups: dict[PoseEstimator, list[Detection]] = defaultdict(list)
        for detection in detections:
            groups[self.estimator_for(detection.category)].append(detection)
        for estimator, group in groups.items():
            assert isinstance(estimator, CropEstimator)
            hypotheses = estimator.estimate_all(photo, group, found)
            for detection, hypothesis in zip(group, hypotheses, strict=True):
                yield detection, framed(hypothesis, photo, detection)


def _lies_on(detection: Detection, estimate: Estimate) -> bool:
    """Whether the middle of a box is a pixel of a fruit that has been found."""
    mask = estimate.mask
    if mask is None:
        return False
    x, y = np.rint((detection.box[:2] + detection.box[2:]) / 2).astype(int) - (mask.x, mask.y)
    height, width = mask.pixels.shape
    return bool(0 <= x < width and 0 <= y < height and mask.pixels[y, x])


def _is_part_of(estimate: Estimate, others: Sequence[Estimate]) -> bool:
    """Whether a far larger fruit's box holds its middle. A banana's stem looks like a banana."""
    box = estimate.visible_box
    if box is None:
        return False
    boxes = np.reshape(
        [each.visible_box for each in others if each.visible_box is not None], (-1, 4)
    )
    middle = (box[:2] + box[2:]) / 2
    holds_it = ((boxes[:, :2] < middle) & (middle < boxes[:, 2:])).all(axis=1)
    lengths = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    return bool((holds_it & ((box[2:] - box[:2]).max() < _MAX_PART_SHARE * lengths)).any())


def models_for(model: Path | str | None, detector: Path | str | None) -> ModelSet:
    """A detector's folder may be given as the model, and then serves the shipped pose models."""
    models = open_models(model)
    if method_of(models.poses[0]).is_detector:
        return models_for(None, detector or model)
    if detector:
        # The user's own detector knows their photos better than the classifier does.
        return replace(models, detector=Path(detector), added_detectors=(), checks_detections=False)
    return models


def method_of(model: Model) -> Method:
    """The method that a model was trained by."""
    try:
        return method_named(model.description.method)
    except PlantPoseError as error:
        raise error.about(model.folder) from error
