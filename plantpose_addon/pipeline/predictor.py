"""From a photo to its fruit: read, detect, estimate, and settle the true size."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from .. import presets
from ..core.arrays import Array
from ..core.errors import PlantPoseError
from ..core.estimation.detection import Detection
from ..core.estimation.estimate import Estimate
from ..core.estimation.mask_nms import MaskNms
from ..core.estimation.metric_scale import SizeEvidence, ViewsEvidence
from ..core.estimation.visibility import with_rendered_masks
from ..core.geometry.transforms import is_rigid
from ..formats.imaging.cameras import CameraSource
from ..formats.imaging.photos import Photo, open_photo, with_depth
from ..formats.models import SHIPPED, Model, model_folder
from .estimators.base import CropEstimator, FrameEstimator, Hypothesis, Refinement
from .estimators.detectors import Detector
from .estimators.true_size import evidence_for, require_one_kind, settle_size
from .methods import Method, method_named

PhotoSource = Photo | Array | Path | str
# Gets the reason why one of the user's boxes gave no fruit.
OnSkippedBox = Callable[[PlantPoseError], None]

MIN_SCORE = 0.5

_DEFAULT_MODEL = "banana"
_DEFAULT_DETECTOR = "detector"


class Predictor:
    """Finds the pose and shape of fruit in photos. Load it once, and call it for each photo.

    Args:
        model: A folder from `train`, or a shipped model's name. The default is the banana.
        detector: A detector's folder from `train`, in place of the shipped one.
        min_score: From 0 to 1. Detected fruit that score less are dropped.
        refine: What depth may change: everything (`lattice`), all but the shape (`axes`), or only
            the size and distance (`slide`). Only the dense method can do more than slide.
    """

    def __init__(
        self,
        model: Path | str | None = None,
        detector: Path | str | None = None,
        min_score: float = MIN_SCORE,
        refine: Refinement = "lattice",
    ) -> None:
        if refine not in get_args(Refinement):
            choices = ", ".join(get_args(Refinement))
            raise PlantPoseError(f"Refine must be one of {choices}, not {refine!r}.")
        if not 0 <= min_score <= 1:
            raise PlantPoseError(
                f"The minimum score must be from 0 to 1, not {min_score:g}.",
                parameters=["min_score"],
            )
        self.model = Model(model_folder(model) if model else SHIPPED / _DEFAULT_MODEL)
        if _method_of(self.model).is_detector:
            detector = detector or model
            self.model = Model(SHIPPED / _DEFAULT_MODEL)
        self.method = _method_of(self.model)
        self.min_score = min_score
        self.refine = refine
        self._detector_folder = detector

        # A shipped model may know several fruit, and each one's name stands for it alone.
        self.wanted = self.model.description.categories
        if self.model.folder.parent == SHIPPED and str(model) in self.wanted:
            self.wanted = [str(model)]

    @classmethod
    def for_category(
        cls,
        name: str,
        model: Path | str | None = None,
        detector: Path | str | None = None,
        min_score: float = MIN_SCORE,
    ) -> "Predictor":
        """One that finds this fruit alone, with its shipped model unless another is given."""
        if model is None and name not in presets.MODELS:
            raise PlantPoseError(
                f"No {name} model is shipped. Train one, and give it as the model.",
                parameters=["model"],
            )
        predictor = cls(model or SHIPPED / presets.MODELS[name], detector, min_score)
        if name not in predictor.wanted:
            raise PlantPoseError(f"The model knows {', '.join(predictor.wanted)}, not {name}.")
        predictor.wanted = [name]
        return predictor

    def __repr__(self) -> str:
        return f"<Predictor of {', '.join(self.wanted)} by the {self.method.name} method>"

    def __call__(
        self,
        photo: PhotoSource,
        camera: CameraSource | None = None,
        boxes: ArrayLike | None = None,
        depth: Array | None = None,
        *,
        length_mm: float | None = None,
        table: Sequence[float] | None = None,
        on_skipped_box: OnSkippedBox | None = None,
    ) -> list[Estimate]:
        """Each fruit in a photo, the best score first.

        One of `depth`, `length_mm` and `table` settles the true size, as `from_views` does for
        several photos. With none of them, each fruit has its category's size.

        Args:
            photo: A file, or sRGB bytes (H, W, 3).
            camera: A `Camera`, a camera file or a preset's name. Without one, the focal length
                is the EXIF one or a typical one.
            boxes: Rows of (x0, y0, x1, y1) in pixels, in place of detection.
            depth: Z (H, W) in metres, with 0 or NaN for no reading.
            length_mm: The length of every fruit.
            table: The upward normal of the table under the fruit in the camera's axes, and then
                the camera's height over it in millimetres.
            on_skipped_box: A function that gets an error for each box that cannot be used or shows
                no fruit, while the other boxes are used. Without one, a box that cannot be used is
                raised.
        """
        photo = _read(photo, camera, depth)
        if self.method.needs_depth and photo.depth is None:
            raise PlantPoseError(f"{self.method.label} needs depth.", parameters=["depth"])
        evidence = evidence_for(photo, length_mm, table)

        estimator = self.estimator
        if isinstance(estimator, FrameEstimator):
            if boxes is not None:
                raise PlantPoseError(
                    f"{self.method.label} finds the fruit by itself, and takes no boxes."
                )
            fruit = [settle_size(found, evidence) for found in estimator.estimate(photo)]
        elif boxes is None:
            fruit = self._at_detections(estimator, photo, evidence)
        else:
            fruit = self._in_boxes(estimator, photo, boxes, evidence, on_skipped_box)
        fruit = with_rendered_masks(fruit, photo.camera)
        return sorted(fruit, key=lambda estimate: -estimate.score)

    def from_views(
        self,
        photos: Iterable[PhotoSource],
        poses: Sequence[ArrayLike],
        camera: CameraSource | None = None,
        boxes: Sequence[ArrayLike | None] | None = None,
        *,
        on_skipped_box: OnSkippedBox | None = None,
    ) -> list[list[Estimate]]:
        """The fruit in each of several photos of one still scene, sized by triangulation.

        Args:
            photos: Two or more files or arrays, as a single photo is given.
            poses: Each photo's `T_world_camera`, a 4×4 matrix in metres with OpenCV's axes.
            camera: The camera that took them.
            boxes: Each photo's boxes, in place of detection.
            on_skipped_box: As for a single photo.
        """
        T_world_cameras = [np.asarray(pose, dtype=float) for pose in poses]
        if not all(T.shape == (4, 4) and is_rigid(T) for T in T_world_cameras):
            raise PlantPoseError("Each view's pose must be a rigid transform, as a 4×4 matrix.")

        unsized: list[list[Estimate]] = []
        for index, source in enumerate(photos):
            photo = _read(source, camera)
            require_one_kind(True, photo.depth is not None)
            if photo.camera_origin != "given":
                raise PlantPoseError("Views need the camera that took them.", parameters=["camera"])
            if boxes is not None and index >= len(boxes):
                raise PlantPoseError("Give each view its own boxes, or None to detect in it.")
            own_boxes = None if boxes is None else boxes[index]
            unsized.append(self(photo, boxes=own_boxes, on_skipped_box=on_skipped_box))
        if len(unsized) < 2 or len(unsized) != len(poses):
            raise PlantPoseError("Views need two or more photos, and one pose for each.")

        views = list(zip(T_world_cameras, unsized, strict=True))
        sized = []
        for index, (T_world_camera, estimates) in enumerate(views):
            evidence = ViewsEvidence(T_world_camera, others=views[:index] + views[index + 1 :])
            sized.append([settle_size(Hypothesis(estimate), evidence) for estimate in estimates])
        return sized

    @cached_property
    def estimator(self) -> CropEstimator | FrameEstimator:
        """The method's own part of the work."""
        return self.method.estimator_class()(
            self.model, wanted=self.wanted, min_score=self.min_score, refine=self.refine
        )

    @cached_property
    def detector(self) -> Detector:
        """Loaded on first use, since given boxes and some methods need none."""
        model = Model(self._detector_folder or SHIPPED / _DEFAULT_DETECTOR)
        method = _method_of(model)
        if not method.is_detector:
            raise PlantPoseError(f"{model.folder} is a pose model, not a detector.")
        detected = model.description.categories
        known = self.model.description.categories
        if not set(detected) & set(known):
            raise PlantPoseError(
                f"The detector finds {', '.join(detected)}, "
                f"but the model knows {', '.join(known)}. "
                "Give boxes, or train a detector and give that.",
                parameters=["boxes", "detector"],
            )
        return method.estimator_class()(model, categories=known, min_score=self.min_score)

    def _at_detections(
        self, estimator: CropEstimator, photo: Photo, evidence: SizeEvidence | None
    ) -> list[Estimate]:
        found = MaskNms(photo.camera)
        for detections in self.detector.passes(photo.image):
            for detection in detections:
                hypothesis = estimator.estimate(photo, detection, found)
                if hypothesis and hypothesis.estimate.score >= self.min_score:
                    found.add(settle_size(hypothesis, evidence))
            if fruit := found.distinct():
                return fruit
        return []

    def _in_boxes(
        self,
        estimator: CropEstimator,
        photo: Photo,
        boxes: ArrayLike,
        evidence: SizeEvidence | None,
        on_skipped_box: OnSkippedBox | None,
    ) -> list[Estimate]:
        fruit = []
        for given in _box_rows(boxes):
            try:
                (box,) = photo.boxes([given])
            except PlantPoseError as error:
                if on_skipped_box is None:
                    raise
                on_skipped_box(error)
                continue
            if hypothesis := estimator.estimate(photo, Detection(box), None):
                fruit.append(settle_size(hypothesis, evidence))
            elif on_skipped_box is not None:
                kinds = " or ".join(self.wanted)
                message = f"No {kinds} was found in the box {given.tolist()} of {photo.name}."
                on_skipped_box(PlantPoseError(message))
        return fruit


def _box_rows(boxes: ArrayLike) -> Array:
    """One box or several as rows (N, 4)."""
    error = PlantPoseError("A box is four numbers: left, top, right and bottom, in pixels.")
    try:
        rows = np.array(boxes, dtype=float)
    except (TypeError, ValueError) as cause:
        raise error from cause
    if rows.size and rows.shape[-1:] != (4,):
        raise error
    return rows.reshape(-1, 4)


def _read(source: PhotoSource, camera: CameraSource | None, depth: Array | None = None) -> Photo:
    photo = source if isinstance(source, Photo) else open_photo(source, camera)
    return photo if depth is None else with_depth(photo, np.asarray(depth))


def _method_of(model: Model) -> Method:
    try:
        return method_named(model.description.method)
    except PlantPoseError as error:
        raise error.about(model.folder) from error
