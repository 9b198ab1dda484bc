"""The classifier: a closer look at each box, which names its fruit or rejects it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from PIL import Image
from scipy.spatial.distance import cdist
from scipy.special import expit, logit

from ...core.arrays import Array
from ...core.estimation.detection import Detection
from ...core.estimation.kinds import NOTHING, kind_crop, with_colours
from ...formats.classifiers import read_head
from ...formats.models import Model

# A score's log odds are these weights times the detector's and the classifier's, plus the offset.
_DETECTOR_WEIGHT = 1.4
_CLASSIFIER_WEIGHT = 1.5
_OFFSET = -3.5
# The only kind that the user has asked for is expected to be there, which adds this to any score's.
_EXPECTED_LOG_ODDS = 1.0
_MAX_PROBABILITY = 0.95
# The detector's share for a kind, plus this, multiplies the classifier's probability for it.
_SHARE_FLOOR = 0.3
# A user's box holds a fruit unless it is this surely a bare surface.
_EMPTY_PROBABILITY = 0.9
# A find at a rough box has these weights for the log odds of the box, the fit and the classifier.
_FIND_WEIGHTS = (0.7, 2.0, 0.9)
# A cable or a rim can be fitted well too, so each of the three counts only up to a limit.
_FIND_LIMITS = (_MAX_PROBABILITY, 0.87, 0.98)
_FIND_OFFSET = -4.4
_MAX_RIVAL_PROBABILITY = 0.5

_NOT_SEEN = -1
_MIN_LOOK_ALIKES = 3
_SURE_SCORE = 0.5
# A box's colour is that of the middle of a tiny crop.
_LOOK_SIDE = 8
_LOOK_MIDDLE = slice(2, 6)
_DARK_LEVEL = 10
_CHROMATICITY_STEP = 0.09
_LOG_SIZE_STEP = 0.7
_SHARE_STEP = 0.45


class Classifier:
    """Runs a classifier's folder. `kinds` are the fruit that it can name."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.kinds = model.description.categories
        self._head = read_head(model)

    @cached_property
    def sha256(self) -> str:
        """A digest of its network and its head."""
        weights = self._head.hidden.tobytes() + self._head.output.tobytes()
        return hashlib.sha256(self.model.sha256.encode() + weights).hexdigest()

    def features(self, image: Image.Image, boxes: Sequence[Array]) -> Array:
        """The features (N, D) of the crops around one or more boxes."""
        side = self.model.description.side
        crops = [kind_crop(image, box, side) for box in boxes]
        outputs = self.model.run_all(crops)
        return np.stack(
            [with_colours(each[0], crop) for each, crop in zip(outputs, crops, strict=True)]
        )

    def judge(
        self,
        image: Image.Image,
        detections: Sequence[Detection],
        prior: Mapping[str, float],
        *,
        is_expected: bool = False,
    ) -> list[Detection]:
        """A detector's boxes, each with its likeliest kind and a score from both networks.

        `prior` says how many times as likely as the rest the wanted kinds are. A kind `is_expected`
        if it is the only one that the user has asked for.
        """
        if not detections:
            return []
        features = self._features_sparingly(image, detections)
        probabilities = self._head.probabilities(features)[:, : len(self.kinds)]
        odds_before = np.array([prior.get(kind, 1) for kind in self.kinds])
        offset = _OFFSET + _EXPECTED_LOG_ODDS * is_expected
        judged = []
        for detection, of_kinds in zip(detections, probabilities, strict=True):
            odds = np.clip([detection.score, of_kinds.sum()], 1e-6, _MAX_PROBABILITY)
            score = expit(logit(odds) @ (_DETECTOR_WEIGHT, _CLASSIFIER_WEIGHT) + offset)
            # The detector has no opinion on a kind that it does not know.
            usual = max(detection.shares.values(), default=1) / 2
            shares = np.array([detection.shares.get(kind, usual) for kind in self.kinds])
            kind = self.kinds[np.argmax(odds_before * of_kinds * (shares + _SHARE_FLOOR))]
            judged.append(replace(detection, score=float(score), category=kind))
        return judged

    def score_find(
        self, image: Image.Image, find: Detection, *, fit_score: float, is_expected: bool
    ) -> float:
        """The score from all three networks for a fruit that was fitted at a rough box.

        `find` has the fruit's own box and kind, and the rough box's score.
        """
        assert find.category is not None
        (probabilities,) = self._head.probabilities(self.features(image, [find.box]))
        by_kind = dict(zip(self.kinds, probabilities.tolist(), strict=False))
        own = by_kind.pop(find.category)
        if max(by_kind.values()) >= _MAX_RIVAL_PROBABILITY:
            return 0.0
        scores = np.clip([find.score, fit_score, own], 0.01, _FIND_LIMITS)
        offset = _FIND_OFFSET + _EXPECTED_LOG_ODDS * is_expected
        return min(fit_score, float(expit(logit(scores) @ _FIND_WEIGHTS + offset)))

    def name(self, image: Image.Image, box: Array, among: Sequence[str]) -> str | None:
        """The likeliest of these kinds for a user's box, or None if it shows a bare surface."""
        (probabilities,) = self._head.probabilities(self.features(image, [box]))
        by_class = dict(zip(self._head.classes, probabilities, strict=True))
        if by_class[NOTHING] > _EMPTY_PROBABILITY:
            return None
        return max(among, key=by_class.__getitem__)

    def _features_sparingly(self, image: Image.Image, detections: Sequence[Detection]) -> Array:
        """Each detection's features (N, D). In a full bin, most take those of their look-alikes.

        That needs several look-alikes whose own crops agree on a class. For a faint detection,
        several of them must be faint too.
        """
        looks = np.array([_look(image, detection, self.kinds) for detection in detections])
        is_alike = cdist(looks, looks) < 1
        is_faint = np.array([detection.score < _SURE_SCORE for detection in detections])
        classes = np.full(len(detections), _NOT_SEEN)
        features: list[Array] = []
        for index, detection in enumerate(detections):
            seen = np.flatnonzero(is_alike[index] & (classes != _NOT_SEEN))
            count = is_faint[seen].sum() if is_faint[index] else len(seen)
            if count >= _MIN_LOOK_ALIKES and len(set(classes[seen])) == 1:
                features.append(np.mean([features[other] for other in seen], axis=0))
            else:
                features.append(self.features(image, [detection.box])[0])
                classes[index] = self._head.logits(features[-1]).argmax()
        return np.array(features)


def least_useful_score(min_score: float, *, is_expected: bool = False) -> float:
    """The detector's score under which no word of the classifier lifts a box to `min_score`."""
    lift = _CLASSIFIER_WEIGHT * logit(_MAX_PROBABILITY) + _OFFSET + _EXPECTED_LOG_ODDS * is_expected
    return float(expit((logit(min_score) - lift) / _DETECTOR_WEIGHT))


def _look(image: Image.Image, detection: Detection, kinds: Sequence[str]) -> Array:
    """A box's colour, size and likely kinds, scaled so that look-alikes are under 1 apart."""
    box = detection.box
    pixels = kind_crop(image, box, _LOOK_SIDE)[_LOOK_MIDDLE, _LOOK_MIDDLE]
    colour = np.median(pixels, axis=(0, 1)) + _DARK_LEVEL
    log_size = np.log(max(1, (box[2:] - box[:2]).max()))
    return np.concatenate(
        [
            colour / colour.sum() / _CHROMATICITY_STEP,
            [log_size / _LOG_SIZE_STEP],
            np.array([detection.shares.get(kind, 0) for kind in kinds]) / _SHARE_STEP,
        ]
    )
