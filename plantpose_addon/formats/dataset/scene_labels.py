"""The labels in a scene's JSON files, and a cache of them for reading images in any order."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Raw, Struct, msgpack

from .. import bop
from ..files import read_document, read_text, reading
from ..json_arrays import Vector

# The packed labels that one dataset keeps in one process.
_CACHE_BYTES = 256 * 1024**2


class FruitLabels(Struct, array_like=True):
    """What all views of a fruit share."""

    category: str
    offsets_mm: list[Vector]
    ripeness: float | None


class ImageLabels(Struct, array_like=True):
    """An image's id, and its entry in each of the scene's files."""

    image: int
    entry: bop.ImageEntry
    camera: bop.CameraEntry
    poses: list[bop.PoseEntry]
    infos: list[bop.InfoEntry]


@dataclass(frozen=True)
class SceneLabels:
    """Images of one scene in order, and their fruit by obj_id."""

    fruit: dict[int, FruitLabels]
    images: list[ImageLabels]


class _ImageList(Struct):
    """The part of a sidecar that tells how many images there are. The rest is skipped unparsed."""

    images: dict[int, Raw]


def count_images(folder: Path) -> int:
    """The number of images of the scene in `folder`."""
    path = folder / bop.SIDECAR
    with reading(path):
        return len(msgspec.json.decode(read_text(path), type=_ImageList).images)


def reading_labels(folder: Path) -> AbstractContextManager[None]:
    """Raise an entry that only some of a scene's files have as an error that names the scene."""
    return reading(f"the labels in {folder}, which disagree on an entry", KeyError)


def read_scene_labels(folder: Path) -> SceneLabels:
    """All labels of the scene in `folder`."""
    sidecar = read_document(folder / bop.SIDECAR, bop.Sidecar)
    cameras = read_document(folder / "scene_camera.json", dict[int, bop.CameraEntry])
    poses = read_document(folder / "scene_gt.json", dict[int, list[bop.PoseEntry]])
    infos = read_document(folder / "scene_gt_info.json", dict[int, list[bop.InfoEntry]])
    fruit = {
        obj_id: FruitLabels(entry.category, entry.offsets_mm, entry.ripeness)
        for obj_id, entry in sidecar.fruit.items()
    }
    with reading_labels(folder):
        images = [
            ImageLabels(image, entry, cameras[image], poses[image], infos[image])
            for image, entry in sidecar.images.items()
        ]
    return SceneLabels(fruit, images)


class PackedScene:
    """A scene's labels as MessagePack, which takes a fraction of the memory of Python's objects.

    Each image and each fruit is packed alone, so that one image is quick to unpack.
    """

    def __init__(self, labels: SceneLabels) -> None:
        self.fruit = {obj_id: msgpack.encode(fruit) for obj_id, fruit in labels.fruit.items()}
        self.images = [msgpack.encode(image) for image in labels.images]
        self.byte_count = sum(map(len, [*self.fruit.values(), *self.images]))

    def unpack(self, place: int) -> SceneLabels:
        """The labels of the image at this place in the scene, and of the fruit in it."""
        image = msgpack.decode(self.images[place], type=ImageLabels)
        shown = self.fruit.keys() & {pose.obj_id for pose in image.poses}
        fruit = {obj_id: msgpack.decode(self.fruit[obj_id], type=FruitLabels) for obj_id in shown}
        return SceneLabels(fruit, [image])


class SceneCache:
    """The scenes that were read last, within a bound on their memory. A pickled copy is empty."""

    def __init__(self) -> None:
        self._scenes: dict[str, PackedScene] = {}
        self._byte_count = 0

    def __reduce__(self) -> tuple[type["SceneCache"], tuple[()]]:
        return SceneCache, ()

    def scene(self, folder: Path) -> PackedScene:
        """The labels of the scene in `folder`, whose files are read only if it is not cached."""
        packed = self._scenes.get(folder.name)
        if packed is None:
            packed = PackedScene(read_scene_labels(folder))
            while self._scenes and self._byte_count + packed.byte_count > _CACHE_BYTES:
                oldest = next(iter(self._scenes))
                self._byte_count -= self._scenes.pop(oldest).byte_count
            self._scenes[folder.name] = packed
            self._byte_count += packed.byte_count
        return packed
