"""An evaluation's `report.html`."""

import base64
import json
from dataclasses import dataclass
from html import escape
from itertools import pairwise
from typing import Any

import numpy as np

from ...core.display.drawing import colour_of
from ...core.evaluation.error_names import ERRORS
from ..results.review import TRUTH, Row
from . import pages, tables

_CURVES = {"rotation_deg": 60, "translation_mm": 120, "chamfer_mm": 60, "adds_mm": 100}
_FAILURES = "failures"


@dataclass(frozen=True, eq=False)
class Card:
    name: str
    jpeg: bytes
    rows: list[Row]


def report_bytes(metrics: dict[str, Any], rows: list[Row], cards: list[Card]) -> bytes:
    methods = list(metrics["methods"])
    true = [
        [r for r in rows if r.method == k and r.outcome != "false"] for k in range(len(methods))
    ]
    key = "".join(pages.swatch(name, colour_of(k)) for k, name in enumerate(methods))
    choices = {_FAILURES: "Misses and false detections"} | ERRORS
    options = "".join(f'<option value="{value}">{name}</option>' for value, name in choices.items())
    parts = [
        pages.table(tables.side_by_side(metrics["methods"])),
        pages.bullets(["Brackets hold 95 % confidence intervals.", *tables.notes(metrics)]),
        f'<h2>Error curves</h2><p>{key}</p><div class="tiles">',
        *(_curve(methods, true, name, top) for name, top in _CURVES.items()),
        "</div><h2>Where the errors are</h2>"
        "<p>Median rotation and translation error, and misses.</p>",
        '<div class="tables">',
        _breakdown(methods, true, "Ripeness", "ripeness", [0, 0.25, 0.5, 0.75, 1]),
        _breakdown(methods, true, "Visible share", "visible", [0.1, 0.5, 0.75, 0.95, 1]),
        _breakdown(methods, true, "Distance (mm)", "distance_mm", None),
        f"</div><h2>The {len(cards)} worst frames</h2>",
        f"<p>{pages.swatch('Truth', colour_of(TRUTH))}{key}",
        f'<label>Worst first by <select id="order">{options}</select></label></p>',
        '<div class="tiles" id="gallery">',
        *(_card(card, methods) for card in cards),
        "</div>",
    ]
    return pages.page("PLANTPose evaluation", parts)


def _curve(methods: list[str], true: list[list[Row]], key: str, top: float) -> str:
    thresholds, lines = np.linspace(0, top, 121), []
    for index, (name, rows) in enumerate(zip(methods, true, strict=True)):
        scored = [r for r in rows if r.has_mesh or key in ("rotation_deg", "translation_mm")]
        errors = np.sort([row.errors.get(key, np.inf) for row in scored])
        recall = 100 * np.searchsorted(errors, thresholds, "right") / max(len(errors), 1)
        lines.append((name, colour_of(index), thresholds, recall))
    return pages.chart(lines, ERRORS[key], "True objects within this error (%)", 100)


def _breakdown(
    methods: list[str], true: list[list[Row]], title: str, fact: str, edges: list[float] | None
) -> str:
    values = [value for rows in true for row in rows if (value := getattr(row, fact)) is not None]
    if not values:
        return ""
    edges = edges or np.unique(np.quantile(values, np.linspace(0, 1, 5)).round()).tolist()
    table = [[title, *methods]]
    for place, (low, high) in enumerate(pairwise(edges * 2 if len(edges) == 1 else edges)):
        table.append([f"{low:g} to {high:g}"])
        for rows in true:
            known = [row for row in rows if getattr(row, fact) is not None]
            bins = np.digitize([getattr(row, fact) for row in known], edges[1:-1])
            inside = [row for row, found in zip(known, bins, strict=True) if found == place]
            pairs = [
                (r.errors["rotation_deg"], r.errors["translation_mm"]) for r in inside if r.errors
            ]
            text = "{:.1f}°, {:.1f} mm, ".format(*np.median(pairs, axis=0)) if pairs else ""
            table[-1].append(
                f"{text}{len(inside) - len(pairs)} of {len(inside)}" if inside else "–"
            )
    return pages.table(table)


def _card(card: Card, methods: list[str]) -> str:
    badness: dict[str, float] = {_FAILURES: sum(row.outcome != "matched" for row in card.rows)}
    for key in ERRORS:
        sign = -1 if key == "iou" else 1
        badness[key] = max((sign * r.errors[key] for r in card.rows if key in r.errors), default=-2)
    lines = [f"<b>{escape(card.name)}</b>"]
    for row in card.rows[:8]:
        text = (
            "{rotation_deg:.1f}°, {translation_mm:.0f} mm".format(**row.errors)
            if row.errors
            else row.outcome
        )
        lines.append(
            pages.swatch(f"{methods[row.method]}, {row.label}: {text}", colour_of(row.method))
        )
    return (
        f'<figure data-badness="{escape(json.dumps(badness))}">'
        f'<img alt="{escape(card.name)}" '
        f'src="data:image/jpeg;base64,{base64.b64encode(card.jpeg).decode()}">'
        f"<figcaption>{'<br>'.join(lines)}</figcaption></figure>"
    )
