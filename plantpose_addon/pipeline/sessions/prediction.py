"""One photo's predictions in a scene of their own, and scans to compare them with."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.custom_properties import PHOTO, SCORE, WARNINGS
from ...core.display.drawing import GREEN
from ...core.display.overlay_mesh import OverlayMesh
from ...core.errors import PlantPoseError
from ...core.estimation.estimate import Estimate
from ...core.geometry.transforms import from_Rt
from ...core.shape.canonical_frame import metres_per_unit
from ...formats.ground_truth.poses import read_pose
from ...formats.meshes import read_mesh
from ...formats.results.method_results import stored_photo
from ...formats.results.predictions import ImageRecord, read_estimates, read_predictions
from ...formats.results.scores import ScoredEstimate
from .overlays import Layers, show_estimates

# Where a scan goes in a photo with no fruit, in metres in the camera's frame.
_DEFAULT_POSITION = (0, 0, 0.6)
_MAX_NAMES_IN_MESSAGE = 10


def new_prediction_scene(path: Path, image_name: str = "") -> tuple[Any, ImageRecord]:
    """A new scene that shows one image of a `predictions.json`, and that image's record.

    `path` is the file or its folder. An empty name means the first image. The scene needs no file
    afterwards, since the photo is packed.
    """
    import bpy

    from ...scene.viewport import viewer

    folder = path if path.is_dir() else path.parent
    predictions = read_predictions(path)
    image = _image_named(image_name, predictions.images, path)
    (estimates,) = read_estimates(folder, predictions, [image])
    photo = stored_photo(folder, image).open()

    scene = bpy.data.scenes.new(f"Prediction {image.name}")
    scene[PHOTO] = Path(image.source).stem
    scene[WARNINGS] = "\n".join(_warnings(estimates, image))
    unmatched = [
        ScoredEstimate(method=0, label=estimate.category.name, estimate=estimate)
        for estimate in estimates
    ]
    objects = show_estimates(scene, photo, unmatched, methods=["Predicted"], layers=Layers())
    for index, obj in objects.items():
        obj[SCORE] = estimates[index].score
    viewer.pack_photo(scene)
    return scene, image


def add_scan(
    scene: Any,
    path: Path,
    *,
    units: str | None,
    length_mm: float | None,
    pose_file: Path | None,
    object_id: int,
) -> None:
    """Add a scan in green: at its true pose, or else beside the best prediction.

    `units` or `length_mm` gives the scan's size. `object_id` chooses among a pose file's objects.
    """
    from ...scene.viewport import viewer

    scan = read_mesh(path)
    scan = scan.scaled(metres_per_unit(scan, units, length_mm))
    if pose_file is None:
        scan = scan.moved(from_Rt(t=-scan.bounds.mean(axis=0)))
        to_the_right = (scan.extent.max(), 0, 0)
        T_camera_scan = from_Rt(t=_best_position(scene) + to_the_right)
    else:
        T_camera_scan = read_pose(pose_file, object_id, scene[PHOTO])
    viewer.add_overlay(scene, OverlayMesh(f"Scan {path.stem}", scan, T_camera_scan, GREEN))


def _warnings(estimates: Sequence[Estimate], image: ImageRecord) -> list[str]:
    """Why these fruit may be at other distances than they are shown at."""
    causes = Counter(estimate.note for estimate in estimates if estimate.evidence_failed)
    lines = [
        f"The evidence failed for {count} fruit: {cause.rstrip('.')}."
        for cause, count in causes.items()
    ]
    if assumed := sum(estimate.size_is_assumed for estimate in estimates):
        lines.append(
            f"The distance of {assumed} fruit is approximate: it rests on an assumed size."
        )
    if estimates and image.camera_origin != "given":
        lines.append("Distances are approximate, since no camera file was given.")
    return lines


def _image_named(name: str, images: list[ImageRecord], path: Path) -> ImageRecord:
    for image in images:
        if not name or image.name == name:
            return image
    names = ", ".join(image.name for image in images[:_MAX_NAMES_IN_MESSAGE])
    raise PlantPoseError(f"{path} has no image {name}. It has: {names}.")


def _best_position(scene: Any) -> Array:
    """Where the predicted fruit with the best score is (3,), in the camera's frame."""
    from ...scene.viewport import viewer

    fruit = [obj for obj in scene.objects if SCORE in obj]
    if not fruit:
        return np.array(_DEFAULT_POSITION)
    best = max(fruit, key=lambda obj: obj[SCORE])
    return viewer.pose_of(best)[:3, 3]
