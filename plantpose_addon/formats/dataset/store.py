"""Writing a dataset so that, whenever the writer dies, each scene is whole or absent."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from ...core.errors import PlantPoseError
from ...core.shape.category import Category
from ...core.synthesis.dataset_spec import DatasetSpec
from .. import bop
from ..categories import same_category, save_category
from ..files import FORMAT_VERSION, claim_folder, differences, exclusive, json_bytes, write_file
from .reader import MARKER, Dataset, Manifest

STAGING = ".staging"


@contextmanager
def open_for_writing(
    folder: Path, job: DatasetSpec, categories: Sequence[Category], props: Sequence[Category]
) -> Iterator[Dataset]:
    """Start a dataset, or reopen one that was made by the same job. One writer at a time."""
    claim_folder(folder, MARKER)
    with exclusive(folder):
        shutil.rmtree(folder / STAGING, ignore_errors=True)
        manifest = Manifest(FORMAT_VERSION, job, [category.name for category in categories])
        if (folder / MARKER).exists() and Dataset(folder).scenes():
            _require_same(Dataset(folder), manifest, [*categories, *props])
        else:
            _start(folder, manifest, categories, props)
        dataset = Dataset(folder)
        try:
            yield dataset
        finally:
            shutil.rmtree(folder / STAGING, ignore_errors=True)
            _write_models_info(dataset)


def stage_scene(staging: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (staging / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).write_bytes(content)


def commit_scene(staging: Path, folder: Path, scene: int) -> None:
    """Move a staged scene in. Its folder goes last, in one step, and marks it as finished."""
    # Waiting for the disk happens here, so that the workers need not.
    for path in staging.rglob("*.*"):
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    for model in staging.glob("models/*"):
        model.replace(folder / "models" / model.name)
    for masks in ("mask", "mask_visib"):
        (staging / bop.scene_name(scene) / masks).mkdir(exist_ok=True)
    (staging / bop.scene_name(scene)).rename(folder / bop.scene_name(scene))
    shutil.rmtree(staging)


def _start(
    folder: Path, manifest: Manifest, categories: Sequence[Category], props: Sequence[Category]
) -> None:
    write_file(folder / MARKER, json_bytes(manifest))
    for name, group in (("categories", categories), ("props", props)):
        for index, category in enumerate(group):
            save_category(category, folder / name / str(index))
    write_file(folder / "base.ply", (folder / "categories/0/base.ply").read_bytes())
    write_file(
        folder / "camera.json", json_bytes(asdict(manifest.job.camera) | {"depth_scale": 0.1})
    )
    for name in ("models", bop.SPLIT):
        (folder / name).mkdir(exist_ok=True)


def _require_same(dataset: Dataset, manifest: Manifest, meshes: list[Category]) -> None:
    changes = differences(dataset.manifest, manifest)
    if not changes:
        stored = [*dataset.categories.values(), *dataset.props]
        pairs = zip(stored, meshes, strict=True)
        changes = [
            f"{a.name} has another mesh, lattice or look"
            for a, b in pairs
            if not same_category(a, b)
        ]
    if changes:
        raise PlantPoseError(
            f"{dataset.folder} was made with other settings: {'; '.join(changes[:4])}. "
            "Use the same ones to resume it, or choose a new folder."
        )


def _write_models_info(dataset: Dataset) -> None:
    info = {
        obj_id: fruit.model_info
        for scene in dataset.scenes()
        for obj_id, fruit in dataset.sidecar(scene).fruit.items()
    }
    write_file(dataset.folder / "models/models_info.json", json_bytes(info))
