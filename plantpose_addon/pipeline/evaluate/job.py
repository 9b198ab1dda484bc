"""Evaluating methods against ground truth, into tables, a report and a review for Blender."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from ...core.threads import one_thread
from ...formats.files import FORMAT_VERSION, exclusive, json_bytes, write_file
from ...formats.folders import Marker, check_folder, claim_folder
from ...formats.imaging.cameras import CameraSource, load_lens
from ...formats.results.review import ReviewWriter
from ...formats.results.spool import Spool
from ...formats.staging import staged
from ...formats.stored_paths import encode_name
from ..progress import Progress, Report, silent
from .bop_export import stale_bop_results, write_bop_results
from .detections import detection_summary
from .inputs import EvaluationInputs, Methods, method_sources
from .label_job import evaluate_labels, holds_only_labels
from .reporting import REPORT, write_report
from .score_frames import ScoredFrames, score_frames
from .scoring import Scorer
from .summary import summarise

__all__ = ["MARKER", "REPORT", "evaluate"]

MARKER = "metrics.json"


class _MethodHeader(msgspec.Struct):
    objects: int
    matched: int
    missed: int


class _MetricsHeader(msgspec.Struct):
    """Enough of `metrics.json` to tell it from another program's."""

    format_version: int
    notes: list[str]
    methods: dict[str, _MethodHeader]


_OWN = Marker(MARKER, _MetricsHeader)


@one_thread
def evaluate(
    predictions: Methods,
    truth: Path | str | None,
    out: Path | str,
    *,
    objects: Mapping[int, str] | None = None,
    ids: str | None = None,
    camera: CameraSource | None = None,
    dope_units: str | None = None,
    refine: bool = False,
    report: Report = silent,
) -> dict[str, Any]:
    """Score methods against the ground truth, and write tables, a report and a review.

    Args:
        predictions: Each method's results: a folder from `predict`, BOP's CSV, or MegaPose's or
            DOPE's JSON. A string `NAME=PATH` names the method. A mapping gives each method's name
            with its path, or with its `Result`s for each image, by `(scene, image)` or the
            photo's path.
        truth: A dataset of ours, exported annotations, or a BOP, YCB-Video or PEAR folder. Photos
            with COCO or YOLO labels give only the figures of detection. With None, our own
            predictions are only made ready for viewing.
        out: A new or empty folder, or that of an earlier evaluation, which is replaced once
            this one is whole.
        objects: The category of each true object whose name does not tell it, by the object's
            number, as in `{10: "banana"}`.
        ids: What an `obj_id` in a CSV numbers in a generated dataset: `objects` or `categories`.
        camera: A `Camera`, a camera file or a preset's name, for a BOP dataset that has none.
        dope_units: `m`, `cm` or `mm`, for DOPE's JSON. By default its distances tell the units.
        refine: Also score each method after rescaling its estimates along the ray to fit the depth.
        report: A function that gets each `Progress`.

    Returns:
        What `metrics.json` holds. Its `methods` has each method's statistics by name, and each
        error's key ends in its unit.
    """
    folder = Path(out)
    check_folder(folder, _OWN)
    report(Progress(0, 1, "Reading"))
    if objects is None:
        objects = {}
    inputs = EvaluationInputs(
        predictions=method_sources(predictions),
        truth=None if truth is None else str(truth),
        objects={int(number): name for number, name in objects.items()},
        lens=None if camera is None else load_lens(camera),
        dope_units=dope_units,
        refine=refine,
        ids=ids,
    )
    if truth is not None and holds_only_labels(Path(truth)):
        return evaluate_labels(inputs, folder, marker=_OWN, report=report)

    scorer = inputs.open()
    writer = ReviewWriter(folder, scorer.categories())
    with tempfile.TemporaryFile() as spool_file:
        encoded_frames = Spool(spool_file)
        scored = score_frames(inputs, scorer, writer, encoded_frames, report)
        metrics = _metrics(scorer, scored)
        report(Progress(0, 1, "Drawing"))

        claim_folder(folder, _OWN)
        with exclusive(folder), staged(folder, first=MARKER) as staging:
            review = writer.write(
                staging,
                methods=list(metrics["methods"]),
                frame_names=[encode_name(frame.files.name) for frame in scorer.truth.frames],
                rows=scored.rows,
                encoded_frames=encoded_frames,
            )
            metrics = write_report(review, metrics)
            write_file(staging / MARKER, json_bytes(metrics))
            write_bop_results(staging, scorer, inputs.truth, scored.poses)
            stale = stale_bop_results(folder, staging)
    for path in stale:
        path.unlink()
    return metrics


def _metrics(scorer: Scorer, scored: ScoredFrames) -> dict[str, Any]:
    summaries = {}
    for index, method in enumerate(scorer.methods):
        summary = summarise(method, [row for row in scored.rows if row.method == index])
        figures, notes = detection_summary(records[index] for records in scored.detections)
        for kind, of_kind in figures.pop("ap_by_kind", {}).items():
            if kind in summary["kinds"]:
                summary["kinds"][kind] |= of_kind
        summaries[method.name] = summary | figures | {"notes": [*notes, *summary["notes"]]}
    return {"format_version": FORMAT_VERSION, "notes": scorer.truth.notes, "methods": summaries}
