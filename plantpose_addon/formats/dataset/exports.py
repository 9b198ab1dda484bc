"""Exporting a dataset's images and labels in the formats of COCO, YOLO and DOPE.

Each writer takes the samples, the names of the categories to export, and the folder to fill.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import yaml

from ...core.arrays import Array
from ...core.geometry.camera import Camera
from ..files import json_bytes, reading, write_unsynced
from ..imaging.images import png_bytes
from .reader import Instance, Sample

# DOPE's cuboid is eight corners and then their centre.
_CUBOID_CENTRE = 8


def write_coco(samples: Iterable[Sample], names: Sequence[str], folder: Path) -> None:
    """Write `images/`, and `annotations.json` with the visible boxes and run-length masks."""
    images = []
    annotations: list[dict[str, object]] = []
    for image_id, sample in enumerate(samples, start=1):
        file_name = f"images/{_stem(sample)}.{sample.suffix}"
        _copy_photo(sample, folder / file_name)
        image = {
            "id": image_id,
            "file_name": file_name,
            "width": sample.camera.width,
            "height": sample.camera.height,
        }
        images.append(image)
        for instance in _visible_instances(sample, names):
            mask = sample.mask(instance)
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": names.index(instance.category.name) + 1,
                "bbox": _visible_box(instance),
                "area": instance.info.px_count_visib,
                "iscrowd": 0,
                "segmentation": {"size": mask.shape, "counts": _run_lengths(mask)},
            }
            annotations.append(annotation)
    categories = [{"id": index, "name": name} for index, name in enumerate(names, start=1)]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    write_unsynced(folder / "annotations.json", json_bytes(document, indent=0))


def write_yolo(samples: Iterable[Sample], names: Sequence[str], folder: Path) -> None:
    """Write `images/`, `labels/` and `data.yaml`, with the dataset's own validation split."""
    splits = set()
    for index, sample in enumerate(samples):
        split = "val" if sample.held_out else "train"
        splits.add(split)
        # The files are numbered, because scenes of several datasets may share an id.
        stem = f"{split}/{index:07d}_{_stem(sample)}"
        _copy_photo(sample, folder / f"images/{stem}.{sample.suffix}")
        lines = [
            _yolo_line(instance, sample.camera, names)
            for instance in _visible_instances(sample, names)
        ]
        write_unsynced(folder / f"labels/{stem}.txt", "".join(lines).encode())
    validation = "images/val" if "val" in splits else "images/train"
    document = {"train": "images/train", "val": validation, "names": dict(enumerate(names))}
    write_unsynced(folder / "data.yaml", yaml.safe_dump(document).encode())


def write_dope(samples: Iterable[Sample], names: Sequence[str], folder: Path) -> None:
    """Write a PNG and a JSON file for each image.

    A fruit's location is the centre of its own bounding box, in metres. An axially symmetric fruit
    is rotated about its axis to face the camera, so that one appearance has one label.
    """
    for sample in samples:
        camera = sample.camera
        objects = [_dope_object(instance, camera) for instance in _visible_instances(sample, names)]
        intrinsics = {"fx": camera.fx, "fy": camera.fy, "cx": camera.cx, "cy": camera.cy}
        camera_data = {"width": camera.width, "height": camera.height, "intrinsics": intrinsics}
        document = {"camera_data": camera_data, "objects": objects}
        write_unsynced(folder / f"{_stem(sample)}.png", png_bytes(sample.photo()))
        write_unsynced(folder / f"{_stem(sample)}.json", json_bytes(document))


WRITERS = {"coco": write_coco, "yolo": write_yolo, "dope": write_dope}


def _yolo_line(instance: Instance, camera: Camera, names: Sequence[str]) -> str:
    """The class index, and then the box's centre and size as fractions of the image's."""
    x, y, width, height = _visible_box(instance)
    fractions = (
        (x + width / 2) / camera.width,
        (y + height / 2) / camera.height,
        width / camera.width,
        height / camera.height,
    )
    numbers = " ".join(f"{fraction:.6f}" for fraction in fractions)
    return f"{names.index(instance.category.name)} {numbers}\n"


def _dope_object(instance: Instance, camera: Camera) -> dict[str, object]:
    from scipy.spatial.transform import Rotation

    T_camera_fruit = instance.pose(facing=True)
    cuboid = instance.keypoints(facing=True)
    return {
        "class": instance.category.name,
        "visibility": instance.info.visib_fract,
        "location": cuboid[_CUBOID_CENTRE],
        "quaternion_xyzw": Rotation.from_matrix(T_camera_fruit[:3, :3]).as_quat(),
        "cuboid_dimensions": instance.shape().extent,
        "projected_cuboid": camera.project(cuboid),
    }


def _stem(sample: Sample) -> str:
    return f"{sample.scene:06d}_{sample.image:06d}"


def _visible_instances(sample: Sample, names: Sequence[str]) -> list[Instance]:
    return [
        instance
        for instance in sample.instances
        if instance.info.px_count_visib and instance.category.name in names
    ]


def _visible_box(instance: Instance) -> tuple[int, int, int, int]:
    """(x, y, width, height) in pixels. Unlike BOP's, this width and height count the last pixel."""
    x, y, width, height = instance.info.bbox_visib
    return x, y, width + 1, height + 1


def _run_lengths(mask: Array) -> list[int]:
    """COCO's uncompressed RLE of a mask (H, W): down the columns, from a run of zeros."""
    flat = mask.ravel(order="F")
    changes = np.flatnonzero(np.diff(flat, prepend=False))
    return np.diff([0, *changes, len(flat)]).tolist()


def _copy_photo(sample: Sample, path: Path) -> None:
    with reading(sample.photo_path):
        content = sample.photo_path.read_bytes()
    write_unsynced(path, content)
