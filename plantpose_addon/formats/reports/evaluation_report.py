"""An evaluation's `report.html`: the table, error curves, breakdowns and the worst frames."""

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import pairwise
from typing import Any

import numpy as np

from ...core.display.drawing import colour_of
from ...core.evaluation.error_names import ERRORS, POSE_ERRORS, severity
from ..results.scores import TRUTH, ResultRow, true_rows
from . import pages, tables

# The errors that get a recall curve, each with its largest threshold.
_CURVE_LIMITS = {"rotation_deg": 60, "translation_mm": 120, "chamfer_mm": 60, "adds_mm": 100}
_CURVE_POINTS = 121

_RIPENESS_EDGES = (0, 0.25, 0.5, 0.75, 1)
_VISIBILITY_EDGES = (0.1, 0.5, 0.75, 0.95, 1)
_QUARTILES = (0, 0.25, 0.5, 0.75, 1)

# The gallery's sort key that counts a frame's misses and false detections.
_FAILURES = "failures"
# Less than any error's severity, so that a frame without that error sorts last.
_NO_SEVERITY = -2
_MAX_CAPTION_ROWS = 8

# Each method's rows of true objects, by the method's name.
_RowsByMethod = dict[str, list[ResultRow]]


@dataclass(frozen=True, eq=False)
class GalleryCard:
    """A frame in the gallery: its name, its picture and its rows."""

    name: str
    jpeg: bytes
    rows: list[ResultRow]


def report_bytes(metrics: dict[str, Any], rows: list[ResultRow], cards: list[GalleryCard]) -> bytes:
    """The whole page, from what `metrics.json` holds, all rows, and the gallery's frames."""
    methods = list(metrics["methods"])
    objects = {
        name: [row for row in true_rows(rows) if row.method == index]
        for index, name in enumerate(methods)
    }
    legend = "".join(pages.swatch(name, colour_of(index)) for index, name in enumerate(methods))
    sort_keys = {_FAILURES: "Misses and false detections"} | ERRORS
    options = "".join(f'<option value="{key}">{name}</option>' for key, name in sort_keys.items())
    parts = [
        pages.table(tables.side_by_side(metrics["methods"])),
        pages.bullets([tables.INTERVAL_NOTE, *tables.notes(metrics)]),
        f'<h2>Error curves</h2><p>{legend}</p><div class="tiles">',
        *(_recall_curves(objects, key, limit) for key, limit in _CURVE_LIMITS.items()),
        "</div><h2>Where the errors are</h2>"
        "<p>Median rotation and translation error, and misses.</p>",
        '<div class="tables">',
        _breakdown(objects, "Ripeness", lambda row: row.ripeness, _RIPENESS_EDGES),
        _breakdown(objects, "Visible share", lambda row: row.visible, _VISIBILITY_EDGES),
        _breakdown(objects, "Distance (mm)", lambda row: row.distance_mm),
        f"</div><h2>The {len(cards)} worst frames</h2>",
        f"<p>{pages.swatch('Truth', colour_of(TRUTH))}{legend}",
        f'<label>Worst first by <select id="order">{options}</select></label></p>',
        '<div class="tiles" id="gallery">',
        *(_card(card, methods) for card in cards),
        "</div>",
    ]
    return pages.page("PLANTPose evaluation", parts)


def _recall_curves(objects: _RowsByMethod, key: str, limit: float) -> str:
    """A chart of each method's recall against a threshold on one error."""
    thresholds = np.linspace(0, limit, _CURVE_POINTS)
    lines = []
    for index, (name, rows) in enumerate(objects.items()):
        measurable = [row for row in rows if row.has_mesh or key in POSE_ERRORS]
        errors = np.sort([row.errors.get(key, np.inf) for row in measurable])
        recall = 100 * np.searchsorted(errors, thresholds, side="right") / max(len(errors), 1)
        lines.append((name, colour_of(index), thresholds, recall))
    return pages.chart(lines, ERRORS[key], "True objects within this error (%)", y_top=100)


def _breakdown(
    objects: _RowsByMethod,
    title: str,
    value_of: Callable[[ResultRow], float | None],
    edges: Sequence[float] | None = None,
) -> str:
    """A table of errors, binned by a property of the true objects. The default is by quartiles."""
    all_values = [value_of(row) for rows in objects.values() for row in rows]
    values = [value for value in all_values if value is not None]
    if not values:
        return ""
    if edges is None:
        edges = _quartile_edges(values)

    table = [[f"{low:g} to {high:g}"] for low, high in pairwise(edges)]
    for rows in objects.values():
        known = [row for row in rows if value_of(row) is not None]
        bins = np.digitize(np.array([value_of(row) for row in known]), edges[1:-1]).tolist()
        for bin_index, line in enumerate(table):
            in_bin = [row for row, index in zip(known, bins, strict=True) if index == bin_index]
            line.append(_breakdown_cell(in_bin))
    return pages.table([[title, *objects], *table])


def _quartile_edges(values: list[float]) -> list[float]:
    """The distinct quartiles, rounded. Values that are all alike get one bin."""
    edges = np.unique(np.quantile(values, _QUARTILES).round()).tolist()
    return [edges[0], edges[0]] if len(edges) == 1 else edges


def _breakdown_cell(rows: list[ResultRow]) -> str:
    """The median errors of the matches, and how many of the objects were missed."""
    if not rows:
        return "–"
    matches = [row.errors for row in rows if row.outcome == "matched"]
    misses = f"{len(rows) - len(matches)} of {len(rows)}"
    if not matches:
        return misses
    rotation_deg = np.median([errors["rotation_deg"] for errors in matches])
    translation_mm = np.median([errors["translation_mm"] for errors in matches])
    return f"{rotation_deg:.1f}°, {translation_mm:.1f} mm, {misses}"


def _card(card: GalleryCard, methods: list[str]) -> str:
    lines = [f"<b>{escape(card.name)}</b>"]
    for row in card.rows[:_MAX_CAPTION_ROWS]:
        result: str = row.outcome
        if row.outcome == "matched":
            result = f"{row.errors['rotation_deg']:.1f}°, {row.errors['translation_mm']:.0f} mm"
        text = f"{methods[row.method]}, {row.label}: {result}"
        lines.append(pages.swatch(text, colour_of(row.method)))
    return (
        f'<figure data-badness="{escape(json.dumps(_sort_values(card.rows)))}">'
        f'<img alt="{escape(card.name)}" '
        f'src="data:image/jpeg;base64,{base64.b64encode(card.jpeg).decode()}">'
        f"<figcaption>{'<br>'.join(lines)}</figcaption></figure>"
    )


def _sort_values(rows: list[ResultRow]) -> dict[str, float]:
    """How bad a frame is by each of the keys that the page's script sorts the gallery by."""
    values: dict[str, float] = {_FAILURES: len([row for row in rows if row.outcome != "matched"])}
    for key in ERRORS:
        severities = [severity(key, row.errors[key]) for row in rows if key in row.errors]
        values[key] = max(severities, default=_NO_SEVERITY)
    return values
