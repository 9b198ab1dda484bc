"""Every operator, on the usual and the large inputs that breadth.py left in its folder.

    python benchmarks/sidebar.py FOLDER

An operator that starts a job is timed until that job ends. Memory is Blender's own peak. The last
lines name the operators that held Blender up for over a second without reporting their progress.
"""

import os
import shutil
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
from plantpose_addon.core.geometry.transforms import from_Rt, transform
from plantpose_addon.core.synthesis.props import slab
from plantpose_addon.formats.dataset import Dataset
from plantpose_addon.formats.imaging.images import read_photo
from plantpose_addon.formats.imaging.videos import write_video
from plantpose_addon.formats.meshes import ply_bytes, read_mesh
from plantpose_addon.formats.results.predictions import read_predictions
from plantpose_addon.operators import jobs, preferences
from plantpose_addon.operators.align import open_session
from plantpose_addon.operators.annotate import session_of
from plantpose_addon.pipeline.predict import predict
from plantpose_addon.scene import cursor
from plantpose_addon.scene.objects import read_positions
from plantpose_addon.scene.viewport.scans import cast_ray

MAX_SILENT_SECONDS = 1.0
PAIRS = 8
UP = np.array([0.0, 0, 1])

clock = Clock()
progress_reports = []
silent_seconds = {}


def watched(name, function, **arguments):
    """Call what Blender waits for, and note if it takes long without a report."""
    progress_reports.clear()
    started = time.perf_counter()
    result = function(**arguments)
    seconds = time.perf_counter() - started
    if seconds > MAX_SILENT_SECONDS and not progress_reports:
        silent_seconds[name] = round(seconds, 1)
    return result


def timed(*names, cancels=False, **arguments):
    """Time each of these operators with the same arguments. `cancels` stops its job at once."""

    def finish(name):
        assert watched(name, getattr(bpy.ops.plantpose, name), **arguments) == {"FINISHED"}
        if cancels:
            jobs.stop_all()
        while watched(f"{name}'s result", jobs.poll):
            time.sleep(0.02)
        failures = [job.message for job in jobs.JOBS.values() if job.failed]
        assert not failures, failures

    for name in names:
        clock(f"{name} {arguments.get('item', '')}".strip(), finish, name)


def empty_file():
    """Start a new file, and return its scene's settings."""
    bpy.ops.wm.read_factory_settings(use_empty=True)
    return bpy.context.scene.plantpose


def in_viewport():
    """A context like that of a key press over the 3D viewport."""
    window = bpy.context.window_manager.windows[0]
    area = next(area for area in window.screen.areas if area.type == "VIEW_3D")
    region = next(region for region in area.regions if region.type == "WINDOW")
    return bpy.context.temp_override(window=window, area=area, region=region)


def some_points(obj):
    """A few of an object's vertices (N, 3), in the world."""
    points = transform(np.array(obj.matrix_world), read_positions(obj.data))
    return points[np.random.default_rng(0).integers(len(points), size=PAIRS)]


def picking_pairs():
    """What Pick Pairs does at its start, at a click and on Enter. Its events need a window."""

    def pick():
        session = watched("align_pairs", open_session, context=bpy.context)
        on_fit = some_points(session.fitted)
        ray = {"origin": on_fit[0] + UP, "direction": -UP}
        watched("align_pairs' click", cast_ray, obj=session.scan, **ray)
        pairs = np.stack([on_fit, on_fit], axis=1)
        watched("align_pairs' fit", session.align_from_pairs, pairs=pairs, mode="lattice")

    clock("align_pairs", pick)


def placing_by_pairs():
    """What Enter does once pairs are picked on a photo."""
    bpy.context.view_layer.update()
    session = session_of(bpy.context.scene)
    points = some_points(session.objects()[1])
    arguments = {"number": 1, "pairs": np.stack([points, points], axis=1)}
    clock("place_by_pairs", lambda: watched("place_by_pairs", session.place_by_pairs, **arguments))


