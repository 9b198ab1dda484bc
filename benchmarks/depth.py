"""Apples and limes from RGB-D: any models side by side, and the refinement's closed form.

    python benchmarks/depth.py DATA CAD --out DIR --detector DIR NAME=MODEL...

DATA is the folder of real test data, and CAD holds the categories from `scripts/paper_fruit.py`.
The test sets are rendered into DIR once: those categories at 0.7 to 1.2 times their size, and the
real scans, all with a stereo camera's depth noise. A centre is that of the surface. A size runs
along one of the true fruit's axes, from the 1st to the 99th percentile of the surface, which leaves
the stem out. The spread is of the centre over 12 draws of sensor noise on one frame.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs
from scipy.optimize import minimize_scalar
from sklearn.linear_model import RANSACRegressor

from plantpose_addon.core.estimation import metric_scale
from plantpose_addon.core.geometry.pointcloud import sample_surface
from plantpose_addon.core.geometry.raster import depth_image
from plantpose_addon.core.geometry.transforms import invert, transform
from plantpose_addon.core.synthesis.recipe import DistractorRecipe, FruitRecipe, Recipe, ViewRecipe
from plantpose_addon.core.synthesis.sensor import dimmed, measure_depth
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.dataset import Dataset
from plantpose_addon.formats.ground_truth.poses import read_views
from plantpose_addon.pipeline.categories import import_category
from plantpose_addon.pipeline.generate import generate
from plantpose_addon.pipeline.predictor import Predictor

SCANS = {
    "apple scans": ["ycb-google16k/apple/textured.obj", "polyhaven-apple/food_apple_01_4k.gltf"],
    "lime scans": ["polyhaven-lime/food_lime_01_4k.gltf"],
}
RECIPE = Recipe(
    quality="draft",
    fruit=FruitRecipe(ripeness=(0.1, 0.6)),
    distractors=DistractorRecipe(count=(0, 3), fruit_coloured=0),
    view=ViewRecipe(distance_mm=(350, 600), elevation_deg=(35, 88), min_visible=0.8),
)


def test_sets(arguments):
    for seed, name in enumerate(("apple", "lime"), 2000):
        cad = load_category(arguments.cad / name).resized(np.full(3, 0.95))
        bounds = structs.replace(cad.traits.bounds, size=0.25 / 0.95)
        sized = replace(cad, traits=structs.replace(cad.traits, bounds=bounds))
        generate(sized, arguments.out / name, 25, views=2, seed=seed, recipe=RECIPE)
        yield name, [arguments.out / name]
    rigid = structs.replace(RECIPE, fruit=FruitRecipe(deformation=0))
    for name, paths in SCANS.items():
        folders = [arguments.out / path.split("/")[0] for path in paths]
        for seed, (path, folder) in enumerate(zip(paths, folders, strict=True), 2010):
            if not (category := folder.with_suffix(".category")).exists():
                import_category(arguments.data / "scans" / path, category)
            generate(category, folder, 10 // len(paths), views=2, seed=seed, recipe=rigid)
        yield name, folders


def find(predictor, sample, photo, rng):
    true = sample.instances[0]
    centre = true.shape().moved(true.T_camera_fruit).surface_centre()
    depth = measure_depth(sample.depth(), sample.camera, 1.0, rng)
    for found in predictor(photo, sample.camera, depth=depth):
        across = np.cross(found.T_camera_fruit[:3, 3], centre / np.linalg.norm(centre))
        if np.linalg.norm(across) < true.category.length / 2:
            return found.mesh(), found.mesh().surface_centre() - centre
    return None, None


def sizes(mesh, T):
    points = transform(invert(T), sample_surface(mesh, 20000, np.random.default_rng(0)).points)
    return np.ptp(np.percentile(points, [1, 99], axis=0), axis=0)


def accuracy(predictor, samples):
    rng, rows = np.random.default_rng(0), []
    for sample in samples:
        mesh, shift = find(predictor, sample, sample.photo(), rng)
        if mesh:
            true, T = sample.instances[0], sample.instances[0].T_camera_fruit
            up = read_views(sample.folder / "scene_camera.json")[f"{sample.image:06d}"][2, :3]
            size = sizes(mesh, T) / sizes(true.shape().moved(T), T) - 1
            rows.append(
                [1000 * np.linalg.norm(shift), 1000 * abs(shift @ up), *(100 * np.abs(size))]
            )
    if not rows:
        return "none found"
    centre, height, *axes = np.mean(rows, axis=0)
    median = np.median(rows, axis=0)[0]
    text = f"{len(rows)} of {len(samples)} found, centre {centre:.1f} (median {median:.1f}) mm"
    return f"{text}, height {height:.1f} mm, size {np.round(axes, 1)} %"


def spread(predictor, sample, poor):
    rng, shifts = np.random.default_rng(0), []
    for _ in range(12):
        grainy = (
            (sample.photo() + rng.normal(0, 2, sample.photo().shape)).clip(0, 255).astype(np.uint8)
        )
        shifts.append(find(predictor, sample, dimmed(grainy, rng) if poor else grainy, rng)[1])
    shifts = [shift for shift in shifts if shift is not None]
    return (
        f"{1000 * np.linalg.norm(np.std(shifts, axis=0)):.1f} mm"
        if len(shifts) > 5
        else "mostly lost"
    )


def closed_form(sample):
    """The paper's bounded search at its tolerance, a render a step, on the same pixels."""
    true, camera = sample.instances[0], sample.camera
    mesh = true.shape().moved(true.T_camera_fruit).scaled(1.2)
    depth, distance = (
        measure_depth(sample.depth(), camera, 1.0, np.random.default_rng(0)),
        1.2 * true.T_camera_fruit[2, 3],
    )
    began = time.perf_counter()
    factor = metric_scale.from_depth(mesh, camera, depth)
    middle = time.perf_counter()
    kept = np.isin(depth, metric_scale.depth_pairs(mesh, camera, depth)[1])
    paused = time.perf_counter()
    searched = minimize_scalar(
        lambda sigma: np.mean(
            (depth_image(mesh.scaled(1 - sigma / distance), camera) - depth)[kept] ** 2
        ),
        bounds=(-0.8 * distance, 0.8 * distance),
        options={"xatol": 0.01},
    )
    searching = time.perf_counter()
    readings = depth[np.isfinite(depth_image(mesh, camera)) & (depth > 0)]
    RANSACRegressor(random_state=0).fit(np.arange(len(readings))[:, None], readings)
    gap_mm = 1000 * abs(distance * (1 - factor) - searched.x)
    return (
        gap_mm,
        searched.nfev,
        1000 * (middle - began),
        1000 * (searching - paused),
        1000 * (time.perf_counter() - paused),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for name in ("data", "cad", "--out", "--detector"):
        parser.add_argument(name, type=Path)
    parser.add_argument("models", nargs="*")
    arguments = parser.parse_intermixed_args()
    for name, folders in test_sets(arguments):
        samples = [sample for folder in folders for sample in Dataset(folder)]
        for label, _, model in (text.partition("=") for text in arguments.models):
            predictor = Predictor.for_category(name.split()[0], model, arguments.detector)
            print(f"{name}, {label}: {accuracy(predictor, samples)}")
            if name not in SCANS:
                print(
                    "  Spread in good and poor light:",
                    *(spread(predictor, samples[0], poor) for poor in (0, 1)),
                )
    figures = np.median([closed_form(sample) for sample in samples], axis=0)
    print("The closed form lies {:.4f} mm from a search of {:.0f} renders.".format(*figures[:2]))
    print(
        "It takes {:.1f} ms, the search {:.1f}, and {:.1f} with its set-up and RANSAC.".format(
            *figures[2:]
        )
    )
