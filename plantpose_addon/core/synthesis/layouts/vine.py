"""A row of vines: upright stems with drooping trusses of fruit and compound leaves.

Lengths are in diameters of the fruit, so that strawberries get a smaller plant than tomatoes.
"""

import numpy as np

from ...arrays import Array
from ...geometry.transforms import direction, unit
from ...texture.foliage import random_green
from ..foliage import TOOTHED, grow_leaves, points_along, shoot_path
from ..props import UP
from ..scene_spec import Body
from .plant import Plant, no_room_error

# In metres, for a scene without fruit.
_DEFAULT_DIAMETER = 0.06

_MIN_STEMS = 7
_FRUIT_PER_STEM = 10
_STEM_SPACING = 3.0
_STEM_HEIGHT = (17, 21)
_STEM_RADIUS = 0.12
# Stems are this much paler than leaves.
_STEM_TINT = (1.15, 1.1, 1.0)

_TRUSS_SIZE = (3, 7)
# Trusses start on this part of a stem, and bear fruit from this share of their length on.
_TRUSS_RANGE = (0.35, 0.7)
_FIRST_FRUIT = 0.4
_TRUSS_LENGTH_PER_FRUIT = 0.5
_BARE_TRUSS_LENGTH = 1.6
_TRUSS_RADIUS = 0.05
_TRUSS_SAG = 2.6
_TRUSSES_PER_FRUIT = 20

_LEAVES_PER_STEM = (22, 32)
_LEAF_STALK_LENGTH = (2.8, 4.6)
_LEAF_STALK_RADIUS = 0.04
# Where pairs of leaflets sit on a leaf's stalk. One more is at its tip.
_LEAFLET_PAIRS = np.array([0.35, 0.55, 0.75, 0.93])
_LEAFLET_LENGTH = (1.2, 1.6)


def vine(fruit: list[Body], rng: np.random.Generator) -> tuple[list[Body], Array]:
    """Nothing falls. The fruit hang along trusses, with the ripest nearest to the stem."""
    diameter = _DEFAULT_DIAMETER
    if fruit:
        diameter = float(np.mean([body.mesh.extent.max() for body in fruit]))
    plant = Plant(rng)
    stems = _add_stems(plant, max(_MIN_STEMS, len(fruit) // _FRUIT_PER_STEM), diameter, rng)
    _hang_trusses(plant, fruit, stems, diameter, rng)

    feet = []
    directions = []
    for stalk in _add_leaf_stalks(plant, stems, diameter, rng):
        forwards = unit(stalk[-1] - stalk[0])
        sideways = unit(np.cross(forwards, UP))
        for foot in points_along(stalk, _LEAFLET_PAIRS):
            feet += [foot, foot]
            directions += [0.4 * forwards + sideways, 0.4 * forwards - sideways]
        feet.append(stalk[-1])
        directions.append(forwards)
    drooping = np.array(directions) + rng.normal(0, 0.2, (len(feet), 3)) - 0.4 * UP
    leaf_length = diameter * rng.uniform(*_LEAFLET_LENGTH)
    leaves = grow_leaves(TOOTHED, np.array(feet), drooping, leaf_length, rng)
    green = random_green(rng)
    return plant.finish(
        leaves, leaf_length=leaf_length, green=green, wood_colour=green * _STEM_TINT
    )


def _add_stems(plant: Plant, count: int, diameter: float, rng: np.random.Generator) -> list[Array]:
    stems = []
    for place in np.arange(count) - (count - 1) / 2:
        foot = np.array([place * _STEM_SPACING, rng.uniform(-1, 1), 0]) * diameter
        stem = shoot_path(foot, UP, diameter * rng.uniform(*_STEM_HEIGHT), sag=0, rng=rng)
        plant.add_shoot(stem, diameter * _STEM_RADIUS)
        stems.append(stem)
    return stems


def _hang_trusses(
    plant: Plant, fruit: list[Body], stems: list[Array], diameter: float, rng: np.random.Generator
) -> None:
    waiting = list(fruit)
    for _ in range(_TRUSSES_PER_FRUIT * len(fruit)):
        size = rng.integers(*_TRUSS_SIZE, endpoint=True)
        bodies = sorted(waiting[:size], key=_ripeness, reverse=True)
        (start,) = points_along(stems[rng.integers(len(stems))], rng.uniform(*_TRUSS_RANGE, 1))
        # Trusses reach into the aisle on either side of the row.
        azimuth = rng.choice([-1, 1]) * np.pi / 2 + rng.normal(0, 0.5)
        length = diameter * (_BARE_TRUSS_LENGTH + _TRUSS_LENGTH_PER_FRUIT * len(bodies))
        truss = shoot_path(start, direction(azimuth, 0.5), length, sag=_TRUSS_SAG, rng=rng)
        if not plant.add_shoot(truss, diameter * _TRUSS_RADIUS):
            continue
        spurs = points_along(truss, np.linspace(_FIRST_FRUIT, 1, len(bodies)))
        for body, spur in zip(bodies, spurs, strict=True):
            if plant.hang(body, spur):
                waiting.remove(body)
        if not waiting:
            return
    if waiting:
        raise no_room_error("vine")


def _ripeness(body: Body) -> float:
    """A fruit's ripeness. Those in the user's own materials have none, and are all alike."""
    assert body.fruit is not None
    return body.fruit.ripeness or 0.0


def _add_leaf_stalks(
    plant: Plant, stems: list[Array], diameter: float, rng: np.random.Generator
) -> list[Array]:
    """Add the stalks of compound leaves wherever no fruit is in their way, and return them."""
    leaves_per_stem = rng.integers(*_LEAVES_PER_STEM, endpoint=True)
    stalks = []
    for stem in stems:
        for start in points_along(stem, np.linspace(0.2, 1, leaves_per_stem)):
            heading = direction(rng.uniform(0, 2 * np.pi), rng.uniform(0, 0.7))
            length = diameter * rng.uniform(*_LEAF_STALK_LENGTH)
            stalk = shoot_path(start, heading, length, sag=rng.uniform(0.5, 1.6), rng=rng)
            if plant.add_shoot(stalk, diameter * _LEAF_STALK_RADIUS):
                stalks.append(stalk)
    return stalks
