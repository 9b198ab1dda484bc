"""The background job that exports annotations as a BOP test set."""

from ..formats.ground_truth.annotations import Annotations
from .progress import Progress, Report


def export_annotations(folder: str, report: Report) -> str:
    """Export the frames that are done into the annotations' own folder, and return a message."""
    count = Annotations(folder).export(lambda done, total: report(Progress(done, total)))
    return f"Exported {count} frames as a BOP test set."
