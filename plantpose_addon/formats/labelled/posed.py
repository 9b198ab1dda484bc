"""Masks and boxes from true poses: BOP, YCB-Video, and our exported annotations."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.raster import depth_image
from .. import bop
from ..ground_truth.frames import GroundTruthFrame
from ..ground_truth.object_model import ObjectModel
from ..ground_truth.truth import open_ground_truth
from ..imaging.images import read_values
from .masks import unpacked_mask
from .photo_set import FruitLabel, LabelledPhoto, PhotoSet
from .pixels import inspect_photo

# As in BOP, a surface is hidden where the measured depth is more than this in front of it.
_OCCLUSION_TOLERANCE_M = 0.015
_UNNAMED = re.compile(r"obj_\d+")
# YCB's classes are named like `011_banana`.
_YCB_NUMBER = re.compile(r"^\d{3}_")


def read_posed(folder: Path, objects: Mapping[int, str]) -> PhotoSet:
    """The frames of any ground truth. `objects` names the kinds of objects by their ids.

    An object with no name is no fruit, but may hide one.
    """
    frames = open_ground_truth(folder).frames
    models = {instance.model for frame in frames for instance in frame.objects}
    names = {model.number: name for model in models if (name := _name_of(model, objects))}
    if models and not names and not objects:
        numbers = ", ".join(map(str, sorted({model.number for model in models})))
        raise PlantPoseError(
            f"{folder} does not say which of its objects ({numbers}) are fruit. "
            "Give each fruit's id and kind.",
            parameters=["objects"],
        )

    photos = []
    skipped = []
    for frame in frames:
        try:
            photos.append(_photo(frame, names))
        except PlantPoseError as error:
            skipped.append(error.message)
    kinds = list(dict.fromkeys(names[number] for number in sorted(names)))
    named_ids = [model.number for model in models if model.category is None]
    return PhotoSet(folder, "boxes", kinds, photos, skipped, claimed={folder}, object_ids=named_ids)


def _name_of(model: ObjectModel, objects: Mapping[int, str]) -> str | None:
    if model.category is not None:
        return model.category.name
    if model.number in objects:
        return objects[model.number]
    if objects or _UNNAMED.fullmatch(model.kind):
        return None
    return _YCB_NUMBER.sub("", model.kind)


def _photo(frame: GroundTruthFrame, names: Mapping[int, str]) -> LabelledPhoto:
    path = frame.files.photo
    if path is None:
        raise PlantPoseError(f"The frame {frame.files.name} has no photo.")
    size, _ = inspect_photo(path)
    if not _mask_files(frame):
        if frame.files.lens is None:
            raise PlantPoseError(f"{path} has neither masks nor a camera to draw them with.")
        for instance in frame.objects:
            model = instance.model
            if model.number in names and model.path is None and model.category is None:
                raise PlantPoseError(f"{path} has neither masks nor the model {model.kind}.")
    return LabelledPhoto(path, size, partial(_fruit, frame, names))


def _mask_files(frame: GroundTruthFrame) -> list[Path]:
    """BOP's visible mask of each object, if the frame has them all."""
    assert frame.files.photo is not None
    scene = frame.files.photo.parent.parent
    _, image_id = frame.ids
    files = [
        scene / bop.mask_name(image_id, index, visible=True) for index in range(len(frame.objects))
    ]
    return files if all(map(Path.exists, files)) else []


def _fruit(frame: GroundTruthFrame, names: Mapping[int, str]) -> list[FruitLabel]:
    if not any(instance.model.number in names for instance in frame.objects):
        return []
    files = _mask_files(frame)
    masks = (read_values(file) > 0 for file in files) if files else _drawn_masks(frame)
    fruit = []
    for instance, mask in zip(frame.objects, masks, strict=True):
        if instance.model.number not in names or not mask.any():
            continue
        rows, columns = np.nonzero(mask)[:2]
        box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        left, top, right, bottom = box
        bits = np.packbits(mask[top:bottom, left:right], axis=1)
        read_mask = partial(unpacked_mask, bits, right - left)
        fruit.append(FruitLabel(names[instance.model.number], box.astype(float), read_mask))
    return fruit


def _drawn_masks(frame: GroundTruthFrame) -> list[Array]:
    """What neither another object nor the measured depth hides of each object."""
    photo = frame.files.open()
    camera = photo.camera
    nearest = np.full((camera.height, camera.width), np.inf)
    owner = np.full(nearest.shape, -1)
    for index, instance in enumerate(frame.objects):
        mesh = instance.model.mesh()
        if mesh is not None:
            depth = depth_image(mesh.moved(instance.T_camera_model), camera)
            owner[depth < nearest] = index
            nearest = np.minimum(nearest, depth)
    if photo.depth is not None:
        owner[(photo.depth > 0) & (photo.depth < nearest - _OCCLUSION_TOLERANCE_M)] = -1
    return [owner == index for index in range(len(frame.objects))]
