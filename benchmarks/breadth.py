"""Every command and the slower operators, on a usual input and on a much larger one.

    python benchmarks/breadth.py FOLDER

Times are from start to exit. Memory is the peak of the largest process. The commands call the
public functions, and the other operators start the same jobs in the background.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from plantpose_addon.core.mesh import Mesh
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.meshes import ply_bytes

SMALL = "--camera realsense-d435-240p --quality draft"
TINY = "--model tiny/model --controlnet tiny/controlnet --steps 2 --attempts 1"
TRAIN = "--no-pretrained --batch-size 16 --steps 20"
COMMANDS = {
    "--help": ["--help"],
    "generate, 2 and 20 scenes": [
        f"generate --preset banana --scenes {n} {SMALL} --out d{n}" for n in (2, 20)
    ],
    "check": [f"check d{n}" for n in (2, 20)],
    "export": [f"export d{n} --format coco --out coco{n}" for n in (2, 20)],
    "inpaint, tiny weights": [f"inpaint d{n} {TINY} --out painted{n}" for n in (2, 20)],
    "train, 20 steps": [f"train d{n} {TRAIN} --out model{n}" for n in (2, 20)],
    "predict --depth --grasps": [f"predict d{n} --depth --grasps --out said{n}" for n in (2, 20)],
    "evaluate": [f"evaluate said{n} --truth d{n} --out report{n}" for n in (2, 20)],
    "predict, 4 and 48 megapixels": [f"predict {n}.jpg --out photo{n}" for n in (4, 48)],
    "category, 60 and 950 thousand faces": [f"category {n}.ply --out category{n}" for n in (2, 4)],
    "align": [f"align {n}.ply --preset banana --out aligned{n}" for n in (2, 4)],
    "learn, 2 and 20 scans": [
        f"learn d{n}/models --preset banana --out learnt{n}" for n in (2, 20)
    ],
    "pick, 1 and 10 trials": [f"pick --preset lime --trials {n} --out picks{n}" for n in (1, 10)],
}


def prepare():
    subprocess.run(
        [sys.executable, Path(__file__).parents[1] / "tests/tiny_diffusion.py", "tiny"], check=True
    )
    banana = load_category("banana")
    mesh = banana.instance(banana.variation.sample(np.random.default_rng(5)))
    for level in range(1, 5):
        mesh = Mesh(*trimesh.remesh.subdivide(mesh.vertices, mesh.faces))
        Path(f"{level}.ply").write_bytes(ply_bytes(mesh))


def run(command):
    if ".jpg" in command:
        megapixels = int(command.split()[1].removesuffix(".jpg"))
        size = (round(np.sqrt(megapixels * 1e6 / 12)) * np.array([4, 3])).tolist()
        Image.open("d2/train_pbr/000000/rgb/000000.jpg").resize(size).save(f"{megapixels}.jpg")
    began = time.perf_counter()
    words = [sys.executable, "-m", "plantpose_addon", *command.split()]
    # A child's peak starts from its parent's size, so a small process starts it and reports.
    watch = (
        "import subprocess as s, sys, resource as r; "
        "s.run(sys.argv[1:], stdout=s.DEVNULL, check=True)"
    )
    watch += "; print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    peak_kb = int(subprocess.check_output([sys.executable, "-S", "-c", watch, *words]))
    return f"{time.perf_counter() - began:.2f} s, {peak_kb / 1000:,.0f} MB"


def operators():
    import bpy

    import plantpose_addon

    plantpose_addon.register()
    ops, times = bpy.ops.plantpose, {}

    def timed(name, **arguments):
        began = time.perf_counter()
        getattr(ops, name)(**arguments)
        times.setdefault(name, []).append(f"{time.perf_counter() - began:.2f} s")

    for level, scenes in ((2, 2), (4, 20)):
        bpy.ops.wm.read_factory_settings(use_empty=True)
        scan = str(Path(f"{level}.ply").absolute())
        timed("open_scan", filepath=scan)
        timed("align")
        timed("save_alignment", directory=str(Path("saved").absolute()))
        settings = bpy.context.scene.plantpose.annotate
        settings.frames, settings.folder = (
            str(Path(f"{name}{scenes}").absolute()) for name in ("d", "notes")
        )
        timed("open_frames")
        timed("annotate_scan", filepath=scan)
        for name in ("place_by_prediction", "snap_to_depth", "mark_done"):
            timed(name)
        timed("open_review", filepath=str(Path(f"report{scenes}").absolute()))
        timed("step_review")
        timed("export_figure", filepath=str(Path("figure.png").absolute()))
        timed("load_trial", filepath=str(Path(f"picks{scenes // 2}/trials/000000.npz").absolute()))
        bpy.ops.wm.read_factory_settings(use_empty=True)
        bpy.ops.wm.ply_import(filepath=scan)
        timed("adopt")
        for seed in (1, 2):
            ops.randomise(seed=seed)
            ops.keep_example()
        for name in (
            "randomise", "apply_correction", "keep_example", "recall_example", "derive_variation",
            "reset_lattice", "show_gallery", "clear_gallery",
        ):  # fmt: skip
            timed(name)
        timed("resize_lattice", size=(12, 5, 4))
        timed("save_category", directory=str(Path("adopted").absolute()))
        timed("preview_scene")
        timed("close_preview")
        timed("load_category", filepath=str(Path(f"adopted/{level}/category.json").absolute()))
        timed("add_preset", preset="banana")
    for name, figures in times.items():
        print(f"| `{name}` | {' | '.join(figures)} |")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    prepare()
    for name, commands in COMMANDS.items():
        print(f"| `{name}` | {' | '.join(map(run, commands))} |", flush=True)
    operators()
