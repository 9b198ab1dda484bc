"""Boxes, tins, bottles and balls beside or under the fruit, and fingers or leaves on it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...core.geometry.mesh import tube, tube_coordinates
from ..geometry import direction, look_along, rotation_from_axis_angle
from ..sampler import Sampler
from .assets import AssetBank
from .placement import CONTACT_VERTICES, horizontal_direction
from .scenes import MeshInstances

# Each scene has slots for props on the floor, and then slots for fingers.
_FLOOR_PROPS = 6
_FINGERS = 3
_SLOTS = _FLOOR_PROPS + _FINGERS
_FINGER_SLOTS = slice(_FLOOR_PROPS, None)
# Where there is no fruit, the camera is aimed at this slot's prop, which is often a long one.
_DECOY_SLOT = 0
_DECOY_PROBABILITY = 0.85

# A prop's size is the geometric mean of this and the fruit's length.
_TYPICAL_SIZE_M = 0.11
_DOUBLED_AXIS_PROBABILITY = 0.25
# In units of the category's length.
_MIN_HALF_HEIGHT = 0.03

_HAND_PROBABILITY = 0.12
_EACH_FINGER_PROBABILITY = 0.8
_FINGER_HALF_SIZE_M = (0.009, 0.009, 0.045)

_LABEL_PROBABILITY = 0.6
_LOOKALIKE_PROBABILITY = 0.25
_LOOKALIKE_PROBABILITY_WITHOUT_FRUIT = 0.5

_RINGS = 19
_SEGMENTS = 32
# A superellipsoid with this exponent has flat faces.
_BOX_EXPONENT = 24.0
_FLAT_ENDS_PROBABILITY = 0.75
_SAME_EXPONENTS_PROBABILITY = 0.55
_NECK_PROBABILITY = 0.2
_NECK_HEIGHT = 0.45
_NECK_STEEPNESS = 9


@dataclass(frozen=True, eq=False)
class _PropBoxes:
    """The box that each slot's prop fills, with a `position` and a `half_size` (B, 9, 3) in metres.

    `R_world_prop` (B, 9, 3, 3) is its rotation. The steps of placing change these in place.
    """

    position: Tensor
    half_size: Tensor
    R_world_prop: Tensor


def place_props(
    assets: AssetBank, fruit: Tensor, *, has_fruit: Tensor, area_scale: Tensor, sampler: Sampler
) -> MeshInstances:
    """Props around the targets, whose vertices in the world are `fruit` (B, V, 3).

    `area_scale` (B,) scatters them more widely, and enlarges them, for a camera that sees more.
    """
    length = assets.category.length
    solids, uv, faces = _superellipsoids(sampler)
    boxes = _scatter(length, has_fruit=has_fruit, area_scale=area_scale, sampler=sampler)
    _fit_under_fruit(boxes, fruit, has_fruit=has_fruit, length=length)

    threshold = sampler.uniform(0, 1, shape=(_SLOTS,))
    density = sampler.uniform(-0.1, 1.2, shape=(1,))
    present = threshold < density
    present[:, _DECOY_SLOT] |= ~has_fruit & sampler.bernoulli(_DECOY_PROBABILITY)
    present &= boxes.half_size[..., 2] > _MIN_HALF_HEIGHT * length

    _place_fingers(boxes, fruit, length=length, sampler=sampler)
    has_hand = sampler.bernoulli(_HAND_PROBABILITY, shape=(1,))
    has_finger = sampler.bernoulli(_EACH_FINGER_PROBABILITY, shape=(_FINGERS,))
    present[:, _FINGER_SLOTS] = has_hand & has_finger

    texture = _choose_textures(assets, has_fruit, sampler)
    scaled = solids * boxes.half_size[:, :, None]
    vertices = scaled @ boxes.R_world_prop.mT + boxes.position[:, :, None]
    return MeshInstances.select(present, vertices=vertices, uv=uv, texture=texture, faces=faces)


def _scatter(
    length: float, *, has_fruit: Tensor, area_scale: Tensor, sampler: Sampler
) -> _PropBoxes:
    """Upright boxes around the origin, whose height over the floor is still open."""
    size = (length * _TYPICAL_SIZE_M * area_scale).sqrt()[:, None, None]
    proportions = sampler.uniform(0.08, 0.38, shape=(_SLOTS, 3))
    is_doubled = sampler.bernoulli(_DOUBLED_AXIS_PROBABILITY, shape=(_SLOTS, 3))
    half_size = size * proportions * torch.where(is_doubled, 2.0, 1.0)

    position = horizontal_direction(sampler, shape=(_SLOTS,))
    distance = sampler.uniform(0.05, 1.0, shape=(_SLOTS, 1)) * length * area_scale[:, None, None]
    position *= distance + half_size[..., :1] / 2

    up = torch.eye(3, device=sampler.device)[2]
    yaw = up * sampler.angle(shape=(_SLOTS, 1))
    R_world_prop = rotation_from_axis_angle(yaw.flatten(0, 1)).view(-1, _SLOTS, 3, 3)

    position[:, _DECOY_SLOT] *= has_fruit[:, None]
    decoy_half_length = length * sampler.uniform(0.2, 0.55)
    half_length = half_size[:, _DECOY_SLOT, 0]
    half_size[:, _DECOY_SLOT, 0] = torch.where(has_fruit, half_length, decoy_half_length)
    return _PropBoxes(position, half_size, R_world_prop)


def _fit_under_fruit(boxes: _PropBoxes, fruit: Tensor, *, has_fruit: Tensor, length: float) -> None:
    """Stand the boxes on the floor. One that would run into the fruit is cut down to support it."""
    half_size = boxes.half_size
    in_box = (fruit[:, None, CONTACT_VERTICES] - boxes.position[:, :, None]) @ boxes.R_world_prop
    is_over_box = (in_box[..., :2].abs() < half_size[:, :, None, :2]).all(dim=3)
    is_over_box = is_over_box & has_fruit[:, None, None]
    headroom = torch.where(is_over_box, in_box[..., 2], torch.inf).amin(dim=2)
    supports_fruit = headroom < length / 2
    limited = half_size[..., 2].minimum(headroom / 2)
    half_size[..., 2] = torch.where(supports_fruit, headroom / 2, limited)
    boxes.position[..., 2] = half_size[..., 2]


def _place_fingers(boxes: _PropBoxes, fruit: Tensor, *, length: float, sampler: Sampler) -> None:
    """Make the fingers' boxes long and thin, and put them near random vertices of the fruit."""
    rows = torch.arange(sampler.count, device=sampler.device)[:, None]
    touched = fruit[rows, sampler.choice(range(fruit.shape[1]), shape=(_FINGERS,))]
    boxes.position[:, _FINGER_SLOTS] = touched + sampler.normal(0.06 * length, shape=(_FINGERS, 3))

    scale = sampler.uniform(0.6, 1.3, shape=(_FINGERS, 3))
    boxes.half_size[:, _FINGER_SLOTS] = scale * scale.new_tensor(_FINGER_HALF_SIZE_M)

    forward = sampler.vector(shape=(_FINGERS,))
    up = sampler.vector(shape=(_FINGERS,))
    boxes.R_world_prop[:, _FINGER_SLOTS] = look_along(forward, up)


