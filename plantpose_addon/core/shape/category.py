"""A category: one base mesh, with all that says how its instances vary and look."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec import structs

from ..arrays import Array
from ..geometry.mesh import Mesh, wrapped_uv
from ..settings import Axis, Settings
from ..texture.skin import Skin
from .bounds import Bounds
from .lattice import Size
from .shape_space import ShapeSpace, space_of
from .variation import Variation


class Traits(Settings, frozen=True):
    """`axis` runs from the blossom end to the stem. An `axial` fruit looks alike all round it."""

    name: str
    lattice: Size = (3, 3, 3)
    axis: Axis = "z"
    symmetry: Literal["none", "axial"] = "none"
    bounds: Bounds = Bounds()
    skins: tuple[Skin, ...] = ()


@dataclass(frozen=True)
class Materials:
    """A .blend file with the base mesh in the user's own materials, and a digest of their look."""

    path: Path
    digest: str


@dataclass(frozen=True, eq=False)
class Category:
    """The mesh is in metres. It wears `materials` or, without them, one of the traits' skins.

    `skin_coordinates` (N, 2) say how far along and around the fruit each vertex lies.
    `T_base_source` maps the mesh's original file into this frame, scale included.
    `examples` (E, K, 3) are the offsets of known shapes, which random ones will resemble.
    """

    traits: Traits
    mesh: Mesh
    skin_coordinates: Array
    T_base_source: Array
    materials: Materials | None = None
    examples: Array | None = None

    @property
    def name(self) -> str:
        return self.traits.name

    @property
    def axis(self) -> Array:
        return np.eye(3)["xyz".index(self.traits.axis)]

    @property
    def length(self) -> float:
        return float(self.mesh.extent.max())

    @cached_property
    def space(self) -> ShapeSpace:
        return space_of(self.mesh.vertices, self.traits.lattice)

    @cached_property
    def variation(self) -> Variation:
        return Variation(self.space, self.traits.bounds, int(self.axis.argmax()), self.examples)

    @cached_property
    def _skin_uv(self) -> Array:
        return wrapped_uv(self.skin_coordinates, self.mesh.faces)

    def instance(self, offsets: Array | None = None, scale: Array | float = 1.0) -> Mesh:
        """The mesh under offsets (K, 3), then a scale (3,), with the UVs that skins need."""
        vertices = self.mesh.vertices if offsets is None else self.space.deform(offsets)
        return Mesh(vertices * scale, self.mesh.faces, self._skin_uv)

    def without_materials(self) -> "Category":
        """Without the user's materials, which estimating a pose does not need."""
        return replace(self, materials=None)

    def resized(self, scale: Array) -> "Category":
        """The same category, scaled along its three axes. It keeps no materials of its own."""
        examples = None if self.examples is None else self.examples * scale
        return replace(self.without_materials(), mesh=self.mesh.scaled(scale), examples=examples)

    def with_lattice(self, size: Size) -> "Category":
        """The same category on another lattice, with its examples fitted anew."""
        new = replace(self, traits=structs.replace(self.traits, lattice=size))
        if self.examples is None:
            return new
        return replace(
            new, examples=np.array([new.space.refit(self.space, e) for e in self.examples])
        )
