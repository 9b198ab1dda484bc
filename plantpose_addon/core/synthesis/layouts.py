"""Where bodies start: over a table or a container's floor, held, in a bunch, or among leaves."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ..arrays import Array
from ..geometry.mesh import joined
from ..geometry.transforms import (
    from_Rt,
    random_rotation,
    rotation_about,
    rotation_between,
    transform,
)
from ..texture.backgrounds import paint_label, paint_leaf, paint_surface, random_colour
from . import props
from .colliders import convex_pieces
from .scene_spec import Body, Material

UP = np.array([0.0, 0, 1])


def on_table(things: list[Body], rng: np.random.Generator) -> tuple[list[Body], Array]:
    """The bodies, ready to fall, and the box that they must stay in."""
    longest = max((body.mesh.extent.max() for body in things), default=0.1)
    footprint = sum(np.prod(np.sort(body.mesh.extent)[1:]) for body in things)
    half = max(np.sqrt(footprint) * rng.uniform(0.6, 1.3), 0.6 * longest)
    bodies = _stack(things, np.array([half, half]), 0.0, 2, rng)
    reach = half + 3 * longest
    return bodies, np.array([[-reach, -reach, 0], [reach, reach, np.inf]])


def held(things: list[Body], rng: np.random.Generator) -> tuple[list[Body], Array]:
    """Each fruit stays at the angle it was drawn with, as if propped up, or between fingers."""
    bodies, keep = on_table(things, rng)
    fingers = []
    for body in bodies:
        if body.fruit and rng.random() < 0.4:
            mesh = body.world_mesh()
            normals = mesh.vertex_normals()
            for touch in rng.choice(len(normals), rng.integers(2, 5)):
                radius = rng.uniform(0.007, 0.01)
                tip = mesh.vertices[touch] + radius * normals[touch]
                away = np.cross(normals[touch], rng.normal(size=3))
                away = away / np.linalg.norm(away) + 0.2 * normals[touch]
                fingers.append(props.rod(tip - 0.01 * away, tip + 0.08 * away, radius))
    bodies = [replace(body, loose=False) if body.fruit else body for body in bodies]
    if fingers:
        tone = np.array([225, 175, 145]) * rng.uniform(0.35, 1.05)
        bodies.append(Body(joined(fingers), Material(np.full((2, 2, 3), tone, np.uint8), 0.55)))
    return bodies, keep


def bunch(things: list[Body], rng: np.random.Generator) -> tuple[list[Body], Array]:
    """The fruit fan out side by side from their stems, next to the other things."""
    fruit = [body for body in things if body.fruit]
    others, keep = on_table([body for body in things if not body.fruit], rng)
    if not fruit:
        return others, keep
    fan, stems, turn = [], [], 0.0
    radius = 6 * max(body.mesh.extent.min() for body in fruit)
    for body in fruit:
        assert body.fruit is not None
        category = body.fruit.category
        # The fruit's axis becomes X, so that a curved fruit's flat sides face its neighbours.
        upright = from_Rt(np.roll(np.eye(3), -int(category.axis.argmax()), axis=0), (-radius, 0, 0))
        half_step = 0.52 * body.mesh.moved(upright).extent[2] / radius
        T = from_Rt(rotation_about([0, turn + half_step, 0])) @ upright
        turn += 2 * half_step
        fan.append(body.placed(T))
        stems.append(transform(T, body.mesh.vertices[category.skin_coordinates[:, 0].argmax()]))
    if len(stems) > 1:
        crown = joined([props.rod(a, b, radius / 28) for a, b in pairwise(stems)])
        fan.append(Body(crown, Material(paint_surface("wood", rng, 32) // 2)))
    # Lying with its tips up or down.
    R = rotation_about(rng.normal(0, 0.25, 3)) @ rotation_about(
        [rng.choice([-1, 1]) * np.pi / 2, 0, 0]
    )
    R = R @ rotation_about([0, -turn / 2, 0])
    points = np.concatenate([body.world_mesh().vertices for body in fan]) @ R.T
    edge = max((body.world_mesh().bounds[1, 0] for body in others), default=0.0)
    shift = np.array([edge, 0, 0]) - (points[:, 0].min(), points[:, 1].mean(), points[:, 2].min())
    fan = [
        replace(
            body.placed(from_Rt(R, shift) @ body.T_world_body),
            colliders=convex_pieces(body.mesh) if body.fruit else [],
        )
        for body in fan
    ]
    keep[:, :2] += np.ptp(points, axis=0).max() * np.array([[-1], [1]])
    return fan + others, keep


# The layouts on an open table.
OPEN = {"table": on_table, "held": held, "bunch": bunch}


def in_container(
    kind: str, things: list[Body], rng: np.random.Generator
) -> tuple[list[Body], Array]:
    longest = max((body.mesh.diameter() for body in things), default=0.1)
    volume = sum(np.prod(body.mesh.extent) for body in things)
    width = max(1.2 * longest, 1.6 * float(volume) ** (1 / 3)) * rng.uniform(1, 1.2)
    if kind == "bowl":
        size = (1.4 * width, 1.4 * width, 0.55 * width)
    else:
        size = (1.35 * width, width, (0.55 if kind == "bin" else 0.45) * width)
    mesh, pieces = props.container(kind, size)
    wooden = kind != "punnet" and rng.random() < 0.3
    texture = paint_surface("wood", rng, 128) if wooden else paint_label(rng, random_colour(rng))
    vessel = Body(mesh, Material(texture, rng.uniform(0.25, 0.7)), colliders=pieces)
    half = np.array(size[:2]) * {"bin": 0.48, "punnet": 0.4, "bowl": 0.29}[kind]
    floor = size[2] * (0.45 if kind == "bowl" else 0.06)
    bodies = _stack(things, half, floor, 12, rng)
    keep = np.array([[-size[0], -size[1], 0], [size[0], size[1], 2 * size[2]]]) / 2
    return [*bodies, vessel], keep


def hanging(fruit: list[Body], rng: np.random.Generator) -> tuple[list[Body], Array]:
    """Nothing falls. Each fruit hangs from a twig, clear of the others and the leaves."""
    size = max((body.mesh.diameter() for body in fruit), default=0.1)
    height = 0.6 + 2 * size
    # One fruit to a cell of a loose upright grid, so that none touch.
    columns = int(np.ceil(np.sqrt(2 * len(fruit) + 1)))
    cells = rng.permutation(columns**2)[: len(fruit)]
    bodies, twigs, centres = [], [], []
    for body, cell in zip(fruit, cells, strict=True):
        assert body.fruit is not None
        axis = body.fruit.category.axis
        column, row = divmod(int(cell), columns)
        centre = np.array([column - (columns - 1) / 2, rng.uniform(-1, 1), row]) * 1.4 * size
        centre += rng.uniform(-0.15, 0.15, 3) * size + height * UP
        R = rotation_about(rng.normal(0, 0.25, 3)) @ rotation_about(UP * rng.uniform(0, 2 * np.pi))
        T = from_Rt(R @ rotation_between(axis, UP), centre)
        T = T @ from_Rt(t=-body.mesh.bounds.mean(axis=0))
        stem = transform(T, body.mesh.vertices[body.fruit.category.skin_coordinates[:, 0].argmax()])
        joint = stem + (UP + rng.normal(0, 0.15, 3)) * 0.15 * size
        twig = np.append(rng.normal(size=2), 0)
        twig *= 0.6 * size / np.linalg.norm(twig)
        twigs += [
            props.rod(stem, joint, 0.015 * size),
            props.rod(joint - twig, joint + twig, 0.03 * size),
        ]
        bodies.append(body.placed(T))
        centres.append(centre)
    if twigs:
        bodies.append(Body(joined(twigs), Material(paint_surface("wood", rng, 32) // 2)))

    half = np.array([0.7 * columns + 2, 3, 0.7 * columns + 1.2]) * size
    middle = UP * (height + 0.7 * (columns - 1) * size)
    for _ in range(3):
        leaves = []
        for _ in range(int(rng.integers(20, 50)) * columns // 2):
            length, place = (
                rng.uniform(0.06, 0.11) * (size / 0.08) ** 0.5,
                middle + rng.uniform(-half, half),
            )
            if all(np.linalg.norm(place - c) > 0.52 * (size + length) for c in centres):
                leaves.append(props.leaf(rng, length).moved(from_Rt(random_rotation(rng), place)))
        if leaves:
            bodies.append(Body(joined(leaves), Material(paint_leaf(rng), 0.45)))
    return bodies, np.array([middle - half, middle + half])


def _stack(
    things: list[Body], half: Array, floor: float, tries: int, rng: np.random.Generator
) -> list[Body]:
    """Put each body just above those before it, in the lowest of a few random places.

    Their boxes never overlap, and nothing falls far enough to tunnel or bounce away.
    """
    boxes = np.array([[[-np.inf] * 3, [np.inf, np.inf, floor]]])
    placed = list(things)
    for index in rng.permutation(len(things)):
        body = things[index]
        pieces = convex_pieces(body.mesh)
        points = np.concatenate(pieces)
        options = []
        for _ in range(tries):
            R = random_rotation(rng)
            if not body.fruit and rng.random() < 0.6:
                R = rotation_about(UP * rng.uniform(0, 2 * np.pi))
            turned = points @ R.T
            box = np.array([turned.min(axis=0), turned.max(axis=0)])
            slack = (half - (box[1] - box[0])[:2] / 2).clip(0)
            shift = np.append(rng.uniform(-slack, slack) - box.mean(axis=0)[:2], 0)
            low, high = (box + shift)[:, :2]
            below = ((boxes[:, 0, :2] < high) & (boxes[:, 1, :2] > low)).all(axis=1)
            shift[2] = boxes[below, 1, 2].max() - box[0, 2] + 0.02 * body.mesh.extent.max()
            options.append((box + shift, from_Rt(R, shift)))
        box, T = min(options, key=lambda option: option[0][0, 2])
        boxes = np.concatenate([boxes, box[None]])
        placed[index] = replace(body, T_world_body=T, colliders=pieces, loose=True)
    return placed
