"""One random fruit for a script of the user's own, such as a BlenderProc one."""

from pathlib import Path
from typing import Any

import numpy as np

from ..core.shape.category import Category
from ..core.synthesis.scene_sampling import textured_fruit
from ..formats.categories import load_category


def add_fruit(
    category: Category | Path | str, rng: np.random.Generator, ripeness: float = 0.4
) -> Any:
    """Add a deformed fruit, in metres, to the open Blender scene, and return its object.

    Its frame is the category's, and its `offsets` property holds the flattened lattice offsets.
    """
    import bpy

    from ..scene.rendering.stage import add_body

    kind = load_category(category)
    offsets = kind.variation.sample(rng)
    obj = add_body(textured_fruit(kind, offsets, ripeness, rng), bpy.context.scene.collection)
    obj["offsets"] = offsets.ravel().tolist()
    return obj
