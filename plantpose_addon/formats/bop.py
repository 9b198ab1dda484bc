"""BOP's scene files, with our sidecar: their layout, and their bytes for a rendered scene."""

import math
from dataclasses import replace

import numpy as np
from msgspec import Struct

from ..core.arrays import Array
from ..core.geometry.camera import Camera
from ..core.geometry.mesh import Mesh
from ..core.geometry.transforms import from_Rt, invert
from ..core.shape.category import Category
from ..core.synthesis.labels import Label
from ..core.synthesis.scene_spec import SceneSpec, View
from .files import FORMAT_VERSION, json_bytes
from .imaging.images import jpeg_bytes, png_bytes
from .meshes import ply_bytes

SPLIT = "train_pbr"
SIDECAR = "scene_plantpose.json"

_FINEST_DEPTH_MM = 0.1

Vector = tuple[float, float, float]
Matrix = tuple[float, float, float, float, float, float, float, float, float]
Box = tuple[int, int, int, int]


class CameraEntry(Struct, omit_defaults=True):
    cam_K: Matrix
    depth_scale: float
    cam_R_w2c: Matrix | None = None
    cam_t_w2c: Vector | None = None


class PoseEntry(Struct):
    obj_id: int
    cam_R_m2c: Matrix
    cam_t_m2c: Vector

    def matrix(self) -> Array:
        """`T_camera_model`, in metres."""
        return from_Rt(np.reshape(self.cam_R_m2c, (3, 3)), np.divide(self.cam_t_m2c, 1000))


class InfoEntry(Struct):
    bbox_obj: Box
    bbox_visib: Box
    px_count_all: int
    px_count_valid: int
    px_count_visib: int
    visib_fract: float


class FruitEntry(Struct):
    category: str
    offsets_mm: list[Vector]
    ripeness: float | None
    model_info: dict[str, object]


class ImageEntry(Struct):
    width: int
    height: int
    target: int | None


class Sidecar(Struct):
    """`fruit` is by obj_id and `images` by image id. `redrawn` counts failed plans by cause."""

    format_version: int
    layout: str
    redrawn: dict[str, int]
    fruit: dict[int, FruitEntry]
    images: dict[int, ImageEntry]


def model_name(obj_id: int) -> str:
    return f"models/obj_{obj_id:06d}.ply"


def scene_name(scene: int) -> str:
    return f"{SPLIT}/{scene:06d}"


class SceneFiles:
    """Collects one scene's BOP files, by their paths in the dataset. Labels name their objects."""

    def __init__(self, folder: str, lossless: bool = False) -> None:
        self._folder, self._lossless = folder, lossless
        self._cameras: dict[int, CameraEntry] = {}
        self._poses: dict[int, list[PoseEntry]] = {}
        self._infos: dict[int, list[InfoEntry]] = {}
        self._files: dict[str, bytes] = {}

    def add_image(
        self,
        image: int,
        camera: Camera,
        photo: Array,
        depth: Array | None,
        labels: list[Label],
        T_world_camera: Array | None = None,
    ) -> None:
        """`depth` is in metres, with 0 for no reading."""
        suffix, encode = ("png", png_bytes) if self._lossless else ("jpg", jpeg_bytes)
        self.add(f"rgb/{image:06d}.{suffix}", encode(photo))
        # The step grows with the farthest pixel, so that 16 bits never overflow.
        farthest_mm = 0 if depth is None else depth.max() * 1000
        scale = _FINEST_DEPTH_MM * max(1, math.ceil(farthest_mm / _FINEST_DEPTH_MM / 65535))
        if depth is not None:
            self.add(
                f"depth/{image:06d}.png",
                png_bytes(np.rint(depth * (1000 / scale)).astype(np.uint16)),
            )
        for index, label in enumerate(labels):
            for folder, mask in (("mask", label.mask), ("mask_visib", label.visible)):
                self.add(f"{folder}/{image:06d}_{index:06d}.png", png_bytes(mask * np.uint8(255)))
        self._cameras[image] = entry = CameraEntry(tuple(camera.K.ravel().tolist()), scale)
        if T_world_camera is not None:
            entry.cam_R_w2c, entry.cam_t_w2c = _pose(invert(T_world_camera))
        self._poses[image] = [
            PoseEntry(label.fruit, *_pose(label.T_camera_fruit)) for label in labels
        ]
        self._infos[image] = [_info(label, depth) for label in labels]

    def add(self, name: str, content: bytes) -> None:
        self._files[f"{self._folder}/{name}"] = content

    def take(self) -> dict[str, bytes]:
        """The files so far, which are then forgotten."""
        files, self._files = self._files, {}
        return files

    def finish(self) -> dict[str, bytes]:
        self.add("scene_camera.json", json_bytes(self._cameras, 0))
        self.add("scene_gt.json", json_bytes(self._poses, 0))
        self.add("scene_gt_info.json", json_bytes(self._infos, 0))
        return self.take()


class SceneWriter:
    """A rendered scene's files: BOP's, its fruit's models and our sidecar."""

    def __init__(
        self, scene: int, plan: SceneSpec, first_obj_id: int, redrawn: dict[str, int]
    ) -> None:
        self._scene, self._first_obj_id = SceneFiles(scene_name(scene)), first_obj_id
        self._sidecar = Sidecar(FORMAT_VERSION, plan.layout, redrawn, {}, {})
        self._models: dict[str, bytes] = {}
        for obj_id, body in enumerate(plan.fruit, first_obj_id):
            fruit = body.fruit
            assert fruit is not None
            offsets_mm, info = (
                (fruit.offsets * 1000).tolist(),
                model_info(body.mesh, fruit.category),
            )
            self._sidecar.fruit[obj_id] = FruitEntry(
                fruit.category.name, offsets_mm, fruit.ripeness, info
            )
            self._models[model_name(obj_id)] = ply_bytes(body.mesh.scaled(1000))

    def add_image(self, view: View, photo: Array, depth: Array, labels: list[Label]) -> None:
        image = len(self._sidecar.images)
        labels = [replace(label, fruit=self._first_obj_id + label.fruit) for label in labels]
        self._scene.add_image(image, view.camera, photo, depth, labels, view.T_world_camera)
        target = None if view.target is None else self._first_obj_id + view.target
        self._sidecar.images[image] = ImageEntry(view.camera.width, view.camera.height, target)

    def finish(self) -> dict[str, bytes]:
        self._scene.add(SIDECAR, json_bytes(self._sidecar, 0))
        return self._models | self._scene.finish()


def _pose(T: Array) -> tuple[Matrix, Vector]:
    return tuple(T[:3, :3].ravel().tolist()), tuple((T[:3, 3] * 1000).tolist())


def model_info(mesh: Mesh, category: Category) -> dict[str, object]:
    """A mesh's entry in `models_info.json`, which is in millimetres."""
    model = mesh.scaled(1000)
    info: dict[str, object] = {"diameter": model.diameter()}
    for axis, low, size in zip("xyz", model.bounds[0], model.extent, strict=True):
        info |= {f"min_{axis}": low, f"size_{axis}": size}
    if category.traits.symmetry == "axial":
        info["symmetries_continuous"] = [{"axis": category.axis, "offset": [0, 0, 0]}]
    return info


def _info(label: Label, depth: Array | None) -> InfoEntry:
    rows, columns = (np.flatnonzero(label.visible.any(axis=axis)) for axis in (1, 0))
    seen, everything = np.count_nonzero(label.visible), len(label.silhouette)
    valid = 0 if depth is None else np.count_nonzero(depth[label.mask])
    boxes = (_box(*label.silhouette.T), _box(columns, rows)) if seen else ((-1, -1, -1, -1),) * 2
    return InfoEntry(boxes[0], boxes[1], everything, int(valid), int(seen), seen / everything)


def _box(x: Array, y: Array) -> Box:
    """BOP's width is the distance between the outermost pixels, without the +1."""
    return int(x.min()), int(y.min()), int(np.ptp(x)), int(np.ptp(y))
