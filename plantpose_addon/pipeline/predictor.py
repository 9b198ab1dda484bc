"""From a photo to its fruit: read, detect, estimate, and settle the true size."""

from collections.abc import Iterable, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from .. import presets
from ..core.arrays import Array
from ..core.errors import PlantPoseError
from ..core.estimation.detection import Detection, best_first
from ..core.estimation.estimate import Estimate
from ..core.estimation.visibility import with_rendered_masks
from ..core.geometry.units import checked_length
from ..core.shape.category import Category
from ..formats.categories import load_category
from ..formats.ground_truth.poses import rigid_pose
from ..formats.imaging.cameras import CameraSource
from ..formats.imaging.photos import Photo, PhotoInput, open_photo, with_depth
from ..formats.model_sets import ModelSet
from ..formats.models import Model
from .estimators.base import CropEstimator, FrameEstimator, Hypothesis, Refinement
from .estimators.category_fit import DEPTH_FIT, NEEDS_BOXES, CategoryFitter
from .estimators.dense import DenseEstimator
from .estimators.detectors import Detector
from .estimators.known_shape import known_shape, with_shape_digest
from .estimators.true_size import Sizer, evidence_for
from .estimators.views import SolvedView, settle_views
from .finder import Finder, method_of, models_for
from .given_boxes import Boxes, OnSkippedBox, fit_in_boxes
from .methods import Method
from .world_frame import in_world

PhotoSource = Photo | PhotoInput

MIN_SCORE = 0.5


