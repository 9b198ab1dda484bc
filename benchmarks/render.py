"""Time and quality of 640×480 frames, side by side with BlenderProc on the same scenes.

python benchmarks/render.py quality --out DIR    PSNR against converged renders, kept in DIR
python benchmarks/render.py speed --out DIR      seconds an image, all stages counted
python benchmarks/render.py command --out DIR    the same through the command, with its start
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
from plantpose_addon.pipeline.process.cores import core_count, give_own_cores

DATASET_SPEC = DatasetSpec(Recipe(), load_camera("realsense-d435"))
CLEAN_SENSOR = SensorRecipe(noise=(0, 0), blur_px=(0, 0))
# The name of the engine whose renders are the reference.
CONVERGED = "converged"
# A pool stops its processes by a signal. Left to exit by itself, bpy can hang.
SPAWN = multiprocessing.get_context("spawn")


def named_engine(name, scratch, threads):
    """The engine for a quality, for "blenderproc SAMPLES", or for the converged reference."""
    from plantpose_addon.scene.rendering.cycles import Cycles
    from plantpose_addon.scene.rendering.qualities import (
        SETTINGS_BY_QUALITY,
        CyclesSettings,
        Sampling,
    )

    # Blender prints a line for each sample.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    if name.startswith("blenderproc"):
        from plantpose_addon.scene.rendering.blenderproc_engine import BlenderProc

        _, samples = name.split()
        return BlenderProc(threads, scratch, samples=int(samples))

    many = Sampling(128, "HIGH")
    converged = CyclesSettings(frame=many, dense=many, crop=many, bounces=6, crop_bounces=6)
    engine = Cycles(
        SETTINGS_BY_QUALITY.get(name, converged), crops=False, threads=threads, scratch=scratch
    )
    # The reference must not share its noise with the renders that it judges.
    engine.scene.cycles.seed = 1 if name == CONVERGED else 0
    return engine


def pictures(name, scenes, out):
    """Each scene's first view without sensor noise, and its fruit's mask."""
    banana = load_category("banana")
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        engine = named_engine(name, Path(scratch), threads=core_count())
        for scene in scenes:
            path = out / f"{name}-{scene}.npz"
            if name != CONVERGED or not path.exists():
                scene_spec, views, _ = compose_scene(
                    DATASET_SPEC, [banana], props=[], scene=scene, settle=engine.settle
                )
                render = next(engine.render(scene_spec, views[:1]))
                np.savez(path, light=render.light, fruit=render.fruit_index > 0)
            with np.load(path) as saved:
                photo = tone_map(saved["light"], CLEAN_SENSOR, np.random.default_rng(scene))
                results.append((photo, saved["fruit"]))
    return results


def busy_seconds(name, scenes, out, worker):
    """How long one single-threaded worker takes for these scenes, once it has started."""
    with tempfile.TemporaryDirectory(dir=out) as folder:
        scratch = Path(folder)
        give_own_cores(os.getpid(), worker=worker, workers=core_count())
        engine = named_engine(name, scratch, threads=1)
        categories = [load_category("banana")]
        with open_for_writing(scratch / "data", DATASET_SPEC, categories, []) as dataset:
            began = time.perf_counter()
            for scene in scenes:
                stage_scene(scratch / "staging", make_scene(dataset, scene, engine))
                commit_scene(scratch / "staging", dataset.folder, scene)
            return time.perf_counter() - began


def in_own_process(function, *arguments):
    """Call a function in a new process, since each engine owns its Blender."""
    with SPAWN.Pool(1) as pool:
        return pool.apply(function, arguments)


def seconds_per_image(name, scenes, out):
    """The time with one single-threaded worker on each core, as `generate` runs."""
    cores = core_count()
    shares = [(name, range(first, scenes, cores), out, first) for first in range(cores)]
    with SPAWN.Pool(cores) as pool:
        total = sum(pool.starmap(busy_seconds, shares))
    return total / cores / scenes / DATASET_SPEC.views


def psnr(errors):
    return 10 * np.log10(255**2 / np.mean(errors**2))


def quality(scenes, out, names):
    if not names:
        names = ["draft", "standard"]
    references = in_own_process(pictures, CONVERGED, scenes, out)
    for name in names:
        renders = in_own_process(pictures, name, scenes, out)
        rows = []
        for (photo, _), (reference, fruit_mask) in zip(renders, references, strict=True):
            as_stored = np.asarray(Image.open(io.BytesIO(jpeg_bytes(photo))), float)
            errors = as_stored - reference
            rows.append((psnr(errors[fruit_mask]), psnr(errors)))
        fruit_db, frame_db = np.mean(rows, axis=0)
        print(
            f"{name}: {fruit_db:.1f} dB on the fruit, {frame_db:.1f} dB on the frame; "
            f"by scene {np.round(rows, 1).tolist()}"
        )


def speed(scenes, out, names):
    if not names:
        names = ["draft", "blenderproc 1", "blenderproc 50"]
    ours = seconds_per_image("standard", scenes, out)
    print(f"standard: {ours:.2f} s an image", flush=True)
    for name in names:
        theirs = seconds_per_image(name, scenes, out)
        print(f"{name}: {theirs:.2f} s an image, {theirs / ours:.1f} times ours", flush=True)


def command_seconds(options, *, scenes, views, out):
    """The seconds for each image of a run of `generate`, from its start to its exit."""
    with tempfile.TemporaryDirectory(dir=out) as folder:
        command = [sys.executable, "-m", "plantpose_addon", "generate", "--preset", "banana"]
        command += [*options, "--scenes", str(scenes), "--views", str(views), "--out", folder]
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return (time.perf_counter() - began) / scenes / views


def through_command(scenes, out):
    """Ours renders ten times the scenes, so that starting counts about as little for both."""
    views = DATASET_SPEC.views
    ours = command_seconds([], scenes=10 * scenes, views=views, out=out)
    print(f"standard: {ours:.3f} s an image", flush=True)
    theirs = command_seconds(["--engine", "blenderproc"], scenes=scenes, views=views, out=out)
    print(f"blenderproc: {theirs:.1f} s an image, {theirs / ours:.1f} times ours")


def crops(scenes, out):
    for views in (3, 10):
        seconds = command_seconds(["--crops"], scenes=60 * scenes // views, views=views, out=out)
        print(f"{views} crops of each fruit: {1 / seconds:.1f} a second")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=["quality", "speed", "command", "crops"])
    parser.add_argument("--scenes", type=int, default=6)
    parser.add_argument("--first", type=int, default=0, help="the first scene of `quality`")
    parser.add_argument("--engines", nargs="*", help='qualities, or "blenderproc SAMPLES"')
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.measure == "quality":
        scenes = range(arguments.first, arguments.first + arguments.scenes)
        quality(scenes, arguments.out, arguments.engines)
    elif arguments.measure == "command":
        through_command(arguments.scenes, arguments.out)
    elif arguments.measure == "speed":
        speed(arguments.scenes, arguments.out, arguments.engines)
    else:
        crops(arguments.scenes, arguments.out)


if __name__ == "__main__":
    main()
