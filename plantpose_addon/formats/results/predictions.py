"""A folder of predictions: `predictions.json`, meshes, overlays, photos and BOP's CSV."""

from collections import Counter
from collections.abc import Sequence
from itertools import count
from pathlib import Path, PureWindowsPath
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from ...core.arrays import Array
from ...core.estimation.estimate import Estimate, SizeSource
from ...core.estimation.mask import Mask
from ...core.geometry.camera import Camera
from ...core.geometry.lens import Lens
from ...core.geometry.transforms import invert
from ...core.shape.category import Category
from ...core.shape.measures import Measures
from ..files import file_sha256, json_bytes, read_document, write_file
from ..imaging.frame_files import bop_ids
from ..imaging.photos import CameraOrigin
from ..json_arrays import Pose, Vector, Vector4
from ..stored_paths import decode_name, restore_path
from .stamps import stamped_time

MARKER = "predictions.json"
RESULTS = "results.csv"
TRACK_MESHES = "tracks"

# The scene, in the CSV, of photos that are not from a dataset.
_DEFAULT_SCENE = 0
_NO_ROTATION = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
# Offsets are stored to a hundredth of a micrometre, since further digits would double the file.
_OFFSET_DECIMALS = 8

_FileName = Annotated[str, Meta(pattern=r"^[^/\\]+$")]
_SummaryName = Annotated[str, Meta(pattern=rf"^({TRACK_MESHES}/)?[^/\\]+$")]


class UnrefinedRecord(Struct):
    """The stored part of `Estimate.unrefined`."""

    T_camera_fruit: Pose
    offsets: list[Vector]


class MaskRecord(Struct):
    """A mask as COCO's uncompressed run lengths. `size` is the height and then the width."""

    size: tuple[int, int]
    counts: list[int]


class FruitRecord(Struct):
    """An `Estimate` as it is stored, with lengths in metres.

    `box` and `visible_box` are (x0, y0, x1, y1) in pixels, and `mesh` is the posed mesh's file
    inside the folder, or is empty if there is none. `measures` and the stem are missing from
    0.3.0's files.
    """

    category: str
    score: float
    confidence: float | None
    box: Vector4
    T_camera_fruit: Pose
    offsets: list[Vector]
    covariance: list[list[float]] | None
    T_camera_flipped: Pose | None
    mesh: str
    scale: Vector = (1.0, 1.0, 1.0)
    size_from: SizeSource = "category"
    note: str = ""
    unrefined: UnrefinedRecord | None = None
    evidence_failed: bool = False
    is_cut_off: bool = False
    mask: MaskRecord | None = None
    visible_box: Vector4 | None = None
    visible_share: float | None = None
    size_sigmas: Vector | None = None
    measures: Measures | None = None
    stem_point: Vector | None = None
    stem_direction: Vector | None = None
    track: int | None = None
    given_id: int | str | None = None
    T_world_fruit: Pose | None = None

    def __post_init__(self) -> None:
        # In 0.3.0's files only the note tells.
        self.evidence_failed = self.evidence_failed or bool(self.note)

    @property
    def size_is_assumed(self) -> bool:
        """Whether the size, and so the distance, is only the category's usual one."""
        return self.size_from == "category"


class ClipPlace(Struct):
    """A tracked frame's clip, its place in that from 0, and a digest of the clip and settings."""

    name: _FileName
    place: int
    sha256: str


