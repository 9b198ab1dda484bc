"""Save the apple and lime at the sizes of the fruit-picking paper's CAD models.

python scripts/paper_fruit.py FOLDER
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs

from plantpose_addon.core.shape.category import Category
from plantpose_addon.core.texture.skin import STEM_START
from plantpose_addon.formats.categories import load_category, save_category

# The bounding boxes without the stem, which points along the last axis.
CAD_SIZES_MM = {"apple": (92, 92, 80), "lime": (40, 39, 52)}
# Enough stretch for the proportions to reach those of the preset.
STRETCH = 0.14


def at_cad_size(preset: Category, size_mm: tuple[int, int, int]) -> Category:
    """The preset with its body scaled to this box. Its proportions vary, but not its size."""
    is_body = preset.skin_coordinates[:, 0] <= STEM_START
    body_extent = np.ptp(preset.mesh.vertices[is_body], axis=0)
    category = preset.resized(np.divide(size_mm, 1000) / body_extent)
    bounds = structs.replace(preset.traits.bounds, size=0.0, stretch=STRETCH)
    return replace(category, traits=structs.replace(category.traits, bounds=bounds))


if __name__ == "__main__":
    for name, size_mm in CAD_SIZES_MM.items():
        save_category(at_cad_size(load_category(name), size_mm), Path(sys.argv[1], name))
