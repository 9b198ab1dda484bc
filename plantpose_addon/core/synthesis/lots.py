"""Many fruit that were grown or packed together: one kind and one variety, in a few skins."""

import numpy as np

from ..shape.category import Category
from ..texture.skin import paint_skin
from .recipe import FruitRecipe
from .scene_spec import Body, Fruit, Material

# Painting a skin takes longer than placing a fruit, so a lot's fruit share this many.
_MAX_SKINS = 10


def sample_lot(
    category: Category,
    count: int,
    recipe: FruitRecipe,
    rng: np.random.Generator,
    *,
    ripeness_spread: float,
    likeness: float = 0.0,
) -> list[Body]:
    """Fruit of one category at the origin, each with a shape of its own.

    Args:
        ripeness_spread: The share of the recipe's range of ripeness that the lot spans.
        likeness: The share of each fruit's offsets that all have in common.
    """
    skins = [] if category.materials else _skins(category, count, recipe, ripeness_spread, rng)
    common = category.variation.sample(rng, recipe.deformation, recipe.correct_pose)
    bodies = []
    for index in range(count):
        own = category.variation.sample(rng, recipe.deformation, recipe.correct_pose)
        offsets = likeness * common + (1 - likeness) * own
        mesh = category.instance(offsets)
        if category.materials:
            bodies.append(Body(mesh, category.materials, fruit=Fruit(category, offsets, None)))
        else:
            material, ripeness = skins[index % len(skins)]
            bodies.append(Body(mesh, material, fruit=Fruit(category, offsets, ripeness)))
    return bodies


def _skins(
    category: Category, count: int, recipe: FruitRecipe, spread: float, rng: np.random.Generator
) -> list[tuple[Material, float]]:
    """Materials of one of a category's skins, each with its ripeness."""
    skin = category.traits.skins[rng.integers(len(category.traits.skins))]
    low, high = recipe.ripeness
    span = spread * (high - low)
    least = low + rng.random() * (high - low - span)
    skins = []
    for ripeness in rng.uniform(least, least + span, min(count, _MAX_SKINS)).tolist():
        material = Material(paint_skin(skin, ripeness, rng), rng.uniform(*skin.roughness))
        skins.append((material, ripeness))
    return skins
