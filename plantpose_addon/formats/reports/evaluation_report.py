"""An evaluation's `report.html`: the tables, error curves, breakdowns and the worst frames."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from html import escape
from itertools import pairwise
from typing import Any

import numpy as np

from ...core.display.drawing import colour_of
from ...core.evaluation.error_names import ERRORS, POSE_ERRORS
from ..results.scores import ResultRow, true_rows
from . import pages, paper_tables, tables
from .figure_names import AVERAGES, NO_VALUE, SHARES
from .gallery import GalleryCard, gallery_section
from .markup import Table

# The errors that get a recall curve, each with its largest threshold.
_CURVE_LIMITS = {"rotation_deg": 60, "translation_mm": 120, "chamfer_mm": 60, "adds_mm": 100}
_CURVE_POINTS = 121

_RIPENESS_EDGES = (0, 0.25, 0.5, 0.75, 1)
_VISIBILITY_EDGES = (0.1, 0.5, 0.75, 0.95, 1)
_QUARTILES = (0, 0.25, 0.5, 0.75, 1)

_SUMMARY_ROWS = 13
_MAX_KIND_ROWS = 200

# Each method's rows of true objects, by the method's name.
_RowsByMethod = dict[str, list[ResultRow]]


def report_bytes(metrics: dict[str, Any], parts: Sequence[str]) -> bytes:
    """The whole page: the tables of what `metrics.json` holds, and then these pieces of HTML."""
    sections = [
        *_summary_section(metrics),
        *_kinds_section(metrics),
        *_section("Differences between methods", [tables.differences(metrics)]),
        *_paper_section(metrics),
        *parts,
    ]
    return pages.page("PLANTPose evaluation", sections)


def frame_sections(
    methods: list[str], rows: Sequence[ResultRow], cards: Sequence[GalleryCard]
) -> list[str]:
    """The pieces of HTML for the error curves, the breakdowns and the gallery."""
    objects: _RowsByMethod = {name: [] for name in methods}
    for row in true_rows(rows):
        objects[methods[row.method]].append(row)
    legend = "".join(pages.swatch(name, colour_of(index)) for index, name in enumerate(methods))
    return [*_errors_section(objects, legend), *gallery_section(cards, methods, legend)]


def _summary_section(metrics: dict[str, Any]) -> list[str]:
    """The figures that matter most, the notes, and all figures folded away."""
    summaries = metrics["methods"]
    groups = [tables.side_by_side(summaries, figures) for figures in (SHARES, AVERAGES)]
    return [
        pages.table(tables.side_by_side(summaries)[:_SUMMARY_ROWS]),
        pages.bullets([tables.INTERVAL_NOTE, *tables.notes(metrics)]),
        '<details><summary>All figures</summary><div class="tables">',
        *(pages.table(group) for group in groups if len(group) > 1),
        "</div></details>",
    ]


def _kinds_section(metrics: dict[str, Any]) -> list[str]:
    table = tables.by_kind(metrics["methods"])
    if table is not None and len(table.rows) > _MAX_KIND_ROWS:
        caption = f"{table.caption} These are the first rows of table_kinds.csv."
        table = replace(table, caption=caption, rows=table.rows[:_MAX_KIND_ROWS])
    return _section("Each kind", [table])


def _paper_section(metrics: dict[str, Any]) -> list[str]:
    """The paper's two tables. They are equal if all methods match the same objects."""
    comparison = paper_tables.comparison(metrics["methods"])
    ablation = paper_tables.ablation(metrics)
    if comparison is None:
        return []
    if ablation is not None and ablation.rows == comparison.rows:
        ablation = None
    return [
        *_section("In the PLANTPose paper's layout", [comparison, ablation]),
        "<p>The tables for a paper are in paper_tables.md and paper_tables.tex.</p>",
    ]


def _section(title: str, candidates: Sequence[Table | None]) -> list[str]:
    """A heading over those of the tables that exist, or nothing if none does."""
    parts = [pages.captioned_table(table) for table in candidates if table is not None]
    return [f"<h2>{escape(title)}</h2>", *parts] if parts else []


def _errors_section(objects: _RowsByMethod, legend: str) -> list[str]:
    """Curves of the errors that were measured, and their breakdowns."""
    curves = [
        _recall_curves(objects, key, limit)
        for key, limit in _CURVE_LIMITS.items()
        if any(key in row.errors for rows in objects.values() for row in rows)
    ]
    if not curves:
        return []
    return [
        f'<h2>Error curves</h2><p>{legend}</p><div class="tiles">',
        *curves,
        "</div><h2>Where the errors are</h2>"
        "<p>Median rotation and translation error, and misses.</p>",
        '<div class="tables">',
        _breakdown(objects, "Ripeness", lambda row: row.ripeness, _RIPENESS_EDGES),
        _breakdown(objects, "Visible share", lambda row: row.visible, _VISIBILITY_EDGES),
        _breakdown(objects, "Distance (mm)", lambda row: row.distance_mm),
        "</div>",
    ]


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
        return NO_VALUE
    matches = [row.errors for row in rows if row.outcome == "matched"]
    misses = f"{len(rows) - len(matches):,} of {len(rows):,} missed"
    if not matches:
        return misses
    rotation_deg = np.median([errors["rotation_deg"] for errors in matches])
    translation_mm = np.median([errors["translation_mm"] for errors in matches])
    return f"{rotation_deg:.1f}°, {translation_mm:.1f} mm, {misses}"
