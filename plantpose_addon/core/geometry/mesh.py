"""Triangle meshes as plain arrays."""

from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array
from .transforms import transform


@dataclass(frozen=True, eq=False)
class Mesh:
    """Vertices (N, 3), triangles (F, 3) and, optionally, a texture point per corner (F, 3, 2)."""

    vertices: Array
    faces: Array
    uv: Array | None = None

    @property
    def bounds(self) -> Array:
        """The low and the high corner of the bounding box, (2, 3)."""
        # NumPy reduces along rows many times faster than across them.
        axes = self.vertices.T.copy()
        return np.array([axes.min(axis=1), axes.max(axis=1)])

    @property
    def extent(self) -> Array:
        return np.subtract(*self.bounds[::-1])

    def with_vertices(self, vertices: Array) -> "Mesh":
        return replace(self, vertices=vertices)

    def moved(self, T: Array) -> "Mesh":
        return self.with_vertices(transform(T, self.vertices))

    def scaled(self, factor: float | Array) -> "Mesh":
        return self.with_vertices(self.vertices * factor)

    def face_vectors(self) -> Array:
        """Each face's normal, as long as its area: (F, 3)."""
        a, b, c = self.vertices[self.faces.T]
        return np.cross(b - a, c - a) / 2

    def vertex_normals(self) -> Array:
        normals = np.zeros_like(self.vertices, dtype=float)
        for axis, component in enumerate(self.face_vectors().T):
            normals[:, axis] = np.bincount(self.faces.ravel(), component.repeat(3), len(normals))
        return normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)

    def surface_centre(self) -> Array:
        areas = np.linalg.norm(self.face_vectors(), axis=1)
        return areas @ self.vertices[self.faces].mean(axis=1) / areas.sum()

    def volume(self) -> float:
        return float(abs(np.sum(self.face_vectors() * self.vertices[self.faces[:, 0]])) / 3)

    def directed_edges(self) -> Array:
        """Each face's three edges in turn, (3F, 2)."""
        return np.stack([self.faces, np.roll(self.faces, -1, axis=1)], axis=2).reshape(-1, 2)

    def shared_edges(self) -> tuple[Array, Array]:
        """Each edge that two faces share (E, 2), directed as in the first of those faces (E, 2)."""
        directed = self.directed_edges()
        keys = np.sort(directed, axis=1) @ [len(self.vertices), 1]
        order = np.argsort(keys, kind="stable")
        first = np.flatnonzero(keys[order[:-1]] == keys[order[1:]])
        return directed[order[first]], np.column_stack([order[first], order[first + 1]]) // 3

    def part(self, kept: Array) -> "Mesh":
        """The vertices where `kept` (N,) is true, and the faces among them."""
        faces = self.faces[kept[self.faces].all(axis=1)]
        return Mesh(self.vertices[kept], (np.cumsum(kept) - 1)[faces])

    def decimated(self, cells: int) -> "Mesh":
        """With the vertices in each cell of a grid merged. Its longest side has `cells`."""
        places = ((self.vertices - self.bounds[0]) * (cells / self.extent.max())).astype(np.int64)
        _, merged, counts = np.unique(
            places @ (cells + 1) ** np.arange(3), return_inverse=True, return_counts=True
        )
        vertices = np.column_stack([np.bincount(merged, axis) for axis in self.vertices.T])
        faces = merged[self.faces]
        return Mesh(vertices / counts[:, None], faces[(faces != np.roll(faces, 1, 1)).all(axis=1)])

    def crosses(self, start: Array, end: Array) -> bool:
        """Whether the straight line between two points goes through a face."""
        corners = self.vertices[self.faces] - start
        sides = np.cross(corners, np.roll(corners, 1, axis=1)) @ (end - start)
        inside = (sides >= 0).all(axis=1) | (sides <= 0).all(axis=1)
        normals, first = self.face_vectors()[inside], corners[inside, 0]
        with np.errstate(divide="ignore", invalid="ignore"):
            share = np.sum(normals * first, axis=1) / (normals @ (end - start))
        return bool(((share > 0) & (share < 1)).any())

    def diameter(self) -> float:
        """The largest distance between two vertices."""
        from scipy.spatial.distance import cdist

        points = self.vertices - self.bounds.mean(axis=0)
        radii = np.linalg.norm(points, axis=1)
        at_least = np.linalg.norm(points - points[radii.argmax()], axis=1).max()
        far = points[radii + radii.max() >= at_least * (1 - 1e-9)]
        return float(max(cdist(far[i : i + 512], far[i:]).max() for i in range(0, len(far), 512)))


def joined(meshes: list[Mesh]) -> Mesh:
    starts = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes[:-1]])
    uvs = [mesh.uv for mesh in meshes if mesh.uv is not None]
    return Mesh(
        np.concatenate([mesh.vertices for mesh in meshes]),
        np.concatenate([mesh.faces + start for mesh, start in zip(meshes, starts, strict=True)]),
        np.concatenate(uvs) if len(uvs) == len(meshes) else None,
    )


def tube(rings: Array, first: Array, last: Array) -> Mesh:
    """A closed surface through rings (R, S, 3), whose ends meet in the points `first` and `last`.

    Rings that wind anticlockwise about the direction of travel give outward normals. The
    vertices are the rings in order, then the two points.
    """
    count, sides = rings.shape[:2]
    here = np.arange(count * sides).reshape(count, sides)
    beside = np.roll(here, -1, axis=1)
    corners = [
        (here[:-1], beside[:-1], beside[1:]),
        (here[:-1], beside[1:], here[1:]),
        (np.full(sides, here.size), beside[0], here[0]),
        (np.full(sides, here.size + 1), here[-1], beside[-1]),
    ]
    faces = np.concatenate([np.stack(part, axis=-1).reshape(-1, 3) for part in corners])
    return Mesh(np.vstack([rings.reshape(-1, 3), first, last]), faces)


def tube_coordinates(along: Array, sides: int) -> Array:
    """Per vertex of a `tube` whose rings lie at `along`: how far along and around it is, 0 to 1."""
    rings = np.stack(np.meshgrid(along, np.arange(sides) / sides, indexing="ij"), axis=-1)
    return np.vstack([rings.reshape(-1, 2), [0, 0], [1, 0]])


def wrapped_uv(coordinates: Array, faces: Array) -> Array:
    """Corner UVs from per-vertex (along, around), such that no face spans the seam backwards."""
    uv = coordinates[faces].copy()
    around = uv[..., 1]
    around += around.max(axis=1, keepdims=True) - around > 0.5
    return uv
