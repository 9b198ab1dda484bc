"""A fruit tree: a trunk, its branches, clusters of fruit, and leafy twigs.

Lengths are in metres for a tree of apples. A tree of larger fruit is larger as a whole.
"""

import numpy as np

from ...arrays import Array
from ...geometry.transforms import direction, unit
from ...texture.foliage import random_green
from ..foliage import OVAL, grow_leaves, points_along, shoot_path
from ..props import UP
from ..scene_spec import Body
from .plant import Plant, no_room_error

_LARGEST_UNSCALED_FRUIT = 0.13
_TRUNK_HEIGHT = (1.9, 2.3)
_TRUNK_RADIUS = 0.03
_BARK_COLOUR = np.array([112, 94, 74])

_BRANCH_COUNT = (30, 40)
# The lowest branch starts at this share of the trunk, and the highest is this share as long.
_LOWEST_BRANCH = 0.3
_TOP_BRANCH_LENGTH = 0.65
_BRANCH_LENGTH = (0.65, 1.0)
_BRANCH_RADIUS = 0.008
_BRANCH_ELEVATION = (0.1, 0.8)
_BRANCH_SAG = (0.2, 1.1)
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))

_CLUSTER_SIZE = (1, 4)
# Fruit grow on this part of a branch.
_SPUR_RANGE = (0.5, 1.0)
_SPURS_PER_FRUIT = 20

_TWIGS_PER_BRANCH = (7, 13)
_TWIG_LENGTH = (0.12, 0.32)
_TWIG_RADIUS = 0.0028
_LEAVES_PER_TWIG = 13
_LEAF_LENGTH = (0.075, 0.105)
# The leaves let no light through, so they are paler to make up for it.
_LEAF_BRIGHTNESS = 1.2


def canopy(fruit: list[Body], rng: np.random.Generator) -> tuple[list[Body], Array]:
    """Nothing falls. The fruit hang in clusters of up to four, partly behind leaves."""
    longest = max((body.mesh.extent.max() for body in fruit), default=0.0)
    scale = max(1.0, longest / _LARGEST_UNSCALED_FRUIT)
    plant = Plant(rng)
    branches = _add_branches(plant, scale, rng)
    _hang_clusters(plant, fruit, branches, rng)

    twigs = _add_twigs(plant, branches, scale, rng)
    shares = np.linspace(0.15, 1, _LEAVES_PER_TWIG)
    shoots = branches + twigs
    feet = np.concatenate([points_along(path, shares) for path in shoots])
    headings = np.repeat([unit(path[-1] - path[0]) for path in shoots], len(shares), axis=0)
    directions = unit(rng.normal(size=feet.shape)) + 0.5 * headings - 0.3 * UP
    leaf_length = scale * rng.uniform(*_LEAF_LENGTH)
    leaves = grow_leaves(OVAL, feet, directions, leaf_length, rng)
    green = _LEAF_BRIGHTNESS * random_green(rng)
    return plant.finish(leaves, leaf_length=leaf_length, green=green, wood_colour=_BARK_COLOUR)


def _add_branches(plant: Plant, scale: float, rng: np.random.Generator) -> list[Array]:
    """Add the trunk and the branches that spiral up it, and return the branches' paths."""
    trunk = shoot_path(np.zeros(3), UP, scale * rng.uniform(*_TRUNK_HEIGHT), sag=0, rng=rng)
    plant.add_shoot(trunk, scale * _TRUNK_RADIUS)
    count = rng.integers(*_BRANCH_COUNT, endpoint=True)
    starts = points_along(trunk, np.linspace(_LOWEST_BRANCH, 1, count))
    tapers = np.linspace(1, _TOP_BRANCH_LENGTH, count)
    branches = []
    for index, (start, taper) in enumerate(zip(starts, tapers, strict=True)):
        heading = direction(index * _GOLDEN_ANGLE, rng.uniform(*_BRANCH_ELEVATION))
        length = scale * taper * rng.uniform(*_BRANCH_LENGTH)
        branch = shoot_path(start, heading, length, sag=rng.uniform(*_BRANCH_SAG), rng=rng)
        plant.add_shoot(branch, scale * _BRANCH_RADIUS)
        branches.append(branch)
    return branches


def _hang_clusters(
    plant: Plant, fruit: list[Body], branches: list[Array], rng: np.random.Generator
) -> None:
    waiting = list(fruit)
    for _ in range(_SPURS_PER_FRUIT * len(fruit)):
        branch = branches[rng.integers(len(branches))]
        (spur,) = points_along(branch, rng.uniform(*_SPUR_RANGE, 1))
        for _ in range(rng.integers(*_CLUSTER_SIZE, endpoint=True)):
            if plant.hang(waiting[-1], spur):
                waiting.pop()
            if not waiting:
                return
    if waiting:
        raise no_room_error("canopy")


def _add_twigs(
    plant: Plant, branches: list[Array], scale: float, rng: np.random.Generator
) -> list[Array]:
    """Add twigs wherever no fruit is in their way, and return their paths."""
    twigs_per_branch = rng.integers(*_TWIGS_PER_BRANCH, endpoint=True)
    twigs = []
    for branch in branches:
        for start in points_along(branch, rng.uniform(0.1, 1, twigs_per_branch)):
            heading = unit(rng.normal(size=3)) + 0.3 * UP
            twig = shoot_path(start, heading, scale * rng.uniform(*_TWIG_LENGTH), sag=0.3, rng=rng)
            if plant.add_shoot(twig, scale * _TWIG_RADIUS):
                twigs.append(twig)
    return twigs
