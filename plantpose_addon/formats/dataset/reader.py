"""Reading a generated dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec import Struct, field

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.camera import Camera
from ...core.geometry.mesh import Mesh
from ...core.shape.category import Category
from ...core.synthesis.dataset_spec import DatasetSpec
from .. import bop
from ..categories import load_category
from ..files import pack, read_document, reading
from ..imaging.images import read_photo, read_values
from ..meshes import read_mesh

MARKER = "plantpose.json"

# The split goes by scene id, so that extending a dataset moves no scene across it.
_VALIDATION_PERIOD = 20
_FIRST_VALIDATION_SCENE = 1


class Manifest(Struct):
    """The contents of `plantpose.json`.

    Attributes:
        spec: The settings that the dataset was generated with.
        categories: The categories' names. Category k lies in `categories/<k>/`.
        photos: The file type of the colour images.
    """

    format_version: int
    spec: DatasetSpec = field(name="job")
    categories: list[str]
    photos: Literal["jpg", "png"] = "jpg"


@dataclass(frozen=True, eq=False)
class Instance:
    """The ground truth of one fruit in one image.

    Attributes:
        index: Its place in the image's list of instances, which names its mask files.
        obj_id: BOP's object id. Each fruit has its own, which is the same in all views of it.
        category: The kind of fruit, with its base mesh.
        T_camera_fruit: The pose (4, 4) in metres. It maps the fruit's frame into the camera's,
            which has OpenCV's axes.
        offsets: The lattice offsets (K, 3) that give its shape, in metres in the fruit's frame.
        ripeness: 0 is unripe, 0.4 ripe and 1 rotten. None for a fruit in the user's materials.
        info: BOP's boxes and pixel counts, and the visible fraction `visib_fract`.
    """

    index: int
    obj_id: int
    category: Category
    T_camera_fruit: Array
    offsets: Array
    ripeness: float | None
    info: bop.InfoEntry

    def __repr__(self) -> str:
        distance = np.linalg.norm(self.T_camera_fruit[:3, 3])
        return (
            f"<Instance {self.category.name}, obj_id {self.obj_id}: {distance:.3f} m away, "
            f"{self.info.visib_fract:.0%} visible>"
        )

    def shape(self) -> Mesh:
        """The deformed mesh, in metres in the fruit's frame. `T_camera_fruit` poses it."""
        return self.category.instance(self.offsets)


@dataclass(frozen=True, eq=False)
class Sample:
    """One image of a dataset with its ground truth. Its pixels are read when they are asked for.

    Attributes:
        folder: The scene's folder.
        scene: BOP's scene id.
        image: BOP's image id within the scene.
        camera: The intrinsics and the image size, in pixels.
        depth_scale: Millimetres per unit of the depth file. `depth()` has applied it.
        target: The obj_id of the fruit that the camera was aimed at, if any.
        instances: Every fruit whose silhouette reaches into the image, even if it is occluded.
        suffix: The file type of the colour image, `jpg` or `png`.
    """

    folder: Path
    scene: int
    image: int
    camera: Camera
    depth_scale: float
    target: int | None
    instances: list[Instance]
    suffix: str = "jpg"

    def __repr__(self) -> str:
        return (
            f"<Sample scene {self.scene}, image {self.image}: "
            f"{self.camera.width}×{self.camera.height}, {len(self.instances)} fruit>"
        )

    @property
    def held_out(self) -> bool:
        """Whether it is in the validation split, which is scenes 1, 21, 41 and so on."""
        return self.scene % _VALIDATION_PERIOD == _FIRST_VALIDATION_SCENE

    @property
    def photo_path(self) -> Path:
        """The file of the colour image."""
        return self.folder / bop.photo_name(self.image, self.suffix)

    @property
    def depth_path(self) -> Path:
        """The file of the depth image, a 16-bit PNG in steps of `depth_scale`."""
        return self.folder / bop.depth_name(self.image)

    def photo(self) -> Array:
        """The colour image, as sRGB bytes (H, W, 3)."""
        return read_photo(self.photo_path)

    def depth(self) -> Array:
        """Z (H, W) in metres along the camera's axis, with 0 for no reading."""
        return read_values(self.depth_path) * (self.depth_scale / 1000)

    def mask(self, instance: Instance, visible: bool = True) -> Array:
        """An instance's boolean mask (H, W). With `visible=False` it is the amodal mask."""
        name = bop.mask_name(self.image, instance.index, visible=visible)
        return read_values(self.folder / name) > 0


