"""Predicting on files, into a folder."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from ..core.drawing import BLUE, draw_fruit
from ..core.errors import PlantPoseError
from ..core.lens import Lens
from ..formats import images
from ..formats.cameras import CameraSource, load_lens
from ..formats.categories import save_category
from ..formats.files import FORMAT_VERSION, claim_folder, exclusive, write_file
from ..formats.meshes import ply_bytes
from ..formats.models import Model
from ..formats.photos import Photo, open_photo
from ..formats.predictions import (
    MARKER,
    ImageRecord,
    Predictions,
    fruit_record,
    read_predictions,
    write_predictions,
)
from .extras import require
from .predictor import MIN_SCORE, Predictor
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
    report: Report = silent,
) -> Outcome:
    """Predict on photos, videos and folders of them. Other photos already in `out` stay there.

    `boxes` are for every photo or, as a mapping, for each by its file's name.
    """
    folder = Path(out)
    files = _files([inputs] if isinstance(inputs, Path | str) else inputs)
    lens = None if camera is None else load_lens(camera)
    predictor = Predictor(model, detector, min_score)
    if boxes is None:
        _ = predictor.detector
    claim_folder(folder, MARKER)
    outcome = Outcome()
    with exclusive(folder):
        predictions = _reopen(folder, predictor.model)
        records = {(record.source, record.frame): record for record in predictions.images}
        names = {record.name.casefold() for record in records.values()}
        try:
            for done, path in enumerate(files):
                try:
                    for frame, photo in _photos(path, lens):
                        report(Progress(done, len(files), note=path.name))
                        earlier = records.get((str(path), frame))
                        name = earlier.name if earlier else _new_name(path, frame, names)
                        record = _predict_one(
                            predictor, photo, _boxes_of(path, boxes), path, frame, name, folder
                        )
                        for stale in range(len(record.fruit), len(earlier.fruit) if earlier else 0):
                            (folder / _mesh_name(name, stale)).unlink(missing_ok=True)
                        records[str(path), frame] = record
                        outcome.images.append(record)
                except PlantPoseError as error:
                    outcome.failures.append(str(error))
        finally:
            predictions.images = list(records.values())
            write_predictions(folder, predictions)
    if not outcome.images and outcome.failures:
        raise PlantPoseError("\n".join(outcome.failures[:10]))
    report(Progress(len(files), len(files)))
    return outcome


def _files(inputs: Sequence[Path | str]) -> list[Path]:
    files: list[Path] = []
    for path in map(Path, inputs):
        if not path.exists():
            raise PlantPoseError(f"Cannot read {path}: no such file or folder.")
        suffixes = images.SUFFIXES + images.VIDEO_SUFFIXES
        inside = [p for p in sorted(path.glob("[!.]*")) if p.suffix.lower() in suffixes]
        if path.is_dir() and not inside:
            raise PlantPoseError(f"{path} holds no photos or videos.")
        files += inside or [path]
    return list(dict.fromkeys(path.absolute() for path in files))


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


def _photos(path: Path, lens: Lens | None) -> Iterator[tuple[int | None, Photo]]:
    if path.suffix.lower() in images.VIDEO_SUFFIXES:
        require("av", "video")
        for frame, pixels in enumerate(images.video_frames(path)):
            yield frame, open_photo(pixels, lens, str(path))
    else:
        yield None, open_photo(path, lens)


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


def _predict_one(
    predictor: Predictor,
    photo: Photo,
    boxes: Boxes | None,
    source: Path,
    frame: int | None,
    name: str,
    folder: Path,
) -> ImageRecord:
    began = time.perf_counter()
    estimates = predictor(photo, boxes=boxes)
    seconds = time.perf_counter() - began
    overlay, fruit = photo.pixels, []
    for rank, estimate in enumerate(estimates):
        write_file(folder / _mesh_name(name, rank), ply_bytes(estimate.mesh()))
        fruit.append(fruit_record(estimate, photo.camera, _mesh_name(name, rank)))
        overlay = draw_fruit(overlay, photo.camera, estimate.shape(), estimate.T_camera_fruit, BLUE)
    write_file(folder / f"overlays/{name}.jpg", images.jpeg_bytes(overlay))
    write_file(folder / f"photos/{name}.jpg", images.jpeg_bytes(photo.pixels))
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
        fruit,
    )
