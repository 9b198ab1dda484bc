"""An evaluation's statistics as tables: for reading, and for spreadsheets.

`metrics` is what `metrics.json` holds, and `summaries` is its `methods`. A figure that could be
measured for no method is left out.
"""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...core.evaluation.error_names import ERRORS
from ..results.scores import ResultRow
from .figure_names import ALL_FIGURES, NO_VALUE, SHARES, Figure, measured
from .markup import Table, escape_markdown, markdown_table

INTERVAL_NOTE = "Brackets hold 95 % confidence intervals."

# The figures in a kind's row, each with the two lines of its heading.
_KIND_COLUMNS = {
    Figure("objects"): ("Objects", "True"),
    Figure("missed"): ("Objects", "Missed"),
    Figure("false"): ("Objects", "False"),
    Figure("precision"): ("At box IoU 0.5 (%)", "Precision"),
    Figure("recall"): ("At box IoU 0.5 (%)", "Recall"),
    Figure("bop_ar"): ("BOP", "AR (%)"),
    Figure("adds_auc"): ("ADD-S", "AUC (%)"),
    Figure("recall_5deg_5cm"): ("Recall (%)", "5° 5 cm"),
    Figure("iou3d_50"): ("Recall (%)", "3D IoU 0.5"),
    Figure("ap50"): ("Box", "AP50 (%)"),
    Figure("rotation_deg", "median"): ("Rot. (deg)", "Med."),
    Figure("translation_mm", "median"): ("Trans. (mm)", "Med."),
    Figure("chamfer_mm", "mean"): ("Chamfer", "Mean (mm)"),
}
_COMPARED_ERRORS = ("rotation_deg", "translation_mm", "chamfer_mm", "deformation_mm")

_CSV_COLUMNS = ("figure", "value", "ci_low", "ci_high")
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def side_by_side(
    summaries: dict[str, Any], figures: Sequence[Figure] = ALL_FIGURES
) -> list[list[str]]:
    """A header, then a row for each figure, with a column for each method."""
    rows = [["", *summaries]]
    for figure in measured(figures, list(summaries.values())):
        statistics = [figure.of(summary) for summary in summaries.values()]
        rows.append([figure.name, *(item.text() if item else NO_VALUE for item in statistics)])
    return rows


def by_kind(summaries: dict[str, Any]) -> Table | None:
    """A row for each kind of fruit and each method, if the truth has any kinds."""
    entries = list(_kind_summaries(summaries))
    if not entries:
        return None
    figures = measured(list(_KIND_COLUMNS), [summary for _, _, summary in entries])
    rows = [["Kind", "Method", *(_KIND_COLUMNS[figure][1] for figure in figures)]]
    for kind, method, summary in entries:
        statistics = [figure.of(summary) for figure in figures]
        rows.append([kind, method, *(item.number() if item else NO_VALUE for item in statistics)])
    caption = "Results for each kind."
    if any(figure.average for figure in figures):
        caption += " Errors are over the matches, and recalls over all true objects."
    return Table(
        caption=caption,
        rows=rows,
        name_columns=2,
        spans=["", "", *(_KIND_COLUMNS[figure][0] for figure in figures)],
    )


def differences(metrics: dict[str, Any]) -> Table | None:
    """A column for each method but the first, with its paired differences from the first."""
    compared = metrics.get("differences")
    if not compared:
        return None
    averages = [Figure(key, average) for key in _COMPARED_ERRORS for average in ("mean", "median")]
    rows = [
        ["", *(f"{name} − {entry['baseline']}" for name, entry in compared.items())],
        ["Objects that both matched", *(f"{entry['matched']:,}" for entry in compared.values())],
    ]
    bold = set()
    for figure in measured([*SHARES, *averages], list(compared.values())):
        row = [figure.name]
        for entry in compared.values():
            statistic = figure.of(entry)
            if statistic and statistic.excludes_zero():
                bold.add((len(rows), len(row)))
            row.append(statistic.signed_text() if statistic else NO_VALUE)
        rows.append(row)
    groups = " or ".join(sorted({entry["independent"] for entry in compared.values()}))
    caption = (
        "Paired differences. Shares are in percentage points, over all true objects. For errors, "
        "these are the mean and the median of the differences on objects that both methods "
        f"matched. Brackets hold 95 % confidence intervals, where there are enough {groups}, "
        "which are taken to be independent. Those in bold exclude zero."
    )
    return Table(caption, rows, bold=frozenset(bold))


