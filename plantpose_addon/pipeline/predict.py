"""Predicting on files, into a folder."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from ..core import sizing
from ..core.adoption import stated_size
from ..core.drawing import BLUE, draw_fruit
from ..core.errors import PlantPoseError
from ..core.estimate import Estimate
from ..formats import images
from ..formats.cameras import CameraSource
from ..formats.categories import save_category
from ..formats.files import FORMAT_VERSION, claim_folder, exclusive, write_file
from ..formats.meshes import ply_bytes
from ..formats.models import Model
from ..formats.photos import Photo
from ..formats.predictions import (
    MARKER,
    ImageRecord,
    Predictions,
    fruit_record,
    read_predictions,
    write_predictions,
)
from ..formats.shots import Shot
from .grasps import grasps_json
from .inputs import gather_shots, photos_of, poses_of
from .predictor import MIN_SCORE, Predictor, Refinement
from .progress import Progress, Report, silent

Boxes = Sequence[Sequence[float]]


@dataclass
class Outcome:
    """This run's images, and a message for each file that could not be used."""

    images: list[ImageRecord] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def predict(
    inputs: Path | str | Sequence[Path | str],
    out: Path | str,
    *,
    camera: CameraSource | None = None,
    model: Path | str | None = None,
    detector: Path | str | None = None,
    boxes: Boxes | Mapping[str, Boxes] | None = None,
    min_score: float = MIN_SCORE,
    depth: Path | str | bool = False,
    depth_scale: float | None = None,
    refine: Refinement = "lattice",
    length_mm: float | None = None,
    table: Sequence[float] | None = None,
    views: Path | str | None = None,
    grasps: bool = False,
    report: Report = silent,
) -> Outcome:
    """Predict on photos, videos, and folders or datasets of them. Others already in `out` stay.

    `boxes` are for every photo or, as a mapping, for each by its file's name. One of these settles
    the size: `depth` (a file, a folder, or True for the depth beside each photo), `length_mm`,
    `table` (a plane's normal and its distance from the camera in millimetres) or `views` (a file of
    camera poses). `grasps` also writes each fruit's ranked grasps.
    """
    if sum(map(bool, (depth, length_mm is not None, table is not None, views))) > 1:
        raise PlantPoseError("Give only one of the depth, a length, a table and views.")
    folder, sources = Path(out), [inputs] if isinstance(inputs, Path | str) else inputs
    shots = gather_shots(sources, camera, depth, depth_scale)
    predictor = Predictor(model, detector, min_score, refine)
    if boxes is None and predictor.model.description.method != "dope":
        _ = predictor.detector
    find = _finder(predictor, shots, boxes, length_mm, table, views)
    claim_folder(folder, MARKER)
    outcome = Outcome()
    with exclusive(folder):
        predictions = _reopen(folder, predictor.model)
        records = {(record.source, record.frame): record for record in predictions.images}
        names = {record.name.casefold() for record in records.values()}
        try:
            for done, (path, shot) in enumerate(shots.items()):
                try:
                    for frame, photo in photos_of(shot):
                        report(Progress(done, len(shots), note=path.name))
                        earlier = records.get((str(path), frame))
                        name = earlier.name if earlier else _new_name(path, frame, names)
                        began = time.perf_counter()
                        found = find(path, photo)
                        record = _record(photo, name, path, frame, time.perf_counter() - began)
                        _write_fruit(found, photo, record, folder, grasps)
                        for stale in range(len(found), len(earlier.fruit) if earlier else 0):
                            (folder / _mesh_name(name, stale)).unlink(missing_ok=True)
                        records[str(path), frame] = record
                        outcome.images.append(record)
                except PlantPoseError as error:
                    outcome.failures.append(str(error))
        finally:
            predictions.images = list(records.values())
            write_predictions(folder, predictions)
    if not outcome.images and outcome.failures:
        raise PlantPoseError("\n".join(list(dict.fromkeys(outcome.failures))[:10]))
    report(Progress(len(shots), len(shots)))
    return outcome


def _finder(
    predictor: Predictor,
    shots: dict[Path, Shot],
    boxes: Boxes | Mapping[str, Boxes] | None,
    length_mm: float | None,
    table: Sequence[float] | None,
    views: Path | str | None,
) -> Callable[[Path, Photo], list[Estimate]]:
    """What gives each photo's fruit, at the size that the evidence besides depth tells."""
    length = stated_size(None, length_mm)[1]
    plane = None if table is None else sizing.table_plane(table)
    poses = poses_of(shots, Path(views)) if views else {}
    seen = {path: predictor(shots[path].open(), boxes=_boxes_of(path, boxes)) for path in poses}

    def find(path: Path, photo: Photo) -> list[Estimate]:
        if poses:
            others = [(poses[other], seen[other]) for other in poses if other != path]
            return [
                sizing.resized(e, "views", sizing.from_views, e, poses[path], others)
                for e in seen[path]
            ]
        found = predictor(photo, boxes=_boxes_of(path, boxes))
        if length:
            return [e.slid(sizing.from_length(e, length), "length") for e in found]
        if plane is not None:
            return [sizing.resized(e, "table", sizing.from_table, e, plane) for e in found]
        return found

    return find


def _reopen(folder: Path, model: Model) -> Predictions:
    description = model.description
    predictions = Predictions(
        FORMAT_VERSION, description.method, model.digest, description.categories, []
    )
    if (folder / MARKER).exists():
        earlier = read_predictions(folder)
        if earlier.images and earlier.model_sha256 != model.digest:
            raise PlantPoseError(
                f"{folder} holds another model's predictions. Choose a new folder."
            )
        predictions.images = earlier.images
    write_predictions(folder, predictions)
    for index, category in enumerate(model.categories):
        save_category(category, folder / f"categories/{index}")
    return predictions


def _boxes_of(path: Path, boxes: Boxes | Mapping[str, Boxes] | None) -> Boxes | None:
    if not isinstance(boxes, Mapping):
        return boxes
    if path.name not in boxes:
        raise PlantPoseError(f"The boxes have no entry for {path.name}.")
    return boxes[path.name]


def _new_name(path: Path, frame: int | None, taken: set[str]) -> str:
    """The file's stem, numbered if another photo has it already, in any case."""
    stem = path.stem.replace("\\", "_") + ("" if frame is None else f"-{frame:06d}")
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name


def _mesh_name(name: str, rank: int) -> str:
    return f"meshes/{name}_{rank}.ply"


def _record(
    photo: Photo, name: str, source: Path, frame: int | None, seconds: float
) -> ImageRecord:
    origin = photo.camera_origin
    return ImageRecord(
        name,
        str(source),
        frame,
        f"photos/{name}.jpg",
        photo.camera,
        origin,
        origin != "given",
        seconds,
        [],
    )


def _write_fruit(
    found: list[Estimate], photo: Photo, record: ImageRecord, folder: Path, grasps: bool
) -> None:
    overlay, name = photo.pixels, record.name
    for rank, estimate in enumerate(found):
        write_file(folder / _mesh_name(name, rank), ply_bytes(estimate.mesh()))
        record.fruit.append(fruit_record(estimate, photo.camera, _mesh_name(name, rank)))
        overlay = draw_fruit(overlay, photo.camera, estimate.shape(), estimate.T_camera_fruit, BLUE)
    write_file(folder / f"overlays/{name}.jpg", images.jpeg_bytes(overlay))
    write_file(folder / record.photo, images.jpeg_bytes(photo.pixels))
    (folder / f"grasps/{name}.json").unlink(missing_ok=True)
    if grasps:
        write_file(folder / f"grasps/{name}.json", grasps_json(found, photo))
