"""The report of a picking run: successes by condition, causes of failure, and forces."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from ...core.display.drawing import colour_of
from ..results.picks import Picks, Trial
from . import pages

_MAX_PLOTS = 8
_FORCE_LABELS = ("Grip force", "Static part", "Dynamic part")
_ORIENTATIONS = ("Stem up", "On its side", "Stem down")
_ORIENTATION_EDGES_DEG = (45, 135)
_NO_VALUE = "–"


def pick_report(picks: Picks) -> bytes:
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
