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
from dataclasses import dataclass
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

ERROR_KEYS = ("rotation_deg", "across_mm", "along_mm", "deformation_mm", "chamfer_mm")
YCB_BANANA = 10
MIN_BOX_IOU = 0.3
MIN_MASK_IOU = 0.5
TIMING_REPEATS = 10

RIPENING_PHOTOS = "photos/solymos-ripening/*.png"
PHOTOS_WITHOUT_BANANA = "photos/no-banana-ycb-video/*.png"
# The ripening photos have a white background, with every channel at this value or more.
WHITE = 245
PASTED_WIDTHS_PX = {"cluttered": 260, "dim": 260, "far": 90, "very close": 720}

samples_of = cache(SurfaceSamples)


@dataclass
class ScanResult:
    """The estimate for one render of a scan."""

    scan: str
    errors: dict[str, float]
    is_flipped: bool
    visible_share: float
    confidence: float


def errors_of(estimate, T_camera_base, shape):
    true = SampledMesh(shape.vertices, samples_of(shape))
    predicted = SampledMesh(estimate.shape().vertices, samples_of(estimate.category.mesh))
    found = errors(true, T_camera_base, predicted, estimate.T_camera_fruit, Symmetry(), None)[0]
    return {key: found[key] for key in ERROR_KEYS}


def mask_iou(estimate, camera, true_mask):
    mask = np.isfinite(depth_image(estimate.mesh(), camera))
    return (true_mask & mask).sum() / (true_mask | mask).sum()


def in_base_frame(scan):
    """The scan in the preset's frame, and `T_scan_base`."""
    T = Aligner(scan, load_category("banana"), 1.0).finish("rigid").T
    return scan.moved(invert(T)), T


def best_match(estimates, camera, box):
    """The estimate whose box overlaps this one most, or None if none overlaps it enough."""
    if not estimates:
        return None
    boxes = np.array([camera.box(estimate.mesh().vertices) for estimate in estimates])
    ious = box_iou(boxes, box[None])[:, 0]
    return estimates[ious.argmax()] if ious.max() > MIN_BOX_IOU else None


def scan_samples(data, out):
    """Each frame, with its scan's name and its fruit's true pose and shape in the base frame."""
    for seed, (name, (path, options)) in enumerate(SCANS.items(), start=1000):
        category_folder = out / f"{name}-category"
        if not category_folder.exists():
            import_category(data / "scans" / path, category_folder, name=name, **options)
        scan = load_category(category_folder)
        camera = "realsense-d435-240p"
        generate(scan, out / name, scenes=20, views=4, seed=seed, camera=camera, recipe=RECIPE)
        shape, T_scan_base = in_base_frame(scan.mesh)
        for sample in Dataset(out / name):
            yield name, sample, sample.instances[0].T_camera_fruit @ T_scan_base, shape


def scans(predictor, arguments):
    """Pose and shape errors on renders of real scans."""
    rng = np.random.default_rng(0)
    results = []
    missed = 0
    estimate_count = 0
    for name, sample, T_true, shape in scan_samples(arguments.data, arguments.out):
        box = sample.camera.box(shape.moved(T_true).vertices)
        boxes = [box] if arguments.boxes else None
        depth = measure_depth(sample.depth(), sample.camera, 1.0, rng) if arguments.depth else None
        found = predictor(sample.photo(), sample.camera, boxes=boxes, depth=depth)
        estimate_count += len(found)
        if arguments.boxes:
            estimate = found[0] if found else None
        else:
            estimate = best_match(found, sample.camera, box)
        if estimate is None:
            missed += 1
            continue
        result = ScanResult(
            scan=name,
            errors=errors_of(estimate, T_true, shape),
            is_flipped=estimate.T_camera_fruit[:3, 0] @ T_true[:3, 0] < 0,
            visible_share=sample.instances[0].info.visib_fract,
            confidence=0.0 if estimate.confidence is None else estimate.confidence,
        )
        results.append(result)
    print(f"{len(results)} found, {missed} missed, {estimate_count - len(results)} false")
    print_scan_results(results)


