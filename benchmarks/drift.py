"""The drift guard on real renders, and the time of our own work around the diffusion model.

    python benchmarks/drift.py FOLDER [--scenes 60] [--seed 0] [--preset banana]

Each scene is rendered as it is, then with its fruit shifted, rotated or shrunk, and in two
other ripenesses. The moved fruit have another ripeness too. Each render stands in for a model's
output. The renders are kept in FOLDER.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.transforms import (
    direction,
    from_Rt,
    invert,
    rotation_about,
    transform,
)
from plantpose_addon.core.synthesis.dataset_spec import DatasetSpec
from plantpose_addon.core.synthesis.drift import MAX_DRIFT, drift
from plantpose_addon.core.synthesis.inpaint_crop import InpaintCrop
from plantpose_addon.core.synthesis.recipe import Recipe
from plantpose_addon.core.synthesis.scene_sampling import textured_fruit
from plantpose_addon.core.synthesis.sensor import tone_map
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.imaging.cameras import DEFAULT_CAMERA, load_camera
from plantpose_addon.pipeline.generate.scenes import compose_scene, start_engine
from plantpose_addon.pipeline.process.cores import core_count

CHANGES = ("shifted", "rotated", "shrunk", "ripeness", "ripeness")
SHIFT_PIXELS = 4
ROTATION_DEG = 5
SHRINK_FACTOR = 0.9
MARGIN_PIXELS = 16
MODEL_SIDE = 512


def changed(body, change, view, rng):
    """The fruit in another ripeness, and moved as `change` says.

    It rotates and shrinks about its centre, and shifts horizontally, so it sinks into nothing.
    """
    new = textured_fruit(body.fruit.category, body.fruit.offsets, rng.random(), rng)
    T_world_body = body.T_world_body
    centre = body.world_mesh().surface_centre()
    if change == "shifted":
        step = 0.001 * direction(azimuth=rng.uniform(0, 2 * np.pi), elevation=0)
        ends = transform(invert(view.T_world_camera), np.array([centre, centre + step]))
        start, end = view.camera.project(ends)
        T_world_body = from_Rt(t=step * SHIFT_PIXELS / np.linalg.norm(end - start)) @ T_world_body
    elif change == "rotated":
        R = rotation_about([0, 0, np.radians(ROTATION_DEG) * rng.choice([-1, 1])])
        T_world_body = from_Rt(R, centre) @ from_Rt(t=-centre) @ T_world_body
    elif change == "shrunk":
        local_centre = body.mesh.surface_centre()
        vertices = local_centre + SHRINK_FACTOR * (new.mesh.vertices - local_centre)
        new = replace(new, mesh=new.mesh.with_vertices(vertices))
    return new.placed(T_world_body)


def cropped_to(view, body):
    """Only the part of the view around the fruit, at the view's own scale."""
    camera = view.camera
    T_camera_body = invert(view.T_world_camera) @ body.T_world_body
    box = camera.box(body.mesh.moved(T_camera_body).vertices)
    left, top = np.floor(box[:2]) - MARGIN_PIXELS
    width, height = (box[2:] - box[:2] + 2 * MARGIN_PIXELS).astype(int).tolist()
    crop = Camera(
        fx=camera.fx,
        fy=camera.fy,
        cx=camera.cx - left,
        cy=camera.cy - top,
        width=width,
        height=height,
    )
    return replace(view, camera=crop)


def render_variants(engine, dataset_spec, category, scene):
    """A scene's photo as it is and after each of `CHANGES`, with its true mask and depth."""
    scene_spec, (view,), _ = compose_scene(
        dataset_spec, [category], props=[], scene=scene, settle=engine.settle
    )
    (fruit,) = scene_spec.fruit
    rng = np.random.default_rng(scene)
    view = cropped_to(view, fruit)
    variants = [fruit, *(changed(fruit, change, view, rng) for change in CHANGES)]
    renders = []
    for variant in variants:
        bodies = [variant if body is fruit else body for body in scene_spec.bodies]
        renders.append(next(engine.render(replace(scene_spec, bodies=bodies), [view])))

    # Tone-mapped side by side, so that all have one exposure, as a model's output would.
    light = np.hstack([render.light for render in renders])
    photos = np.split(tone_map(light, dataset_spec.recipe.sensor, rng), len(renders), axis=1)
    return {"photos": photos, "mask": renders[0].fruit_index > 0, "depth": renders[0].depth}


def rendered_scenes(arguments):
    """Each scene's arrays, from the folder if it has them already."""
    dataset_spec = DatasetSpec(
        Recipe(quality="draft"), load_camera(DEFAULT_CAMERA), seed=arguments.seed, views=1
    )
    category = load_category(arguments.preset)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    engine = None
    for scene in range(arguments.scenes):
        path = arguments.folder / f"{arguments.preset}-{arguments.seed}-{scene}.npz"
        if not path.exists():
            if engine is None:
                engine = start_engine(
                    dataset_spec, threads=core_count(), scratch=Path(tempfile.mkdtemp())
                )
            np.savez(path, **render_variants(engine, dataset_spec, category, scene))
        yield np.load(path)


def measure_drift(photo, changed_photo, mask, depth):
    """The drift if the model's output were `changed_photo`, and the seconds of our own work."""
    changed_crop = Image.fromarray(InpaintCrop.around(changed_photo, mask, depth).photo)
    output = np.asarray(changed_crop.resize((MODEL_SIDE, MODEL_SIDE)))
    began = time.perf_counter()
    crop = InpaintCrop.around(photo, mask, depth)
    crop.inputs(MODEL_SIDE)
    measured = drift(crop.photo, crop.resize_output(output), crop.mask)
    return measured, time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scenes", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--preset", default="banana")

    drifts = {change: [] for change in CHANGES}
    durations = []
    for arrays in rendered_scenes(parser.parse_args()):
        photo, *changed_photos = arrays["photos"]
        for change, changed_photo in zip(CHANGES, changed_photos, strict=True):
            measured, seconds = measure_drift(photo, changed_photo, arrays["mask"], arrays["depth"])
            drifts[change].append(measured)
            durations.append(seconds)

    for change, values in drifts.items():
        rejected = np.mean(np.array(values) > MAX_DRIFT)
        percentiles = np.percentile(values, [5, 50, 95]).round(3)
        print(
            f"{change}: {rejected:.1%} of {len(values)} rejected; "
            f"5th, 50th and 95th percentile of drift {percentiles}"
        )
    print(f"Inputs, pasting and the guard: {1000 * np.median(durations):.0f} ms a fruit")


if __name__ == "__main__":
    main()
