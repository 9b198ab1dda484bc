#!/usr/bin/env python3
"""Redraw the manual's pictures. Screenshots need $BLENDER and a display, as tests/desktop does."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from msgspec import structs
from PIL import Image

from plantpose_addon import presets
from plantpose_addon.core.arrays import Array
from plantpose_addon.core.display.drawing import contact_sheet
from plantpose_addon.core.geometry.camera import Camera, look_at
from plantpose_addon.core.shape.category import Category
from plantpose_addon.core.synthesis.scene_sampling import textured_fruit
from plantpose_addon.core.synthesis.scene_spec import Lamp, SceneSpec, Sky, View
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.dataset import Dataset
from plantpose_addon.formats.imaging.photos import open_photo
from plantpose_addon.formats.recipes import load_recipe
from plantpose_addon.pipeline.demo import demo
from plantpose_addon.pipeline.generate import generate
from plantpose_addon.pipeline.predict.overlay import draw_overlay
from plantpose_addon.pipeline.predictor import Predictor

ROOT = Path(__file__).resolve().parents[1]
IMAGES = ROOT / "docs/images"
SCREENSHOTS = (
    *("base-mesh", "sculpt", "gallery", "test-frame", "own-set", "train", "align", "review"),
    *("browse", "scan-error", "figure"),
)
# Each recipe's kinds and seed.
PREDICTED_RECIPES = {
    "bowl": (("banana", "apple", "lime", "orange"), 2),
    "punnet": (("strawberry",), 1),
    "crate": (("tomato",), 1),
}
WEBP_QUALITY = 85
DISPLAY_GAMMA = 2.2
RIPENESS_STEPS = 6
PRESET_WIDTH_PX = 170
PRESET_HEIGHT_PX = 110


def save_sheet(name: str, tiles: list[Array], *, columns: int, tile_width: int) -> None:
    sheet = contact_sheet(tiles, columns, tile_width)
    Image.fromarray(sheet).save(IMAGES / f"{name}.webp", quality=WEBP_QUALITY)


def screenshots(scratch: Path) -> None:
    """Screenshots of the sidebar, which the desktop tests take."""
    command = [
        sys.executable,
        str(ROOT / "tests/desktop/run.py"),
        "-k",
        "deform or vary or dataset or align or demo or browse or first_minute",
    ]
    demo(scratch / "demo")
    folders = {"PLANTPOSE_PICTURES": str(scratch), "PLANTPOSE_DEMO": str(scratch / "demo")}
    subprocess.run(command, check=True, env=os.environ | folders)
    for name in SCREENSHOTS:
        shutil.copy(scratch / f"{name}.webp", IMAGES)


def fruit(scratch: Path) -> None:
    """A row for each preset, from unripe to rotten."""
    from plantpose_addon.scene.rendering.cycles import Cycles
    from plantpose_addon.scene.rendering.qualities import SETTINGS_BY_QUALITY

    engine = Cycles(SETTINGS_BY_QUALITY["high"], crops=True, threads=2, scratch=scratch)
    rng = np.random.default_rng(1)
    tiles = []
    for name in presets.files("fruit"):
        category = load_category(name)
        for ripeness in np.linspace(0, 1, RIPENESS_STEPS):
            scene_spec, view = portrait(category, ripeness, rng)
            render = next(engine.render(scene_spec, [view]))
            on_white = np.where(render.fruit_index[..., None], render.light.clip(0, 1), 1)
            tiles.append((255 * on_white ** (1 / DISPLAY_GAMMA)).astype(np.uint8))
    save_sheet("presets", tiles, columns=RIPENESS_STEPS, tile_width=PRESET_WIDTH_PX)


def portrait(
    category: Category, ripeness: float, rng: np.random.Generator
) -> tuple[SceneSpec, View]:
    """A scene of one random instance alone, and a view that it fills."""
    is_lying = category.traits.axis == "x"
    eye = np.array([0, -0.1, 1] if is_lying else [0, -1, 0.5])
    length_px = 130 if category.name == "banana" else 88
    camera = Camera.centred(length_px / category.length, PRESET_WIDTH_PX, PRESET_HEIGHT_PX)
    body = textured_fruit(category, category.variation.sample(rng), ripeness, rng)
    lamp = Lamp(eye + np.array([0.3, 0, 0.2]), np.ones(3), 2, 1)
    scene_spec = SceneSpec("table", [], [body], np.zeros((2, 3)), Sky("forest", 0, 0.4), [lamp])
    return scene_spec, View(camera, look_at(eye, np.zeros(3)), target=0)


def predictions(scratch: Path) -> None:
    """A frame of each of several recipes, with the overlay that `predict` draws."""
    predictor = Predictor()
    overlays = []
    for name, (kinds, seed) in PREDICTED_RECIPES.items():
        recipe = load_recipe(name)
        fruit = structs.replace(recipe.fruit, ripeness=(0.3, 0.5), empty_share=0)
        recipe = structs.replace(recipe, fruit=fruit)
        generate(kinds, scratch / name, scenes=1, views=1, seed=seed, recipe=recipe)
        (sample,) = Dataset(scratch / name)
        photo = open_photo(sample.photo(), sample.camera)
        overlays.append(draw_overlay(photo, predictor(photo)))
    save_sheet("predictions", overlays, columns=len(overlays), tile_width=560)


def sketches(scratch: Path) -> None:
    """Some of the training crops that torch draws."""
    import torch

    from plantpose_addon.learn.data.crops import Crops
    from plantpose_addon.learn.data.training_set import load_training_set
    from plantpose_addon.learn.sketch.sketches import Sketches

    side = 128
    count = 24
    generate("banana", scratch / "data", scenes=1, crops=True)
    training_set = load_training_set([Dataset(scratch / "data")], ())
    supply = Sketches(Crops(training_set, side, True), count, 0)
    supply.prepare(torch.device("cpu"))
    torch.manual_seed(0)
    rgb = supply.render(0, 32)["planes"][:count, :3]
    tiles = list(rgb.permute(0, 2, 3, 1).numpy())
    save_sheet("sketches", tiles, columns=8, tile_width=side)


def main(names: list[str]) -> None:
    """Draw the pictures of these names, or all if there are none."""
    IMAGES.mkdir(exist_ok=True)
    for draw in (screenshots, predictions, fruit, sketches):
        if not names or draw.__name__ in names:
            with tempfile.TemporaryDirectory() as folder:
                draw(Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
