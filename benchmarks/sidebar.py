"""Every operator, on the usual and the large inputs that breadth.py left in its folder.

    python benchmarks/sidebar.py FOLDER

An operator that starts a job is timed until that job ends. Memory is Blender's own peak.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import bpy
import numpy as np
import trimesh
from breadth import Clock

import plantpose_addon
from plantpose_addon.core.custom_properties import ITEM
from plantpose_addon.core.geometry.mesh import Mesh, joined
from plantpose_addon.core.geometry.transforms import from_Rt
from plantpose_addon.core.synthesis.props import slab
from plantpose_addon.formats.meshes import ply_bytes, read_mesh

clock = Clock()


def timed(*names, **arguments):
    from plantpose_addon.operators import jobs

    def finish(name):
        assert getattr(bpy.ops.plantpose, name)(**arguments) == {"FINISHED"}
        while jobs.poll():
            time.sleep(0.02)
        assert not (failures := [job.message for job in jobs.JOBS.values() if job.failed]), failures

    for name in names:
        clock(f"{name} {arguments.get('item', '')}".strip(), finish, name)


def fresh():
    bpy.ops.wm.read_factory_settings(use_empty=True)
    return bpy.context.scene.plantpose


def annotating(scan, level, scenes, out):
    settings, mesh = fresh(), read_mesh(Path(scan))
    table = slab((0.4, 0.4, 1e-4)).moved(from_Rt(t=(0, 0, mesh.bounds[0, 2])))
    (out / "table.ply").write_bytes(ply_bytes(joined([mesh, table])))
    settings.align.units = "m"
    bpy.ops.plantpose.open_scan(filepath=str(out / "table.ply"))
    timed("remove_table")
    settings.align.units = "auto"
    timed("open_scan", filepath=scan)
    timed("align")
    timed("save_alignment", directory=str(out / "saved"))
    settings.align.scans, settings.align.learnt = f"d{scenes}/models", str(out / "learnt")
    timed("learn")
    # Only the frames' own fruit can snap to their depth.
    mesh = read_mesh(Path(f"d{scenes}/models/obj_000001.ply"))
    for _ in range(level):
        mesh = Mesh(*trimesh.remesh.subdivide(mesh.vertices, mesh.faces))
    (out / "own.ply").write_bytes(ply_bytes(mesh))
    settings.annotate.frames, settings.annotate.folder = f"d{scenes}", str(out / "notes")
    timed("open_frames")
    timed("annotate_scan", filepath=str(out / "own.ply"))
    timed("place_by_prediction", "snap_to_depth", "mark_done", "step_frame")
    timed("toggle_scan", scan=1)
    timed("export_annotations")


def reviewing(scan, scenes, megapixels, out):
    review = bpy.context.scene.plantpose.review
    review.predictions, review.truth = f"said{scenes}", f"d{scenes}"
    review.out = str(out / "report")
    timed("evaluate")
    timed("open_review", filepath=f"report{scenes}")
    bpy.context.scene.plantpose.review.outcome = "matched"
    timed("step_review")
    timed("export_figure", filepath=str(out / "figure.png"))
    bpy.context.view_layer.objects.active = max(
        bpy.context.scene.objects, key=lambda obj: obj.get(ITEM, -1)
    )
    timed("send_to_annotations")
    timed("load_trial", filepath=f"picks{scenes // 2}/trials/000000.npz")
    timed("predict", filepath=f"{megapixels}.jpg")
    timed("import_prediction", filepath=f"photo{megapixels}")
    timed("import_scan", filepath=scan)


def authoring(scan, out):
    fresh()
    bpy.ops.wm.ply_import(filepath=scan)
    timed("adopt")
    for seed in (1, 2, 3):
        bpy.ops.plantpose.randomise(seed=seed)
        bpy.ops.plantpose.keep_example()
    timed("randomise", "apply_correction", "keep_example", "recall_example", "remove_example")
    timed("derive_variation", "reset_lattice", "rebuild_lattice", "show_gallery", "clear_gallery")
    timed("edit_lattice")
    bpy.ops.plantpose.edit_lattice()
    timed("save_category", directory=str(out))
    timed("preview_scene", "close_preview")
    for item in ("TRANSFORM", "MODIFIERS", "SIZE", "AXES", "ORIGIN", "HOLES", "NORMALS", "FLIP"):
        timed("fix", item=item)
    timed("resize_lattice", size=(12, 5, 4))
    timed("fix", item="FACES")
    timed("load_category", filepath=str(out / Path(scan).stem / "category.json"))


def producing(scenes, out):
    settings = fresh()
    timed("add_preset", "recipe_preset")
    timed("save_recipe", "load_recipe", filepath=str(out / "recipe.toml"))
    settings.dataset, settings.model = str(out / "data"), str(out / "model")
    settings.scenes, settings.camera = scenes, "realsense-d435-240p"
    settings.recipe.quality, settings.minutes, settings.start_from = "draft", 0.1, "banana"
    timed("copy_command", "test_frame", "render_dataset", "test_environment", "train")
    timed("cancel_job", "show_log", kind="train")
    retexture = settings.retexture
    retexture.model, retexture.controlnet = "./tiny/model", "./tiny/controlnet"
    retexture.out, retexture.keep_drifted, retexture.fast = str(out / "painted"), True, False
    timed("edit_prompts", "remove_prompt", "preview_retexture", "retexture")


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    plantpose_addon.register()
    # A package that a script registers has no preferences of its own.
    chosen = SimpleNamespace(python=sys.executable)
    sys.modules["plantpose_addon.operators.preferences"].preferences = lambda context: chosen
    try:
        for level, scenes, megapixels in ((2, 2, 4), (4, 20, 48)):
            with tempfile.TemporaryDirectory() as scratch:
                scan, out = str(Path(f"{level}.ply").absolute()), Path(scratch)
                annotating(scan, level, scenes, out)
                reviewing(scan, scenes, megapixels, out)
                authoring(scan, out)
                producing(scenes, out)
    finally:
        clock.print()
    print("Not timed:", *np.setdiff1d(dir(bpy.ops.plantpose), [n.split()[0] for n in clock.rows]))
