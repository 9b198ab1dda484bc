"""One method's statistics, as `metrics.json` holds them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.evaluation import statistics
from ...core.evaluation.error_names import ERRORS
from ...formats.results.scores import ResultRow, true_rows
from .association import ScoredMethod

# Each recall's key, with its limits in degrees and in millimetres.
_RECALL_LIMITS = {"recall_5deg_2cm": (5, 20), "recall_10deg_10cm": (10, 100)}
# Each area under a curve, with the error whose recall it is of.
_AUC_ERRORS = {"add_auc": "add_mm", "adds_auc": "adds_mm"}


def summarise(method: ScoredMethod, rows: Sequence[ResultRow]) -> dict[str, Any]:
    """Averages are over the method's matches. Recalls and areas are over all true objects."""
    outcomes = Counter(row.outcome for row in rows)
    objects = true_rows(rows)
    summary: dict[str, Any] = {
        "objects": len(objects),
        "matched": outcomes["matched"],
        "missed": outcomes["missed"],
        "false": outcomes["false"],
    }

    errors = {key: np.array([row.errors.get(key, np.inf) for row in objects]) for key in ERRORS}
    for key, values in errors.items():
        summary[key] = statistics.averages(values[np.isfinite(values)])

    if objects:
        for key, (max_deg, max_mm) in _RECALL_LIMITS.items():
            is_correct = (errors["rotation_deg"] <= max_deg) & (errors["translation_mm"] <= max_mm)
            summary[key] = statistics.proportion(is_correct)

    has_mesh = np.array([row.has_mesh for row in objects], bool)
    if has_mesh.any():
        for key, error_key in _AUC_ERRORS.items():
            summary[key] = statistics.area_under_curve(errors[error_key][has_mesh])

    summary["notes"] = _notes(method, objects, summary)
    return summary


def _notes(method: ScoredMethod, objects: list[ResultRow], summary: dict[str, Any]) -> list[str]:
    """What the statistics leave out."""
    notes = list(method.notes)
    for reason, count in method.not_refined.items():
        notes.append(f"{count} were not refined: {reason}.")
    if missed := summary["missed"]:
        notes.append(f"Means and medians leave out its {missed} misses; recalls and areas do not.")
    if without_mesh := sorted({row.label for row in objects if not row.has_mesh}):
        labels = ", ".join(without_mesh)
        notes.append(f"There is no model of {labels}, so only their poses are scored.")
    if summary["iou"]["count"] < summary["add_mm"]["count"]:
        notes.append("Some frames have no camera, so MSPD and IoU leave them out.")
    return notes
