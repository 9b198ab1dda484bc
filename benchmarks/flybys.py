"""Renders the fly-bys that `tracking.py` measures on: a crate, a canopy and bananas on a table.

    python benchmarks/flybys.py OUT

Each is a folder of frames as `predict --track` takes it: `rgb/`, `depth/` with a stereo camera's
noise, `camera.json` and `views.json`. Its `truth.npz` holds each fruit's `T_world_fruit` and, for
each frame, the fruit at each pixel and each fruit's visible share. A fly-by that is there is kept.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from msgspec import structs

from plantpose_addon.core.geometry.camera import Camera, look_at
from plantpose_addon.core.geometry.transforms import direction
from plantpose_addon.core.synthesis.dataset_spec import DatasetSpec
from plantpose_addon.core.synthesis.labels import label_view
from plantpose_addon.core.synthesis.recipe import DistractorRecipe, FruitRecipe, Recipe
from plantpose_addon.core.synthesis.scene_spec import View
from plantpose_addon.core.synthesis.sensor import measure_depth, tone_map
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.files import json_bytes, write_file
from plantpose_addon.formats.imaging.images import jpeg_bytes, png_bytes
from plantpose_addon.formats.recipes import load_recipe
from plantpose_addon.pipeline.generate.scenes import compose_scene, start_engine

CAMERA = Camera.centred(420.0, 448, 336)
FRAMES = 30
SEED = 2100
RIPE = (0.3, 0.5)


def over_crate(share, centres):
    """Half a metre along the crate and 0.4 m over its top, as by hand."""
    eye = np.array([0.5 * (share - 0.5), -0.1, centres[:, 2].max() + 0.4])
    target = np.array([0.85 * eye[0], 0, 0])
    return look_at(eye, target, roll=0.04 * np.sin(9 * share))


def along_canopy(share, centres):
    """0.9 m along the row, 1.5 m from the trunk, as on a cart that sways."""
    height = np.median(centres[:, 2]) + 0.01 * np.sin(12 * share)
    eye = np.array([0.9 * (share - 0.5), -1.5, height])
    return look_at(eye, np.array([eye[0], 0, height]), roll=0.02 * np.sin(9 * share))


def around_bananas(share, centres):
    """A third of a circle around the bananas, while rising from 30° to 60°."""
    middle = centres.mean(axis=0)
    eye = middle + 0.6 * direction(np.radians(120) * share, np.radians(30 + 30 * share))
    return look_at(eye, middle)


def with_fruit(recipe, count):
    fruit = FruitRecipe(count=(count, count), ripeness=RIPE)
    no_distractors = DistractorRecipe(count=(0, 0))
    return structs.replace(recipe, quality="draft", fruit=fruit, distractors=no_distractors)


FLYBYS = {
    "crate": ("apple", with_fruit(load_recipe("crate"), 60), over_crate),
    "canopy": ("apple", with_fruit(load_recipe("canopy"), 70), along_canopy),
    "bananas": ("banana", with_fruit(Recipe(), 4), around_bananas),
}


def render(name, folder, seed):
    kind, recipe, path = FLYBYS[name]
    spec = DatasetSpec(recipe, CAMERA, seed=seed, views=1)
    with tempfile.TemporaryDirectory() as scratch:
        engine = start_engine(spec, threads=1, scratch=Path(scratch))
        scene, _, _ = compose_scene(spec, [load_category(kind)], [], 0, engine.settle)
        T_world_fruit = np.array([body.T_world_body for body in scene.fruit])
        poses = [path(share, T_world_fruit[:, :3, 3]) for share in np.linspace(0, 1, FRAMES)]
        views = [View(CAMERA, pose, target=None) for pose in poses]

        indices = []
        shares = np.zeros((FRAMES, len(scene.fruit)))
        for number, passes in enumerate(engine.render(scene, views)):
            # The same draws for each frame keep the exposure and the blur steady.
            photo = tone_map(passes.light, recipe.sensor, np.random.default_rng(seed))
            depth = measure_depth(passes.depth, CAMERA, 1.0, np.random.default_rng([seed, number]))
            depth_mm = np.rint(1000 * depth).clip(0, 65535).astype(np.uint16)
            write_file(folder / f"rgb/{number:06d}.jpg", jpeg_bytes(photo))
            write_file(folder / f"depth/{number:06d}.png", png_bytes(depth_mm))
            indices.append(passes.fruit_index)
            for label in label_view(scene, views[number], passes):
                shares[number, label.fruit] = label.visible.sum() / len(label.silhouette)

    write_file(folder / "camera.json", json_bytes(CAMERA))
    named_poses = {f"{number:06d}.jpg": pose for number, pose in enumerate(poses)}
    write_file(folder / "views.json", json_bytes(named_poses))
    np.savez_compressed(
        folder / "truth.npz", T_world_fruit=T_world_fruit, indices=indices, shares=shares
    )


def render_missing(out, seed=SEED):
    for name in FLYBYS:
        if not (out / name / "truth.npz").exists():
            render(name, out / name, seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("out", type=Path)
    render_missing(parser.parse_args().out)