class Dataset:
    """A dataset that `generate` or `inpaint` wrote. Iterating gives each `Sample`, scene by scene.

    The files are BOP's, in millimetres. Everything that this class returns is in metres, except
    for the raw `sidecar`.

    Args:
        folder: The folder that holds `plantpose.json`.

    Attributes:
        folder: That folder, as a `Path`.
        manifest: The contents of `plantpose.json`.
        spec: The settings that it was generated with, such as the recipe, camera and seed.
    """

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        if not (self.folder / MARKER).exists():
            raise PlantPoseError(f"{folder} is not a PLANTPose dataset: it has no {MARKER}.")
        self.manifest = read_document(self.folder / MARKER, Manifest)
        self.spec = self.manifest.spec

    def __repr__(self) -> str:
        return f"<Dataset of {', '.join(self.manifest.categories)} in {self.folder}>"

    def __iter__(self) -> Iterator[Sample]:
        for scene in self.scenes():
            yield from self.samples(scene)

    @cached_property
    def categories(self) -> dict[str, Category]:
        """The categories of its fruit, by name."""
        return {
            name: load_category(self.folder / f"categories/{index}")
            for index, name in enumerate(self.manifest.categories)
        }

    @cached_property
    def props(self) -> list[Category]:
        """The recipe's own meshes: its distractors, and then its environment."""
        count = len(self.spec.recipe.prop_files)
        return [load_category(self.folder / f"props/{index}") for index in range(count)]

    def header(self) -> dict[str, bytes]:
        """The files that another machine needs to open the dataset, by their paths in it."""
        paths = [
            self.folder / MARKER,
            *self.folder.glob("categories/*/*"),
            *self.folder.glob("props/*/*"),
        ]
        return pack(self.folder, paths)

    def scenes(self) -> list[int]:
        """The ids of the finished scenes, in order."""
        folders = (self.folder / bop.SPLIT).glob("*")
        return sorted(int(folder.name) for folder in folders if folder.name.isdecimal())

    def sidecar(self, scene: int) -> bop.Sidecar:
        """A scene's `scene_plantpose.json`: its layout, and its fruit's offsets in millimetres."""
        return read_document(self.folder / bop.scene_name(scene) / bop.SIDECAR, bop.Sidecar)

    def model(self, obj_id: int) -> Mesh:
        """A fruit's mesh as `models/` stores it, in metres in the fruit's frame."""
        return read_mesh(self.folder / bop.model_name(obj_id)).scaled(1e-3)

    def samples(self, scene: int) -> list[Sample]:
        """The images of one scene, in order."""
        folder = self.folder / bop.scene_name(scene)
        sidecar = self.sidecar(scene)
        cameras = read_document(folder / "scene_camera.json", dict[int, bop.CameraEntry])
        poses = read_document(folder / "scene_gt.json", dict[int, list[bop.PoseEntry]])
        infos = read_document(folder / "scene_gt_info.json", dict[int, list[bop.InfoEntry]])

        samples = []
        with reading(f"the labels in {folder}, which disagree on an entry", KeyError):
            # All views of a fruit share one array.
            offsets = {
                obj_id: np.array(fruit.offsets_mm) / 1000 for obj_id, fruit in sidecar.fruit.items()
            }
            for image, entry in sidecar.images.items():
                instances = self._instances(poses[image], infos[image], sidecar, offsets)
                K = np.reshape(cameras[image].cam_K, (3, 3))
                sample = Sample(
                    folder=folder,
                    scene=scene,
                    image=image,
                    camera=Camera.from_matrix(K, entry.width, entry.height),
                    depth_scale=cameras[image].depth_scale,
                    target=entry.target,
                    instances=instances,
                    suffix=self.manifest.photos,
                )
                samples.append(sample)
        return samples

    def _instances(
        self,
        poses: list[bop.PoseEntry],
        infos: list[bop.InfoEntry],
        sidecar: bop.Sidecar,
        offsets: dict[int, Array],
    ) -> list[Instance]:
        instances = []
        for index, (pose, info) in enumerate(zip(poses, infos, strict=True)):
            fruit = sidecar.fruit[pose.obj_id]
            category = self.categories[fruit.category]
            instance = Instance(
                index=index,
                obj_id=pose.obj_id,
                category=category,
                T_camera_fruit=pose.matrix(),
                offsets=offsets[pose.obj_id].reshape(category.space.lattice.count, 3),
                ripeness=fruit.ripeness,
                info=info,
            )
            instances.append(instance)
        return instances
