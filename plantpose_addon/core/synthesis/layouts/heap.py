"""Heaping bodies without physics: each is lowered into the deepest hollow of those before it.

The heap is a height map, so no two bodies overlap, and each rests on the floor or on another.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import ConvexHull

from ...arrays import Array
from ...geometry.camera import Camera
from ...geometry.mesh import Mesh, joined
from ...geometry.raster import depth_image
from ...geometry.transforms import from_Rt, random_rotation, rotation_about, rotation_between
from ..props import UP
from ..scene_spec import Body

# Bodies that move as one, such as a hand of bananas. Their poses are in the group's frame.
Group = list[Body]

# The height map has this many cells across a typical body, and at most that many along any group.
_CELLS_PER_THICKNESS = 20
_MAX_CELLS_PER_LENGTH = 90
# A hollow is looked for at every so many cells, and then at each cell around the best.
_SEARCH_STRIDE = 4
# The first search feels a group's underside at only about this many cells along each side.
_ROUGH_CELLS = 14
# The slope by which places near the middle are preferred, which makes a mound.
_MOUND_SLOPE = 0.08
# From this many cells away, a pinhole camera is as good as an orthographic one.
_FAR_CELLS = 1e5

# A group that is this many times as long as it is thick lies down, and others take any rotation.
_LYING_ELONGATION = 1.5
_LYING_TRIES = 5
_TILT_SIGMA = 0.25
# A body is buried if less than this share of it shows from above.
_MIN_EXPOSED_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class _Relief:
    """The heights (X, Y) of a mesh's underside and top, which are infinite beside it.

    `corner` (2,) is where the middle of the first cell lies.
    """

    underside: Array
    top: Array
    corner: Array


@dataclass(frozen=True, eq=False)
class _Landing:
    """Where a group comes to rest: the heap's cells under it, and its top's heights there."""

    T_world_group: Array
    window: tuple[slice, slice]
    top: Array
    cost: float


def group_mesh(group: Group) -> Mesh:
    """All of a group's bodies as one mesh, in the group's frame."""
    return joined([body.world_mesh() for body in group])


def heap(groups: list[Group], size: Array, rng: np.random.Generator, *, level: bool) -> list[Body]:
    """The groups' bodies at rest on a rectangle of `size` (2,), which is centred on the origin.

    The rectangle must be wider than any group's diameter. With `level`, each group lies as it
    would on a table, and the rectangle should have room for all side by side.
    """
    if not groups:
        return []
    meshes = [group_mesh(group) for group in groups]
    thickness = np.median([body.mesh.extent.min() for group in groups for body in group])
    longest = max(mesh.extent.max() for mesh in meshes)
    cell = max(thickness / _CELLS_PER_THICKNESS, longest / _MAX_CELLS_PER_LENGTH)
    height_map = _HeightMap(size, float(cell))

    landings = []
    for mesh in meshes:
        candidates = [height_map.lower(mesh, R) for R in _rotations(mesh, rng, level=level)]
        landing = min(candidates, key=lambda candidate: candidate.cost)
        height_map.add(landing)
        landings.append(landing)

    bodies = []
    for group, landing in zip(groups, landings, strict=True):
        is_buried = height_map.exposed_share(landing) < _MIN_EXPOSED_SHARE
        for body in group:
            T_world_body = landing.T_world_group @ body.T_world_body
            bodies.append(replace(body, T_world_body=T_world_body, is_buried=is_buried))
    return bodies


class _HeightMap:
    """The top of a heap, in square cells that are `cell` metres wide."""

    def __init__(self, size: Array, cell: float) -> None:
        shape = (size / cell).astype(int)
        self._cell = cell
        self._heights = np.zeros(shape, np.float32)
        self._corner = -(shape - 1) * cell / 2

    def lower(self, mesh: Mesh, R: Array) -> _Landing:
        """The lowest place for a mesh at this rotation."""
        T_centred = from_Rt(R, -R @ mesh.bounds.mean(axis=0))
        relief = _relief(mesh.moved(T_centred), self._cell)
        windows = sliding_window_view(self._heights, relief.top.shape)
        last = np.array(windows.shape[:2]) - 1

        def best_of(low: Array, high: Array, stride: int, skip: int) -> tuple[Array, float, float]:
            xs = np.arange(low[0], high[0] + 1, stride)
            ys = np.arange(low[1], high[1] + 1, stride)
            rows = windows[:, low[1] : high[1] + 1 : stride, ::skip, ::skip]
            underside = relief.underside[::skip, ::skip]
            heights = np.array([(rows[x] - underside).max(axis=(1, 2)) for x in xs])
            from_middle = np.hypot(xs[:, None] - last[0] / 2, ys - last[1] / 2) * self._cell
            costs = heights + _MOUND_SLOPE * from_middle
            i, j = np.unravel_index(costs.argmin(), costs.shape)
            return np.array([xs[i], ys[j]]), float(heights[i, j]), float(costs[i, j])

        skip = max(1, int(np.sqrt(relief.top.size) / _ROUGH_CELLS))
        rough, _, _ = best_of(np.zeros(2, int), last, stride=_SEARCH_STRIDE, skip=skip)
        low = (rough - _SEARCH_STRIDE).clip(0)
        high = np.minimum(rough + _SEARCH_STRIDE, last)
        start, height, cost = best_of(low, high, stride=1, skip=1)

        xy = self._corner + start * self._cell - relief.corner
        stop = start + relief.top.shape
        return _Landing(
            T_world_group=from_Rt(t=np.append(xy, height)) @ T_centred,
            window=(slice(start[0], stop[0]), slice(start[1], stop[1])),
            top=relief.top + np.float32(height),
            cost=cost,
        )

    def add(self, landing: _Landing) -> None:
        self._heights[landing.window] = np.maximum(self._heights[landing.window], landing.top)

    def exposed_share(self, landing: _Landing) -> float:
        """The share of a landed group that nothing covers."""
        is_exposed = self._heights[landing.window] <= landing.top
        return float(is_exposed.sum() / np.isfinite(landing.top).sum())


def _relief(mesh: Mesh, cell: float) -> _Relief:
    corner = mesh.bounds[0, :2]
    cells = (mesh.vertices[:, :2] - corner) / cell
    nearest_cells = np.rint(cells).astype(int)
    count_x, count_y = nearest_cells.max(axis=0) + 1
    # The camera's rows run along X.
    camera = Camera(
        fx=_FAR_CELLS, fy=_FAR_CELLS, cx=0.0, cy=0.0, width=int(count_y), height=int(count_x)
    )

    def lowest(heights: Array) -> Array:
        vertices = np.column_stack([cells[:, ::-1], heights / cell + _FAR_CELLS])
        lows = (depth_image(mesh.with_vertices(vertices), camera) - _FAR_CELLS) * cell
        # The vertices add what passes between the cells' middles, such as a thin stem.
        np.minimum.at(lows, tuple(nearest_cells.T), heights)
        return lows.astype(np.float32)

    z = mesh.vertices[:, 2]
    return _Relief(underside=lowest(z), top=-lowest(-z), corner=corner)


def _rotations(mesh: Mesh, rng: np.random.Generator, *, level: bool) -> list[Array]:
    """The rotations to try a group at. A long one may tilt, to follow what lies under it."""
    if not level and mesh.extent.max() < _LYING_ELONGATION * mesh.extent.min():
        return [random_rotation(rng)]
    R_lying = _resting_rotation(mesh, rng)
    rotations = []
    for attempt in range(1 if level else _LYING_TRIES):
        tilt = rng.normal(0, _TILT_SIGMA, 3) if attempt else np.zeros(3)
        R_spin = rotation_about(UP * rng.uniform(0, 2 * np.pi))
        rotations.append(rotation_about(tilt) @ R_spin @ R_lying)
    return rotations


def _resting_rotation(mesh: Mesh, rng: np.random.Generator) -> Array:
    """A rotation at which a mesh lies still on a table. Larger footprints are likelier."""
    hull = ConvexHull(mesh.vertices)
    normals = hull.equations[:, :3]
    centre = mesh.surface_centre()
    corners = mesh.vertices[hull.simplices] - centre
    # A face is stable if the centre lies over it, and so on the same side of all its edges.
    sides = np.einsum("fcd,fd->fc", np.cross(corners, np.roll(corners, 1, axis=1)), normals)
    areas = np.abs(sides.sum(axis=1))
    is_stable = np.isclose(np.abs(sides).sum(axis=1), areas, atol=0)
    weights = areas * is_stable
    normal = normals[rng.choice(len(normals), p=weights / weights.sum())]
    if normal[2] > 0:
        return rotation_about([np.pi, 0, 0]) @ rotation_between(normal, UP)
    return rotation_between(normal, -UP)
