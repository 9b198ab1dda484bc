"""Produce that looks like fruit but has no labels, at its real size."""

from functools import cache

import numpy as np

from ..shape.bounds import Bounds
from ..shape.category import Category, Traits
from ..shape.procedural import Form, procedural_category
from ..texture.skin import Colour, Skin

_GREEN_STEM = (84, 116, 48)
_DRY_STEM = (132, 104, 66)
_MATT = (0.65, 0.9)
_WAXY = (0.3, 0.45)
_GLOSSY = (0.15, 0.3)

_RINGS = 28
_SIDES = 24


def _skins(
    *colours: Colour,
    roughness: tuple[float, float],
    stem: Colour | None = None,
    grain: float = 0.01,
    freckles: float = 0.0,
    ridges: int = 0,
) -> tuple[Skin, ...]:
    """One skin for each variety's colour. Without a `stem`, that end has the same colour."""
    skins = []
    for red, green, blue in colours:
        ramp = tuple((red * shade, green * shade, blue * shade) for shade in (1.1, 1.0, 0.75))
        skin = Skin(
            name="produce",
            ramp=ramp,
            stem=(stem,) if stem else ramp,
            roughness=roughness,
            grain=grain,
            freckles=freckles,
            ridges=ridges,
            bruises=0.25,
            tip=0.008,
        )
        skins.append(skin)
    return tuple(skins)


# Each kind has its skins, its lumpiness, the depth of its lobes, and rows of (along, radius) in
# millimetres from the blossom end. The last three rows are its stem.
_KINDS = {
    "potato": (
        _skins((200, 166, 108), (160, 118, 76), (172, 98, 84), roughness=_MATT, freckles=0.7),
        0.09,
        0.03,
        [(0, 0), (3, 12), (16, 24), (42, 29), (66, 25), (79, 14), (82, 6), (82.6, 3), (83, 0)],
    ),
    "onion": (
        _skins(
            (204, 138, 66),
            (116, 40, 62),
            (226, 214, 184),
            roughness=_WAXY,
            stem=_DRY_STEM,
            ridges=17,
        ),
        0.02,
        0.0,
        [(0, 0), (2, 13), (12, 29), (30, 36), (48, 29), (59, 14), (66, 5), (80, 2.5), (81, 0)],
    ),
    "pepper": (
        _skins((196, 26, 22), (240, 196, 24), (50, 108, 36), roughness=_GLOSSY, stem=_GREEN_STEM),
        0.05,
        0.22,
        [(7, 0), (0, 17), (10, 31), (45, 39), (76, 41), (90, 28), (83, 8), (108, 4.5), (109, 0)],
    ),
    "kiwi": (
        _skins((128, 98, 56), (142, 116, 58), roughness=_MATT, stem=_DRY_STEM, grain=0.07),
        0.015,
        0.0,
        [(0, 0), (2, 11), (12, 22), (33, 26), (54, 22), (64, 12), (66, 4), (67, 3), (67.3, 0)],
    ),
    "avocado": (
        _skins((62, 88, 38), (58, 48, 36), roughness=_MATT, stem=_DRY_STEM, grain=0.14),
        0.025,
        0.0,
        [(0, 0), (3, 14), (16, 29), (38, 34), (68, 25), (92, 15), (99, 4), (101, 3), (101.3, 0)],
    ),
    "cucumber": (
        _skins((44, 88, 36), (84, 122, 48), roughness=_WAXY, stem=_GREEN_STEM, grain=0.06),
        0.04,
        0.05,
        [(0, 0), (3, 10), (22, 20), (100, 22), (180, 20), (203, 12), (208, 5), (216, 4), (217, 0)],
    ),
    "carrot": (
        _skins((232, 118, 34), roughness=_MATT, stem=_GREEN_STEM, grain=0.04),
        0.04,
        0.0,
        [(0, 0), (4, 4), (40, 10), (100, 14), (155, 16), (168, 12), (170, 5), (176, 4), (177, 0)],
    ),
}

PRODUCE = tuple(_KINDS)


@cache
def produce_category(name: str) -> Category:
    """The shapes and skins of one of `PRODUCE`."""
    skins, lumpiness, lobes, rows = _KINDS[name]
    stem_row = len(rows) - 3
    ribbing = np.where(np.arange(len(rows)) < stem_row, -lobes, 0.0)
    profile = tuple(
        (float(along), float(radius), float(depth), 0.0)
        for (along, radius), depth in zip(rows, ribbing, strict=True)
    )
    bounds = Bounds(size=0.18, stretch=0.12, bend=0.04, side_bend=0.04, wobble=lumpiness)
    form = Form(profile=profile, stem_row=stem_row, ribs=4, rings=_RINGS, sides=_SIDES)
    return procedural_category(Traits(name=name, bounds=bounds, skins=skins), form)
