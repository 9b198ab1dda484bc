"""Estimates of rigid objects, as other methods give them: a label, a pose and a score."""

from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.estimation.estimate import Estimate
from ...core.geometry.mesh import Mesh
from ...core.shape.category import Category
from ..ground_truth.object_model import ObjectModel

# An object's number or its name.
Label = int | str

_NO_OFFSETS = np.zeros((0, 3))


@dataclass(frozen=True, eq=False)
class RigidModel:
    """What takes the place of a category in the estimate of a rigid object.

    A results file holds only the `label`. The ground truth then tells which `object_model` that
    means. DOPE's poses place the centre of the model's bounding box, so its `origin_is_box_centre`.
    """

    label: Label
    object_model: ObjectModel | None = None
    origin_is_box_centre: bool = False

    @property
    def name(self) -> str:
        return str(self.label)

    @property
    def has_mesh(self) -> bool:
        return self.object_model is not None and self.object_model.base_mesh() is not None

    def instance(self, offsets: Array, scale: Array, /) -> Mesh:
        """The model's mesh under a scale (3,). It has no lattice, so offsets do not apply."""
        mesh = None if self.object_model is None else self.object_model.mesh()
        if mesh is None:
            raise PlantPoseError(f"There is no model of {self.name}.")
        return mesh.scaled(scale)


# An estimate of ours or of any other method.
AnyEstimate = Estimate[Category | RigidModel]


def rigid_estimate(model: RigidModel, T_camera_model: Array, score: float = 1.0) -> AnyEstimate:
    """The estimate of a rigid object at a pose (4, 4), in metres."""
    return Estimate(model, T_camera_model, _NO_OFFSETS, score)


def is_deformable(estimate: AnyEstimate) -> TypeGuard[Estimate]:
    """Whether the estimate is of a category, and so has a lattice."""
    return isinstance(estimate.category, Category)


def label_of(estimate: AnyEstimate) -> Label:
    """What its method calls the object."""
    model = estimate.category
    return model.label if isinstance(model, RigidModel) else model.name


def shape_if_known(estimate: AnyEstimate) -> Mesh | None:
    """The mesh in the object's own frame, or None for a rigid object that has no model."""
    model = estimate.category
    if isinstance(model, RigidModel) and not model.has_mesh:
        return None
    return estimate.shape()
