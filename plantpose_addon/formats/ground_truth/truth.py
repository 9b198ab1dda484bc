"""Ground truth of any kind as one: our datasets and annotations, BOP, YCB-Video and PEAR."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec import Struct

from ...core.errors import PlantPoseError
from ...core.geometry.lens import Lens
from ...core.geometry.transforms import transform
from ...core.shape.symmetry import Symmetry
from .. import bop, pear
from ..dataset import reader
from ..files import read_document, reading
from ..imaging.cameras import CameraSource, load_lens
from ..imaging.frame_files import FrameFiles, bop_frames, bop_ids, bop_scenes, ycb_frame, ycb_metas
from ..json_arrays import Vector
from ..own_documents import is_own_document
from ..ycb_video import read_ycb_meta
from . import annotations, bop_targets, plausibility
from .frames import GroundTruthFrame, GroundTruthInstance
from .object_model import ObjectModel
from .plausibility import Source

__all__ = ["GroundTruth", "GroundTruthFrame", "open_ground_truth"]

# In metres. Centimetres that are read as millimetres put most scenes nearer than this.
_DOUBTFUL_DISTANCE = 0.3
_FRAMES_CHECKED_BY_DEPTH = 5


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """Frames with their true objects.

    Attributes:
        notes: What the report should say about them, such as what they lack.
        categories: The names of a generated dataset's categories, in its order.
        targets_file: BOP's list of targets, if it chose the frames.
        doubtful_unit: Its folder and unit, if its objects are so near that the unit may be wrong.
    """

    frames: list[GroundTruthFrame]
    notes: list[str]
    categories: Sequence[str] = ()
    targets_file: Path | None = None
    doubtful_unit: Source | None = None


def open_ground_truth(folder: Path | str, camera: CameraSource | None = None) -> GroundTruth:
    """Read a folder of any supported kind. `camera` serves a BOP dataset with no camera file."""
    folder = Path(folder)
    if (folder / reader.MARKER).exists():
        truth = _from_dataset(reader.Dataset(folder))
    elif pear.is_pear(folder):
        truth = _from_pear(pear.pear_scenes(folder))
    elif scenes := bop_scenes(folder):
        truth = _from_bop(scenes, None if camera is None else load_lens(camera))
    elif metas := ycb_metas(folder):
        truth = _from_ycb(metas)
    elif is_own_document(folder / annotations.MARKER):
        raise PlantPoseError(f"Export the annotations in {folder} first.")
    else:
        raise PlantPoseError(
            f"{folder} holds no ground truth: no dataset, annotations, BOP scenes, "
            "YCB-Video frames, PEAR scenes, or COCO or YOLO labels."
        )
    if not truth.frames:
        raise PlantPoseError(f"{folder} has no frames.")
    return truth


def _checked(frames: list[GroundTruthFrame], source: Source) -> list[GroundTruthFrame]:
    """The frames that a file describes, unless its poses cannot be.

    Renderers also list the objects that are out of view. So a few may lie behind the camera,
    unless they are said to be visible, and they get a visible fraction of 0.
    """
    instances = [item for frame in frames for item in frame.objects if item.visible != 0]
    if not instances:
        return frames
    poses = np.array([item.T_camera_model for item in instances])
    plausibility.check_rotations(poses, source)
    plausibility.check_distances(poses[:, :3, 3], source)

    offsets = np.array([item.model.centre for item in instances])
    centres = np.einsum("nij,nj->ni", poses[:, :3, :3], offsets) + poses[:, :3, 3]
    lengths = np.array([item.model.length for item in instances], float)
    has_mesh = ~np.isnan(lengths)
    if has_mesh.any():
        plausibility.check_clearance(centres[has_mesh], lengths[has_mesh], source)

    behind = {item for item, centre in zip(instances, centres, strict=True) if centre[2] <= 0}
    if 2 * len(behind) >= len(instances) or any(item.visible for item in behind):
        raise source.behind_camera(f"{len(behind):,} of its {len(instances):,} objects")
    for frame in frames:
        frame.objects[:] = [
            replace(item, visible=0.0) if item in behind else item for item in frame.objects
        ]
    return frames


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

    diameter: float | None = None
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
        if is_own_document(root / annotations.MARKER):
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

    @property
    def is_annotations(self) -> bool:
        return self._annotations is not None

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
            frame = GroundTruthFrame(files, (scene_id, image_id), objects)
            if self._annotations is not None:
                original, sha256 = self._annotations.original_of(image_id)
                frame = replace(frame, original=original, original_sha256=sha256)
            frames.append(frame)
        return _checked(frames, Source(scene / "scene_gt.json", "mm"))

    def _model(self, number: int) -> ObjectModel:
        if number not in self._models:
            path = self._models_folder / f"obj_{number:06d}.ply"
            category = None if self._annotations is None else self._annotations.category_of(number)
            info = self._infos.get(number, _BopModelInfo())
            with reading(self._info_file):
                symmetry = info.symmetry()
            diameter = None if info.diameter is None else info.diameter / 1000
            model = ObjectModel(
                number=number,
                kind=path.stem if category is None else category.name,
                path=path if path.exists() else None,
                metres_per_unit=1e-3,
                category=category,
                symmetry=symmetry,
                diameter=diameter,
            )
            if model.length is not None:
                plausibility.check_length(model.length, Source(path, "mm"), diameter)
            self._models[number] = model
        return self._models[number]


def _from_bop(scenes: list[Path], lens: Lens | None) -> GroundTruth:
    # A scene lies in `<root>/<split>/`.
    scenes = [Path(os.path.normpath(scene.absolute())) for scene in scenes]
    split = scenes[0].parent
    dataset = _BopDataset(split.parent)
    frames = [frame for scene in scenes for frame in dataset.frames(scene, lens)]
    notes = []
    if not dataset.has_model_info:
        notes.append("There is no models_info.json, so no symmetry is known.")
    truth = GroundTruth(frames, notes)
    if not dataset.is_annotations and _is_near(frames):
        source = Source(split, "mm")
        if ratios := _depth_ratios(frames):
            plausibility.check_centimetres(ratios, source, witness="its depth images")
        truth = replace(truth, doubtful_unit=source)

    # Our annotations list every scan, and their frames without one still show false detections.
    targets_file = bop_targets.targets_file(split)
    if targets_file.exists() and not dataset.is_annotations:
        return _only_targets(truth, targets_file)
    return truth


def _is_near(frames: list[GroundTruthFrame]) -> bool:
    depths = [item.T_camera_model[2, 3] for frame in frames for item in frame.objects]
    return bool(depths) and bool(np.median(depths) < _DOUBTFUL_DISTANCE)


def _depth_ratios(frames: list[GroundTruthFrame]) -> list[float]:
    """In a few frames, the measured depth at each object's centre over that centre's own."""
    usable = [frame for frame in frames if frame.objects and frame.files.depth and frame.files.lens]
    ratios = []
    for frame in usable[:: max(1, len(usable) // _FRAMES_CHECKED_BY_DEPTH)]:
        photo = frame.files.open()
        for item in frame.objects:
            centre = transform(item.T_camera_model, item.model.centre)
            if photo.depth is None or centre[2] <= 0:
                continue
            x, y = np.rint(photo.camera.project(centre[None])[0]).astype(int)
            if 0 <= x < photo.camera.width and 0 <= y < photo.camera.height and photo.depth[y, x]:
                ratios.append(float(photo.depth[y, x] / centre[2]))
    return ratios


def _only_targets(truth: GroundTruth, path: Path) -> GroundTruth:
    """The frames and objects that BOP's list of targets names."""
    targets = bop_targets.read_targets(path)
    frames = [
        _with_targets(frame, targets[frame.ids]) for frame in truth.frames if frame.ids in targets
    ]
    if not frames:
        note = f"{path.name} lists none of these frames, so all of them are scored."
        return replace(truth, notes=[*truth.notes, note])

    notes = [
        f"As in BOP, only what {path.name} lists is scored: {len(frames):,} of "
        f"{len(truth.frames):,} frames, and in each only as many estimates as it has targets."
    ]
    if absent := len(targets) - len(frames):
        notes.append(f"{absent:,} frames that {path.name} lists are not in this truth.")
    return replace(truth, frames=frames, notes=[*truth.notes, *notes], targets_file=path)


