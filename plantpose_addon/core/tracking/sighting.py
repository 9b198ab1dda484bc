"""One frame's estimate of a fruit, in the terms that a track filters."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ..arrays import Array
from ..estimation.estimate import Estimate
from ..geometry.camera import Camera
from ..shape.category import Category

# A fruit that the frame cuts is often fitted to the part that shows.
_CUT_OFF_QUALITY = 0.2
_MIN_QUALITY = 0.05
# For a method that gives no confidence, and the least that any rotation counts for.
_USUAL_CONFIDENCE = 0.7
_MIN_CONFIDENCE = 0.05


@dataclass(frozen=True, eq=False)
class Moment:
    """When and from where a frame was taken.

    Attributes:
        clock: The time, in usual intervals between frames.
        camera: The frame's camera.
        T_world_camera: Its pose in the tracks' own world, which is the first frame's camera.
        has_pose: Whether the world is at rest, and not just the camera's own frame.
    """

    clock: float
    camera: Camera
    T_world_camera: Array
    has_pose: bool

    @property
    def R_world_camera(self) -> Array:
        return self.T_world_camera[:3, :3]

    @property
    def eye(self) -> Array:
        """The camera's position (3,) in the world."""
        return self.T_world_camera[:3, 3]

    def pixel_of(self, sight_line: Array) -> Array:
        """Where (2,) the frame shows a direction (3,) that is given in the world's axes."""
        return self.camera.project(sight_line @ self.R_world_camera)


@dataclass(frozen=True, eq=False)
class Sighting:
    """An estimate in its frame. `is_detected` is false if only a track led to it.

    `is_faint` says that it was detected under the minimum score, and so counts only beside others.
    `is_slid` says that depth gave it only a distance, so that its size and shape count for nothing.
    """

    estimate: Estimate
    moment: Moment
    is_detected: bool = True
    is_faint: bool = False
    is_slid: bool = False

    @cached_property
    def radius(self) -> float:
        """The fruit's size in metres, as `base_radius` measures it."""
        return base_radius(self.estimate.category) * float(np.cbrt(self.estimate.scale.prod()))

    @cached_property
    def sight_line(self) -> Array:
        """The vector (3,) from the camera to the fruit, in the world's axes and the fruit's radii.

        A photo shows this much whatever the true size is.
        """
        return self.moment.R_world_camera @ self.estimate.T_camera_fruit[:3, 3] / self.radius

    @cached_property
    def visible_box(self) -> Array:
        """The box around what shows of the fruit, or around all of it if it has no mask."""
        box = self.estimate.visible_box
        return self.moment.camera.box(self.estimate.mesh().vertices) if box is None else box

    @property
    def quality(self) -> float:
        """The weight of this view of the fruit, which is 1 if all of it shows."""
        share = self.estimate.visible_share
        quality = 1.0 if share is None else share**2
        if self.estimate.is_cut_off:
            quality *= _CUT_OFF_QUALITY
        return max(quality, _MIN_QUALITY)

    @property
    def confidence(self) -> float:
        """How surely its rotation is right."""
        confidence = self.estimate.confidence
        return _USUAL_CONFIDENCE if confidence is None else max(confidence, _MIN_CONFIDENCE)

    @cached_property
    def covariance(self) -> Array:
        """The pose's covariance (6, 6) in the world's axes, or zeros if the method gives none."""
        if self.estimate.covariance is None:
            return np.zeros((6, 6))
        return turned_covariance(self.estimate.covariance, self.moment.R_world_camera)


@lru_cache(maxsize=64)
def base_radius(category: Category) -> float:
    """The root mean square distance of the base mesh's vertices from their mean, in metres."""
    return float(np.sqrt(category.mesh.vertices.var(axis=0).sum()))


def turned_covariance(covariance: Array, R_new_old: Array) -> Array:
    """A pose's covariance (6, 6) in other axes."""
    jacobian = np.zeros((6, 6))
    jacobian[:3, :3] = jacobian[3:, 3:] = R_new_old
    return jacobian @ covariance @ jacobian.T
