"""Train the shipped classifier on sketches and real photos, in about 20 minutes on one core.

    python scripts/train_classifier.py OUT DETECTOR PHOTOS BINS.json RECOLOURED RENDERS...

RENDERS are rendered datasets, and the sketches follow the first. The detector proposes the boxes in
photos that have none, and the objects that are most easily taken for fruit.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from plantpose_addon import presets
from plantpose_addon.formats import classifiers
from plantpose_addon.formats.files import FORMAT_VERSION
from plantpose_addon.formats.labelled.photo_set import PhotoSet
from plantpose_addon.formats.models import Model, ModelDescription, save_model
from plantpose_addon.learn.classifier import features
from plantpose_addon.learn.classifier.crops import CropSampler, NamedCrop
from plantpose_addon.pipeline.methods import METHODS
from plantpose_addon.pipeline.progress import silent
from plantpose_addon.pipeline.train.classifier import examples_of, proposals_of, save_classifier
from plantpose_addon.pipeline.train.inputs import open_training_set

SKETCHES = 3200
BARE_SURFACES = 1000
# The windows on each set of photos, by its content unless it is named here.
WINDOWS = {"cut-outs": 350, "kind": 260, "boxes": 650, "no fruit": 600}
WINDOWS_BY_NAME = {"other-produce": 1800, "foliage": 200, "bins.json": 500}


def windows_on(photo_set: PhotoSet) -> int:
    return WINDOWS_BY_NAME.get(photo_set.source.name, WINDOWS[photo_set.content])


def crops(renders: list[Path], sources: list[Path], detector: Model) -> Iterator[NamedCrop]:
    # The bins' labels are of photos that also serve by their folders' names.
    for source in sources:
        training_set = open_training_set(
            [*renders, source], METHODS["detector"], categories=(), objects={}, report=silent
        )
        sampler = CropSampler(training_set, proposals_of(detector), side=features.SIDE, seed=1)
        for photo_set in training_set.photo_sets:
            yield from sampler.from_photos(photo_set, windows_on(photo_set))
    yield from sampler.from_renders()
    yield from sampler.from_sketches(SKETCHES)
    yield from sampler.bare_surfaces(BARE_SURFACES)


def main(
    out: Path, detector: Path, photos: Path, bins: Path, recoloured: Path, *renders: Path
) -> None:
    description = ModelDescription(
        FORMAT_VERSION, classifiers.METHOD, features.BACKBONE, features.SIDE, [], training={}
    )
    with tempfile.TemporaryDirectory() as folder:
        save_model(Path(folder), description, features.feature_network(), categories=[])
        network = Model(folder)
    named_crops = crops(list(renders), [bins, recoloured, photos], Model(detector))
    examples = examples_of(named_crops, network)
    save_classifier(out, network, examples, presets.KINDS)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
