"""A model's accuracy on shapes and photos that it never saw. DATA is the folder of real test data.

    python benchmarks/accuracy.py scans DATA --out DIR [--model DIR] [--boxes] [--depth]
    python benchmarks/accuracy.py ycb DATA [--model DIR] [--boxes] [--depth]
    python benchmarks/accuracy.py photos DATA [--model DIR]
    python benchmarks/accuracy.py pasted DATA [--model DIR]

`scans` renders its 320 frames into DIR once. `--boxes` gives the true boxes in place of detection.
`--depth` adds the real depth, or the rendered one with a stereo camera's noise.
True poses are the scans' own, brought into the base mesh's frame by rigid ICP.
"""

import argparse
import time
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from plantpose_addon.core.alignment.aligner import Aligner
from plantpose_addon.core.estimation.detection import box_iou
from plantpose_addon.core.evaluation.metrics import SampledMesh, errors
from plantpose_addon.core.geometry.raster import depth_image
from plantpose_addon.core.geometry.surface_samples import SurfaceSamples
from plantpose_addon.core.geometry.transforms import invert
from plantpose_addon.core.shape.symmetry import Symmetry
from plantpose_addon.core.synthesis.recipe import FruitRecipe, Recipe, ViewRecipe
from plantpose_addon.core.synthesis.sensor import dimmed, measure_depth
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.dataset import Dataset
from plantpose_addon.formats.ground_truth.truth import open_ground_truth
from plantpose_addon.formats.imaging.photos import open_photo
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


KEYS = ("rotation_deg", "across_mm", "along_mm", "deformation_mm", "chamfer_mm")
proxy_of = cache(SurfaceSamples)


def measured(estimate, T_camera_base, shape):
    true = SampledMesh(shape.vertices, proxy_of(shape))
    said = SampledMesh(estimate.shape().vertices, proxy_of(estimate.category.mesh))
    found = errors(true, T_camera_base, said, estimate.T_camera_fruit, Symmetry(), None)[0]
    return [found[key] for key in KEYS]


def in_base_frame(scan):
    """The scan in the preset's frame, and `T_scan_base`."""
    T = Aligner(scan, load_category("banana"), 1.0).finish("rigid").T
    return scan.moved(invert(T)), T


def matching(estimates, camera, box):
    overlaps = [box_iou(camera.box(e.mesh().vertices)[None], box[None])[0, 0] for e in estimates]
    return estimates[np.argmax(overlaps)] if max(overlaps, default=0) > 0.3 else None


def scan_samples(data, out):
    """Each frame, with its fruit's true pose and shape in the preset's frame."""
    for seed, (name, (path, options)) in enumerate(SCANS.items(), 1000):
        if not (out / f"{name}-category").exists():
            import_category(data / "scans" / path, out / f"{name}-category", name=name, **options)
        scan = load_category(out / f"{name}-category")
        generate(
            scan, out / name, 20, views=4, seed=seed, camera="realsense-d435-240p", recipe=RECIPE
        )
        shape, T_scan_base = in_base_frame(scan.mesh)
        for sample in Dataset(out / name):
            yield name, sample, sample.instances[0].T_camera_fruit @ T_scan_base, shape


def scans(predictor, arguments):
    rows, names, missed, extra = [], [], 0, 0
    rng = np.random.default_rng(0)
    for name, sample, T, shape in scan_samples(arguments.data, arguments.out):
        box = sample.camera.box(shape.moved(T).vertices)
        depth = measure_depth(sample.depth(), sample.camera, 1.0, rng) if arguments.depth else None
        found = predictor(sample.photo(), sample.camera, [box] if arguments.boxes else None, depth)
        estimate = (
            next(iter(found), None) if arguments.boxes else matching(found, sample.camera, box)
        )
        missed, extra = missed + (not estimate), extra + len(found) - bool(estimate)
        if estimate:
            flipped = estimate.T_camera_fruit[:3, 0] @ T[:3, 0] < 0
            visible = sample.instances[0].info.visib_fract
            rows.append([*measured(estimate, T, shape), flipped, visible, estimate.confidence or 0])
            names.append(name)
    rows = np.array(rows)
    print(f"{len(rows)} found, {missed} missed, {extra} false")
    for label, column in zip(KEYS, rows.T, strict=False):
        print(f"{label}: mean {column.mean():.1f}, median {np.median(column):.1f}")
    print(
        "Median rotation by scan:",
        {n: round(np.median(rows[np.array(names) == n, 0]), 1) for n in SCANS},
    )
    print(f"End for end, of those at least 80 % visible: {rows[rows[:, 6] >= 0.8, 5].mean():.1%}")
    bad = rows[np.argsort(rows[:, 7]), 0] > 30
    print(
        f"Errors over 30°: {bad.sum()}, in the least confident tenth: {bad[: len(bad) // 10].sum()}"
    )


