"""What an evaluation is given, as plain data that each of its processes can open."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import msgspec

from ...core.errors import PlantPoseError
from ...core.geometry.lens import Lens
from ...formats.ground_truth.truth import GroundTruth, GroundTruthFrame, open_ground_truth
from ...formats.results.method_results import MethodResults, read_results
from .scoring import ScoredMethod, Scorer


class Inputs(msgspec.Struct):
    predictions: list[str]
    truth: str | None
    objects: dict[int, str]
    lens: Lens | None
    dope_units: str | None
    refine: bool

    def open(self) -> tuple[Scorer, list[ScoredMethod]]:
        results = _read(self.predictions, self.dope_units)
        known = (
            _without_truth(results)
            if self.truth is None
            else open_ground_truth(self.truth, self.lens)
        )
        scorer = Scorer(known, self.objects)
        methods = [scorer.method(one) for one in results]
        if self.refine:
            if not any(frame.shot.depth for frame in known.frames):
                raise PlantPoseError("The true frames have no depth to refine with.")
            methods += [
                replace(m, name=f"{m.name} + depth", refine=True, skipped=Counter())
                for m in methods
            ]
        return scorer, methods


def _read(sources: list[str], dope_units: str | None) -> list[MethodResults]:
    results: list[MethodResults] = []
    for source in sources:
        given, _, path = source.partition("=")
        if not path or Path(source).exists():
            given, path = "", source
        one, taken = read_results(Path(path), dope_units), {other.name for other in results}
        names = (f"{given or one.name} {k}".removesuffix(" 1") for k in range(1, len(taken) + 2))
        results.append(replace(one, name=next(name for name in names if name not in taken)))
    if not results:
        raise PlantPoseError("Give the predictions of at least one method.")
    return results


def _without_truth(results: list[MethodResults]) -> GroundTruth:
    shots = {image: shot for one in results for image, shot in one.shots.items()}
    if not shots:
        raise PlantPoseError(
            "These results do not say which photos they are of. Give the truth too."
        )
    frames = [
        GroundTruthFrame(shot, (-1, -1), [], Path(str(image))) for image, shot in shots.items()
    ]
    return GroundTruth(frames, ["There is no ground truth, so nothing is matched."])
