"""How jobs tell their callers where they are."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    stage: str = ""
    note: str = ""


# A job stops, and keeps what it has finished, when this raises.
Report = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """The report of a caller that does not watch."""
