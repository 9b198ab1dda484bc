"""What makes comparing two meshes quick: fixed, even samples, and outlines from edges alone."""

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Array
from .mesh import Mesh
from .pointcloud import BarycentricPoints, PointCloud, point_to_disc

QUERIES, TARGETS = 128, 1024


class SurfaceSamples:
    """Made once for a mesh, and good for its deformed copies too.

    Each sample lies as far as it can from those before it, so the first few are even as well.
    """

    def __init__(self, mesh: Mesh) -> None:
        candidates = BarycentricPoints.sample(mesh, 8 * TARGETS, np.random.default_rng(0))
        x, y, z = candidates.on(mesh.vertices).points.T.astype(np.float32, order="C")
        chosen, gaps = [0], np.full(len(x), np.inf, np.float32)
        for _ in range(TARGETS):
            last = chosen[-1]
            np.minimum(gaps, (x - x[last]) ** 2 + (y - y[last]) ** 2 + (z - z[last]) ** 2, out=gaps)
            chosen.append(int(gaps.argmax()))
        self._points = candidates[chosen[:-1]]
        # Discs of this radius around the samples cover the surface.
        self.radius = 1.3 * float(np.sqrt(gaps.max()))
        self._corners = mesh.faces.T.copy()
        directed = mesh.directed_edges()
        keys, edge_of = np.unique(
            np.sort(directed, axis=1) @ [len(mesh.vertices), 1], return_inverse=True
        )
        self._edges = np.array(np.divmod(keys, len(mesh.vertices)))
        forward = np.where(directed[:, 0] < directed[:, 1], 1.0, -1.0)
        self._borders = csr_array((forward, (edge_of, np.arange(len(directed)) // 3)))

    def samples(self, vertices: Array) -> PointCloud:
        return self._points.on(vertices)

    def silhouette(self, px: Array, py: Array, height: int, width: int) -> Array:
        """The pixels that the mesh covers, from its vertices' columns and rows.

        With all faces wound one way, the edges between neighbours cancel and the rims remain.
        """
        x, y = px.take(self._corners), py.take(self._corners)
        winding = np.sign((x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0]))
        counts = self._borders @ winding
        rims = np.flatnonzero(counts != 0)
        ends = self._edges.take(rims, axis=1)
        x, y = px.take(ends), py.take(ends)
        first, last = np.ceil([np.minimum(*y), np.maximum(*y)]).clip(0, height).astype(int)
        rim = np.repeat(np.arange(len(rims)), last - first)
        rows = np.arange(len(rim)) + (last - np.cumsum(last - first))[rim]
        (x0, x1), (y0, y1) = x.take(rim, axis=1), y.take(rim, axis=1)
        columns = np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0)).clip(0, width).astype(int)
        steps = np.zeros(height * (width + 1), np.int32)
        turns = (counts[rims][rim] * np.sign(y1 - y0)).astype(np.int32)
        np.add.at(steps, rows * (width + 1) + columns, turns)
        return np.cumsum(steps, dtype=np.int32).reshape(height, width + 1)[:, :width] != 0


def mean_distance(points: Array, surface: PointCloud, radius: float) -> float:
    """From points to a sampled surface: each to the disc around its nearest sample."""
    return float(distances(points, surface, radius).mean())


def distances(points: Array, surface: PointCloud, radius: float) -> Array:
    # At this size one matrix product finds the neighbours sooner than a tree is built.
    targets, queries = np.empty((4, len(surface))), np.ones((len(points), 4))
    targets[:3], queries[:, :3] = surface.points.T, 2 * points
    targets[3] = -np.einsum("dn,dn->n", targets[:3], targets[:3])
    parts = [(queries[k : k + 64] @ targets).argmax(axis=1) for k in range(0, len(queries), 64)]
    near = surface[np.concatenate(parts)]
    gaps = point_to_disc(points - near.points, near.normals, radius)
    return np.sqrt(np.einsum("nd,nd->n", gaps, gaps))
