"""The Review panel's list of results."""

from functools import lru_cache
from typing import TYPE_CHECKING

from ...formats.results.review import Review
from ...formats.results.scores import ResultRow, worst_first
from .frame import Frame

if TYPE_CHECKING:
    pass


@lru_cache(maxsize=1)
def listed_rows(review: Review, *, order: str, outcome: str, limit: float) -> list[ResultRow]:
    """The rows of the Review panel's list.

    Args:
        order: The key of the error to sort by, the worst first, or `frame`.
        outcome: The only outcome to list, or `all`.
        limit: Matches whose error is better than this are left out. With 0, none is.
    """
    if not review.has_truth:
        return review.rows
    rows = [row for row in review.rows if outcome in ("all", row.outcome)]
    if order == "frame":
        return rows
    if limit:
        rows = [row for row in rows if not _is_within(row, order, limit)]
    return worst_first(rows, order)


def item_of(row: ResultRow, frame: Frame) -> int:
    """The index of a row's own estimate or, for a miss, of its true object."""
    for index, scored in enumerate(frame.estimates):
        if scored.method == row.method and scored.match and scored.errors == row.errors:
            return index
    return row.item or 0


def _is_within(row: ResultRow, key: str, limit: float) -> bool:
    """Whether a row has this error, and on the good side of the limit."""
    if key not in row.errors:
        return False
    if key == "iou":
        return row.errors[key] >= limit
    return row.errors[key] < limit
