"""One robust least-squares fit of pose and lattice to a crop's maps, under the shape prior."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from .arrays import Array
from .camera import Camera
from .category import Category
from .estimate import Estimate
from .maps import Maps, Matches, sample
from .pnp import nudged, pose_jacobian, projection_jacobian, rough_pose
from .prior import Prior
from .raster import rasterise
from .rigid import transform
from .symmetry import end_for_end, mirror_axis
from .threads import one_thread

_MIN_MATCHES = 6
# Neighbouring pixels err together, so all of a crop's matches weigh as this many independent ones.
_MATCHES_WORTH = 12.0
_OUTLINE_WORTH = 40.0
_OUTLINE_PX = 0.5
_MATCH_ROUNDS, _OUTLINE_ROUNDS = 2, 6
# Set on held-out renders: the cost of a fit whose covariance is right as it stands, and the doubt
# at which half of the rotations are over 30° off.
_EXPECTED_COST = 10.0
_EVEN_DOUBT = 0.032


@dataclass(frozen=True, eq=False)
class _Fit:
    T: Array
    weights: Array
    cost: float
    normal: Array


class Solver:
    """A shape is `weights` (M,) over the prior's modes."""

    def __init__(self, category: Category) -> None:
        self.category, self.prior = category, Prior(category)
        self.mirror = mirror_axis(category)
        self._vertices = category.space.deform(self.prior.mean)
        self._vertex_modes = self._modes_at(category.space.basis).copy()
        self._tree, self._normals = KDTree(category.mesh.vertices), category.mesh.vertex_normals()
        self._flip = end_for_end(category)
        self._edges, self._edge_faces = _edges_with_faces(category.mesh.faces)

    @one_thread
    def solve(self, maps: Maps, crop: Camera) -> Estimate | None:
        """The fruit in the crop camera's frame, or None if the maps show none."""
        read, half = maps.matches(), self.category.mesh.extent / 2
        if len(read.pixels) < _MIN_MATCHES:
            return None
        matches = self._facing(
            Matches(read.pixels, read.coordinates * half, read.spread * half), crop
        )
        fit = self._fit(matches, maps, crop, _OUTLINE_ROUNDS)
        if fit is None:
            return None
        # The outline picks the stem's end less well than the network, so this is only offered.
        swapped = replace(matches, coordinates=transform(self._flip, matches.coordinates))
        other = self._fit(swapped, maps, crop, 2)

        offsets = self._offsets(fit)
        patch = rasterise(self.category.instance(offsets).moved(fit.T), crop)
        drawn, said = patch.in_frame(patch.mask, crop), maps.whole > 0
        agreement, certainty = (drawn & said).sum() / (drawn | said).sum(), maps.certainty()
        doubt = read.spread.sum(axis=1).mean() ** 1.5 * np.sqrt(
            (1.01 - agreement) * (1.01 - certainty)
        )
        covariance = np.linalg.inv(fit.normal)[:6, :6] * max(1, fit.cost / _EXPECTED_COST)
        covariance[3:, 3:] += self.prior.size_spread**2 * np.outer(fit.T[:3, 3], fit.T[:3, 3])
        confidence = float(1 / (1 + (doubt / _EVEN_DOUBT) ** 2))
        return Estimate(
            self.category,
            fit.T,
            offsets,
            float(agreement * certainty),
            confidence,
            covariance,
            other.T if other else None,
        )

    def _offsets(self, fit: _Fit) -> Array:
        return self.prior.mean + np.tensordot(fit.weights, self.prior.modes, 1)

    def _modes_at(self, basis: Array) -> Array:
        """How points with this basis (N, K) move with each mode: (N, 3, M)."""
        return np.tensordot(basis, self.prior.modes.transpose(1, 2, 0), 1)

    def _facing(self, matches: Matches, crop: Camera) -> Matches:
        """The matches or their mirror image, which look the same: whichever face the camera."""
        if self.mirror is None:
            return matches
        points = matches.coordinates
        away = (
            self._normals[self._tree.query(points)[1]].mean(axis=0) @ _start(matches, crop)[2, :3]
            > 0
        )
        return replace(matches, coordinates=points * (1 - 2 * away * np.eye(3)[self.mirror]))

    def _fit(self, matches: Matches, maps: Maps, crop: Camera, outline_rounds: int) -> _Fit | None:
        basis = self.category.space.lattice.basis(matches.coordinates)
        points, point_modes = matches.coordinates + basis @ self.prior.mean, self._modes_at(basis)
        T, weights = _start(matches, crop), np.zeros(len(self.prior.modes))
        prior = np.diag(np.concatenate([np.full(6, 1e-3), np.ones(len(weights))]))
        for step in range(-_MATCH_ROUNDS, outline_rounds):
            terms = [_match_terms(T, points + point_modes @ weights, point_modes, matches, crop)]
            if step >= 0:
                terms.append(self._outline_terms(T, weights, maps, crop, step))
            J, residuals = (np.concatenate(part) for part in zip(*terms, strict=True))
            normal = J.T @ J + prior
            change = np.linalg.solve(
                normal, J.T @ residuals - np.concatenate([np.zeros(6), weights])
            )
            # At most half a radian, and a quarter of the distance.
            change /= max(1, 2 * np.linalg.norm(change[:3]), 4 * abs(change[5] / T[2, 3]))
            T, weights = nudged(T, change), weights + change[6:]
            if not 0.6 * self.category.length < T[2, 3] < 1e3:
                return None
        return _Fit(T, weights, float(residuals @ residuals + weights @ weights), normal)

    def _outline_terms(
        self, T: Array, weights: Array, maps: Maps, crop: Camera, step: int
    ) -> tuple[Array, Array]:
        """Pair the mask's outline with the mesh's, both ways, and measure along the normals."""
        outline = maps.outline
        moves = (self._vertex_modes.reshape(-1, len(weights)) @ weights).reshape(-1, 3)
        posed = transform(T, self._vertices + moves)
        pixels = crop.project(posed)
        x, y = pixels.T[:, self.category.mesh.faces.T]
        front = (x[1] - x[0]) * (y[2] - y[0]) < (x[2] - x[0]) * (y[1] - y[0])
        sides = front[self._edge_faces]
        on_rim = sides[:, 0] != sides[:, 1]
        edges = self._edges[on_rim]
        if not len(edges) or not len(outline.pixels):
            return np.zeros((0, 6 + len(weights))), np.zeros(0)
        along = (pixels[edges[:, 1]] - pixels[edges[:, 0]]) * np.where(sides[on_rim, :1], 1, -1)
        normals = along[:, ::-1] * (-1, 1) / np.linalg.norm(along, axis=1, keepdims=True).clip(1e-9)
        middles = pixels[edges].mean(axis=1)
        cost = cdist(outline.pixels, middles, "sqeuclidean") + 12 * (
            1 - outline.normals @ normals.T
        )
        # Rims inside the mask may be the fruit's own folds, so only those outside it are pulled in.
        outside = np.flatnonzero(sample(maps.whole, middles) < -2)
        marks = np.concatenate([np.arange(len(cost)), cost[:, outside].argmin(axis=0)])
        rims = np.concatenate([cost.argmin(axis=1), outside])

        ends, normal = edges[rims], outline.normals[marks]
        points = posed[ends].mean(axis=1)
        residuals = np.sum(normal * (outline.pixels[marks] - middles[rims]), axis=1)
        rows = np.einsum("ni,nid->nd", normal * crop.fx, projection_jacobian(points))
        by_mode = ((rows @ T[:3, :3])[:, None] @ self._vertex_modes[ends[:, 0]])[:, 0]
        sigma = _OUTLINE_PX * (1 + 3 * (1 - outline.seen[marks])) * crop.width / 128
        tolerance = 3 * sigma * max(1, 3 - step)
        scale = np.sqrt(_OUTLINE_WORTH / len(cost) / (1 + (residuals / tolerance) ** 2)) / sigma
        return np.hstack([pose_jacobian(rows, points, T), by_mode]) * scale[
            :, None
        ], residuals * scale


