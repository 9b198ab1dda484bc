"""Annotating in a scene: each scan is an object, and its pose there is the frame's annotation."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ...core.alignment.aligner import Alignment
from ...core.alignment.depth_icp import snap
from ...core.arrays import Array
from ...core.custom_properties import ANNOTATIONS, FRAME, SCAN
from ...core.display.drawing import GREEN
from ...core.display.overlay_mesh import OverlayMesh
from ...core.errors import PlantPoseError
from ...core.estimation.estimate import Estimate
from ...core.geometry.transforms import from_Rt
from ...formats.ground_truth.annotations import MARKER, Annotations
from ...formats.imaging.photos import Photo
from ..predictor import Predictor
from ..progress import Progress, Report


def annotations_in(folder: Path) -> Annotations:
    """Read again only if the file has changed, so that what another program saved is kept."""
    path = folder / MARKER
    return _read(folder, path.stat().st_mtime_ns if path.exists() else 0)


@lru_cache(maxsize=1)
def _read(folder: Path, stamp: int) -> Annotations:
    return Annotations(folder)


class AnnotationSession:
    """One annotation scene."""

    def __init__(self, scene: Any) -> None:
        self.scene, self.annotations = scene, annotations_in(Path(scene[ANNOTATIONS]))
        self.index = min(int(scene.get(FRAME, 0)), len(self.annotations.frames) - 1)
        self.frame = self.annotations.frames[self.index]

    def photo(self) -> Photo:
        return self.annotations.shot(self.index).open()

    def objects(self) -> dict[int, Any]:
        """The scans that are in this frame. Of the user's copies of one, the first counts."""
        scans = [obj for obj in self.scene.objects if SCAN in obj and not obj.hide_viewport]
        return {int(obj[SCAN]): obj for obj in reversed(scans)}

    def show(self, cloud: bool) -> None:
        from ...scene.viewport import viewer

        photo = self.photo()
        viewer.show_photo(self.scene, photo.pixels, photo.camera, photo.depth if cloud else None)

    def restore(self) -> None:
        """Put the scans where the file says."""
        poses = self.annotations.poses(self.index)
        for number, obj in self.objects().items():
            obj.hide_viewport = number not in poses
        for number, T in poses.items():
            self.place(number, T)

    def place(self, number: int, T_camera_scan: Array) -> Any:
        from ...scene.viewport import viewer

        obj = next((obj for obj in self.scene.objects if obj.get(SCAN) == number), None)
        if obj is None:
            name, model = self.annotations.scans[number - 1].name, self.annotations.model(number)
            obj = viewer.add_overlay(self.scene, OverlayMesh(name, model, T_camera_scan, GREEN))
            obj[SCAN], obj.lock_scale = number, (True, True, True)
        obj.hide_viewport = False
        viewer.set_pose(obj, T_camera_scan)
        return obj

    def save(self, done: bool | None = None) -> None:
        from ...scene.viewport.viewer import pose_of

        poses = {number: pose_of(obj) for number, obj in self.objects().items()}
        stored = self.annotations.poses(self.index)
        same = poses.keys() == stored.keys() and all(
            np.allclose(poses[n], stored[n], 0, 2e-6) for n in poses
        )
        if done is not None or not same:
            self.annotations.update(self.index, poses, done)

    def go_to(self, index: int, cloud: bool) -> None:
        """A frame that has not been worked on takes over this one's poses."""
        self.save()
        index, annotations = (
            int(np.clip(index, 0, len(self.annotations.frames) - 1)),
            self.annotations,
        )
        carried = annotations.poses(self.index)
        self.index, self.frame = index, annotations.frames[index]
        self.show(cloud)
        self.scene[FRAME] = index
        if not self.frame.poses and not self.frame.done:
            annotations.update(index, carried)
        self.restore()

    def place_in_view(self, number: int) -> Any:
        """In the middle of the picture, at the depth that is measured there."""
        depth, length = self.photo().depth, self.annotations.category_of(number).length
        middle = np.zeros(0) if depth is None else depth[len(depth) // 3 : -len(depth) // 3]
        return self.place(
            number, from_Rt(t=(0, 0, np.median(middle[middle > 0]) if middle.any() else 3 * length))
        )

    def place_by_prediction(
        self, number: int, model: Path | str | None, detector: Path | None
    ) -> Any:
        """At the best prediction that no other scan lies on."""
        from ...scene.viewport.viewer import pose_of

        category, photo = self.annotations.category_of(number), self.photo()
        taken = [pose_of(obj)[:3, 3] for other, obj in self.objects().items() if other != number]
        for estimate in Predictor.for_category(category.name, model, detector)(photo):
            place = estimate.T_camera_fruit[:3, 3]
            free = all(
                np.linalg.norm(place - other) > category.mesh.extent.min() / 2 for other in taken
            )
            if free:
                return self.place(number, _at_size(estimate, self.annotations, number))
        raise PlantPoseError(f"No {category.name} was found here. Place it by points or by hand.")

    def snap(self, number: int) -> float:
        """Returns the share of the scan's pixels whose depth agrees."""
        from ...scene.viewport.viewer import pose_of

        photo, obj = self.photo(), self.objects().get(number)
        if photo.depth is None or obj is None:
            raise PlantPoseError(
                "Place the scan first." if obj is None else "This frame has no depth."
            )
        T, agreement = snap(self.annotations.model(number), pose_of(obj), photo.camera, photo.depth)
        self.place(number, T)
        return agreement


def send(estimate: Estimate, photo: Path | None, folder: Path, number: int) -> int:
    """Annotate a photo with an estimate, as the scan `number` or, for 0, as a new scan."""
    annotations = annotations_in(folder)
    frames = range(len(annotations.frames))
    index = next((k for k in frames if photo and photo.resolve() in annotations.photos_of(k)), None)
    if index is None:
        raise PlantPoseError(f"This photo is not among the frames of the annotations in {folder}.")
    if annotations.frames[index].done:
        raise PlantPoseError("That frame is marked as done. Open it under Annotate to change it.")
    if number > len(annotations.scans):
        raise PlantPoseError(f"The annotations have only {len(annotations.scans)} scans.")
    if not number:
        fit = Alignment(
            estimate.category,
            "lattice",
            1.0,
            True,
            from_Rt(),
            estimate.scale,
            estimate.offsets,
            0,
            0,
            "good",
            "",
        )
        number = annotations.add_scan(f"Predicted {estimate.category.name}", estimate.shape(), fit)
    annotations.update(index, annotations.poses(index) | {number: estimate.T_camera_fruit})
    return index


def export(folder: str, report: Report) -> str:
    count = Annotations(folder).export(lambda done, total: report(Progress(done, total)))
    return f"Exported {count} frames as a BOP test set."


def _at_size(estimate: Estimate, annotations: Annotations, number: int) -> Array:
    """Without depth, the scan's own length says how far away it is."""
    if estimate.size_from == "category":
        estimate = estimate.rescaled_along_ray(
            annotations.model(number).extent.max() / estimate.shape().extent.max(), "length"
        )
    return estimate.T_camera_fruit
