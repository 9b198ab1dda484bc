"""Fruit that are joined at their stems, as bananas are."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ...arrays import Array
from ...geometry.transforms import from_Rt, rotation_about
from .. import props
from ..colliders import convex_pieces
from ..scene_spec import Body
from .stems import stem_position, wooden_body
from .table import on_table

# The radius of the fan, in thicknesses of the thickest fruit and in radii of the crown.
_FAN_RADIUS_PER_THICKNESS = 6
_FAN_RADIUS_PER_CROWN_RADIUS = 28
# A fruit takes this share of its width on either side, which leaves a small gap.
_HALF_SPACING = 0.52
_TILT_SIGMA = 0.25


def bunch(bodies: list[Body], rng: np.random.Generator) -> tuple[list[Body], Array]:
    """The fruit fan out side by side from their stems, next to the distractors."""
    fruit = [body for body in bodies if body.fruit]
    distractors, bounds = on_table([body for body in bodies if not body.fruit], rng)
    if not fruit:
        return distractors, bounds

    fan, fan_angle = _fan(fruit, rng)
    R_world_fan = _lying_rotation(fan_angle, rng)
    vertices = np.concatenate([body.world_mesh().vertices for body in fan]) @ R_world_fan.T

    # The bunch rests on the table, and begins where the distractors end in X.
    start_x = max((body.world_mesh().bounds[1, 0] for body in distractors), default=0.0)
    x, y, z = vertices.T
    t_world_fan = np.array([start_x, 0, 0]) - (x.min(), y.mean(), z.min())
    T_world_fan = from_Rt(R_world_fan, t_world_fan)

    placed = []
    for body in fan:
        colliders = convex_pieces(body.mesh) if body.fruit else []
        T_world_body = T_world_fan @ body.T_world_body
        placed.append(replace(body, T_world_body=T_world_body, colliders=colliders))

    bunch_length = np.ptp(vertices, axis=0).max()
    bounds[0, :2] -= bunch_length
    bounds[1, :2] += bunch_length
    return placed + distractors, bounds


def _fan(fruit: list[Body], rng: np.random.Generator) -> tuple[list[Body], float]:
    """The fruit on an arc about Y with the crown that joins them, and the arc's angle."""
    radius = _FAN_RADIUS_PER_THICKNESS * max(body.mesh.extent.min() for body in fruit)
    fan = []
    angle = 0.0
    for body in fruit:
        assert body.fruit is not None
        # The fruit's axis becomes X, so that a curved fruit's flat sides face its neighbours.
        axis_index = int(body.fruit.category.axis.argmax())
        R_axis_to_x = np.roll(np.eye(3), -axis_index, axis=0)
        T_radial = from_Rt(R_axis_to_x, (-radius, 0, 0))
        half_step = _HALF_SPACING * body.mesh.moved(T_radial).extent[2] / radius
        fan.append(body.placed(from_Rt(rotation_about([0, angle + half_step, 0])) @ T_radial))
        angle += 2 * half_step

    if len(fan) > 1:
        stems = [stem_position(body) for body in fan]
        crown_radius = radius / _FAN_RADIUS_PER_CROWN_RADIUS
        crown = [props.rod(start, end, crown_radius) for start, end in pairwise(stems)]
        fan.append(wooden_body(crown, rng))
    return fan, angle


def _lying_rotation(fan_angle: float, rng: np.random.Generator) -> Array:
    """A rotation that lays the fan about flat and along X, with its tips up or down."""
    R_tilt = rotation_about(rng.normal(0, _TILT_SIGMA, 3))
    R_lying = rotation_about([rng.choice([-1, 1]) * np.pi / 2, 0, 0])
    R_centred = rotation_about([0, -fan_angle / 2, 0])
    return R_tilt @ R_lying @ R_centred
