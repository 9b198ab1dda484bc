"""An evaluation's figures as tables: for reading, and for spreadsheets."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...core.evaluation.error_names import ERRORS
from ..results.review import Row

COUNTS = {"objects": "True objects", "matched": "Matched", "missed": "Missed", "false": "False"}
SHARES = {
    "recall_5deg_2cm": "Recall at 5°, 2 cm (%)",
    "recall_10deg_10cm": "Recall at 10°, 10 cm (%)",
    "add_auc": "ADD AUC (%)",
    "adds_auc": "ADD-S AUC (%)",
}
Figure = tuple[float | None, Sequence[float] | None]


def figures(summary: dict[str, Any]) -> Iterator[tuple[str, Figure]]:
    """Each figure of one method: its name, its value and its interval."""
    for key, name in COUNTS.items():
        yield name, (summary[key], None)
    for key, name in ERRORS.items():
        for kind in ("mean", "median"):
            yield f"{name}, {kind}", (summary[key][kind], summary[key].get(f"{kind}_ci"))
    for key, name in SHARES.items():
        share = summary.get(key)
        yield (
            name,
            (100 * share["value"], [100 * v for v in share["ci"]]) if share else (None, None),
        )


def side_by_side(summaries: dict[str, Any]) -> list[list[str]]:
    """A header, then a row for each figure, with a column for each method."""
    columns = [dict(figures(summary)) for summary in summaries.values()]
    rows = [[name, *(_cell(name, *column[name]) for column in columns)] for name in columns[0]]
    return [["", *summaries], *rows]


def notes(metrics: dict[str, Any]) -> list[str]:
    own = [
        f"{name}: {note}"
        for name, summary in metrics["methods"].items()
        for note in summary["notes"]
    ]
    return metrics["notes"] + own


def markdown(metrics: dict[str, Any]) -> str:
    table = markdown_table(side_by_side(metrics["methods"]))
    listed = "".join(f"- {_plain(note)}\n" for note in notes(metrics))
    return f"{table}\nBrackets hold 95 % confidence intervals.\n\n{listed}"


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_plain, row))} |\n" for row in rows]
    return "".join([lines[0], "|---" * len(rows[0]) + "|\n", *lines[1:]])


def flat(summaries: dict[str, Any]) -> Iterator[list[Any]]:
    yield ["method", "figure", "value", "ci_low", "ci_high"]
    for method, summary in summaries.items():
        for name, (value, interval) in figures(summary):
            yield [method, name, value, *(interval or (None, None))]


def errors(rows: list[Row], frames: list[str], methods: list[str]) -> Iterator[list[Any]]:
    yield ["method", "frame", "object", "outcome", *ERRORS, "ripeness", "visible", "distance_mm"]
    for row in rows:
        names = methods[row.method], frames[row.frame], row.label, row.outcome
        yield [*names, *map(row.errors.get, ERRORS), row.ripeness, row.visible, row.distance_mm]


def csv_bytes(rows: Iterable[Sequence[Any]]) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    file = io.StringIO()
    csv.writer(file).writerows(
        [
            f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
            for cell in row
        ]
        for row in rows
    )
    return file.getvalue().encode("utf-8-sig")


def _cell(name: str, value: float | None, interval: Sequence[float] | None) -> str:
    if value is None or isinstance(value, int):
        return "–" if value is None else f"{value:,}"
    digits = 3 if "IoU" in name else 1
    bounds = f" ({interval[0]:.{digits}f}–{interval[1]:.{digits}f})" if interval else ""
    return f"{value:.{digits}f}{bounds}"


def _plain(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&]|\b_|_\b)", r"\\\1", " ".join(text.split()))
