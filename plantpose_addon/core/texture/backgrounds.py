"""Tileable textures for floors, walls, packaging and leaves, as sRGB bytes (H, W, 3)."""

import colorsys
from collections.abc import Callable

import numpy as np

from ..arrays import Array
from .noise import Canvas, Resolution, noise, smoothstep

_LEAF_SHAPE = (32, 64)
_LEAF_COLOUR = np.array([52, 98, 38])
_VEIN_COLOUR = (130, 160, 80)
_WOOD_COLOUR = np.array([200, 156, 106])
_GROWTH_RING_TINT = (0.7, 0.6, 0.5)

# One uniform draw makes a printed mark a disc, a block of text or, in between, a rectangle.
_DISC_BELOW = 0.3
_TEXT_ABOVE = 0.65
_MAX_TEXT_ROWS = 24


def random_colour(rng: np.random.Generator, saturation_scale: float = 0.6) -> Array:
    """An sRGB colour (3,) from 0 to 255, of any hue. `saturation_scale` scales its saturation."""
    saturation = min(1.0, rng.random() ** 1.5 * 1.6 * saturation_scale)
    hue = rng.random()
    value = rng.uniform(0.2, 0.92)
    return 255 * np.array(colorsys.hsv_to_rgb(hue, saturation, value))


def paint_surface(kind: str, rng: np.random.Generator, side: int) -> Array:
    """A floor or wall, `side` pixels square, of one of a recipe's kinds of surface."""
    return _SURFACES[kind](rng, (side, side)).pixels()


def paint_packaging(rng: np.random.Generator, colour: Array, side: int = 96) -> Array:
    """Packaging in one main colour, `side` pixels square, with up to six marks printed on it."""
    canvas = Canvas((side, side), colour)
    _print_marks(canvas, rng, count=int(rng.integers(0, 7)))
    return canvas.pixels()


def paint_leaf(rng: np.random.Generator, green: Array | None = None) -> Array:
    """A leaf in this green or a random one, with a midrib on each face and slanting veins."""
    height, width = _LEAF_SHAPE
    if green is None:
        brightness = rng.uniform(0.6, 1.5)
        tint = rng.normal(1, 0.1, 3)
        green = _LEAF_COLOUR * brightness * tint
    canvas = Canvas(_LEAF_SHAPE, green)

    near_rib = np.abs(np.sin(2 * np.pi * _pixel_centres(height)))[:, None]
    vein_wave = np.cos(2 * np.pi * (7 * _pixel_centres(width) - 1.5 * near_rib))
    veins = 0.3 * smoothstep(vein_wave, edge=0.9, softness=0.2)
    midrib = 0.5 * near_rib**40
    canvas.paint(_VEIN_COLOUR, np.maximum(veins, midrib))
    canvas.shade(1 + 0.08 * noise(rng, _LEAF_SHAPE, cells=(3, 5), octaves=2))
    return canvas.pixels()


def _wood(rng: np.random.Generator, shape: Resolution) -> Canvas:
    brightness = rng.uniform(0.35, 1.1)
    tint = rng.normal(1, 0.04, 3)
    colour = _WOOD_COLOUR * brightness * tint
    canvas = Canvas(shape, colour)

    plank_count = int(rng.integers(1, 7))
    plank_of_row = (_pixel_centres(shape[0]) * plank_count).astype(int)[:, None]
    rings = np.sin(5 * noise(rng, shape, cells=(8, 2), octaves=2) + 9 * plank_of_row)
    ring_opacity = rng.uniform(0.2, 0.7)
    canvas.paint(
        colour * _GROWTH_RING_TINT, smoothstep(rings, edge=0.5, softness=1.2) * ring_opacity
    )

    plank_tones = rng.normal(1, 0.06, plank_count)
    fibres = noise(rng, shape, cells=(100, 5), octaves=2)
    canvas.shade(plank_tones[plank_of_row] + 0.035 * fibres)
    joints = _lines(shape[0], plank_count, width=0.004 * plank_count)
    canvas.shade(1 - 0.4 * joints[:, None])
    return canvas


def _cloth(rng: np.random.Generator, shape: Resolution) -> Canvas:
    canvas = Canvas(shape, random_colour(rng))
    pattern_count = rng.integers(0, 3)
    for _ in range(pattern_count):
        colour = random_colour(rng)
        stripe_count = int(rng.integers(3, 14))
        stripes = 0.5 * _lines(shape[0], stripe_count, width=rng.uniform(0.1, 0.5))
        canvas.paint(colour, stripes[:, None])
        is_checked = rng.random() < 0.6
        if is_checked:
            canvas.paint(colour, stripes[None])
    weave = noise(rng, shape, cells=(160, 30)) + noise(rng, shape, cells=(30, 160))
    folds = noise(rng, shape, cells=(3, 5), octaves=2)
    canvas.shade(1 + 0.025 * weave + 0.04 * folds)
    return canvas


