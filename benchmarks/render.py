"""Time and quality of 640×480 frames, side by side with BlenderProc on the same scene plans.

python benchmarks/render.py quality --out DIR    PSNR against converged renders, kept in DIR
python benchmarks/render.py speed --out DIR      seconds an image, all stages counted
python benchmarks/render.py crops --out DIR      crops a second, through the command
"""

import argparse
import io
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from plantpose_addon.core.synthesis.dataset_spec import DatasetSpec
from plantpose_addon.core.synthesis.recipe import Recipe, SensorRecipe
from plantpose_addon.core.synthesis.sensor import tone_map
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.dataset.store import commit_scene, open_for_writing, stage_scene
from plantpose_addon.formats.imaging.cameras import load_camera
from plantpose_addon.formats.imaging.images import jpeg_bytes
from plantpose_addon.pipeline.generate.scenes import compose_scene, make_scene
from plantpose_addon.pipeline.generate.workers import core_count

JOB = DatasetSpec(Recipe(), load_camera("realsense-d435"))
CLEAN = SensorRecipe(noise=(0, 0), blur_px=(0, 0))


def engine(name, scratch, threads):
    from plantpose_addon.scene.rendering.cycles import EFFORTS, Cycles, Quality

    # Blender prints a line for each sample.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    if name.startswith("blenderproc"):
        from plantpose_addon.scene.rendering.blenderproc_engine import BlenderProc

        return BlenderProc(threads, scratch, int(name.split()[1]))
    made = Cycles(
        EFFORTS.get(name) or Quality(128, 128, 128, 6, 6, "HIGH", "HIGH"), False, threads, scratch
    )
    made.scene.cycles.seed = int(name == "converged")
    return made


def pictures(name, scenes, out):
    """Each scene's first view without sensor noise, and its fruit's mask."""
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        renderer = engine(name, Path(scratch), core_count())
        for scene in range(scenes):
            kept = out / f"{name}-{scene}.npz"
            if name != "converged" or not kept.exists():
                plan, views, _ = compose_scene(
                    JOB, [load_category("banana")], [], scene, renderer.settle
                )
                frame = next(renderer.render(plan, views[:1]))
                np.savez(kept, light=frame.light, fruit=frame.fruit_index > 0)
            with np.load(kept) as frame:
                results.append(
                    (tone_map(frame["light"], CLEAN, np.random.default_rng(scene)), frame["fruit"])
                )
    return results


def busy_seconds(name, scenes, out):
    with tempfile.TemporaryDirectory(dir=out) as folder:
        scratch, renderer = Path(folder), engine(name, Path(folder), 1)
        with open_for_writing(scratch / "data", JOB, [load_category("banana")], []) as data:
            began = time.perf_counter()
            for scene in scenes:
                stage_scene(scratch / "staging", make_scene(data, scene, renderer))
                commit_scene(scratch / "staging", data.folder, scene)
            return time.perf_counter() - began


def apart(function, *arguments):
    """Each engine owns its Blender."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds(name, scenes, out):
    """For each image, with one single-threaded worker on each core, as `generate` runs."""
    cores = core_count()
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
        shares = [
            pool.submit(busy_seconds, name, range(k, scenes, cores), out) for k in range(cores)
        ]
        return sum(share.result() for share in shares) / cores / scenes / JOB.views


def psnr(errors):
    return 10 * np.log10(255**2 / np.mean(errors**2))


def quality(scenes, out, names):
    truth = apart(pictures, "converged", scenes, out)
    for name in names or ["draft", "standard"]:
        rows = []
        for (picture, _), (converged, fruit) in zip(
            apart(pictures, name, scenes, out), truth, strict=True
        ):
            errors = np.asarray(Image.open(io.BytesIO(jpeg_bytes(picture))), float) - converged
            rows.append((psnr(errors[fruit]), psnr(errors)))
        (fruit, frame), each = np.mean(rows, axis=0), np.round(rows, 1).tolist()
        print(f"{name}: {fruit:.1f} dB on the fruit, {frame:.1f} dB on the frame; by scene {each}")


def speed(scenes, out, names):
    ours = seconds("standard", scenes, out)
    print(f"standard: {ours:.2f} s an image", flush=True)
    for name in names or ["draft", "blenderproc 1", "blenderproc 50"]:
        theirs = seconds(name, scenes, out)
        print(f"{name}: {theirs:.2f} s an image, {theirs / ours:.1f} times ours", flush=True)


def crops(scenes, out, names):
    for views in (3, 10):
        count = 60 * scenes // views
        with tempfile.TemporaryDirectory(dir=out) as folder:
            options = f"--preset banana --crops --scenes {count} --views {views} --out".split()
            began = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "plantpose_addon", "generate", *options, folder], check=True
            )
            rate = count * views / (time.perf_counter() - began)
            print(f"{views} crops of each fruit: {rate:.1f} a second")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=["quality", "speed", "crops"])
    parser.add_argument("--scenes", type=int, default=6)
    parser.add_argument("--engines", nargs="*", help='qualities, or "blenderproc SAMPLES"')
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    globals()[arguments.measure](arguments.scenes, arguments.out, arguments.engines)
