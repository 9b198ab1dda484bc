"""Predictions in a scene of their own. That of a single photo holds them, and needs no folder."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

import msgspec

from ...core.custom_properties import FRAME, INPUTS, PACKED, PHOTO, PREDICTIONS, REVIEW, REVIEW_OF
from ...core.errors import PlantPoseError
from ...formats.files import pack
from ...formats.folders import check_folder
from ...formats.results.packed_folder import zip_bytes
from ...formats.results.predictions import MARKER, read_predictions
from ...formats.results.rigid_model import is_deformable
from ...formats.stored_paths import encode_name
from .compared_scans import align_scan, place_scan
from .frame import Layers
from .predicted_frames import Inputs, PredictedFrames
from .review import load_frame, use_timeline
from .reviewed import predictions_in, reviewed_in

# An earlier box gives way to a new one that overlaps it by this share of their union.
_MAX_BOX_OVERLAP = 0.4


def default_folder(inputs: Path, model: Path | str | None) -> Path:
    """The folder, beside a folder of photos or a video, that this model's predictions go to."""
    parts = [inputs.name if inputs.is_dir() else inputs.stem, "predictions"]
    if model is not None:
        parts.append(Path(model).name)
    return inputs.parent / "-".join(parts)


def new_prediction_scene(
    path: Path, inputs: Inputs, *, image_name: str = "", is_temporary: bool = False
) -> Any:
    """A new scene for a `predictions.json` or its folder, whose timeline is at the named image.

    All files of a temporary folder are kept in the scene. Nothing is shown yet.
    """
    import bpy

    folder = path if path.is_dir() else path.parent
    if not path.is_dir() and path.name != MARKER:
        read_predictions(path)
        raise PlantPoseError(f"Predictions are read by the name {MARKER}. Rename {path}.")
    frames = predictions_in(folder)
    index = frames.index_of(image_name)
    # A damaged file is refused before there is a scene.
    frames.frame(index, inputs, with_depth=False)

    if len(frames) == 1:
        scene = bpy.data.scenes.new(f"Prediction {frames.images[0].name}")
    else:
        scene = bpy.data.scenes.new(encode_name(folder.name))
    scene[REVIEW_OF] = PREDICTIONS
    scene[REVIEW] = str(folder)
    scene[INPUTS] = msgspec.json.encode(inputs).decode()
    if is_temporary:
        hold_folder(scene, folder, inputs)
    elif len(frames) == 1 and frames.images[0].photo:
        _hold(scene, folder, _files_to_show(frames))
    use_timeline(scene, len(frames), index)
    return scene


def hold_folder(scene: Any, folder: Path, inputs: Inputs) -> None:
    """Keep a single photo's folder of predictions in a scene, in place of any earlier one."""
    scene[INPUTS] = msgspec.json.encode(inputs).decode()
    _hold(scene, folder, [path for path in folder.rglob("[!.]*") if path.is_file()])


def set_frame_rate(scene: Any, fps: float | None) -> None:
    """Make a scene play at a video's frames a second, if those are known."""
    if fps:
        scene.render.fps = max(1, round(fps))
        scene.render.fps_base = scene.render.fps / fps


def add_scan(
    scene: Any,
    path: Path,
    *,
    item: int,
    units: str | None,
    length_mm: float | None,
    pose_file: Path | None,
    object_id: int,
) -> str:
    """Add a scan at its true pose, or else on the frame's fruit `item`, and say what was done.

    `units` or `length_mm` gives the scan's size. `object_id` chooses among a pose file's objects.
    """
    frame = None
    if REVIEW in scene:
        frame = load_frame(scene, reviewed_in(scene), scene[FRAME], Layers())
        fruit = [scored.estimate for scored in frame.estimates if is_deformable(scored.estimate)]
        if fruit and pose_file is None:
            chosen = fruit[item if item < len(fruit) else 0]
            return align_scan(scene, frame, chosen, path, units=units, length_mm=length_mm)
    return place_scan(
        scene,
        frame,
        path,
        units=units,
        length_mm=length_mm,
        pose_file=pose_file,
        object_id=object_id,
        image=scene[PHOTO],
    )


def with_box(inputs: Inputs, box: list[float]) -> Inputs:
    """The inputs with one more box (x0, y0, x1, y1), and without those that it redraws."""
    kept = [other for other in inputs.boxes if _overlap(box, other) <= _MAX_BOX_OVERLAP]
    return msgspec.structs.replace(inputs, boxes=[*kept, box])


def save_predictions(frames: PredictedFrames, parent: Path) -> Path:
    """Copy a single photo's predictions to a new folder in `parent`, and return that folder."""
    folder = parent / f"{frames.images[0].name}-predictions"
    check_folder(folder)
    shutil.copytree(frames.folder, folder, dirs_exist_ok=True)
    return folder


def _files_to_show(frames: PredictedFrames) -> list[Path]:
    """The files of a user's folder that a review reads."""
    folder = frames.folder
    categories = [path for path in folder.glob("categories/*/*") if path.is_file()]
    return [folder / MARKER, folder / frames.images[0].photo, *categories]


def _hold(scene: Any, folder: Path, files: list[Path]) -> None:
    content = zip_bytes(pack(folder, files))
    # Blender damages bytes that are assigned over earlier ones.
    scene.pop(PACKED, None)
    scene[PACKED] = content
    scene[REVIEW] = hashlib.sha256(content).hexdigest()


def _overlap(box: list[float], other: list[float]) -> float:
    """The intersection over union of two boxes."""
    width = max(0, min(box[2], other[2]) - max(box[0], other[0]))
    height = max(0, min(box[3], other[3]) - max(box[1], other[1]))
    areas = [(each[2] - each[0]) * (each[3] - each[1]) for each in (box, other)]
    return width * height / max(sum(areas) - width * height, 1)
