"""Evaluating methods against ground truth, into tables, a report and a review for Blender."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...core.threads import one_thread
from ...formats.files import FORMAT_VERSION, claim_folder, exclusive, json_bytes, write_file
from ...formats.imaging.cameras import CameraSource, load_lens
from ...formats.reports import tables
from ...formats.reports.evaluation_report import report_bytes
from ...formats.results.review import Review, ReviewWriter
from ...formats.results.scores import ResultRow
from ..progress import Progress, Report, silent
from .figures import gallery
from .inputs import EvaluationInputs
from .score_frames import score_frames
from .scoring import Scorer
from .summary import summarise

MARKER = "metrics.json"
REPORT = "report.html"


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
        out: The folder to write.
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

    folder = Path(out)
    claim_folder(folder, MARKER)
    with exclusive(folder):
        writer = ReviewWriter(folder, scorer.categories())
        scored = score_frames(inputs, scorer, writer, report)
        metrics = _metrics(scorer, scored.rows)
        write_file(folder / MARKER, json_bytes(metrics))

        frame_names = [frame.files.name for frame in scorer.truth.frames]
        writer.write(
            methods=list(metrics["methods"]),
            frame_names=frame_names,
            rows=scored.rows,
            encoded_frames=scored.encoded_frames,
        )
        _write_tables(folder, metrics, scored.rows, frame_names)
        report(Progress(0, 1, "Drawing"))
        write_file(folder / REPORT, report_bytes(metrics, scored.rows, gallery(Review(folder))))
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
