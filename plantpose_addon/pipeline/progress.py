"""How jobs tell their callers where they are."""

from collections.abc import Callable
from dataclasses import dataclass

_MINUTE = 60
_HOUR = 3600
# A duration goes over to the next larger unit at this many of that unit.
_NEXT_UNIT_AT = 1.5


@dataclass(frozen=True)
class Progress:
    """How far a job has come. A job passes one to its `report` function at each step.

    Attributes:
        done: How much of this stage is finished, in the stage's own unit, such as scenes.
        total: How much there is in this stage, in the same unit.
        stage: The stage's name, in a job that has several.
        note: A short text to show beside the progress.
        picture: The path of the job's latest picture, if it has one.
        loss: The loss of the latest training step.
        notice: A message that must reach the user, even where no progress is shown.
    """

    done: int
    total: int
    stage: str = ""
    note: str = ""
    picture: str = ""
    loss: float | None = None
    notice: str = ""

    def __repr__(self) -> str:
        stage = f"{self.stage}: " if self.stage else ""
        return f"<Progress {stage}{self.done} of {self.total}>"


# A job stops, and keeps what it has finished, when this raises.
Report = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """The report function of a caller that does not watch."""


def duration(seconds: float) -> str:
    """A time for people to read, such as "40 s", "12 min" or "2.5 h"."""
    if seconds < _NEXT_UNIT_AT * _MINUTE:
        return f"{seconds:.0f} s"
    if seconds < _NEXT_UNIT_AT * _HOUR:
        return f"{seconds / _MINUTE:.0f} min"
    return f"{seconds / _HOUR:.1f} h"
