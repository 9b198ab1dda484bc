"""One method's statistics, as `metrics.json` holds them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.evaluation import statistics
from ...core.evaluation.error_names import ERRORS
from ...formats.results.scores import ResultRow, true_rows
from .association import ScoredMethod
from .object_scores import object_scores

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

    for key in ERRORS:
        values = [row.errors[key] for row in objects if key in row.errors]
        figures[key] = statistics.averages(np.array(values))
    for key, scores in object_scores(objects).items():
        known = scores[np.isfinite(scores)]
        if len(known):
            figures[key] = statistics.proportion(known)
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
