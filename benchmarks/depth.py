"""Apples and limes from RGB-D: any models side by side, and the refinement's closed form.

    python benchmarks/depth.py DATA CAD --out DIR --detector DIR NAME=MODEL...

DATA is the folder of real test data, and CAD holds the categories from `scripts/paper_fruit.py`.
The test sets are rendered into DIR once: those categories at 0.7 to 1.2 times their size, and the
real scans, all with a stereo camera's depth noise. A centre is that of the surface. A size runs
along one of the true fruit's axes, from the 1st to the 99th percentile of the surface, which leaves
the stem out. The repeatability is the centre's standard deviation over 12 draws of sensor noise on
one frame.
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

NOISE_DRAWS = 12
MIN_DRAWS_FOUND = 6
# The closed form and the search both start from a mesh that is this much too large and too far.
START_FACTOR = 1.2


def test_sets(arguments):
    """Each test set's name and folders, which are rendered unless they are there already."""
    for seed, name in enumerate(("apple", "lime"), start=2000):
        # 0.95 ± 0.25 times the category's size.
        cad = load_category(arguments.cad / name).resized(np.full(3, 0.95))
        bounds = structs.replace(cad.traits.bounds, size=0.25 / 0.95)
        sized = replace(cad, traits=structs.replace(cad.traits, bounds=bounds))
        generate(sized, arguments.out / name, scenes=25, views=2, seed=seed, recipe=RECIPE)
        yield name, [arguments.out / name]

    rigid = structs.replace(RECIPE, fruit=FruitRecipe(deformation=0))
    for name, paths in SCANS.items():
        folders = [arguments.out / path.split("/")[0] for path in paths]
        for seed, (path, folder) in enumerate(zip(paths, folders, strict=True), start=2010):
            category = folder.with_suffix(".category")
            if not category.exists():
                import_category(arguments.data / "scans" / path, category)
            generate(category, folder, scenes=10 // len(paths), views=2, seed=seed, recipe=rigid)
        yield name, folders


def true_mesh(sample):
    """The sample's first fruit, in the camera's frame."""
    instance = sample.instances[0]
    return instance.shape().moved(instance.T_camera_fruit)


def predicted_mesh(predictor, sample, photo, rng):
    """The best estimate on the true fruit's view ray, from noisy depth, or None if none is."""
    centre = true_mesh(sample).surface_centre()
    view_ray = centre / np.linalg.norm(centre)
    depth = measure_depth(sample.depth(), sample.camera, 1.0, rng)
    for estimate in predictor(photo, sample.camera, depth=depth):
        distance_from_ray = np.linalg.norm(np.cross(estimate.T_camera_fruit[:3, 3], view_ray))
        if distance_from_ray < sample.instances[0].category.length / 2:
            return estimate.mesh()
    return None


def centre_error(mesh, sample):
    return mesh.surface_centre() - true_mesh(sample).surface_centre()


def sizes(mesh, T_camera_fruit):
    """A posed mesh's size (3,) along the axes of the fruit's frame."""
    points = sample_surface(mesh, 20000, np.random.default_rng(0)).points
    in_fruit_frame = transform(invert(T_camera_fruit), points)
    return np.ptp(np.percentile(in_fruit_frame, [1, 99], axis=0), axis=0)


def accuracy(predictor, samples):
    """A line with the mean errors in the centre, its height over the table, and the sizes."""
    rng = np.random.default_rng(0)
    centre_errors_mm = []
    height_errors_mm = []
    size_errors_percent = []
    for sample in samples:
        mesh = predicted_mesh(predictor, sample, sample.photo(), rng)
        if mesh is None:
            continue
        T_true = sample.instances[0].T_camera_fruit
        T_world_camera = read_views(sample.folder / "scene_camera.json")[f"{sample.image:06d}"]
        up = T_world_camera[2, :3]
        error = centre_error(mesh, sample)
        size_ratios = sizes(mesh, T_true) / sizes(true_mesh(sample), T_true)
        centre_errors_mm.append(1000 * np.linalg.norm(error))
        height_errors_mm.append(1000 * abs(error @ up))
        size_errors_percent.append(100 * np.abs(size_ratios - 1))
    if not centre_errors_mm:
        return "none found"
    return (
        f"{len(centre_errors_mm)} of {len(samples)} found, "
        f"centre {np.mean(centre_errors_mm):.1f} (median {np.median(centre_errors_mm):.1f}) mm, "
        f"height {np.mean(height_errors_mm):.1f} mm, "
        f"size {np.round(np.mean(size_errors_percent, axis=0), 1)} %"
    )


def repeatability(predictor, sample, *, poor_light):
    """The centre's standard deviation over draws of sensor noise, as text."""
    rng = np.random.default_rng(0)
    clean = sample.photo()
    errors = []
    for _ in range(NOISE_DRAWS):
        photo = (clean + rng.normal(0, 2, clean.shape)).clip(0, 255).astype(np.uint8)
        if poor_light:
            photo = dimmed(photo, rng)
        mesh = predicted_mesh(predictor, sample, photo, rng)
        if mesh is not None:
            errors.append(centre_error(mesh, sample))
    if len(errors) < MIN_DRAWS_FOUND:
        return "mostly lost"
    return f"{1000 * np.linalg.norm(np.std(errors, axis=0)):.1f} mm"


def milliseconds_since(started):
    return 1000 * (time.perf_counter() - started)


def closed_form_against_search(sample):
    """Compares with the paper's bounded search at its tolerance, which renders at every step.

    Both use the same pixels.
    """
    camera = sample.camera
    mesh = true_mesh(sample).scaled(START_FACTOR)
    distance = START_FACTOR * sample.instances[0].T_camera_fruit[2, 3]
    depth = measure_depth(sample.depth(), camera, 1.0, np.random.default_rng(0))

    started = time.perf_counter()
    factor = metric_scale.from_depth(mesh, camera, depth)
    closed_form_ms = milliseconds_since(started)

    _, measured = metric_scale.depth_pairs(mesh, camera, depth)
    inliers = np.isin(depth, measured)

    def cost(shift):
        rendered = depth_image(mesh.scaled(1 - shift / distance), camera)
        return np.mean((rendered - depth)[inliers] ** 2)

    started = time.perf_counter()
    bounds = (-0.8 * distance, 0.8 * distance)
    search = minimize_scalar(cost, bounds=bounds, options={"xatol": 0.01})
    search_ms = milliseconds_since(started)
    readings = depth[np.isfinite(depth_image(mesh, camera)) & (depth > 0)]
    RANSACRegressor(random_state=0).fit(np.arange(len(readings))[:, None], readings)
    return {
        "difference_mm": 1000 * abs(distance * (1 - factor) - search.x),
        "renders": search.nfev,
        "closed_form_ms": closed_form_ms,
        "search_ms": search_ms,
        "with_ransac_ms": milliseconds_since(started),
    }


def print_closed_form(samples):
    rows = [closed_form_against_search(sample) for sample in samples]
    medians = {key: np.median([row[key] for row in rows]) for key in rows[0]}
    print(
        f"The closed form lies {medians['difference_mm']:.4f} mm "
        f"from a search of {medians['renders']:.0f} renders."
    )
    print(
        f"It takes {medians['closed_form_ms']:.1f} ms, the search {medians['search_ms']:.1f}, "
        f"and {medians['with_ransac_ms']:.1f} with its set-up and RANSAC."
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for name in ("data", "cad", "--out", "--detector"):
        parser.add_argument(name, type=Path)
    parser.add_argument("models", nargs="*")
    arguments = parser.parse_intermixed_args()

    for name, folders in test_sets(arguments):
        samples = [sample for folder in folders for sample in Dataset(folder)]
        fruit = name.split()[0]
        for labelled_model in arguments.models:
            label, _, model = labelled_model.partition("=")
            predictor = Predictor.for_category(fruit, model, arguments.detector)
            print(f"{name}, {label}: {accuracy(predictor, samples)}")
            if name not in SCANS:
                good = repeatability(predictor, samples[0], poor_light=False)
                poor = repeatability(predictor, samples[0], poor_light=True)
                print(f"  Repeatability in good and poor light: {good} {poor}")
    print_closed_form(samples)


if __name__ == "__main__":
    main()
