"""`review.json`: every frame of an evaluation, ready to show without rereading its inputs."""

from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Raw, Struct

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.camera import Camera
from ...core.geometry.lens import Lens
from ...core.geometry.mesh import Mesh
from ...core.shape.category import Category
from ..bop import Vector
from ..categories import load_category, save_category
from ..files import FORMAT_VERSION, json_bytes, reading, write_file
from ..imaging.frame_files import FrameFiles
from ..meshes import read_mesh
from .predictions import Pose

MARKER = "review.json"
TRUTH = -1


class Shape(Struct, omit_defaults=True):
    """A model file, or a category under `offsets`: float32 (K, 3) in metres. Then `scale`."""

    path: str | None = None
    category: int | None = None
    offsets: bytes | None = None
    scale: Vector = (1.0, 1.0, 1.0)


class Item(Struct, omit_defaults=True):
    """A true object or an estimate. A matched estimate has its truth's index among the items.

    `T_true` is the true pose in the estimate's own terms, which its errors are against.
    """

    method: int
    label: str
    shape: Shape
    T: Pose
    score: float = 1.0
    truth: int | None = None
    T_true: Pose | None = None
    errors: dict[str, float] = {}
    before: "Item | None" = None


class FrameRecord(Struct):
    photo: str | None
    camera: Camera | None
    distortion: tuple[float, ...]
    depth: str | None
    depth_scale: float | None
    items: list[Item]


class Row(Struct, array_like=True):
    """One line of the list: a match, a miss or a false detection."""

    frame: int
    method: int
    outcome: str
    label: str
    errors: dict[str, float]
    ripeness: float | None = None
    visible: float | None = None
    distance_mm: float | None = None
    has_mesh: bool = False


class _Document(Struct):
    format_version: int
    methods: list[str]
    names: list[str]
    rows: list[Row]
    frames: list[Raw]


class Review:
    """Frames are decoded when they are asked for."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with reading(folder / MARKER):
            document = msgspec.json.decode((folder / MARKER).read_bytes(), type=_Document)
        if document.format_version > FORMAT_VERSION:
            raise PlantPoseError(f"{folder / MARKER} needs a newer PLANTPose.")
        self.methods, self.names, self.rows = document.methods, document.names, document.rows
        self._frames = document.frames
        self.category = lru_cache(maxsize=16)(self._category)
        self._model = lru_cache(maxsize=16)(read_mesh)

    def frame(self, index: int) -> tuple[FrameFiles, list[Item]]:
        with reading(self.folder / MARKER):
            record = msgspec.json.decode(self._frames[index], type=FrameRecord)
        photo, depth = (
            self.folder / path if path else None for path in (record.photo, record.depth)
        )
        lens = Lens(record.camera, record.distortion) if record.camera else None
        return FrameFiles(self.names[index], photo, lens, depth, record.depth_scale), record.items

    def mesh(self, shape: Shape) -> Mesh | None:
        if shape.path:
            return self._model(self.folder / shape.path).scaled(np.array(shape.scale))
        if shape.category is None:
            return None
        return self.category(shape.category).instance(offsets_of(shape), np.array(shape.scale))

    def _category(self, index: int) -> Category:
        return load_category(self.folder / f"categories/{index}")


def offsets_of(shape: Shape) -> Array | None:
    return None if shape.offsets is None else np.frombuffer(shape.offsets, "<f4").reshape(-1, 3)


def write_review(
    folder: Path,
    methods: list[str],
    names: list[str],
    rows: list[Row],
    frames: list[bytes],
    categories: list[Category],
) -> None:
    """`frames` are encoded `FrameRecord`s."""
    for index, category in enumerate(categories):
        save_category(category.without_materials(), folder / f"categories/{index}")
    document = _Document(FORMAT_VERSION, methods, names, rows, [Raw(frame) for frame in frames])
    write_file(folder / MARKER, json_bytes(document, 0))
