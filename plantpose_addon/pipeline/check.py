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
from ..formats.dataset.contact_sheet import is_sheet, write_sheet
from ..formats.files import read_document
from .progress import Progress, Report, silent

CONTACT_SHEET_FILE = "contact_sheet.jpg"

_MIN_IOU = 0.98
_MAX_DEPTH_ERROR_MM = 0.3
# A ray that grazes an edge can hit or miss by rounding alone, so this many pixels may be wrong.
_STRAY_PIXELS = 2
# What rounding in the files may change: a rotation's entries, a length in metres or an angle.
_ROUNDING = 1e-6
# A pixel with no reading is the sky, and counts as this many metres away.
_SKY_DEPTH = 1e9

_SHEET_IMAGES = 24
_SHEET_CROP_COLUMNS = 8
_SHEET_CROP_WIDTH_PX = 192
_SHEET_FRAME_COLUMNS = 4
_SHEET_FRAME_WIDTH_PX = 400
_SHEET_WIDTHS_PX = {
    *(_SHEET_CROP_WIDTH_PX * (column + 1) for column in range(_SHEET_CROP_COLUMNS)),
    *(_SHEET_FRAME_WIDTH_PX * (column + 1) for column in range(_SHEET_FRAME_COLUMNS)),
}


@dataclass
class Findings:
    """What `check` found in a dataset, which is sound if there are no `problems`.

    Attributes:
        scenes: How many scenes were checked.
        images: How many images those have.
        instances: How many fruit are in view, counted once in each image.
        mask_iou: The lowest IoU, from 0 to 1, of a stored mask with the redrawn one.
        depth_error_mm: The largest difference of a fruit's stored depth from its redrawn one, in
            millimetres. It stays 0 where the recipe adds noise to the depth.
        problems: A sentence for each fault, which names its place.
        sheet: The contact sheet's file, or None if none was written.
    """

    scenes: int = 0
    images: int = 0
    instances: int = 0
    mask_iou: float = 1.0
    depth_error_mm: float = 0.0
    problems: list[str] = field(default_factory=list)
    sheet: Path | None = None

    def __repr__(self) -> str:
        return (
            f"<Findings of {self.scenes} scenes: {len(self.problems)} problems, "
            f"mask IoU {self.mask_iou:.4f}, depth error {self.depth_error_mm:.3f} mm>"
        )


def check(
    dataset: Path | str, sheet: Path | str | None = None, report: Report = silent
) -> Findings:
    """Verify a dataset's labels: redraw each model at its pose, and compare masks and depth.

    Damaged files and wrong labels are listed in the result's `problems`, and raise no error.

    Args:
        dataset: A folder from `generate` or `inpaint`.
        sheet: A JPEG file to write, with some of the images and their labels. It replaces only
            an earlier sheet. If it cannot be written, `report` gets a notice that says why.
        report: A function that gets a `Progress` after each scene.
    """
    source = Dataset(dataset)
    scenes = source.scenes()
    if not scenes:
        raise PlantPoseError(f"{dataset} has no finished scenes.")
    sheet_file = Path(sheet) if sheet else None
    if sheet_file and _is_taken(sheet_file):
        cause = f"{sheet_file} exists, and is not a contact sheet."
        # The usual place may be taken without the user's having chosen it.
        if sheet_file != source.folder / CONTACT_SHEET_FILE:
            raise PlantPoseError(cause, parameters=["sheet"])
        report(Progress(0, len(scenes), notice=f"{cause} No sheet is written."))
        sheet_file = None

    checker = _Checker(source, sheet_scenes=_evenly_spaced(scenes) if sheet_file else set())
    checker.check_none_is_missing(scenes)
    for done, scene in enumerate(scenes, start=1):
        checker.check_scene(scene)
        report(Progress(done, len(scenes)))
    checker.check_models_info()

    if sheet_file and checker.overlays:
        try:
            write_sheet(sheet_file, _sheet_of(checker.overlays, are_crops=source.spec.crops))
            checker.findings.sheet = sheet_file
        except OSError as error:
            notice = f"Cannot write {sheet_file}: {error.strerror}."
            report(Progress(len(scenes), len(scenes), notice=notice))
    return checker.findings


