"""What each of a method's labels means in the truth: one object, or a kind.

A row's meaning follows from the row, the truth and the options. Other rows never change it.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...core.errors import PlantPoseError
from ...formats.ground_truth.frames import GroundTruthFrame
from ...formats.ground_truth.object_model import ObjectModel
from ...formats.ground_truth.truth import GroundTruth
from ...formats.results.rigid_model import AnyEstimate, Label, RigidModel

ID_MEANINGS = ("objects", "categories")


class Labels:
    """Reads labels for one ground truth. `objects` and `ids` are those of `evaluate`.

    Once `settle` has run, a number always means the true object that has it.
    """

    def __init__(self, truth: GroundTruth, objects: Mapping[int, str], ids: str | None) -> None:
        _check_ids(truth, ids)
        self._truth = truth
        self._objects = objects
        self._ids = ids
        instances = (instance for frame in truth.frames for instance in frame.objects)
        self._models = {instance.model.number: instance.model for instance in instances}
        self._models_by_kind = {model.kind: model for model in self._models.values()}
        scans = Counter(model.kind for model in self._models.values() if model.category is None)
        self._kinds_of_many_scans = {kind for kind, count in scans.items() if count > 1}

    @property
    def true_kinds(self) -> list[str]:
        return list(self._models_by_kind)

    def settle(self, method: str, estimates: dict[int, Sequence[AnyEstimate]]) -> list[str]:
        """Relabel, in place, the estimates whose meaning depends on their frame. Returns notes."""
        row_count = 0
        category_like_count = 0
        own_fruit_count = 0
        for index in estimates:
            in_frame = estimates[index] = list(estimates[index])
            frame = self._truth.frames[index]
            for place, estimate in enumerate(in_frame):
                rigid = estimate.category
                if not isinstance(rigid, RigidModel):
                    continue
                row_count += 1
                label = rigid.label
                if not isinstance(label, int):
                    label = self._scan_in(frame, label)
                elif not self._is_open(label):
                    label = self._by_options(label)
                elif label == _number_in_line(frame, estimate):
                    own_fruit_count += 1
                else:
                    category_like_count += 1
                    if len(self._truth.categories) == 1:
                        label = self._truth.categories[0]
                if label != rigid.label:
                    in_frame[place] = replace(estimate, category=replace(rigid, label=label))

        if 2 * category_like_count <= row_count:
            return []
        if len(self._truth.categories) > 1:
            raise PlantPoseError(
                f"The obj_ids of {method} could number the truth's single fruit, its categories "
                f"({', '.join(self._truth.categories)}) or a model's own. Say which, or name "
                "each row's kind in a column called category. PLANTPose's results.csv needs only "
                "the predictions.json beside it.",
                parameters=["ids", "objects"],
            )
        if not own_fruit_count:
            return []
        return [
            f"Its obj_id 1 is also the number of one fruit, whose true shape {own_fruit_count} of "
            "its rows get. For the base mesh, say that its ids are categories."
        ]

    def kind(self, label: Label) -> str | None:
        """The kind of true object that a label means, by its number or else by its name."""
        if label in self._models_by_kind or label in self._truth.categories:
            return str(label)
        number = _number_in(label)
        if number is not None:
            return self._models[number].kind if number in self._models else None

        name = str(label)
        if not self._truth.categories:
            for number, category_name in self._objects.items():
                if category_name == name and number in self._models:
                    return self._models[number].kind
        # So `banana` means `011_banana`, unless there are other bananas.
        similar = [kind for kind in self._models_by_kind if _words(name) <= _words(kind)]
        return similar[0] if len(similar) == 1 else None

    def model(self, label: Label) -> ObjectModel | None:
        """The very object that a label numbers, or else the base mesh or the model of its kind."""
        number = _number_in(label)
        if number in self._models and label not in self._truth.categories:
            return self._models[number]
        kind = self.kind(label)
        if kind not in self._models_by_kind:
            return None
        model = self._models_by_kind[kind]
        if model.category is None:
            return model
        return ObjectModel(model.number, model.kind, category=model.category)

    def _is_open(self, number: int) -> bool:
        """Whether a category has this number too, and no option says which is meant."""
        is_settled = self._ids is not None or number in self._objects
        return not is_settled and 0 < number <= len(self._truth.categories)

    def _by_options(self, number: int) -> Label:
        """In a generated dataset, the category's name if the options make a number mean one."""
        names = self._truth.categories
        if not names or self._ids == "objects":
            return number
        if number in self._objects:
            return self._objects[number]
        if self._ids is None:
            return number
        return names[number - 1] if 0 < number <= len(names) else f"category {number}"

    def _scan_in(self, frame: GroundTruthFrame, name: str) -> Label:
        """Where a kind has many scans and no base mesh, its name means the one in the frame."""
        if not self._kinds_of_many_scans or _number_in(name) is not None:
            return name
        kind = self.kind(name)
        numbers = {item.model.number for item in frame.objects if item.model.kind == kind}
        return numbers.pop() if kind in self._kinds_of_many_scans and len(numbers) == 1 else name


def _check_ids(truth: GroundTruth, ids: str | None) -> None:
    if ids is not None and ids not in ID_MEANINGS:
        raise PlantPoseError(
            f"An obj_id numbers {' or '.join(ID_MEANINGS)}, not {ids!r}.", parameters=["ids"]
        )
    if ids == "categories" and not truth.categories:
        raise PlantPoseError(
            "Only a generated dataset numbers its categories, and this truth is none.",
            parameters=["ids"],
        )


def _number_in_line(frame: GroundTruthFrame, estimate: AnyEstimate) -> int | None:
    """The number of the true object that lies most nearly in an estimate's direction."""
    if not frame.objects:
        return None
    positions = np.array([item.T_camera_model[:3, 3] for item in frame.objects])
    directions = positions / np.linalg.norm(positions, axis=1, keepdims=True)
    nearest = np.argmax(directions @ estimate.T_camera_fruit[:3, 3])
    return frame.objects[nearest].model.number


def _number_in(label: Label) -> int | None:
    """The number in a label such as `5`, `obj_000005` or `ycbv-obj_000005`."""
    found = re.fullmatch(r"(?:.*obj_)?(\d+)", str(label))
    return int(found[1]) if found else None


def _words(name: str) -> set[str]:
    """The runs of letters in a name, or the name itself if it has none."""
    words = set(re.findall(r"[^\W\d_]+", name.casefold()))
    return words if words else {name}
