"""The steps by which a set of models learns more, from sketches and a user's photos.

Each leaves a model in a folder, and resumes there. This module needs torch.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ...core.shape.category import Category
from ...core.synthesis.recipe import FruitRecipe, Recipe, SurfaceRecipe, ViewRecipe
from ...formats.classifiers import Examples, read_examples, read_head
from ...formats.files import FORMAT_VERSION
from ...formats.labelled.photo_set import PhotoSet
from ...formats.models import MARKER, Model
from ...learn.classifier.crops import NamedCrop
from ...learn.classifier.head import in_any_colours
from ...learn.data.training_set import TrainingSet
from ...learn.schedule import Budget
from ..progress import Progress, Report
from .classifier import examples_of, save_classifier
from .loops import train_in_shared_loop
from .run import RunSettings, TrainingRun

_BATCH_SIZE = 24
_LEARNING_RATE = 1e-3


def sketched_set(
    categories: Sequence[Category],
    photo_sets: Sequence[PhotoSet] = (),
    backdrops: Sequence[Path] = (),
) -> TrainingSet:
    """A training set whose only renders are sketches, with `backdrops` behind some of them."""
    recipe = Recipe(
        fruit=FruitRecipe(ripeness=(0.1, 0.7), deformation=1.3),
        surfaces=SurfaceRecipe(backdrops=tuple(map(str, backdrops))),
        view=ViewRecipe(distance_mm=(250, 1000), elevation_deg=(0, 90), roll_deg=30),
    )
    return TrainingSet(
        datasets=[],
        categories=list(categories),
        samples=[],
        is_crop=[],
        photo_sets=photo_sets,
        own_recipe=recipe,
    )


def train_further(
    start: Model,
    training_set: TrainingSet,
    folder: Path,
    *,
    sketches: float,
    minutes: float,
    stage: str,
    report: Report,
) -> None:
    """Train a copy of a model into `folder`, unless the finished one is there."""
    if (folder / MARKER).exists():
        return
    settings = RunSettings(
        format_version=FORMAT_VERSION,
        method=start.description.method,
        backbone=start.description.backbone,
        pretrained=False,
        side=start.description.side,
        batch_size=_BATCH_SIZE,
        learning_rate=_LEARNING_RATE,
        seed=0,
        categories=tuple(training_set.category_names),
        sketches=sketches,
    )
    train_in_shared_loop(
        TrainingRun(folder, settings, training_set),
        Budget(steps=None, minutes=minutes),
        start_from=start.folder,
        report=lambda progress: report(replace(progress, stage=stage, notice="")),
    )


def extend_classifier(
    start: Model,
    crops: Iterable[NamedCrop],
    folder: Path,
    *,
    kinds: Sequence[str],
    count: int,
    report: Report,
    has_true_colours: bool = True,
) -> None:
    """Teach a copy of a classifier up to `count` more crops, unless the finished one is there.

    Without `has_true_colours`, it does not tell their classes by the colour histogram.
    """
    if (folder / MARKER).exists():
        return

    def reported() -> Iterator[NamedCrop]:
        for done, crop in enumerate(islice(crops, count)):
            report(Progress(done, count, stage="Learning the look"))
            yield crop

    known = read_examples(start)
    added = examples_of(reported(), start)
    if not has_true_colours:
        added = in_any_colours(added, known, seed=0)
    save_classifier(folder, start, Examples.joined(known, added), kinds, start=read_head(start))
