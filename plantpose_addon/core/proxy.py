"""What makes comparing two meshes quick: fixed, even samples, and outlines from edges alone."""

import numpy as np

from .arrays import Array
from .cloud import Cloud, at_sites, disc_gaps
from .mesh import Mesh

QUERIES, TARGETS = 128, 1024


class Proxy:
    """Made once for a mesh, and good for its deformed copies too.

    Each sample lies as far as it can from those before it, so the first few are even as well.
    """

    def __init__(self, mesh: Mesh) -> None:
        faces, weights = mesh.scatter(8 * TARGETS, np.random.default_rng(0))
        x, y, z = at_sites(mesh.vertices[faces], weights).points.T.astype(np.float32, order="C")
        chosen, gaps = [0], np.full(len(x), np.inf, np.float32)
        for _ in range(TARGETS):
            last = chosen[-1]
            np.minimum(gaps, (x - x[last]) ** 2 + (y - y[last]) ** 2 + (z - z[last]) ** 2, out=gaps)
            chosen.append(int(gaps.argmax()))
        self._faces, self._weights = faces[chosen[:-1]], weights[chosen[:-1]]
        # Discs of this radius around the samples cover the surface.
        self.radius = 1.3 * float(np.sqrt(gaps.max()))
        self._corners = mesh.faces.T.copy()
        directed = mesh.directed_edges()
        keys, self._edge_of = np.unique(
            np.sort(directed, axis=1) @ [len(mesh.vertices), 1], return_inverse=True
        )
        self._edges = np.array(np.divmod(keys, len(mesh.vertices)))
        self._forward = np.where(directed[:, 0] < directed[:, 1], 1.0, -1.0)

    def samples(self, vertices: Array) -> Cloud:
        return at_sites(vertices.take(self._faces, axis=0), self._weights)

    def silhouette(self, pixels: Array, height: int, width: int) -> Array:
        """The pixels that the mesh covers, from its vertices' places (N, 2).

        With all faces wound one way, the edges between neighbours cancel and the rims remain.
        """
        px, py = pixels.T.copy()
        x, y = px.take(self._corners), py.take(self._corners)
        winding = np.sign((x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0]))
        counts = np.bincount(self._edge_of, winding.repeat(3) * self._forward)
        rims = np.flatnonzero(counts)
        x, y = px[self._edges[:, rims]], py[self._edges[:, rims]]
        first, last = np.ceil(np.sort(y, axis=0)).clip(0, height).astype(int)
        rim = np.repeat(np.arange(len(rims)), last - first)
        rows = np.arange(len(rim)) + (last - np.cumsum(last - first))[rim]
        (x0, x1), (y0, y1) = x[:, rim], y[:, rim]
        columns = np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0)).clip(0, width).astype(int)
        steps = np.bincount(
            rows * (width + 1) + columns, counts[rims][rim] * np.sign(y1 - y0), height * (width + 1)
        )
        return np.cumsum(steps).reshape(height, width + 1)[:, :width] != 0


def mean_distance(points: Array, surface: Cloud, radius: float) -> float:
    """From points to a sampled surface: each to the disc around its nearest sample."""
    return float(distances(points, surface, radius).mean())


def distances(points: Array, surface: Cloud, radius: float) -> Array:
    # At this size one matrix product finds the neighbours sooner than a tree is built.
    targets, queries = np.empty((4, len(surface))), np.ones((len(points), 4))
    targets[:3], queries[:, :3] = surface.points.T, 2 * points
    targets[3] = -np.einsum("dn,dn->n", targets[:3], targets[:3])
    parts = [(queries[k : k + 64] @ targets).argmax(axis=1) for k in range(0, len(queries), 64)]
    near = surface[np.concatenate(parts)]
    gaps = disc_gaps(points - near.points, near.normals, radius)
    return np.sqrt(np.einsum("nd,nd->n", gaps, gaps))
