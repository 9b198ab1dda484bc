"""Proposing grasps on an estimated fruit, dropping those that cannot work, and ranking the rest."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from ..core.arrays import Array
from ..core.estimation.estimate import Estimate
from ..core.geometry.pointcloud import PointCloud, sample_surface
from ..core.geometry.transforms import from_Rt, rotation_about, rotation_between, transform, unit
from ..core.shape.canonical_frame import is_elongated
from ..core.threads import one_thread
from .gripper import PAD, Gripper, boxes

APPROACH = 0.12
_SAMPLES, _NEAR_POINTS, _FAR_POINTS = 700, 1500, 400
# The room between each pad and the fruit before closing: the first that is free of obstacles.
_CLEARANCES = (0.012, 0.006, 0.003)
_MARGIN, _SPARE, _FLOOR = 0.002, 0.012, 0.008
_MIN_FACING = np.cos(np.radians(32))
_MOST, _ENOUGH, _GOOD = 16, 6, 0.35
# In a corner only the pads' edges reach the fruit: the tool's shift in X and Z, and the firmness.
_SHIFTS = (
    (0, 0, 1), (0, -0.005, 1.3), (0.007, 0, 1.4), (-0.007, 0, 1.4), (0.007, -0.006, 1.8),
    (-0.007, -0.006, 1.8), (0.011, -0.008, 2.6), (-0.011, -0.008, 2.6),
)  # fmt: skip
# A long fruit's ridges meet the pads about 8° off square, which costs this much friction.
_RIDGED = 1.3
_CORNERS = np.array(list(product((-1, 1), repeat=3)))
# The paper's tilts of 30° and 45°, and straight down, all round the axis.
_SPHERE = np.array(
    [
        rotation_about([0, 0, turn]) @ np.diag([1.0, -1, -1]) @ rotation_about([0, tilt, 0])
        for tilt in np.radians([0, 30, 45])
        for turn in np.radians(np.arange(0, 360, 30) if tilt else np.arange(0, 180, 15))
    ]
)


@dataclass(frozen=True, eq=False)
class Grasp:
    """`T` places the tool. `width` is the fruit's between the pads, and `quality` is 0 to 1.

    `firmness` is how many times harder it must grip than one that meets the pads' middles.
    """

    T: Array
    width: float
    opening: float
    quality: float
    firmness: float = 1.0

    def before(self) -> Array:
        """The pre-grasp pose."""
        return self.T @ from_Rt(t=(0, 0, -APPROACH))


@dataclass(frozen=True, eq=False)
class _Site:
    """The fruit's surface, centre of mass and axis, and what stands around it."""

    surface: PointCloud
    centre: Array
    axis: Array
    up: Array
    table: Array | None
    near: Array


@one_thread
def rank_grasps(
    fruit: Estimate, gripper: Gripper, table: Array | None = None, obstacles: Array | None = None
) -> list[Grasp]:
    """Grasps in the estimate's frame, the best first.

    `table` is a plane (4,) that is positive above it. Without one, up is towards the camera.
    `obstacles` (N, 3) are points of neighbours and of the depth cloud, the fruit's own left out.
    """
    mesh, rng = fruit.mesh(), np.random.default_rng(0)
    surface = sample_surface(mesh, _SAMPLES, rng)
    centre = _centre_of_mass(fruit)
    up = unit(-centre) if table is None else table[:3]
    axis = fruit.T_camera_fruit[:3, :3] @ fruit.category.axis
    if is_elongated(fruit.category.mesh.extent):
        (R, places), least = _antipodal(fruit, mesh.vertices, up), _RIDGED
    else:
        # A fruit on its side points its axis at the table's edge, so the vertical is sampled too.
        poles = (axis * np.copysign(1, axis @ up), up)
        R = np.concatenate([_frame_on(pole) @ _SPHERE for pole in poles])
        places, least = np.tile(centre, (len(R), 1)), 1.0
    if table is not None:
        # A fruit that is a little above the table lies on something, such as a punnet's floor.
        table = table - (0, 0, 0, np.clip((mesh.vertices @ up).min() + table[3], 0, _FLOOR))
        obstacles = None if obstacles is None else obstacles[obstacles @ up + table[3] > 0]
    near = _thinned(obstacles, centre, fruit.shape().extent.max(), rng)
    site, grasps = _Site(surface, centre, axis, up, table, near), list[Grasp]()
    from_above = R[..., 2] @ up < -0.3
    R, places = R[from_above], places[from_above]
    for x, z, firmness in _SHIFTS:
        grasps += _ranked(R, places + R @ (x, 0, z), least * firmness, gripper, site)
        best = max((grasp.quality for grasp in grasps), default=0)
        if len(grasps) >= _ENOUGH and best * (least * firmness) ** 2 > _GOOD:
            break
    return sorted(grasps, key=lambda grasp: -grasp.quality)[:_MOST]


