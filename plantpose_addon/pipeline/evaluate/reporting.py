"""Writing an evaluation's tables and its page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...formats.files import write_file
from ...formats.reports import paper_tables, tables
from ...formats.reports.evaluation_report import frame_sections, report_bytes
from ...formats.results.review import Review
from .differences import differences, on_common_objects
from .figures import gallery

REPORT = "report.html"


def write_report(review: Review, metrics: dict[str, Any]) -> dict[str, Any]:
    """Write the tables and the page into the review's folder, and return all the metrics.

    With several methods, these gain `differences` and `common_objects`.
    """
    methods = review.methods
    rows = review.rows
    if len(methods) > 1 and any(summary["objects"] for summary in metrics["methods"].values()):
        metrics = metrics | {
            "differences": differences(methods, rows, review.frame_names),
            "common_objects": on_common_objects(methods, rows, paper_tables.PAPER_ERRORS),
        }
    write_file(review.folder / "errors.csv", tables.errors_csv(rows, review.frame_names, methods))
    write_summary(review.folder, metrics, frame_sections(methods, rows, gallery(review)))
    return metrics


def write_summary(folder: Path, metrics: dict[str, Any], parts: Sequence[str] = ()) -> None:
    """Write all that the metrics alone give. `parts` are pieces of HTML that end the page."""
    for_paper = paper_tables.all_tables(metrics)
    write_file(folder / "table.csv", tables.statistics_csv(metrics["methods"]))
    write_file(folder / "table_kinds.csv", tables.kinds_csv(metrics["methods"]))
    write_file(folder / "table_differences.csv", tables.differences_csv(metrics))
    write_file(folder / "table.md", tables.markdown(metrics).encode())
    write_file(folder / "paper_tables.md", paper_tables.markdown(for_paper).encode())
    write_file(folder / "paper_tables.tex", paper_tables.latex(for_paper).encode())
    write_file(folder / REPORT, report_bytes(metrics, parts))