def _tiles(rng: np.random.Generator, shape: Resolution) -> Canvas:
    # The count is even, so that a chequered floor repeats without a seam.
    count = 2 * int(rng.integers(1, 5))
    canvas = Canvas(shape, random_colour(rng, saturation_scale=0.3))
    tile_column = (_pixel_centres(shape[0]) * count).astype(int)
    tile_row = tile_column[:, None]

    is_chequered = rng.random() < 0.4
    if is_chequered:
        second_colour = random_colour(rng, saturation_scale=0.3)
        opacity = rng.uniform(0.3, 0.8)
        canvas.paint(second_colour, (tile_row + tile_column) % 2 * opacity)

    tones = rng.normal(1, 0.04, (count, count))[tile_row, tile_column]
    canvas.shade(tones + 0.025 * noise(rng, shape, cells=(12, 12), octaves=3))
    grout = _lines(shape[0], count, width=rng.uniform(0.02, 0.06))
    canvas.paint(random_colour(rng, saturation_scale=0.05), np.maximum(grout[:, None], grout))
    return canvas


def _print(rng: np.random.Generator, shape: Resolution) -> Canvas:
    canvas = Canvas(shape, random_colour(rng, saturation_scale=0.4))
    pattern_count = rng.integers(0, 3)
    for _ in range(pattern_count):
        cells = int(rng.integers(4, 16))
        colour = random_colour(rng)
        blobs = noise(rng, shape, cells=(cells, cells), octaves=2)
        canvas.paint(colour, smoothstep(blobs, edge=0.8, softness=0.25))
    _print_marks(canvas, rng, count=int(rng.integers(2, 7)))
    return canvas


def _plain(rng: np.random.Generator, shape: Resolution) -> Canvas:
    white = np.full(3, rng.uniform(205, 240))
    is_white = rng.random() < 0.5
    colour = white if is_white else random_colour(rng, saturation_scale=0.4)
    canvas = Canvas(shape, colour)
    canvas.shade(1 + 0.01 * noise(rng, shape, cells=(4, 4), octaves=3))
    return canvas


def _stone(rng: np.random.Generator, shape: Resolution) -> Canvas:
    colour = random_colour(rng, saturation_scale=0.2)
    canvas = Canvas(shape, colour)

    # The veins follow the zero crossings of a noise field.
    off_vein = np.abs(noise(rng, shape, cells=(3, 4), octaves=4))
    veins = 1 - smoothstep(off_vein, edge=0.08, softness=0.2)
    vein_colour = colour * rng.uniform(0.4, 1.4)
    vein_opacity = rng.random()
    canvas.paint(vein_colour, veins * vein_opacity)

    speckle_contrast = rng.uniform(0.02, 0.12)
    canvas.shade(1 + speckle_contrast * noise(rng, shape, cells=(40, 40), octaves=3))
    return canvas


_SURFACES: dict[str, Callable[[np.random.Generator, Resolution], Canvas]] = {
    "wood": _wood,
    "cloth": _cloth,
    "tiles": _tiles,
    "print": _print,
    "plain": _plain,
    "stone": _stone,
}


def _print_marks(canvas: Canvas, rng: np.random.Generator, count: int) -> None:
    """Paint discs, rectangles and blocks that look like text on a square canvas."""
    side = canvas.planes.shape[1]
    for _ in range(count):
        y = _distance_from_random_centre(side, rng)[:, None]
        x = _distance_from_random_centre(side, rng)
        kind = rng.random()
        distance = np.hypot(y, x) if kind < _DISC_BELOW else np.maximum(y, x)
        opacity = 1 - smoothstep(distance, edge=1, softness=10 / side)
        if kind > _TEXT_ABOVE:
            rows = min(side // 10, _MAX_TEXT_ROWS)
            letters = noise(rng, (side, side), cells=(2 * rows, 3 * rows))
            opacity *= smoothstep(letters, edge=0, softness=0.8)
            opacity *= _lines(side, rows, width=0.6)[:, None]
        canvas.paint(random_colour(rng, saturation_scale=0.9), opacity)


def _distance_from_random_centre(side: int, rng: np.random.Generator) -> Array:
    """Each pixel's distance (side,) from a random mark along one axis, which is 1 at its edge."""
    centre = rng.random()
    radius = rng.uniform(0.05, 0.35)
    return np.abs(_pixel_centres(side) - centre) / radius


def _pixel_centres(side: int) -> Array:
    """The texture coordinate (side,) of each pixel along one axis, from 0 to 1."""
    return (np.arange(side, dtype=np.float32) + 0.5) / side


def _lines(side: int, count: int, width: float) -> Array:
    """A profile (side,) that is 1 on evenly spaced lines, each `width` of their period wide."""
    from_middle = np.abs(_pixel_centres(side) * count % 1 - 0.5)
    return smoothstep(from_middle, edge=0.5 - width / 2, softness=2 * count / side)
