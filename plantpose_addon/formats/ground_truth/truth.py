"""Ground truth of any kind as one: our datasets and annotations, BOP, and YCB-Video."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec import Struct

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.lens import Lens
from ...core.shape.symmetry import Symmetry
from .. import bop
from ..dataset import reader
from ..files import read_document, reading
from ..imaging.cameras import CameraSource, load_lens
from ..imaging.frame_files import FrameFiles, bop_frames, bop_ids, bop_scenes, ycb_frame, ycb_metas
from ..json_arrays import Vector
from ..ycb_video import read_ycb_meta
from . import annotations
from .object_model import ObjectModel


@dataclass(frozen=True, eq=False)
class GroundTruthInstance:
    """An object model at its true pose (4, 4) in one frame, with its visible fraction if known."""

    model: ObjectModel
    T_camera_model: Array
    visible: float | None = None


@dataclass(frozen=True, eq=False)
class GroundTruthFrame:
    """A frame's files, its scene id and image id, and its objects.

    `original` is the photo that an annotated frame was copied from.
    """

    files: FrameFiles
    ids: tuple[int, int]
    objects: list[GroundTruthInstance]
    original: Path | None = None


class GroundTruth:
    """Frames with their true objects, and `notes` for the report on what they lack.

    `categories` are the names of a generated dataset's categories, in its order.
    """

    def __init__(
        self, frames: list[GroundTruthFrame], notes: list[str], categories: Sequence[str] = ()
    ) -> None:
        self.frames = frames
        self.notes = notes
        self.categories = categories
        self._indices_by_key = defaultdict[object, list[int]](list)
        for index, frame in enumerate(frames):
            for key in _keys_of_frame(frame):
                self._indices_by_key[key].append(index)

    def find(self, image: Path | tuple[int, int]) -> int | None:
        """The index of the one frame that a photo's path, or a scene and an image id, can mean."""
        keys = _keys_of_path(image) if isinstance(image, Path) else [image]
        for key in keys:
            indices = self._indices_by_key.get(key, [])
            if len(indices) == 1:
                return indices[0]
        return None


def open_ground_truth(folder: Path | str, camera: CameraSource | None = None) -> GroundTruth:
    """Read a folder of any supported kind. `camera` serves a BOP dataset with no camera file."""
    folder = Path(folder)
    if (folder / reader.MARKER).exists():
        truth = _from_dataset(reader.Dataset(folder))
    elif scenes := bop_scenes(folder):
        truth = _from_bop(scenes, None if camera is None else load_lens(camera))
    elif metas := ycb_metas(folder):
        truth = _from_ycb(metas)
    elif (folder / annotations.MARKER).exists():
        raise PlantPoseError(f"Export the annotations in {folder} first.")
    else:
        raise PlantPoseError(
            f"{folder} holds no ground truth: no dataset, annotations, BOP scenes "
            "or YCB-Video frames."
        )
    if not truth.frames:
        raise PlantPoseError(f"{folder} has no frames.")
    return truth


def _keys_of_frame(frame: GroundTruthFrame) -> set[object]:
    """Every way in which results may name a frame."""
    _, image_id = frame.ids
    keys: set[object] = {frame.ids, image_id}
    for path in (frame.files.photo, frame.original):
        if path is not None:
            keys |= {path.absolute(), path.stem}
    return keys


def _keys_of_path(path: Path) -> list[object]:
    """The keys to look a photo up by, the most specific first."""
    ids = bop_ids(path)
    if ids is None:
        return [path.absolute(), path.stem]
    scene_id, image_id = ids
    if scene_id is None:
        return [path.absolute(), path.stem, image_id]
    # A scene that is named, and is not here, must not pass for another one.
    return [path.absolute(), ids]


def _from_dataset(dataset: reader.Dataset) -> GroundTruth:
    symmetries = {name: Symmetry.of(category) for name, category in dataset.categories.items()}
    frames = []
    for scene in dataset.scenes():
        models: dict[int, ObjectModel] = {}
        for sample in dataset.samples(scene):
            objects = []
            for instance in sample.instances:
                if instance.obj_id not in models:
                    models[instance.obj_id] = ObjectModel(
                        number=instance.obj_id,
                        kind=instance.category.name,
                        category=instance.category,
                        offsets=instance.offsets,
                        symmetry=symmetries[instance.category.name],
                        ripeness=instance.ripeness,
                    )
                model = models[instance.obj_id]
                visible = instance.info.visib_fract
                objects.append(GroundTruthInstance(model, instance.T_camera_fruit, visible))
            files = FrameFiles(
                name=f"{scene:06d}/{sample.image:06d}",
                photo=sample.photo_path,
                lens=Lens(sample.camera),
                depth=sample.depth_path,
                depth_scale=sample.depth_scale,
            )
            frames.append(GroundTruthFrame(files, (scene, sample.image), objects))
    return GroundTruth(frames, notes=[], categories=dataset.manifest.categories)


class _ContinuousSymmetry(Struct):
    axis: Vector
    offset: Vector