def draw_labels(photo: Array, sample: Sample) -> Array:
    """A photo (H, W, 3) with the true shape and pose of each visible fruit drawn on it."""
    far_to_near = sorted(sample.instances, key=lambda instance: -instance.T_camera_fruit[2, 3])
    for instance in far_to_near:
        if instance.info.px_count_visib:
            shape = instance.shape()
            photo = draw_fruit(photo, sample.camera, shape, instance.T_camera_fruit, GREEN)
    return photo


class _Checker:
    """Gathers the findings of one dataset, and the overlays for its contact sheet."""

    def __init__(self, dataset: Dataset, sheet_scenes: set[int]) -> None:
        self.findings = Findings()
        self.overlays: list[Array] = []
        self._dataset = dataset
        self._recipe = dataset.spec.recipe
        self._sheet_scenes = sheet_scenes
        self._obj_ids: set[int] = set()

    def check_none_is_missing(self, scenes: list[int]) -> None:
        missing = sorted(set(range(scenes[-1])) - set(scenes))
        if missing:
            self.findings.problems.append(
                f"{len(missing)} scenes are missing, first {missing[0]}: resume the job."
            )

    def check_scene(self, scene: int) -> None:
        """Check each image of a scene, up to the first file that cannot be read."""
        try:
            obj_ids = self._dataset.sidecar(scene).fruit
            models = {obj_id: self._dataset.model(obj_id) for obj_id in obj_ids}
            self._obj_ids.update(models)
            for sample in self._dataset.samples(scene):
                photo = sample.photo()
                self._check_sample(sample, photo, models)
                if self._is_on_sheet(sample):
                    self.overlays.append(draw_labels(photo, sample))
        except PlantPoseError as error:
            self.findings.problems.append(str(error))
        self.findings.scenes += 1

    def check_models_info(self) -> None:
        """Check that each model of the scenes so far is listed."""
        path = self._dataset.folder / "models/models_info.json"
        try:
            listed = read_document(path, dict[int, object]) if path.exists() else None
        except PlantPoseError as error:
            self.findings.problems.append(str(error))
            return
        if listed is None or self._obj_ids - set(listed):
            self.findings.problems.append("models_info.json lacks some models: resume the job.")

    def _is_on_sheet(self, sample: Sample) -> bool:
        if sample.scene not in self._sheet_scenes:
            return False
        return sample.image < _SHEET_IMAGES // len(self._sheet_scenes)

    def _check_sample(self, sample: Sample, photo: Array, models: dict[int, Mesh]) -> None:
        place = f"Scene {sample.scene}, image {sample.image}"
        depth = sample.depth()
        amodal_masks = [sample.mask(instance, visible=False) for instance in sample.instances]
        visible_masks = [sample.mask(instance, visible=True) for instance in sample.instances]
        sizes = {picture.shape for picture in (depth, *amodal_masks, *visible_masks)}
        sizes.add(photo.shape[:2])
        if sizes != {(sample.camera.height, sample.camera.width)}:
            raise PlantPoseError(f"{place}: the pictures are not all of the camera's size.")
        self.findings.images += 1

        for instance, amodal_mask, visible_mask in zip(
            sample.instances, amodal_masks, visible_masks, strict=True
        ):
            self.findings.instances += 1
            model = models[instance.obj_id]
            faults = _shape_faults(instance, model, is_corrected=self._recipe.fruit.correct_pose)

            model_depth = depth_image(model.moved(instance.T_camera_fruit), sample.camera)
            mask_pairs = [(amodal_mask, np.isfinite(model_depth))]
            if not self._recipe.sensor.depth_noise:
                comparison = _DepthComparison(depth, model_depth, visible_mask, sample.depth_scale)
                faults += self._depth_faults(comparison)
                mask_pairs.append((visible_mask, comparison.unoccluded()))
            for stored, redrawn in mask_pairs:
                faults += self._mask_faults(stored, redrawn)
            if np.count_nonzero(visible_mask) != instance.info.px_count_visib:
                faults.append("scene_gt_info.json miscounts its visible pixels")

            for fault in faults:
                self.findings.problems.append(f"{place}, object {instance.obj_id}: {fault}.")

    def _depth_faults(self, comparison: "_DepthComparison") -> list[str]:
        error = comparison.largest_error()
        error_mm = error * 1000
        self.findings.depth_error_mm = max(self.findings.depth_error_mm, error_mm)
        if error > comparison.tolerance:
            return [f"its depth is {error_mm:.2f} mm off the model"]
        return []

    def _mask_faults(self, stored: Array, redrawn: Array) -> list[str]:
        wrong_pixels = np.count_nonzero(stored ^ redrawn)
        if wrong_pixels <= _STRAY_PIXELS:
            return []
        iou = 1 - wrong_pixels / np.count_nonzero(stored | redrawn)
        self.findings.mask_iou = min(self.findings.mask_iou, iou)
        if iou < _MIN_IOU:
            return [f"a mask has an IoU of {iou:.3f} with the model"]
        return []


