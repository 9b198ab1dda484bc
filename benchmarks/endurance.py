"""Long and broken runs, on 64×48 scenes.

python benchmarks/endurance.py soak     a worker's memory and time over 1,000 scenes
python benchmarks/endurance.py kill     a run killed at 20 random moments, against a whole one
python benchmarks/endurance.py labels   labelling against rendering, for 1, 20 and 100 fruit
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.synthesis.dataset_spec import DatasetSpec
from plantpose_addon.core.synthesis.labels import label_view
from plantpose_addon.core.synthesis.recipe import FruitRecipe, Recipe
from plantpose_addon.formats.bop import SceneWriter
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.dataset.store import open_for_writing
from plantpose_addon.formats.files import json_bytes
from plantpose_addon.formats.imaging.cameras import load_camera
from plantpose_addon.pipeline.generate.scenes import compose_scene, make_scene, start_engine
from plantpose_addon.pipeline.process.cores import core_count

CAMERA = Camera.centred(61.5, 64, 48)

SOAK_SCENES = range(1000)
# Scenes differ in cost, so these same ones are timed early and again at the end.
TIMED_SCENES = range(10, 30)
KILL_COUNT = 20


def say(text):
    print(text, file=sys.stderr, flush=True)


def soak(folder):
    dataset_spec = DatasetSpec(Recipe(), CAMERA, views=1)
    with open_for_writing(folder / "data", dataset_spec, [load_category("banana")], []) as dataset:
        engine = start_engine(dataset_spec, threads=1, scratch=folder)

        def seconds_and_megabytes(scene):
            began = time.process_time()
            make_scene(dataset, scene, engine)
            return time.process_time() - began, psutil.Process().memory_info().rss / 1e6

        first_run = np.array([seconds_and_megabytes(scene) for scene in SOAK_SCENES])
        second_run = np.array([seconds_and_megabytes(scene) for scene in TIMED_SCENES])
    early_means = first_run[TIMED_SCENES].mean(axis=0)
    late_means = second_run.mean(axis=0)
    names = ("CPU seconds a scene", "MB")
    for name, early, late in zip(names, early_means, late_means, strict=True):
        say(f"{name}: {early:.3f} at scene 20, {late:.3f} after 1,000 ({late / early - 1:+.1%})")


def kill(folder):
    (folder / "camera.json").write_bytes(json_bytes(CAMERA))

    def command(name, scenes=40):
        words = [sys.executable, "-m", "plantpose_addon", "generate", "--preset", "banana"]
        words += ["--scenes", str(scenes), "--views", "2", "--camera", folder / "camera.json"]
        return [*words, "--out", folder / name]

    began = time.perf_counter()
    subprocess.run(command("start", scenes=1), check=True)
    first_scene_seconds = time.perf_counter() - began
    subprocess.run(command("whole"), check=True)

    rng = np.random.default_rng(0)
    scenes_kept = []
    for _ in range(KILL_COUNT):
        run = psutil.Popen(command("broken"))
        time.sleep(rng.uniform(0.1, 1.3) * first_scene_seconds)
        # Half the time the workers are orphaned instead of killed too.
        workers = run.children(recursive=True) if rng.random() < 0.5 else []
        for process in [*workers, run]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        assert run.wait() != 0, "the run ended before it was killed"
        scenes_kept.append(len(list(folder.glob("broken/train_pbr/*"))))
    subprocess.run(command("broken"), check=True)

    whole = label_files(folder / "whole")
    are_equal = whole == label_files(folder / "broken")
    say(f"Kept after each kill: {scenes_kept}. All {len(whole)} label files equal: {are_equal}")


def label_files(dataset):
    """The content of each file of a dataset but its photos, by its relative path."""
    paths = [path for path in dataset.rglob("[!.]*.*") if path.suffix != ".jpg"]
    return {path.relative_to(dataset): path.read_bytes() for path in paths}


def labels(folder):
    for count in (1, 20, 100):
        recipe = Recipe(fruit=FruitRecipe(count=(count, count)))
        dataset_spec = DatasetSpec(recipe, load_camera("realsense-d435"), views=1)
        engine = start_engine(dataset_spec, threads=core_count(), scratch=folder)

        began = time.perf_counter()
        scene_spec, (view,), _ = compose_scene(
            dataset_spec, [load_category("lime")], props=[], scene=0, settle=engine.settle
        )
        writer = SceneWriter(0, scene_spec, 1, {})
        composed = time.perf_counter()

        render = next(engine.render(scene_spec, [view]))
        rendered = time.perf_counter()

        photo = render.light.astype(np.uint8)
        depth = np.nan_to_num(render.depth, posinf=0)
        writer.add_image(view, photo, depth, label_view(scene_spec, view, render))
        labelled = time.perf_counter()
        say(
            f"{count} fruit: sampling and physics {composed - began:.2f} s, "
            f"render {rendered - composed:.2f} s, labels {labelled - rendered:.2f} s"
        )


MEASURES = {"soak": soak, "kill": kill, "labels": labels}

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in MEASURES:
        sys.exit(__doc__)
    # Blender prints a line for each sample.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with tempfile.TemporaryDirectory() as scratch:
        MEASURES[sys.argv[1]](Path(scratch))