def _ranked(R: Array, places: Array, least: float, gripper: Gripper, site: _Site) -> list[Grasp]:
    places, widths, facing = _close(R, places, site.surface)
    # The weight's lever about the pads' axis must be held by their small torsional friction.
    lever = np.abs(np.sum(np.cross(site.centre - places, site.up) * R[..., 1], axis=1))
    level, downward = 1 - np.abs(R[..., 1] @ site.up), -R[..., 2] @ site.up
    quality = facing**4 * level * (0.7 + 0.3 * downward) / (1 + (lever / 0.01) ** 2)
    # Tips and dimples give a pad little to rest on.
    firmness = least * (1 + 0.6 * (R[..., 1] @ site.axis) ** 4)
    quality /= firmness**2
    usable = (widths > gripper.closed + 0.003) & (widths + 2 * _CLEARANCES[-1] <= gripper.open)
    usable &= facing > _MIN_FACING
    grasps: list[Grasp] = []
    for clearance in _CLEARANCES:
        chosen = np.flatnonzero(usable)
        # The tightest fit is the last chance, so every grasp gets it.
        tried = None if clearance == _CLEARANCES[-1] and len(grasps) < _ENOUGH else 3 * _MOST
        chosen = chosen[np.argsort(-quality[chosen])][:tried]
        openings = np.minimum(widths[chosen] + 2 * clearance, gripper.open)
        room = _room(R[chosen], places[chosen], widths[chosen], openings, site)
        # The camera does not see all of a wall, so room to spare counts.
        worth = np.sqrt(clearance / _CLEARANCES[0] * (room / _SPARE).clip(0, 1)) * quality[chosen]
        free = room > _MARGIN
        grasps += [
            Grasp(
                from_Rt(R[k], places[k]),
                float(widths[k]),
                float(opening),
                float(value),
                float(firmness[k]),
            )
            for k, opening, value in zip(chosen[free], openings[free], worth[free], strict=True)
        ]
        usable[chosen[free]] = False
        # A tighter fit is still worth trying for a grasp that is much better.
        if len(grasps) >= _MOST and quality[usable].max(initial=0) < 2 * max(
            g.quality for g in grasps
        ):
            break
    return grasps


def _centre_of_mass(fruit: Estimate) -> Array:
    shape = fruit.shape()
    corners = shape.vertices[shape.faces]
    volumes = np.sum(shape.face_vectors() * corners[:, 0], axis=1)
    return transform(fruit.T_camera_fruit, volumes @ corners.sum(axis=1) / (4 * volumes.sum()))


def _frame_on(pole: Array) -> Array:
    """A rotation that takes Z to the pole."""
    flip = np.diag([1.0, -1, -1]) if pole[2] < 0 else np.eye(3)
    return rotation_between(flip[:, 2], pole) @ flip


def _antipodal(fruit: Estimate, vertices: Array, up: Array) -> tuple[Array, Array]:
    """Across the middle half of the centre line, from above and from either side of that."""
    along = fruit.category.mesh.vertices @ fruit.category.axis
    along = (along - along.min()) / np.ptp(along)
    stations = np.linspace(0.22, 0.78, 17)
    nearness = np.exp(-(((along - stations[:, None]) / 0.04) ** 2))
    line = nearness @ vertices / nearness.sum(axis=1, keepdims=True).clip(1e-30)
    tangents = unit(line[2:] - line[:-2])
    side = unit(np.cross(up, tangents))
    down = np.cross(side, tangents)
    frames = np.stack([np.cross(side, down), side, down], axis=2)
    rolls = [rotation_about([roll, 0, 0]) for roll in np.radians([0, -15, 15, -30, 30])]
    return np.concatenate([frames @ roll for roll in rolls]), np.tile(line[1:-1], (len(rolls), 1))


def _close(R: Array, places: Array, surface: PointCloud) -> tuple[Array, Array, Array]:
    """Where the pads would meet the fruit: their middle, their gap, and how squarely both touch."""
    x, y, z = (surface.points @ R - (places[:, None] @ R)).transpose(2, 0, 1)
    under = (np.abs(x) < PAD[0]) & (np.abs(z) < PAD[2])
    rows = np.arange(len(R))
    first, last = (
        np.where(under, y, np.inf).argmin(axis=1),
        np.where(under, y, -np.inf).argmax(axis=1),
    )
    slide = R[..., 1]
    facing = np.minimum(
        -np.sum(surface.normals[first] * slide, 1), np.sum(surface.normals[last] * slide, 1)
    )
    low, high = y[rows, first], y[rows, last]
    return places + slide * (low + high)[:, None] / 2, high - low, facing.clip(0)


def _thinned(points: Array | None, centre: Array, length: float, rng: np.random.Generator) -> Array:
    """Densely where the fingers go, and sparsely as far as the palm reaches."""
    if points is None:
        return np.zeros((0, 3))
    gaps = points - centre
    squares, inner = np.einsum("nd,nd->n", gaps, gaps), (length / 2 + 0.04) ** 2
    groups = (
        np.flatnonzero(squares < inner),
        np.flatnonzero((squares >= inner) & (squares < 0.25**2)),
    )
    counts = (_NEAR_POINTS, _FAR_POINTS)
    return points[
        np.concatenate(
            [
                rng.choice(g, min(len(g), n), replace=False)
                for g, n in zip(groups, counts, strict=True)
            ]
        )
    ]


def _room(R: Array, places: Array, widths: Array, openings: Array, site: _Site) -> Array:
    """The open gripper's distance from the points, at the grasp and on its way. 0 at the table."""
    centres, halves = boxes(openings)
    room, table = np.full(len(R), np.inf), site.table
    if table is not None:
        corners = (centres[:, :, None] + halves[:, None] * _CORNERS).reshape(-1, 24, 3)
        heights = (
            corners @ (table[:3] @ R)[..., None] + (places @ table[:3] + table[3])[:, None, None]
        )
        room[heights.min(axis=(1, 2), initial=1) <= _MARGIN] = 0
    local = R.transpose(0, 2, 1) @ site.near.T - (places[:, None] @ R).transpose(0, 2, 1)
    x, y, z = np.abs(local[:, 0]), np.abs(local[:, 1]), local[:, 2]
    # The fingers sweep inward as they close, so nothing may stand between them and the fruit.
    for part, swept in ((0, y > widths[:, None] / 2), (2, True)):
        reach = centres[:, part] + halves[part]
        gaps = np.maximum(np.maximum(x - reach[:, :1], y - reach[:, 1:2]), z - reach[:, 2:])
        room = np.minimum(room, np.where(swept, gaps, np.inf).min(axis=1, initial=np.inf))
    return room
