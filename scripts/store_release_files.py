"""Have a release write a small file of every kind, and pack them for tests/test_releases.py.

    PYTHONPATH=CHECKOUT python scripts/store_release_files.py tests/releases/VERSION.tar.xz

It uses only the command and the operators, so that it runs on any release. It needs the `render`
and `train` extras. Use Python 3.11, so that every supported Blender opens the .blend file.
"""

import json
import os
import shlex
import sys
import tarfile
import tempfile
from pathlib import Path

import bpy
import numpy as np
from safetensors.numpy import load_file, save_file

import plantpose_addon
from plantpose_addon.cli import main as plantpose

SMALL_FRAMES = "--preset banana --scenes 1 --camera realsense-d435-240p --quality draft"
TINY_RUN = "dataset --backbone test_resnet --no-pretrained --side 64 --batch-size 2"
MESH = "dataset/models/obj_000001.ply"
KEPT = (
    "dataset",
    "hanging",
    "category",
    "run",
    "colour",
    "with-depth",
    "alignment",
    "annotations",
    "evaluation",
    "work.blend",
)


def run(command: str) -> None:
    if plantpose(shlex.split(command)):
        sys.exit(f"plantpose {command} failed.")


def write_with_the_command() -> None:
    run(f"generate {SMALL_FRAMES} --views 2 --seed 4 --out dataset")
    run(f"generate {SMALL_FRAMES} --views 1 --recipe hanging --out hanging")
    run(f"category {MESH} --name mine --skin banana --units mm --out category")
    run("predict dataset --out colour")
    run("predict dataset --depth --grasps --out with-depth")
    run("evaluate colour with-depth --truth dataset --out evaluation")
    run(f"align {MESH} --preset banana --out alignment")


def write_a_run() -> None:
    """Its large filters start at zero, so that its 50 MB compress to almost nothing."""
    run(f"train {TINY_RUN} --steps 1 --out zeros")
    checkpoint = "zeros/checkpoint.safetensors"
    tensors = load_file(checkpoint)
    filters = {name: np.zeros_like(value) for name, value in tensors.items() if value.size > 1000}
    save_file(tensors | filters, checkpoint)
    run(f"train {TINY_RUN} --steps 2 --start-from zeros --out run")


def write_with_the_operators() -> None:
    """A sculpted fruit with an aligned scan, then an annotation, a review and a prediction."""
    bpy.ops.wm.read_factory_settings(use_empty=True)
    plantpose_addon.register()
    bpy.context.preferences.filepaths.save_version = 0
    blend = str(Path("work.blend").absolute())
    bpy.ops.wm.save_as_mainfile(filepath=blend)
    operators = bpy.ops.plantpose
    settings = bpy.context.scene.plantpose

    operators.add_preset(preset="banana")
    operators.randomise(seed=1)
    operators.keep_example()
    settings.method = "densefusion"
    operators.open_scan(filepath=f"//{MESH}")
    operators.align()

    settings.annotate.frames = "//dataset"
    settings.annotate.folder = "//annotations"
    operators.open_frames()
    operators.annotate_scan(filepath="//alignment/alignment.json")
    operators.place_by_prediction()
    operators.mark_done()
    operators.export_annotations()
    wait_for_jobs()

    operators.open_review(filepath="//evaluation/report.html")
    operators.import_prediction(filepath="//colour/predictions.json")
    bpy.ops.wm.save_as_mainfile(filepath=blend)
    plantpose_addon.unregister()


def wait_for_jobs() -> None:
    from plantpose_addon.operators import jobs

    while jobs.poll():
        pass


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    path = Path(member.name)
    if path.name.startswith(".") or "logs" in path.parts:
        return None
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def main() -> None:
    archive_path = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory(prefix="release-") as folder:
        os.chdir(folder)
        write_with_the_command()
        write_a_run()
        write_with_the_operators()
        origin = {"version": plantpose_addon.__version__, "folder": folder}
        Path("origin.json").write_text(json.dumps(origin), encoding="utf-8")
        with tarfile.open(archive_path, "w:xz") as archive:
            for name in (*KEPT, "origin.json"):
                archive.add(name, filter=without_owner)
        os.chdir(archive_path.parent)


if __name__ == "__main__":
    main()
