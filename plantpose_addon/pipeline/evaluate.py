"""Evaluating methods against ground truth, into tables, a report and a review for Blender."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core import statistics
from ..core.errors import PlantPoseError
from ..core.names import ERRORS
from ..core.threads import one_thread
from ..formats import tables
from ..formats.cameras import CameraSource
from ..formats.files import FORMAT_VERSION, claim_folder, exclusive, json_bytes, write_file
from ..formats.report import report_bytes
from ..formats.results import Results, read_results
from ..formats.review import FrameRecord, Item, Review, Row, write_review
from ..formats.shots import Shot
from ..formats.truth import Frame, Truth, open_truth
from .figures import gallery
from .progress import Progress, Report, silent
from .scoring import Method, Scorer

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
    folder, results = Path(out), _read(predictions, dope_units)
    known = _without_truth(results) if truth is None else open_truth(truth, camera)
    scorer = Scorer(known, {int(number): name for number, name in (objects or {}).items()})
    methods = [scorer.method(one) for one in results]
    if refine:
        if not any(frame.shot.depth for frame in known.frames):
            raise PlantPoseError("The true frames have no depth to refine with.")
        methods += [
            replace(m, name=f"{m.name} + depth", refine=True, skipped=Counter()) for m in methods
        ]
    claim_folder(folder, MARKER)
    with exclusive(folder):
        rows, records = list[Row](), list[bytes]()
        for index, frame in enumerate(known.frames):
            items, own = scorer.score(index, methods)
            rows += own
            records.append(_record(frame.shot, items, folder))
            if index % 50 == 0:
                report(Progress(index, len(known.frames), "Scoring"))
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


def _read(sources: Source | Sequence[Source], dope_units: str | None) -> list[Results]:
    results: list[Results] = []
    for source in [sources] if isinstance(sources, Source) else sources:
        given, _, path = str(source).partition("=")
        if not path or Path(source).exists():
            given, path = "", str(source)
        one, taken = read_results(Path(path), dope_units), {other.name for other in results}
        names = (f"{given or one.name} {k}".removesuffix(" 1") for k in range(1, len(taken) + 2))
        results.append(replace(one, name=next(name for name in names if name not in taken)))
    if not results:
        raise PlantPoseError("Give the predictions of at least one method.")
    return results


def _without_truth(results: list[Results]) -> Truth:
    shots = {image: shot for one in results for image, shot in one.shots.items()}
    if not shots:
        raise PlantPoseError(
            "These results do not say which photos they are of. Give the truth too."
        )
    frames = [Frame(shot, (-1, -1), [], Path(str(image))) for image, shot in shots.items()]
    return Truth(frames, ["There is no ground truth, so nothing is matched."])


def _record(shot: Shot, items: list[Item], folder: Path) -> bytes:
    """Files that lie beside the evaluation are named relative to it, so both can move together."""
    home = str(folder.absolute().parent) + os.sep
    paths = (str(path.absolute()) if path else None for path in (shot.photo, shot.depth))
    photo, depth = (f"../{p[len(home) :]}" if p and p.startswith(home) else p for p in paths)
    camera, distortion = (shot.lens.camera, shot.lens.distortion) if shot.lens else (None, ())
    return json_bytes(FrameRecord(photo, camera, distortion, depth, shot.depth_scale, items), 0)


def _summary(method: Method, rows: list[Row]) -> dict[str, Any]:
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
