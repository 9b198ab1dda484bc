"""`picks.json`, and its report: success by each condition, the causes of failure, and forces."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec import Struct

from ...core.display.drawing import colour_of
from ..files import json_bytes, write_file
from ..reports import pages

MARKER = "picks.json"

_MAX_PLOTS = 8
_FORCE_LABELS = ("Grip force", "Static part", "Dynamic part")
_ORIENTATIONS = ("Stem up", "On its side", "Stem down")
_ORIENTATION_EDGES_DEG = (45, 135)
_NO_VALUE = "–"


class Trial(Struct):
    """The conditions and the outcome of one simulated pick.

    Attributes:
        number: Counts from 0, and names the trial's playback file.
        length_mm: The true fruit's longest side.
        mass_g: Its mass.
        location: Which of the five places on the table it lay at, from 1.
        poor_light: Whether the photo was darkened.
        punnet: Whether the fruit lay in a punnet.
        tilt_deg: The angle of its axis from upright.
        success: Whether it was lifted, carried and set down unbruised.
        cause: Why not, if it was not.
        centre_error_mm: The distance from the estimate's centre to the true one, or None if the
            fruit was not found.
        peak_force_n: The largest normal force at any one contact of the robot and the fruit.
        forces: Rows of the time in seconds, and then the grip force and the controller's static
            and dynamic parts, in newtons and summed over both fingers.
    """

    number: int
    length_mm: float
    mass_g: float
    location: int
    poor_light: bool
    punnet: bool
    tilt_deg: float
    success: bool = True
    cause: str = ""
    centre_error_mm: float | None = None
    peak_force_n: float = 0.0
    forces: list[list[float]] = []

    def __repr__(self) -> str:
        return f"<Trial {self.number}: {self.outcome}>"

    @property
    def outcome(self) -> str:
        """The cause of the failure, or "picked"."""
        return "picked" if self.success else self.cause


class Picks(Struct):
    """The result of a run of simulated picks.

    Attributes:
        format_version: The version of picks.json's format.
        category: The fruit's name.
        method: The name of the method that estimated the poses.
        seed: The run's seed.
        pose_error_mm: How far each estimate was moved sideways on purpose.
        trials: How many trials have finished.
        successes: How many of them succeeded.
        outcomes: Each `Trial`, in order.
    """

    format_version: int
    category: str
    method: str
    seed: int
    pose_error_mm: float
    trials: int = 0
    successes: int = 0
    outcomes: list[Trial] = []

    def __repr__(self) -> str:
        return f"<Picks of {self.category}: {self.successes} of {self.trials} succeeded>"

    def add(self, trial: Trial) -> None:
        """Record and count a finished trial."""
        self.outcomes.append(trial)
        self.trials += 1
        if trial.success:
            self.successes += 1

    def summary(self) -> str:
        """The number of successes and the causes of failure, in a sentence or two."""
        successes = f"{self.successes} of {self.trials} simulated picks succeeded."
        causes = Counter(trial.cause for trial in self.outcomes if not trial.success)
        if not causes:
            return successes
        failures = ", ".join(f"{count} {cause}" for cause, count in causes.most_common())
        return f"{successes} Failures: {failures}."


def write_picks(folder: Path, picks: Picks) -> None:
    """Write picks.json and, if any trial has finished, report.html."""
    write_file(folder / MARKER, json_bytes(picks, indent=0))
    if picks.outcomes:
        write_file(folder / "report.html", _report(picks))


def _report(picks: Picks) -> bytes:
    sections = [
        pages.bullets([picks.summary(), f"Poses are estimated by the method {picks.method}."]),
        _successes_section(picks.outcomes) + _failures_section(picks.outcomes),
        _forces_section(picks.outcomes),
    ]
    return pages.page(f"Simulated picks: {picks.category}", sections)


def _successes_section(trials: list[Trial]) -> str:
    tercile_edges = np.quantile([trial.length_mm for trial in trials], [0, 1 / 3, 2 / 3, 1])

    def size(trial: Trial) -> str:
        tercile = int(np.digitize(trial.length_mm, tercile_edges[1:-1]))
        return f"{tercile_edges[tercile]:.0f} to {tercile_edges[tercile + 1]:.0f} mm"

    def location(trial: Trial) -> str:
        return f"Location {trial.location}"

    def light(trial: Trial) -> str:
        return "Poor light" if trial.poor_light else "Good light"

    def orientation(trial: Trial) -> str:
        return _ORIENTATIONS[int(np.digitize(trial.tilt_deg, _ORIENTATION_EDGES_DEG))]

    in_punnets = [trial for trial in trials if trial.punnet]
    lines = [
        '<h2>Successes</h2><div class="tables">',
        _success_table(trials, row_of=size, column_of=location),
        _success_table(trials, row_of=size, column_of=light),
        _success_table(in_punnets, row_of=lambda trial: "In a punnet", column_of=orientation),
        "</div>",
    ]
    return "\n".join(lines)


def _success_table(
    trials: list[Trial], *, row_of: Callable[[Trial], str], column_of: Callable[[Trial], str]
) -> str:
    """Successes out of trials, for each pair of labels. The smallest fruit's row is first."""
    if not trials:
        return ""
    by_length = sorted(trials, key=lambda trial: trial.length_mm)
    rows = dict.fromkeys(row_of(trial) for trial in by_length)
    columns = sorted({column_of(trial) for trial in trials})
    totals = Counter((row_of(trial), column_of(trial)) for trial in trials)
    successes = Counter((row_of(trial), column_of(trial)) for trial in trials if trial.success)

    def cell(row: str, column: str) -> str:
        if totals[row, column] == 0:
            return _NO_VALUE
        return f"{successes[row, column]} of {totals[row, column]}"

    table = [["", *columns]]
    for row in rows:
        table.append([row, *(cell(row, column) for column in columns)])
    return pages.table(table)


def _failures_section(trials: list[Trial]) -> str:
    failed = [trial for trial in trials if not trial.success]
    if not failed:
        return "\n"
    table = [["Trial", "Cause", "Centre error (mm)", "Peak force (N)"]]
    for trial in failed:
        error = _NO_VALUE if trial.centre_error_mm is None else f"{trial.centre_error_mm:.1f}"
        table.append([str(trial.number), trial.cause, error, f"{trial.peak_force_n:.1f}"])
    return f"<h2>Failures</h2>\n{pages.table(table)}"


def _forces_section(trials: list[Trial]) -> str:
    touched = [trial for trial in trials if trial.peak_force_n > 0]
    failures_first = sorted(touched, key=lambda trial: trial.success)
    legend = [pages.swatch(label, colour_of(index)) for index, label in enumerate(_FORCE_LABELS)]
    plots = [_force_plot(trial) for trial in failures_first[:_MAX_PLOTS]]
    lines = [
        "<h2>Forces</h2><p>Summed over both fingers. ",
        *legend,
        '</p><div class="tiles">',
        *plots,
        "</div>",
    ]
    return "\n".join(lines)


def _force_plot(trial: Trial) -> str:
    seconds, *forces = np.array(trial.forces).T
    lines = [
        (label, colour_of(index), seconds, forces[index])
        for index, label in enumerate(_FORCE_LABELS)
    ]
    title = f"Trial {trial.number}, {trial.mass_g:.0f} g, {trial.outcome} (N)"
    return pages.chart(lines, x_label="Seconds", y_label=title)
