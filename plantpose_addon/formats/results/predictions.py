"""A folder of predictions: `predictions.json`, meshes, overlays, photos and BOP's CSV."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from ...core.arrays import Array
from ...core.estimation.estimate import Estimate, SizeSource
from ...core.geometry.camera import Camera
from ...core.shape.category import Category
from ..bop import Vector
from ..files import json_bytes, read_document, write_file

MARKER = "predictions.json"
RESULTS = "results.csv"

Row = tuple[float, float, float, float]
Pose = tuple[Row, Row, Row, Row]
CameraOrigin = Literal["given", "exif", "typical"]


class Unrefined(Struct):
    T_camera_fruit: Pose
    offsets: list[Vector]


class FruitRecord(Struct):
    """Lengths are in metres. See `Estimate` for the meanings."""

    category: str
    score: float
    confidence: float | None
    box: Row
    T_camera_fruit: Pose
    offsets: list[Vector]
    covariance: list[list[float]] | None
    T_camera_flipped: Pose | None
    mesh: str
    scale: Vector = (1.0, 1.0, 1.0)
    size_from: SizeSource = "category"
    note: str = ""
    unrefined: Unrefined | None = None


class ImageRecord(Struct):
    """`photo` is the picture that `camera` describes: upright, and free of distortion."""

    name: Annotated[str, Meta(pattern=r"^[^/\\]+$")]
    source: str
    frame: int | None
    photo: str
    camera: Camera
    camera_origin: CameraOrigin
    distance_is_approximate: bool
    seconds: float
    fruit: list[FruitRecord]


class Predictions(Struct):
    """Category k lies in `categories/<k>/`, and is object k + 1 in the CSV."""

    format_version: int
    method: str
    model_sha256: str
    categories: list[str]
    images: list[ImageRecord]


def fruit_record(estimate: Estimate, camera: Camera, mesh: str) -> FruitRecord:
    before = estimate.unrefined
    return FruitRecord(
        estimate.category.name,
        estimate.score,
        estimate.confidence,
        tuple(camera.box(estimate.mesh().vertices).tolist()),
        estimate.T_camera_fruit.tolist(),
        estimate.offsets.tolist(),
        None if estimate.covariance is None else estimate.covariance.tolist(),
        None if estimate.T_camera_flipped is None else estimate.T_camera_flipped.tolist(),
        mesh,
        estimate.scale.tolist(),
        estimate.size_from,
        estimate.note,
        Unrefined(before.T_camera_fruit.tolist(), before.offsets.tolist()) if before else None,
    )


def estimate_of(record: FruitRecord, category: Category) -> Estimate:
    def posed(source: FruitRecord | Unrefined, **rest: Any) -> Estimate:
        offsets = np.reshape(source.offsets, (category.space.lattice.count, 3))
        return Estimate(category, np.array(source.T_camera_fruit), offsets, record.score, **rest)

    return posed(
        record,
        confidence=record.confidence,
        scale=np.array(record.scale),
        size_from=record.size_from,
        unrefined=record.unrefined and posed(record.unrefined),
    )


def read_predictions(path: Path) -> Predictions:
    return read_document(path / MARKER if path.is_dir() else path, Predictions)


def write_predictions(folder: Path, predictions: Predictions) -> None:
    lines = ["scene_id,im_id,obj_id,score,R,t,time"]
    for index, image in enumerate(predictions.images):
        scene, image_id = _bop_ids(Path(image.source)) or (0, index)
        for fruit in image.fruit:
            T = np.array(fruit.T_camera_fruit)
            obj_id = predictions.categories.index(fruit.category) + 1
            pose = f"{_spaced(T[:3, :3])},{_spaced(T[:3, 3] * 1000)}"
            lines.append(
                f"{scene},{image_id},{obj_id},{fruit.score:.6f},{pose},{image.seconds:.4f}"
            )
    write_file(folder / MARKER, json_bytes(predictions, 0))
    write_file(folder / RESULTS, "\n".join([*lines, ""]).encode())


def _bop_ids(path: Path) -> tuple[int, int] | None:
    """The scene and image of a path like `000002/rgb/000008.png` or `0002/000008-color.png`."""
    scene = path.parent.parent.name
    if ycb := re.fullmatch(r"(\d+)/(\d+)-color", f"{path.parent.name}/{path.stem}"):
        return int(ycb[1]), int(ycb[2])
    is_bop = path.parent.name == "rgb" and scene.isdecimal() and path.stem.isdecimal()
    return (int(scene), int(path.stem)) if is_bop else None


def _spaced(values: Array) -> str:
    return " ".join(f"{value:.9g}" for value in values.ravel())
