"""One method's statistics, as `metrics.json` holds them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.evaluation import nocs, statistics
from ...core.evaluation.error_names import ERRORS
from ...formats.results.scores import BopScores, ResultRow, true_rows
from .association import ScoredMethod

# Each recall's key, with its limits in degrees and in millimetres.
_RECALL_LIMITS = {
    "recall_5deg_2cm": (5, 20),
    "recall_5deg_5cm": (5, 50),
    "recall_10deg_10cm": (10, 100),
}
# Each area under the curve of an error of our own, with that error.
_AUC_ERRORS = {"displacement_auc": "displacement_mm", "surface_auc": "surface_mm"}
_MAX_KINDS_IN_NOTE = 8


def summarise(method: ScoredMethod, rows: Sequence[ResultRow]) -> dict[str, Any]:
    """The figures of all of a method's rows, those of each true kind under `kinds`, and notes."""
    by_kind = defaultdict[str, list[ResultRow]](list)
    for row in rows:
        by_kind[row.label].append(row)
    objects = true_rows(rows)

    summary = _figures(rows)
    kinds = sorted({row.label for row in objects})
    summary["kinds"] = {kind: _figures(by_kind[kind]) for kind in kinds}
    summary["notes"] = _notes(method, objects, summary)
    return summary


def _figures(rows: Sequence[ResultRow]) -> dict[str, Any]:
    """Averages are over the matches. Recalls and areas are over all true objects."""
    outcomes = Counter(row.outcome for row in rows)
    objects = true_rows(rows)
    figures: dict[str, Any] = {
        "objects": len(objects),
        "matched": outcomes["matched"],
        "missed": outcomes["missed"],
        "false": outcomes["false"],
    }

    errors = {key: np.array([row.errors.get(key, np.inf) for row in objects]) for key in ERRORS}
    for key, values in errors.items():
        figures[key] = statistics.averages(values[np.isfinite(values)])

    if objects:
        for key, (max_deg, max_mm) in _RECALL_LIMITS.items():
            is_correct = (errors["rotation_deg"] <= max_deg) & (errors["translation_mm"] <= max_mm)
            figures[key] = statistics.proportion(is_correct)

    has_mesh = np.array([row.has_mesh for row in objects], bool)
    if has_mesh.any():
        for key, error_key in _AUC_ERRORS.items():
            figures[key] = statistics.area_under_curve(errors[error_key][has_mesh])
        ious = np.array([row.errors.get("iou3d", 0) for row in objects if row.has_mesh])
        for key, limit in nocs.IOU_LIMITS.items():
            figures[key] = statistics.proportion(ious > limit)
    return figures | _bop_figures([row.bop for row in objects if row.bop is not None])


def _bop_figures(scores: list[BopScores]) -> dict[str, Any]:
    """BOP's recalls and YCB-Video's areas, each over the true objects that can have it."""
    if not scores:
        return {}
    figures = {}
    errors = {
        "add_auc": [item.add_mm for item in scores],
        "adds_auc": [item.adds_mm for item in scores],
    }
    for key, values in errors.items():
        with_misses = [np.inf if value is None else value for value in values]
        figures[key] = statistics.area_under_curve(np.array(with_misses))

    recalls: dict[str, list[float | None]] = {
        "bop_ar": [item.average for item in scores],
        "ar_vsd": [item.vsd for item in scores],
        "ar_mssd": [item.mssd for item in scores],
        "ar_mspd": [item.mspd for item in scores],
    }
    for key, values in recalls.items():
        if known := [value for value in values if value is not None]:
            figures[key] = statistics.proportion(np.array(known))
    return figures


def _notes(method: ScoredMethod, objects: list[ResultRow], summary: dict[str, Any]) -> list[str]:
    """What the statistics leave out."""
    notes = list(method.notes)
    for reason, count in method.not_refined.items():
        notes.append(f"{count} were not refined: {reason}.")
    if unnamed := [kind for kind in summary["kinds"] if kind not in method.kinds.values()]:
        notes.append(_unnamed_note(unnamed, summary))

    scores = [row.bop for row in objects if row.bop is not None]
    if any(item.mspd is None for item in scores):
        notes.append("Some frames have no camera, so MSPD, VSD and IoU leave them out.")
    if without_depth := sum(item.vsd is None and item.mspd is not None for item in scores):
        notes.append(
            f"{without_depth:,} true objects are in frames with no depth, "
            "so VSD and BOP's average recall leave them out."
        )
    if missed := summary["missed"]:
        notes.append(f"Means and medians leave out its {missed} misses; recalls and areas do not.")
    if without_mesh := sorted({row.label for row in objects if not row.has_mesh}):
        labels = ", ".join(without_mesh)
        notes.append(f"There is no model of {labels}, so only their poses are scored.")
    return notes


def _unnamed_note(unnamed: list[str], summary: dict[str, Any]) -> str:
    """A model of one fruit scores low on a dataset of many objects, and its user must see why."""
    count = sum(summary["kinds"][kind]["objects"] for kind in unnamed)
    listed = ", ".join(unnamed[:_MAX_KINDS_IN_NOTE])
    if len(unnamed) > _MAX_KINDS_IN_NOTE:
        listed += " and more"
    return (
        f"It never names {listed}. As in BOP, their {count:,} objects count as missed. "
        f"Of the other {summary['objects'] - count:,} it matches {summary['matched']:,}: "
        "see the figures for each kind."
    )
