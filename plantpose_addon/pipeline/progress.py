"""How jobs tell their callers where they are."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`picture` is the path of the job's latest picture, and `loss` that of its latest step.

    A `notice` must reach the user even where no progress is shown.
    """

    done: int
    total: int
    stage: str = ""
    note: str = ""
    picture: str = ""
    loss: float | None = None
    notice: str = ""


# A job stops, and keeps what it has finished, when this raises.
Report = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """The report of a caller that does not watch."""


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
