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
_PLOTS = 8
_LINES = ("Grip force", "Static part", "Dynamic part")


class Trial(Struct):
    """`tilt_deg` is the fruit's axis from upright. `forces` has rows of seconds and `_LINES`."""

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


class Picks(Struct):
    format_version: int
    category: str
    method: str
    seed: int
    pose_error_mm: float
    trials: int = 0
    successes: int = 0
    outcomes: list[Trial] = []

    def add(self, trial: Trial) -> None:
        self.outcomes.append(trial)
        self.trials, self.successes = self.trials + 1, self.successes + trial.success

    def summary(self) -> str:
        causes = Counter(trial.cause for trial in self.outcomes if not trial.success)
        failures = ", ".join(f"{count} {cause}" for cause, count in causes.most_common())
        picked = f"{self.successes} of {self.trials} simulated picks succeeded."
        return f"{picked} Failures: {failures}." if causes else picked


def write_picks(folder: Path, picks: Picks) -> None:
    write_file(folder / MARKER, json_bytes(picks, 0))
    if picks.outcomes:
        write_file(folder / "report.html", _report(picks))


def _report(picks: Picks) -> bytes:
    trials = picks.outcomes
    edges = np.quantile([trial.length_mm for trial in trials], [0, 1 / 3, 2 / 3, 1])
    sizes = [f"{edges[k]:.0f} to {edges[k + 1]:.0f} mm" for k in range(3)]
    stems = ("Stem up", "On its side", "Stem down")

    def size(trial: Trial) -> str:
        return sizes[int(np.digitize(trial.length_mm, edges[1:3]))]

    def stem(trial: Trial) -> str:
        return stems[int(np.digitize(trial.tilt_deg, [45, 135]))]

    failed = [trial for trial in trials if not trial.success]
    failures = [
        [
            str(t.number),
            t.cause,
            "–" if t.centre_error_mm is None else f"{t.centre_error_mm:.1f}",
            f"{t.peak_force_n:.1f}",
        ]
        for t in failed
    ]
    gripped = sorted((t for t in trials if t.peak_force_n), key=lambda trial: trial.success)
    parts = [
        pages.bullets([picks.summary(), f"Poses are estimated by the method {picks.method}."]),
        '<h2>Successes</h2><div class="tables">',
        _successes(trials, size, lambda t: f"Location {t.location}"),
        _successes(trials, size, lambda t: "Poor light" if t.poor_light else "Good light"),
        _successes([t for t in trials if t.punnet], lambda t: "In a punnet", stem),
        "</div><h2>Failures</h2>" if failed else "</div>",
        pages.table([["Trial", "Cause", "Centre error (mm)", "Peak force (N)"], *failures])
        if failed
        else "",
        "<h2>Forces</h2><p>Summed over both fingers. ",
        *(pages.swatch(name, colour_of(k)) for k, name in enumerate(_LINES)),
        '</p><div class="tiles">',
        *map(_plot, gripped[:_PLOTS]),
        "</div>",
    ]
    return pages.page(f"Simulated picks: {picks.category}", parts)


def _successes(
    trials: list[Trial], row_of: Callable[[Trial], str], column_of: Callable[[Trial], str]
) -> str:
    columns = sorted(set(map(column_of, trials)))
    table = [["", *columns]]
    for row in dict.fromkeys(map(row_of, sorted(trials, key=lambda trial: trial.length_mm))):
        cells = (
            [t.success for t in trials if (row_of(t), column_of(t)) == (row, c)] for c in columns
        )
        table.append([row, *(f"{sum(cell)} of {len(cell)}" if cell else "–" for cell in cells)])
    return pages.table(table) if trials else ""


def _plot(trial: Trial) -> str:
    seconds, *series = np.array(trial.forces).T
    lines = [(name, colour_of(k), seconds, series[k]) for k, name in enumerate(_LINES)]
    title = f"Trial {trial.number}, {trial.mass_g:.0f} g, {trial.cause or 'picked'} (N)"
    return pages.chart(lines, "Seconds", title)
