"""Fruit that are dropped into a bin, a punnet or a bowl."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Array
from ...texture.backgrounds import paint_packaging, paint_surface, random_colour
from .. import props
from ..scene_spec import Body, Material
from .stacking import stack
from .table import EMPTY_SCENE_LENGTH


@dataclass(frozen=True)
class _Proportions:
    """The shape of one kind of container.

    Attributes:
        size: Its inner (x, y, z), as multiples of the width that its contents need.
        drop_area: How far from its middle bodies are dropped, as a share of its x and y.
        drop_height: How high the lowest body starts, as a share of its z.
    """

    size: tuple[float, float, float]
    drop_area: float
    drop_height: float


_PROPORTIONS = {
    "bin": _Proportions(size=(1.35, 1, 0.55), drop_area=0.48, drop_height=0.06),
    "punnet": _Proportions(size=(1.35, 1, 0.45), drop_area=0.4, drop_height=0.06),
    "bowl": _Proportions(size=(1.4, 1.4, 0.55), drop_area=0.29, drop_height=0.45),
}

# A container is wider than its longest body, and than a cube of all their boxes, by these factors.
_WIDTH_PER_LENGTH = 1.2
_WIDTH_PER_CUBE_SIDE = 1.6
_PLACEMENT_TRIES = 12
_WOOD_PROBABILITY = 0.3


def in_container(
    kind: str, bodies: list[Body], rng: np.random.Generator
) -> tuple[list[Body], Array]:
    """All bodies are ready to fall into a container that fits them, which is the last body."""
    proportions = _PROPORTIONS[kind]
    needed_width = _needed_width(bodies) * rng.uniform(1, 1.2)
    length, width, height = (factor * needed_width for factor in proportions.size)
    mesh, colliders = props.container(kind, (length, width, height))
    container = Body(mesh, _material(kind, rng), colliders=colliders)

    stacked = stack(
        bodies,
        rng,
        half_size=np.array([length, width]) * proportions.drop_area,
        floor=height * proportions.drop_height,
        tries=_PLACEMENT_TRIES,
    )
    bounds = np.array([[-length / 2, -width / 2, 0], [length / 2, width / 2, height]])
    return [*stacked, container], bounds


def _needed_width(bodies: list[Body]) -> float:
    longest = max((body.mesh.diameter() for body in bodies), default=EMPTY_SCENE_LENGTH)
    volume = sum(np.prod(body.mesh.extent) for body in bodies)
    cube_side = float(volume) ** (1 / 3)
    return max(_WIDTH_PER_LENGTH * longest, _WIDTH_PER_CUBE_SIDE * cube_side)


def _material(kind: str, rng: np.random.Generator) -> Material:
    if kind != "punnet" and rng.random() < _WOOD_PROBABILITY:
        texture = paint_surface("wood", rng, side=128)
    else:
        texture = paint_packaging(rng, random_colour(rng))
    return Material(texture, roughness=rng.uniform(0.25, 0.7))