class ImageRecord(Struct):
    """One photo or video frame, with its fruit.

    Attributes:
        name: What its files inside the folder are named after.
        source: The absolute path that its file had then. `source_file` finds it after a move.
        frame: Its number, if that file is a video.
        photo: The copy inside the folder that `camera` describes: upright and undistorted. It is
            empty for a frame that has no files of its own.
        camera: The pinhole camera of that copy.
        camera_origin: Where that camera comes from.
        distance_is_approximate: Whether the camera, or the size of any fruit, is only assumed.
        seconds: The time that the prediction took.
        fruit: Its fruit, the best score first.
        sha256: The SHA-256 of the source file, in hexadecimal.
        source_folder: The source's folder, relative to the folder of predictions.
        settings_sha256: A digest of all else that decided the result, such as the depth and boxes.
        skipped_boxes: What was wrong with each of the given boxes that could not be used.
        R_photo_camera: The rotation from the camera file's axes to the upright photo's, in which
            the poses are.
        lens: The camera of the upright photo as it was taken, with its distortion.
        T_world_camera: The pose of `camera`, if it was given.
        clip: The clip within which its fruit's tracks are numbered, if it was tracked.

    The last eight are missing from 0.3.0's files.
    """

    name: _FileName
    source: str
    frame: int | None
    photo: str
    camera: Camera
    camera_origin: CameraOrigin
    distance_is_approximate: bool
    seconds: float
    fruit: list[FruitRecord]
    sha256: str | None = None
    source_folder: str | None = None
    settings_sha256: str | None = None
    skipped_boxes: list[str] = []
    R_photo_camera: tuple[Vector, Vector, Vector] = _NO_ROTATION
    lens: Lens | None = None
    T_world_camera: Pose | None = None
    clip: ClipPlace | None = None

    def __repr__(self) -> str:
        return f"<ImageRecord {self.name} with {len(self.fruit)} fruit>"

    @property
    def has_files(self) -> bool:
        """Whether it has its own copy, overlay and meshes, as all but tracked frames do."""
        return bool(self.photo)


class Predictions(Struct):
    """All of `predictions.json`. Category k lies in `categories/<k>/`, and is k + 1 in the CSV.

    `summaries` has the SHA-256 of each file that was made from all images, by its name. One with
    other content has been changed by the user.
    """

    format_version: int
    method: str
    model_sha256: str
    categories: list[str]
    images: list[ImageRecord]
    summaries: dict[_SummaryName, str] = {}


def fruit_record(estimate: Estimate, camera: Camera, mesh: str) -> FruitRecord:
    """An estimate as it is stored. `mesh` is its mesh's file inside the folder."""
    record = FruitRecord(
        category=estimate.category.name,
        score=estimate.score,
        confidence=estimate.confidence,
        box=tuple(camera.box(estimate.mesh().vertices).tolist()),
        T_camera_fruit=estimate.T_camera_fruit.tolist(),
        offsets=estimate.offsets.round(_OFFSET_DECIMALS).tolist(),
        covariance=None,
        T_camera_flipped=None,
        mesh=mesh,
        scale=estimate.scale.tolist(),
        size_from=estimate.size_from,
        note=estimate.note,
        evidence_failed=estimate.evidence_failed,
        is_cut_off=estimate.is_cut_off,
        visible_share=estimate.visible_share,
        measures=estimate.measures,
        stem_point=tuple(estimate.stem_point.tolist()),
        stem_direction=tuple(estimate.stem_direction.tolist()),
        track=estimate.track,
        given_id=estimate.given_id,
    )
    if estimate.size_sigmas is not None:
        record.size_sigmas = tuple(estimate.size_sigmas.tolist())
    if estimate.T_world_fruit is not None:
        record.T_world_fruit = estimate.T_world_fruit.tolist()
    if estimate.mask is not None:
        record.mask = MaskRecord((camera.height, camera.width), estimate.mask.run_lengths())
    if estimate.visible_box is not None:
        record.visible_box = tuple(estimate.visible_box.tolist())
    if estimate.covariance is not None:
        record.covariance = estimate.covariance.tolist()
    if estimate.T_camera_flipped is not None:
        record.T_camera_flipped = estimate.T_camera_flipped.tolist()
    if estimate.unrefined is not None:
        record.unrefined = UnrefinedRecord(
            estimate.unrefined.T_camera_fruit.tolist(),
            estimate.unrefined.offsets.round(_OFFSET_DECIMALS).tolist(),
        )
    return record


def estimate_of(record: FruitRecord, category: Category) -> Estimate:
    """The estimate that `fruit_record` stored."""
    offsets_shape = (category.space.lattice.count, 3)
    unrefined = None
    if record.unrefined is not None:
        unrefined = Estimate(
            category=category,
            T_camera_fruit=np.array(record.unrefined.T_camera_fruit),
            offsets=np.array(record.unrefined.offsets).reshape(offsets_shape),
            score=record.score,
        )
    mask = None
    if record.mask is not None:
        height, width = record.mask.size
        mask = Mask.from_run_lengths(record.mask.counts, (width, height))
    T_world_camera = None
    if record.T_world_fruit is not None:
        T_world_camera = np.array(record.T_world_fruit) @ invert(np.array(record.T_camera_fruit))
    return Estimate(
        category=category,
        T_camera_fruit=np.array(record.T_camera_fruit),
        offsets=np.array(record.offsets).reshape(offsets_shape),
        score=record.score,
        confidence=record.confidence,
        covariance=_optional_array(record.covariance, shape=(6, 6)),
        T_camera_flipped=_optional_array(record.T_camera_flipped, shape=(4, 4)),
        scale=np.array(record.scale),
        size_from=record.size_from,
        note=record.note,
        unrefined=unrefined,
        is_cut_off=record.is_cut_off,
        mask=mask,
        visible_share=record.visible_share,
        size_sigmas=None if record.size_sigmas is None else np.array(record.size_sigmas),
        track=record.track,
        given_id=record.given_id,
        T_world_camera=T_world_camera,
    )


