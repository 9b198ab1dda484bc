"""Procedural fruit skins, from unripe (0) through ripe (0.4) to rotten (1).

A skin is a texture whose columns run from the blossom end to the stem, and whose rows go once
around the fruit.
"""

import numpy as np

from ..arrays import Array
from ..settings import Settings, Share
from .noise import Canvas, noise, step

STEM_START = 0.88
SHAPE = (192, 384)

Colour = tuple[float, float, float]


class Skin(Settings, frozen=True):
    """`ramp` and `stem` are sRGB colours spread evenly over ripeness. Shares are strengths."""

    name: str
    ramp: tuple[Colour, ...]
    stem: tuple[Colour, ...]
    decay: Colour = (74, 44, 26)
    blush: Colour = (0, 0, 0)
    blush_share: Share = 0.0
    dots: Colour = (0, 0, 0)
    dots_share: Share = 0.0
    dots_around: int = 64
    ridges: int = 0
    freckles: Share = 0.0
    bruises: Share = 0.5
    late_ends: Share = 0.2
    tip: Share = 0.02
    grain: Share = 0.02
    roughness: tuple[Share, Share] = (0.3, 0.5)


def paint_skin(skin: Skin, ripeness: float, rng: np.random.Generator) -> Array:
    """sRGB bytes of `SHAPE`. Two fruit of the same ripeness differ as two real ones do."""
    along = np.linspace(0, 1, SHAPE[1], dtype=np.float32)[None]
    around = (np.arange(SHAPE[0], dtype=np.float32)[:, None] + 0.5) / SHAPE[0]
    clouds = noise(rng, SHAPE, (4, 6), 3)
    streaks = noise(rng, SHAPE, (28, 7), 3)
    ridge = np.zeros_like(around)
    if skin.ridges:
        ridge = np.abs(np.cos(np.pi * skin.ridges * around))

    # The ends and the ridges ripen last, and the colour changes in clouds.
    ends = np.abs(2 * along / STEM_START - 1).clip(0, 1) ** 3
    lag = skin.late_ends * (ends + 0.35 * ridge**6) * rng.uniform(0.4, 1.3) * (1 - ripeness)
    canvas = Canvas(SHAPE, _ramp(skin.ramp, ripeness))
    canvas.paint(
        _ramp(skin.ramp, ripeness + 0.15), (0.3 + 0.25 * clouds + 0.08 * streaks).clip(0, 1)
    )
    canvas.paint(_ramp(skin.ramp, ripeness - 0.4), (2 * lag).clip(0, 1))

    if skin.blush_share:
        cheek = np.cos(2 * np.pi * (around - rng.random())) + 0.35 * streaks + 0.4 * clouds
        strength = skin.blush_share * float(
            np.interp(ripeness, [0, 0.35, 0.8, 1], [0.1, 1, 1, 0.2])
        )
        canvas.paint(skin.blush, strength * step(cheek, rng.uniform(-2, 0.8), 2.0))
    if skin.dots_share:
        canvas.paint(skin.dots, skin.dots_share * _dots(skin.dots_around, along, around, rng))

    _age(canvas, skin, ripeness, ridge, streaks, rng)

    ragged = along + 0.006 * streaks
    canvas.paint(_ramp(skin.stem, ripeness + rng.normal(0, 0.1)), step(ragged, STEM_START, 0.035))
    tip = skin.tip * rng.uniform(0.7, 1.2) * (1 + ripeness)
    canvas.paint((38, 28, 22), 1 - step(ragged, tip, 0.015))
    canvas.paint((62, 46, 32), step(ragged, 0.985 - 0.03 * ripeness, 0.025) * rng.uniform(0.5, 1))
    canvas.shade(1 + skin.grain * noise(rng, SHAPE, (96, 160)) + 0.012 * streaks)
    canvas.shade(rng.normal(1, 0.025, (3, 1, 1)).astype(np.float32))
    return canvas.pixels()


def _age(
    canvas: Canvas,
    skin: Skin,
    ripeness: float,
    ridge: Array,
    streaks: Array,
    rng: np.random.Generator,
) -> None:
    """Freckles, scuffs, dark ridges and spreading bruises."""
    age = float(np.clip((ripeness - 0.3) / 0.7, 0, 1))
    patches = noise(rng, SHAPE, (6, 7), 4)
    if skin.freckles:
        # Some fruit freckle and others only darken.
        freckled = skin.freckles * np.sqrt(age) * rng.uniform(0.2, 1.2)
        spots = noise(rng, SHAPE, (64, 110), 2) + 0.3 * patches
        canvas.paint(skin.decay, 0.85 * step(spots, 3.4 - 3.0 * freckled, 0.6))
    marked = skin.bruises * rng.uniform(0.4, 1.2)
    scuffs = noise(rng, SHAPE, (26, 16), 3) + 0.5 * patches
    brown = np.array(skin.decay) * (1.6, 1.5, 1.1)
    canvas.paint(brown, 0.7 * step(scuffs, 3.6 - marked * (0.8 + 2.4 * np.sqrt(age)), 1.4))
    spread = 3.2 - (2.2 + 2.8 * marked) * age**1.8
    rot = step(patches + 0.3 * streaks, spread, rng.uniform(0.6, 2.2))
    canvas.paint(skin.decay, rot * (0.75 + 0.12 * scuffs).clip(0, 1))
    if skin.ridges:
        line = step(ridge, 0.985, 0.03) * step(patches + 0.6 * streaks, 1.8 - 3.5 * age, 1.5)
        canvas.paint(np.array(skin.decay) * 0.65, 0.8 * line)


def _dots(count: int, along: Array, around: Array, rng: np.random.Generator) -> Array:
    """Seeds or pores, `count` of them around the fruit, in loosely staggered rows."""
    across = np.pi * (along * count * 0.7 + 0.12 * noise(rng, SHAPE, (count, count)))
    down = np.pi * (around * count + 0.12 * noise(rng, SHAPE, (count, count)))
    return step(np.cos(across + down) * np.cos(across - down) * np.cos(2 * down).clip(0), 0.75, 0.3)


def _ramp(colours: tuple[Colour, ...], ripeness: float) -> Array:
    stops = np.linspace(0, 1, len(colours))
    return np.array([np.interp(ripeness, stops, channel) for channel in np.transpose(colours)])