def ycb(predictor, arguments):
    for frame in open_ground_truth(arguments.data / "frames/ycb-video").frames:
        (banana,) = (placed for placed in frame.objects if placed.thing.number == 10)
        shape, T_scan_base = in_base_frame(banana.thing.mesh())
        photo, T = frame.shot.open(arguments.depth), banana.T_camera_model @ T_scan_base
        box = photo.camera.box(shape.moved(T).vertices)
        times = []
        for _ in range(10):
            began = time.perf_counter()
            found = predictor(photo, boxes=[box] if arguments.boxes else None)
            times.append(time.perf_counter() - began)
        text = "missed"
        if estimate := matching(found, photo.camera, box):
            figures = zip(KEYS, measured(estimate, T, shape), strict=True)
            text = ", ".join(f"{key} {value:.1f}" for key, value in figures)
        print(f"{frame.shot.name}: {len(found)} found; {text}; {1000 * np.median(times):.0f} ms")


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


def pasted(predictor, arguments):
    """The same bananas, cut out and turned at random, over the cluttered frames without one."""
    rng = np.random.default_rng(0)
    grounds = sorted(arguments.data.glob("photos/no-banana-ycb-video/*.png"))
    for kind, width in {"cluttered": 260, "dim": 260, "far": 90, "very close": 720}.items():
        rows = []
        for path in sorted(arguments.data.glob("photos/solymos-ripening/*.png")) * 2:
            cut = Image.fromarray(open_photo(path, None).pixels)
            mask = Image.fromarray(np.uint8(255) * (np.min(cut, axis=2) < 245))
            cut.putalpha(mask.filter(ImageFilter.MinFilter(3)))
            cut, turn = cut.crop(mask.getbbox()), rng.uniform(0, 360)
            cut = cut.resize((width, width * cut.height // cut.width), Image.Resampling.LANCZOS)
            cut = cut.rotate(turn, Image.Resampling.BICUBIC, expand=True)
            scene = Image.open(rng.choice(grounds)).convert("RGBA")
            corner = np.subtract(scene.size, cut.size) // 2 + rng.integers(-90, 90, 2)
            layer = Image.new("RGBA", scene.size)
            layer.paste(cut, tuple(corner.tolist()))
            pixels = np.asarray(Image.alpha_composite(scene, layer).convert("RGB"))
            photo = open_photo(dimmed(pixels, rng) if kind == "dim" else pixels, None)
            found, true = predictor(photo), np.asarray(layer)[..., 3] > 127
            drawn = [np.isfinite(depth_image(e.mesh(), photo.camera)) for e in found]
            ious = [(true & mask).sum() / (true | mask).sum() for mask in drawn]
            hit = max(ious, default=0) > 0.5
            left = np.array([-np.cos(np.radians(turn)), np.sin(np.radians(turn))])
            stem = hit and found[np.argmax(ious)].T_camera_fruit[:2, 0] @ left > 0
            rows.append((hit, stem, len(found) - hit, max(ious) if hit else np.nan))
        hit, stem, false, iou = np.array(rows, float).T
        print(
            f"{kind}: {hit.sum():.0f} of {len(rows)} found, stem right in {stem.sum():.0f}, "
            f"{false.sum():.0f} false, outline IoU {np.nanmean(iou):.2f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=["scans", "ycb", "photos", "pasted"])
    parser.add_argument("data", type=Path)
    for option in ("--out", "--model", "--detector"):
        parser.add_argument(option, type=Path)
    parser.add_argument("--boxes", action="store_true")
    parser.add_argument("--depth", action="store_true")
    arguments = parser.parse_args()
    globals()[arguments.measure](Predictor(arguments.model, arguments.detector), arguments)