def source_file(image: ImageRecord, folder: Path) -> Path:
    """Where the photo or video of a record in `folder` is now, as far as its paths tell.

    It has either moved together with the folder, or stayed where it was. It may also be gone.
    """
    stayed = Path(decode_name(image.source))
    if image.source_folder is None:
        return stayed
    # The path may have been written on Windows.
    name = stayed.name if stayed.is_absolute() else PureWindowsPath(stayed).name
    moved = restore_path(image.source_folder, folder) / name
    if moved == stayed or not _is_file(stayed):
        return moved
    if not _is_file(moved) or moved.samefile(stayed):
        return stayed
    return moved if file_sha256(moved) == image.sha256 else stayed


def read_predictions(path: Path) -> Predictions:
    """Read a `predictions.json`, given as itself or as its folder."""
    return read_document(path / MARKER if path.is_dir() else path, Predictions)


def write_predictions(folder: Path, predictions: Predictions) -> None:
    """Write `predictions.json`, and the same poses as BOP's results CSV.

    BOP's columns have no place for a mark, so a fruit whose evidence failed has the score 0 there.
    """
    lines = ["scene_id,im_id,obj_id,score,R,t,time"]
    ids = csv_ids(predictions.images)
    for image, (scene_id, image_id) in zip(predictions.images, ids, strict=True):
        for fruit in image.fruit:
            obj_id = predictions.categories.index(fruit.category) + 1
            T = np.array(fruit.T_camera_fruit)
            R = _space_separated(T[:3, :3])
            t_mm = _space_separated(T[:3, 3] * 1000)
            score = 0.0 if fruit.evidence_failed else fruit.score
            time = stamped_time(image.seconds, sha256=image.sha256, kind=fruit.category)
            lines.append(f"{scene_id},{image_id},{obj_id},{score:.6f},{R},{t_mm},{time}")
    write_file(folder / MARKER, json_bytes(predictions, indent=0))
    write_file(folder / RESULTS, "\n".join([*lines, ""]).encode())


def csv_ids(images: Sequence[ImageRecord]) -> list[tuple[int, int]]:
    """A scene id and an image id for each image. No two images get the same pair.

    An image has the ids in its path, unless another has them too. The rest are in scene 0, each
    numbered by its place in the list or, if a path has those ids, by a number past the list's end.
    """
    path_ids = [_ids_in_path(image) for image in images]
    unique = {ids for ids, uses in Counter(path_ids).items() if ids is not None and uses == 1}
    past_the_end = ((_DEFAULT_SCENE, number) for number in count(len(images)))
    spare = (ids for ids in past_the_end if ids not in unique)

    assigned = []
    for place, ids in enumerate(path_ids):
        if ids in unique:
            assigned.append(ids)
        elif (_DEFAULT_SCENE, place) not in unique:
            assigned.append((_DEFAULT_SCENE, place))
        else:
            assigned.append(next(spare))
    return assigned


def _ids_in_path(image: ImageRecord) -> tuple[int, int] | None:
    ids = bop_ids(Path(image.source))
    if ids is None or image.frame is not None:
        return None
    scene_id, image_id = ids
    return None if scene_id is None else (scene_id, image_id)


def _is_file(path: Path) -> bool:
    """A path into someone else's home folder cannot even be looked at, and counts as gone."""
    try:
        return path.is_file()
    except OSError:
        return False


def _optional_array(rows: Sequence[Sequence[float]] | None, shape: tuple[int, int]) -> Array | None:
    return None if rows is None else np.array(rows).reshape(shape)


def _space_separated(values: Array) -> str:
    return " ".join(f"{value:.9g}" for value in values.ravel())
