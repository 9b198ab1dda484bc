"""Copy trained runs into the package as its shipped models.

    python scripts/ship_models.py banana=RUN apple-lime=RUN detector=RUN

A dense network reads coordinates from -1 to 1 over the base mesh's box, whatever its size, so
each one ships with the presets' usual sizes.
"""

import sys

from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.models import NETWORK, SHIPPED, Model, save_model
from plantpose_addon.pipeline.methods import METHODS

if __name__ == "__main__":
    for name, _, run in (argument.partition("=") for argument in sys.argv[1:]):
        model = Model(run)
        categories = [load_category(fruit) for fruit in model.description.categories]
        if METHODS[model.description.method].is_detector:
            categories = []
        save_model(
            SHIPPED / name, model.description, (model.folder / NETWORK).read_bytes(), categories
        )
