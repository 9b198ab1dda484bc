"""A plant as it is built: shoots first, then fruit on them, then leafy twigs around the fruit."""

import numpy as np

from ...arrays import Array
from ...errors import PlantPoseError
from ...geometry.mesh import Mesh, joined
from ...geometry.transforms import from_Rt, rotation_about, rotation_between, unit
from ...texture.foliage import paint_mottled
from ..foliage import Leaves, points_along, shoot_mesh
from ..props import UP
from ..scene_spec import Body, Material
from .spheres import enclosing_spheres, moved_spheres, spheres_at, touching
from .stems import stem_position

# A shoot or a stalk is kept clear of the fruit at this many points.
_SHOOT_PROBES = 40
_STALK_PROBES = 6
# A leaf's vertices keep this share of its length from the fruit, so that its faces are clear too.
_LEAF_CLEARANCE = 0.06

# A fruit is tried this often at one spur, each time farther from hanging straight down.
_TRIES_PER_SPUR = 24
_SWING_SIGMA = (0.2, 1.1)
# These are in thicknesses of the fruit.
_STALK_LENGTH = (0.12, 0.7)
_STALK_RADIUS = 0.028
# How much a fruit's weight turns it upright from its stalk's direction.
_UPRIGHT_PULL = 0.4
_WOOD_ROUGHNESS = 0.7


class Plant:
    """Shoots, fruit and leaves, of which none passes through a fruit."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._fruit: list[Body] = []
        self._wood: list[Mesh] = []
        self._fruit_spheres = np.empty((0, 4))
        self._wood_spheres = np.empty((0, 4))

    def add_shoot(self, path: Array, radius: float) -> bool:
        """Add a shoot along a path (N, 3) unless a fruit is in its way, and say whether it was."""
        spheres = _spheres_along(path, radius, _SHOOT_PROBES)
        if touching(spheres, self._fruit_spheres).any():
            return False
        self._add_wood(path, radius, spheres)
        return True

    def hang(self, body: Body, spur: Array) -> bool:
        """Hang a fruit by a stalk from a point on a shoot, and say whether there was room."""
        assert body.fruit is not None
        thickness = body.mesh.extent.min()
        radius = _STALK_RADIUS * thickness
        R_upright = rotation_between(body.fruit.category.axis, UP)
        T_upright = from_Rt(R_upright, -R_upright @ stem_position(body))
        own_spheres = enclosing_spheres(body)
        swings = np.linspace(*_SWING_SIGMA, _TRIES_PER_SPUR)
        lengths = np.linspace(*_STALK_LENGTH, _TRIES_PER_SPUR) * thickness
        for swing, length in zip(swings, lengths, strict=True):
            to_spur = unit(UP + np.append(self._rng.normal(0, swing, 2), 0))
            stalk = np.array([spur, spur - length * to_spur])
            R_swing = rotation_between(UP, to_spur + _UPRIGHT_PULL * UP)
            R_spin = rotation_about(UP * self._rng.uniform(0, 2 * np.pi))
            T_world_body = from_Rt(R_swing @ R_spin, stalk[1]) @ T_upright
            spheres = moved_spheres(T_world_body, own_spheres)
            stalk_spheres = _spheres_along(stalk, radius, _STALK_PROBES)
            if self._has_room(spheres, stalk_spheres):
                self._fruit.append(body.placed(T_world_body))
                self._fruit_spheres = np.concatenate([self._fruit_spheres, spheres])
                self._add_wood(stalk, radius, stalk_spheres)
                return True
        return False

    def finish(
        self, leaves: Leaves, *, leaf_length: float, green: Array, wood_colour: Array
    ) -> tuple[list[Body], Array]:
        """The fruit, the wood and those leaves that touch no fruit, and the box (2, 3) of all."""
        clearance = _LEAF_CLEARANCE * leaf_length
        is_clear = [
            not touching(spheres_at(blade.reshape(-1, 3), clearance), self._fruit_spheres).any()
            for blade in leaves.points
        ]
        bark = Material(paint_mottled(wood_colour, self._rng), _WOOD_ROUGHNESS)
        wood = Body(joined(self._wood), bark)
        foliage = leaves.where(np.array(is_clear, bool)).bodies(green, self._rng)
        return [*self._fruit, wood, *foliage], wood.mesh.bounds

    def _has_room(self, spheres: Array, stalk_spheres: Array) -> bool:
        is_above_ground = (spheres[:, 2] > spheres[:, 3]).all()
        return bool(
            is_above_ground
            and not touching(np.concatenate([spheres, stalk_spheres]), self._fruit_spheres).any()
            and not touching(spheres, self._wood_spheres).any()
        )

    def _add_wood(self, path: Array, radius: float, spheres: Array) -> None:
        self._wood.append(shoot_mesh(path, radius))
        self._wood_spheres = np.concatenate([self._wood_spheres, spheres])


def no_room_error(layout: str) -> PlantPoseError:
    return PlantPoseError(
        f"The {layout} has no room for all its fruit. Ask for fewer.", parameters=["recipe"]
    )


def _spheres_along(path: Array, radius: float, count: int) -> Array:
    return spheres_at(points_along(path, np.linspace(0, 1, count)), radius)
