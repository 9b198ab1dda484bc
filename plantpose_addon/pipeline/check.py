"""Verifying a dataset from its files alone, without the renderer."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..core.arrays import Array
from ..core.display.drawing import GREEN, contact_sheet, draw_fruit
from ..core.errors import PlantPoseError
from ..core.geometry.mesh import Mesh
from ..core.geometry.raster import depth_image
from ..core.geometry.transforms import rotation_angle
from ..formats.dataset import Dataset, Instance, Sample
from ..formats.files import read_document, write_file
from ..formats.imaging.images import jpeg_bytes
from .progress import Progress, Report, silent

MIN_IOU = 0.98
MAX_DEPTH_ERROR_MM = 0.3
SHEET = "contact_sheet.jpg"

_SHEET_IMAGES = 24
# A ray that grazes an edge can hit or miss by rounding alone.
_STRAY_PIXELS = 2


@dataclass
class Findings:
    """The worst figures over all fruit. Depth is not compared where the recipe adds noise to it."""

    scenes: int = 0
    images: int = 0
    instances: int = 0
    mask_iou: float = 1.0
    depth_error_mm: float = 0.0
    problems: list[str] = field(default_factory=list)


def check(
    dataset: Path | str, sheet: Path | str | None = None, report: Report = silent
) -> Findings:
    """Redraw every exported model under its pose and camera, and compare with masks and depth.

    With `sheet`, also write a contact sheet with the labels drawn on it.
    """
    data, findings = Dataset(dataset), Findings()
    scenes = data.scenes()
    if not scenes:
        raise PlantPoseError(f"{dataset} has no finished scenes.")
    if gaps := sorted(set(range(scenes[-1])) - set(scenes)):
        findings.problems.append(
            f"{len(gaps)} scenes are missing, first {gaps[0]}: resume the job."
        )
    shown = set(np.array(scenes)[np.linspace(0, len(scenes) - 1, _SHEET_IMAGES).astype(int)])
    pictures: list[Array] = []
    obj_ids: set[int] = set()
    for scene in scenes:
        try:
            models = {obj_id: data.model(obj_id) for obj_id in data.sidecar(scene).fruit}
            obj_ids |= set(models)
            for sample in data.samples(scene):
                photo = _check_sample(data, sample, models, findings)
                if sheet and scene in shown and sample.image < _SHEET_IMAGES // len(shown):
                    pictures.append(draw_labels(photo, sample))
        except PlantPoseError as error:
            findings.problems.append(str(error))
        findings.scenes += 1
        report(Progress(findings.scenes, len(scenes)))
    info = data.folder / "models/models_info.json"
    if not info.exists() or obj_ids - set(read_document(info, dict[int, object])):
        findings.problems.append("models_info.json lacks some models: resume the job.")
    if sheet and pictures:
        columns, width = (8, 192) if data.job.crops else (min(4, len(pictures)), 400)
        write_file(Path(sheet), jpeg_bytes(contact_sheet(pictures, columns, width)))
    return findings


def draw_labels(photo: Array, sample: Sample) -> Array:
    for instance in sorted(sample.instances, key=lambda i: -i.T_camera_fruit[2, 3]):
        if instance.info.px_count_visib:
            photo = draw_fruit(
                photo, sample.camera, instance.shape(), instance.T_camera_fruit, GREEN
            )
    return photo


def _check_sample(
    data: Dataset, sample: Sample, models: dict[int, Mesh], findings: Findings
) -> Array:
    where = f"Scene {sample.scene}, image {sample.image}"
    photo, depth = sample.photo(), sample.depth()
    masks = [(sample.mask(i, visible=False), sample.mask(i)) for i in sample.instances]
    sizes = {photo.shape[:2], depth.shape, *(mask.shape for pair in masks for mask in pair)}
    if sizes != {(sample.camera.height, sample.camera.width)}:
        raise PlantPoseError(f"{where}: the pictures are not all of the camera's size.")
    findings.images += 1
    recipe = data.job.recipe
    for instance, (mask, visible) in zip(sample.instances, masks, strict=True):
        findings.instances += 1
        model = models[instance.obj_id]
        faults = _shape_faults(instance, model, recipe.fruit.correct_pose)
        drawn = depth_image(model.moved(instance.T_camera_fruit), sample.camera)
        expected = [(mask, np.isfinite(drawn))]
        if not recipe.sensor.depth_noise:
            tolerance = max(MAX_DEPTH_ERROR_MM, sample.depth_scale) / 1000
            # Visible is where nothing is in front of the model, which ties it to the render.
            # Something that touches the fruit within the tolerance could be either.
            gap = drawn - np.where(depth > 0, depth, 1e9)
            expected.append(
                (visible, gap < np.where(visible, tolerance, sample.depth_scale / 2000))
            )
            errors = np.sort(np.abs(depth - drawn)[visible])[:-_STRAY_PIXELS]
            error = float(errors[-1]) if len(errors) else 0.0
            findings.depth_error_mm = max(findings.depth_error_mm, error * 1000)
            if error > tolerance:
                faults.append(f"its depth is {error * 1000:.2f} mm off the model")
        for stored, redrawn in expected:
            wrong, union = np.count_nonzero(stored ^ redrawn), np.count_nonzero(stored | redrawn)
            iou = 1 - wrong / union if wrong > _STRAY_PIXELS else 1.0
            findings.mask_iou = min(findings.mask_iou, iou)
            if iou < MIN_IOU:
                faults.append(f"a mask has an IoU of {iou:.3f} with the model")
        if np.count_nonzero(visible) != instance.info.px_count_visib:
            faults.append("scene_gt_info.json miscounts its visible pixels")
        findings.problems += [f"{where}, object {instance.obj_id}: {fault}." for fault in faults]
    return photo


def _shape_faults(instance: Instance, model: Mesh, corrected: bool) -> list[str]:
    faults = []
    R, shape = instance.T_camera_fruit[:3, :3], instance.shape().vertices
    if not np.allclose(R @ R.T, np.eye(3), atol=1e-6) or np.linalg.det(R) < 0:
        faults.append("its pose is not a rotation")
    if shape.shape != model.vertices.shape or np.abs(shape - model.vertices).max() > 1e-6:
        faults.append("its model is not the base mesh under its lattice offsets")
    if corrected and rotation_angle(instance.category.space.hidden_pose(instance.offsets)) > 1e-6:
        faults.append("its lattice offsets hide a rotation")
    return faults
