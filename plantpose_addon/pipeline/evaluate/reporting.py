"""Writing an evaluation's tables and its page."""

from pathlib import Path
from typing import Any

from ...formats.files import write_file
from ...formats.reports import tables
from ...formats.reports.evaluation_report import report_bytes
from ...formats.results.review import Review
from .figures import gallery

REPORT = "report.html"


def write_report(review: Review, metrics: dict[str, Any]) -> dict[str, Any]:
    """Write the tables and the page into the review's folder, and return all the metrics."""
    folder = review.folder
    errors = tables.errors_csv(review.rows, review.frame_names, review.methods)
    write_file(folder / "errors.csv", errors)
    write_file(folder / "table.csv", tables.statistics_csv(metrics["methods"]))
    write_file(folder / "table.md", tables.markdown(metrics).encode())
    write_file(folder / REPORT, report_bytes(metrics, review.rows, gallery(review)))
    return metrics
