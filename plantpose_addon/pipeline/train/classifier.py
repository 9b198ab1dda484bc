"""Training a classifier: the features of many named crops, and a head that is fitted to them.

This module needs torch.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ...core.estimation.detection import Detection, box_nms
from ...core.estimation.kinds import KindHead, with_colours
from ...formats import classifiers
from ...formats.classifiers import Examples
from ...formats.files import FORMAT_VERSION
from ...formats.models import Model, ModelDescription, save_model
from ...learn.classifier.crops import NamedCrop, Propose
from ...learn.classifier.head import fit_head, typical_examples
from ..estimators.detectors import VotingDetector

_STORED_PER_CLASS = 130

# The detector has learnt to pass over these very photos' other objects, so faint votes count.
_MIN_VOTE = 0.03
_NMS_IOU = 0.4
_PROPOSAL_SIDE = 192


def proposals_of(detector: Model) -> Propose:
    """A voting detector's boxes in a window, down to the faintest."""
    voting = VotingDetector(detector, min_score=0)

    def propose(image: Image.Image) -> list[Detection]:
        (detections,) = voting.at_sides(image, [_PROPOSAL_SIDE], _MIN_VOTE)
        return box_nms(detections, _NMS_IOU)

    return propose


def examples_of(crops: Iterable[NamedCrop], network: Model) -> Examples:
    """The features that a classifier's network gives for the crops."""
    features = []
    names = []
    for crop in crops:
        features.append(with_colours(network.run(crop.pixels)[0], crop.pixels))
        names.append(crop.name)
    return Examples(np.array(features), np.array(names, str))


def save_classifier(
    folder: Path,
    network: Model,
    examples: Examples,
    kinds: Sequence[str],
    *,
    start: KindHead | None = None,
) -> None:
    """Fit a head for these kinds, and write it with the network that gave the features."""
    head = fit_head(examples, kinds, seed=0, start=start)
    description = ModelDescription(
        format_version=FORMAT_VERSION,
        method=classifiers.METHOD,
        backbone=network.description.backbone,
        side=network.description.side,
        categories=list(kinds),
        training={"images": len(examples.names)},
    )
    kept = typical_examples(examples, per_class=_STORED_PER_CLASS, seed=0)
    classifiers.write_head(folder, head, kept)
    save_model(folder, description, network.network, categories=[])