def notes(metrics: dict[str, Any]) -> list[str]:
    """The notes on the ground truth, and then those on each method."""
    texts = list(metrics["notes"])
    for name, summary in metrics["methods"].items():
        texts += [f"{name}: {note}" for note in summary["notes"]]
    return texts


def markdown(metrics: dict[str, Any]) -> str:
    """`table.md`: the methods side by side, and the notes."""
    lines = markdown_table(Table("", side_by_side(metrics["methods"])))
    lines += ["", INTERVAL_NOTE, ""]
    lines += [f"- {escape_markdown(note)}" for note in notes(metrics)]
    return "".join(f"{line}\n" for line in lines)


def statistics_csv(summaries: dict[str, Any]) -> bytes:
    """`table.csv`: a line for each figure of each method."""
    entries = [([method], summary) for method, summary in summaries.items()]
    return _figures_csv(["method"], entries)


def kinds_csv(summaries: dict[str, Any]) -> bytes:
    """`table_kinds.csv`: a line for each figure of each kind and method."""
    entries = [([kind, method], summary) for kind, method, summary in _kind_summaries(summaries)]
    return _figures_csv(["kind", "method"], entries)


def differences_csv(metrics: dict[str, Any]) -> bytes:
    """`table_differences.csv`: a line for each figure's paired difference from the first method."""
    compared = metrics.get("differences", {})
    entries = [([name, entry["baseline"]], entry) for name, entry in compared.items()]
    return _figures_csv(["method", "baseline"], entries)


def errors_csv(rows: Sequence[ResultRow], frame_names: list[str], methods: list[str]) -> bytes:
    """`errors.csv`: a line for each match, miss and false detection."""

    def lines() -> Iterator[list[object]]:
        properties = ["ripeness", "visible", "distance_mm", "number"]
        yield ["method", "frame", "object", "outcome", *ERRORS, *properties]
        for row in rows:
            names = [methods[row.method], frame_names[row.frame], row.label, row.outcome]
            errors = [row.errors.get(key) for key in ERRORS]
            yield [*names, *errors, row.ripeness, row.visible, row.distance_mm, number_of(row)]

    return csv_bytes(lines())


def number_of(row: ResultRow) -> int | None:
    """The number of a row's true object or false detection, on its frame's picture."""
    return None if row.item is None else row.item + 1


def csv_bytes(lines: Iterable[Sequence[object]]) -> bytes:
    """A file that spreadsheets open as UTF-8, and in which no text is a formula."""
    content = io.BytesIO()
    with io.TextIOWrapper(content, encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([_escape_formula(cell) for cell in line] for line in lines)
        file.flush()
        return content.getvalue()


def _kind_summaries(summaries: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each kind in alphabetical order, with each method and its figures for that kind."""
    parts = ("kinds", "ap_by_kind")
    kinds = {kind for entry in summaries.values() for part in parts for kind in entry.get(part, {})}
    for kind in sorted(kinds):
        for method, summary in summaries.items():
            poses, detections = (summary.get(part, {}).get(kind, {}) for part in parts)
            yield kind, method, poses | detections


def _figures_csv(header: list[str], entries: list[tuple[list[str], dict[str, Any]]]) -> bytes:
    """A line for each figure of each summary, which starts with that summary's names."""
    figures = measured(ALL_FIGURES, [summary for _, summary in entries])
    lines: list[list[object]] = [[*header, *_CSV_COLUMNS]]
    for names, summary in entries:
        for figure in figures:
            value, interval, _ = figure.of(summary) or (None, None, None)
            lines.append([*names, figure.name, value, *(interval or (None, None))])
    return csv_bytes(lines)


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell
