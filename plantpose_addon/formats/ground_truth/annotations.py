"""A folder of annotations: work in progress in `annotations.json`, and its export as BOP."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np
from msgspec import Struct

from ...core.alignment.aligner import Alignment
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
from ..meshes import ply_bytes, read_mesh
from ..results.predictions import Pose

MARKER = "annotations.json"
SCENE = "test/000001"
MAX_FACES = 100_000


class ScanEntry(Struct):
    """Scan k is object k + 1. Its model is in the frame of `category.instance(offsets, scale)`."""

    name: str
    category: int
    scale: bop.Vector
    offsets_mm: list[bop.Vector]


class FrameEntry(Struct):
    """Frame k is image k. `poses` are `T_camera_model` in metres, by object."""

    name: str
    photo: str
    depth: str | None
    depth_scale: float | None
    camera: Camera
    distortion: tuple[float, ...]
    done: bool = False
    poses: dict[int, Pose] = {}


class Document(Struct):
    format_version: int
    categories: list[str]
    scans: list[ScanEntry]
    frames: list[FrameEntry]


class Annotations:
    """Each change is saved at once."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        if not (self.folder / MARKER).exists():
            raise PlantPoseError(f"{folder} holds no annotations: it has no {MARKER}.")
        self._document = read_document(self.folder / MARKER, Document)
        self.scans, self.frames = self._document.scans, self._document.frames
        count = len(self._document.categories)
        self.categories = [load_category(self.folder / f"categories/{k}") for k in range(count)]

    @classmethod
    def create(cls, folder: Path, shots: list[FrameFiles]) -> "Annotations":
        frames = []
        for shot in shots:
            if shot.lens is None:
                raise PlantPoseError(
                    "Annotating needs the camera that took the frames: give its file."
                )
            photo, depth = (
                str(path.absolute()) if path else None for path in (shot.photo, shot.depth)
            )
            frames.append(
                FrameEntry(
                    shot.name,
                    photo or "",
                    depth,
                    shot.depth_scale,
                    shot.lens.camera,
                    shot.lens.distortion,
                )
            )
        shots[0].open()
        claim_folder(folder)
        write_file(folder / MARKER, json_bytes(Document(FORMAT_VERSION, [], [], frames), 0))
        return cls(folder)

    def shot(self, index: int) -> FrameFiles:
        """If the original files have gone, their exported copies stand in."""
        frame = self.frames[index]
        if not Path(frame.photo).is_file():
            copy = bop_frames(self.folder / SCENE, [index], None)[index]
            if copy.photo:
                return copy
        depth = Path(frame.depth) if frame.depth else None
        lens = Lens(frame.camera, frame.distortion)
        return FrameFiles(frame.name, Path(frame.photo), lens, depth, frame.depth_scale)

    def photos_of(self, index: int) -> tuple[Path, Path]:
        """A frame's original photo, and its exported copy."""
        return Path(
            self.frames[index].photo
        ).resolve(), self.folder.resolve() / SCENE / f"rgb/{index:06d}.png"

    def add_scan(self, name: str, scan: Mesh, alignment: Alignment) -> int:
        """Returns its object number. A point cloud is stood in for by its fitted mesh."""
        if alignment.verdict == "poor":
            raise PlantPoseError(f"{name}: {alignment.summary()}")
        if not alignment.size_is_known:
            raise PlantPoseError(f"The size of {name} is unknown. Give its units or its length.")
        category = alignment.category.without_materials()
        known = [same_category(category, other) for other in self.categories]
        if not any(known):
            save_category(category, self.folder / f"categories/{len(known)}")
            self.categories.append(category)
            self._document.categories.append(category.name)
        model = alignment.in_fruit_frame(scan) if len(scan.faces) else alignment.shape()
        model = model.decimated(200) if len(model.faces) > MAX_FACES else model
        number = len(self.scans) + 1
        write_file(self.folder / bop.model_name(number), ply_bytes(model.scaled(1000)))
        labels = alignment.scale.tolist(), (alignment.offsets * 1000).tolist()
        self.scans.append(ScanEntry(name, [*known, True].index(True), *labels))
        self._save()
        return number

    def category_of(self, number: int) -> Category:
        return self.categories[self.scans[number - 1].category]

    def model(self, number: int) -> Mesh:
        return read_mesh(self.folder / bop.model_name(number)).scaled(1e-3)

    def poses(self, index: int) -> dict[int, Array]:
        return {number: np.array(T) for number, T in self.frames[index].poses.items()}

    def update(self, index: int, poses: dict[int, Array], done: bool | None = None) -> None:
        frame = self.frames[index]
        frame.poses = {number: T.tolist() for number, T in poses.items()}
        frame.done = frame.done if done is None else done
        self._save()

    def export(self, tick: Callable[[int, int], None] = lambda done, total: None) -> int:
        """Write the frames that are done as a BOP test split, and return how many they are."""
        done = [index for index, frame in enumerate(self.frames) if frame.done]
        if not done:
            raise PlantPoseError("No frame is marked as done yet.")
        for index, frame in enumerate(self.frames):
            original, copy = self.photos_of(index)
            if not frame.done and copy.exists() and not original.exists():
                raise PlantPoseError(
                    f"{frame.name} is no longer marked as done, so exporting would delete its only "
                    f"copy. Mark it as done, or put {original} back."
                )
        models = {number: self.model(number) for number in range(1, len(self.scans) + 1)}
        scene, targets = bop.SceneFiles(SCENE, lossless=True), []
        with tempfile.TemporaryDirectory(prefix=".", dir=self.folder) as staging:
            for count, index in enumerate(done, 1):
                photo, poses = self.shot(index).open(), self.poses(index)
                labels = label_scans(models, poses, photo.camera, photo.depth)
                scene.add_image(index, photo.camera, photo.pixels, photo.depth, labels)
                stage_scene(Path(staging), scene.take())
                targets += [
                    {"scene_id": 1, "im_id": index, "obj_id": label.fruit, "inst_count": 1}
                    for label in labels
                ]
                tick(count, len(done))
            stage_scene(Path(staging), scene.finish())
            shutil.rmtree(self.folder / SCENE, ignore_errors=True)
            (self.folder / SCENE).parent.mkdir(exist_ok=True)
            Path(staging, SCENE).rename(self.folder / SCENE)
        info = {n: bop.model_info(model, self.category_of(n)) for n, model in models.items()}
        write_file(self.folder / "models/models_info.json", json_bytes(info))
        write_file(self.folder / "camera.json", json_bytes(asdict(photo.camera)))
        write_file(self.folder / "test_targets_bop19.json", json_bytes(targets))
        return len(done)

    def _save(self) -> None:
        write_file(self.folder / MARKER, json_bytes(self._document, 0))
