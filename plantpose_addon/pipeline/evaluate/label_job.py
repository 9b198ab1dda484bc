"""Evaluating methods against COCO or YOLO labels, which give only the figures of detection."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import PlantPoseError
from ...core.evaluation import statistics
from ...formats.files import FORMAT_VERSION, exclusive, json_bytes, write_file
from ...formats.folders import Marker, claim_folder
from ...formats.labelled.label_files import holds_only_labels
from ...formats.labelled.photo_set import LabelledPhoto
from ...formats.reports import tables
from ...formats.reports.label_report import gallery_parts
from ...formats.results import review
from ...formats.staging import staged
from ...formats.stored_paths import encode_name
from ..progress import Progress, Report
from .bop_export import stale_bop_results
from .detections import detection_summary
from .inputs import EvaluationInputs
from .label_gallery import photo_card
from .label_inputs import LabelledMethod, open_labelled_truth
from .label_scoring import LabelScorer, PhotoMatches
from .reporting import write_summary

__all__ = ["evaluate_labels", "holds_only_labels"]

_OUTCOMES = ("matched", "missed", "false")
_GALLERY_SIZE = 48
_PHOTOS_PER_REPORT = 50
_NOT_MEASURED = (
    "The labels have no poses, so no error of pose, size or shape is measured, nor 3D IoU or "
    "BOP's recalls, and there is no review for Blender. A match is a box IoU of 0.5 or more."
)


@dataclass(eq=False)
class _Tally:
    """One method's record of each photo, and its count of each outcome for each kind."""

    records: list[bytes] = field(default_factory=list)
    kinds: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, matches: PhotoMatches) -> Counter[str]:
        """Take in a photo, and return its own counts."""
        self.records.append(matches.record())
        of_photo = Counter[str]()
        for kind, of_kind in matches.kinds.items():
            counts = Counter(
                matched=len(of_kind.matched), missed=len(of_kind.missed), false=len(of_kind.false)
            )
            self.kinds[kind].update(counts)
            of_photo.update(counts)
        return of_photo


def evaluate_labels(
    inputs: EvaluationInputs, folder: Path, *, marker: Marker[Any], report: Report
) -> dict[str, Any]:
    """Do as `evaluate` does, for a truth that `holds_only_labels`. `marker` is its metrics."""
    assert inputs.truth is not None
    if inputs.refine:
        raise PlantPoseError(
            "Refining changes only distances, which labels without poses cannot measure.",
            parameters=["refine"],
        )
    truth = open_labelled_truth(Path(inputs.truth), inputs.read_results(), inputs.objects)
    scorer = LabelScorer(truth, inputs.lens)
    names = [method.results.name for method in truth.methods]

    tallies = [_Tally() for _ in names]
    lines: list[list[object]] = [["method", "frame", *_OUTCOMES]]
    failures = Counter[LabelledPhoto]()
    for index, photo in enumerate(truth.photos):
        if index % _PHOTOS_PER_REPORT == 0:
            report(Progress(index, len(truth.photos), "Scoring"))
        for name, tally, matches in zip(names, tallies, scorer.score(photo), strict=True):
            counts = tally.add(matches)
            failures[photo] += counts["missed"] + counts["false"]
            lines.append([name, encode_name(str(photo.path)), *(counts[key] for key in _OUTCOMES)])

    summaries = map(_summary, truth.methods, tallies)
    metrics = {
        "format_version": FORMAT_VERSION,
        "notes": [_NOT_MEASURED, *map(encode_name, truth.notes)],
        "methods": dict(zip(names, summaries, strict=True)),
    }
    report(Progress(0, 1, "Drawing"))
    worst = [photo for photo, _ in failures.most_common(_GALLERY_SIZE)]
    cards = [photo_card(photo, scorer.score(photo)) for photo in worst]

    claim_folder(folder, marker)
    with exclusive(folder):
        with staged(folder, first=marker.name) as staging:
            write_file(staging / marker.name, json_bytes(metrics))
            write_file(staging / "errors.csv", tables.csv_bytes(lines))
            write_summary(staging, metrics, gallery_parts(cards, names))
            # An earlier evaluation's poses would pass for this one's.
            stale = [folder / review.MARKER, *stale_bop_results(folder, staging)]
        for path in stale:
            path.unlink(missing_ok=True)
    return metrics


def _summary(method: LabelledMethod, tally: _Tally) -> dict[str, Any]:
    figures, notes = detection_summary(tally.records)
    by_kind = figures.pop("ap_by_kind", {})
    return {
        **_counted(sum(tally.kinds.values(), Counter[str]())),
        **figures,
        "kinds": {
            kind: _counted(counts) | by_kind.get(kind, {})
            for kind, counts in sorted(tally.kinds.items())
        },
        "notes": [*method.scored.notes, *notes],
    }


def _counted(counts: Counter[str]) -> dict[str, Any]:
    """The counts of the outcomes, with the precision and the recall that they give."""
    matched = counts["matched"]
    summary: dict[str, Any] = {"objects": matched + counts["missed"]}
    summary |= {outcome: counts[outcome] for outcome in _OUTCOMES}
    for key, failure in {"precision": "false", "recall": "missed"}.items():
        if total := matched + counts[failure]:
            summary[key] = statistics.proportion(np.arange(total) < matched)
    return summary
