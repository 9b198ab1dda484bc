"""From a photo to poses: detect, aim a crop, run the network, fit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from .. import presets
from ..core import paper
from ..core.arrays import Array
from ..core.camera import Camera, aim
from ..core.crop import MARGIN, warp
from ..core.detection import box_iou, boxes_from_votes, boxes_from_yolo, distinct, letterbox
from ..core.errors import PlantPoseError
from ..core.estimate import Detection, Estimate
from ..core.maps import Maps
from ..core.raster import depth_image
from ..core.solver import Solver
from ..formats.cameras import CameraSource
from ..formats.models import DETECTORS, Model
from ..formats.photos import Photo, open_photo

SHIPPED = presets.FOLDER / "models/banana"
MIN_SCORE = 0.5

_MIN_DETECTION = 0.4
_AIMS = 4
_MIN_CERTAINTY = 0.8
_WELL_AIMED = 0.8
_SAME_FRUIT = 0.7


class Predictor:
    """`Predictor()(photo)` gives each fruit's `Estimate`, the best score first.

    `model` and `detector` are folders from `train`. Both default to the shipped banana's.
    """

    def __init__(
        self,
        model: Path | str | None = None,
        detector: Path | str | None = None,
        min_score: float = MIN_SCORE,
    ) -> None:
        self.model, self.min_score = Model(model or SHIPPED), min_score
        if self.model.description.method in DETECTORS:
            self.model, detector = Model(SHIPPED), detector or model
        self._detector_folder = detector

    def __call__(
        self,
        photo: Photo | Array | Path | str,
        camera: CameraSource | None = None,
        boxes: ArrayLike | None = None,
    ) -> list[Estimate]:
        """`photo` is a file or RGB bytes (H, W, 3). `boxes` (x0, y0, x1, y1) replace detection."""
        photo = photo if isinstance(photo, Photo) else open_photo(photo, camera)
        image = Image.fromarray(photo.pixels)
        if boxes is not None:
            found = [
                self._estimate(image, photo.camera, Detection(box)) for box in photo.boxes(boxes)
            ]
            return sorted(filter(None, found), key=lambda estimate: -estimate.score)
        kept: list[Estimate] = []
        for detection in self.detect(image):
            taken = np.array([photo.camera.box(e.mesh().vertices) for e in kept]).reshape(-1, 4)
            if (box_iou(detection.box[None], taken) > _WELL_AIMED).any():
                continue
            estimate = self._estimate(image, photo.camera, detection)
            if estimate and estimate.score >= self.min_score:
                kept.append(estimate)
        return _distinct_fruit(kept, photo.camera)

    @cached_property
    def detector(self) -> Model:
        detector = Model(self._detector_folder or SHIPPED / "detector")
        finds, knows = detector.description.categories, self.model.description.categories
        if detector.description.method not in DETECTORS:
            raise PlantPoseError(f"{detector.folder} is a pose model, not a detector.")
        if not set(finds) & set(knows):
            raise PlantPoseError(
                f"The detector finds {', '.join(finds)}, but the model knows {', '.join(knows)}. "
                "Give boxes (--box), or train a detector and give that (--detector)."
            )
        return detector

    def detect(self, image: Image.Image) -> list[Detection]:
        description = self.detector.description
        names, is_yolo = description.categories, description.method == "yolo"
        found = []
        # Our detector learns on half frames, so it sees the largest fruit only when scaled down.
        for side in [description.side] if is_yolo else [description.side // k for k in (1, 2, 3)]:
            pixels, scale = letterbox(image, side, square=is_yolo)
            outputs = self.detector.run(pixels)
            boxes = (
                boxes_from_yolo(outputs[0], names)
                if is_yolo
                else boxes_from_votes(outputs[0], outputs[1], names)
            )
            found += [replace(detection, box=detection.box / scale - 0.5) for detection in boxes]
        known = self.model.description.categories
        return distinct(
            [d for d in found if d.score >= _MIN_DETECTION and d.category in known], 0.6
        )

    @cached_property
    def _solvers(self) -> list[Solver]:
        return [Solver(category) for category in self.model.categories]

    def _estimate(
        self, image: Image.Image, camera: Camera, detection: Detection
    ) -> Estimate | None:
        description, box = self.model.description, detection.box
        # A box from the user holds a fruit for sure; a detection that looks unlike one is dropped.
        least_certainty = _MIN_CERTAINTY if detection.category else 0.5
        for attempt in range(1, _AIMS + 1):
            crop, R_camera_crop = aim(camera, box, description.side, MARGIN)
            pixels = warp(image, camera, crop, R_camera_crop)
            outputs = self.model.run(pixels)
            if description.method == "plantpose":
                direct = paper.decode(self.model.categories[0], crop, *outputs[:3])
                return replace(direct.turned(R_camera_crop), score=detection.score)
            index = _category_index(outputs[0], description.categories, detection.category)
            solver, maps = self._solvers[index], Maps(*(output[index] for output in outputs))
            if maps.certainty() < least_certainty:
                return None
            # The network learnt on boxes around the whole fruit, hidden parts included.
            aimed, box = box, camera.box(crop.rays(maps.extent()) @ R_camera_crop.T)
            if attempt == _AIMS or box_iou(aimed[None], box[None]) > _WELL_AIMED:
                break
        if solver.mirror is not None:
            mirrored = Maps(*(output[index] for output in self.model.run(pixels[:, ::-1])))
            maps = maps.with_mirrored(mirrored, solver.mirror)
        estimate = solver.solve(maps, crop)
        return estimate and replace(
            estimate.turned(R_camera_crop), score=estimate.score * detection.score
        )


def _category_index(masks: Array, names: Sequence[str], name: str | None) -> int:
    return names.index(name) if name else int(masks[:, 0].clip(0, 4).sum(axis=(1, 2)).argmax())


def _distinct_fruit(estimates: list[Estimate], camera: Camera) -> list[Estimate]:
    """Two boxes on one fruit lead to overlapping meshes. Boxes would not tell that from a bunch."""
    if len(estimates) < 2:
        return estimates
    small = camera.resized(160, max(4, round(160 * camera.height / camera.width)))
    kept: list[tuple[Estimate, Array]] = []
    for estimate in sorted(estimates, key=lambda estimate: -estimate.score):
        mask = np.isfinite(depth_image(estimate.mesh(), small))
        if all(
            (mask & other).sum() <= _SAME_FRUIT * min(mask.sum(), other.sum()) for _, other in kept
        ):
            kept.append((estimate, mask))
    return [estimate for estimate, _ in kept]
