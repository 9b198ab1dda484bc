"""Surfaces as points with normals: sampling them, estimating normals and removing outliers."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from ..arrays import Array
from ..errors import PlantPoseError
from .mesh import Mesh
from .transforms import principal_axes, transform, unit

MIN_POINTS = 30
# The size of the neighbourhood that tells how dense a cloud is at a point.
NEIGHBOURS = 12

_NORMAL_NEIGHBOURS = 16
# A point is an outlier if its neighbourhood is this many times wider than the median one.
_OUTLIER_RADIUS_RATIO = 2
# A normal is oriented away from the centroid of the nearest eighth of this many points.
_ORIENTATION_POINTS = 300
_ORIENTATION_PARTS = 8
# The distance to this neighbour tells how much surface a point stands for.
_DENSITY_NEIGHBOUR = 6
# About this many of a scan's faces are checked for having any area.
_CHECKED_FACES = 1000


@dataclass(frozen=True, eq=False)
class PointCloud:
    """Points (N, 3) and their unit normals (N, 3).

    The points are in random order, so the first few are a fair sample of all.
    """

    points: Array
    normals: Array

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, which: Array | slice) -> "PointCloud":
        return PointCloud(self.points[which], self.normals[which])

    def moved(self, T: Array) -> "PointCloud":
        """The cloud under a rigid transform (4, 4)."""
        return PointCloud(transform(T, self.points), self.normals @ T[:3, :3].T)

    def scaled(self, factor: float) -> "PointCloud":
        """The cloud scaled about the origin."""
        return PointCloud(self.points * factor, self.normals)

    def length(self) -> float:
        """The extent along the first principal axis."""
        longest_axis = principal_axes(self.points)[0]
        return float(np.ptp(self.points @ longest_axis))

    def features(self, normal_scale: float) -> Array:
        """Each point and its normal as one vector (N, 6), for a search that compares both.

        The normals are scaled so that opposite ones lie twice `normal_scale` apart.
        """
        return np.hstack([self.points, normal_scale * self.normals])


@dataclass(frozen=True, eq=False)
class BarycentricPoints:
    """Points fixed to a surface, which follow it when it deforms.

    Each has its triangle's vertex indices (N, 3) and its barycentric weights (N, 3).
    """

    triangles: Array
    weights: Array

    @classmethod
    def sample(cls, mesh: Mesh, count: int, rng: np.random.Generator) -> "BarycentricPoints":
        """Random points on a mesh, uniform by area."""
        areas = np.linalg.norm(mesh.face_vectors(), axis=1)
        triangles = rng.choice(mesh.faces, count, p=areas / areas.sum())
        weights = rng.dirichlet(np.ones(3), count)
        return cls(triangles, weights)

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


def point_to_disc(vectors: Array, normals: Array, radius: float) -> Array:
    """Converts vectors (N, 3) from a surface's samples into vectors from the discs around them.

    Each disc has this radius and its sample's normal (N, 3). Distances to the discs hardly depend
    on how densely the surface was sampled, whereas distances to the samples do.
    """
    tangential = vectors - normals * np.einsum("nd,nd->n", vectors, normals)[:, None]
    lengths = np.sqrt(np.einsum("nd,nd->n", tangential, tangential))
    share_within_disc = radius / lengths.clip(radius)
    return vectors - tangential * share_within_disc[:, None]


def scan_cloud(scan: Mesh, count: int) -> PointCloud:
    """At most `count` points of a mesh or, if it has no faces, of a point cloud."""
    has_faces = len(scan.faces) > 0
    min_vertices = 3 if has_faces else MIN_POINTS
    if len(scan.vertices) < min_vertices:
        raise PlantPoseError(f"The scan has only {len(scan.vertices)} points.")
    if not np.isfinite(scan.vertices).all():
        raise PlantPoseError("The scan has points that are not finite numbers.")

    rng = np.random.default_rng(0)
    if not has_faces:
        chosen = rng.choice(len(scan.vertices), min(count, len(scan.vertices)), replace=False)
        return estimate_normals(scan.vertices[chosen])
    stride = 1 + len(scan.faces) // _CHECKED_FACES
    if not Mesh(scan.vertices, scan.faces[::stride]).face_vectors().any():
        raise PlantPoseError("The scan's faces have no area.")
    return sample_surface(scan, count, rng)


def estimate_normals(points: Array) -> PointCloud:
    """Points (N, 3) with the normals of the planes through their neighbours, in either sense."""
    _, indices = KDTree(points).query(points, k=min(len(points), _NORMAL_NEIGHBOURS))
    neighbours = points[indices]
    neighbours -= neighbours.mean(axis=1, keepdims=True)
    _, eigenvectors = np.linalg.eigh(neighbours.transpose(0, 2, 1) @ neighbours)
    return PointCloud(points, eigenvectors[..., 0])


def orient_normals(cloud: PointCloud, together: bool) -> PointCloud:
    """The cloud with normals that point outwards, which is away from the surface nearby.

    With `together`, all are flipped or none, as suits a mesh's normals, which agree already.
    """
    subset = cloud[:_ORIENTATION_POINTS]
    tested = subset if together else cloud
    neighbour_count = max(2, len(subset) // _ORIENTATION_PARTS)
    _, indices = KDTree(subset.points).query(tested.points, k=neighbour_count)
    centroids = subset.points[indices].mean(axis=1)
    outwardness = np.sum(tested.normals * (tested.points - centroids), axis=1)
    if together:
        outwardness = outwardness.sum(keepdims=True)
    signs = np.where(outwardness < 0, -1, 1)
    return PointCloud(cloud.points, cloud.normals * signs[:, None])


def reorder_by_density(cloud: PointCloud, normal_scale: float) -> PointCloud:
    """The cloud shuffled so that points of sparse regions tend to come first.

    Thin parts, and those seen at a slant, then get their share of the first few points.
    `normal_scale` weighs the normals against the positions, as in `PointCloud.features`.
    """
    features = cloud.features(normal_scale)
    distances, _ = KDTree(features).query(features, k=[_DENSITY_NEIGHBOUR], eps=1)
    areas = distances[:, 0] ** 2 + 1e-30
    # Sorting exponential draws over weights is weighted sampling without replacement.
    draws = np.random.default_rng(0).exponential(size=len(areas))
    return cloud[np.argsort(draws / areas)]


def main_clusters(points: Array, min_share: float) -> Array:
    """Which points (N, 3) are in a cluster of at least `min_share` times the largest one's size.

    Clusters are the connected parts of the nearest-neighbour graph. An outlier is in none.
    """
    distances, neighbours = KDTree(points).query(points, k=NEIGHBOURS)
    radii = distances[:, -1]
    is_dense = radii <= _OUTLIER_RADIUS_RATIO * np.median(radii)
    sources, ranks = np.nonzero(is_dense[:, None] & is_dense[neighbours])
    targets = neighbours[sources, ranks]
    graph = sparse.coo_array(
        (np.ones(len(sources)), (sources, targets)), shape=(len(points), len(points))
    )
    _, cluster_of = sparse.csgraph.connected_components(graph, directed=False)
    sizes = np.bincount(cluster_of)
    return sizes[cluster_of] >= min_share * sizes.max()
