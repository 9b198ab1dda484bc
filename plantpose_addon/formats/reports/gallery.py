"""The report's worst frames: pictures with numbered objects, each number linked to its row."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from ...core.display.drawing import colour_of
from ...core.evaluation.error_names import ERRORS, severity
from ..results.scores import TRUTH, ResultRow
from . import pages
from .tables import number_of

# The gallery's sort key that counts a frame's misses and false detections.
_FAILURES = "failures"
# Less than any error's severity, so that a frame without that error sorts last.
_NO_SEVERITY = -2


@dataclass(frozen=True, eq=False)
class GalleryCard:
    """A frame in the gallery: its name, its picture and its rows.

    `numbers` are those drawn on the picture, worst first, each with its place as shares of the
    picture's width and height.
    """

    name: str
    jpeg: bytes
    rows: list[ResultRow]
    numbers: dict[int, tuple[float, float]]


def gallery_section(cards: Sequence[GalleryCard], methods: list[str], legend: str) -> list[str]:
    """The pieces of HTML for the cards, under a menu that sorts them."""
    if not cards:
        return []
    sort_keys = {_FAILURES: "Misses and false detections"}
    for key, name in ERRORS.items():
        if any(key in row.errors for card in cards for row in card.rows):
            sort_keys[key] = name
    options = "".join(f'<option value="{key}">{name}</option>' for key, name in sort_keys.items())
    title = "The worst frame" if len(cards) == 1 else f"The {len(cards)} worst frames"
    return [
        f"<h2>{title}</h2>",
        "<p>Each number leads to its row, with the errors in rotation and translation. "
        "The other errors are in errors.csv, by frame and number.</p>",
        f"<p>{pages.swatch('Truth', colour_of(TRUTH))}{legend}",
        f'<label>Worst first by <select id="order">{options}</select></label></p>',
        '<div class="tiles" id="gallery">',
        *(_card(card, methods, anchor=f"frame-{place}") for place, card in enumerate(cards)),
        "</div>",
    ]


def _card(card: GalleryCard, methods: list[str], anchor: str) -> str:
    links = "".join(
        f'<a href="#{anchor}-{number}" aria-label="{number}" style="left:{x:.1%};top:{y:.1%}"></a>'
        for number, (x, y) in card.numbers.items()
    )
    return (
        f'<figure data-badness="{escape(json.dumps(_sort_values(card.rows)))}">'
        f'<b>{escape(card.name)}</b><div class="picture"><img alt="{escape(card.name)}" '
        f'src="data:image/jpeg;base64,{base64.b64encode(card.jpeg).decode()}">{links}</div>'
        f"<figcaption>{_caption(card, methods, anchor)}</figcaption></figure>"
    )


def _caption(card: GalleryCard, methods: list[str], anchor: str) -> str:
    """A table with a row for each number, and a column for each method."""
    head = "".join(
        f"<th>{pages.swatch(name, colour_of(index))}</th>" for index, name in enumerate(methods)
    )
    body = []
    for number in sorted(card.numbers):
        rows = {row.method: row for row in card.rows if number_of(row) == number}
        label = next(iter(rows.values())).label
        cells = "".join(_cell(rows.get(index)) for index in range(len(methods)))
        body.append(
            f'<tr id="{anchor}-{number}"><th><b>{number}</b> {escape(label)}</th>{cells}</tr>'
        )
    table = f"<table><thead><tr><th></th>{head}</tr></thead><tbody>{''.join(body)}</tbody></table>"
    left_out = len({number_of(row) for row in card.rows}) - len(card.numbers)
    return f"{table}errors.csv has {left_out} more." if left_out else table


def _cell(row: ResultRow | None) -> str:
    if row is None:
        return "<td></td>"
    if row.outcome != "matched":
        text = "missed" if row.outcome == "missed" else "false detection"
        return f'<td class="failure">{text}</td>'
    return f"<td>{row.errors['rotation_deg']:.1f}°, {row.errors['translation_mm']:.1f} mm</td>"


def _sort_values(rows: list[ResultRow]) -> dict[str, float]:
    """How bad a frame is by each of the keys that the page's script sorts the gallery by."""
    values: dict[str, float] = {_FAILURES: len([row for row in rows if row.outcome != "matched"])}
    for key in ERRORS:
        severities = [severity(key, row.errors[key]) for row in rows if key in row.errors]
        values[key] = max(severities, default=_NO_SEVERITY)
    return values
