"""What the report adds when the truth is labels alone: a gallery of the worst photos."""

import base64
from collections import Counter
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from ...core.display.drawing import colour_of
from ..results.scores import TRUTH
from . import pages

MISSED_COLOUR = (240, 240, 240)
IGNORED_COLOUR = (110, 110, 110)


class MethodFailures(NamedTuple):
    """The kind of each label that a method missed in a photo, and of each false detection."""

    missed: list[str]
    false: list[str]


class PhotoCard(NamedTuple):
    """A photo in the gallery: its name, its picture and each method's failures."""

    name: str
    jpeg: bytes
    failures: list[MethodFailures]


def gallery_parts(cards: Sequence[PhotoCard], methods: Sequence[str]) -> list[str]:
    """The pieces of HTML that show the photos in this order."""
    legend = [
        pages.swatch("Label, found", colour_of(TRUTH)),
        pages.swatch("Label, missed", MISSED_COLOUR),
        pages.swatch("Crowd or ignored", IGNORED_COLOUR),
        *(pages.swatch(name, colour_of(index)) for index, name in enumerate(methods)),
    ]
    return [
        f"<h2>The {len(cards)} worst photos</h2>",
        "<p>Those with the most misses and false detections come first. "
        "A false detection has its kind and score under it.</p>",
        f"<p>{''.join(legend)}</p>",
        '<div class="tiles" id="gallery">',
        *(_card(card, methods) for card in cards),
        "</div>",
    ]


def _card(card: PhotoCard, methods: Sequence[str]) -> str:
    lines = [f"<b>{escape(card.name)}</b>"]
    for index, (name, failures) in enumerate(zip(methods, card.failures, strict=True)):
        text = f"{name}: missed {_counted(failures.missed)}; false {_counted(failures.false)}"
        lines.append(pages.swatch(text, colour_of(index)))
    return (
        f'<figure><img alt="{escape(card.name)}" '
        f'src="data:image/jpeg;base64,{base64.b64encode(card.jpeg).decode()}">'
        f"<figcaption>{'<br>'.join(lines)}</figcaption></figure>"
    )


def _counted(kinds: Sequence[str]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in Counter(kinds).items()) or "none"
