"""Finding the table or the ground among points."""

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array
from .mesh import Mesh
from .pointcloud import MIN_POINTS, NEIGHBOURS, PointCloud, main_clusters, scan_cloud
from .transforms import principal_axes, unit


def find_table(cloud: PointCloud) -> Array | None:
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
    kept = points[main_clusters(points, 1.0)]
    tree = KDTree(kept)
    reach = 1.5 * np.median(tree.query(kept[:200], NEIGHBOURS)[0][:, -1])
    return rest.part(np.isfinite(tree.query(rest.vertices, distance_upper_bound=reach)[0]))
