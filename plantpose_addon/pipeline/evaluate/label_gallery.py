"""The worst labelled photos, with the labels and each method's detections drawn on them."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from ...core.arrays import Array
from ...core.display.drawing import colour_of
from ...formats.imaging.images import jpeg_bytes
from ...formats.labelled.photo_set import LabelledPhoto
from ...formats.labelled.pixels import read_reduced
from ...formats.reports.label_report import (
    IGNORED_COLOUR,
    MISSED_COLOUR,
    MethodFailures,
    PhotoCard,
)
from ...formats.results.scores import TRUTH
from ...formats.stored_paths import encode_name
from .label_scoring import PhotoMatches

_CARD_WIDTH = 640
_JPEG_QUALITY = 80
_LINE_WIDTH = 2
_FONT_PX = 13


def photo_card(photo: LabelledPhoto, by_method: Sequence[PhotoMatches]) -> PhotoCard:
    """A photo with its boxes. What is missed or false has its kind written beside it."""
    width, height = photo.size
    scale = _CARD_WIDTH / width
    size = (_CARD_WIDTH, max(1, round(scale * height)))
    picture = read_reduced(photo.path, max(size)).convert("RGB").resize(size)

    missed = {true for each in by_method for kind in each.kinds.values() for true in kind.missed}
    for kind, matches in by_method[0].kinds.items():
        for true in matches.truths:
            if true in missed:
                _draw(picture, scale, true.box, MISSED_COLOUR, over=kind)
            else:
                _draw(
                    picture, scale, true.box, colour_of(TRUTH) if true.is_scored else IGNORED_COLOUR
                )

    failures = []
    for method, each in enumerate(by_method):
        failures.append(MethodFailures(missed=[], false=[]))
        for kind, matches in each.kinds.items():
            failures[method].missed.extend([kind] * len(matches.missed))
            for found in matches.matched:
                _draw(picture, scale, found.box, colour_of(method))
            for found in matches.false:
                failures[method].false.append(kind)
                text = f"{kind} {found.score:.2f}"
                _draw(picture, scale, found.box, colour_of(method), under=text)
    jpeg = jpeg_bytes(np.asarray(picture), quality=_JPEG_QUALITY)
    return PhotoCard(encode_name(photo.path.name), jpeg, failures)


def _draw(
    picture: Image.Image,
    scale: float,
    box: Array,
    colour: tuple[int, int, int],
    *,
    over: str = "",
    under: str = "",
) -> None:
    """Draw a box of the whole photo, with texts that stay inside the picture."""
    left, top, right, bottom = (scale * (box + 0.5)).tolist()
    pen = ImageDraw.Draw(picture)
    pen.rectangle((left, top, right, bottom), outline=colour, width=_LINE_WIDTH)
    line_height = _FONT_PX + _LINE_WIDTH
    for text, text_top in ((over, top - line_height), (under, bottom)):
        x = min(left, picture.width - pen.textlength(text, font_size=_FONT_PX))
        y = max(0, min(text_top, picture.height - line_height))
        pen.text((x, y), text, colour, font_size=_FONT_PX, stroke_width=1, stroke_fill="black")