class _BopModelInfo(Struct):
    """An entry of `models_info.json`, in millimetres."""

    symmetries_discrete: list[list[float]] = []
    symmetries_continuous: list[_ContinuousSymmetry] = []

    def symmetry(self) -> Symmetry:
        listed = np.reshape(self.symmetries_discrete, (-1, 4, 4))
        listed[:, :3, 3] /= 1000
        discrete = np.concatenate([np.eye(4)[None], listed])
        if not self.symmetries_continuous:
            return Symmetry(discrete)
        continuous = self.symmetries_continuous[0]
        return Symmetry(discrete, np.array(continuous.axis), np.array(continuous.offset) / 1000)


class _BopVisibility(Struct):
    visib_fract: float


class _BopDataset:
    """The BOP dataset in `root`, which may be one that was exported from our annotations."""

    def __init__(self, root: Path) -> None:
        self._annotations = None
        if (root / annotations.MARKER).exists():
            self._annotations = annotations.Annotations(root)

        self._models_folder = root / "models_eval"
        if not self._models_folder.is_dir():
            self._models_folder = root / "models"
        self._info_file = self._models_folder / "models_info.json"
        self.has_model_info = self._info_file.exists()
        self._infos: dict[int, _BopModelInfo] = {}
        if self.has_model_info:
            self._infos = read_document(self._info_file, dict[int, _BopModelInfo])
        self._models: dict[int, ObjectModel] = {}

    def frames(self, scene: Path, lens: Lens | None) -> list[GroundTruthFrame]:
        scene_id = int(scene.name) if scene.name.isdecimal() else 0
        poses = read_document(scene / "scene_gt.json", dict[int, list[bop.PoseEntry]])
        info_file = scene / "scene_gt_info.json"
        visibilities: dict[int, list[_BopVisibility]] = {}
        if info_file.exists():
            visibilities = read_document(info_file, dict[int, list[_BopVisibility]])

        frames = []
        for image_id, files in bop_frames(scene, sorted(poses), lens).items():
            fractions = [entry.visib_fract for entry in visibilities.get(image_id, [])]
            objects = []
            for index, pose in enumerate(poses[image_id]):
                visible = fractions[index] if index < len(fractions) else None
                objects.append(
                    GroundTruthInstance(self._model(pose.obj_id), pose.matrix(), visible)
                )
            original = None
            if self._annotations is not None:
                original = Path(self._annotations.frames[image_id].photo)
            frames.append(GroundTruthFrame(files, (scene_id, image_id), objects, original))
        return frames

    def _model(self, number: int) -> ObjectModel:
        if number not in self._models:
            path = self._models_folder / f"obj_{number:06d}.ply"
            category = None if self._annotations is None else self._annotations.category_of(number)
            with reading(self._info_file):
                symmetry = self._infos.get(number, _BopModelInfo()).symmetry()
            self._models[number] = ObjectModel(
                number=number,
                kind=path.stem if category is None else category.name,
                path=path if path.exists() else None,
                metres_per_unit=1e-3,
                category=category,
                symmetry=symmetry,
            )
        return self._models[number]


def _from_bop(scenes: list[Path], lens: Lens | None) -> GroundTruth:
    # A scene lies in `<root>/<split>/`.
    dataset = _BopDataset(scenes[0].absolute().parent.parent)
    frames = [frame for scene in scenes for frame in dataset.frames(scene, lens)]
    notes = []
    if not dataset.has_model_info:
        notes.append("There is no models_info.json, so no symmetry is known.")
    return GroundTruth(frames, notes)


def _from_ycb(metas: list[Path]) -> GroundTruth:
    root = _ycb_root(metas[0])
    class_names = _ycb_class_names(root)
    models: dict[int, ObjectModel] = {}
    frames: list[GroundTruthFrame] = []
    for meta in metas:
        camera, depth_scale, poses = read_ycb_meta(meta)
        objects = []
        for number, T_camera_model in poses:
            if number not in models:
                models[number] = _ycb_model(root, number, class_names)
            objects.append(GroundTruthInstance(models[number], T_camera_model))

        ids = bop_ids(meta)
        scene_id, image_id = (None, len(frames)) if ids is None else ids
        if scene_id is None:
            scene_id = 0
        files = ycb_frame(meta, camera, depth_scale)
        frames.append(GroundTruthFrame(files, (scene_id, image_id), objects))
    return GroundTruth(frames, notes=[])


def _ycb_root(meta: Path) -> Path:
    """The folder that has the models. In the full dataset, frames lie in `data/<scene>/` of it."""
    parents = meta.absolute().parents[:3]
    for folder in parents:
        if (folder / "models").is_dir():
            return folder
    return parents[-1]


def _ycb_class_names(root: Path) -> list[str]:
    for path in (root / "classes.txt", root / "image_sets/classes.txt"):
        if path.exists():
            with reading(path):
                return path.read_text(encoding="utf-8-sig").split()
    return []


def _ycb_model(root: Path, number: int, class_names: list[str]) -> ObjectModel:
    name = class_names[number - 1] if 0 < number <= len(class_names) else f"obj_{number:06d}"
    for file_name in ("textured_simple.obj", "textured.obj"):
        path = root / "models" / name / file_name
        if path.exists():
            return ObjectModel(number, name, path)
    return ObjectModel(number, name)
