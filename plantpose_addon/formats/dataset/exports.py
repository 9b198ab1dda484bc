"""A dataset's labels as COCO, YOLO and DOPE want them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ...core.arrays import Array
from ...core.estimation import dope
from ...core.geometry.transforms import transform
from ..files import json_bytes, reading
from ..imaging.images import png_bytes
from .reader import Instance, Sample


def write_coco(samples: Iterable[Sample], names: Sequence[str], folder: Path) -> None:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, sample in enumerate(samples, 1):
        name = f"images/{_stem(sample)}.{sample.suffix}"
        _copy_photo(sample, folder / name)
        size = {"width": sample.camera.width, "height": sample.camera.height}
        images.append({"id": image_id, "file_name": name} | size)
        for instance in _visible(sample, names):
            mask = sample.mask(instance)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": names.index(instance.category.name) + 1,
                    "bbox": _box(instance),
                    "area": instance.info.px_count_visib,
                    "iscrowd": 0,
                    "segmentation": {"size": mask.shape, "counts": _run_lengths(mask)},
                }
            )
    categories = [{"id": index, "name": name} for index, name in enumerate(names, 1)]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    _write(folder / "annotations.json", json_bytes(document, 0))


def write_yolo(samples: Iterable[Sample], names: Sequence[str], folder: Path) -> None:
    splits = set()
    for index, sample in enumerate(samples):
        split = "val" if sample.held_out else "train"
        splits.add(split)
        # Numbered, because scenes of several datasets may share an id.
        stem = f"{split}/{index:07d}_{_stem(sample)}"
        _copy_photo(sample, folder / f"images/{stem}.{sample.suffix}")
        size = np.array([sample.camera.width, sample.camera.height] * 2)
        lines = []
        for instance in _visible(sample, names):
            x, y, width, height = _box(instance)
            numbers = np.array([x + width / 2, y + height / 2, width, height]) / size
            lines.append(
                f"{names.index(instance.category.name)} {' '.join(f'{n:.6f}' for n in numbers)}\n"
            )
        _write(folder / f"labels/{stem}.txt", "".join(lines).encode())
    validation = "images/val" if "val" in splits else "images/train"
    data = {"train": "images/train", "val": validation, "names": dict(enumerate(names))}
    _write(folder / "data.yaml", yaml.safe_dump(data).encode())


def write_dope(samples: Iterable[Sample], names: Sequence[str], folder: Path) -> None:
    """Locations are in metres, of the centre of each fruit's own box."""
    from scipy.spatial.transform import Rotation

    for sample in samples:
        camera, objects = sample.camera, []
        for instance in _visible(sample, names):
            shape, T = instance.shape(), instance.T_camera_fruit
            cuboid = transform(T, dope.cuboid(shape))
            objects.append(
                {
                    "class": instance.category.name,
                    "visibility": instance.info.visib_fract,
                    "location": cuboid[8],
                    "quaternion_xyzw": Rotation.from_matrix(T[:3, :3]).as_quat(),
                    "cuboid_dimensions": shape.extent,
                    "projected_cuboid": camera.project(cuboid),
                }
            )
        intrinsics = {"fx": camera.fx, "fy": camera.fy, "cx": camera.cx, "cy": camera.cy}
        data = {"width": camera.width, "height": camera.height, "intrinsics": intrinsics}
        _write(folder / f"{_stem(sample)}.png", png_bytes(sample.photo()))
        _write(
            folder / f"{_stem(sample)}.json", json_bytes({"camera_data": data, "objects": objects})
        )


WRITERS = {"coco": write_coco, "yolo": write_yolo, "dope": write_dope}


def _stem(sample: Sample) -> str:
    return f"{sample.scene:06d}_{sample.image:06d}"


def _visible(sample: Sample, names: Sequence[str]) -> list[Instance]:
    return [i for i in sample.instances if i.info.px_count_visib and i.category.name in names]


def _box(instance: Instance) -> tuple[int, int, int, int]:
    """Unlike BOP's, these boxes count the last pixel."""
    x, y, width, height = instance.info.bbox_visib
    return x, y, width + 1, height + 1


def _run_lengths(mask: Array) -> list[int]:
    """Down the columns, beginning with a run of zeros."""
    flat = mask.ravel(order="F")
    changes = np.flatnonzero(np.diff(flat, prepend=False))
    return np.diff([0, *changes, len(flat)]).tolist()


def _copy_photo(sample: Sample, path: Path) -> None:
    with reading(sample.photo_path):
        content = sample.photo_path.read_bytes()
    _write(path, content)


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
