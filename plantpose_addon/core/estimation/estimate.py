"""The one record of a prediction: an object's pose and shape."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Generic, Literal, Protocol, Self, TypeVar

import numpy as np

from ..arrays import Array
from ..geometry.mesh import Mesh
from ..geometry.transforms import from_Rt
from ..shape.category import Category
from .mask import Mask

SizeSource = Literal["category", "depth", "length", "table", "views"]


class MeshModel(Protocol):
    """What an estimate is of: a `Category`, or the rigid model of a method that has no shapes."""

    @property
    def name(self) -> str: ...

    def instance(self, offsets: Array, scale: Array, /) -> Mesh: ...


if TYPE_CHECKING:
    # A bare `Estimate` is of a `Category`. Python's own TypeVar takes a default only from 3.13.
    import typing_extensions

    Model_co = typing_extensions.TypeVar(
        "Model_co", bound=MeshModel, covariant=True, default=Category
    )
else:
    Model_co = TypeVar("Model_co", bound=MeshModel, covariant=True)


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Generic[Model_co]):
    """A fruit's pose and shape.

    Attributes:
        category: The category, whose base mesh is deformed.
        T_camera_fruit: The pose (4, 4), in metres and with OpenCV's camera axes.
        offsets: How far each lattice point has moved (K, 3), in metres in the fruit's frame.
        score: How surely the fruit is there, from 0 to 1.
        confidence: How surely its rotation is right, from 0 to 1.
        covariance: The pose's covariance (6, 6), over a small rotation about the fruit's origin
            in radians and then its position in metres, both in the camera's axes.
        T_camera_flipped: The pose (4, 4) with the fruit end for end.
        scale: A factor along each of the fruit's axes (3,), applied after the offsets.
        size_from: What settled the true size.
        note: Why the evidence for the size that was given could not be used, if so.
        unrefined: The estimate from the photo alone, if other evidence has changed it.
        mask: The pixels of the upright, undistorted photo that show the fruit.
        visible_share: The visible area over the whole fruit's, from 0 to 1. What lies outside the
            frame counts as hidden.
        is_cut_off: Whether the frame's edge cuts the fruit. Its size and distance may then be far
            off, since a long fruit's end looks like a whole one that is farther away.

    Only the dense method gives `confidence`, `covariance` and `T_camera_flipped`. `mask` and
    `visible_share` are the network's if the method has masks, and else the rendered mesh's.
    """

    category: Model_co
    T_camera_fruit: Array
    offsets: Array
    score: float = 1.0
    confidence: float | None = None
    covariance: Array | None = None
    T_camera_flipped: Array | None = None
    scale: Array = field(default_factory=lambda: np.ones(3))
    size_from: SizeSource = "category"
    note: str = ""
    unrefined: "Estimate[Model_co] | None" = None
    mask: Mask | None = None
    visible_share: float | None = None
    is_cut_off: bool = False

    def __repr__(self) -> str:
        x, y, z = self.T_camera_fruit[:3, 3]
        return (
            f"<Estimate of {self.category.name} at ({x:.3f}, {y:.3f}, {z:.3f}) m, "
            f"score {self.score:.2f}, size from {self.size_from}>"
        )

    @property
    def evidence_failed(self) -> bool:
        """Whether evidence for the size was given but could not be used. `note` says why."""
        return bool(self.note)

    @property
    def size_is_assumed(self) -> bool:
        """Whether the size, and so the distance, is only the usual one."""
        return self.size_from == "category"

    @property
    def visible_box(self) -> Array | None:
        """The box (x0, y0, x1, y1) in pixels around `mask`, or None if it has no pixels."""
        return None if self.mask is None else self.mask.box

    def shape(self) -> Mesh:
        """The deformed mesh in the fruit's own frame, in metres."""
        return self.category.instance(self.offsets, self.scale)

    def mesh(self) -> Mesh:
        """The deformed mesh in the camera's frame, in metres."""
        return self.shape().moved(self.T_camera_fruit)

    def rotated(self, R_new_camera: Array) -> Self:
        """The same fruit, in the frame of a camera that is rotated about its own centre."""
        T_new_camera = from_Rt(R_new_camera)

        covariance = self.covariance
        if covariance is not None:
            jacobian = np.kron(np.eye(2), R_new_camera)
            covariance = jacobian @ covariance @ jacobian.T

        T_flipped = self.T_camera_flipped
        if T_flipped is not None:
            T_flipped = T_new_camera @ T_flipped

        unrefined = self.unrefined
        if unrefined is not None:
            unrefined = unrefined.rotated(R_new_camera)

        return replace(
            self,
            T_camera_fruit=T_new_camera @ self.T_camera_fruit,
            covariance=covariance,
            T_camera_flipped=T_flipped,
            unrefined=unrefined,
        )

    def rescaled_along_ray(self, factor: float, source: SizeSource) -> Self:
        """The fruit with its size and its distance times `factor`, which looks the same."""
        pose_factors = np.ones((4, 4))
        pose_factors[:3, 3] = factor

        covariance = self.covariance
        if covariance is not None:
            sigma_factors = np.repeat([1, factor], 3)
            covariance = covariance * np.outer(sigma_factors, sigma_factors)

        T_flipped = self.T_camera_flipped
        if T_flipped is not None:
            T_flipped = T_flipped * pose_factors

        return replace(
            self,
            T_camera_fruit=self.T_camera_fruit * pose_factors,
            covariance=covariance,
            T_camera_flipped=T_flipped,
            scale=self.scale * factor,
            size_from=source,
            unrefined=self,
        )
