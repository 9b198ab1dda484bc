"""What makes comparing two meshes quick: fixed, even samples, and masks from silhouette edges."""

import numpy as np

from ..arrays import Array
from .mesh import Mesh
from .pointcloud import BarycentricPoints, PointCloud, point_to_disc
from .silhouette import SilhouetteFinder, fill_silhouette, signed_areas

# A distance between surfaces runs from this many samples of one to this many of the other.
QUERIES = 128
TARGETS = 1024

_CANDIDATES = 8 * TARGETS
# The discs are this much wider than the largest distance from a candidate to its nearest sample.
_DISC_MARGIN = 1.3
_QUERY_BATCH = 64


class SurfaceSamples:
    """Farthest-point samples of a mesh, which are made once and serve its deformed copies too.

    Each sample lies as far as it can from those before it, so the first few are even as well.
    Discs of `radius` around the samples cover the surface.
    """

    def __init__(self, mesh: Mesh) -> None:
        candidates = BarycentricPoints.sample(mesh, _CANDIDATES, np.random.default_rng(0))
        chosen, covering_radius = _farthest_points(candidates.on(mesh.vertices).points, TARGETS)
        self.radius = _DISC_MARGIN * covering_radius
        self._points = candidates[chosen]
        self._corners = mesh.faces.T.copy()
        self._silhouette_finder = SilhouetteFinder(mesh, with_border=True)

    def samples(self, vertices: Array) -> PointCloud:
        """The samples when the mesh has these vertices (N, 3)."""
        return self._points.on(vertices)

    def mask(self, px: Array, py: Array, height: int, width: int) -> Array:
        """The mask (H, W) that the mesh covers, from its vertices' x and y (N,) in pixels."""
        facing = -np.sign(signed_areas(px.take(self._corners), py.take(self._corners)))
        edges, counts = self._silhouette_finder.find(facing)
        return fill_silhouette(px, py, edges, counts, height=height, width=width)


def mean_distance(points: Array, surface: PointCloud, radius: float) -> float:
    """The mean of the points' `distances` to a sampled surface."""
    return float(distances(points, surface, radius).mean())


def distances(points: Array, surface: PointCloud, radius: float) -> Array:
    """The distance (N,) from each point (N, 3) to the disc around the surface's nearest sample."""
    nearest = surface[_nearest_neighbours(points, surface.points)]
    residuals = point_to_disc(points - nearest.points, nearest.normals, radius)
    return np.sqrt(np.einsum("nd,nd->n", residuals, residuals))


def _nearest_neighbours(queries: Array, targets: Array) -> Array:
    """The index of the target (M, 3) that is nearest to each query (N, 3).

    It is the target t with the largest 2 q·t − t·t. At this size, one matrix product finds that
    sooner than a tree is built.
    """
    columns = np.empty((4, len(targets)))
    columns[:3] = targets.T
    columns[3] = -np.einsum("dn,dn->n", columns[:3], columns[:3])
    rows = np.ones((len(queries), 4))
    rows[:, :3] = 2 * queries
    batches = [
        (rows[start : start + _QUERY_BATCH] @ columns).argmax(axis=1)
        for start in range(0, len(rows), _QUERY_BATCH)
    ]
    return np.concatenate(batches)


def _farthest_points(points: Array, count: int) -> tuple[list[int], float]:
    """The indices of `count` farthest-point samples, and how far the farthest point is from all."""
    x, y, z = points.T.astype(np.float32, order="C")
    squared_distances = np.full(len(points), np.inf, np.float32)
    chosen = []
    farthest = 0
    for _ in range(count):
        chosen.append(farthest)
        to_latest = (x - x[farthest]) ** 2 + (y - y[farthest]) ** 2 + (z - z[farthest]) ** 2
        np.minimum(squared_distances, to_latest, out=squared_distances)
        farthest = int(squared_distances.argmax())
    return chosen, float(np.sqrt(squared_distances.max()))
