"""Writing a dataset so that, whenever the writer dies, each scene is complete or absent."""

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
from ..categories import BASE_MESH, same_category, save_category
from ..files import (
    FORMAT_VERSION,
    claim_folder,
    differences,
    exclusive,
    json_bytes,
    write_file,
    write_unsynced,
)
from .reader import MARKER, Dataset, Manifest

STAGING = ".staging"

_MAX_LISTED_DIFFERENCES = 4


@contextmanager
def open_for_writing(
    folder: Path, spec: DatasetSpec, categories: Sequence[Category], props: Sequence[Category]
) -> Iterator[Dataset]:
    """Start a dataset, or resume one that has the same settings, and lock it for the block.

    On leaving, unfinished scenes are removed and `models_info.json` is brought up to date.
    """
    claim_folder(folder, MARKER)
    with exclusive(folder):
        shutil.rmtree(folder / STAGING, ignore_errors=True)
        manifest = Manifest(FORMAT_VERSION, spec, [category.name for category in categories])
        if (folder / MARKER).exists() and Dataset(folder).scenes():
            _require_same_settings(Dataset(folder), manifest, [*categories, *props])
        else:
            _create(folder, manifest, categories, props)
        dataset = Dataset(folder)
        try:
            yield dataset
        finally:
            shutil.rmtree(folder / STAGING, ignore_errors=True)
            _write_models_info(dataset)


def stage_scene(staging: Path, files: dict[str, bytes]) -> None:
    """Write a scene's files, given by their paths in the dataset, into a staging folder."""
    for name, content in files.items():
        write_unsynced(staging / name, content)


def commit_scene(staging: Path, folder: Path, scene: int) -> None:
    """Move a staged scene into the dataset in `folder`.

    The scene's own folder is moved last and atomically, which marks it as finished.
    """
    # Waiting for the disk happens here, so that the workers need not.
    for path in staging.rglob("*.*"):
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    for model in staging.glob("models/*"):
        model.replace(folder / "models" / model.name)

    staged_scene = staging / bop.scene_name(scene)
    # A scene without fruit has no masks, but keeps BOP's layout.
    (staged_scene / "mask").mkdir(exist_ok=True)
    (staged_scene / "mask_visib").mkdir(exist_ok=True)
    staged_scene.rename(folder / bop.scene_name(scene))
    shutil.rmtree(staging)


def _create(
    folder: Path, manifest: Manifest, categories: Sequence[Category], props: Sequence[Category]
) -> None:
    write_file(folder / MARKER, json_bytes(manifest))
    for index, category in enumerate(categories):
        save_category(category, folder / f"categories/{index}")
    for index, prop in enumerate(props):
        save_category(prop, folder / f"props/{index}")
    write_file(folder / BASE_MESH, (folder / "categories/0" / BASE_MESH).read_bytes())
    camera = asdict(manifest.spec.camera) | {"depth_scale": bop.FINEST_DEPTH_SCALE}
    write_file(folder / "camera.json", json_bytes(camera))
    (folder / "models").mkdir(exist_ok=True)
    (folder / bop.SPLIT).mkdir(exist_ok=True)


def _require_same_settings(
    dataset: Dataset, manifest: Manifest, categories_and_props: list[Category]
) -> None:
    changes = differences(dataset.manifest, manifest)
    if not changes:
        stored = [*dataset.categories.values(), *dataset.props]
        for old, new in zip(stored, categories_and_props, strict=True):
            if not same_category(old, new):
                changes.append(f"{old.name} has another mesh, lattice or appearance")
    if changes:
        listed = "; ".join(changes[:_MAX_LISTED_DIFFERENCES])
        raise PlantPoseError(
            f"{dataset.folder} was made with other settings: {listed}. "
            "Use the same ones to resume it, or choose a new folder."
        )


def _write_models_info(dataset: Dataset) -> None:
    models_info = {}
    for scene in dataset.scenes():
        for obj_id, fruit in dataset.sidecar(scene).fruit.items():
            models_info[obj_id] = fruit.model_info
    write_file(dataset.folder / "models/models_info.json", json_bytes(models_info))
