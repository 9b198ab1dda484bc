"""Predicting on files: gather the frames, predict on each, and write the results to a folder."""

import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import PlantPoseError
from ...core.estimation.estimate import Estimate
from ...formats.files import reading
from ...formats.imaging.cameras import CameraSource
from ...formats.imaging.frame_files import FrameFiles
from ...formats.imaging.photos import Photo
from ...formats.results.predictions import ImageRecord
from ..estimators.base import Refinement
from ..estimators.true_size import require_one_kind, stated_evidence
from ..predictor import MIN_SCORE, Predictor
from ..progress import Progress, Report, silent
from .inputs import GivenBoxes, boxes_of, gather_frames, load_boxes, photos_of, poses_of
from .output import PredictionWriter, open_output

# Gives the fruit in a photo, which came from the file at this path.
_FindFruit = Callable[[Path, Photo], list[Estimate]]

_MAX_LISTED_FAILURES = 10


@dataclass
class Outcome:
    """What one run of `predict` did.

    Attributes:
        images: A record for each photo or video frame, with its fruit. Lengths are in metres.
        failures: An error for each file that could not be used.
    """

    images: list[ImageRecord] = field(default_factory=list)
    failures: list[PlantPoseError] = field(default_factory=list)

    def __repr__(self) -> str:
        fruit = sum(len(image.fruit) for image in self.images)
        return f"<Outcome: images={len(self.images)}, fruit={fruit}, failures={len(self.failures)}>"


def predict(
    inputs: Path | str | Sequence[Path | str],
    out: Path | str,
    *,
    camera: CameraSource | None = None,
    model: Path | str | None = None,
    detector: Path | str | None = None,
    boxes: GivenBoxes | Path | str | None = None,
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
    """Finds the fruit in photos and videos, and writes their poses, meshes and overlays.

    One of `depth`, `length_mm`, `table` and `views` settles the true size. With none of them, each
    fruit has its category's size. A file that cannot be used is skipped, and is listed in the
    result's `failures`. If no file can be used, their errors are raised as one.

    Args:
        inputs: Photos, videos, folders of them, or datasets.
        out: The folder to write. The same model's predictions for other photos stay in it.
        camera: A `Camera`, a camera file or a preset's name. Without one, a dataset's frames have
            their own, and a photo has its EXIF focal length or a typical one.
        model: A folder from `train`, or a shipped model's name. The default is the banana.
        detector: A detector's folder from `train`, in place of the shipped one.
        boxes: Rows of (x0, y0, x1, y1) in pixels, in place of detection. They serve every photo,
            unless a mapping or a JSON file gives each photo's own by its file's name.
        min_score: From 0 to 1. Detected fruit that score less are dropped.
        depth: A depth image, a folder of them, or True for a dataset's own depth or the one beside
            each photo.
        depth_scale: The millimetres in one unit of the depth images. Without it, a dataset's own
            scale holds. Failing that, whole numbers are millimetres and others are metres.
        refine: What depth may change: everything (`lattice`), all but the shape (`axes`), or only
            the size and distance (`slide`).
        length_mm: The length of every fruit.
        table: The upward normal of the table under the fruit in the camera's axes, and then the
            camera's height over it in millimetres.
        views: A file with the camera's pose for each photo of one still scene. It is BOP's
            `scene_camera.json`, or maps each file's name to its `T_world_camera` in metres.
        grasps: Whether to write each fruit's ranked grasps too.
        report: A function that gets each `Progress`. If it raises, the job stops and keeps what it
            has finished.
    """
    # Bad options and models are refused before anything is written.
    require_one_kind(bool(depth), length_mm is not None, table is not None, bool(views))
    stated_evidence(length_mm, table)
    given_boxes = load_boxes(boxes)
    frames = gather_frames(inputs, camera=camera, depth=depth, depth_scale=depth_scale)
    predictor = Predictor(model, detector=detector, min_score=min_score, refine=refine)
    if given_boxes is None and not predictor.method.sees_whole_frames:
        _ = predictor.detector

    if views:
        find_fruit = _from_views(predictor, frames, Path(views), given_boxes)
    else:
        find_fruit = _from_single_photos(predictor, given_boxes, length_mm=length_mm, table=table)

    with open_output(Path(out), predictor.model, with_grasps=grasps) as writer:
        outcome = _predict_frames(frames, find_fruit, writer, report)
    if outcome.failures and not outcome.images:
        raise _as_one_error(outcome.failures)
    report(Progress(len(frames), len(frames)))
    return outcome


def _predict_frames(
    frames: dict[Path, FrameFiles], find_fruit: _FindFruit, writer: PredictionWriter, report: Report
) -> Outcome:
    outcome = Outcome()
    for done, (path, frame) in enumerate(frames.items()):
        try:
            with reading(path), path.open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            for frame_number, photo in photos_of(frame):
                report(Progress(done, len(frames), note=path.name))
                started = time.perf_counter()
                estimates = find_fruit(path, photo)
                seconds = time.perf_counter() - started
                record = writer.write(
                    photo,
                    estimates,
                    source=path,
                    frame_number=frame_number,
                    seconds=seconds,
                    sha256=sha256,
                )
                outcome.images.append(record)
        except PlantPoseError as error:
            outcome.failures.append(error)
    return outcome


def _from_single_photos(
    predictor: Predictor,
    boxes: GivenBoxes | None,
    *,
    length_mm: float | None,
    table: Sequence[float] | None,
) -> _FindFruit:
    """Predicts on each photo by itself, as it is read."""

    def find_fruit(path: Path, photo: Photo) -> list[Estimate]:
        return predictor(photo, boxes=boxes_of(path, boxes), length_mm=length_mm, table=table)

    return find_fruit


def _from_views(
    predictor: Predictor, frames: dict[Path, FrameFiles], views: Path, boxes: GivenBoxes | None
) -> _FindFruit:
    """Predicts on all of the views at once, since the sizes in each depend on the others."""
    fruit_in_views = predictor.from_views(
        photos=(frame.open() for frame in frames.values()),
        poses=poses_of(frames, views),
        boxes=[boxes_of(path, boxes) for path in frames],
    )
    fruit_by_path = dict(zip(frames, fruit_in_views, strict=True))
    return lambda path, photo: fruit_by_path[path]


def _as_one_error(failures: list[PlantPoseError]) -> PlantPoseError:
    """One error with the first few different messages, and with all of their parameters."""
    messages = list(dict.fromkeys(error.message for error in failures))
    parameters = list(dict.fromkeys(name for error in failures for name in error.parameters))
    return PlantPoseError("\n".join(messages[:_MAX_LISTED_FAILURES]), parameters=parameters)