def annotating(scan, subdivisions, scenes, out):
    settings = empty_file()
    mesh = read_mesh(Path(scan))
    table = slab((0.4, 0.4, 1e-4)).moved(from_Rt(t=(0, 0, mesh.bounds[0, 2])))
    (out / "table.ply").write_bytes(ply_bytes(joined([mesh, table])))
    settings.align.units = "m"
    bpy.ops.plantpose.open_scan(filepath=str(out / "table.ply"))
    timed("remove_table")
    settings.align.units = "auto"
    timed("open_scan", filepath=scan)
    timed("align")
    with in_viewport():
        timed("nudge")
    picking_pairs()
    timed("save_alignment", directory=str(out / "saved"))
    (out / "scans").mkdir()
    shutil.copy(scan, out / "scans")
    settings.scan_list.scans = str(out / "scans")
    settings.scan_list.out = str(out / "alignments")
    timed("align_all", "list_alignments", "step_scan", "save_correction")
    settings.align.scans = f"d{scenes}/models"
    settings.align.learnt = str(out / "learnt")
    timed("learn")
    # Only the frames' own fruit can snap to their depth.
    mesh = read_mesh(Path(f"d{scenes}/models/obj_000001.ply"))
    for _ in range(subdivisions):
        mesh = Mesh(*trimesh.remesh.subdivide(mesh.vertices, mesh.faces))
    (out / "own.ply").write_bytes(ply_bytes(mesh))
    settings.annotate.frames = f"d{scenes}"
    settings.annotate.folder = str(out / "annotations")
    timed("open_frames")
    timed("annotate_scan", filepath=str(out / "own.ply"))
    timed("place_by_prediction")
    placing_by_pairs()
    timed("snap_to_depth", "mark_done", "step_frame")
    with in_viewport():
        timed("toggle_view")
    timed("toggle_scan", scan=1)
    timed("export_annotations")
    timed("remove_fruit", fruit=1)
    settings.annotate.kind = "banana"
    sample = Dataset(f"d{scenes}")[session_of(bpy.context.scene).index]
    x, y, width, height = sample.instances[0].info.bbox_visib
    timed("annotate_fruit", box=(x, y, x + width, y + height))
    timed("propagate")
    timed("fit_to_frames", "flip_fruit", "shape_fruit")
    bpy.ops.plantpose.shape_fruit()
    # A prediction cannot be sent to frames that are done.
    shutil.copytree(out / "annotations", out / "sent")
    timed("prelabel")
    timed("select_fruit", fruit=1)
    timed("show_doubt", frame=1, fruit=1)
    timed("accept_rest")


def first_box(predictions):
    """The box of the first fruit in a folder of predictions."""
    return read_predictions(Path(predictions)).images[0].fruit[0].visible_box


def reviewing(scan, scenes, megapixels, out):
    review = bpy.context.scene.plantpose.review
    review.predictions = f"predictions{scenes}"
    review.truth = f"d{scenes}"
    review.out = str(out / "report")
    timed("evaluate")
    timed("open_review", filepath=f"report{scenes}")
    bpy.context.scene.plantpose.review.outcome = "matched"
    timed("step_review")
    timed("add_figure_row", "remove_figure_row")
    timed("export_figure", filepath=str(out / "figure.png"))
    bpy.context.view_layer.objects.active = max(
        bpy.context.scene.objects, key=lambda obj: obj.get(ITEM, -1)
    )
    bpy.context.scene.plantpose.annotate.folder = str(out / "sent")
    timed("send_to_annotations")
    timed("load_trial", filepath=f"picks{scenes // 2}/trials/000000.npz")
    timed("predict", filepath=f"{megapixels}.jpg")
    timed("predict_in_box", box=first_box(f"photo{megapixels}"))
    timed("save_predictions", directory=str(out))
    timed("predict_folder", directory=f"d{scenes}")
    timed("choose_fruit", "go_to_scene")
    timed("import_prediction", filepath=f"photo{megapixels}")
    timed("import_scan", filepath=scan)
    film = sorted(Path(f"d{scenes}").glob("train_pbr/*/rgb/*.jpg"))
    write_video(out / "clip.mp4", map(read_photo, film), rate=30)
    predict(out / "clip.mp4", out / "clip")
    # Opening starts the same job.
    bpy.ops.plantpose.import_prediction(filepath=str(out / "clip"))
    jobs.stop_all()
    timed("unpack_video")
    timed("browse_dataset", directory=f"d{scenes}")
    timed("open_frame_scene")


