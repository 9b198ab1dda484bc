"""What scoring gives: each estimate with its match, and a row for each line of the tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from ...core.arrays import Array
from ...core.evaluation.error_names import severity
from .rigid_model import AnyEstimate

# The method index of the true objects.
TRUTH = -1

MatchOutcome = Literal["missed", "false", "matched"]

_OUTCOME_RANKS = {"missed": 0, "false": 1, "matched": 2}


@dataclass(frozen=True, eq=False)
class TruthMatch:
    """An estimate's true object, by its index in the frame, and the errors between the two.

    `T_camera_true` is the pose that the errors are against: the true pose of the estimate's own
    model, at the nearest symmetry.
    """

    truth_index: int
    T_camera_true: Array
    errors: dict[str, float]


@dataclass(frozen=True, eq=False)
class ScoredEstimate:
    """An estimate with its method's index, that method's label for it, and its match if any.

    A frame's list of these starts with its true objects, as estimates of the method `TRUTH`.
    """

    method: int
    label: str
    estimate: AnyEstimate
    match: TruthMatch | None = None

    @property
    def errors(self) -> dict[str, float]:
        return {} if self.match is None else self.match.errors


class ResultRow(Struct, array_like=True):
    """A match, a miss or a false detection. `frame` and `method` are indices.

    The last four fields describe the true object: `visible` is its visible fraction.
    """

    frame: int
    method: int
    outcome: MatchOutcome
    label: str
    errors: dict[str, float]
    ripeness: float | None = None
    visible: float | None = None
    distance_mm: float | None = None
    has_mesh: bool = False


def worst_first(rows: Sequence[ResultRow], key: str) -> list[ResultRow]:
    """Misses, then false detections, then matches from the worst error of this key down."""

    def rank(row: ResultRow) -> tuple[int, float]:
        error = severity(key, row.errors[key]) if key in row.errors else -math.inf
        return _OUTCOME_RANKS[row.outcome], -error

    return sorted(rows, key=rank)


def true_rows(rows: Sequence[ResultRow]) -> list[ResultRow]:
    """The rows that stand for a true object, matched or missed."""
    return [row for row in rows if row.outcome != "false"]
