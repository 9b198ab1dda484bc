"""Save the apple and lime at the sizes of the fruit-picking paper's CAD models.

python scripts/paper_fruit.py FOLDER
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs

from plantpose_addon.core.texture.skin import STEM_START
from plantpose_addon.formats.categories import load_category, save_category

# Without the stem, which is the last axis.
CAD_MM = {"apple": (92, 92, 80), "lime": (40, 39, 52)}

if __name__ == "__main__":
    for name, size_mm in CAD_MM.items():
        preset = load_category(name)
        body = preset.mesh.vertices[preset.skin_coordinates[:, 0] <= STEM_START]
        cad = preset.resized(np.divide(size_mm, 1000) / np.ptp(body, axis=0))
        # One size, in proportions that reach those of the preset.
        bounds = structs.replace(preset.traits.bounds, size=0.0, stretch=0.14)
        cad = replace(cad, traits=structs.replace(cad.traits, bounds=bounds))
        save_category(cad, Path(sys.argv[1], name))
