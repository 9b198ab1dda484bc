"""Tileable textures for floors, walls and packaging, as sRGB bytes."""

import colorsys
from collections.abc import Callable

import numpy as np

from ..arrays import Array
from .noise import Canvas, Shape, noise, step


def random_colour(rng: np.random.Generator, vivid: float = 0.6) -> Array:
    saturation = min(1.0, rng.random() ** 1.5 * 1.6 * vivid)
    return 255 * np.array(colorsys.hsv_to_rgb(rng.random(), saturation, rng.uniform(0.2, 0.92)))


def paint_surface(kind: str, rng: np.random.Generator, side: int) -> Array:
    return _PAINTERS[kind](rng, (side, side)).pixels()


def paint_label(rng: np.random.Generator, colour: Array, side: int = 96) -> Array:
    """Packaging in one main colour, printed on or not."""
    canvas = Canvas((side, side), colour)
    _print_on(canvas, rng, int(rng.integers(0, 7)))
    return canvas.pixels()


def paint_leaf(rng: np.random.Generator) -> Array:
    shape = (32, 64)
    canvas = Canvas(shape, np.array([52, 98, 38]) * rng.uniform(0.6, 1.5) * rng.normal(1, 0.1, 3))
    off_rib = np.abs(np.sin(2 * np.pi * _ruler(shape[0])))[:, None]
    veins = np.cos(2 * np.pi * (7 * _ruler(shape[1]) - 1.5 * off_rib))
    canvas.paint((130, 160, 80), np.maximum(0.3 * step(veins, 0.9, 0.2), 0.5 * off_rib**40))
    canvas.shade(1 + 0.08 * noise(rng, shape, (3, 5), 2))
    return canvas.pixels()


def _ruler(side: int) -> Array:
    return (np.arange(side, dtype=np.float32) + 0.5) / side


def _lines(side: int, count: int, width: float) -> Array:
    """1 on `count` evenly spaced lines that each take `width` of their period."""
    return step(np.abs(_ruler(side) * count % 1 - 0.5), 0.5 - width / 2, 2 * count / side)


def _wood(rng: np.random.Generator, shape: Shape) -> Canvas:
    colour = np.array([200, 156, 106]) * rng.uniform(0.35, 1.1) * rng.normal(1, 0.04, 3)
    canvas = Canvas(shape, colour)
    planks = int(rng.integers(1, 7))
    plank = (_ruler(shape[0]) * planks).astype(int)[:, None]
    rings = np.sin(5 * noise(rng, shape, (8, 2), 2) + 9 * plank)
    canvas.paint(colour * (0.7, 0.6, 0.5), step(rings, 0.5, 1.2) * rng.uniform(0.2, 0.7))
    canvas.shade(rng.normal(1, 0.06, planks)[plank] + 0.035 * noise(rng, shape, (100, 5), 2))
    canvas.shade(1 - 0.4 * _lines(shape[0], planks, 0.004 * planks)[:, None])
    return canvas


def _cloth(rng: np.random.Generator, shape: Shape) -> Canvas:
    canvas = Canvas(shape, random_colour(rng))
    for _ in range(rng.integers(0, 3)):
        colour = random_colour(rng)
        stripes = 0.5 * _lines(shape[0], int(rng.integers(3, 14)), rng.uniform(0.1, 0.5))
        canvas.paint(colour, stripes[:, None])
        if rng.random() < 0.6:
            canvas.paint(colour, stripes[None])
    weave = noise(rng, shape, (160, 30)) + noise(rng, shape, (30, 160))
    canvas.shade(1 + 0.025 * weave + 0.04 * noise(rng, shape, (3, 5), 2))
    return canvas


def _tiles(rng: np.random.Generator, shape: Shape) -> Canvas:
    count = 2 * int(rng.integers(1, 5))
    canvas = Canvas(shape, random_colour(rng, 0.3))
    tile = (_ruler(shape[0]) * count).astype(int)
    if rng.random() < 0.4:
        canvas.paint(random_colour(rng, 0.3), (tile[:, None] + tile) % 2 * rng.uniform(0.3, 0.8))
    tones = rng.normal(1, 0.04, (count, count))[tile[:, None], tile]
    canvas.shade(tones + 0.025 * noise(rng, shape, (12, 12), 3))
    grout = _lines(shape[0], count, rng.uniform(0.02, 0.06))
    canvas.paint(random_colour(rng, 0.05), np.maximum(grout[:, None], grout))
    return canvas


def _print(rng: np.random.Generator, shape: Shape) -> Canvas:
    canvas = Canvas(shape, random_colour(rng, 0.4))
    for _ in range(rng.integers(0, 3)):
        cells = int(rng.integers(4, 16))
        canvas.paint(random_colour(rng), step(noise(rng, shape, (cells, cells), 2), 0.8, 0.25))
    _print_on(canvas, rng, int(rng.integers(2, 7)))
    return canvas


def _print_on(canvas: Canvas, rng: np.random.Generator, marks: int) -> None:
    """Discs, bands and blocks of something like lettering."""
    side = canvas.planes.shape[1]
    for _ in range(marks):
        y, x = (np.abs(_ruler(side) - rng.random()) / rng.uniform(0.05, 0.35) for _ in range(2))
        kind = rng.random()
        distance = np.hypot(y[:, None], x) if kind < 0.3 else np.maximum(y[:, None], x)
        cover = 1 - step(distance, 1, 10 / side)
        if kind > 0.65:
            rows = min(side // 10, 24)
            cover *= step(noise(rng, (side, side), (2 * rows, 3 * rows)), 0, 0.8)
            cover *= _lines(side, rows, 0.6)[:, None]
        canvas.paint(random_colour(rng, 0.9), cover)


def _plain(rng: np.random.Generator, shape: Shape) -> Canvas:
    white = np.full(3, rng.uniform(205, 240))
    canvas = Canvas(shape, white if rng.random() < 0.5 else random_colour(rng, 0.4))
    canvas.shade(1 + 0.01 * noise(rng, shape, (4, 4), 3))
    return canvas


def _stone(rng: np.random.Generator, shape: Shape) -> Canvas:
    colour = random_colour(rng, 0.2)
    canvas = Canvas(shape, colour)
    veins = 1 - step(np.abs(noise(rng, shape, (3, 4), 4)), 0.08, 0.2)
    canvas.paint(colour * rng.uniform(0.4, 1.4), veins * rng.random())
    canvas.shade(1 + rng.uniform(0.02, 0.12) * noise(rng, shape, (40, 40), 3))
    return canvas


_PAINTERS: dict[str, Callable[[np.random.Generator, Shape], Canvas]] = {
    "wood": _wood,
    "cloth": _cloth,
    "tiles": _tiles,
    "print": _print,
    "plain": _plain,
    "stone": _stone,
}
