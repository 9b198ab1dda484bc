"""Surfaces as points with outward normals, and cleaning them of stray points and tables."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from .arrays import Array
from .errors import PlantPoseError
from .mesh import Mesh
from .rigid import principal_axes, transform

MIN_POINTS = 30
_NEIGHBOURS = 12


@dataclass(frozen=True, eq=False)
class Cloud:
    """Points (N, 3) in no order, so that the first few are a fair sample, and unit normals."""

    points: Array
    normals: Array

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, which: Array | slice) -> "Cloud":
        return Cloud(self.points[which], self.normals[which])

    def moved(self, T: Array) -> "Cloud":
        return Cloud(transform(T, self.points), self.normals @ T[:3, :3].T)

    def scaled(self, factor: float) -> "Cloud":
        return Cloud(self.points * factor, self.normals)

    def length(self) -> float:
        return float(np.ptp(self.points @ principal_axes(self.points)[0]))

    def keys(self, reach: float) -> Array:
        """Places for a search in which opposite normals count as twice `reach` apart."""
        return np.hstack([self.points, reach * self.normals])


def at_sites(corners: Array, weights: Array) -> Cloud:
    """The points with barycentric `weights` (N, 3) on triangles (N, 3, 3)."""
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    return Cloud(np.einsum("nc,ncd->nd", weights, corners), unit(normals))


def unit(vectors: Array) -> Array:
    return vectors / np.sqrt(np.einsum("...d,...d->...", vectors, vectors)).clip(1e-30)[..., None]


def disc_gaps(gaps: Array, normals: Array, radius: float) -> Array:
    """Vectors (N, 3) from samples of a surface, as vectors from the small discs around them.

    They hardly depend on how densely the surface was sampled, as distances to the samples do.
    """
    flat = gaps - normals * np.einsum("nd,nd->n", gaps, normals)[:, None]
    widths = np.sqrt(np.einsum("nd,nd->n", flat, flat))
    return gaps - flat * (radius / widths.clip(radius))[:, None]


def scan_cloud(scan: Mesh, count: int) -> Cloud:
    """At most `count` points of a mesh or, if it has no faces, of a point cloud."""
    if len(scan.vertices) < (3 if len(scan.faces) else MIN_POINTS):
        raise PlantPoseError(f"The scan has only {len(scan.vertices)} points to align.")
    if not np.isfinite(scan.vertices).all():
        raise PlantPoseError("The scan has points that are not finite numbers.")
    rng = np.random.default_rng(0)
    if not len(scan.faces):
        chosen = rng.choice(len(scan.vertices), min(count, len(scan.vertices)), replace=False)
        return with_normals(scan.vertices[chosen])
    if not scan.face_vectors()[:: 1 + len(scan.faces) // 1000].any():
        raise PlantPoseError("The scan's faces have no area.")
    faces, weights = scan.scatter(count, rng)
    return at_sites(scan.vertices[faces], weights)


def with_normals(points: Array) -> Cloud:
    """Each normal is that of the plane through its neighbours, and may point either way."""
    around = points[KDTree(points).query(points, min(len(points), _NEIGHBOURS + 4))[1]]
    around -= around.mean(axis=1, keepdims=True)
    return Cloud(points, np.linalg.eigh(around.transpose(0, 2, 1) @ around)[1][..., 0])


def outward(cloud: Cloud, together: bool) -> Cloud:
    """Normals that point away from the surface nearby. A mesh's are turned all or not at all."""
    few = cloud.points[:300]
    tested = cloud[:300] if together else cloud
    middles = few[KDTree(few).query(tested.points, max(2, len(few) // 8))[1]].mean(axis=1)
    away = np.sum(tested.normals * (tested.points - middles), axis=1)
    signs = np.where((away.sum(keepdims=True) if together else away) < 0, -1, 1)
    return Cloud(cloud.points, cloud.normals * signs[:, None])


def evened(cloud: Cloud, reach: float) -> Cloud:
    """Reordered so that thin parts, and those seen at a slant, get their share of the first few."""
    keys = cloud.keys(reach)
    room = KDTree(keys).query(keys, [6], eps=1)[0][:, 0] ** 2 + 1e-30
    return cloud[np.argsort(np.random.default_rng(0).exponential(size=len(room)) / room)]


def main_part(points: Array, least: float) -> Array:
    """Which points are neither stray nor in a piece smaller than `least` times the largest."""
    gaps, neighbours = KDTree(points).query(points, _NEIGHBOURS)
    reach = 2 * np.median(gaps[:, -1])
    dense = gaps[:, -1] <= reach
    rows, columns = np.nonzero(dense[:, None] & dense[neighbours])
    links = sparse.coo_array(
        (np.ones(len(rows)), (rows, neighbours[rows, columns])), shape=(len(points),) * 2
    )
    pieces = sparse.csgraph.connected_components(links, directed=False)[1]
    sizes = np.bincount(pieces)
    return sizes[pieces] >= least * sizes.max()


def find_table(cloud: Cloud) -> Array | None:
    """A plane (4,) just over the flat ground that the rest stands on, positive above it."""
    points, normals = cloud.points[:3000], cloud.normals[:3000]
    size = np.linalg.norm(np.subtract(*np.percentile(points, [99, 1], axis=0)))
    heights = normals[:100] @ points.T - np.sum(normals[:100] * points[:100], axis=1)[:, None]
    level = (np.abs(heights) < 0.015 * size) & (np.abs(normals[:100] @ normals.T) > 0.9)
    flat = level[level.sum(axis=1).argmax()]
    for _ in range(3):
        if flat.mean() < 0.3:
            return None
        axes, centre = principal_axes(points[flat]), points[flat].mean(axis=0)
        height = (points - centre) @ axes[2]
        noise = max(1.5 * np.median(np.abs(height[flat])), 0.001 * size)
        flat = np.abs(height) < 3 * noise
    if (~flat).sum() < 10:
        return None
    up = np.sign(np.median(height[~flat]))
    above = up * height > 3 * noise
    spans = [
        np.subtract(*np.percentile(points[p] @ axes[:2].T, [98, 2], axis=0)) for p in (flat, above)
    ]
    # A box's side is flat too, but it does not reach out beyond the rest.
    if above.sum() < 0.7 * (~flat).sum() or np.prod(spans[0]) < 1.3 * np.prod(spans[1]):
        return None
    return np.append(up * axes[2], -up * axes[2] @ centre - 3.5 * noise)


def main_plane(points: Array, tolerance: float) -> Array | None:
    """The plane (4,) that holds half of the points, if one does. It is positive at the origin."""
    if len(points) < MIN_POINTS:
        return None
    a, b, c = points[np.random.default_rng(0).integers(len(points), size=(3, 40))]
    normals = np.cross(b - a, c - a)
    heights = unit(normals) @ points.T - np.sum(unit(normals) * a, axis=1)[:, None]
    near = (np.abs(heights) < tolerance) & normals.any(axis=1)[:, None]
    flat = near[near.sum(axis=1).argmax()]
    for _ in range(2):
        if flat.mean() < 0.5:
            return None
        normal = principal_axes(points[flat])[2]
        plane = np.append(normal, -normal @ points[flat].mean(axis=0))
        flat = np.abs(points @ plane[:3] + plane[3]) < tolerance
    return plane * np.sign(plane[3])


def without_table(scan: Mesh) -> Mesh | None:
    """The largest thing that stands on the scan's table, or None if it has no table."""
    plane = find_table(scan_cloud(scan, 3000))
    if plane is None:
        return None
    rest = scan.part(scan.vertices @ plane[:3] + plane[3] > 0)
    points = scan_cloud(rest, 4000).points
    kept = points[main_part(points, 1.0)]
    tree = KDTree(kept)
    reach = 1.5 * np.median(tree.query(kept[:200], _NEIGHBOURS)[0][:, -1])
    return rest.part(np.isfinite(tree.query(rest.vertices, distance_upper_bound=reach)[0]))
