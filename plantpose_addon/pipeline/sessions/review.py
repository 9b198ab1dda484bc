"""Reviewing an evaluation, predictions or a dataset in a Blender scene, one frame at a time.

What needs SciPy or a network is imported where it is used, so that a dataset opens at once.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from ...core.custom_properties import (
    CAPTIONS,
    DATASET,
    FRAME,
    INPUTS,
    ITEM,
    PACKED,
    PHOTO,
    REVIEW,
    REVIEW_OF,
    SCORE,
    WARNINGS,
)
from ...core.display.drawing import MAGENTA
from ...core.errors import PlantPoseError
from ...core.geometry.camera import MAX_SIDE
from ...formats.dataset import reader
from ...formats.moved_files import is_there
from ...formats.results.review import Review
from ...formats.results.rigid_model import is_deformable
from ...formats.results.scores import TRUTH
from ...formats.stored_paths import encode_name
from ..progress import Report
from .browsing import DatasetFrames
from .captions import Captions, captions_of
from .frame import Frame, Layers
from .predicted_frames import Inputs, PredictedFrames
from .reviewed import Reviewed, reopened_dataset, review_in

_SCENE_NAME = "PLANTPose Review"
_CAMERA_ZOOM = 12


def numbered_objects(text: str) -> dict[int, str]:
    """`evaluate`'s `objects`, from a text such as `10=banana, 13=apple`."""
    objects = {}
    for entry in filter(str.strip, text.split(",")):
        number, _, name = (part.strip() for part in entry.partition("="))
        if not number.isdecimal() or not name:
            raise PlantPoseError(
                f"An object is written as in 10=banana, not {entry.strip()}.",
                parameters=["objects"],
            )
        objects[int(number)] = name
    return objects


def new_review_scene(folder: Path) -> Any:
    """A new, empty scene for the evaluation in `folder`, once that is known to be readable."""
    import bpy

    review_in(folder)
    scene = bpy.data.scenes.new(_SCENE_NAME)
    scene[REVIEW] = str(folder)
    return scene


def new_dataset_scene(path: Path) -> Any:
    """A new, empty scene for the dataset that `path` is or lies in, with all it has by now."""
    import bpy

    places = [path, *path.parents]
    folder = next((place for place in places if is_there(place / reader.MARKER)), path)
    frame_count = len(reopened_dataset(folder))
    scene = bpy.data.scenes.new(f"Dataset {encode_name(folder.name)}")
    scene[REVIEW] = str(folder)
    scene[REVIEW_OF] = DATASET
    use_timeline(scene, frame_count, index=0)
    return scene


def use_timeline(scene: Any, frame_count: int, index: int) -> None:
    """Give a scene a frame of its timeline for each of ours, and go to the one of this index."""
    scene.frame_end = frame_count
    scene.frame_current = index + 1
    scene[FRAME] = index


def inputs_of(scene: Any) -> Inputs:
    """What a scene's predictions were made with."""
    return msgspec.json.decode(scene.get(INPUTS, "{}"), type=Inputs)


def load_frame(scene: Any, reviewed: Reviewed, index: int, layers: Layers) -> Frame:
    """The frame of this index, with all that the layers need."""
    if not 0 <= index < len(reviewed):
        raise PlantPoseError(f"{reviewed.folder} has no frame {index + 1} any more.")
    if isinstance(reviewed, DatasetFrames):
        return reviewed.frame(index, layers)
    if isinstance(reviewed, PredictedFrames):
        from .compared_scans import with_scans

        frame = reviewed.frame(index, inputs_of(scene), with_depth=layers.needs_depth)
        return with_scans(scene, frame)
    return Frame(
        name=reviewed.frame_names[index],
        photo=reviewed.files(index).open(depth=layers.needs_depth),
        estimates=reviewed.estimates(index),
        methods=reviewed.methods,
        has_truth=reviewed.has_truth,
    )


