"""Evaluating 10,000 predictions, beside a plain SciPy loop, and stepping through them.

    python benchmarks/evaluation.py FOLDER [--frames 10000]

Four rendered scenes are linked over and over into a dataset with one banana in each frame. Every
prediction has its own pose and shape. The loop computes the same errors from data already
loaded, with a k-d tree for each search, and is timed on the first 500.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from plantpose_addon.core.estimation.estimate import Estimate
from plantpose_addon.core.geometry.pnp import perturb_pose
from plantpose_addon.core.geometry.pointcloud import sample_surface
from plantpose_addon.core.geometry.raster import rasterise
from plantpose_addon.core.geometry.surface_samples import QUERIES, TARGETS
from plantpose_addon.core.synthesis.recipe import Recipe
from plantpose_addon.formats.categories import save_category
from plantpose_addon.formats.dataset import Dataset
from plantpose_addon.formats.results import predictions
from plantpose_addon.formats.results.review import Review
from plantpose_addon.pipeline.evaluate import evaluate
from plantpose_addon.pipeline.generate import generate
from plantpose_addon.pipeline.sessions.review import Layers, show_frame

VIEWS = 4


def prepare(folder, frames):
    generate("banana", folder / "truth", 4, views=VIEWS, recipe=Recipe(quality="draft"))
    for scene in range(4, frames // VIEWS):
        (folder / f"truth/train_pbr/{scene:06d}").symlink_to(f"{scene % 4:06d}")
    rng, images = np.random.default_rng(0), []
    for sample in Dataset(folder / "truth"):
        (true,), camera = sample.instances, sample.camera
        T = perturb_pose(true.T_camera_fruit, rng.normal(0, [0.15] * 3 + [0.01] * 3))
        said = Estimate(true.category, T, true.offsets + rng.normal(0, 0.003, true.offsets.shape))
        fruit = [predictions.fruit_record(said, camera, "")]
        source = str(sample.photo_path.absolute())
        images.append(
            predictions.ImageRecord("a", source, None, "", camera, "given", False, 0, fruit)
        )
    save_category(true.category, folder / "said/categories/0")
    predictions.write_predictions(
        folder / "said", predictions.Predictions(1, "dense", "", ["banana"], images)
    )


def plain(true, said, camera, rng):
    T, E, V = true.T_camera_fruit, said.T_camera_fruit, true.shape().vertices
    a, b = (
        sample_surface(true.shape(), TARGETS, rng).points,
        sample_surface(said.shape(), TARGETS, rng).points,
    )

    def posed(M, points):
        return Rotation.from_matrix(M[:3, :3]).apply(points) + M[:3, 3]

    def gap(p, q):
        return KDTree(q).query(p[:QUERIES])[0].mean()

    moves = np.linalg.norm(posed(T, V) - posed(E, V), axis=1)
    return (
        Rotation.from_matrix(T[:3, :3].T @ E[:3, :3]).magnitude(),
        np.linalg.norm(T[:3, 3] - E[:3, 3]),
        gap(posed(T, a), posed(E, b)) + gap(posed(E, b), posed(T, a)),
        gap(a, b) + gap(b, a),
        gap(posed(T, a), posed(E, a)),
        (moves.mean(), moves.max()),
        np.linalg.norm(camera.project(posed(T, V)) - camera.project(posed(E, V)), axis=1).max(),
    )


def plain_iou(true, said, camera, rng):
    meshes = true.shape().moved(true.T_camera_fruit), said.mesh()
    a, b = (patch.in_frame(patch.mask, camera) for patch in (rasterise(m, camera) for m in meshes))
    return np.count_nonzero(a & b) / np.count_nonzero(a | b)


def step_through(folder):
    import bpy

    review, times, peaks = Review(folder), [], []
    for index in range(400):
        began = time.perf_counter()
        show_frame(bpy.context.scene, review, index * 23 % len(review.names), Layers())
        bpy.context.view_layer.update()
        times.append(time.perf_counter() - began)
        peaks.append(
            int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6
        )
    print(
        f"A step: {1000 * np.median(times):.0f} ms. "
        f"Memory: {peaks[50]:.0f} MB at step 50, {peaks[-1]:.0f} at 400"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--frames", type=int, default=10_000)
    arguments = parser.parse_args()
    folder = arguments.folder
    if not (folder / "said").exists():
        prepare(folder, arguments.frames)
    began = time.perf_counter()
    count = evaluate(folder / "said", folder / "truth", folder / "out")["methods"]["said"][
        "matched"
    ]
    print(f"{count:,} predictions, from files to report: {time.perf_counter() - began:.1f} s")
    records, rng = (
        predictions.read_predictions(folder / "said").images[:500],
        np.random.default_rng(0),
    )
    pairs = [(s.instances[0], r) for r, s in zip(records, Dataset(folder / "truth"), strict=False)]
    for part in (plain, plain_iou):
        began = time.perf_counter()
        for true, record in pairs:
            part(true, predictions.estimate_of(record.fruit[0], true.category), record.camera, rng)
        print(
            f"{part.__name__}, scaled to as many: "
            f"{(time.perf_counter() - began) * count / len(pairs):.1f} s"
        )
    step_through(folder / "out")
