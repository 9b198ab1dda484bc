"""Surfaces as points with outward normals, and cleaning them of stray points and tables."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from ..arrays import Array
from ..errors import PlantPoseError
from .mesh import Mesh
from .transforms import principal_axes, transform, unit

MIN_POINTS = 30
NEIGHBOURS = 12


@dataclass(frozen=True, eq=False)
class PointCloud:
    """Points (N, 3) in no order, so that the first few are a fair sample, and unit normals."""

    points: Array
    normals: Array

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, which: Array | slice) -> "PointCloud":
        return PointCloud(self.points[which], self.normals[which])

    def moved(self, T: Array) -> "PointCloud":
        return PointCloud(transform(T, self.points), self.normals @ T[:3, :3].T)

    def scaled(self, factor: float) -> "PointCloud":
        return PointCloud(self.points * factor, self.normals)

    def length(self) -> float:
        return float(np.ptp(self.points @ principal_axes(self.points)[0]))

    def keys(self, reach: float) -> Array:
        """Places for a search in which opposite normals count as twice `reach` apart."""
        return np.hstack([self.points, reach * self.normals])


@dataclass(frozen=True, eq=False)
class BarycentricPoints:
    """Points fixed to a surface, which follow it when it deforms.

    Each has its triangle's vertex indices (N, 3) and its barycentric weights (N, 3).
    """

    triangles: Array
    weights: Array

    @classmethod
    def sample(cls, mesh: Mesh, count: int, rng: np.random.Generator) -> "BarycentricPoints":
        """Random points, uniform by area."""
        areas = np.linalg.norm(mesh.face_vectors(), axis=1)
        triangles = rng.choice(mesh.faces, count, p=areas / areas.sum())
        return cls(triangles, rng.dirichlet(np.ones(3), count))

    def __getitem__(self, which: Array | slice | list[int]) -> "BarycentricPoints":
        return BarycentricPoints(self.triangles[which], self.weights[which])

    def on(self, vertices: Array) -> PointCloud:
        """Where the points lie when the mesh has these vertices, with their faces' normals."""
        corners = vertices.take(self.triangles, axis=0)
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        return PointCloud(np.einsum("nc,ncd->nd", self.weights, corners), unit(normals))


def sample_surface(mesh: Mesh, count: int, rng: np.random.Generator) -> PointCloud:
    """Random points on a mesh, uniform by area."""
    return BarycentricPoints.sample(mesh, count, rng).on(mesh.vertices)


def point_to_disc(gaps: Array, normals: Array, radius: float) -> Array:
    """Vectors (N, 3) from samples of a surface, as vectors from the small discs around them.

    They hardly depend on how densely the surface was sampled, as distances to the samples do.
    """
    flat = gaps - normals * np.einsum("nd,nd->n", gaps, normals)[:, None]
    widths = np.sqrt(np.einsum("nd,nd->n", flat, flat))
    return gaps - flat * (radius / widths.clip(radius))[:, None]


def scan_cloud(scan: Mesh, count: int) -> PointCloud:
    """At most `count` points of a mesh or, if it has no faces, of a point cloud."""
    if len(scan.vertices) < (3 if len(scan.faces) else MIN_POINTS):
        raise PlantPoseError(f"The scan has only {len(scan.vertices)} points to align.")
    if not np.isfinite(scan.vertices).all():
        raise PlantPoseError("The scan has points that are not finite numbers.")
    rng = np.random.default_rng(0)
    if not len(scan.faces):
        chosen = rng.choice(len(scan.vertices), min(count, len(scan.vertices)), replace=False)
        return estimate_normals(scan.vertices[chosen])
    if not scan.face_vectors()[:: 1 + len(scan.faces) // 1000].any():
        raise PlantPoseError("The scan's faces have no area.")
    return sample_surface(scan, count, rng)


def estimate_normals(points: Array) -> PointCloud:
    """Each normal is that of the plane through its neighbours, and may point either way."""
    around = points[KDTree(points).query(points, min(len(points), NEIGHBOURS + 4))[1]]
    around -= around.mean(axis=1, keepdims=True)
    return PointCloud(points, np.linalg.eigh(around.transpose(0, 2, 1) @ around)[1][..., 0])


def orient_normals(cloud: PointCloud, together: bool) -> PointCloud:
    """Normals that point away from the surface nearby. A mesh's are turned all or not at all."""
    few = cloud.points[:300]
    tested = cloud[:300] if together else cloud
    middles = few[KDTree(few).query(tested.points, max(2, len(few) // 8))[1]].mean(axis=1)
    away = np.sum(tested.normals * (tested.points - middles), axis=1)
    signs = np.where((away.sum(keepdims=True) if together else away) < 0, -1, 1)
    return PointCloud(cloud.points, cloud.normals * signs[:, None])


def reorder_by_density(cloud: PointCloud, reach: float) -> PointCloud:
    """Reordered so that thin parts, and those seen at a slant, get their share of the first few."""
    keys = cloud.keys(reach)
    room = KDTree(keys).query(keys, [6], eps=1)[0][:, 0] ** 2 + 1e-30
    return cloud[np.argsort(np.random.default_rng(0).exponential(size=len(room)) / room)]


def main_clusters(points: Array, least: float) -> Array:
    """Which points are neither stray nor in a piece smaller than `least` times the largest."""
    gaps, neighbours = KDTree(points).query(points, NEIGHBOURS)
    reach = 2 * np.median(gaps[:, -1])
    dense = gaps[:, -1] <= reach
    rows, columns = np.nonzero(dense[:, None] & dense[neighbours])
    links = sparse.coo_array(
        (np.ones(len(rows)), (rows, neighbours[rows, columns])), shape=(len(points),) * 2
    )
    pieces = sparse.csgraph.connected_components(links, directed=False)[1]
    sizes = np.bincount(pieces)
    return sizes[pieces] >= least * sizes.max()
