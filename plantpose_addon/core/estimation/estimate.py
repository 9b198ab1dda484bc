"""What the methods say about one fruit."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ..arrays import Array
from ..geometry.mesh import Mesh
from ..geometry.transforms import from_Rt
from ..shape.category import Category

SizeSource = Literal["category", "depth", "length", "table", "views"]


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fruit's pose and shape.

    `score` says how surely it is there, and `confidence` how surely its rotation is right.
    `covariance` (6, 6) is over a small rotation about the fruit's origin (radians) and its
    position (metres), both in the camera's axes. `T_camera_flipped` is the pose end for end.
    Only the dense method gives the last three.

    `scale` (3,) applies after the offsets. `size_from` says what settled it, `note` why the
    evidence that was given did not, and `unrefined` is the estimate from the picture alone.
    """

    category: Category
    T_camera_fruit: Array
    offsets: Array
    score: float = 1.0
    confidence: float | None = None
    covariance: Array | None = None
    T_camera_flipped: Array | None = None
    scale: Array = field(default_factory=lambda: np.ones(3))
    size_from: SizeSource = "category"
    note: str = ""
    unrefined: "Estimate | None" = None

    def shape(self) -> Mesh:
        """The deformed mesh in the fruit's own frame."""
        return self.category.instance(self.offsets, self.scale)

    def mesh(self) -> Mesh:
        """The deformed mesh in the camera's frame."""
        return self.shape().moved(self.T_camera_fruit)

    def rotated(self, R_new_camera: Array) -> "Estimate":
        """The same fruit, for a camera that is turned on the spot."""
        T, both = from_Rt(R_new_camera), np.kron(np.eye(2), R_new_camera)
        return replace(
            self,
            T_camera_fruit=T @ self.T_camera_fruit,
            covariance=None if self.covariance is None else both @ self.covariance @ both.T,
            T_camera_flipped=None if self.T_camera_flipped is None else T @ self.T_camera_flipped,
            unrefined=self.unrefined and self.unrefined.rotated(R_new_camera),
        )

    def rescaled_along_ray(self, factor: float, source: SizeSource) -> "Estimate":
        """The fruit scaled about the camera, which leaves its picture as it is."""
        farther, both = np.ones((4, 4)), np.repeat([1, factor], 3)
        farther[:3, 3] = factor
        return replace(
            self,
            T_camera_fruit=self.T_camera_fruit * farther,
            covariance=None if self.covariance is None else self.covariance * np.outer(both, both),
            T_camera_flipped=None
            if self.T_camera_flipped is None
            else self.T_camera_flipped * farther,
            scale=self.scale * factor,
            size_from=source,
            unrefined=self,
        )
