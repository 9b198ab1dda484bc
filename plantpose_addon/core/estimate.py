"""What the methods say about one fruit."""

from dataclasses import dataclass, replace

import numpy as np

from .arrays import Array
from .category import Category
from .mesh import Mesh
from .rigid import compose


@dataclass(frozen=True, eq=False)
class Detection:
    """`box` is (x0, y0, x1, y1). A box that the user gave has no category."""

    box: Array
    score: float = 1.0
    category: str | None = None


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fruit's pose and shape.

    `score` says how surely it is there, and `confidence` how surely its rotation is right.
    `covariance` (6, 6) is over a small rotation about the fruit's origin (radians) and its
    position (metres), both in the camera's axes. `T_camera_flipped` is the pose end for end.
    The paper's method gives none of the last three.
    """

    category: Category
    T_camera_fruit: Array
    offsets: Array
    score: float = 1.0
    confidence: float | None = None
    covariance: Array | None = None
    T_camera_flipped: Array | None = None

    def shape(self) -> Mesh:
        """The deformed mesh in the fruit's own frame."""
        return self.category.instance(self.offsets)

    def mesh(self) -> Mesh:
        """The deformed mesh in the camera's frame."""
        return self.shape().moved(self.T_camera_fruit)

    def turned(self, R_new_camera: Array) -> "Estimate":
        """The same fruit, for a camera that is turned on the spot."""
        T, both = compose(R_new_camera), np.kron(np.eye(2), R_new_camera)
        return replace(
            self,
            T_camera_fruit=T @ self.T_camera_fruit,
            covariance=None if self.covariance is None else both @ self.covariance @ both.T,
            T_camera_flipped=None if self.T_camera_flipped is None else T @ self.T_camera_flipped,
        )
