"""An evaluation's statistics as tables: for reading, and for spreadsheets.

`metrics` is what `metrics.json` holds, and `summaries` is its `methods`.
"""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ...core.evaluation.error_names import ERRORS
from ..results.scores import ResultRow

INTERVAL_NOTE = "Brackets hold 95 % confidence intervals."

_COUNTS = {"objects": "True objects", "matched": "Matched", "missed": "Missed", "false": "False"}
_PROPORTIONS = {
    "recall_5deg_2cm": "Recall at 5°, 2 cm (%)",
    "recall_10deg_10cm": "Recall at 10°, 10 cm (%)",
    "add_auc": "ADD AUC (%)",
    "adds_auc": "ADD-S AUC (%)",
}
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class _Statistic(NamedTuple):
    """A value with its confidence interval, and the decimals that both are shown with."""

    value: float | None
    interval: Sequence[float] | None = None
    decimals: int = 1

    def text(self) -> str:
        if self.value is None:
            return "–"
        if isinstance(self.value, int):
            return f"{self.value:,}"
        text = f"{self.value:.{self.decimals}f}"
        if self.interval is not None:
            low, high = self.interval
            text += f" ({low:.{self.decimals}f}–{high:.{self.decimals}f})"
        return text


def side_by_side(summaries: dict[str, Any]) -> list[list[str]]:
    """A header, then a row for each statistic, with a column for each method."""
    columns = [_statistics(summary) for summary in summaries.values()]
    rows = [["", *summaries]]
    for name in columns[0]:
        rows.append([name, *(column[name].text() for column in columns)])
    return rows


def notes(metrics: dict[str, Any]) -> list[str]:
    """The notes on the ground truth, and then those on each method."""
    texts = list(metrics["notes"])
    for name, summary in metrics["methods"].items():
        texts += [f"{name}: {note}" for note in summary["notes"]]
    return texts


def markdown(metrics: dict[str, Any]) -> str:
    """`table.md`: the methods side by side, and the notes."""
    header, *rows = side_by_side(metrics["methods"])
    lines = [_markdown_row(header), "|---" * len(header) + "|"]
    lines += [_markdown_row(row) for row in rows]
    lines += ["", INTERVAL_NOTE, ""]
    lines += [f"- {_escape_markdown(note)}" for note in notes(metrics)]
    return "".join(f"{line}\n" for line in lines)


def statistics_csv(summaries: dict[str, Any]) -> bytes:
    """`table.csv`: a line for each statistic of each method."""
    lines: list[list[object]] = [["method", "figure", "value", "ci_low", "ci_high"]]
    for method, summary in summaries.items():
        for name, statistic in _statistics(summary).items():
            interval = (None, None) if statistic.interval is None else statistic.interval
            lines.append([method, name, statistic.value, *interval])
    return _csv_bytes(lines)


def errors_csv(rows: list[ResultRow], frame_names: list[str], methods: list[str]) -> bytes:
    """`errors.csv`: a line for each match, miss and false detection."""
    lines: list[list[object]] = [
        ["method", "frame", "object", "outcome", *ERRORS, "ripeness", "visible", "distance_mm"]
    ]
    for row in rows:
        names = [methods[row.method], frame_names[row.frame], row.label, row.outcome]
        errors = [row.errors.get(key) for key in ERRORS]
        lines.append([*names, *errors, row.ripeness, row.visible, row.distance_mm])
    return _csv_bytes(lines)


def _statistics(summary: dict[str, Any]) -> dict[str, _Statistic]:
    """Each statistic of one method, by its name in the tables."""
    statistics = {name: _Statistic(summary[key]) for key, name in _COUNTS.items()}
    for key, name in ERRORS.items():
        decimals = 3 if key == "iou" else 1
        for average in ("mean", "median"):
            interval = summary[key].get(f"{average}_ci")
            statistics[f"{name}, {average}"] = _Statistic(summary[key][average], interval, decimals)
    for key, name in _PROPORTIONS.items():
        if key in summary:
            interval = [100 * limit for limit in summary[key]["ci"]]
            statistics[name] = _Statistic(100 * summary[key]["value"], interval)
        else:
            statistics[name] = _Statistic(None)
    return statistics


def _csv_bytes(lines: Iterable[Sequence[object]]) -> bytes:
    file = io.StringIO()
    csv.writer(file).writerows([_escape_formula(cell) for cell in line] for line in lines)
    return file.getvalue().encode("utf-8-sig")


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell


def _markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(_escape_markdown(cell) for cell in cells)} |"


def _escape_markdown(text: str) -> str:
    one_line = " ".join(text.split())
    return re.sub(r"([\\`*\[\]<>|&]|\b_|_\b)", r"\\\1", one_line)
