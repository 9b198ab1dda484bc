"""A true object's model: a mesh file, or an instance of a category."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from ...core.arrays import Array
from ...core.geometry.mesh import Mesh
from ...core.shape.category import Category
from ...core.shape.symmetry import Symmetry
from ..meshes import read_mesh


@dataclass(frozen=True, eq=False)
class ObjectModel:
    """A true object, whose `number` is BOP's `obj_id`.

    An estimate of one object can match any other of the same `kind`. The mesh is the file `path`,
    or else the category under `offsets` (K, 3), or else unknown. A model that has a category is
    in that category's frame. `diameter` is the one that the dataset states, in metres. A method's
    own shape may be a model too, whose `stated_mesh` takes the place of a file.
    """

    number: int
    kind: str
    path: Path | None = None
    metres_per_unit: float = 1.0
    category: Category | None = None
    offsets: Array | None = None
    symmetry: Symmetry = field(default_factory=Symmetry)
    ripeness: float | None = None
    diameter: float | None = None
    stated_mesh: Mesh | None = None

    def mesh(self) -> Mesh | None:
        """The mesh in the model's own frame, in metres."""
        if self.path is None and self.category is not None:
            return self.category.instance(self.offsets)
        return self._file_mesh

    def base_mesh(self) -> Mesh | None:
        """The mesh before any offsets, which all instances of a category share."""
        if self.path is None and self.category is not None:
            return self.category.mesh
        return self._file_mesh

    @cached_property
    def centre(self) -> Array:
        """The centre (3,) of the base mesh's bounding box, or the origin if there is no mesh."""
        mesh = self.base_mesh()
        return np.zeros(3) if mesh is None else mesh.bounds.mean(axis=0)

    @cached_property
    def length(self) -> float | None:
        """The longest side of that box, in metres."""
        mesh = self.base_mesh()
        return None if mesh is None else float(mesh.extent.max())

    @cached_property
    def _file_mesh(self) -> Mesh | None:
        if self.path is None:
            return self.stated_mesh
        return read_mesh(self.path).scaled(self.metres_per_unit)
