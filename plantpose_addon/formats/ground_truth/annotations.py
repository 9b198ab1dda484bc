"""A folder of annotations: work in progress in `annotations.json`, and its export as BOP."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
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
from ...core.texture.vertex_colours import PhotoColours
from .. import bop
from ..categories import load_category, same_category, save_category
from ..dataset.store import stage_scene
from ..files import FORMAT_VERSION, exclusive, file_sha256, json_bytes, read_document, write_file
from ..folders import Marker, check_folder, claim_folder
from ..imaging.frame_files import FrameFiles, bop_frames
from ..json_arrays import Pose, Vector
from ..meshes import is_coloured, ply_bytes, read_mesh
from ..moved_files import find_file, home_of, is_there, places
from ..staging import staged
from ..stored_paths import encode_name, store_path
from .photo_identity import look_alike, pixels_sha256

MARKER = "annotations.json"

# The export is a BOP test split with one scene.
_SCENE_ID = 1
_SCENE = bop.scene_name(_SCENE_ID, bop.TEST_SPLIT)
_DATASET_FILES = (f"{bop.MODELS}/{bop.MODELS_INFO}", "camera.json", bop.TARGETS)
_EXPORTED_IMAGE = re.compile(r"(?:rgb|depth|mask|mask_visib)/\d{6}(?:_\d{6})?\.png")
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
    per unit. `photo` and `depth` are stored paths. The hashes of the photo's file and of its pixels
    are taken when the frame is first annotated. `lens` is the whole camera, of which 0.3.0 stored
    only `camera` and `distortion`.
    """

    name: str
    photo: str
    depth: str | None
    depth_scale: float | None
    camera: Camera
    distortion: tuple[float, ...]
    done: bool = False
    poses: dict[int, Pose] = {}
    sha256: str | None = None
    pixels_sha256: str | None = None
    lens: Lens | None = None


class AnnotationsRecord(Struct):
    """What `annotations.json` holds. `categories` are names, and `home` is from `home_of`."""

    format_version: int
    categories: list[str]
    scans: list[ScanEntry]
    frames: list[FrameEntry]
    home: str | None = None


_OWN = Marker(MARKER, AnnotationsRecord)


def is_started(folder: Path) -> bool:
    """Whether annotating goes on in a folder or can start there. Any other folder is refused."""
    return check_folder(folder, _OWN, parameter="folder") is not None


