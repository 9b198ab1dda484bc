"""Ground truth of any kind as one: our datasets and annotations, BOP, and YCB-Video."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec import Struct

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.lens import Lens
from ...core.geometry.mesh import Mesh
from ...core.shape.category import Category
from ...core.shape.symmetry import Symmetry
from .. import bop
from ..dataset import reader
from ..files import read_document, reading
from ..imaging.cameras import CameraSource, load_lens
from ..imaging.frame_files import FrameFiles, bop_frames, bop_ids, bop_scenes, ycb_frame, ycb_metas
from ..meshes import read_mesh
from . import annotations
from .poses import read_ycb_meta


@dataclass(frozen=True, eq=False)
class ObjectModel:
    """A true object. Things of one `kind` can be mistaken for each other.

    Its mesh is the file `path`, or else its category under `offsets`, or else unknown. One that
    has a category is in that category's frame.
    """

    number: int
    kind: str
    path: Path | None = None
    metres_per_unit: float = 1.0
    category: Category | None = None
    offsets: Array | None = None
    symmetry: Symmetry = field(default_factory=Symmetry)
    ripeness: float | None = None

    @cached_property
    def _model(self) -> Mesh | None:
        return read_mesh(self.path).scaled(self.metres_per_unit) if self.path else None

    def mesh(self) -> Mesh | None:
        return self._model or (self.category.instance(self.offsets) if self.category else None)


@dataclass(frozen=True, eq=False)
class GroundTruthInstance:
    thing: ObjectModel
    T_camera_model: Array
    visible: float | None = None


@dataclass(frozen=True, eq=False)
class GroundTruthFrame:
    """`original` is the photo that an annotated frame was copied from."""

    shot: FrameFiles
    ids: tuple[int, int]
    objects: list[GroundTruthInstance]
    original: Path | None = None


class GroundTruth:
    """`categories` are the names of a generated dataset's, in its order."""

    def __init__(
        self, frames: list[GroundTruthFrame], notes: list[str], categories: Sequence[str] = ()
    ) -> None:
        self.frames, self.notes, self.categories = frames, notes, categories
        self._places = defaultdict[object, list[int]](list)
        for index, frame in enumerate(frames):
            paths = [path.absolute() for path in (frame.shot.photo, frame.original) if path]
            for key in {frame.ids, frame.ids[1], *paths, *(path.stem for path in paths)}:
                self._places[key].append(index)

    def find(self, image: Path | tuple[int, int]) -> int | None:
        """The frame that a photo's path, or a scene and an image id, mean beyond doubt."""
        keys: list[object] = [image]
        if isinstance(image, Path):
            scene, number = bop_ids(image) or (None, None)
            # A scene that is named, and is not here, must not pass for another one.
            keys = [
                image.absolute(),
                *([image.stem, number] if scene is None else [(scene, number)]),
            ]
        return next(
            (found[0] for key in keys if len(found := self._places.get(key, [])) == 1), None
        )


class _Spin(Struct):
    axis: bop.Vector
    offset: bop.Vector


class _ModelInfo(Struct):
    symmetries_discrete: list[list[float]] = []
    symmetries_continuous: list[_Spin] = []


class _Visible(Struct):
    visib_fract: float


def open_ground_truth(folder: Path | str, camera: CameraSource | None = None) -> GroundTruth:
    """`camera` serves a BOP dataset that has no camera file."""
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


def _from_dataset(data: reader.Dataset) -> GroundTruth:
    frames, symmetries = [], {name: Symmetry.of(c) for name, c in data.categories.items()}
    for scene in data.scenes():
        things: dict[int, ObjectModel] = {}
        for sample in data.samples(scene):
            objects = []
            for i in sample.instances:
                if i.obj_id not in things:
                    name = i.category.name
                    things[i.obj_id] = ObjectModel(
                        i.obj_id, name, None, 1, i.category, i.offsets, symmetries[name], i.ripeness
                    )
                objects.append(
                    GroundTruthInstance(things[i.obj_id], i.T_camera_fruit, i.info.visib_fract)
                )
            name, lens = f"{scene:06d}/{sample.image:06d}", Lens(sample.camera)
            shot = FrameFiles(name, sample.photo_path, lens, sample.depth_path, sample.depth_scale)
            frames.append(GroundTruthFrame(shot, (scene, sample.image), objects))
    return GroundTruth(frames, [], data.manifest.categories)


