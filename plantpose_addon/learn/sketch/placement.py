"""How fruit lie on the floor, and where the target's neighbours go."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...core.shape.category import Category
from ..geometry import direction, look_along, rotation_from_axis_angle, unit
from ..sampler import Sampler

NEIGHBOUR_COUNT = 2
# Every seventh vertex is enough to find contacts.
CONTACT_VERTICES = slice(None, None, 7)

_ROLLING_RATES = np.geomspace(1.5, 0.03, 30).tolist()
# The sharpness of the softmax that finds a shape's lowest point, at a radius of 1.
_CONTACT_SHARPNESS = 150

_LOOSE_NEIGHBOURS_PROBABILITY = 0.3
_EACH_NEIGHBOUR_PROBABILITY = 0.8
# Some lie on top, as in a bowl.
_ON_TOP_PROBABILITY = 0.25
# In units of the category's length.
_MIN_GAP = 0.03

_BUNCH_PROBABILITY = 0.12
_TARGET_IN_MIDDLE_PROBABILITY = 0.6
# In units of the fruit's thickness. A neighbour whose centre is lower would sink into the floor.
_MIN_HEIGHT_IN_BUNCH = 0.3


@dataclass(frozen=True, eq=False)
class PlacedFruit:
    """Each scene's target: its `vertices` (B, V, 3) in the world, and its pose there."""

    vertices: Tensor
    R_world_fruit: Tensor
    t_world_fruit: Tensor


@dataclass(frozen=True, eq=False)
class Neighbours:
    """More fruit, with `vertices` (B, 2, V, 3) in the world, of which some are `present` (B, 2).

    In the scenes that are `in_bunch` (B,), they form a bunch with the target.
    """

    vertices: Tensor
    present: Tensor
    in_bunch: Tensor


def resting_down(vertices: Tensor, sampler: Sampler) -> Tensor:
    """Which way is down (B, 3) in shapes (B, V, 3) that have rolled to rest from a random start."""
    down = unit(sampler.vector())
    points = vertices[:, CONTACT_VERTICES]
    points = points - points.mean(dim=1, keepdim=True)
    points = points / points.norm(dim=2).amax(dim=1)[:, None, None]
    # This is gradient descent on the height of the centre.
    for rate in _ROLLING_RATES:
        contact_weights = ((points @ down[..., None]) * _CONTACT_SHARPNESS).softmax(dim=1)
        contact = (contact_weights * points).sum(dim=1)
        lever = contact - (contact * down).sum(dim=1, keepdim=True) * down
        down = unit(down - rate * lever)
    return down


def horizontal_direction(sampler: Sampler, *, shape: tuple[int, ...] = ()) -> Tensor:
    """Random unit vectors (B, *shape, 3) along the floor."""
    azimuth = sampler.angle(shape=shape)
    # The zeros are drawn, and a constant in their place would change every seed's sketches.
    elevation_sine = sampler.uniform(0, 0, shape=shape)
    return direction(azimuth, elevation_sine)


def place_neighbours(
    category: Category, shapes: Tensor, target: PlacedFruit, sampler: Sampler
) -> Neighbours:
    """Lay shapes (B, 2, V, 3) around each target, loosely or as a bunch."""
    loose, loose_present = _loose(category, shapes, target, sampler)
    bunched, bunched_present = _bunched(category, shapes, target, sampler)
    in_bunch = sampler.bernoulli(_BUNCH_PROBABILITY)
    return Neighbours(
        vertices=torch.where(in_bunch[:, None, None, None], bunched, loose),
        present=torch.where(in_bunch[:, None], bunched_present, loose_present),
        in_bunch=in_bunch,
    )


def _loose(
    category: Category, shapes: Tensor, target: PlacedFruit, sampler: Sampler
) -> tuple[Tensor, Tensor]:
    """The vertices of neighbours that lie at rest near the target, and which of them are there."""
    flat = shapes.flatten(0, 1)
    per_fruit = Sampler(len(flat), sampler.device)
    down = resting_down(flat, per_fruit)
    rested = flat @ look_along(-down, per_fruit.vector()).mT

    heading = horizontal_direction(per_fruit)
    position = heading * per_fruit.uniform(0.2, 1.0, shape=(1,)) * category.length
    is_on_top = per_fruit.bernoulli(_ON_TOP_PROBABILITY)
    height = is_on_top * per_fruit.uniform(0.5, 1.2) * category.mesh.extent.min()
    position[:, 2] = height - rested[..., 2].amin(dim=1)
    vertices = (rested + position[:, None]).view_as(shapes)

    target_points = target.vertices[:, None, CONTACT_VERTICES]
    gaps = torch.cdist(vertices[:, :, CONTACT_VERTICES], target_points).flatten(2).amin(dim=2)
    has_neighbours = sampler.bernoulli(_LOOSE_NEIGHBOURS_PROBABILITY, shape=(1,))
    is_chosen = sampler.bernoulli(_EACH_NEIGHBOUR_PROBABILITY, shape=(NEIGHBOUR_COUNT,))
    return vertices, has_neighbours & is_chosen & (gaps > _MIN_GAP * category.length)


def _bunched(
    category: Category, shapes: Tensor, target: PlacedFruit, sampler: Sampler
) -> tuple[Tensor, Tensor]:
    """The same for a bunch, which fans out from the stems with the flat sides together."""
    flat = shapes.flatten(0, 1)
    per_fruit = Sampler(len(flat), sampler.device)
    thickness = category.mesh.extent.min()
    axes = torch.eye(3, device=sampler.device)
    thin_axis = axes[int(category.mesh.extent.argmin())]
    long_axis = axes[int(category.axis.argmax())]

    # Each neighbour's place in the row of fruit, in which the target's is 0.
    second_place = torch.where(sampler.bernoulli(_TARGET_IN_MIDDLE_PROBABILITY), -1.0, 2.0)
    places = torch.stack([torch.ones_like(second_place), second_place], dim=1)
    row_sign = sampler.normal(1, shape=(1,)).sign()
    places = (places * row_sign).flatten()[:, None]

    fan_angle = per_fruit.uniform(0.05, 0.22, shape=(1,))
    fan = torch.cross(thin_axis, long_axis, dim=0) * places * fan_angle
    wobble = per_fruit.normal(0.06, shape=(3,))
    spacing = per_fruit.uniform(0.9, 1.15, shape=(1,))
    shift = thin_axis * places * thickness * spacing
    in_target_frame = flat @ rotation_from_axis_angle(fan + wobble).mT + shift[:, None]

    rotated = in_target_frame.view_as(shapes) @ target.R_world_fruit[:, None].mT
    vertices = rotated + target.t_world_fruit[:, None, None]
    return vertices, vertices[..., 2].mean(dim=2) > _MIN_HEIGHT_IN_BUNCH * thickness
