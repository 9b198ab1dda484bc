"""Teaching a set of models a new fruit, and a sheet of what they then find. It needs torch."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ...core.arrays import Array
from ...core.display.drawing import contact_sheet
from ...core.errors import PlantPoseError
from ...core.shape.category import Category
from ...formats import model_sets
from ...formats.files import write_file
from ...formats.imaging.images import jpeg_bytes
from ...formats.imaging.photos import open_photo
from ...formats.labelled.photo_set import LabelledPhoto, PhotoSet
from ...formats.labelled.pixels import inspect_photo
from ...formats.model_sets import ModelSet
from ...formats.models import SHIPPED, Model
from ...learn.classifier.crops import CropSampler, NamedCrop
from ...learn.data.crops import Crops
from ...learn.sketch.sketches import Sketches
from ..predict.overlay import draw_overlay
from ..predictor import Predictor
from ..progress import Progress, Report
from ..time_left import with_time_left
from ..train.adapting import extend_classifier, sketched_set, train_further
from ..train.classifier import proposals_of

# The shares of the time. The rest is for the scans, for saving the networks and for the sheet.
_SHARES = {"Learning the pose": 0.42, "Learning to find it": 0.22, "Learning the look": 0.1}
# The classifier gets this many crops for each minute of the whole job, within limits.
_CROPS_PER_MINUTE = 100
_CROP_LIMITS = (160, 2400)
_WINDOWS_PER_PHOTO = 12
_PHOTO_SHARE = 0.25

_SHEET_SEED = 1
_SHEET_RENDERS = 16
_SHEET_RENDER_SIDE = 224
_SHEET_COLUMNS = 4
_SHEET_TILE_PX = 320


def train_models(
    category: Category,
    base: ModelSet,
    out: Path,
    *,
    photos: Sequence[Path],
    only: bool,
    minutes: float,
    report: Report,
) -> list[str]:
    """Write the set of `base` and the new fruit into `out`, and return the kinds that it finds.

    The new fruit gets a pose model and a detector of its own, so the others lose nothing.
    """
    assert base.classifier is not None
    stage_minutes = {stage: share * minutes for stage, share in _SHARES.items()}
    pose_stage, detector_stage, _ = stage_minutes
    report = with_time_left(report, stage_minutes)
    model_sets.copy_own_parts(base, out, without=[category.name])
    photo_sets = _photo_sets(category.name, photos)

    is_round = category.is_axial and category.traits.axis == "z"
    train_further(
        Model(SHIPPED / ("round" if is_round else "banana")),
        sketched_set([category]),
        out / model_sets.POSES / model_sets.NEWEST,
        sketches=1,
        minutes=stage_minutes[pose_stage],
        stage=pose_stage,
        report=report,
    )
    added_detector = out / model_sets.ADDED_DETECTORS / model_sets.NEWEST
    train_further(
        Model(SHIPPED / model_sets.DETECTOR),
        sketched_set([category]),
        added_detector,
        sketches=1,
        minutes=stage_minutes[detector_stage],
        stage=detector_stage,
        report=report,
    )

    classifier = Model(base.classifier)
    crop_count = int(np.clip(_CROPS_PER_MINUTE * minutes, *_CROP_LIMITS))
    others = [each for each in base.categories if each.name != category.name]
    crops = _crops(category, others, photo_sets, Model(added_detector), classifier, crop_count)
    extend_classifier(
        classifier,
        crops,
        out / model_sets.CLASSIFIER,
        kinds=list(dict.fromkeys([*classifier.description.categories, category.name])),
        count=crop_count,
        report=report,
        # One scan's colours say little of a kind's, least of all a plastic model's.
        has_true_colours=bool(photo_sets),
    )
    kinds = [category.name] if only else list(dict.fromkeys([*base.kinds, category.name]))
    photographed = {*base.photographed, *(each.names[0] for each in photo_sets)}
    model_sets.write_set(out, kinds, photographed)
    return kinds


def results_sheet(
    category: Category, model: Path, sheet: Path, *, photos: Sequence[Path], report: Report
) -> float:
    """Draw the predictions on new sketches and the photos. Return the share of sketches found."""
    source = Crops(sketched_set([category]), _SHEET_RENDER_SIDE, negatives=False)
    renders = Sketches(source, count=1, seed=_SHEET_SEED).pictures(0, _SHEET_RENDERS)
    predictor = Predictor(model)
    sources: list[Array | Path] = [*renders, *_readable(photos)]
    tiles = []
    found = []
    for done, each in enumerate(sources):
        report(Progress(done, len(sources), stage="Testing"))
        photo = open_photo(each, None)
        fruit = predictor(photo)
        found.append(any(estimate.category.name == category.name for estimate in fruit))
        tiles.append(_square_tile(draw_overlay(photo, fruit)))
    write_file(sheet, jpeg_bytes(contact_sheet(tiles, _SHEET_COLUMNS, _SHEET_TILE_PX)))
    report(Progress(len(sources), len(sources), stage="Testing", picture=str(sheet)))
    return float(np.mean(found[: len(renders)]))


def _square_tile(pixels: Array) -> Array:
    """A picture as a square tile of the sheet, between bars where it is narrower."""
    tile = ImageOps.pad(Image.fromarray(pixels), (_SHEET_TILE_PX, _SHEET_TILE_PX))
    return np.asarray(tile)


def _readable(photos: Sequence[Path]) -> dict[Path, tuple[int, int]]:
    """The size of each photo that can be read. The user has been told of the others."""
    sizes = {}
    for path in photos:
        with suppress(PlantPoseError):
            sizes[path], _ = inspect_photo(path)
    return sizes


def _photo_sets(name: str, photos: Sequence[Path]) -> list[PhotoSet]:
    labelled = [LabelledPhoto(path, size) for path, size in _readable(photos).items()]
    return [PhotoSet(photos[0].parent, "kind", [name], labelled)] if labelled else []


def _crops(
    category: Category,
    others: Sequence[Category],
    photo_sets: Sequence[PhotoSet],
    detector: Model,
    classifier: Model,
    count: int,
) -> Iterator[NamedCrop]:
    """The photos' crops, and then sketches.

    Half of those are of the known kinds, or the look of a sketch would stand for the new one.
    """
    side = classifier.description.side
    propose = proposals_of(detector)
    new = CropSampler(sketched_set([category], photo_sets), propose, side=side, seed=0)
    for photo_set in photo_sets:
        crops = new.from_photos(photo_set, _WINDOWS_PER_PHOTO * len(photo_set.photos))
        yield from islice(crops, int(_PHOTO_SHARE * count))
    sketched = [each for each in others if each.traits.skins] or [category]
    known = CropSampler(sketched_set(sketched), propose, side=side, seed=1)
    for pair in zip(new.from_sketches(count // 2), known.from_sketches(count // 2), strict=True):
        yield from pair