class Predictor:
    """Finds the pose and shape of fruit in photos. Load it once, and call it for each photo.

    Args:
        model: A folder from `train`, `add_fruit` or `fine_tune`, or the name of one shipped kind.
            The default finds all eight of those.
        detector: A detector's folder from `train`, in place of the shipped one.
        min_score: From 0 to 1. Detected fruit that score less are dropped.
        refine: What depth may change: everything (`lattice`), all but the shape (`axes`), or only
            the size and distance (`slide`). Only the dense method can do more than slide.
        usual_length_mm: About how long the variety is, in place of its category's length. Without
            evidence the fruit have this size, and evidence is believed only for sizes near it.
        category: A category, its folder or a preset's name, in place of a model. Its shape is then
            fitted to the depth in each given box or mask, with no network.
        scan: A scan of the very fruit that the photos show, or its folder from `align`. The fruit
            then has that size and shape. The model or the category must be of its kind alone.
    """

    def __init__(
        self,
        model: Path | str | None = None,
        detector: Path | str | None = None,
        min_score: float = MIN_SCORE,
        refine: Refinement = "lattice",
        usual_length_mm: float | None = None,
        *,
        category: Category | Path | str | None = None,
        scan: Path | str | None = None,
    ) -> None:
        if refine not in get_args(Refinement):
            choices = ", ".join(get_args(Refinement))
            raise PlantPoseError(f"Refine must be one of {choices}, not {refine!r}.")
        self.min_score = _checked_score(min_score)
        self.refine = refine
        self._usual_length = None if usual_length_mm is None else checked_length(usual_length_mm)
        self._fitter = None
        if category is None:
            self._models = models_for(model, detector)
        elif model or detector:
            raise PlantPoseError(
                "A category is fitted with no network, so give it without a model or a detector.",
                parameters=["category", "model" if model else "detector"],
            )
        else:
            self._fitter = CategoryFitter(load_category(category))
        self._known = None if scan is None else known_shape(Path(scan), self._scanned_category())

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
        predictor = cls(model, detector, min_score)
        if name not in predictor.wanted:
            raise PlantPoseError(f"The model knows {', '.join(predictor.wanted)}, not {name}.")
        predictor._models = predictor._models.only([name])
        return predictor

    def with_min_score(self, min_score: float) -> "Predictor":
        """One with the same models and settings, but for this minimum score."""
        other = copy(self)
        other.min_score = _checked_score(min_score)
        vars(other).pop("_finder", None)
        return other

    def __repr__(self) -> str:
        return f"<Predictor of {', '.join(self.wanted)}>"

    def __call__(
        self,
        photo: PhotoSource,
        camera: CameraSource | None = None,
        boxes: Boxes | None = None,
        depth: Array | None = None,
        *,
        length_mm: float | None = None,
        table: Sequence[float] | None = None,
        T_world_camera: ArrayLike | None = None,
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
            boxes: Rows of (x0, y0, x1, y1) in pixels, or `Detection`s, in place of detection.
            depth: Z (H, W) in metres, with 0 or NaN for no reading.
            length_mm: The length of every fruit.
            table: The upward normal of the table under the fruit in the camera's axes, and then
                the camera's height over it in millimetres.
            T_world_camera: The camera's pose (4, 4) in metres, which gives each fruit its
                `T_world_fruit`.
            on_skipped_box: A function that gets an error for each box that cannot be used or shows
                no fruit, while the other boxes are used. Without one, a box that cannot be used is
                raised.
        """
        if self._known is not None and (length_mm is not None or table is not None):
            raise PlantPoseError(
                "The scan gives the size, so give neither a length nor a table.",
                parameters=["scan"],
            )
        photo = _read(photo, camera, depth)
        evidence = evidence_for(photo, length_mm, table)
        sizer = Sizer(evidence, self._usual_length, may_reject=boxes is None)
        fruit = sizer.settle(self._find(photo, boxes, on_skipped_box))
        return in_world(with_rendered_masks(fruit, photo.camera), photo, T_world_camera)

    def detect(self, photo: PhotoSource, camera: CameraSource | None = None) -> list[Detection]:
        """The box, kind and score of each fruit in a photo, without their poses."""
        return best_first(self._finder.detect(_read(photo, camera)))

    def from_views(
        self,
        photos: Iterable[PhotoSource],
        poses: Sequence[ArrayLike],
        camera: CameraSource | None = None,
        boxes: Sequence[Boxes | None] | None = None,
        *,
        on_skipped_box: OnSkippedBox | None = None,
    ) -> list[list[Estimate]]:
        """The fruit in each of several photos of one still scene.

        Each fruit's pose, size and shape are fitted to all the photos that show it, and it has the
        same `track` in each.

        Args:
            photos: Two or more, each given as a single photo is. A `Photo` may have depth.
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
            if photo.camera_origin != "given":
                raise PlantPoseError("Views need the camera that took them.", parameters=["camera"])
            if index >= len(T_world_cameras):
                raise wrong_count
            if boxes is not None and index >= len(boxes):
                raise PlantPoseError("Give each view its own boxes, or None to detect in it.")
            own_boxes = None if boxes is None else boxes[index]
            view = SolvedView.of(
                photo,
                T_world_cameras[index],
                self._find(photo, own_boxes, on_skipped_box),
                self._usual_length,
                may_reject=own_boxes is None,
            )
            views.append(view)
        if len(views) < 2 or len(views) != len(poses):
            raise wrong_count
        return settle_views(views, self._usual_length)

    @property
    def wanted(self) -> list[str]:
        """The kinds of fruit that it finds."""
        return [self._fitter.category.name] if self._fitter else self._models.kinds

    @property
    def models(self) -> ModelSet:
        """All its networks."""
        if self._fitter:
            raise PlantPoseError("A category is fitted with no network.", parameters=["model"])
        return self._models

    @property
    def model(self) -> Model:
        """The pose model, or the first of several."""
        return self.models.poses[0]

    @property
    def method(self) -> Method:
        """The method of `model`."""
        return DEPTH_FIT if self._fitter else method_of(self.model)

    @property
    def categories(self) -> list[Category]:
        """The categories of all its pose models, in a fixed order."""
        return [self._fitter.category] if self._fitter else self._models.categories

    @property
    def sha256(self) -> str:
        """A digest of its pose networks or its category, and of the scan's shape."""
        digest = self._fitter.sha256 if self._fitter else self._models.sha256
        return digest if self._known is None else with_shape_digest(digest, self._known)

    @property
    def detector_sha256(self) -> str:
        """A digest of the networks that find and name the boxes."""
        return self._finder.detector_sha256

    @property
    def estimator(self) -> CropEstimator | FrameEstimator:
        """The own part of the work of `model`'s method."""
        return self.estimator_for(None)

    def estimator_for(self, kind: str | None) -> CropEstimator | FrameEstimator:
        """The estimator of the pose model for one of the wanted kinds, or else `model`'s."""
        return self._finder.estimator_for(kind)

    @property
    def detector(self) -> Detector:
        """Loaded on first use, since given boxes and some methods need none."""
        if self._fitter:
            raise PlantPoseError(NEEDS_BOXES, parameters=["boxes"])
        return self._finder.detectors[0]

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.models, min_score=self.min_score, refine=self.refine, known=self._known)

    def _scanned_category(self) -> Category:
        """The category that a scan is of."""
        if len(self.wanted) > 1:
            raise PlantPoseError(
                f"A scan is of one kind. Give a model for only one of {', '.join(self.wanted)}.",
                parameters=["model"],
            )
        if not self._fitter and not issubclass(self.method.estimator_class(), DenseEstimator):
            raise PlantPoseError(f"{self.method.label} cannot use a scan.", parameters=["scan"])
        return next(each for each in self.categories if each.name in self.wanted)

    def _find(
        self, photo: Photo, boxes: Boxes | None, on_skipped_box: OnSkippedBox | None
    ) -> list[Hypothesis]:
        """The fruit as the photo alone shows them, the best score first."""
        if self.method.needs_depth and photo.depth is None:
            raise PlantPoseError(f"{self.method.label} needs depth.", parameters=["depth"])
        if self._fitter:
            hypotheses = fit_in_boxes(self._fitter, photo, boxes, self._known, on_skipped_box)
        else:
            hypotheses = self._finder.find(photo, boxes, on_skipped_box)
        return sorted(hypotheses, key=lambda hypothesis: -hypothesis.estimate.score)


def _checked_score(min_score: float) -> float:
    if not 0 <= min_score <= 1:
        raise PlantPoseError(
            f"The minimum score must be from 0 to 1, not {min_score:g}.", parameters=["min_score"]
        )
    return min_score


def _read(source: PhotoSource, camera: CameraSource | None, depth: Array | None = None) -> Photo:
    photo = source if isinstance(source, Photo) else open_photo(source, camera)
    return photo if depth is None else with_depth(photo, np.asarray(depth))