def _from_bop(scenes: list[Path], lens: Lens | None) -> GroundTruth:
    above = scenes[0].absolute().parents
    root = above[min(1, len(above) - 1)]
    ours = annotations.Annotations(root) if (root / annotations.MARKER).exists() else None
    models = root / ("models_eval" if (root / "models_eval").is_dir() else "models")
    has_info = (models / "models_info.json").exists()
    info = read_document(models / "models_info.json", dict[int, _ModelInfo]) if has_info else {}
    things: dict[int, ObjectModel] = {}

    def thing(number: int) -> ObjectModel:
        if number not in things:
            path = models / f"obj_{number:06d}.ply"
            category = ours.category_of(number) if ours else None
            with reading(models / "models_info.json"):
                symmetry = _symmetry(info.get(number, _ModelInfo()))
            kind = category.name if category else path.stem
            things[number] = ObjectModel(
                number, kind, path if path.exists() else None, 1e-3, category, None, symmetry
            )
        return things[number]

    frames = []
    for scene in scenes:
        poses = read_document(scene / "scene_gt.json", dict[int, list[bop.PoseEntry]])
        file = scene / "scene_gt_info.json"
        infos = read_document(file, dict[int, list[_Visible]]) if file.exists() else {}
        for image, shot in bop_frames(scene, sorted(poses), lens).items():
            shown = [entry.visib_fract for entry in infos.get(image, [])] + [None] * len(
                poses[image]
            )
            objects = [
                GroundTruthInstance(thing(p.obj_id), p.matrix(), v)
                for p, v in zip(poses[image], shown, strict=False)
            ]
            original = Path(ours.frames[image].photo) if ours else None
            number = int(scene.name) if scene.name.isdecimal() else 0
            frames.append(GroundTruthFrame(shot, (number, image), objects, original))
    return GroundTruth(
        frames, [] if has_info else ["There is no models_info.json, so no symmetry is known."]
    )


def _symmetry(info: _ModelInfo) -> Symmetry:
    discrete = np.reshape(info.symmetries_discrete, (-1, 4, 4))
    discrete[:, :3, 3] /= 1000
    spins = [(np.array(s.axis), np.array(s.offset) / 1000) for s in info.symmetries_continuous]
    return Symmetry(np.concatenate([np.eye(4)[None], discrete]), *(spins[0] if spins else ()))


def _from_ycb(metas: list[Path]) -> GroundTruth:
    above = metas[0].absolute().parents[:3]
    root = next((place for place in above if (place / "models").is_dir()), above[-1])
    lists = [p for p in (root / "classes.txt", root / "image_sets/classes.txt") if p.exists()]
    names = []
    for path in lists[:1]:
        with reading(path):
            names = path.read_text(encoding="utf-8-sig").split()
    things: dict[int, ObjectModel] = {}
    frames: list[GroundTruthFrame] = []
    for meta in metas:
        camera, depth_scale, poses = read_ycb_meta(meta)
        for number in {number for number, _ in poses} - set(things):
            name = names[number - 1] if 0 < number <= len(names) else f"obj_{number:06d}"
            files = (root / "models" / name / f"textured{kind}.obj" for kind in ("_simple", ""))
            things[number] = ObjectModel(number, name, next(filter(Path.exists, files), None))
        scene, image = bop_ids(meta) or (0, len(frames))
        objects = [GroundTruthInstance(things[number], T) for number, T in poses]
        frames.append(
            GroundTruthFrame(ycb_frame(meta, camera, depth_scale), (scene or 0, image), objects)
        )
    return GroundTruth(frames, [])
