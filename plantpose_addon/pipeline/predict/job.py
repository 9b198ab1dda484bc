"""Predicting on files, into a folder."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from ...core.display.drawing import BLUE, draw_fruit
from ...core.errors import PlantPoseError
from ...core.estimation.estimate import Estimate
from ...formats.categories import save_category
from ...formats.files import FORMAT_VERSION, claim_folder, exclusive, read_document, write_file
from ...formats.imaging import images
from ...formats.imaging.cameras import CameraSource
from ...formats.imaging.frame_files import FrameFiles
from ...formats.imaging.photos import Photo
from ...formats.meshes import ply_bytes
from ...formats.models import Model
from ...formats.results.predictions import (
    MARKER,
    ImageRecord,
    Predictions,
    fruit_record,
    read_predictions,
    write_predictions,
)
from ..estimators.base import Refinement
from ..estimators.true_size import require_one_kind, stated_evidence
from ..predictor import MIN_SCORE, Predictor
from ..progress import Progress, Report, silent
from .grasps import grasps_json
from .inputs import gather_frames, photos_of, poses_of

Boxes = Sequence[Sequence[float]]


@dataclass
class Outcome:
    """This run's images, and an error for each file that could not be used."""

    images: list[ImageRecord] = field(default_factory=list)
    failures: list[PlantPoseError] = field(default_factory=list)


def predict(
    inputs: Path | str | Sequence[Path | str],
    out: Path | str,
    *,
    camera: CameraSource | None = None,
    model: Path | str | None = None,
    detector: Path | str | None = None,
    boxes: Boxes | Mapping[str, Boxes] | Path | str | None = None,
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
    require_one_kind(bool(depth), length_mm is not None, table is not None, bool(views))
    stated_evidence(length_mm, table)
    if isinstance(boxes, Path | str):
        boxes = read_document(Path(boxes), dict[str, list[tuple[float, float, float, float]]])
    folder = Path(out)
    sources = [inputs] if isinstance(inputs, Path | str) else inputs
    shots = gather_frames(sources, camera, depth, depth_scale)
    predictor = Predictor(model, detector, min_score, refine)
    if boxes is None and not predictor.method.sees_whole_frames:
        _ = predictor.detector
    in_views = _from_views(predictor, shots, Path(views), boxes) if views else {}

    def find(path: Path, photo: Photo) -> list[Estimate]:
        if views:
            return in_views[path]
        return predictor(photo, boxes=_boxes_of(path, boxes), length_mm=length_mm, table=table)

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
                    outcome.failures.append(error)
        finally:
            predictions.images = list(records.values())
            write_predictions(folder, predictions)
    if not outcome.images and outcome.failures:
        messages = list(dict.fromkeys(error.message for error in outcome.failures))
        parameters = dict.fromkeys(name for error in outcome.failures for name in error.parameters)
        raise PlantPoseError("\n".join(messages[:10]), parameters=list(parameters))
    report(Progress(len(shots), len(shots)))
    return outcome


def _from_views(
    predictor: Predictor,
    frames: dict[Path, FrameFiles],
    views: Path,
    boxes: Boxes | Mapping[str, Boxes] | None,
) -> dict[Path, list[Estimate]]:
    poses = poses_of(frames, views)
    fruit = predictor.from_views(
        photos=(frame.open() for frame in frames.values()),
        poses=[poses[path] for path in frames],
        boxes=[_boxes_of(path, boxes) for path in frames],
    )
    return dict(zip(frames, fruit, strict=True))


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
