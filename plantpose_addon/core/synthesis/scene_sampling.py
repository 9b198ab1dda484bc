"""Drawing one scene's plan from a recipe."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..arrays import Array
from ..geometry.mesh import joined
from ..geometry.transforms import direction, from_Rt, rotation_about
from ..shape.category import Category
from ..texture.backgrounds import paint_label, paint_surface, random_colour
from ..texture.skin import paint_skin
from . import layouts, props
from .recipe import Recipe, SurfaceRecipe
from .scene_spec import Body, Fruit, Lamp, Material, SceneSpec, Sky

Item = TypeVar("Item")

BLENDER_HDRIS = ("city", "courtyard", "forest", "interior", "night", "studio", "sunrise", "sunset")

_FRUIT_COLOURS = ((228, 190, 50), (236, 206, 40), (140, 170, 50), (110, 74, 40), (196, 40, 30))


def sample_scene(
    recipe: Recipe,
    categories: Sequence[Category],
    user_props: Sequence[Category],
    rng: np.random.Generator,
) -> SceneSpec:
    """`user_props` are the meshes of the recipe's `prop_files`."""
    layout = _pick(recipe.layouts, rng)
    clutter = user_props[: len(recipe.distractors.meshes)]
    count = 0 if rng.random() < recipe.fruit.empty_share else _count(recipe.fruit.count, rng)
    things = [sample_fruit(_pick(categories, rng), recipe, rng) for _ in range(count)]
    if layout == "hanging":
        bodies, keep = layouts.hanging(things, rng)
    else:
        # In a container the distractors match the fruit, or they would bury it.
        size = float(np.mean([category.length for category in categories]))
        size = np.sqrt(size * 0.11) if layout in layouts.OPEN else 0.55 * size
        for _ in range(_count(recipe.distractors.count, rng)):
            things.append(_distractor(recipe, categories, clutter, size, rng))
        if layout in layouts.OPEN:
            bodies, keep = layouts.OPEN[layout](things, rng)
        else:
            bodies, keep = layouts.in_container(layout, things, rng)

    farthest = max(recipe.view.distance_mm[1] / 1000, 2 * max(c.length for c in categories))
    half = float(np.abs(keep[:, :2]).max()) + farthest + rng.uniform(0.05, 0.5)
    hdris: Sequence[Path | str] = [Path(path) for path in recipe.light.hdris] or BLENDER_HDRIS
    sky = Sky(_pick(hdris, rng), rng.uniform(0, 2 * np.pi), rng.uniform(0.5, 1.3))
    lamps = [_lamp(rng) for _ in range(_count(recipe.light.lamps, rng))]
    walls = layout != "hanging" and rng.random() < 0.7
    room = _room(recipe.surfaces, half, walls, rng)
    if recipe.surfaces.environment:
        room = [
            Body(user_props[-1].instance(), user_props[-1].materials or room[0].look, concave=True)
        ]
    return SceneSpec(layout, room, bodies, keep, sky, lamps)


def sample_fruit(category: Category, recipe: Recipe, rng: np.random.Generator) -> Body:
    """One random instance of a category, at the origin."""
    offsets = category.variation.sample(rng, recipe.fruit.deformation, recipe.fruit.correct_pose)
    return textured_fruit(category, offsets, rng.uniform(*recipe.fruit.ripeness), rng)


def textured_fruit(
    category: Category, offsets: Array, ripeness: float, rng: np.random.Generator
) -> Body:
    mesh = category.instance(offsets)
    if category.materials:
        return Body(mesh, category.materials, fruit=Fruit(category, offsets, None))
    return Body(
        mesh, skin_material(category, ripeness, rng), fruit=Fruit(category, offsets, ripeness)
    )


def skin_material(category: Category, ripeness: float, rng: np.random.Generator) -> Material:
    skin = _pick(category.traits.skins, rng)
    return Material(paint_skin(skin, ripeness, rng), rng.uniform(*skin.roughness))


def _distractor(
    recipe: Recipe,
    categories: Sequence[Category],
    user_props: Sequence[Category],
    size: float,
    rng: np.random.Generator,
) -> Body:
    colour = random_colour(rng, 0.9)
    if rng.random() < recipe.distractors.fruit_coloured:
        skins = _pick(categories, rng).traits.skins
        colour = _pick(_pick(skins, rng).ramp if skins else _FRUIT_COLOURS, rng) * rng.normal(
            1, 0.04, 3
        )
    paint = Material(
        paint_label(rng, colour), rng.uniform(0.25, 0.7) if rng.random() < 0.5 else None
    )
    if user_props and rng.random() < 0.7:
        prop = _pick(user_props, rng)
        return Body(prop.instance(), prop.materials or paint)
    return Body(props.distractor(rng, size * rng.uniform(0.55, 1.3)), paint)


def _room(recipe: SurfaceRecipe, half: float, walls: bool, rng: np.random.Generator) -> list[Body]:
    """A thick floor and, perhaps, four low walls. It is open above, so that the HDRI lights it."""

    def surface(side: int, roughness: float | None) -> Material:
        if recipe.textures and (not recipe.kinds or rng.random() < 0.7):
            return Material(Path(_pick(recipe.textures, rng)), roughness)
        return Material(paint_surface(_pick(recipe.kinds, rng), rng, side), roughness)

    floor = props.slab((2 * half, 2 * half, 0.5), rng.uniform(0.35, 0.9))
    gloss = rng.uniform(0.3, 0.6) if rng.random() < 0.3 else None
    room = [Body(floor, surface(384, gloss), from_Rt(t=(0, 0, -0.5)), [floor.vertices])]
    if walls:
        wall = props.slab((2 * half, 0.1, half * rng.uniform(0.3, 0.6)), rng.uniform(0.6, 1.5))
        wall = wall.moved(from_Rt(t=(0, half + 0.05, 0)))
        turns = [from_Rt(rotation_about([0, 0, quarter * np.pi / 2])) for quarter in range(4)]
        room.append(Body(joined([wall.moved(T) for T in turns]), surface(192, None)))
    return room


def _lamp(rng: np.random.Generator) -> Lamp:
    towards = direction(rng.uniform(0, 2 * np.pi), rng.uniform(0.5, 1.5))
    warmth = rng.uniform(-0.15, 0.3)
    colour = np.array([1 + warmth, 1, 1 - warmth]) / (1 + abs(warmth))
    return Lamp(towards, colour, rng.uniform(0.5, 3.5), rng.uniform(0.05, 0.7))


def _count(bounds: tuple[int, int], rng: np.random.Generator) -> int:
    return int(rng.integers(bounds[0], bounds[1] + 1))


def _pick(items: Sequence[Item], rng: np.random.Generator) -> Item:
    return items[rng.integers(len(items))]
