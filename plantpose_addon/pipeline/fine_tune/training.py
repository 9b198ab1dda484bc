"""Training a detector and a classifier further on a user's photos. This module needs torch."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np
from PIL import ImageDraw, ImageStat

from ...formats import model_sets
from ...formats.files import write_file
from ...formats.imaging.images import jpeg_bytes
from ...formats.labelled.named_folders import plain_name
from ...formats.labelled.photo_set import LabelledPhoto, PhotoSet
from ...formats.labelled.pixels import read_reduced
from ...formats.model_sets import ModelSet
from ...formats.models import Model
from ...learn.classifier.crops import CropSampler
from ..progress import Report
from ..time_left import with_time_left
from ..train.adapting import extend_classifier, sketched_set, train_further
from ..train.classifier import proposals_of

# The shares of the time. The rest is for reading, for saving the networks and for the tests.
_SHARES = {"Learning to find": 0.62, "Learning the look": 0.08}
_SKETCH_SHARE = 0.25
# The classifier gets this many crops for each minute of the whole job, within limits.
_CROPS_PER_MINUTE = 100
_CROP_LIMITS = (16, 1500)

_MAX_BACKDROPS = 100
_BACKDROP_SIDE_PX = 480


def train_on_photos(
    base: ModelSet,
    photo_sets: Sequence[PhotoSet],
    folder: Path,
    *,
    minutes: float,
    report: Report,
) -> None:
    """Write the set of `base` with a new detector and classifier into `folder`.

    Its pose models stay as they are. Sketches of every kind keep the detector from forgetting.
    """
    stage_minutes = {stage: share * minutes for stage, share in _SHARES.items()}
    detector_stage, _ = stage_minutes
    report = with_time_left(report, stage_minutes)
    model_sets.copy_own_parts(base, folder)

    # The detector's outputs go by position, so the kinds that it knows keep theirs.
    start = Model(base.detector)
    by_name = {category.name: category for category in model_sets.shipped_set().categories}
    by_name |= {category.name: category for category in base.categories}
    names = dict.fromkeys([*start.description.categories, *base.kinds])
    categories = [by_name[name] for name in names if name in by_name]
    photos = [photo for each in photo_sets for photo in each.photos if photo.split != "val"]
    backdrops = _write_backdrops(photos[:_MAX_BACKDROPS], folder / "backdrops")
    training_set = sketched_set(categories, photo_sets, backdrops)
    can_be_sketched = all(category.traits.skins for category in categories)
    train_further(
        start,
        training_set,
        folder / model_sets.DETECTOR,
        sketches=_SKETCH_SHARE if can_be_sketched else 0,
        minutes=stage_minutes[detector_stage],
        stage=detector_stage,
        report=report,
    )

    if base.classifier is not None:
        classifier = Model(base.classifier)
        propose = proposals_of(Model(folder / model_sets.DETECTOR))
        sampler = CropSampler(training_set, propose, side=classifier.description.side, seed=0)
        count = int(np.clip(_CROPS_PER_MINUTE * minutes, *_CROP_LIMITS))
        streams = [sampler.from_photos(photo_set, windows=count) for photo_set in photo_sets]
        extend_classifier(
            classifier,
            (crop for crops in zip_longest(*streams) for crop in crops if crop is not None),
            folder / model_sets.CLASSIFIER,
            kinds=classifier.description.categories,
            count=count,
            report=report,
        )
    labelled = {plain_name(label.name) for photo in photos for label in photo.fruit}
    photographed = [kind for kind in base.kinds if plain_name(kind) in labelled]
    model_sets.write_set(folder, base.kinds, [*base.photographed, *photographed])


def _write_backdrops(photos: Sequence[LabelledPhoto], folder: Path) -> list[Path]:
    """Small copies of the photos with their fruit painted over, to stand behind sketches."""
    paths = []
    for index, photo in enumerate(photos):
        image = read_reduced(photo.path, _BACKDROP_SIDE_PX).convert("RGB")
        colour = tuple(ImageStat.Stat(image).median)
        for label in photo.fruit:
            box = label.box * image.width / photo.size[0]
            ImageDraw.Draw(image).rectangle(box.tolist(), fill=colour)
        paths.append(folder / f"{index}.jpg")
        write_file(paths[-1], jpeg_bytes(np.asarray(image)))
    return paths
