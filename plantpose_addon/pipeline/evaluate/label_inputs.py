"""Tying methods' results to labelled photos: images to photos, and labels to classes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ... import presets
from ...core.errors import PlantPoseError
from ...formats.categories import load_category
from ...formats.ground_truth.frame_index import FrameIndex, ImageKey
from ...formats.ground_truth.frames import GroundTruthFrame
from ...formats.ground_truth.object_model import ObjectModel
from ...formats.ground_truth.photo_identity import PredictedPhoto
from ...formats.imaging.frame_files import FrameFiles
from ...formats.labelled.label_files import read_label_files
from ...formats.labelled.named_folders import plain_name
from ...formats.labelled.photo_set import LabelledPhoto, PhotoSet
from ...formats.results.method_results import MethodResults
from ...formats.results.rigid_model import Label, is_deformable, label_of
from .association import ScoredMethod

_MAX_NAMES_IN_NOTE = 8
_MAX_SKIPPED_NOTES = 5
_PLURAL_ENDINGS = ("", "s", "es")


@dataclass(frozen=True, eq=False)
class LabelledMethod:
    """One method's results, with the image that it has of each photo.

    `scored` has its name, its notes for the report, and the models that its poses are drawn with.
    """

    scored: ScoredMethod
    results: MethodResults
    images: dict[LabelledPhoto, ImageKey]


@dataclass(frozen=True, eq=False)
class LabelledTruth:
    """The photos to score on, with the methods.

    Attributes:
        kinds: The kind that each class of the labels stands for, as the methods spell it.
        has_masks: Whether every label has a mask.
        notes: What the report should say about the labels.
    """

    photos: list[LabelledPhoto]
    methods: list[LabelledMethod]
    kinds: dict[str, str]
    has_masks: bool
    notes: list[str]


def open_labelled_truth(
    source: Path, all_results: Sequence[MethodResults], objects: Mapping[int, str]
) -> LabelledTruth:
    """Read the labels. Of several files or splits, those count that a method has photos of.

    `objects` gives the kinds of classes whose names do not tell them, by the classes' ids.
    """
    sets = read_label_files(source)
    parts = _parts(sets)
    photos = [photo for part in parts.values() for photo in part]
    if not photos:
        cause = next((note for photo_set in sets for note in photo_set.skipped), "")
        raise PlantPoseError(f"{source} labels no photo that can be read. {cause}".strip())
    index = FrameIndex([_frame_of(photo) for photo in photos])
    methods = [_with_photos(results, photos, index) for results in all_results]

    seen = {photo for method in methods for photo in method.images}
    unseen = [name for name, part in parts.items() if seen.isdisjoint(part)]
    photos = [photo for name, part in parts.items() if name not in unseen for photo in part]
    notes = _skipped_notes(sets)
    if unseen:
        notes.append(f"No method has a photo of {_listed(unseen)}, so those are not scored.")

    labels = [label for photo in photos for label in photo.fruit]
    without_mask = sum(label.read_mask is None for label in labels)
    if without_mask:
        notes.append(
            f"Mask AP is not measured, since {without_mask:,} of {len(labels):,} labels "
            "have no mask."
        )
    if not any(not label.is_crowd and not label.is_ignored for label in labels):
        notes.append("No object is labelled, so there is no AP, and every detection is false.")

    names = [_names_of(results) for results in all_results]
    kinds = _kinds(sets, set().union(*names), objects)
    shown = {kinds[label.name] for label in labels}
    for method, own_names in zip(methods, names, strict=True):
        _check_kinds(method.scored, own_names, shown)
        if absent := len(photos) - len(method.images):
            note = f"It has nothing for {absent:,} photos, whose objects count as missed."
            method.scored.notes.append(note)
    return LabelledTruth(photos, methods, kinds, has_masks=not without_mask, notes=notes)


def _parts(sets: Sequence[PhotoSet]) -> dict[str, list[LabelledPhoto]]:
    """The photos of each file, or of each of its splits, by the name that notes give them."""
    parts: dict[str, list[LabelledPhoto]] = {}
    sources: dict[Path, Path] = {}
    for photo_set in sets:
        source = photo_set.source
        for photo in photo_set.photos:
            other = sources.setdefault(photo.path, source)
            if other != source:
                raise PlantPoseError(
                    f"Both {other} and {source} label {photo.path}. Give one of them.",
                    parameters=["truth"],
                )
            name = str(source) if photo.split is None else f"the {photo.split} split of {source}"
            parts.setdefault(name, []).append(photo)
    return parts


def _frame_of(photo: LabelledPhoto) -> GroundTruthFrame:
    """A labelled photo has no ids, so it is given some that no results have."""
    return GroundTruthFrame(FrameFiles(photo.path.stem, photo.path), ids=(-1, -1), objects=[])


def _with_photos(
    results: MethodResults, photos: Sequence[LabelledPhoto], index: FrameIndex
) -> LabelledMethod:
    places = {image: index.find(image) for image in results.images}
    images = {photos[place]: image for image, place in places.items() if place is not None}
    unknown = [image for image, place in places.items() if place is None]
    if unknown and not images:
        first = unknown[0]
        cause = f"its first is {first}, and theirs is {photos[0].path}"
        if isinstance(first, PredictedPhoto) and index.has_namesake(first):
            cause = f"its first, {first}, has a labelled photo's name but is another photo"
        raise PlantPoseError(f"No image of {results.name} is among the labelled photos: {cause}.")

    notes = []
    if unknown:
        notes.append(f"{len(unknown):,} of its images have no labels and are not scored.")
    if repeats := len(places) - len(unknown) - len(images):
        notes.append(f"{repeats:,} of its images repeat a photo, of which the last is scored.")
    models = _shipped_models(results)
    if drawn := [str(label) for label, model in models.items() if model is not None]:
        notes.append(f"Without a mesh, its {_listed(drawn)} are drawn in PLANTPose's own shapes.")
    scored = ScoredMethod(results.name, estimates={}, kinds={}, models=models, notes=notes)
    return LabelledMethod(scored, results, images)


def _shipped_models(results: MethodResults) -> dict[Label, ObjectModel | None]:
    """For each label of a rigid estimate, the base mesh of the shipped fruit of that name."""
    estimates = (estimate for image in results.images.values() for estimate in image)
    labels = {label_of(estimate) for estimate in estimates if not is_deformable(estimate)}
    models: dict[Label, ObjectModel | None] = dict.fromkeys(labels)
    for name in presets.files("fruit").keys() & labels:
        models[name] = ObjectModel(number=0, kind=name, category=load_category(name))
    return models


def _skipped_notes(sets: Sequence[PhotoSet]) -> list[str]:
    skipped = [note for photo_set in sets for note in photo_set.skipped]
    notes = [f"Left out: {note}" for note in skipped[:_MAX_SKIPPED_NOTES]]
    if len(skipped) > len(notes):
        notes.append(f"{len(skipped) - len(notes):,} more photos or labels are left out.")
    return notes


def _names_of(results: MethodResults) -> set[str]:
    """What a method knows or has found."""
    found = {str(label_of(estimate)) for image in results.images.values() for estimate in image}
    return found | set(results.categories)


def _kinds(sets: Sequence[PhotoSet], names: set[str], objects: Mapping[int, str]) -> dict[str, str]:
    """Each class's kind: the one that is given, or a method's name for it, or its own name.

    Case, separators and a plural make no difference.
    """
    spellings = {plain_name(name) + end: name for end in _PLURAL_ENDINGS for name in sorted(names)}
    spellings |= {plain_name(name)[:-1] + "ies": name for name in names if name.endswith("y")}
    classes = [entry for photo_set in sets for entry in photo_set.classes.items()]
    kinds = {
        name: name if name in names else spellings.get(plain_name(name), name)
        for _, name in classes
    }
    for number, kind in objects.items():
        meant = {name for class_id, name in classes if class_id == str(number)}
        if len(meant) != 1:
            listed = _listed(f"{class_id}={name}" for class_id, name in classes)
            raise PlantPoseError(
                f"The id {number} is not that of one class. The labels have {listed}.",
                parameters=["objects"],
            )
        kinds[meant.pop()] = kind
    return kinds


def _check_kinds(method: ScoredMethod, names: set[str], shown: set[str]) -> None:
    """Refuse a method that has no kind in common with the labels, and note those that it lacks."""
    if names and shown and names.isdisjoint(shown):
        raise PlantPoseError(
            f"{method.name} finds {_listed(names)}, but the labels show {_listed(shown)}. "
            "Say which class is which fruit, by its id.",
            parameters=["objects"],
        )
    if unnamed := shown - names:
        method.notes.append(f"It never names {_listed(unnamed)}. As in COCO, each has an AP of 0.")


def _listed(names: Iterable[str]) -> str:
    texts = sorted(set(names))
    listed = ", ".join(texts[:_MAX_NAMES_IN_NOTE])
    return f"{listed} and more" if len(texts) > _MAX_NAMES_IN_NOTE else listed