class Annotations:
    """The poses of scans in real frames, kept in a folder. Each change is saved at once.

    A frame is known by its `index`, from 0, and a scan by its object `number`, from 1.
    """

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        if not is_there(self.folder / MARKER):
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
        check_folder(folder, parameter="folder")
        entries = [_frame_entry(files, folder) for files in frames]
        # Frames that cannot be read should fail before the folder is made.
        frames[0].open()
        claim_folder(folder, parameter="folder")
        record = AnnotationsRecord(
            FORMAT_VERSION, categories=[], scans=[], frames=entries, home=home_of(folder)
        )
        write_file(folder / MARKER, json_bytes(record, indent=0))
        return cls(folder)

    def frame_files(self, index: int) -> FrameFiles:
        """A frame's original files or, if they have gone, their exported copies."""
        original = self._original_files(index)
        if original is not None and (original.depth is None or is_there(original.depth)):
            return original
        if self._exported_photo(index).exists():
            return bop_frames(self.folder / _SCENE, [index], None)[index]
        if original is not None:
            return original

        frame = self.frames[index]
        if not frame.photo:
            raise PlantPoseError(f"The frame {frame.name} has no photo.")
        path = find_file(frame.photo, self.folder, self._record.home)
        fault = "is not the photo that was annotated" if is_there(path) else "is missing"
        raise PlantPoseError(
            f"{path} {fault}. Put the original frames where they lay relative to {self.folder}."
        )

    def original_of(self, index: int) -> tuple[Path, str | None]:
        """Where a frame's original photo is or was, and the hash of that file if it is known."""
        if not 0 <= index < len(self.frames):
            raise PlantPoseError(f"{self.folder / MARKER} has no frame {index}, as its export has.")
        frame = self.frames[index]
        return find_file(frame.photo, self.folder, self._record.home), frame.sha256

    def index_of(self, photo: Path) -> int | None:
        """The frame of which this file is the original photo or a copy, if any."""
        photo = photo.resolve()
        for index in range(len(self.frames)):
            original, _ = self.original_of(index)
            if photo in (original.resolve(), self._exported_photo(index).resolve()):
                return index
        if not is_there(photo):
            return None
        sha256 = file_sha256(photo)
        copies = [index for index, frame in enumerate(self.frames) if frame.sha256 == sha256]
        return copies[0] if len(copies) == 1 else None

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
        if frame.sha256 is None and poses:
            # The poses are saved even if the photo cannot be read just now.
            with suppress(PlantPoseError):
                self._take_hashes(index)
        self._save()

    def export(self, on_progress: Callable[[int, int], None] | None = None) -> int:
        """Write the frames that are done as a BOP test split, and return how many they are.

        After each frame, `on_progress` gets how many are written and how many there are.
        """
        indices = [index for index, frame in enumerate(self.frames) if frame.done]
        if not indices:
            raise PlantPoseError("No frame is marked as done yet.")
        self._check_nothing_is_lost()
        with exclusive(self.folder):
            # The last export stays until this one is whole, since its photos may be the source.
            with staged(self.folder) as staging:
                self._write_export(staging, indices, on_progress)
                stale = _exported_images(self.folder) - _exported_images(staging)
            for name in stale:
                (self.folder / _SCENE / name).unlink()
        return len(indices)

    def _write_export(
        self, root: Path, indices: list[int], on_progress: Callable[[int, int], None] | None
    ) -> None:
        models = {number: self.model(number) for number in range(1, len(self.scans) + 1)}
        colouring = {
            number: PhotoColours(model)
            for number, model in models.items()
            if not is_coloured(self.folder / bop.model_name(number))
        }
        scene = bop.SceneFiles(_SCENE, lossless=True)
        targets = []
        seen: set[int] = set()
        for count, index in enumerate(indices, start=1):
            photo = self.frame_files(index).open()
            labels = label_scans(models, self.poses(index), photo.camera, photo.depth)
            scene.add_image(index, photo.camera, photo.pixels, photo.depth, labels)
            stage_scene(root, scene.take())
            visible = [(label.fruit, bop.label_visibility(label)) for label in labels]
            targets += bop.targets(_SCENE_ID, index, visible)
            for label in labels:
                if label.fruit in colouring and label.visible.any():
                    colours = colouring[label.fruit]
                    colours.add(photo.pixels, photo.camera, label.T_camera_fruit, label.visible)
                    seen.add(label.fruit)
            if on_progress:
                on_progress(count, len(indices))
        stage_scene(root, scene.finish())
        for number in seen:
            content = ply_bytes(models[number].scaled(1000), colours=colouring[number].colours())
            write_file(root / bop.model_name(number), content)

        models_info = {
            number: bop.model_info(model, self.category_of(number))
            for number, model in models.items()
        }
        documents = (models_info, asdict(photo.camera), targets)
        for name, document in zip(_DATASET_FILES, documents, strict=True):
            write_file(root / name, json_bytes(document))
        self._write_eval_models(root, models, models_info)

    def _write_eval_models(
        self, root: Path, models: dict[int, Mesh], models_info: dict[int, dict[str, object]]
    ) -> None:
        """Add what `models_eval/` lacks. The user may have resampled the models that it has."""
        for number, model in models.items():
            name = bop.model_name(number, bop.EVAL_MODELS)
            if not (self.folder / name).exists():
                write_file(root / name, ply_bytes(model.scaled(1000)))
        info_name = Path(bop.EVAL_MODELS, bop.MODELS_INFO)
        listed: dict[int, dict[str, object]] = {}
        if (self.folder / info_name).exists():
            listed = read_document(self.folder / info_name, dict[int, dict[str, object]])
        if models_info.keys() - listed.keys():
            write_file(root / info_name, json_bytes(models_info | listed))

    def _check_nothing_is_lost(self) -> None:
        """Refuse an export that would replace a user's file, or delete a photo's only copy."""
        if not (self.folder / _SCENE).exists() and (self.folder / "camera.json").exists():
            is_ours = all((self.folder / name).exists() for name in _DATASET_FILES)
            if not is_ours:
                raise PlantPoseError(
                    f"The export would replace {self.folder / 'camera.json'}, which it did not "
                    "write. Move that file first."
                )
        for index, frame in enumerate(self.frames):
            is_dropped = not frame.done and self._exported_photo(index).exists()
            if is_dropped and self._original_files(index) is None:
                original, _ = self.original_of(index)
                raise PlantPoseError(
                    f"{frame.name} is no longer marked as done, so exporting would delete its only "
                    f"copy. Mark it as done, or put {original} back."
                )

    def _original_files(self, index: int) -> FrameFiles | None:
        """A frame's own files, if its photo is found. Another photo of the same name is not it."""
        frame = self.frames[index]
        home = self._record.home
        for route, photo in enumerate(places(frame.photo, self.folder, home)):
            files = FrameFiles(
                name=frame.name,
                photo=photo,
                lens=Lens(frame.camera, frame.distortion) if frame.lens is None else frame.lens,
                depth_scale=frame.depth_scale,
            )
            if is_there(photo) and self._is_original(index, photo, files):
                depth = places(frame.depth, self.folder, home)[route] if frame.depth else None
                return replace(files, depth=depth)
        return None

    def _is_original(self, index: int, photo: Path, files: FrameFiles) -> bool:
        """Whether a file is the frame's photo, as far as the hash or the exported copy can tell."""
        frame = self.frames[index]
        if frame.sha256 == file_sha256(photo):
            return True
        if self._exported_photo(index).exists():
            # The copy is undistorted already, so it needs no lens.
            return look_alike(files, FrameFiles(frame.name, self._exported_photo(index)))
        return frame.sha256 is None or frame.pixels_sha256 == pixels_sha256(photo)

    def _take_hashes(self, index: int) -> None:
        original = self._original_files(index)
        if original is not None and original.photo is not None:
            self.frames[index].pixels_sha256 = pixels_sha256(original.photo)
            self.frames[index].sha256 = file_sha256(original.photo)

    def _exported_photo(self, index: int) -> Path:
        return self.folder / _SCENE / bop.photo_name(index, "png")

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


def _exported_images(root: Path) -> set[str]:
    """The images that an export has written under `root`, by their paths in its scene."""
    scene = root / _SCENE
    names = (path.relative_to(scene).as_posix() for path in scene.glob("*/*.png"))
    return {name for name in names if _EXPORTED_IMAGE.fullmatch(name)}


def _frame_entry(files: FrameFiles, folder: Path) -> FrameEntry:
    if files.lens is None:
        raise PlantPoseError(
            "Annotating needs the file of the camera that took the frames.", parameters=["camera"]
        )
    return FrameEntry(
        name=encode_name(files.name),
        photo=store_path(files.photo, folder) if files.photo else "",
        depth=store_path(files.depth, folder) if files.depth else None,
        depth_scale=files.depth_scale,
        camera=files.lens.camera,
        distortion=files.lens.distortion,
        lens=files.lens,
    )