def _with_targets(frame: GroundTruthFrame, counts: dict[int, int]) -> GroundTruthFrame:
    indices = bop_targets.target_indices(
        numbers=[item.model.number for item in frame.objects],
        visible=[1.0 if item.visible is None else item.visible for item in frame.objects],
        counts=counts,
    )
    objects = [
        replace(item, is_target=index in indices) for index, item in enumerate(frame.objects)
    ]
    by_kind = {item.model.kind: counts[item.model.number] for item in objects if item.is_target}
    return replace(frame, objects=objects, target_counts=by_kind)


def _from_pear(scenes: list[pear.PearScene]) -> GroundTruth:
    """Each scene has one scan, which gets the scene's number."""
    frames = []
    for scene in scenes:
        model = ObjectModel(
            number=scene.number,
            kind=scene.category.casefold(),
            path=scene.mesh,
            metres_per_unit=pear.MESH_METRES_PER_UNIT,
        )
        if model.length is not None:
            plausibility.check_length(model.length, Source(scene.mesh, "mm"))
        in_scene = []
        for frame in scene.frames:
            instance = GroundTruthInstance(model, pear.read_matrix(frame.pose, side=4))
            in_scene.append(GroundTruthFrame(frame.files, (scene.number, frame.number), [instance]))
        frames += _checked(in_scene, Source(scene.frames[0].pose.parent, "m"))
    note = (
        "PEAR states no symmetries, and annotates one object in each frame. "
        "Any other that a method finds counts as a false detection."
    )
    return GroundTruth(frames, notes=[note])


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
        frame = GroundTruthFrame(files, (scene_id, image_id), objects)
        frames += _checked([frame], Source(meta, "m"))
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
            model = ObjectModel(number, name, path)
            if model.length is not None:
                plausibility.check_length(model.length, Source(path, "m"))
            return model
    return ObjectModel(number, name)
