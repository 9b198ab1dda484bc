"""What scoring gives: each estimate with its match, and a row for each line of the tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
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


class BopPose(Struct, array_like=True, gc=False):
    """An estimate as BOP scores it: a pose of the truth's own model, whose `obj_id` is `number`.

    `frame` and `method` are indices, and `T` is the top three rows of the pose, in metres.
    """

    frame: int
    method: int
    number: int
    score: float
    T: tuple[float, ...]

    def matrix(self) -> Array:
        """`T_camera_model` (4, 4)."""
        return np.reshape([*self.T, 0, 0, 0, 1], (4, 4))


class BopScores(Struct, array_like=True, gc=False):
    """How one true object fares under BOP's matching.

    Attributes:
        mssd: The share of the thresholds of MSSD at which it is found.
        mspd: The same for MSPD, if the frame has a camera.
        vsd: The same for VSD, if it has depth too.
        add_mm: The ADD of its estimate, if one is within the limit of the area under the curve.
        adds_mm: The same for ADD-S.
    """

    mssd: float
    mspd: float | None = None
    vsd: float | None = None
    add_mm: float | None = None
    adds_mm: float | None = None

    @property
    def average(self) -> float | None:
        """Its part in BOP's average recall, which needs all three errors."""
        if self.mspd is None or self.vsd is None:
            return None
        return (self.vsd + self.mssd + self.mspd) / 3


class ResultRow(Struct, array_like=True):
    """A match, a miss or a false detection. `frame` and `method` are indices.

    `label` is the true kind, or a false detection's own name if that means none. The four fields
    after `errors` describe the true object: `visible` is its visible fraction. `item` is the index
    of that object, or of a false detection, in the frame's list of `ScoredEstimate`. `bop` is set
    for a true object that has a model. 0.3.0's rows have neither.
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
    item: int | None = None
    bop: BopScores | None = None


def worst_first(rows: Sequence[ResultRow], key: str) -> list[ResultRow]:
    """Misses, then false detections, then matches from the worst error of this key down."""

    def rank(row: ResultRow) -> tuple[int, float]:
        error = severity(key, row.errors[key]) if key in row.errors else -math.inf
        return _OUTCOME_RANKS[row.outcome], -error

    return sorted(rows, key=rank)


def true_rows(rows: Sequence[ResultRow]) -> list[ResultRow]:
    """The rows that stand for a true object, matched or missed."""
    return [row for row in rows if row.outcome != "false"]
