"""A model's accuracy on shapes and photos that it never saw. DATA is the folder of real test data.

    python benchmarks/accuracy.py scans DATA --out DIR [--model DIR] [--boxes]
    python benchmarks/accuracy.py ycb DATA [--model DIR] [--boxes]
    python benchmarks/accuracy.py photos DATA [--model DIR]

`scans` renders its 320 frames into DIR once. `--boxes` gives the true boxes in place of detection.
True poses are the scans' own, brought into the base mesh's frame by rigid ICP.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from plantpose_addon.core.alignment import align_rigid, chamfer
from plantpose_addon.core.detection import box_iou
from plantpose_addon.core.raster import depth_image
from plantpose_addon.core.recipe import FruitRecipe, Recipe, ViewRecipe
from plantpose_addon.core.rigid import angle, invert
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.dataset import Dataset
from plantpose_addon.formats.meshes import read_mesh
from plantpose_addon.formats.photos import open_photo
from plantpose_addon.formats.poses import read_pose, read_ycb_camera
from plantpose_addon.pipeline.categories import import_category
from plantpose_addon.pipeline.generate import generate
from plantpose_addon.pipeline.predictor import Predictor

SCANS = {
    "ycb": ("ycb-google16k/banana/textured.obj", {}),
    "sink": ("andrewsink-banana/Banana_Scan_2.stl", {"skin": "banana"}),
    "froehlich": (
        "sketchfab-fredfroehlich-banana/scene.gltf",
        {"skin": "banana", "length_mm": 190},
    ),
    "daniel": ("sketchfab-daniel132-banana/scene.gltf", {"skin": "banana", "length_mm": 170}),
}
RECIPE = Recipe(fruit=FruitRecipe(deformation=0), view=ViewRecipe(distance_mm=(300, 550)))


def errors(estimate, T_camera_base, shape):
    """Degrees, then millimetres: across the view ray, along it, and between the unposed shapes."""
    T, ray = estimate.T_camera_fruit, T_camera_base[:3, 3] / np.linalg.norm(T_camera_base[:3, 3])
    shift = T[:3, 3] - T_camera_base[:3, 3]
    lengths = [
        np.linalg.norm(np.cross(shift, ray)),
        abs(shift @ ray),
        chamfer(estimate.shape(), shape),
    ]
    return [np.degrees(angle(invert(T_camera_base) @ T)), *np.multiply(lengths, 1000)]


def matching(estimates, camera, box):
    overlaps = [box_iou(camera.box(e.mesh().vertices)[None], box[None])[0, 0] for e in estimates]
    return estimates[np.argmax(overlaps)] if max(overlaps, default=0) > 0.3 else None


def scan_samples(data, out):
    """Each frame, with its fruit's true pose and shape in the preset's frame."""
    base = load_category("banana").mesh
    for seed, (name, (path, options)) in enumerate(SCANS.items(), 1000):
        if not (out / f"{name}-category").exists():
            import_category(data / "scans" / path, out / f"{name}-category", name=name, **options)
        scan = load_category(out / f"{name}-category")
        generate(
            scan, out / name, 20, views=4, seed=seed, camera="realsense-d435-240p", recipe=RECIPE
        )
        T_base_scan = align_rigid(scan.mesh, base)
        for sample in Dataset(out / name):
            yield (
                name,
                sample,
                sample.instances[0].T_camera_fruit @ invert(T_base_scan),
                scan.mesh.moved(T_base_scan),
            )


def scans(predictor, arguments):
    rows, names, missed, extra = [], [], 0, 0
    for name, sample, T, shape in scan_samples(arguments.data, arguments.out):
        box = sample.camera.box(shape.moved(T).vertices)
        found = predictor(sample.photo(), sample.camera, [box] if arguments.boxes else None)
        estimate = (
            next(iter(found), None) if arguments.boxes else matching(found, sample.camera, box)
        )
        missed, extra = missed + (not estimate), extra + len(found) - bool(estimate)
        if estimate:
            flipped = estimate.T_camera_fruit[:3, 0] @ T[:3, 0] < 0
            visible = sample.instances[0].info.visib_fract
            rows.append([*errors(estimate, T, shape), flipped, visible, estimate.confidence or 0])
            names.append(name)
    rows = np.array(rows)
    print(f"{len(rows)} found, {missed} missed, {extra} false")
    for label, column in zip(
        ("Rotation (°)", "Across (mm)", "Along (mm)", "Shape (mm)"), rows.T, strict=False
    ):
        print(f"{label}: mean {column.mean():.1f}, median {np.median(column):.1f}")
    print(
        "Median rotation by scan:",
        {n: round(np.median(rows[np.array(names) == n, 0]), 1) for n in SCANS},
    )
    print(f"End for end, of those at least 80 % visible: {rows[rows[:, 5] >= 0.8, 4].mean():.1%}")
    bad = rows[np.argsort(rows[:, 6]), 0] > 30
    print(
        f"Errors over 30°: {bad.sum()}, in the least confident tenth: {bad[: len(bad) // 10].sum()}"
    )


def ycb(predictor, arguments):
    folder = arguments.data / "frames/ycb-video"
    scan = read_mesh(folder / "models/011_banana/textured_simple.obj")
    T_base_scan = align_rigid(scan, load_category("banana").mesh)
    for meta in sorted(folder.glob("data/*/*-meta.mat")):
        camera, T = read_ycb_camera(meta), read_pose(meta, 10)
        photo, box = (
            open_photo(str(meta).replace("meta.mat", "color.png"), camera),
            camera.box(scan.moved(T).vertices),
        )
        times = []
        for _ in range(10):
            began = time.perf_counter()
            found = predictor(photo, boxes=[box] if arguments.boxes else None)
            times.append(time.perf_counter() - began)
        text = "missed"
        if estimate := matching(found, camera, box):
            figures = errors(estimate, T @ invert(T_base_scan), scan.moved(T_base_scan))
            text = "{:.1f}°, {:.1f} mm across, {:.0f} mm along, shape {:.1f} mm".format(*figures)
        print(f"{meta.name}: {len(found)} found; {text}; {1000 * np.median(times):.0f} ms")


def photos(predictor, arguments):
    """In each of these photos the stem is on the left."""
    by_stage = {}
    for path in sorted(arguments.data.glob("photos/solymos-ripening/*.png")):
        photo = open_photo(path, None)
        found, iou, stem = predictor(photo), 0, False
        if found:
            true, drawn = (
                photo.pixels.min(axis=2) < 245,
                np.isfinite(depth_image(found[0].mesh(), photo.camera)),
            )
            iou, stem = (
                (true & drawn).sum() / (true | drawn).sum(),
                found[0].T_camera_fruit[0, 0] < 0,
            )
        by_stage.setdefault(path.stem[-1], []).append((iou, stem, len(found)))
    for stage, rows in by_stage.items():
        iou, stem, count = np.array(rows).T
        print(
            f"Stage {stage}: outline IoU {iou.mean():.3f}, "
            f"stem right in {stem.sum():.0f} of {len(rows)}, {count.sum():.0f} found"
        )
    for path in sorted(arguments.data.glob("photos/no-banana-ycb-video/*.png")):
        print(f"{path.name}: {len(predictor(path))} found")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=["scans", "ycb", "photos"])
    parser.add_argument("data", type=Path)
    for option in ("--out", "--model", "--detector"):
        parser.add_argument(option, type=Path)
    parser.add_argument("--boxes", action="store_true")
    arguments = parser.parse_args()
    globals()[arguments.measure](Predictor(arguments.model, arguments.detector), arguments)
