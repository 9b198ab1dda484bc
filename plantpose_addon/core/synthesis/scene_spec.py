"""A scene as plain data. Physics engines and renderers are adapters that read it."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..arrays import Array
from ..geometry.camera import Camera
from ..geometry.mesh import Mesh
from ..shape.category import Category, Materials


@dataclass(frozen=True, eq=False)
class Material:
    """sRGB bytes (H, W, 3) or an image file. With no roughness the surface is matt."""

    texture: Array | Path
    roughness: float | None = None


@dataclass(frozen=True, eq=False)
class Fruit:
    """The labels of one fruit. Ripeness is None where it wears the user's own materials."""

    category: Category
    offsets: Array
    ripeness: float | None


@dataclass(frozen=True, eq=False)
class Body:
    """Loose bodies fall. `colliders` are point sets in the body's frame, each taken as convex.

    A `concave` body is the user's environment, which collides by its own triangles.
    """

    mesh: Mesh
    look: Material | Materials
    T_world_body: Array = field(default_factory=lambda: np.eye(4))
    colliders: list[Array] = field(default_factory=list)
    loose: bool = False
    fruit: Fruit | None = None
    concave: bool = False

    def placed(self, T_world_body: Array) -> "Body":
        return replace(self, T_world_body=T_world_body)

    def world_mesh(self) -> Mesh:
        return self.mesh.moved(self.T_world_body)


@dataclass(frozen=True, eq=False)
class Lamp:
    """A distant lamp. `direction` points at it, and `spread` is its angular diameter."""

    direction: Array
    colour: Array
    strength: float
    spread: float


@dataclass(frozen=True, eq=False)
class Sky:
    """An HDRI, turned about Z: a file, or the name of one that Blender ships."""

    hdri: Path | str
    turn: float
    strength: float


@dataclass(frozen=True, eq=False)
class SceneSpec:
    """The floor's top is z = 0. Every loose body's centre must come to rest in the box `keep`."""

    layout: str
    room: list[Body]
    bodies: list[Body]
    keep: Array
    sky: Sky
    lamps: list[Lamp]

    @property
    def fruit(self) -> list[Body]:
        return [body for body in self.bodies if body.fruit]

    def placed(self, poses: list[Array]) -> "SceneSpec":
        """The plan with each of `bodies` at its `T_world_body` in `poses`."""
        return replace(self, bodies=[b.placed(T) for b, T in zip(self.bodies, poses, strict=True)])

    def escaped(self) -> bool:
        for body in self.bodies:
            if body.loose:
                centre = body.world_mesh().surface_centre()
                if not ((centre >= self.keep[0]) & (centre <= self.keep[1])).all():
                    return True
        return False


@dataclass(frozen=True, eq=False)
class View:
    """`target` is the fruit that the camera was aimed at, as an index into the plan's fruit."""

    camera: Camera
    T_world_camera: Array
    target: int | None


@dataclass(frozen=True, eq=False)
class Render:
    """A render: linear light (H, W, 3), Z (infinite in the sky), and 1 + each pixel's fruit."""

    light: Array
    depth: Array
    fruit_index: Array
