"""The fruit found so far in one photo, so that none is solved for or reported twice."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Array
from ..geometry.camera import MIN_SIDE, Camera
from ..geometry.raster import depth_image
from .detection import box_iou
from .estimate import Estimate

_MASK_WIDTH = 160
_SAME_BOX_IOU = 0.8
# Two masks show the same fruit if more than this share of the smaller lies in the other.
_SAME_FRUIT_OVERLAP = 0.7


class MaskNms:
    """Non-maximum suppression on the rendered masks of estimates.

    Two detections of one fruit lead to masks that overlap. Boxes would not tell that from a bunch.
    """

    def __init__(self, camera: Camera, estimates: Iterable[Estimate] = ()) -> None:
        mask_height = max(MIN_SIDE, round(_MASK_WIDTH * camera.height / camera.width))
        self._camera = camera
        self._mask_camera = camera.resized(_MASK_WIDTH, mask_height)
        self._estimates: list[Estimate] = []
        self._masks: list[Array] = []
        self._boxes = np.zeros((0, 4))
        for estimate in estimates:
            self.add(estimate)

    def add(self, estimate: Estimate) -> None:
        """Notes a fruit, which is given in the camera's frame."""
        mesh = estimate.mesh()
        self._estimates.append(estimate)
        self._masks.append(np.isfinite(depth_image(mesh, self._mask_camera)))
        self._boxes = np.vstack([self._boxes, self._camera.box(mesh.vertices)])

    def has_box(self, box: Array) -> bool:
        """Whether one of the fruit has nearly this box (x0, y0, x1, y1)."""
        return bool((box_iou(box[None], self._boxes) > _SAME_BOX_IOU).any())

    def covers(self, rays: Array) -> bool:
        """Whether most of these rays (N, 3) meet one and the same fruit."""
        last_pixel = np.subtract(self._mask_camera.size, 1)
        pixels = self._mask_camera.project(rays).round().clip(0, last_pixel)
        columns, rows = pixels.astype(int).T
        return any(mask[rows, columns].mean() > _SAME_FRUIT_OVERLAP for mask in self._masks)

    def distinct(self) -> list[Estimate]:
        """The estimates, the best first, without those that mostly overlap a better one."""
        ranked = sorted(
            zip(self._estimates, self._masks, strict=True), key=lambda pair: -pair[0].score
        )
        kept = []
        kept_masks: list[Array] = []
        for estimate, mask in ranked:
            if all(_overlap(mask, better) <= _SAME_FRUIT_OVERLAP for better in kept_masks):
                kept.append(estimate)
                kept_masks.append(mask)
        return kept


def _overlap(a: Array, b: Array) -> float:
    """The intersection of two masks over the area of the smaller."""
    return (a & b).sum() / max(1, min(a.sum(), b.sum()))