def print_scan_results(results):
    for key in ERROR_KEYS:
        values = [result.errors[key] for result in results]
        print(f"{key}: mean {np.mean(values):.1f}, median {np.median(values):.1f}")

    rotations = np.array([result.errors["rotation_deg"] for result in results])
    names = np.array([result.scan for result in results])
    medians = {name: round(np.median(rotations[names == name]), 1) for name in SCANS}
    print("Median rotation by scan:", medians)

    flips = [result.is_flipped for result in results if result.visible_share >= 0.8]
    print(f"End for end, of those at least 80 % visible: {np.mean(flips):.1%}")

    least_confident_first = np.argsort([result.confidence for result in results])
    is_wrong = rotations[least_confident_first] > 30
    in_tenth = is_wrong[: len(is_wrong) // 10].sum()
    print(f"Errors over 30°: {is_wrong.sum()}, in the least confident tenth: {in_tenth}")


def ycb(predictor, arguments):
    """Errors and times on real YCB-Video frames."""
    for frame in open_ground_truth(arguments.data / "frames/ycb-video").frames:
        (banana,) = (each for each in frame.objects if each.model.number == YCB_BANANA)
        shape, T_scan_base = in_base_frame(banana.model.mesh())
        photo = frame.files.open(arguments.depth)
        T_true = banana.T_camera_model @ T_scan_base
        box = photo.camera.box(shape.moved(T_true).vertices)
        seconds = []
        for _ in range(TIMING_REPEATS):
            started = time.perf_counter()
            found = predictor(photo, boxes=[box] if arguments.boxes else None)
            seconds.append(time.perf_counter() - started)

        text = "missed"
        if estimate := best_match(found, photo.camera, box):
            figures = errors_of(estimate, T_true, shape)
            text = ", ".join(f"{key} {value:.1f}" for key, value in figures.items())
        print(f"{frame.files.name}: {len(found)} found; {text}; {1000 * np.median(seconds):.0f} ms")


def photos(predictor, arguments):
    """Masks and stem directions in real photos, each of which has the stem on the left."""
    by_stage = {}
    for path in sorted(arguments.data.glob(RIPENING_PHOTOS)):
        photo = open_photo(path, camera=None)
        found = predictor(photo)
        iou = 0
        is_stem_right = False
        if found:
            iou = mask_iou(found[0], photo.camera, photo.pixels.min(axis=2) < WHITE)
            is_stem_right = found[0].T_camera_fruit[0, 0] < 0
        stage = path.stem[-1]
        by_stage.setdefault(stage, []).append((iou, is_stem_right, len(found)))
    for stage, rows in by_stage.items():
        ious, stems_right, counts = np.array(rows).T
        print(
            f"Stage {stage}: outline IoU {ious.mean():.3f}, "
            f"stem right in {stems_right.sum():.0f} of {len(rows)}, {counts.sum():.0f} found"
        )
    for path in sorted(arguments.data.glob(PHOTOS_WITHOUT_BANANA)):
        print(f"{path.name}: {len(predictor(path))} found")


def cut_out(path, width, angle_deg):
    """A ripening photo's banana without its background, scaled and then rotated."""
    image = Image.fromarray(open_photo(path, camera=None).pixels)
    mask = Image.fromarray(np.where(np.min(image, axis=2) < WHITE, 255, 0).astype(np.uint8))
    image.putalpha(mask.filter(ImageFilter.MinFilter(3)))
    image = image.crop(mask.getbbox())
    image = image.resize((width, width * image.height // image.width), Image.Resampling.LANCZOS)
    return image.rotate(angle_deg, Image.Resampling.BICUBIC, expand=True)


def paste_at_random(banana, backgrounds, rng):
    """The pixels of a background with the banana near its centre, and the banana's mask."""
    background = Image.open(rng.choice(backgrounds)).convert("RGBA")
    corner = np.subtract(background.size, banana.size) // 2 + rng.integers(-90, 90, 2)
    layer = Image.new("RGBA", background.size)
    layer.paste(banana, tuple(corner.tolist()))
    pixels = np.asarray(Image.alpha_composite(background, layer).convert("RGB"))
    return pixels, np.asarray(layer)[..., 3] > 127


def pasted(predictor, arguments):
    """The same bananas, cut out and rotated at random, over the cluttered frames without one."""
    rng = np.random.default_rng(0)
    backgrounds = sorted(arguments.data.glob(PHOTOS_WITHOUT_BANANA))
    paths = sorted(arguments.data.glob(RIPENING_PHOTOS)) * 2
    for kind, width in PASTED_WIDTHS_PX.items():
        matched_ious = []
        stems_right = 0
        estimate_count = 0
        for path in paths:
            angle_deg = rng.uniform(0, 360)
            pixels, true_mask = paste_at_random(cut_out(path, width, angle_deg), backgrounds, rng)
            if kind == "dim":
                pixels = dimmed(pixels, rng)
            photo = open_photo(pixels, camera=None)
            found = predictor(photo)
            estimate_count += len(found)
            ious = [mask_iou(estimate, photo.camera, true_mask) for estimate in found]
            if max(ious, default=0) <= MIN_MASK_IOU:
                continue
            matched_ious.append(max(ious))
            angle = np.radians(angle_deg)
            towards_stem = np.array([-np.cos(angle), np.sin(angle)])
            if found[np.argmax(ious)].T_camera_fruit[:2, 0] @ towards_stem > 0:
                stems_right += 1
        print(
            f"{kind}: {len(matched_ious)} of {len(paths)} found, stem right in {stems_right}, "
            f"{estimate_count - len(matched_ious)} false, outline IoU {np.mean(matched_ious):.2f}"
        )


MEASURES = {"scans": scans, "ycb": ycb, "photos": photos, "pasted": pasted}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=MEASURES)
    parser.add_argument("data", type=Path)
    for option in ("--out", "--model", "--detector"):
        parser.add_argument(option, type=Path)
    parser.add_argument("--boxes", action="store_true")
    parser.add_argument("--depth", action="store_true")
    arguments = parser.parse_args()
    MEASURES[arguments.measure](Predictor(arguments.model, arguments.detector), arguments)


if __name__ == "__main__":
    main()
