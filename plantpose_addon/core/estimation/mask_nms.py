"""The fruit found so far in one photo, so that none is solved for or reported twice."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Array
from ..geometry.camera import Camera
from ..geometry.raster import depth_image
from .detection import box_iou
from .estimate import Estimate

_WIDTH = 160
_SAME_BOX, _SAME_FRUIT = 0.8, 0.7


class MaskNms:
    """Two boxes on one fruit lead to overlapping meshes. Boxes would not tell that from a bunch."""

    def __init__(self, camera: Camera, estimates: Iterable[Estimate] = ()) -> None:
        self._camera = camera
        self._small = camera.resized(_WIDTH, max(4, round(_WIDTH * camera.height / camera.width)))
        self._found: list[tuple[Estimate, Array]] = []
        self._boxes = np.zeros((0, 4))
        for estimate in estimates:
            self.add(estimate)

    def add(self, estimate: Estimate) -> None:
        mesh = estimate.mesh()
        self._found.append((estimate, np.isfinite(depth_image(mesh, self._small))))
        self._boxes = np.vstack([self._boxes, self._camera.box(mesh.vertices)])

    def has_box(self, box: Array) -> bool:
        return bool((box_iou(box[None], self._boxes) > _SAME_BOX).any())

    def covers(self, rays: Array) -> bool:
        """Whether most of these rays (N, 3) meet one and the same fruit."""
        pixels = self._small.project(rays).round().clip(0, np.subtract(self._small.size, 1))
        columns, rows = pixels.astype(int).T
        return any(mask[rows, columns].mean() > _SAME_FRUIT for _, mask in self._found)

    def distinct(self) -> list[Estimate]:
        """The best first, without those that mostly overlap a better one."""
        kept: list[tuple[Estimate, Array]] = []
        for estimate, mask in sorted(self._found, key=lambda find: -find[0].score):
            shared = (
                (mask & other).sum() / max(1, min(mask.sum(), other.sum())) for _, other in kept
            )
            if max(shared, default=0) <= _SAME_FRUIT:
                kept.append((estimate, mask))
        return [estimate for estimate, _ in kept]
