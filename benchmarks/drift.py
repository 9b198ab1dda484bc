"""The drift guard on real renders, and the time of our own work around the diffusion model.

    python benchmarks/drift.py FOLDER [--scenes 60] [--seed 0] [--preset banana]

Each scene is rendered as it is, then with its fruit shifted, turned or shrunk, and in two other
ripenesses. The moved fruit have another ripeness too. Each render stands in for a model's output.
The renders are kept in FOLDER.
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

KINDS = ("shifted", "turned", "shrunk", "ripeness", "ripeness")


def changed(body, kind, view, rng):
    """Turns and shrinks are about its centre, and shifts are level, so it sinks into nothing."""
    new = textured_fruit(body.fruit.category, body.fruit.offsets, rng.random(), rng)
    T, centre = body.T_world_body, body.world_mesh().surface_centre()
    if kind == "shifted":
        step = 0.001 * direction(rng.uniform(0, 2 * np.pi), 0)
        ends = view.camera.project(
            transform(invert(view.T_world_camera), np.array([centre, centre + step]))
        )
        T = from_Rt(t=step * 4 / np.linalg.norm(ends[1] - ends[0])) @ T
    elif kind == "turned":
        turn = from_Rt(rotation_about([0, 0, np.radians(5) * rng.choice([-1, 1])]), centre)
        T = turn @ from_Rt(t=-centre) @ T
    elif kind == "shrunk":
        middle = body.mesh.surface_centre()
        new = replace(new, mesh=new.mesh.with_vertices(middle + 0.9 * (new.mesh.vertices - middle)))
    return new.placed(T)


def render(engine, job, category, scene):
    """Only the part of the frame around the fruit, at the frame's own scale."""
    plan, (view,), _ = compose_scene(job, [category], [], scene, engine.settle)
    (body,), rng, camera = plan.fruit, np.random.default_rng(scene), view.camera
    box = camera.box(body.mesh.moved(invert(view.T_world_camera) @ body.T_world_body).vertices)
    (x, y), size = np.floor(box[:2]) - 16, (box[2:] - box[:2] + 32).astype(int).tolist()
    view = replace(view, camera=Camera(camera.fx, camera.fy, camera.cx - x, camera.cy - y, *size))
    frames = []
    for other in [body, *(changed(body, kind, view, rng) for kind in KINDS)]:
        bodies = [other if one is body else one for one in plan.bodies]
        frames.append(next(engine.render(replace(plan, bodies=bodies), [view])))
    # Developed side by side, so that all have one exposure, as a model's output would.
    photos = np.split(
        tone_map(np.hstack([frame.light for frame in frames]), job.recipe.sensor, rng), 6, 1
    )
    return {"photos": photos, "mask": frames[0].fruit_index > 0, "depth": frames[0].depth}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scenes", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--preset", default="banana")
    arguments = parser.parse_args()
    job, engine = (
        DatasetSpec(Recipe(quality="draft"), load_camera(DEFAULT_CAMERA), arguments.seed, 1),
        None,
    )
    category, scores, seconds = load_category(arguments.preset), {kind: [] for kind in KINDS}, []
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for scene in range(arguments.scenes):
        path = arguments.folder / f"{arguments.preset}-{arguments.seed}-{scene}.npz"
        if not path.exists():
            engine = engine or start_engine(job, 0, Path(tempfile.mkdtemp()))
            np.savez(path, **render(engine, job, category, scene))
        kept = np.load(path)
        (photo, *others), mask, depth = kept["photos"], kept["mask"], kept["depth"]
        for kind, other in zip(KINDS, others, strict=True):
            painted = np.asarray(
                Image.fromarray(InpaintCrop.around(other, mask, depth).photo).resize((512, 512))
            )
            began = time.perf_counter()
            patch = InpaintCrop.around(photo, mask, depth)
            patch.inputs(512)
            scores[kind].append(drift(patch.photo, patch.fitted(painted), patch.mask))
            seconds.append(time.perf_counter() - began)
    for kind, values in scores.items():
        print(
            f"{kind}: {np.mean(np.array(values) > MAX_DRIFT):.1%} of {len(values)} rejected",
            end="; ",
        )
        print("5th, 50th and 95th percentile of drift", np.percentile(values, [5, 50, 95]).round(3))
    print(f"Inputs, pasting and the guard: {1000 * np.median(seconds):.0f} ms a fruit")
