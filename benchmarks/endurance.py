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
from plantpose_addon.core.synthesis.recipe import FruitRecipe, Recipe
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.dataset.store import open_for_writing
from plantpose_addon.formats.files import json_bytes
from plantpose_addon.formats.imaging.cameras import load_camera
from plantpose_addon.pipeline.generate.scenes import compose_scene, make_scene, start_engine
from plantpose_addon.pipeline.generate.workers import core_count

CAMERA = Camera.centred(61.5, 64, 48)


def say(text):
    print(text, file=sys.stderr, flush=True)


def soak(folder):
    """Scenes differ in cost, so the time is that of the same scenes, 10 to 29, early and late."""
    job = DatasetSpec(Recipe(), CAMERA, views=1)
    with open_for_writing(folder / "data", job, [load_category("banana")], []) as data:
        engine, rows = start_engine(job, 1, folder), []
        for scene in [*range(1000), *range(10, 30)]:
            began = time.process_time()
            make_scene(data, scene, engine)
            rows.append((time.process_time() - began, psutil.Process().memory_info().rss / 1e6))
    early, late = np.mean(rows[10:30], axis=0), np.mean(rows[1000:], axis=0)
    for name, a, b in zip(("CPU seconds a scene", "MB"), early, late, strict=True):
        say(f"{name}: {a:.3f} at scene 20, {b:.3f} after 1,000 ({b / a - 1:+.1%})")


def kill(folder):
    (folder / "camera.json").write_bytes(json_bytes(CAMERA))
    options = [
        "--preset",
        "banana",
        "--scenes",
        "40",
        "--views",
        "2",
        "--camera",
        folder / "camera.json",
    ]
    command = [sys.executable, "-m", "plantpose_addon", "generate", *options, "--out"]
    began = time.perf_counter()
    subprocess.run([*command, folder / "start", "--scenes", "1"], check=True)
    first_scene = time.perf_counter() - began
    subprocess.run([*command, folder / "whole"], check=True)
    rng, kept = np.random.default_rng(0), []
    for _ in range(20):
        run = psutil.Popen([*command, folder / "broken"])
        time.sleep(rng.uniform(0.1, 1.3) * first_scene)
        # Half the time the workers are orphaned instead of killed too.
        for process in [*(run.children(recursive=True) if rng.random() < 0.5 else []), run]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        assert run.wait() != 0, "the run ended before it was killed"
        kept.append(len(list(folder.glob("broken/train_pbr/*"))))
    subprocess.run([*command, folder / "broken"], check=True)
    whole, broken = (
        {
            p.relative_to(folder / name): p.read_bytes()
            for p in (folder / name).rglob("[!.]*.*")
            if p.suffix != ".jpg"
        }
        for name in ("whole", "broken")
    )
    say(f"Kept after each kill: {kept}. All {len(whole)} label files equal: {whole == broken}")


def labels(folder):
    from plantpose_addon.core.synthesis.labels import label_view
    from plantpose_addon.formats.bop import SceneWriter

    for count in (1, 20, 100):
        job = DatasetSpec(
            Recipe(fruit=FruitRecipe(count=(count, count))), load_camera("realsense-d435"), views=1
        )
        engine = start_engine(job, core_count(), folder)
        began = time.perf_counter()
        plan, (view,), _ = compose_scene(job, [load_category("lime")], [], 0, engine.settle)
        writer, composed = SceneWriter(0, plan, 1, {}), time.perf_counter()
        frame, rendered = next(engine.render(plan, [view])), time.perf_counter()
        depth = np.nan_to_num(frame.depth, posinf=0)
        writer.add_image(view, frame.light.astype(np.uint8), depth, label_view(plan, view, frame))
        say(
            f"{count} fruit: plan and physics {composed - began:.2f} s, "
            f"render {rendered - composed:.2f} s, labels {time.perf_counter() - rendered:.2f} s"
        )


if __name__ == "__main__":
    if sys.argv[1:] not in (["soak"], ["kill"], ["labels"]):
        sys.exit(__doc__)
    # Blender prints a line for each sample.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with tempfile.TemporaryDirectory() as scratch:
        globals()[sys.argv[1]](Path(scratch))
