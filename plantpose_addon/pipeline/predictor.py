"""From a photo to its fruit: read, detect, estimate, and settle the true size."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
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
from ..core.estimation.views_evidence import View, ViewsEvidence, fault_in_poses
from ..core.estimation.visibility import is_cut_off, with_rendered_masks
from ..core.geometry.units import checked_length
from ..formats.ground_truth.poses import rigid_pose
from ..formats.imaging.cameras import CameraSource
from ..formats.imaging.photos import Photo, PhotoInput, box_rows, open_photo, with_depth
from ..formats.models import SHIPPED, Model, model_folder
from .estimators.base import CropEstimator, FrameEstimator, Hypothesis, Refinement
from .estimators.detectors import Detector
from .estimators.true_size import Sizer, evidence_for, require_one_kind
from .methods import Method, method_named

PhotoSource = Photo | PhotoInput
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
        usual_length_mm: About how long the variety is, in place of its category's length. Without
            evidence the fruit have this size, and evidence is believed only for sizes near it.
    """

    def __init__(
        self,
        model: Path | str | None = None,
        detector: Path | str | None = None,
        min_score: float = MIN_SCORE,
        refine: Refinement = "lattice",
        usual_length_mm: float | None = None,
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
        self._usual_length = None if usual_length_mm is None else checked_length(usual_length_mm)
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
        several photos. With none of them, each fruit has its usual size. So has a fruit for which
        the evidence cannot be used: its `evidence_failed` is then true, and its `note` says why.

        Args:
            photo: A file, a Pillow image, or sRGB bytes (H, W, 3).
            camera: A `Camera`, a camera file, its fields as a dict, a 3×3 matrix or a preset's
                name. Without one, the focal length is the EXIF one or a typical one.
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
        sizer = Sizer(evidence_for(photo, length_mm, table), self._usual_length)
        fruit = sizer.settle(self._find(photo, boxes, on_skipped_box))
        return with_rendered_masks(fruit, photo.camera)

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
            photos: Two or more, each given as a single photo is.
            poses: Each photo's `T_world_camera`, a 4×4 matrix in metres with OpenCV's axes.
            camera: The camera that took them.
            boxes: Each photo's boxes, in place of detection.
            on_skipped_box: As for a single photo.
        """
        T_world_cameras = [
            rigid_pose(pose, name=f"The pose of view {index}") for index, pose in enumerate(poses)
        ]
        wrong_count = PlantPoseError("Views need two or more photos, and one pose for each.")

        views = []
        for index, source in enumerate(photos):
            photo = _read(source, camera)
            require_one_kind(True, photo.depth is not None)
            if photo.camera_origin != "given":
                raise PlantPoseError("Views need the camera that took them.", parameters=["camera"])
            if index >= len(T_world_cameras):
                raise wrong_count
            if boxes is not None and index >= len(boxes):
                raise PlantPoseError("Give each view its own boxes, or None to detect in it.")
            found = self._find(photo, None if boxes is None else boxes[index], on_skipped_box)
            fruit = with_rendered_masks([each.estimate for each in found], photo.camera)
            views.append(View(T_world_cameras[index], photo.R_photo_camera, fruit))
        if len(views) < 2 or len(views) != len(poses):
            raise wrong_count

        fault = fault_in_poses(views, self._usual_length)
        sized = []
        for index, view in enumerate(views):
            evidence = ViewsEvidence(view, others=views[:index] + views[index + 1 :], fault=fault)
            sizer = Sizer(evidence, self._usual_length)
            sized.append(sizer.settle([Hypothesis(estimate) for estimate in view.fruit]))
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

    def _find(
        self, photo: Photo, boxes: ArrayLike | None, on_skipped_box: OnSkippedBox | None
    ) -> list[Hypothesis]:
        """The fruit as the photo alone shows them, the best score first."""
        if self.method.needs_depth and photo.depth is None:
            raise PlantPoseError(f"{self.method.label} needs depth.", parameters=["depth"])
        estimator = self.estimator
        if isinstance(estimator, FrameEstimator):
            if boxes is not None:
                raise PlantPoseError(
                    f"{self.method.label} finds the fruit by itself, and takes no boxes."
                )
            framed = [_framed(found, photo) for found in estimator.estimate(photo)]
            hypotheses = [hypothesis for hypothesis in framed if hypothesis]
        elif boxes is None:
            hypotheses = self._at_detections(estimator, photo)
        else:
            hypotheses = self._in_boxes(estimator, photo, boxes, on_skipped_box)
        return sorted(hypotheses, key=lambda hypothesis: -hypothesis.estimate.score)

    def _at_detections(self, estimator: CropEstimator, photo: Photo) -> list[Hypothesis]:
        found = MaskNms(photo.camera)
        hypotheses = {}
        for detections in self.detector.passes(photo.image):
            for detection in detections:
                hypothesis = _framed(estimator.estimate(photo, detection, found), photo, detection)
                if hypothesis and hypothesis.estimate.score >= self.min_score:
                    found.add(hypothesis.estimate)
                    hypotheses[hypothesis.estimate] = hypothesis
            if fruit := found.distinct():
                return [hypotheses[estimate] for estimate in fruit]
        return []

    def _in_boxes(
        self,
        estimator: CropEstimator,
        photo: Photo,
        boxes: ArrayLike,
        on_skipped_box: OnSkippedBox | None,
    ) -> list[Hypothesis]:
        hypotheses = []
        for given in box_rows(boxes):
            try:
                detection = Detection(photo.box(given))
            except PlantPoseError as error:
                if on_skipped_box is None:
                    raise
                on_skipped_box(error)
                continue
            if hypothesis := _framed(estimator.estimate(photo, detection, None), photo, detection):
                hypotheses.append(hypothesis)
            elif on_skipped_box is not None:
                kinds = " or ".join(self.wanted)
                message = f"No {kinds} was found in the box {given.tolist()} of {photo.name}."
                on_skipped_box(PlantPoseError(message))
        return hypotheses


def _framed(
    hypothesis: Hypothesis | None, photo: Photo, detection: Detection | None = None
) -> Hypothesis | None:
    """The hypothesis, marked if the frame cuts it off. It is None unless all of it is in front."""
    if hypothesis is None:
        return None
    estimate = hypothesis.estimate
    if not estimate.mesh().vertices[:, 2].min() > 0:
        return None
    detected_box = None if detection is None else detection.box
    marked = replace(estimate, is_cut_off=is_cut_off(estimate, photo.camera, detected_box))
    return replace(hypothesis, estimate=marked)


def _read(source: PhotoSource, camera: CameraSource | None, depth: Array | None = None) -> Photo:
    photo = source if isinstance(source, Photo) else open_photo(source, camera)
    return photo if depth is None else with_depth(photo, np.asarray(depth))


def _method_of(model: Model) -> Method:
    try:
        return method_named(model.description.method)
    except PlantPoseError as error:
        raise error.about(model.folder) from error
