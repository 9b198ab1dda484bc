"""A folder of annotations: work in progress in `annotations.json`, and its export as BOP."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np
from msgspec import Struct

from ...core.alignment.alignment import Alignment
from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.camera import Camera
from ...core.geometry.lens import Lens
from ...core.geometry.mesh import Mesh
from ...core.shape.category import Category
from ...core.synthesis.labels import label_scans
from .. import bop
from ..categories import load_category, same_category, save_category
from ..dataset.store import stage_scene
from ..files import FORMAT_VERSION, claim_folder, json_bytes, read_document, write_file
from ..imaging.frame_files import FrameFiles, bop_frames
from ..json_arrays import Pose, Vector
from ..meshes import ply_bytes, read_mesh

MARKER = "annotations.json"

# The export is a BOP test split with one scene.
_SCENE_ID = 1
_SCENE = f"test/{_SCENE_ID:06d}"
# A scan with more faces is decimated on a grid with this many cells along its longest side.
_MAX_FACES = 100_000
_DECIMATION_CELLS = 200


class ScanEntry(Struct):
    """A scan that can be placed in frames. The scan at index k is BOP's object k + 1.

    `category` indexes the annotations' categories. The scan's model is in the frame of
    `category.instance(offsets, scale)`.
    """

    name: str
    category: int
    scale: Vector
    offsets_mm: list[Vector]


class FrameEntry(Struct):
    """A frame's files and its annotation. The frame at index k is BOP's image k.

    `poses` holds `T_camera_model` in metres, by object number. `depth_scale` is in millimetres
    per unit.
    """

    name: str
    photo: str
    depth: str | None
    depth_scale: float | None
    camera: Camera
    distortion: tuple[float, ...]
    done: bool = False
    poses: dict[int, Pose] = {}


class AnnotationsRecord(Struct):
    """What `annotations.json` holds. `categories` are names."""

    format_version: int
    categories: list[str]
    scans: list[ScanEntry]
    frames: list[FrameEntry]


class Annotations:
    """The poses of scans in real frames, kept in a folder. Each change is saved at once.

    A frame is known by its `index`, from 0, and a scan by its object `number`, from 1.
    """

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        if not (self.folder / MARKER).exists():
            raise PlantPoseError(f"{folder} holds no annotations: it has no {MARKER}.")
        self._record = read_document(self.folder / MARKER, AnnotationsRecord)
        self.scans = self._record.scans
        self.frames = self._record.frames
        self.categories = [
            load_category(self._category_folder(index))
            for index in range(len(self._record.categories))
        ]

    @classmethod
    def create(cls, folder: Path, frames: list[FrameFiles]) -> "Annotations":
        """Start to annotate these frames, in a new folder."""
        entries = [_frame_entry(files) for files in frames]
        # Frames that cannot be read should fail before the folder is made.
        frames[0].open()
        claim_folder(folder)
        record = AnnotationsRecord(FORMAT_VERSION, categories=[], scans=[], frames=entries)
        write_file(folder / MARKER, json_bytes(record, indent=0))
        return cls(folder)

    def frame_files(self, index: int) -> FrameFiles:
        """A frame's original files or, if they have gone, their exported copies."""
        frame = self.frames[index]
        if not Path(frame.photo).is_file():
            exported = bop_frames(self.folder / _SCENE, [index], None)[index]
            if exported.photo:
                return exported
        return FrameFiles(
            name=frame.name,
            photo=Path(frame.photo),
            lens=Lens(frame.camera, frame.distortion),
            depth=Path(frame.depth) if frame.depth else None,
            depth_scale=frame.depth_scale,
        )

    def index_of(self, photo: Path) -> int | None:
        """The frame of which this file is the original photo or the exported copy, if any."""
        photo = photo.resolve()
        for index in range(len(self.frames)):
            if photo in self._photo_paths(index):
                return index
        return None

    def add_scan(self, name: str, scan: Mesh, alignment: Alignment) -> int:
        """Add an aligned scan, and return its number. A point cloud's fitted mesh stands in."""
        if alignment.verdict == "poor":
            raise PlantPoseError(alignment.summary()).about(name)
        if not alignment.size_is_known:
            raise PlantPoseError(
                f"The size of {name} is unknown.",
                parameters=["units", "length_mm"],
            )
        return self.add_model(
            name,
            alignment.in_fruit_frame(scan) if len(scan.faces) else alignment.shape(),
            category=alignment.category,
            scale=alignment.scale,
            offsets=alignment.offsets,
        )

    def add_model(
        self, name: str, model: Mesh, *, category: Category, scale: Array, offsets: Array
    ) -> int:
        """Add a mesh in the fruit's frame and in metres as a scan, and return its number.

        `scale` (3,) and `offsets` (K, 3), in metres, are the category's fit to it.
        """
        category_index = self._add_category(category.without_materials())
        if len(model.faces) > _MAX_FACES:
            model = model.decimated(_DECIMATION_CELLS)
        number = len(self.scans) + 1
        write_file(self.folder / bop.model_name(number), ply_bytes(model.scaled(1000)))
        entry = ScanEntry(
            name=name,
            category=category_index,
            scale=scale.tolist(),
            offsets_mm=(offsets * 1000).tolist(),
        )
        self.scans.append(entry)
        self._save()
        return number

    def category_of(self, number: int) -> Category:
        """The category that a scan was aligned to."""
        return self.categories[self.scans[number - 1].category]

    def model(self, number: int) -> Mesh:
        """A scan's mesh in the fruit's frame, in metres."""
        return read_mesh(self.folder / bop.model_name(number)).scaled(1e-3)

    def poses(self, index: int) -> dict[int, Array]:
        """The poses `T_camera_model` (4, 4) in a frame, by object number."""
        return {number: np.array(T) for number, T in self.frames[index].poses.items()}

    def update(self, index: int, poses: dict[int, Array], done: bool | None = None) -> None:
        """Replace a frame's poses and, unless `done` is None, mark it as done or not."""
        frame = self.frames[index]
        frame.poses = {number: T.tolist() for number, T in poses.items()}
        if done is not None:
            frame.done = done
        self._save()

    def export(self, on_progress: Callable[[int, int], None] | None = None) -> int:
        """Write the frames that are done as a BOP test split, and return how many they are.

        After each frame, `on_progress` gets how many are written and how many there are.
        """
        indices = [index for index, frame in enumerate(self.frames) if frame.done]
        if not indices:
            raise PlantPoseError("No frame is marked as done yet.")
        self._check_no_photo_is_lost()
        models = {number: self.model(number) for number in range(1, len(self.scans) + 1)}
        scene = bop.SceneFiles(_SCENE, lossless=True)
        targets = []
        # The last export stays until this one is whole, since its photos may be the source.
        with tempfile.TemporaryDirectory(prefix=".", dir=self.folder) as staging:
            for count, index in enumerate(indices, start=1):
                photo = self.frame_files(index).open()
                labels = label_scans(models, self.poses(index), photo.camera, photo.depth)
                scene.add_image(index, photo.camera, photo.pixels, photo.depth, labels)
                stage_scene(Path(staging), scene.take())
                targets += [_bop_target(index, label.fruit) for label in labels]
                if on_progress:
                    on_progress(count, len(indices))
            stage_scene(Path(staging), scene.finish())
            self._replace_scene(Path(staging, _SCENE))

        models_info = {
            number: bop.model_info(model, self.category_of(number))
            for number, model in models.items()
        }
        write_file(self.folder / "models/models_info.json", json_bytes(models_info))
        write_file(self.folder / "camera.json", json_bytes(asdict(photo.camera)))
        write_file(self.folder / "test_targets_bop19.json", json_bytes(targets))
        return len(indices)

    def _check_no_photo_is_lost(self) -> None:
        for index, frame in enumerate(self.frames):
            original, exported = self._photo_paths(index)
            if not frame.done and exported.exists() and not original.exists():
                raise PlantPoseError(
                    f"{frame.name} is no longer marked as done, so exporting would delete its only "
                    f"copy. Mark it as done, or put {original} back."
                )

    def _replace_scene(self, staged: Path) -> None:
        scene_folder = self.folder / _SCENE
        shutil.rmtree(scene_folder, ignore_errors=True)
        scene_folder.parent.mkdir(exist_ok=True)
        staged.rename(scene_folder)

    def _photo_paths(self, index: int) -> tuple[Path, Path]:
        """The resolved paths of a frame's original photo and of its exported copy."""
        original = Path(self.frames[index].photo).resolve()
        exported = self.folder.resolve() / _SCENE / f"rgb/{index:06d}.png"
        return original, exported

    def _add_category(self, category: Category) -> int:
        """The index of a category, which is saved if it is new."""
        for index, known in enumerate(self.categories):
            if same_category(category, known):
                return index
        index = len(self.categories)
        save_category(category, self._category_folder(index))
        self.categories.append(category)
        self._record.categories.append(category.name)
        return index

    def _category_folder(self, index: int) -> Path:
        return self.folder / "categories" / str(index)

    def _save(self) -> None:
        write_file(self.folder / MARKER, json_bytes(self._record, indent=0))


def _frame_entry(files: FrameFiles) -> FrameEntry:
    if files.lens is None:
        raise PlantPoseError(
            "Annotating needs the file of the camera that took the frames.", parameters=["camera"]
        )
    return FrameEntry(
        name=files.name,
        photo=str(files.photo.absolute()) if files.photo else "",
        depth=str(files.depth.absolute()) if files.depth else None,
        depth_scale=files.depth_scale,
        camera=files.lens.camera,
        distortion=files.lens.distortion,
    )


def _bop_target(image: int, number: int) -> dict[str, int]:
    return {"scene_id": _SCENE_ID, "im_id": image, "obj_id": number, "inst_count": 1}
