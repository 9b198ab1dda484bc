"""Produce that looks like fruit but has no labels, at its real size."""

from dataclasses import dataclass
from functools import cache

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
_STEM_ROWS = 3


@dataclass(frozen=True, kw_only=True)
class _Kind:
    """One kind of produce.

    Attributes:
        lumpiness: The bound on its lattice's random wobble.
        lobes: The depth of the grooves along it, as a share of its radius.
        along_mm: Its profile's distances from the blossom end. The last three are its stem.
        radius_mm: The radius at each of those.
    """

    skins: tuple[Skin, ...]
    lumpiness: float
    lobes: float
    along_mm: tuple[float, ...]
    radius_mm: tuple[float, ...]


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


_KINDS = {
    "potato": _Kind(
        skins=_skins((200, 166, 108), (160, 118, 76), (172, 98, 84), roughness=_MATT, freckles=0.7),
        lumpiness=0.09,
        lobes=0.03,
        along_mm=(0, 3, 16, 42, 66, 79, 82, 82.6, 83),
        radius_mm=(0, 12, 24, 29, 25, 14, 6, 3, 0),
    ),
    "onion": _Kind(
        skins=_skins(
            (204, 138, 66),
            (116, 40, 62),
            (226, 214, 184),
            roughness=_WAXY,
            stem=_DRY_STEM,
            ridges=17,
        ),
        lumpiness=0.02,
        lobes=0.0,
        along_mm=(0, 2, 12, 30, 48, 59, 66, 80, 81),
        radius_mm=(0, 13, 29, 36, 29, 14, 5, 2.5, 0),
    ),
    "pepper": _Kind(
        skins=_skins(
            (196, 26, 22), (240, 196, 24), (50, 108, 36), roughness=_GLOSSY, stem=_GREEN_STEM
        ),
        lumpiness=0.05,
        lobes=0.22,
        along_mm=(7, 0, 10, 45, 76, 90, 83, 108, 109),
        radius_mm=(0, 17, 31, 39, 41, 28, 8, 4.5, 0),
    ),
    "kiwi": _Kind(
        skins=_skins((128, 98, 56), (142, 116, 58), roughness=_MATT, stem=_DRY_STEM, grain=0.07),
        lumpiness=0.015,
        lobes=0.0,
        along_mm=(0, 2, 12, 33, 54, 64, 66, 67, 67.3),
        radius_mm=(0, 11, 22, 26, 22, 12, 4, 3, 0),
    ),
    "avocado": _Kind(
        skins=_skins((62, 88, 38), (58, 48, 36), roughness=_MATT, stem=_DRY_STEM, grain=0.14),
        lumpiness=0.025,
        lobes=0.0,
        along_mm=(0, 3, 16, 38, 68, 92, 99, 101, 101.3),
        radius_mm=(0, 14, 29, 34, 25, 15, 4, 3, 0),
    ),
    "cucumber": _Kind(
        skins=_skins((44, 88, 36), (84, 122, 48), roughness=_WAXY, stem=_GREEN_STEM, grain=0.06),
        lumpiness=0.04,
        lobes=0.05,
        along_mm=(0, 3, 22, 100, 180, 203, 208, 216, 217),
        radius_mm=(0, 10, 20, 22, 20, 12, 5, 4, 0),
    ),
    "carrot": _Kind(
        skins=_skins((232, 118, 34), roughness=_MATT, stem=_GREEN_STEM, grain=0.04),
        lumpiness=0.04,
        lobes=0.0,
        along_mm=(0, 4, 40, 100, 155, 168, 170, 176, 177),
        radius_mm=(0, 4, 10, 14, 16, 12, 5, 4, 0),
    ),
}

PRODUCE = tuple(_KINDS)


@cache
def produce_category(name: str) -> Category:
    """The shapes and skins of one of `PRODUCE`."""
    kind = _KINDS[name]
    stem_row = len(kind.along_mm) - _STEM_ROWS
    ribbing = [-kind.lobes] * stem_row + [0.0] * _STEM_ROWS
    rows = zip(kind.along_mm, kind.radius_mm, ribbing, strict=True)
    profile = tuple((along, radius, depth, 0.0) for along, radius, depth in rows)
    bounds = Bounds(size=0.18, stretch=0.12, bend=0.04, side_bend=0.04, wobble=kind.lumpiness)
    form = Form(profile=profile, stem_row=stem_row, ribs=4, rings=_RINGS, sides=_SIDES)
    return procedural_category(Traits(name=name, bounds=bounds, skins=kind.skins), form)
