"""Tying a method's results to the ground truth: its images to frames, its labels to objects."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ...core.errors import PlantPoseError
from ...formats.ground_truth.frame_index import FrameIndex, ImageKey
from ...formats.ground_truth.object_model import ObjectModel
from ...formats.ground_truth.photo_identity import PredictedPhoto
from ...formats.ground_truth.truth import GroundTruth
from ...formats.results.method_results import MethodResults
from ...formats.results.rigid_model import AnyEstimate, Label, label_of
from .result_checks import check_poses, evidence_notes

_MAX_NAMES_IN_MESSAGE = 8


@dataclass(eq=False)
class ScoredMethod:
    """One method's results in the terms of the ground truth.

    Attributes:
        estimates: The estimates in each frame, by the frame's index.
        kinds: The kind of true object that each label means, or None.
        models: The model that each label means, for estimates that have no shape of their own.
        notes: What the report should say about the method.
        refine: Whether each estimate is refined with the depth before it is scored.
        not_refined: How many estimates could not be refined, for each reason.
    """

    name: str
    estimates: dict[int, list[AnyEstimate]]
    kinds: dict[Label, str | None]
    models: dict[Label, ObjectModel | None]
    notes: list[str]
    refine: bool = False
    not_refined: Counter[str] = field(default_factory=Counter)

    @cached_property
    def scored_kinds(self) -> list[str | None]:
        """The kinds that it names, and last None, for the labels that mean no true object."""
        return [*sorted({kind for kind in self.kinds.values() if kind}), None]


class Association:
    """Ties results to one ground truth.

    `objects` names the category of true objects whose own names do not, by their numbers.
    """

    def __init__(self, truth: GroundTruth, objects: Mapping[int, str]) -> None:
        self._truth = truth
        self._objects = objects
        self._index = FrameIndex(truth.frames)
        instances = (instance for frame in truth.frames for instance in frame.objects)
        self._models = {instance.model.number: instance.model for instance in instances}
        self._models_by_kind = {model.kind: model for model in self._models.values()}

    def associate(self, results: MethodResults) -> ScoredMethod:
        """Raises if none of the images, or none of the labels, is in the ground truth."""
        estimates, notes = self._by_frame(results)
        labels = {label_of(estimate) for frame in estimates.values() for estimate in frame}
        labels.update(results.categories)
        by_instance = self._numbers_instances(estimates)

        kinds = {label: self._kind(label, by_instance) for label in labels}
        models = {label: self._model(label, kinds[label], by_instance) for label in labels}
        if not labels:
            # A method that found nothing has missed every object.
            kinds = {kind: kind for kind in self._models_by_kind}
        elif self._models_by_kind and not any(kinds.values()):
            raise PlantPoseError(
                f"{results.name} finds {_listed(labels)}, "
                f"but the truth has {_listed(self._models_by_kind)}. "
                "Say which true object is which fruit.",
                parameters=["objects"],
            )
        if unnamed := set(self._models_by_kind) - set(kinds.values()):
            notes.append(f"It never names {_listed(unnamed)}, so those objects are not scored.")
        if results.source is not None:
            if strangers := [repr(label) for label in labels if kinds[label] is None]:
                notes.append(f"No true object goes with its labels {_listed(strangers)}.")
            notes += check_poses(estimates, models, self._truth.frames, results.source)
        notes += evidence_notes(estimates)
        return ScoredMethod(
            name=results.name, estimates=estimates, kinds=kinds, models=models, notes=notes
        )

    def _by_frame(self, results: MethodResults) -> tuple[dict[int, list[AnyEstimate]], list[str]]:
        """The estimates by their frame's index, and notes on the images and frames left over."""
        frames = self._truth.frames
        notes = []
        estimates: dict[int, list[AnyEstimate]] = {}
        unknown: list[ImageKey] = []
        repeats = 0
        for image, image_estimates in results.images.items():
            index = self._index.find(image)
            if index is None and len(results.images) == 1 and self._may_be_only_frame(image):
                index = 0
                notes.append(f"Its one image is taken to be the truth's, {frames[0].files.name}.")
            if index is None:
                unknown.append(image)
            elif isinstance(image, PredictedPhoto):
                repeats += index in estimates
                estimates[index] = image_estimates
            else:
                estimates.setdefault(index, []).extend(image_estimates)

        if unknown and not estimates:
            raise self._nothing_in_common(results.name, unknown[0])
        if unknown:
            where = "have no ground truth" if self._truth.targets_file is None else "are no targets"
            notes.append(f"{len(unknown)} of its images {where} and are not scored.")
        if namesakes := sum(self._is_namesake(image) for image in unknown):
            notes.append(f"{namesakes} of those have a true frame's name, but are other photos.")
        if repeats:
            notes.append(f"{repeats} of its images repeat a photo, of which the last is scored.")
        if absent := len(frames) - len(estimates):
            notes.append(f"It has nothing for {absent} frames, whose objects count as missed.")
        return estimates, notes

    def _may_be_only_frame(self, image: ImageKey) -> bool:
        """One photo goes with one frame whatever its name, unless they can be told apart."""
        if len(self._truth.frames) > 1 or self._truth.targets_file is not None:
            return False
        if isinstance(image, PredictedPhoto):
            return not self._index.can_compare(image, 0)
        return isinstance(image, Path)

    def _is_namesake(self, image: ImageKey) -> bool:
        return isinstance(image, PredictedPhoto) and self._index.has_namesake(image)

    def _nothing_in_common(self, method: str, first: ImageKey) -> PlantPoseError:
        among = "the true frames"
        if self._truth.targets_file is not None:
            among += f" that {self._truth.targets_file.name} lists"
        if self._is_namesake(first):
            cause = f"its first, {first}, has a true frame's name but is another photo"
        else:
            cause = f"its first is {first}, and theirs is {self._truth.frames[0].files.name}"
        return PlantPoseError(f"No image of {method} is among {among}: {cause}.")

    def _numbers_instances(self, estimates: dict[int, list[AnyEstimate]]) -> bool:
        """Whether numeric labels are the true objects' own numbers, rather than categories'.

        Each fruit of a generated dataset has a number of its own, but our CSV numbers categories.
        """
        is_generated = any(model.category and not model.path for model in self._models.values())
        if not is_generated:
            return True
        for index, frame_estimates in estimates.items():
            numbers = {instance.model.number for instance in self._truth.frames[index].objects}
            if any(label_of(estimate) not in numbers for estimate in frame_estimates):
                return False
        return True

    def _kind(self, label: Label, by_instance: bool) -> str | None:
        """The kind of true object that a label means, by its number or else by its name."""
        if isinstance(label, int) and not by_instance:
            names = self._truth.categories
            return names[label - 1] if 0 < label <= len(names) else None

        number = _number_in(label)
        if number is not None:
            return self._models[number].kind if number in self._models else None

        name = str(label)
        for number, category_name in self._objects.items():
            if category_name == name and number in self._models:
                return self._models[number].kind
        if name in self._models_by_kind:
            return name
        # So `banana` means `011_banana`, unless there are other bananas.
        similar = [kind for kind in self._models_by_kind if _words(name) <= _words(kind)]
        return similar[0] if len(similar) == 1 else None

    def _model(self, label: Label, kind: str | None, by_instance: bool) -> ObjectModel | None:
        """The very object that a label numbers, or else the base mesh or the model of its kind."""
        number = _number_in(label)
        if by_instance and number in self._models:
            return self._models[number]
        if kind not in self._models_by_kind:
            return None
        model = self._models_by_kind[kind]
        if model.category is None:
            return model
        return ObjectModel(model.number, model.kind, category=model.category)


def _number_in(label: Label) -> int | None:
    """The number in a label such as `5`, `obj_000005` or `ycbv-obj_000005`."""
    found = re.fullmatch(r"(?:.*obj_)?(\d+)", str(label))
    return int(found[1]) if found else None


def _words(name: str) -> set[str]:
    """The runs of letters in a name, or the name itself if it has none."""
    words = set(re.findall(r"[^\W\d_]+", name.casefold()))
    return words if words else {name}


def _listed(names: Iterable[object]) -> str:
    texts = sorted(str(name) for name in names)
    listed = ", ".join(texts[:_MAX_NAMES_IN_MESSAGE])
    return f"{listed} and more" if len(texts) > _MAX_NAMES_IN_MESSAGE else listed
