"""What an evaluation is given, as plain data that each of its processes can open."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import cast

import msgspec

from ...core.errors import PlantPoseError
from ...core.geometry.lens import Lens
from ...formats.ground_truth.frame_index import FrameIndex
from ...formats.ground_truth.frames import GroundTruthFrame
from ...formats.ground_truth.photo_identity import PredictedPhoto
from ...formats.ground_truth.truth import GroundTruth, open_ground_truth
from ...formats.results.given_results import PackedResults, ResultsByImage, pack_results
from ...formats.results.method_results import MethodResults, read_results
from ...formats.stored_paths import encode_name
from .association import Association, ScoredMethod
from .scoring import Scorer

# The ids of a frame that is from no dataset.
_NO_IDS = (-1, -1)

# The name of results in memory that were given none.
_UNNAMED = "results"

# The `predictions` of `evaluate`.
Methods = (
    Path | str | Sequence[Path | str] | Mapping[str, Path | str | ResultsByImage] | ResultsByImage
)


class NamedPath(msgspec.Struct, tag=True):
    """A method's file or folder. With an empty name, it is named after that."""

    name: str
    path: str


class EvaluationInputs(msgspec.Struct):
    """The arguments of `evaluate` that decide the scores."""

    predictions: list[str | NamedPath | PackedResults]
    truth: str | None
    objects: dict[int, str]
    lens: Lens | None
    dope_units: str | None
    refine: bool
    ids: str | None = None

    def open(self) -> Scorer:
        """Read the results and the ground truth, and tie the two together."""
        all_results = self.read_results()
        if self.truth is None:
            truth = _frames_without_truth(all_results)
        else:
            truth = open_ground_truth(self.truth, self.lens)

        association = Association(truth, self.objects, self.ids)
        methods = [association.associate(results) for results in all_results]
        if self.refine:
            if not any(frame.files.depth for frame in truth.frames):
                raise PlantPoseError("The true frames have no depth to refine with.")
            methods += [_with_refinement(method) for method in methods]
        return Scorer(truth, methods)

    def read_results(self) -> list[MethodResults]:
        if not self.predictions:
            raise PlantPoseError("Give the predictions of at least one method.")
        by_name: dict[str, MethodResults] = {}
        for source in self.predictions:
            results = self._read(source)
            name = _unused_name(encode_name(results.name), taken=by_name)
            by_name[name] = replace(results, name=name)
        return list(by_name.values())

    def _read(self, source: str | NamedPath | PackedResults) -> MethodResults:
        if isinstance(source, PackedResults):
            return source.unpack()
        if isinstance(source, str):
            source = _named_path(source)
        results = read_results(Path(source.path), self.dope_units)
        return replace(results, name=source.name) if source.name else results


def method_sources(predictions: Methods) -> list[str | NamedPath | PackedResults]:
    """Each method as plain data. Results in memory are checked and copied."""
    if isinstance(predictions, Path | str):
        return [str(predictions)]
    if not isinstance(predictions, Mapping):
        if not all(isinstance(source, str | PathLike) for source in predictions):
            raise PlantPoseError(
                "A list of predictions holds paths. Give results in memory as a mapping, "
                'as in {"mine": {(scene, image): [Result(...)]}}.'
            )
        return [str(source) for source in predictions]
    if not all(isinstance(value, Path | str | Mapping) for value in predictions.values()):
        return [pack_results(_UNNAMED, cast(ResultsByImage, predictions))]
    return [
        pack_results(str(name), source)
        if isinstance(source, Mapping)
        else NamedPath(str(name), str(source))
        for name, source in predictions.items()
    ]


def _named_path(source: str) -> NamedPath:
    """The parts of `NAME=PATH`. A plain path, even one with `=` in it, has an empty name."""
    name, _, path = source.partition("=")
    if not path or Path(source).exists():
        return NamedPath("", source)
    return NamedPath(name, path)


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
