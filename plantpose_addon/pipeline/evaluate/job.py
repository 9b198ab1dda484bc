"""Evaluating methods against ground truth, into tables, a report and a review for Blender."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ...core.threads import one_thread
from ...formats.files import FORMAT_VERSION, exclusive, json_bytes, write_file
from ...formats.folders import Marker, check_folder, claim_folder
from ...formats.imaging.cameras import CameraSource, load_lens
from ...formats.reports import tables
from ...formats.reports.evaluation_report import report_bytes
from ...formats.results.review import Review, ReviewWriter
from ...formats.results.scores import ResultRow
from ...formats.staging import staged
from ...formats.stored_paths import encode_name
from ..progress import Progress, Report, silent
from .figures import gallery
from .inputs import EvaluationInputs
from .score_frames import score_frames
from .scoring import Scorer
from .summary import summarise

MARKER = "metrics.json"
REPORT = "report.html"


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
    predictions: Path | str | Sequence[Path | str],
    truth: Path | str | None,
    out: Path | str,
    *,
    objects: Mapping[int, str] | None = None,
    camera: CameraSource | None = None,
    dope_units: str | None = None,
    refine: bool = False,
    report: Report = silent,
) -> dict[str, Any]:
    """Score methods against the ground truth, and write tables, a report and a review.

    Args:
        predictions: Each method's results: a folder from `predict`, BOP's CSV, or MegaPose's or
            DOPE's JSON. A string `NAME=PATH` names the method.
        truth: A dataset of ours, exported annotations, or a BOP or YCB-Video folder. With None,
            our own predictions are only made ready for viewing.
        out: A new or empty folder, or that of an earlier evaluation, which is replaced once
            this one is whole.
        objects: The category of each true object whose name does not tell it, by the object's
            number, as in `{10: "banana"}`.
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
    if isinstance(predictions, Path | str):
        predictions = [predictions]
    if objects is None:
        objects = {}
    inputs = EvaluationInputs(
        predictions=[str(source) for source in predictions],
        truth=None if truth is None else str(truth),
        objects={int(number): name for number, name in objects.items()},
        lens=None if camera is None else load_lens(camera),
        dope_units=dope_units,
        refine=refine,
    )
    scorer = inputs.open()
    writer = ReviewWriter(folder, scorer.categories())
    scored = score_frames(inputs, scorer, writer, report)
    metrics = _metrics(scorer, scored.rows)
    frame_names = [encode_name(frame.files.name) for frame in scorer.truth.frames]
    report(Progress(0, 1, "Drawing"))

    claim_folder(folder, _OWN)
    with exclusive(folder), staged(folder, first=MARKER) as staging:
        write_file(staging / MARKER, json_bytes(metrics))
        writer.write(
            staging,
            methods=list(metrics["methods"]),
            frame_names=frame_names,
            rows=scored.rows,
            encoded_frames=scored.encoded_frames,
        )
        _write_tables(staging, metrics, scored.rows, frame_names)
        cards = gallery(Review(staging, destination=folder))
        write_file(staging / REPORT, report_bytes(metrics, scored.rows, cards))
    return metrics


def _metrics(scorer: Scorer, rows: list[ResultRow]) -> dict[str, Any]:
    summaries = {}
    for index, method in enumerate(scorer.methods):
        summaries[method.name] = summarise(method, [row for row in rows if row.method == index])
    return {"format_version": FORMAT_VERSION, "notes": scorer.truth.notes, "methods": summaries}


def _write_tables(
    folder: Path, metrics: dict[str, Any], rows: list[ResultRow], frame_names: list[str]
) -> None:
    summaries = metrics["methods"]
    write_file(folder / "table.csv", tables.statistics_csv(summaries))
    write_file(folder / "table.md", tables.markdown(metrics).encode())
    write_file(folder / "errors.csv", tables.errors_csv(rows, frame_names, list(summaries)))