def _start(matches: Matches, crop: Camera) -> Array:
    seen = crop.rays(matches.pixels)[:, :2]
    return rough_pose(matches.coordinates, seen, 1 / matches.spread.sum(axis=1) ** 2)


def _match_terms(
    T: Array, points: Array, point_modes: Array, matches: Matches, crop: Camera
) -> tuple[Array, Array]:
    """Each match's reprojection error, in units of what its 3D uncertainty projects to."""
    posed = transform(T, points)
    rows = projection_jacobian(posed)
    local = rows @ T[:3, :3] * matches.spread[:, None]
    covariance = local @ local.transpose(0, 2, 1) + np.eye(2) * (0.5 / crop.fx) ** 2
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    misses = crop.rays(matches.pixels)[:, :2] - posed[:, :2] / posed[:, 2:]
    residuals = (whiten @ misses[..., None])[..., 0]
    scale = np.sqrt(_MATCHES_WORTH / len(points) / (1 + np.sum(residuals**2, axis=1) / 6))
    rows = whiten @ rows * scale[:, None, None]
    J = np.concatenate(
        [pose_jacobian(rows, posed[:, None], T), rows @ T[:3, :3] @ point_modes], axis=2
    )
    return J.reshape(2 * len(points), -1), (residuals * scale[:, None]).ravel()


def _edges_with_faces(faces: Array) -> tuple[Array, Array]:
    """Each edge that two faces share (E, 2), directed as in the first of those faces (E, 2)."""
    directed = np.stack([faces, np.roll(faces, -1, axis=1)], axis=2).reshape(-1, 2)
    keys = np.sort(directed, axis=1) @ [faces.max() + 1, 1]
    order = np.argsort(keys, kind="stable")
    first = np.flatnonzero(keys[order[:-1]] == keys[order[1:]])
    return directed[order[first]], np.column_stack([order[first], order[first + 1]]) // 3
