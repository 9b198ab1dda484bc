"""Hands of bananas: fingers in one or two rows, whose stems meet in a crown.

A finger's frame has its origin at the stem's end, X towards the tip, and Y towards the outside of
its curve. Its neighbours lie along Z.
"""

from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np

from ...arrays import Array
from ...geometry.mesh import joined
from ...geometry.transforms import from_Rt, rotation_about, unit
from ...texture.foliage import paint_mottled
from .. import props
from ..scene_spec import Body, Material
from .crate import groups_in_crate
from .heap import Group, group_mesh, heap
from .spheres import enclosing_spheres, moved_spheres, touching
from .stems import stem_position
from .table import EMPTY_SCENE_LENGTH

_MIN_FINGERS = 4
_MAX_FINGERS = 7
_MAX_FINGERS_IN_ONE_ROW = 5
_MAX_HANDS_ON_TABLE = 3
# Hands interlock badly, so this nominal number of layers leaves some on top of others.
_LAYERS = (0.7, 1.0)

# A finger is moved away from its neighbour in steps, until it is clear. Each step turns it by this
# many radians, up to a limit, and shifts its stem by this share of its thickness.
_STEP_ANGLE = 0.012
_MAX_ANGLE = 0.6
_STEP_SHIFT = 0.016
# At 0 the fingers close around their chord as an orange's segments do, and at π/2 they form a fan.
_SPLAY = (0.25, 0.6)
# The inner row's stems shift towards the tips and the inside of the curve.
_INNER_ROW_SHIFT = np.array([0.8, -0.8, 0])

# The crown's radius, as a share of a finger's thickness.
_CROWN_RADIUS = 0.2
_CROWN_COLOUR = (112, 108, 48)
_CROWN_ROUGHNESS = 0.7

_Z = np.array([0.0, 0, 1])


@dataclass(frozen=True, eq=False)
class _Motion:
    """A turn about an axis (3,) with a shift (3,), in a finger's frame."""

    axis: Array
    shift: Array

    def after(self, steps: int) -> Array:
        """The finger's pose after some steps, in the frame that it started from."""
        angle = min(steps * _STEP_ANGLE, _MAX_ANGLE)
        R_half = rotation_about(self.axis * angle / 2)
        return from_Rt(R_half @ R_half, R_half @ self.shift * steps * _STEP_SHIFT)


def in_hands(bodies: list[Body], rng: np.random.Generator) -> tuple[list[Body], Array]:
    """Nothing falls. Up to three hands lie on the table, and more are heaped in a crate."""
    hands = [_hand(fingers, rng) for fingers in _split([b for b in bodies if b.fruit], rng)]
    distractors = [[body] for body in bodies if not body.fruit]
    if len(hands) > _MAX_HANDS_ON_TABLE:
        return groups_in_crate(distractors + hands, rng, layers=rng.uniform(*_LAYERS))

    groups = hands + distractors
    diameters = np.array([group_mesh(group).diameter() for group in groups] + [EMPTY_SCENE_LENGTH])
    half_width = np.linalg.norm(diameters)
    placed = heap(groups, np.full(2, 2 * half_width), rng, level=True)
    return placed, np.array([[-half_width, -half_width, 0], [half_width, half_width, np.inf]])


def _split(fruit: list[Body], rng: np.random.Generator) -> list[list[Body]]:
    """The fruit in hands of four to seven. Fewer than four make one small hand."""
    if not fruit:
        return []
    fewest = int(np.ceil(len(fruit) / _MAX_FINGERS))
    most = max(len(fruit) // _MIN_FINGERS, 1)
    hand_count = int(rng.integers(fewest, most + 1))
    return [fruit[start::hand_count] for start in range(hand_count)]


def _hand(fruit: list[Body], rng: np.random.Generator) -> Group:
    """The fruit side by side, and then the crown that joins their stems."""
    thickness = float(np.mean([body.mesh.extent.min() for body in fruit]))
    splay = rng.uniform(*_SPLAY)
    right = _Motion(axis=np.array([np.cos(splay), -np.sin(splay), 0]), shift=thickness * _Z)
    left = _Motion(axis=-right.axis, shift=-right.shift)
    inwards = _Motion(axis=-_Z, shift=thickness * _INNER_ROW_SHIFT)
    outer_count = len(fruit)
    if outer_count > _MAX_FINGERS_IN_ONE_ROW:
        outer_count = len(fruit) // 2 + 1

    hand = _Hand()
    T_hand_finger = np.eye(4)
    inner_starts = []
    for body in fruit[:outer_count]:
        T_hand_finger = hand.add(body, [(T_hand_finger, right)])
        inner_starts.append((T_hand_finger, inwards))
    # The inner row lies in the outer row's hollow, wherever there is room near the crown.
    for body in fruit[outer_count:]:
        T_hand_finger = hand.add(body, inner_starts)
        inner_starts += [(T_hand_finger, right), (T_hand_finger, left)]
    return [*hand.fingers, _crown(hand.fingers, _CROWN_RADIUS * thickness, rng)]


class _Hand:
    """Fingers that are clear of each other."""

    def __init__(self) -> None:
        self.fingers: list[Body] = []
        self._spheres = np.empty((0, 4))

    def add(self, body: Body, starts: list[tuple[Array, _Motion]]) -> Array:
        """Add a finger, and return its `T_hand_finger`.

        Each start is a pose and a motion away from it. The one that is first to be clear is taken.
        """
        T_finger_body = _finger_frame(body)
        spheres = moved_spheres(T_finger_body, enclosing_spheres(body))
        poses = (T @ motion.after(steps) for steps in count() for T, motion in starts)
        T_hand_finger = next(
            T for T in poses if not touching(moved_spheres(T, spheres), self._spheres).any()
        )
        self._spheres = np.concatenate([self._spheres, moved_spheres(T_hand_finger, spheres)])
        self.fingers.append(body.placed(T_hand_finger @ T_finger_body))
        return T_hand_finger


def _finger_frame(body: Body) -> Array:
    """The `T_finger_body` of a fruit at the origin."""
    assert body.fruit is not None
    stem = stem_position(body)
    offsets = body.mesh.vertices - stem
    chord = unit(offsets[body.fruit.category.skin_coordinates[:, 0].argmin()])
    off_chord = offsets - np.outer(offsets @ chord, chord)
    _, directions = np.linalg.eigh(off_chord.T @ off_chord)
    outwards = directions[:, -1]
    outwards *= np.copysign(1, off_chord.mean(axis=0) @ outwards)
    R = np.array([chord, outwards, np.cross(chord, outwards)])
    return from_Rt(R, -R @ stem)


def _crown(fingers: list[Body], radius: float, rng: np.random.Generator) -> Body:
    """A lump of rods, from each stem's end to the middle of them all and to the next stem."""
    stems = np.array([stem_position(body) for body in fingers])
    middle = stems.mean(axis=0)
    knob = props.capsule(radius, half_length=radius / 4, rounded=True)
    parts = [knob.moved(from_Rt(t=point)) for point in stems]
    if len(stems) > 1:
        parts += [props.rod(stem, middle, radius) for stem in stems]
        parts += [props.rod(a, b, radius) for a, b in pairwise(stems)]
    return Body(joined(parts), Material(paint_mottled(_CROWN_COLOUR, rng), _CROWN_ROUGHNESS))
