#!/usr/bin/env python3
"""Redraw the manual's pictures. Screenshots need $BLENDER and a display, as tests/desktop does."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from plantpose_addon import presets
from plantpose_addon.core.display.drawing import BLUE, contact_sheet, draw_fruit
from plantpose_addon.core.geometry.camera import Camera, look_at
from plantpose_addon.core.synthesis.recipe import FruitRecipe, Recipe, SurfaceRecipe, ViewRecipe
from plantpose_addon.core.synthesis.scene_sampling import textured_fruit
from plantpose_addon.core.synthesis.scene_spec import Lamp, SceneSpec, Sky, View
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.dataset import Dataset
from plantpose_addon.pipeline.demo import demo
from plantpose_addon.pipeline.generate import generate
from plantpose_addon.pipeline.predictor import Predictor

ROOT = Path(__file__).resolve().parents[1]
IMAGES = ROOT / "docs/images"
SCREENSHOTS = ("base-mesh", "sculpt", "gallery", "test-frame", "train", "align", "review")


def screenshots(scratch: Path) -> None:
    command = [
        sys.executable,
        str(ROOT / "tests/desktop/run.py"),
        "-k",
        "sculpt or vary or dataset or align or demo",
    ]
    demo(scratch / "demo")
    folders = {"PLANTPOSE_PICTURES": str(scratch), "PLANTPOSE_DEMO": str(scratch / "demo")}
    subprocess.run(command, check=True, env=os.environ | folders)
    for name in SCREENSHOTS:
        shutil.copy(scratch / f"{name}.webp", IMAGES)


def fruit(scratch: Path) -> None:
    from plantpose_addon.scene.rendering.cycles import EFFORTS, Cycles

    engine, rng, tiles = Cycles(EFFORTS["high"], True, 2, scratch), np.random.default_rng(1), []
    for name in presets.files("fruit"):
        category = load_category(name)
        eye = np.array([0, -0.1, 1] if category.traits.axis == "x" else [0, -1, 0.5])
        camera = Camera.centred((130 if name == "banana" else 88) / category.length, 170, 110)
        for ripeness in np.linspace(0, 1, 6):
            body = textured_fruit(category, category.variation.sample(rng), ripeness, rng)
            lamp = Lamp(eye + np.array([0.3, 0, 0.2]), np.ones(3), 2, 1)
            plan = SceneSpec("table", [], [body], np.zeros((2, 3)), Sky("forest", 0, 0.4), [lamp])
            frame = next(engine.render(plan, [View(camera, look_at(eye, np.zeros(3)), 0)]))
            light = np.where(frame.fruit_index[..., None], frame.light.clip(0, 1), 1)
            tiles.append((255 * light ** (1 / 2.2)).astype(np.uint8))
    Image.fromarray(contact_sheet(tiles, 6, 170)).save(IMAGES / "presets.webp", quality=85)


def predictions(scratch: Path) -> None:
    recipe = Recipe(
        fruit=FruitRecipe(ripeness=(0.1, 0.7)),
        surfaces=SurfaceRecipe(kinds=("wood", "cloth", "tiles")),
        view=ViewRecipe(distance_mm=(300, 380), elevation_deg=(35, 80), min_visible=0.8),
    )
    generate(
        "banana", scratch / "data", 4, views=1, seed=77, camera="realsense-d435-240p", recipe=recipe
    )
    predictor, samples = Predictor(), list(Dataset(scratch / "data"))
    tiles = [sample.photo() for sample in samples]
    for sample in samples:
        tiles.append(sample.photo())
        for found in predictor(sample.photo(), sample.camera):
            tiles[-1] = draw_fruit(
                tiles[-1], sample.camera, found.shape(), found.T_camera_fruit, BLUE
            )
    Image.fromarray(contact_sheet(tiles, 4, 320)).save(IMAGES / "predictions.webp", quality=85)


def sketches(scratch: Path) -> None:
    import torch

    from plantpose_addon.learn.data.crops import Crops
    from plantpose_addon.learn.data.training_set import gather
    from plantpose_addon.learn.sketch.supply import Sketches

    generate("banana", scratch / "data", 1, crops=True)
    supply = Sketches(Crops(gather([Dataset(scratch / "data")], ()), 128, True), 24, 0)
    supply.prepare(torch.device("cpu"))
    torch.manual_seed(0)
    tiles = supply.draw(0, 32)["planes"][:24, :3].permute(0, 2, 3, 1).numpy()
    Image.fromarray(contact_sheet(list(tiles), 8, 128)).save(IMAGES / "sketches.webp", quality=85)


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    for draw in (screenshots, predictions, fruit, sketches):
        if draw.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                draw(Path(folder))
