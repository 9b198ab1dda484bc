"""The folder that `predict` writes: the records, and each photo's meshes, overlay and grasps."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...core.display.drawing import BLUE, draw_fruit
from ...core.errors import PlantPoseError
from ...core.estimation.estimate import Estimate
from ...formats.categories import save_category
from ...formats.files import FORMAT_VERSION, claim_folder, exclusive, write_file
from ...formats.imaging import images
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
from .grasps import grasps_json


class PredictionWriter:
    """Adds photos to a folder of predictions. `open_output` makes one."""

    def __init__(self, folder: Path, earlier: list[ImageRecord], *, with_grasps: bool) -> None:
        self._folder = folder
        self._with_grasps = with_grasps
        self._records = {(record.source, record.frame): record for record in earlier}
        # Some file systems ignore case, so names must differ by more.
        self._taken_names = {record.name.casefold() for record in self.records}

    @property
    def records(self) -> list[ImageRecord]:
        """The records of all of the folder's photos, from this run and from earlier ones."""
        return list(self._records.values())

    def write(
        self,
        photo: Photo,
        estimates: list[Estimate],
        *,
        source: Path,
        frame_number: int | None,
        seconds: float,
        sha256: str,
    ) -> ImageRecord:
        """Writes one photo's files, in place of any earlier ones, and returns its record.

        Args:
            photo: The photo, or a video's frame.
            estimates: Its fruit, the best first.
            source: The file that it came from.
            frame_number: Its number in a video, or None.
            seconds: The time that the prediction took.
            sha256: The SHA-256 of its file.
        """
        key = (str(source), frame_number)
        earlier = self._records.get(key)
        name = earlier.name if earlier else self._new_name(source, frame_number)
        record = ImageRecord(
            name=name,
            source=str(source),
            frame=frame_number,
            photo=f"photos/{name}.jpg",
            camera=photo.camera,
            camera_origin=photo.camera_origin,
            distance_is_approximate=photo.camera_origin != "given",
            seconds=seconds,
            fruit=[],
            sha256=sha256,
        )
        for rank, estimate in enumerate(estimates):
            mesh_file = _mesh_file(name, rank)
            write_file(self._folder / mesh_file, ply_bytes(estimate.mesh()))
            record.fruit.append(fruit_record(estimate, photo.camera, mesh_file))
        write_file(self._folder / f"overlays/{name}.jpg", _overlay_jpeg(photo, estimates))
        write_file(self._folder / record.photo, images.jpeg_bytes(photo.pixels))

        grasps_file = self._folder / f"grasps/{name}.json"
        grasps_file.unlink(missing_ok=True)
        if self._with_grasps:
            write_file(grasps_file, grasps_json(estimates, photo))

        if earlier:
            for stale_rank in range(len(estimates), len(earlier.fruit)):
                (self._folder / _mesh_file(name, stale_rank)).unlink(missing_ok=True)
        self._records[key] = record
        return record

    def _new_name(self, source: Path, frame_number: int | None) -> str:
        """The file's stem, with a number after it if another photo has that name already."""
        stem = source.stem.replace("\\", "_")
        if frame_number is not None:
            stem += f"-{frame_number:06d}"
        name = stem
        number = 1
        while name.casefold() in self._taken_names:
            number += 1
            name = f"{stem}-{number}"
        self._taken_names.add(name.casefold())
        return name


@contextmanager
def open_output(folder: Path, model: Model, *, with_grasps: bool) -> Iterator[PredictionWriter]:
    """Locks a new folder, or one with the same model's predictions, and gives its writer.

    The records are saved on the way out, even after an error or a cancellation.
    """
    claim_folder(folder, MARKER)
    with exclusive(folder):
        predictions = Predictions(
            format_version=FORMAT_VERSION,
            method=model.description.method,
            model_sha256=model.sha256,
            categories=model.description.categories,
            images=_earlier_records(folder, model),
        )
        write_predictions(folder, predictions)
        for index, category in enumerate(model.categories):
            save_category(category, folder / f"categories/{index}")

        writer = PredictionWriter(folder, predictions.images, with_grasps=with_grasps)
        try:
            yield writer
        finally:
            predictions.images = writer.records
            write_predictions(folder, predictions)


def _earlier_records(folder: Path, model: Model) -> list[ImageRecord]:
    if not (folder / MARKER).exists():
        return []
    earlier = read_predictions(folder)
    if earlier.images and earlier.model_sha256 != model.sha256:
        raise PlantPoseError(f"{folder} holds another model's predictions. Choose a new folder.")
    return earlier.images


def _mesh_file(name: str, rank: int) -> str:
    return f"meshes/{name}_{rank}.ply"


def _overlay_jpeg(photo: Photo, estimates: list[Estimate]) -> bytes:
    overlay = photo.pixels
    for estimate in estimates:
        overlay = draw_fruit(
            image=overlay,
            camera=photo.camera,
            mesh=estimate.shape(),
            T_camera_fruit=estimate.T_camera_fruit,
            colour=BLUE,
        )
    return images.jpeg_bytes(overlay)
