"""From a photo to poses: detect, aim a crop, run the network, fit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from .. import presets
from ..core import dope, paper, sizing
from ..core.arrays import Array
from ..core.camera import Camera, aim
from ..core.crop import MARGIN, warp, warp_points
from ..core.detection import box_iou, boxes_from_votes, boxes_from_yolo, distinct, letterbox
from ..core.errors import PlantPoseError
from ..core.estimate import Detection, Estimate
from ..core.finds import Finds
from ..core.maps import Maps
from ..core.rigid import compose
from ..core.solver import Solver
from ..formats.cameras import CameraSource
from ..formats.models import DETECTORS, SHIPPED, Model, model_folder
from ..formats.photos import Photo, open_photo, with_depth

Refinement = Literal["lattice", "axes", "slide"]

MIN_SCORE = 0.5

_AIMS = 4
# Low, because in a bunch the first crop leaves open which fruit is meant.
_MIN_CERTAINTY = 0.6
_WELL_AIMED = 0.87
# Our detector learns on half frames, so it sees the largest fruit only when scaled down.
_ZOOMS, _CLOSE_ZOOMS = (1, 1 / 2, 1 / 3), (2,)
_COARSE_TRUST = 0.95


class Predictor:
    """`Predictor()(photo)` gives each fruit's `Estimate`, the best score first.

    `model` is a folder from `train`, or a shipped model's name. `detector` is such a folder.
    `refine` is what depth may change: all (`lattice`), all but the shape (`axes`), or the size and
    distance alone (`slide`). Only the dense method can do more than slide.
    """

    def __init__(
        self,
        model: Path | str | None = None,
        detector: Path | str | None = None,
        min_score: float = MIN_SCORE,
        refine: Refinement = "lattice",
    ) -> None:
        if refine not in get_args(Refinement):
            raise PlantPoseError(
                f"Refine must be one of {', '.join(get_args(Refinement))}, not {refine!r}."
            )
        name = str(model or "banana")
        self.model = Model(model_folder(model) if model else SHIPPED / name)
        shipped = self.model.folder.parent == SHIPPED
        if self.model.description.method in DETECTORS:
            self.model, detector = Model(SHIPPED / "banana"), detector or model
        known = self.model.description.categories
        self.wanted = [name] if shipped and name in known else known
        self.min_score, self.refine, self._detector_folder = min_score, refine, detector

    @classmethod
    def for_category(
        cls,
        name: str,
        model: Path | str | None,
        detector: Path | str | None,
        min_score: float = MIN_SCORE,
    ) -> "Predictor":
        """One that finds this fruit alone, with its shipped model unless another is given."""
        if model is None and name not in presets.MODELS:
            raise PlantPoseError(
                f"No {name} model is shipped. Train one, and give it as the model."
            )
        predictor = cls(model or SHIPPED / presets.MODELS[name], detector, min_score)
        if name not in predictor.wanted:
            raise PlantPoseError(f"The model knows {', '.join(predictor.wanted)}, not {name}.")
        predictor.wanted = [name]
        return predictor

    def __call__(
        self,
        photo: Photo | Array | Path | str,
        camera: CameraSource | None = None,
        boxes: ArrayLike | None = None,
        depth: Array | None = None,
    ) -> list[Estimate]:
        """`photo` is a file or RGB bytes (H, W, 3). `boxes` (x0, y0, x1, y1) replace detection.

        `depth` (H, W) is Z in metres, with 0 or NaN for no reading.
        """
        photo = photo if isinstance(photo, Photo) else open_photo(photo, camera)
        photo = photo if depth is None else with_depth(photo, np.asarray(depth))
        image, method = Image.fromarray(photo.pixels), self.model.description.method
        if method == "densefusion" and photo.depth is None:
            raise PlantPoseError("DenseFusion needs depth (--depth).")
        if method == "dope" and boxes is not None:
            raise PlantPoseError("DOPE finds the fruit by itself, and takes no boxes.")
        if method == "dope":
            found = self._dope(image, photo.camera)
        elif boxes is None:
            found = self._detected(image, photo)
        else:
            given = (self._estimate(image, photo, Detection(box)) for box in photo.boxes(boxes))
            found = list(filter(None, given))
        solved = method == "densefusion" or (method == "dense" and self.refine != "slide")
        if photo.depth is not None and not solved:
            found = [
                sizing.resized(e, "depth", sizing.from_depth, e.mesh(), photo.camera, photo.depth)
                for e in found
            ]
        return sorted(found, key=lambda estimate: -estimate.score)

    def maps(self, photo: Photo, box: Array) -> tuple[Array, Maps]:
        """The crop at a box, and what the dense network reads in it."""
        description = self.model.description
        if description.method != "dense":
            raise PlantPoseError("Only a dense model has maps to show.")
        aimed = aim(photo.camera, box, description.side, MARGIN)
        pixels = warp(Image.fromarray(photo.pixels), photo.camera, *aimed)
        outputs = self.model.run(pixels)
        return pixels, Maps.read(outputs, self._category_index(outputs[0]))

    def _dope(self, image: Image.Image, camera: Camera) -> list[Estimate]:
        pixels, scale = letterbox(image, self.model.description.side)
        seen = camera.resized(*(max(4, round(side * scale)) for side in image.size))
        found = []
        for category, maps in zip(self.model.categories, self.model.run(pixels)[-1], strict=True):
            if category.name in self.wanted:
                found += dope.decode(
                    category, seen, maps[:9], maps[9:].reshape(8, 2, *maps.shape[1:])
                )
        # Its peaks are lower than the other methods' scores.
        return Finds(camera, (e for e in found if 2 * e.score >= self.min_score)).distinct()

    def _detected(self, image: Image.Image, photo: Photo) -> list[Estimate]:
        found = Finds(photo.camera)
        # Looking closely takes longer than all else, so it is kept for photos that seem empty.
        for zooms in (_ZOOMS, _CLOSE_ZOOMS):
            for detection in self.detect(image, zooms):
                estimate = self._estimate(image, photo, detection, found)
                if estimate and estimate.score >= self.min_score:
                    found.add(estimate)
            if (fruit := found.distinct()) or self.detector.description.method == "yolo":
                break
        return fruit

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

    def detect(self, image: Image.Image, zooms: Sequence[float] = _ZOOMS) -> list[Detection]:
        description = self.detector.description
        names, is_yolo = description.categories, description.method == "yolo"
        found = []
        for zoom in [1.0] if is_yolo else zooms:
            pixels, scale = letterbox(image, int(zoom * description.side), square=is_yolo)
            outputs = self.detector.run(pixels)
            boxes = (
                boxes_from_yolo(outputs[0], names)
                if is_yolo
                else boxes_from_votes(outputs[0], outputs[1], names)
            )
            # A box from a smaller picture is rougher, so the same fruit's finer one goes first.
            trust = 1 if zoom >= 1 else _COARSE_TRUST
            found += [Detection(d.box / scale - 0.5, trust * d.score, d.category) for d in boxes]
        known = self.model.description.categories
        # The later steps can only lower a score.
        return distinct(
            [d for d in found if d.score >= self.min_score and d.category in known], 0.6
        )

    @cached_property
    def _solvers(self) -> list[Solver]:
        return [Solver(category) for category in self.model.categories]

    def _category_index(self, masks: Array) -> int:
        """The pose network sees a fruit closer than the detector does, so it names the category."""
        areas = masks[:, 0].clip(0, 4).sum(axis=(1, 2))
        return int(
            np.where(np.isin(self.model.description.categories, self.wanted), areas, -1).argmax()
        )

    def _estimate(
        self, image: Image.Image, photo: Photo, detection: Detection, known: Finds | None = None
    ) -> Estimate | None:
        """None if it shows no fruit, or leads to one that is `known`."""
        description, box, camera = self.model.description, detection.box, photo.camera
        # A box from the user holds a fruit for sure; a detection that looks unlike one is dropped.
        least = self.min_score / detection.score if detection.category else 0.0
        least_certainty = max(_MIN_CERTAINTY, least) if detection.category else 0.5
        fused = description.method == "densefusion"
        for attempt in range(1, _AIMS + 1):
            if known and known.has_box(box):
                return None
            crop, R_camera_crop = aim(camera, box, description.side, MARGIN)
            pixels = warp(image, camera, crop, R_camera_crop)
            outputs = self.model.run(pixels, _cloud(photo, crop, R_camera_crop) if fused else None)
            if description.method == "plantpose":
                direct = paper.decode(self.model.categories[0], crop, *outputs[:3])
                return replace(direct.turned(R_camera_crop), score=detection.score)
            index = self._category_index(outputs[0])
            # DenseFusion has masks too, which are all that aiming needs.
            maps = Maps(outputs[0][index]) if fused else Maps.read(outputs, index)
            if maps.certainty() < least_certainty:
                return None
            # The network learnt on boxes around the whole fruit, hidden parts included.
            rays = crop.rays(maps.extent()) @ R_camera_crop.T
            if known and known.covers(rays):
                return None
            aimed, box = box, camera.box(rays)
            if attempt == _AIMS or box_iou(aimed[None], box[None]) > _WELL_AIMED:
                break
        if fused:
            category, pose = self.model.categories[index], outputs[1][-1].astype(float)
            offsets = np.zeros((category.space.lattice.count, 3))
            estimate = Estimate(
                category, compose(pose[:, :3], pose[:, 3]), offsets, maps.certainty()
            )
            found = estimate if pose[2, 3] > category.length / 2 else None
        else:
            solver = self._solvers[index]
            if solver.mirror is not None:
                mirrored = Maps.read(self.model.run(pixels[:, ::-1]), index)
                maps = maps.with_mirrored(mirrored, solver.mirror)
            cloud = None if self.refine == "slide" else _cloud(photo, crop, R_camera_crop)
            found = solver.solve(maps, crop, cloud, self.refine == "lattice", least)
        return found and replace(found.turned(R_camera_crop), score=found.score * detection.score)


def _cloud(photo: Photo, crop: Camera, R_camera_crop: Array) -> Array | None:
    if photo.depth is None:
        return None
    return warp_points(photo.depth, photo.camera, crop, R_camera_crop)
