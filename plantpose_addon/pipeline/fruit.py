"""Adding one random fruit to a Blender scene, for a user's own script such as a BlenderProc one."""

from pathlib import Path
from typing import Any

import numpy as np

from ..core.shape.category import Category
from ..core.synthesis.scene_sampling import textured_fruit
from ..formats.categories import load_category


def add_fruit(
    category: Category | Path | str, rng: np.random.Generator, ripeness: float = 0.4
) -> Any:
    """Add a randomly deformed, textured fruit to the open Blender scene.

    Args:
        category: A `Category`, a preset's name or a category's folder.
        rng: The source of its shape and its texture.
        ripeness: 0 is unripe, 0.4 ripe and 1 rotten. A category with its own materials ignores it.

    Returns:
        The Blender object. Its mesh is in metres in the fruit's frame, so `matrix_world` is
        `T_world_fruit`. Its custom property `offsets` holds the lattice offsets (K, 3) in metres,
        flattened row by row.
    """
    import bpy

    from ..scene.rendering.stage import add_body

    category = load_category(category)
    offsets = category.variation.sample(rng)
    body = textured_fruit(category, offsets, ripeness, rng)
    obj = add_body(body, bpy.context.scene.collection)
    obj["offsets"] = offsets.ravel().tolist()
    return obj
