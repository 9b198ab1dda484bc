"""Poses from which bodies can be dropped."""

from dataclasses import replace

import numpy as np

from ...arrays import Array
from ...geometry.transforms import from_Rt, random_rotation, rotation_about
from ..colliders import convex_pieces
from ..props import UP
from ..scene_spec import Body

_UPRIGHT_DISTRACTOR_PROBABILITY = 0.6
# The gap under a body, as a share of its length.
_GAP = 0.02


def stack(
    bodies: list[Body], rng: np.random.Generator, *, half_size: Array, floor: float, tries: int
) -> list[Body]:
    """The bodies as dynamic ones, each just above those that were placed before it.

    Each takes the lowest of `tries` random poses over a rectangle, which reaches `half_size` (2,)
    from the origin at the height `floor`. Their bounding boxes never overlap, and nothing falls
    far enough to tunnel or bounce away.
    """
    ground = [[-np.inf, -np.inf, -np.inf], [np.inf, np.inf, floor]]
    occupied = np.array([ground])  # (N, 2, 3)
    stacked = list(bodies)
    for index in rng.permutation(len(bodies)):
        body = replace(bodies[index], colliders=convex_pieces(bodies[index].mesh), is_dynamic=True)
        candidates = [_random_pose(body, half_size, occupied, rng) for _ in range(tries)]
        T_world_body, box = min(candidates, key=_bottom_height)
        occupied = np.concatenate([occupied, box[None]])
        stacked[index] = body.placed(T_world_body)
    return stacked


def _random_pose(
    body: Body, half_size: Array, occupied: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """A `T_world_body` above the occupied boxes, and the body's bounding box (2, 3) there."""
    R = random_rotation(rng)
    if not body.fruit and rng.random() < _UPRIGHT_DISTRACTOR_PROBABILITY:
        R = rotation_about(UP * rng.uniform(0, 2 * np.pi))
    rotated = np.concatenate(body.colliders) @ R.T
    box = np.array([rotated.min(axis=0), rotated.max(axis=0)])

    footprint = (box[1] - box[0])[:2]
    max_offset = (half_size - footprint / 2).clip(0)
    centre_xy = rng.uniform(-max_offset, max_offset)
    t = np.append(centre_xy - box.mean(axis=0)[:2], 0)

    low_xy, high_xy = (box + t)[:, :2]
    overlaps = (occupied[:, 0, :2] < high_xy) & (occupied[:, 1, :2] > low_xy)
    top_below = occupied[overlaps.all(axis=1), 1, 2].max()
    t[2] = top_below - box[0, 2] + _GAP * body.mesh.extent.max()
    return from_Rt(R, t), box + t


def _bottom_height(candidate: tuple[Array, Array]) -> float:
    _, box = candidate
    return box[0, 2]
