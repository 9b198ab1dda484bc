"""PEAR, a real RGB-D benchmark with one scanned fruit or vegetable in each scene.

Its poses are in metres, but its depth images and its meshes are in millimetres.
"""

import csv
import io
import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from ..core.arrays import Array
from ..core.errors import PlantPoseError
from ..core.geometry.camera import Camera
from ..core.geometry.lens import Lens
from .files import read_document, read_text, reading
from .imaging import images
from .imaging.frame_files import FrameFiles

MARKER = "dataset_manifest.json"
FRAME_LIST = "frames.csv"
MESH_METRES_PER_UNIT = 1e-3

_SCENES = "scenes"
_DEPTH_MM_PER_UNIT = 1.0
# The last digit tells whether the fruit is isolated, in clutter or occluded.
_SCENE_NAME = re.compile(r"scene_(\d+)_(\d)")


class _ListedScene(Struct):
    scene: str
    manifest: str


class _DatasetManifest(Struct):
    scenes: list[_ListedScene]


class _SceneFiles(Struct):
    intrinsics: str
    mesh: str


class _SceneManifest(Struct):
    category: str
    files: _SceneFiles


class _FrameRow(Struct):
    """A row of `frames.csv`. Its paths are relative to `scenes/`."""

    scene: str
    frame_id: Annotated[str, Meta(pattern=r"^\d+$")]
    rgb: str
    depth: str
    pose_m2c: str


@dataclass(frozen=True)
class PearFrame:
    """An annotated frame's id, its files, and the file of its pose."""

    number: int
    files: FrameFiles
    pose: Path


@dataclass(frozen=True)
class PearScene:
    """A scene's folder, its fruit's category and mesh, and its annotated frames."""

    folder: Path
    category: str
    mesh: Path
    frames: list[PearFrame]

    @property
    def number(self) -> int:
        """The digits of its name, so that `scene_012_1` is 121."""
        found = _SCENE_NAME.fullmatch(self.folder.name)
        if found is None:
            raise PlantPoseError(f"{self.folder} is not named like scene_012_1, as PEAR's are.")
        return int(found[1] + found[2])


def is_pear(folder: Path) -> bool:
    """Whether a folder is a PEAR dataset, its folder of scenes or one of its scenes."""
    return _root_of(_absolute(folder)) is not None


def pear_frames(folder: Path) -> list[FrameFiles]:
    """The annotated frames in such a folder, with their cameras and depth."""
    return [frame.files for scene in pear_scenes(folder) for frame in scene.frames]


def pear_scenes(folder: Path) -> list[PearScene]:
    """The scenes in such a folder. Those that a partial download lacks are left out."""
    folder = _absolute(folder)
    root = _root_of(folder)
    if root is None:
        raise PlantPoseError(f"{folder} is not part of a PEAR dataset.")
    rows = _rows_by_scene(root / FRAME_LIST)
    scenes = []
    for listed in read_document(root / MARKER, _DatasetManifest).scenes:
        scene = root / _SCENES / listed.scene
        if scene.is_relative_to(folder) and scene.is_dir() and listed.scene in rows:
            manifest = read_document(root / listed.manifest, _SceneManifest)
            scenes.append(_scene(scene, manifest, rows[listed.scene]))
    if not scenes:
        raise PlantPoseError(f"{folder} holds none of the scenes that {FRAME_LIST} lists.")
    return scenes


def read_matrix(path: Path, side: int) -> Array:
    """A square matrix that is written as numbers with white space between them."""
    with reading(path):
        numbers = np.loadtxt(io.StringIO(read_text(path)), ndmin=1)
        if numbers.size != side * side:
            raise ValueError(f"it has {numbers.size} numbers, and not {side * side}.")
        return numbers.reshape(side, side)


def _absolute(folder: Path) -> Path:
    return Path(os.path.normpath(folder.absolute()))


def _root_of(folder: Path) -> Path | None:
    candidates = [folder]
    candidates += [path.parent for path in (folder, folder.parent) if path.name == _SCENES]
    for root in candidates:
        has_lists = (root / MARKER).is_file() and (root / FRAME_LIST).is_file()
        if has_lists and (root / _SCENES).is_dir():
            return root
    return None


def _rows_by_scene(path: Path) -> dict[str, list[_FrameRow]]:
    rows = defaultdict[str, list[_FrameRow]](list)
    with reading(path, csv.Error):
        for cells in csv.DictReader(io.StringIO(read_text(path)), restkey="rest"):
            row = msgspec.convert(cells, _FrameRow)
            rows[row.scene].append(row)
    return rows


def _scene(folder: Path, manifest: _SceneManifest, rows: list[_FrameRow]) -> PearScene:
    scenes = folder.parent
    intrinsics = folder / manifest.files.intrinsics
    K = read_matrix(intrinsics, side=3)
    width, height = images.size_of(scenes / rows[0].rgb)
    with reading(intrinsics, PlantPoseError):
        lens = Lens(Camera.from_matrix(K, width, height))

    frames = []
    for row in rows:
        number = int(row.frame_id)
        depth = scenes / row.depth
        files = FrameFiles(
            name=f"{folder.name}/{number:06d}",
            photo=scenes / row.rgb,
            lens=lens,
            depth=depth if depth.is_file() else None,
            depth_scale=_DEPTH_MM_PER_UNIT,
        )
        frames.append(PearFrame(number, files, pose=scenes / row.pose_m2c))
    return PearScene(folder, manifest.category, folder / manifest.files.mesh, frames)
