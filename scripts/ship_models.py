"""Copy trained runs into the package as its shipped models.

    python scripts/ship_models.py banana=RUN apple-lime=RUN detector=RUN

A dense network reads coordinates from -1 to 1 over the base mesh's box, whatever its size, so
each one ships with the presets' usual sizes.
"""

import sys

from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.models import NETWORK, SHIPPED, Model, save_model
from plantpose_addon.pipeline.methods import METHODS


def ship(name: str, run_folder: str) -> None:
    """Write the model in `run_folder` as the shipped model of this name."""
    model = Model(run_folder)
    description = model.description
    categories = []
    if not METHODS[description.method].is_detector:
        categories = [load_category(preset) for preset in description.categories]
    network = (model.folder / NETWORK).read_bytes()
    save_model(SHIPPED / name, description, network, categories)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        name, _, run_folder = argument.partition("=")
        ship(name, run_folder)
