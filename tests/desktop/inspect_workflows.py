"""Predicting, comparing and browsing in the sidebar. Run by `test_inspect_window.py`."""

import os
import sys
from pathlib import Path

import bpy
import numpy as np
from bl_ext.user_default.plantpose.core.geometry.camera import Camera
from bl_ext.user_default.plantpose.core.geometry.transforms import (
    from_Rt,
    rotation_about,
    transform,
)
from bl_ext.user_default.plantpose.formats.dataset import Dataset
from bl_ext.user_default.plantpose.formats.files import json_bytes
from bl_ext.user_default.plantpose.formats.meshes import ply_bytes
from bl_ext.user_default.plantpose.formats.recipes import load_recipe
from bl_ext.user_default.plantpose.operators.viewing import captions_in
from bl_ext.user_default.plantpose.pipeline.generate import generate
from bl_ext.user_default.plantpose.pipeline.sessions.review import inputs_of
from bl_ext.user_default.plantpose.scene.viewport import viewer
from bpy_extras.view3d_utils import location_3d_to_region_2d
from msgspec.structs import replace
from PIL import Image

sys.path.insert(0, str(Path(__file__).parent))
from simulated_user import (
    click,
    hold,
    move,
    over_viewport,
    picture,
    press,
    region,
    run,
    scene,
    show,
    undo,
    until,
    viewport,
    wait,
    window,
)
from workflows import finished, operate

CAMERA = Camera.centred(420.0, 320, 240)


def small_dataset(folder, category="banana", *, distractors=1, distance_mm=(450, 550), views=2):
    """One scene with one fruit."""
    table = load_recipe("table")
    recipe = replace(
        table,
        quality="draft",
        fruit=replace(table.fruit, count=(1, 1)),
        distractors=replace(table.distractors, count=(distractors, distractors)),
        view=replace(table.view, distance_mm=distance_mm),
    )
    generate(category, folder, 1, recipe=recipe, camera=CAMERA, views=views, seed=1, workers=1)
    return Dataset(folder)


def caption():
    return "\n".join(text for text, _ in captions_in(scene()).lines)


def window_position(pixel):
    """Where a pixel of the photo shows in the window."""
    view = region("WINDOW")
    point = transform(viewer.T_WORLD_CAMERA, CAMERA.rays(np.array(pixel, float)))
    x, y = location_3d_to_region_2d(view, viewport(), point)
    return view.x + round(x), view.y + round(y)


def browse(dataset):
    yield from operate("browse_dataset", directory=str(dataset.folder))
    yield from show("Browse", "Filter", "Distributions")
    yield from over_viewport()
    yield from press("PAGE_DOWN")
    assert scene().frame_current == 2 and "image 1" in caption()
    yield from picture("browse")
    scene().plantpose.browse.picture = "depth"
    yield from over_viewport()
    yield from press("LEFT_ARROW")
    assert "image 0" in caption() and "Depth: red" in caption()
    yield from undo_after_stepping()
    yield from operate("open_frame_scene")
    assert "banana" in scene().objects


def undo_after_stepping():
    """Page Down makes no undo step, and so gives the scene a photo that no step holds."""
    for _ in range(3):
        with bpy.context.temp_override(window=window()):
            bpy.ops.ed.undo_push()
    for is_redo in (False, False, True):
        yield from press("PAGE_DOWN")
        assert "image 1" in caption()
        yield from undo(redo=is_redo)
        assert "image 0" in caption()
        assert scene().camera.data.background_images[0].image.has_data
    assert bpy.context.preferences.edit.use_global_undo
    yield from picture("browse-undone")


def write_video(dataset, path):
    """The dataset's photos as a video, by Blender's own encoder."""
    film = bpy.data.scenes.new("Film")
    editor = film.sequence_editor_create()
    strips = editor.strips if bpy.app.version >= (4, 4) else editor.sequences
    strip = strips.new_image("Photo", str(dataset[0].photo_path), channel=1, frame_start=1)
    strip.frame_final_duration = film.frame_end = 3
    film.render.resolution_x, film.render.resolution_y = CAMERA.size
    film.view_settings.view_transform = "Standard"
    if bpy.app.version >= (5, 0):
        film.render.image_settings.media_type = "VIDEO"
    film.render.image_settings.file_format = "FFMPEG"
    film.render.ffmpeg.format = "MPEG4"
    film.render.ffmpeg.codec = "H264"
    film.render.filepath = str(path)
    with bpy.context.temp_override(scene=film):
        bpy.ops.render.render(animation=True)
    bpy.data.scenes.remove(film)


def play_a_video(dataset, folder):
    write_video(dataset, folder / "clip.mp4")
    (folder / "camera.json").write_bytes(json_bytes(CAMERA))
    yield from operate("predict", filepath=str(folder / "clip.mp4"))
    yield from finished("predict")
    assert scene().frame_end == 3 and "1 banana" in caption()
    yield from show("Review")
    yield from over_viewport()
    yield from press("SPACE")
    yield from until(lambda: "clip-000000" not in caption())
    yield from press("SPACE")
    assert not window().screen.is_animation_playing


def drag_a_box(dataset):
    x, y, width, height = dataset[0].instances[0].info.bbox_visib
    yield from click("predict_in_box")
    yield from move(*window_position((x, y)))
    hold("LEFTMOUSE")
    yield from wait()
    corner = window_position((x + width, y + height))
    yield from move(*corner)
    window().event_simulate("LEFTMOUSE", "RELEASE", x=corner[0], y=corner[1])
    yield from wait()
    yield from finished("predict")
    assert np.allclose(inputs_of(scene()).boxes, [[x, y, x + width, y + height]], atol=1.5)


def compare_with_a_scan(dataset, folder):
    T = from_Rt(rotation_about([1, 2, 0.5]), (300, -50, 20))
    scan = dataset[0].instances[0].shape().scaled(1000).moved(T)
    (folder / "scan.ply").write_bytes(ply_bytes(scan))
    yield from operate("import_scan", filepath=str(folder / "scan.ply"))
    assert "mm from the scan" in caption() and "Heat map" in caption()
    yield from show("Review", "Compare with a Scan", "Figure")
    yield from picture("scan-error")
    yield from over_viewport()
    yield from press("V")
    assert viewport().view_perspective == "PERSP"
    yield from press("NUMPAD_8")

    scene().plantpose.figure.width = 1400
    yield from operate("export_figure", filepath=str(folder / "figure.png"))
    figure = Image.open(folder / "figure.png")
    assert figure.width == 1400
    if pictures := os.environ.get("PLANTPOSE_PICTURES"):
        figure.save(Path(pictures, "figure.webp"), quality=85)


def browse_predict_and_compare(folder):
    dataset = small_dataset(folder / "dataset")
    yield from browse(dataset)
    scene().plantpose.photo_model = "banana"
    yield from play_a_video(dataset, folder)
    yield from drag_a_box(dataset)
    yield from compare_with_a_scan(dataset, folder)


if __name__ == "__main__":
    run(browse_predict_and_compare(Path(sys.argv[-1])))