def authoring(scan, out):
    empty_file()
    bpy.ops.wm.ply_import(filepath=scan)
    timed("add_drop_zone")
    bpy.data.objects.remove(bpy.context.object)
    bpy.context.view_layer.objects.active = bpy.data.objects[Path(scan).stem]
    bpy.context.object.select_set(True)
    timed("adopt")
    bpy.context.scene.plantpose.learn_fruit.out = str(out / "learnt-fruit")
    for seed in (1, 2, 3):
        bpy.ops.plantpose.randomise(seed=seed)
        bpy.ops.plantpose.keep_example()
    timed("randomise", "apply_correction", "keep_example", "recall_example", "remove_example")
    timed("derive_variation", "reset_lattice", "rebuild_lattice", "show_gallery", "clear_gallery")
    timed("edit_lattice")
    bpy.ops.plantpose.edit_lattice()
    timed("save_category", directory=str(out))
    timed("preview_scene")
    with in_viewport():
        timed("play_fall")
        bpy.ops.screen.animation_cancel()
    timed("close_preview")
    for item in ("TRANSFORM", "MODIFIERS", "SIZE", "AXES", "ORIGIN", "HOLES", "NORMALS", "FLIP"):
        timed("fix", item=item)
    timed("resize_lattice", size=(12, 5, 4))
    timed("fix", item="FACES")
    timed("load_category", filepath=str(out / Path(scan).stem / "category.json"))
    timed("find_stem", "edit_skin", "copy_skin", "remove_skin")
    timed("click_stem", stem=(0.09, 0, 0))
    timed("skins_from_photos", directory=str(Path.cwd()))
    timed("learn_fruit", cancels=True)


def rendering_and_training(scenes, out):
    settings = empty_file()
    timed("add_preset", "recipe_preset")
    timed("save_recipe", "load_recipe", filepath=str(out / "recipe.toml"))
    settings.dataset = str(out / "data")
    settings.model = str(out / "model")
    settings.scenes = scenes
    settings.camera = "realsense-d435-240p"
    settings.recipe.quality = "draft"
    settings.minutes = 0.1
    settings.start_from = "banana"
    timed("copy_command", "test_frame", "render_dataset", "test_environment", "train")
    timed("cancel_job", "show_log", kind="train")
    settings.fine_tune.photos = f"d{scenes}"
    settings.fine_tune.out = str(out / "tuned")
    timed("fine_tune", cancels=True)
    timed("doctor", "copy_diagnosis")
    retexture = settings.retexture
    retexture.model = "./tiny/model"
    retexture.controlnet = "./tiny/controlnet"
    retexture.out = str(out / "retextured")
    retexture.keep_drifted = True
    retexture.fast = False
    timed("edit_prompts", "remove_prompt", "preview_retexture", "retexture")


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    cursor.show_progress = progress_reports.append
    plantpose_addon.register()
    # A package that a script registers has no preferences of its own.
    chosen = SimpleNamespace(python=sys.executable)
    preferences.addon_preferences = lambda context: chosen
    try:
        for subdivisions, scenes, megapixels in ((2, 2, 4), (4, 20, 48)):
            with tempfile.TemporaryDirectory() as scratch:
                scan = str(Path(f"{subdivisions}.ply").absolute())
                out = Path(scratch)
                annotating(scan, subdivisions, scenes, out)
                reviewing(scan, scenes, megapixels, out)
                authoring(scan, out)
                rendering_and_training(scenes, out)
    finally:
        clock.print()
        print("Over a second without progress:", silent_seconds)
    timed_operators = {row.split()[0] for row in clock.rows}
    print("Not timed:", *sorted(set(dir(bpy.ops.plantpose)) - timed_operators))