@dataclass(frozen=True, eq=False)
class _DepthComparison:
    """An image's stored depth beside one model's redrawn depth, both (H, W) in metres.

    `step_mm` is the resolution with which the depth was stored.
    """

    stored: Array
    model: Array
    visible_mask: Array
    step_mm: float

    @property
    def tolerance(self) -> float:
        """How many metres the two may differ by on the fruit."""
        return max(_MAX_DEPTH_ERROR_MM, self.step_mm) / 1000

    def largest_error(self) -> float:
        """Their largest difference in the visible mask, apart from stray pixels."""
        errors = np.sort(np.abs(self.stored - self.model)[self.visible_mask])[:-_STRAY_PIXELS]
        return float(errors[-1]) if len(errors) else 0.0

    def unoccluded(self) -> Array:
        """The mask of where nothing is before the model, which the visible mask must equal."""
        behind_surface = self.model - np.where(self.stored > 0, self.stored, _SKY_DEPTH)
        # What touches the fruit within the tolerance could be either, so the stored mask decides.
        half_step = self.step_mm / 2000
        return behind_surface < np.where(self.visible_mask, self.tolerance, half_step)


def _shape_faults(instance: Instance, model: Mesh, *, is_corrected: bool) -> list[str]:
    """What is wrong with an instance's rotation, model and lattice offsets."""
    faults = []
    R = instance.T_camera_fruit[:3, :3]
    if not np.allclose(R @ R.T, np.eye(3), atol=_ROUNDING) or np.linalg.det(R) < 0:
        faults.append("its pose is not a rotation")

    expected = instance.shape().vertices
    stored = model.vertices
    if expected.shape != stored.shape or np.abs(expected - stored).max() > _ROUNDING:
        faults.append("its model is not the base mesh under its lattice offsets")

    if is_corrected:
        hidden_pose = instance.category.space.rigid_motion(instance.offsets)
        if rotation_angle(hidden_pose) > _ROUNDING:
            faults.append("its lattice offsets hide a rotation")
    return faults


def _evenly_spaced(scenes: list[int]) -> set[int]:
    """The scenes that the contact sheet shows."""
    positions = np.linspace(0, len(scenes) - 1, _SHEET_IMAGES).astype(int)
    return {scenes[position] for position in positions}


def _is_taken(sheet: Path) -> bool:
    return sheet.exists() and not is_sheet(sheet, _SHEET_WIDTHS_PX)


def _sheet_of(overlays: list[Array], *, are_crops: bool) -> Array:
    if are_crops:
        return contact_sheet(overlays, _SHEET_CROP_COLUMNS, _SHEET_CROP_WIDTH_PX)
    columns = min(_SHEET_FRAME_COLUMNS, len(overlays))
    return contact_sheet(overlays, columns, _SHEET_FRAME_WIDTH_PX)
