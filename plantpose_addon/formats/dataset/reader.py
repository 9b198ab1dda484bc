"""Reading a generated dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec import Struct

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


class Manifest(Struct):
    """Category k lies in `categories/<k>/`, and the recipe's k-th mesh in `props/<k>/`."""

    format_version: int
    job: DatasetSpec
    categories: list[str]
    photos: Literal["jpg", "png"] = "jpg"


@dataclass(frozen=True, eq=False)
class Instance:
    """One fruit in one image. `index` is its place in the image's list, which names its masks."""

    index: int
    obj_id: int
    category: Category
    T_camera_fruit: Array
    offsets: Array
    ripeness: float | None
    info: bop.InfoEntry

    def shape(self) -> Mesh:
        return self.category.instance(self.offsets)


@dataclass(frozen=True, eq=False)
class Sample:
    """One image and its labels. `target` is the obj_id that the camera was aimed at."""

    folder: Path
    scene: int
    image: int
    camera: Camera
    depth_scale: float
    target: int | None
    instances: list[Instance]
    suffix: str = "jpg"

    @property
    def held_out(self) -> bool:
        """Scenes 1, 21, 41 and so on are for validation, so that extending a dataset moves none."""
        return self.scene % 20 == 1

    @property
    def photo_path(self) -> Path:
        return self.folder / f"rgb/{self.image:06d}.{self.suffix}"

    @property
    def depth_path(self) -> Path:
        return self.folder / f"depth/{self.image:06d}.png"

    def photo(self) -> Array:
        return read_photo(self.photo_path)

    def depth(self) -> Array:
        """Z in metres, with 0 for no reading."""
        return read_values(self.depth_path) * (self.depth_scale / 1000)

    def mask(self, instance: Instance, visible: bool = True) -> Array:
        folder = "mask_visib" if visible else "mask"
        return read_values(self.folder / f"{folder}/{self.image:06d}_{instance.index:06d}.png") > 0


class Dataset:
    """Iterating gives every `Sample`, scene by scene."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        if not (self.folder / MARKER).exists():
            raise PlantPoseError(f"{folder} is not a PLANTPose dataset: it has no {MARKER}.")
        self.manifest = read_document(self.folder / MARKER, Manifest)
        self.job = self.manifest.job

    @cached_property
    def categories(self) -> dict[str, Category]:
        names = enumerate(self.manifest.categories)
        return {name: load_category(self.folder / f"categories/{k}") for k, name in names}

    @cached_property
    def props(self) -> list[Category]:
        count = len(self.job.recipe.prop_files)
        return [load_category(self.folder / f"props/{k}") for k in range(count)]

    def header(self) -> dict[str, bytes]:
        """The files that open the dataset, by their paths in it."""
        folders = (self.folder.glob(f"{name}/*/*") for name in ("categories", "props"))
        return pack(self.folder, [self.folder / MARKER, *chain(*folders)])

    def scenes(self) -> list[int]:
        folders = (self.folder / bop.SPLIT).glob("*")
        return sorted(int(folder.name) for folder in folders if folder.name.isdecimal())

    def sidecar(self, scene: int) -> bop.Sidecar:
        return read_document(self.folder / bop.scene_name(scene) / bop.SIDECAR, bop.Sidecar)

    def model(self, obj_id: int) -> Mesh:
        """The exported model, in metres."""
        return read_mesh(self.folder / bop.model_name(obj_id)).scaled(1e-3)

    def samples(self, scene: int) -> list[Sample]:
        folder = self.folder / bop.scene_name(scene)
        sidecar = self.sidecar(scene)
        cameras = read_document(folder / "scene_camera.json", dict[int, bop.CameraEntry])
        poses = read_document(folder / "scene_gt.json", dict[int, list[bop.PoseEntry]])
        infos = read_document(folder / "scene_gt_info.json", dict[int, list[bop.InfoEntry]])
        samples = []
        with reading(f"the labels in {folder}, which disagree on an entry", KeyError):
            offsets = {key: np.array(f.offsets_mm) / 1000 for key, f in sidecar.fruit.items()}
            for image, entry in sidecar.images.items():
                instances = []
                for index, (pose, info) in enumerate(zip(poses[image], infos[image], strict=True)):
                    fruit = sidecar.fruit[pose.obj_id]
                    category = self.categories[fruit.category]
                    T = pose.matrix()
                    shape = offsets[pose.obj_id].reshape(category.space.lattice.count, 3)
                    instances.append(
                        Instance(index, pose.obj_id, category, T, shape, fruit.ripeness, info)
                    )
                K = np.reshape(cameras[image].cam_K, (3, 3))
                camera = Camera.from_matrix(K, entry.width, entry.height)
                scale = cameras[image].depth_scale
                samples.append(
                    Sample(
                        folder,
                        scene,
                        image,
                        camera,
                        scale,
                        entry.target,
                        instances,
                        self.manifest.photos,
                    )
                )
        return samples

    def __iter__(self) -> Iterator[Sample]:
        for scene in self.scenes():
            yield from self.samples(scene)
