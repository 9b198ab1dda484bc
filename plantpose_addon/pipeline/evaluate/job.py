"""Evaluating methods against ground truth, into tables, a report and a review for Blender."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...core.evaluation import statistics
from ...core.evaluation.error_names import ERRORS
from ...core.threads import one_thread
from ...formats.files import FORMAT_VERSION, claim_folder, exclusive, json_bytes, write_file
from ...formats.imaging.cameras import CameraSource, load_lens
from ...formats.reports import tables
from ...formats.reports.evaluation_report import report_bytes
from ...formats.results.review import Review, Row, write_review
from ..progress import Progress, Report, silent
from .figures import gallery
from .inputs import Inputs
from .score_frames import score_frames
from .scoring import ScoredMethod

MARKER = "metrics.json"
REPORT = "report.html"
Source = Path | str


@one_thread
def evaluate(
    predictions: Source | Sequence[Source],
    truth: Source | None,
    out: Source,
    *,
    objects: Mapping[int, str] | None = None,
    camera: CameraSource | None = None,
    dope_units: str | None = None,
    refine: bool = False,
    report: Report = silent,
) -> dict[str, Any]:
    """Score each method's results, write the folder `out`, and return what `metrics.json` holds.

    `NAME=PATH` names a method. `refine` also scores each one after sliding it onto the depth.
    With no `truth`, our own predictions are only made ready for viewing.
    """
    report(Progress(0, 1, "Reading"))
    sources = [predictions] if isinstance(predictions, Source) else predictions
    named = {int(number): name for number, name in (objects or {}).items()}
    lens = None if camera is None else load_lens(camera)
    inputs = Inputs(
        [str(s) for s in sources],
        None if truth is None else str(truth),
        named,
        lens,
        dope_units,
        refine,
    )
    folder, (scorer, methods) = Path(out), inputs.open()
    known = scorer.truth
    claim_folder(folder, MARKER)
    with exclusive(folder):
        rows, records = score_frames(inputs, scorer, methods, folder, report)
        summaries = {
            m.name: _summary(m, [r for r in rows if r.method == k]) for k, m in enumerate(methods)
        }
        metrics = {"format_version": FORMAT_VERSION, "notes": known.notes, "methods": summaries}
        write_file(folder / MARKER, json_bytes(metrics))
        names = [frame.shot.name for frame in known.frames]
        write_review(folder, list(summaries), names, rows, records, scorer.categories)
        write_file(folder / "table.csv", tables.csv_bytes(tables.flat(summaries)))
        write_file(folder / "table.md", tables.markdown(metrics).encode())
        write_file(
            folder / "errors.csv", tables.csv_bytes(tables.errors(rows, names, list(summaries)))
        )
        report(Progress(0, 1, "Drawing"))
        write_file(folder / REPORT, report_bytes(metrics, rows, gallery(Review(folder))))
    return metrics


def _summary(method: ScoredMethod, rows: list[Row]) -> dict[str, Any]:
    """Averages are over the matches. Recalls and areas are over all true objects."""
    counts = Counter(row.outcome for row in rows)
    true = [row for row in rows if row.outcome != "false"]
    summary: dict[str, Any] = {"objects": len(true)}
    summary |= {outcome: counts[outcome] for outcome in ("matched", "missed", "false")}
    table = {key: np.array([row.errors.get(key, np.inf) for row in true]) for key in ERRORS}
    notes = [*method.notes, *(f"{n} were not refined: {why}." for why, n in method.skipped.items())]
    for key, values in table.items():
        found = values[np.isfinite(values)]
        summary[key] = (
            statistics.averages(found) if len(found) else {"mean": None, "median": None, "count": 0}
        )
    if counts["missed"]:
        notes.append(
            f"Means and medians leave out its {counts['missed']} misses; recalls and areas do not."
        )
    has_mesh = np.array([row.has_mesh for row in true], bool)
    if bare := sorted({row.label for row in true if not row.has_mesh}):
        notes.append(f"There is no model of {', '.join(bare)}, so only their poses are scored.")
    if summary["iou"]["count"] < summary["add_mm"]["count"]:
        notes.append("Some frames have no camera, so MSPD and IoU leave them out.")
    for degrees, cm in ((5, 2), (10, 10)) if true else ():
        hits = (table["rotation_deg"] <= degrees) & (table["translation_mm"] <= 10 * cm)
        summary[f"recall_{degrees}deg_{cm}cm"] = statistics.share(hits)
    for name in ("add", "adds") if has_mesh.any() else ():
        summary[f"{name}_auc"] = statistics.area_under_curve(table[f"{name}_mm"][has_mesh])
    return summary | {"notes": notes}
