"""What an evaluation is given, as plain data that each of its processes can open."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import msgspec

from ...core.errors import PlantPoseError
from ...core.geometry.lens import Lens
from ...formats.ground_truth.frame_index import FrameIndex
from ...formats.ground_truth.frames import GroundTruthFrame
from ...formats.ground_truth.photo_identity import PredictedPhoto
from ...formats.ground_truth.truth import GroundTruth, open_ground_truth
from ...formats.results.method_results import MethodResults, read_results
from ...formats.stored_paths import encode_name
from .association import Association, ScoredMethod
from .scoring import Scorer

# The ids of a frame that is from no dataset.
_NO_IDS = (-1, -1)


class EvaluationInputs(msgspec.Struct):
    """The arguments of `evaluate` that decide the scores."""

    predictions: list[str]
    truth: str | None
    objects: dict[int, str]
    lens: Lens | None
    dope_units: str | None
    refine: bool

    def open(self) -> Scorer:
        """Read the results and the ground truth, and tie the two together."""
        all_results = self._read_results()
        if self.truth is None:
            truth = _frames_without_truth(all_results)
        else:
            truth = open_ground_truth(self.truth, self.lens)

        association = Association(truth, self.objects)
        methods = [association.associate(results) for results in all_results]
        if self.refine:
            if not any(frame.files.depth for frame in truth.frames):
                raise PlantPoseError("The true frames have no depth to refine with.")
            methods += [_with_refinement(method) for method in methods]
        return Scorer(truth, methods)

    def _read_results(self) -> list[MethodResults]:
        if not self.predictions:
            raise PlantPoseError("Give the predictions of at least one method.")
        by_name: dict[str, MethodResults] = {}
        for source in self.predictions:
            given_name, path = _name_and_path(source)
            results = read_results(path, self.dope_units)
            name = encode_name(given_name if given_name else results.name)
            name = _unused_name(name, taken=by_name)
            by_name[name] = replace(results, name=name)
        return list(by_name.values())


def _name_and_path(source: str) -> tuple[str, Path]:
    """The parts of `NAME=PATH`. A plain path, even one with `=` in it, has an empty name."""
    name, _, path = source.partition("=")
    if not path or Path(source).exists():
        return "", Path(source)
    return name, Path(path)


def _unused_name(name: str, taken: Collection[str]) -> str:
    candidate = name
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{name} {number}"
    return candidate


def _with_refinement(method: ScoredMethod) -> ScoredMethod:
    return replace(method, name=f"{method.name} + depth", refine=True, not_refined=Counter())


def _frames_without_truth(all_results: list[MethodResults]) -> GroundTruth:
    """The photos that our own results hold, as frames with no objects."""
    photos: list[PredictedPhoto] = []
    for results in all_results:
        known = FrameIndex([_frame_of(photo) for photo in photos])
        own = [image for image in results.images if isinstance(image, PredictedPhoto)]
        photos += [photo for photo in own if known.find(photo) is None]
    if not photos:
        raise PlantPoseError(
            "These results do not say which photos they are of. Give the truth too.",
            parameters=["truth"],
        )
    frames = [_frame_of(photo) for photo in photos]
    return GroundTruth(frames, notes=["There is no ground truth, so nothing is matched."])


def _frame_of(photo: PredictedPhoto) -> GroundTruthFrame:
    return GroundTruthFrame(
        photo.copy, _NO_IDS, objects=[], original=photo.path, original_sha256=photo.sha256
    )