def _choose_textures(assets: AssetBank, has_fruit: Tensor, sampler: Sampler) -> Tensor:
    """The index (B, 9) of each slot's texture."""
    label = sampler.choice(assets.textures["label"], shape=(_SLOTS,))
    surface = sampler.choice(assets.textures["surface"], shape=(_SLOTS,))
    lookalike = sampler.choice(assets.textures["lookalike"], shape=(_SLOTS,))
    has_label = sampler.bernoulli(_LABEL_PROBABILITY, shape=(_SLOTS,))
    lookalike_probability = torch.where(
        has_fruit, _LOOKALIKE_PROBABILITY, _LOOKALIKE_PROBABILITY_WITHOUT_FRUIT
    )
    is_lookalike = sampler.uniform(0, 1, shape=(_SLOTS,)) < lookalike_probability[:, None]
    ordinary = torch.where(has_label, label, surface)
    return torch.where(is_lookalike, lookalike, ordinary)


def _superellipsoids(sampler: Sampler) -> tuple[Tensor, Tensor, Tensor]:
    """Solids (B, 9, V, 3) from -1 to 1, some with a bottle's neck, their UVs and their faces."""
    ring_heights = np.linspace(0, 1, _RINGS + 2)[1:-1]
    coordinates = tube_coordinates(ring_heights, _SEGMENTS)
    faces = tube(np.zeros((_RINGS, _SEGMENTS, 3)), np.zeros(3), np.zeros(3)).faces
    uv = torch.tensor(coordinates, dtype=torch.float32, device=sampler.device)
    sphere = direction(2 * torch.pi * uv[:, 1], -torch.cos(torch.pi * uv[:, 0]))

    shape = (_SLOTS, 1)
    has_flat_ends = sampler.bernoulli(_FLAT_ENDS_PROBABILITY, shape=shape)
    z_exponent = torch.where(has_flat_ends, _BOX_EXPONENT, sampler.uniform(2, 3, shape=shape))
    has_same_exponents = sampler.bernoulli(_SAME_EXPONENTS_PROBABILITY, shape=shape)
    xy_exponent = torch.where(has_same_exponents, z_exponent, sampler.uniform(2, 3, shape=shape))
    x, y, z = sphere.abs().unbind(dim=1)
    xy_term = (x**xy_exponent + y**xy_exponent) ** (z_exponent / xy_exponent)
    norm = (xy_term + z**z_exponent) ** (1 / z_exponent)
    solids = sphere / norm[..., None]

    has_neck = sampler.bernoulli(_NECK_PROBABILITY, shape=shape)
    narrowing = has_neck * sampler.uniform(0.3, 0.7, shape=shape)
    in_neck = torch.sigmoid(_NECK_STEEPNESS * (solids[..., 2] - _NECK_HEIGHT))
    solids[..., :2] *= (1 - narrowing * in_neck)[..., None]
    return solids, uv, torch.tensor(faces, device=sampler.device)
