"""The connected pieces of a mesh or a point cloud, and the winding of their faces."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from ..arrays import Array
from .mesh import Mesh

# A cell's three coordinates share one 64-bit number.
_CELL_BITS = 21
_CENTRE_SAMPLES = 1000
# A surface is closed if the length of its mean normal is under this. A hemisphere's is 0.5.
_MAX_CLOSED_MEAN_NORMAL = 0.35
# As a share of the cube of the square root of the area. A ball has 0.09.
_MIN_VOLUME = 1e-6


def components(count: int, first: Array, second: Array) -> Array:
    """The connected component (count,) of each node, given the two ends (E,) of the links."""
    graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def occupied_cells(points: Array, side: float) -> tuple[Array, Array]:
    """The cells (C, 3) of a cubic grid that hold the points (N, 3), and each point's cell (N,)."""
    reach = 2 ** (_CELL_BITS - 1)
    centre = np.median(points[:: 1 + len(points) // _CENTRE_SAMPLES], axis=0)
    coordinates = np.rint((points - centre) / side).clip(1 - reach, reach - 1).astype(np.int64)
    keys = coordinates @ (1 << _CELL_BITS * np.arange(3, dtype=np.int64))
    unique_keys, cell_of = np.unique(keys, return_inverse=True)
    cells = np.empty((len(unique_keys), 3), np.int64)
    cells[cell_of] = coordinates
    return cells, cell_of


def touching_groups(points: Array, piece_of: Array, side: float) -> Array:
    """Each piece's group (P,), from points (N, 3) on the pieces and the piece (N,) of each.

    Pieces are in one group if they have points in the same or in adjacent cells of this side.
    """
    cells, cell_of = occupied_cells(points, side)
    adjacent = KDTree(cells).query_pairs(1, p=np.inf, output_type="ndarray")
    # The graph's nodes are the cells, and then the pieces.
    group_of = components(
        len(cells) + piece_of.max() + 1,
        np.concatenate([adjacent[:, 0], cell_of]),
        np.concatenate([adjacent[:, 1], len(cells) + piece_of]),
    )
    return group_of[len(cells) :]


def connected_pieces(mesh: Mesh) -> Array:
    """The piece (N,) of each vertex. Pieces are joined by faces."""
    a, b, c = mesh.faces.T
    return components(len(mesh.vertices), np.concatenate([a, a]), np.concatenate([b, c]))


def signed_volumes(mesh: Mesh, vectors: Array, piece_of_face: Array) -> tuple[Array, Array]:
    """Each piece's volume (P,) about its centre, and whether (P,) it is nearly closed.

    `vectors` (F, 3) are the faces' normals, with their areas as lengths. The volume is negative
    if they point inwards.
    """

    def sums(values: Array) -> Array:
        return np.column_stack([np.bincount(piece_of_face, column) for column in values.T])

    areas = np.sqrt(np.einsum("fd,fd->f", vectors, vectors))
    corners = mesh.vertices.take(mesh.faces[:, 0], axis=0) - mesh.vertices[mesh.faces[0, 0]]
    piece_areas = np.bincount(piece_of_face, areas).clip(np.finfo(float).tiny)
    centres = sums(corners * areas[:, None]) / piece_areas[:, None]
    total_vectors = sums(vectors)
    about_origin = np.bincount(piece_of_face, np.einsum("fd,fd->f", corners, vectors))
    volumes = (about_origin - np.sum(centres * total_vectors, axis=1)) / 3
    # A surface that is doubled back to back has no volume but for rounding.
    volumes[np.abs(volumes) < _MIN_VOLUME * piece_areas**1.5] = 0
    is_closed = np.linalg.norm(total_vectors, axis=1) < _MAX_CLOSED_MEAN_NORMAL * piece_areas
    return volumes, is_closed


def inward_faces(mesh: Mesh, vectors: Array, piece_of_face: Array) -> Array:
    """Which faces (F,) of a welded mesh point inwards. `vectors` are its `face_vectors`.

    An open piece, such as a leaf, has no inside. It is turned only if the whole mesh is.
    """
    is_inward = _against_their_neighbours(mesh, vectors)
    if is_inward.any():
        vectors = np.where(is_inward[:, None], -vectors, vectors)
    volumes, is_closed = signed_volumes(mesh, vectors, piece_of_face)
    is_inside_out = is_closed & (volumes < 0)
    if not is_closed.all():
        (volume,), (is_whole_closed,) = signed_volumes(mesh, vectors, np.zeros_like(piece_of_face))
        is_inside_out[~is_closed] = is_whole_closed and volume < 0
    has_area = vectors.any(axis=1)
    return has_area & (is_inward ^ is_inside_out[piece_of_face])


def _against_their_neighbours(mesh: Mesh, vectors: Array) -> Array:
    """Which faces (F,) are wound against the greater part of the surface that they are in."""
    count = len(mesh.faces)
    starts = mesh.faces.astype(np.int64).ravel()
    ends = np.roll(mesh.faces, -1, axis=1).ravel()
    directed = np.sort((starts * len(mesh.vertices) + ends)[starts != ends])
    if (directed[1:] != directed[:-1]).all():
        return np.zeros(count, bool)

    undirected = np.minimum(starts, ends) * len(mesh.vertices) + np.maximum(starts, ends)
    order = np.argsort(undirected)
    _, places, face_counts = np.unique(undirected[order], return_index=True, return_counts=True)
    # Only an edge between exactly two faces tells how they should be wound.
    first = order[places[face_counts == 2]]
    second = order[places[face_counts == 2] + 1]
    disagree = starts[first] == starts[second]

    # Each face is two nodes: as it is, and turned. Nodes that agree in their winding are linked.
    face, neighbour = first // 3, second // 3
    side_of = components(
        2 * count,
        np.concatenate([face, face + count]),
        np.concatenate([neighbour + count * disagree, neighbour + count * ~disagree]),
    )
    as_it_is, turned = side_of.reshape(2, count)
    side_areas = np.bincount(as_it_is, np.linalg.norm(vectors, axis=1), side_of.max() + 1)
    is_tied = side_areas[as_it_is] == side_areas[turned]
    return np.where(is_tied, as_it_is > turned, side_areas[as_it_is] < side_areas[turned])