def show_frame(scene: Any, reviewed: Reviewed, index: int, layers: Layers) -> Frame:
    """Show the frame of this index in a scene, in place of what it showed."""
    from ...scene.viewport import viewer

    frame = restore_photo(scene, reviewed, index, layers)
    overlays = []
    if layers.meshes:
        from .overlays import viewport_overlays

        overlays = viewport_overlays(frame, layers)
    objects = viewer.show_overlays(scene, overlays)
    scene[FRAME] = index
    if isinstance(reviewed, PredictedFrames):
        from .compared_scans import show_scans
        from .overlays import surface_opacity

        scene[PHOTO] = encode_name(reviewed.source(index).stem)
        scene[WARNINGS] = "\n".join(frame.warnings)
        for item, obj in objects.items():
            obj[SCORE] = frame.estimates[item].estimate.score
        show_scans(scene, frame, opacity=surface_opacity(layers))
    return frame


def restore_photo(scene: Any, reviewed: Reviewed, index: int, layers: Layers) -> Frame:
    """Show a frame's photo and its captions, and leave the scene's objects as they are."""
    from ...scene.viewport import viewer

    frame = load_frame(scene, reviewed, index, layers)
    viewer.show_photo(
        scene,
        frame.pixels,
        frame.photo.camera,
        frame.photo.depth if layers.depth_cloud else None,
        max_side=MAX_SIDE if isinstance(reviewed, DatasetFrames) else viewer.MAX_PHOTO_SIDE,
        keep_packed=PACKED in scene,
    )
    if PACKED in scene:
        viewer.pack_photo(scene)
    scene[CAPTIONS] = msgspec.json.encode(captions_of(frame, layers)).decode()
    return frame


def show_fault(scene: Any, index: int, message: str) -> None:
    """Show only a message, in place of the frame of this index."""
    from ...scene.viewport import viewer

    viewer.show_overlays(scene, [])
    viewer.hide_photo(scene)
    scene[FRAME] = index
    line = message.encode(errors="replace").decode()
    scene[CAPTIONS] = msgspec.json.encode(Captions(lines=[(line, MAGENTA)])).decode()


def send_to_annotations(
    scene: Any, reviewed: Reviewed, obj: Any, *, folder: Path, scan_number: int
) -> int:
    """Annotate the present frame with the prediction that `obj` shows, at the pose it has now.

    It places the scan of `scan_number`, or with 0 adds its own shape as a new scan. Returns the
    frame's index among the annotations in `folder`.
    """
    from ...scene.viewport import viewer
    from . import annotation

    index = scene[FRAME]
    item = -1 if obj is None else obj.get(ITEM, -1)
    estimates = load_frame(scene, reviewed, index, Layers()).estimates
    scored = estimates[item] if 0 <= item < len(estimates) else None
    if scored is None or scored.method == TRUTH or not is_deformable(scored.estimate):
        raise PlantPoseError("Select a predicted fruit first.")
    moved = replace(scored.estimate, T_camera_fruit=viewer.pose_of(obj))
    return annotation.annotate_with_estimate(
        moved, _photo_file(reviewed, index), folder, scan_number
    )


def save_blend(evaluation: str, path: str, report: Report) -> None:
    """A worker's job: save a .blend file, beside an evaluation, that opens on its first frame."""
    import bpy

    from ...scene.viewport import viewer

    folder = Path(evaluation)
    bpy.ops.wm.read_factory_settings(use_empty=True)
    scene = bpy.context.scene
    scene.name = _SCENE_NAME
    scene[REVIEW] = f"//{folder.name}"
    show_frame(scene, Review(folder), index=0, layers=Layers())
    viewer.pack_photo(scene)

    for screen in bpy.data.screens:
        for area in screen.areas:
            if area.type == "VIEW_3D":
                view = area.spaces.active.region_3d
                view.view_perspective = "CAMERA"
                view.view_camera_zoom = _CAMERA_ZOOM
    # No .blend1 backup.
    bpy.context.preferences.filepaths.save_version = 0
    bpy.ops.wm.save_as_mainfile(filepath=path, compress=True)


def _photo_file(reviewed: Reviewed, index: int) -> Path | None:
    """The user's own file of a frame if it is there, or else our copy."""
    if isinstance(reviewed, DatasetFrames):
        return reviewed.dataset[index].photo_path
    if isinstance(reviewed, PredictedFrames) and reviewed.images[index].frame is None:
        source = reviewed.source(index)
        if is_there(source):
            return source
    return reviewed.files(index).photo
