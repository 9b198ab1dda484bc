"""Exporting a dataset as a test set that the BOP toolkit evaluates on. All ids are kept."""

from collections.abc import Callable
from pathlib import Path

from ...core.texture.vertex_colours import PhotoColours
from .. import bop
from ..files import json_bytes, reading, write_unsynced
from ..imaging.images import png_bytes
from ..meshes import is_coloured, ply_bytes
from .reader import Dataset, Sample

_LABEL_FILES = ("scene_camera.json", "scene_gt.json", "scene_gt_info.json")
# BOP's detection tasks take a list of images, and not of objects.
_IMAGE_TARGETS = "test_targets_bop24.json"


def write_bop_test_set(dataset: Dataset, folder: Path, on_scene: Callable[[int], None]) -> None:
    """Write `test/`, the models and the targets. `on_scene` gets how many scenes are written."""
    models_info = {}
    targets = []
    images = []
    for done, scene in enumerate(dataset.scenes(), start=1):
        samples = dataset.samples(scene)
        _write_scene(dataset, scene, samples, folder)
        for obj_id, fruit in dataset.sidecar(scene).fruit.items():
            models_info[obj_id] = fruit.model_info | {"category": fruit.category}
        for sample in samples:
            visible = [(item.obj_id, item.info.visib_fract) for item in sample.instances]
            targets += bop.targets(scene, sample.image, visible)
            images.append({"scene_id": scene, "im_id": sample.image})
        on_scene(done)

    for models in (bop.MODELS, bop.EVAL_MODELS):
        write_unsynced(folder / models / bop.MODELS_INFO, json_bytes(models_info))
    write_unsynced(folder / bop.TARGETS, json_bytes(targets, indent=0))
    write_unsynced(folder / _IMAGE_TARGETS, json_bytes(images, indent=0))
    _copy(dataset.folder / "camera.json", folder / "camera.json")


def _write_scene(dataset: Dataset, scene: int, samples: list[Sample], root: Path) -> None:
    """Write a scene's files, and the models of its fruit."""
    obj_ids = list(dataset.sidecar(scene).fruit)
    # A retextured dataset has its source's models, whose colours are those of the old skins.
    is_retextured = dataset.manifest.photos != "jpg"
    colouring = {
        obj_id: PhotoColours(dataset.model(obj_id))
        for obj_id in obj_ids
        if is_retextured or not is_coloured(dataset.folder / bop.model_name(obj_id))
    }

    folder = root / bop.scene_name(scene, bop.TEST_SPLIT)
    for name in _LABEL_FILES:
        _copy(dataset.folder / bop.scene_name(scene) / name, folder / name)
    for sample in samples:
        photo = sample.photo()
        # Outside `train_pbr`, the toolkit looks only for PNG.
        write_unsynced(folder / bop.photo_name(sample.image, "png"), png_bytes(photo))
        _copy(sample.depth_path, folder / bop.depth_name(sample.image))
        for instance in sample.instances:
            for visible in (False, True):
                name = bop.mask_name(sample.image, instance.index, visible=visible)
                _copy(sample.folder / name, folder / name)
            if instance.obj_id in colouring and instance.info.px_count_visib:
                mask = sample.mask(instance)
                colouring[instance.obj_id].add(photo, sample.camera, instance.T_camera_fruit, mask)

    for obj_id in obj_ids:
        model = root / bop.model_name(obj_id)
        if obj_id in colouring:
            mesh_mm = dataset.model(obj_id).scaled(1000)
            write_unsynced(model, ply_bytes(mesh_mm, colours=colouring[obj_id].colours()))
        else:
            _copy(dataset.folder / bop.model_name(obj_id), model)
        _copy(model, root / bop.model_name(obj_id, bop.EVAL_MODELS))


def _copy(source: Path, destination: Path) -> None:
    with reading(source):
        content = source.read_bytes()
    write_unsynced(destination, content)
