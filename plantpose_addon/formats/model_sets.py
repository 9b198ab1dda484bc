"""The networks that predict together: pose models, a detector and a classifier."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from .. import presets
from ..core.errors import PlantPoseError
from ..core.shape.category import Category
from . import classifiers
from .files import FORMAT_VERSION, json_bytes, read_document, write_file
from .models import MARKER as MODEL_MARKER
from .models import NETWORK, SET_MARKER, SHIPPED, Model, model_folder, read_description

# A set's folder may have these. For each that it lacks, the shipped ones serve.
POSES = "poses"
DETECTOR = "detector"
CLASSIFIER = "classifier"
# The folder of the detectors that added fruit bring with them.
ADDED_DETECTORS = "added-detectors"
# The models in `POSES` and `ADDED_DETECTORS` go by their folders' names, and this one is first.
NEWEST = "000"

# A kind that the user asks for is likelier than the rest. One that is known to be there is more so.
_ASKED_FOR_ODDS = 6.0
_KNOWN_ODDS = 100.0
# Real fruit vary more than a scan's sketches, so the classifier underrates a kind without photos.
_UNPHOTOGRAPHED_ODDS = 9.0

# The detector of all kinds often boxes only a part of a banana.
_BANANA_DETECTOR = SHIPPED / "banana-detector"


class SetDescription(Struct):
    """The contents of `models.json`. The fields are as in `ModelSet`."""

    format_version: int
    kinds: list[str]
    photographed: list[str] = []


@dataclass(frozen=True, eq=False)
class ModelSet:
    """What a predictor loads.

    Attributes:
        poses: The pose models. The first that knows a kind is used for it.
        kinds: The fruit to find.
        detector: The detector's folder.
        classifier: The classifier's folder, if it knows all the kinds.
        added_detectors: The folders of detectors of one kind each, which run beside that one.
        checks_detections: Whether the classifier judges the detector's boxes. It names a user's
            boxes in any case.
        prior_odds: How many times as likely a fruit is to be of one of the `kinds` as of another.
        photographed: The kinds of which the classifier has seen the user's photos.
    """

    poses: list[Model]
    kinds: list[str]
    detector: Path
    classifier: Path | None
    added_detectors: Sequence[Path] = ()
    checks_detections: bool = True
    prior_odds: float = _ASKED_FOR_ODDS
    photographed: Sequence[str] = ()

    @property
    def categories(self) -> list[Category]:
        """The categories of all the pose models, each from the first that has it."""
        return [
            category
            for model in self.poses
            for name, category in zip(model.description.categories, model.categories, strict=True)
            if self.pose_model(name) is model
        ]

    @property
    def prior(self) -> dict[str, float]:
        """How many times as likely each of the `kinds` is as a kind that is not among them."""
        photographed = {*presets.KINDS, *self.photographed}
        return {
            kind: self.prior_odds * (1 if kind in photographed else _UNPHOTOGRAPHED_ODDS)
            for kind in self.kinds
        }

    @cached_property
    def detector_models(self) -> list[Model]:
        """The detector and then the added ones, which are read once for all who use this set."""
        return [Model(folder) for folder in (self.detector, *self.added_detectors)]

    @cached_property
    def classifier_model(self) -> Model | None:
        return None if self.classifier is None else Model(self.classifier)

    def only(self, kinds: list[str]) -> "ModelSet":
        """The set for kinds that are known to be there, with only the models that they need."""
        needed = [self.pose_model(kind) for kind in kinds]
        return replace(
            self,
            poses=[model for model in self.poses if model in needed],
            kinds=kinds,
            prior_odds=_KNOWN_ODDS,
            added_detectors=[
                folder
                for folder in self.added_detectors
                if set(read_description(folder).categories) & set(kinds)
            ],
        )

    def pose_model(self, kind: str) -> Model:
        """The pose model for one of the `kinds`."""
        return next(model for model in self.poses if kind in model.description.categories)

    @property
    def sha256(self) -> str:
        """The SHA-256 of one pose model's network, or that of several models' hashes."""
        if len(self.poses) == 1:
            return self.poses[0].sha256
        return hashlib.sha256("".join(model.sha256 for model in self.poses).encode()).hexdigest()


def shipped_set(kinds: list[str] | None = None) -> ModelSet:
    """The shipped networks, for all their kinds or for these."""
    return _set_in(SHIPPED, kinds or list(presets.KINDS))


def open_models(source: Path | str | None) -> ModelSet:
    """The set for a shipped name, a set's folder, or a single model's folder.

    A single model comes as a pose model, with the shipped detector and classifier.
    """
    if not source:
        return shipped_set()
    folder = model_folder(source)
    if folder.parent == SHIPPED and str(source) in presets.MODELS:
        return shipped_set(str(source).split("-"))
    if (folder / SET_MARKER).exists():
        description = read_document(folder / SET_MARKER, SetDescription)
        return replace(_set_in(folder, description.kinds), photographed=description.photographed)
    model = Model(folder)
    kinds = model.description.categories
    classifier = _if_it_knows(SHIPPED / CLASSIFIER, kinds)
    return ModelSet([model], kinds, SHIPPED / DETECTOR, classifier, _shipped_detectors(kinds))


def write_set(folder: Path, kinds: list[str], photographed: Iterable[str] = ()) -> None:
    """Mark a folder whose models are complete as a set that finds these kinds."""
    description = SetDescription(FORMAT_VERSION, kinds, sorted(set(photographed)))
    write_file(folder / SET_MARKER, json_bytes(description))


def copy_own_parts(models: ModelSet, folder: Path, *, without: Sequence[str] = ()) -> None:
    """Copy the pose models and added detectors that are not shipped, but those of these kinds."""
    pose_folders = [model.folder for model in models.poses]
    for part, sources in ((POSES, pose_folders), (ADDED_DETECTORS, models.added_detectors)):
        for index, source in enumerate(sources, start=1):
            is_left_out = set(read_description(source).categories) <= set(without)
            if source.parent != SHIPPED and not is_left_out:
                copy_model(source, folder / part / f"{index:03}")


def copy_set(models: ModelSet, folder: Path) -> None:
    """Write a set with copies of all its parts that are not shipped."""
    copy_own_parts(models, folder)
    for part, source in ((DETECTOR, models.detector), (CLASSIFIER, models.classifier)):
        if source is not None and source.parent != SHIPPED:
            copy_model(source, folder / part)
    write_set(folder, models.kinds, models.photographed)


def copy_model(source: Path, folder: Path) -> None:
    """Copy what prediction needs of a model, and not its checkpoint or logs. Its marker is last."""
    names = [NETWORK, classifiers.HEAD, classifiers.EXAMPLES]
    files = [*(source / name for name in names), *(source / "categories").rglob("*")]
    for path in filter(Path.is_file, [*files, source / MODEL_MARKER]):
        write_file(folder / path.relative_to(source), path.read_bytes())


def refuse_as_output(source: Path | str | None, out: Path) -> None:
    """Refuse to write a set over the one that it is made from."""
    if source and model_folder(source).resolve() == out.resolve():
        raise PlantPoseError(
            f"{out} holds the model to start from. Choose a new folder.", parameters=["out"]
        )


def _set_in(folder: Path, kinds: list[str]) -> ModelSet:
    shipped = dict.fromkeys(SHIPPED / presets.MODELS[kind] for kind in presets.KINDS)
    poses = []
    missing = set(kinds)
    for pose_folder in (*_models_in(folder / POSES), *shipped):
        known = set(read_description(pose_folder).categories)
        if missing & known:
            poses.append(Model(pose_folder))
            missing -= known
    if missing or not kinds:
        lacking = ", ".join(sorted(missing)) or "any fruit"
        raise PlantPoseError(f"{folder} has no pose model for {lacking}.")

    def part(name: str) -> Path:
        return folder / name if (folder / name).exists() else SHIPPED / name

    return ModelSet(
        poses=poses,
        kinds=kinds,
        detector=part(DETECTOR),
        classifier=_if_it_knows(part(CLASSIFIER), kinds),
        added_detectors=[*_models_in(folder / ADDED_DETECTORS), *_shipped_detectors(kinds)],
    )


def _shipped_detectors(kinds: list[str]) -> list[Path]:
    return [_BANANA_DETECTOR] if "banana" in kinds else []


def _models_in(folder: Path) -> list[Path]:
    return [path.parent for path in sorted(folder.glob(f"*/{MODEL_MARKER}"))]


def _if_it_knows(classifier: Path, kinds: list[str]) -> Path | None:
    return classifier if set(kinds) <= set(read_description(classifier).categories) else None
