"""One robust least-squares fit of pose and lattice to a crop's maps, under the shape prior."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from .arrays import Array
from .camera import Camera
from .category import Category
from .estimate import Estimate
from .maps import Maps, Matches, Outline, sample
from .pnp import nudged, pose_jacobian, projection_jacobian, rough_pose
from .raster import rasterise
from .rigid import transform
from .symmetry import end_for_end, mirror_axis
from .threads import one_thread

_MIN_MATCHES = 6
_MODES = 90
# Real fruit have details that the category's smooth modes lack: this share of its length.
_DETAIL = 0.012
# Neighbouring pixels err together, so all of a crop's matches weigh as this many independent ones.
_MATCHES_WORTH = 20.0
_OUTLINE_WORTH = 60.0
_OUTLINE_PX = 0.5
_ROUNDS = (3, 5)


@dataclass(frozen=True, eq=False)
class _Fit:
    T: Array
    weights: Array
    cost: float
    normal: Array


class Solver:
    """A shape is `weights` (M,) over modes that are free of pose, with a unit normal prior."""

    def __init__(self, category: Category) -> None:
        self.category = category
        self._modes = _prior_modes(category)
        self._vertex_modes = np.einsum(
            "nk,mkd->ndm", category.space.basis, self._modes, optimize=True
        ).copy()
        self._mirror = mirror_axis(category)
        self._tree, self._normals = KDTree(category.mesh.vertices), category.mesh.vertex_normals()
        self._flip = end_for_end(category)
        self._edges, self._edge_faces = _edges_with_faces(category.mesh.faces)

    @one_thread
    def solve(self, maps: Maps, crop: Camera, quick: bool = False) -> Estimate | None:
        """The fruit in the crop camera's frame, or None if the maps show none.

        `quick` skips the outline and the second hypothesis; it is enough to aim a better crop.
        """
        matches = maps.matches()
        if len(matches.pixels) < _MIN_MATCHES:
            return None
        half = self.category.mesh.extent / 2
        points, spread = matches.coordinates * half, matches.spread * half
        points = self._facing(points, crop.rays(matches.pixels)[:, :2], spread)
        outline = None if quick else maps.outline()
        fit = self._fit(Matches(matches.pixels, points, spread), outline, maps, crop)
        if fit is None:
            return None
        offsets = self._unfolded(np.tensordot(fit.weights, self._modes, 1))
        if quick:
            return Estimate(self.category, fit.T, offsets)
        shape = self.category.instance(offsets).moved(fit.T)
        patch = rasterise(shape, crop)
        drawn, said = patch.in_frame(patch.mask, crop), maps.whole > 0
        agreement = (drawn & said).sum() / (drawn | said).sum()
        covariance = np.linalg.inv(fit.normal)[:6, :6]
        self.debug = dict(
            cost=fit.cost,
            iou=agreement,
            spread=matches.spread.mean(axis=0),
            prior=fit.weights @ fit.weights,
            vis=maps.visible[maps.visible > 0.5].mean() if (maps.visible > 0.5).any() else 0,
        )
        return Estimate(
            self.category, fit.T, offsets, float(agreement), 1.0, covariance, fit.T @ self._flip
        )

    def _facing(self, points: Array, seen: Array, spread: Array) -> Array:
        """The points or their mirror image, which look the same: whichever face the camera."""
        if self._mirror is None:
            return points
        T = rough_pose(points, seen, 1 / spread.sum(axis=1) ** 2)
        away = self._normals[self._tree.query(points)[1]].mean(axis=0) @ T[2, :3] > 0
        return points * (1 - 2 * away * np.eye(3)[self._mirror])

    def _unfolded(self, offsets: Array) -> Array:
        return offsets

    def _fit(
        self, matches: Matches, outline: Outline | None, maps: Maps, crop: Camera
    ) -> _Fit | None:
        points = matches.coordinates
        point_modes = np.einsum(
            "nk,mkd->ndm", self.category.space.lattice.basis(points), self._modes, optimize=True
        )
        seen = crop.rays(matches.pixels)[:, :2]
        T = rough_pose(points, seen, 1 / matches.spread.sum(axis=1) ** 2)
        weights = np.zeros(len(self._modes))
        prior = np.diag(np.concatenate([np.full(6, 1e-3), np.ones(len(weights))]))
        for step in range(_ROUNDS[0] + (_ROUNDS[1] if outline else 0)):
            if not 0.6 * self.category.length < T[2, 3] < 1e3:
                return None
            terms = [
                _match_terms(
                    T, points + point_modes @ weights, point_modes, seen, matches.spread, crop
                )
            ]
            if outline and step >= _ROUNDS[0]:
                terms.append(
                    self._outline_terms(T, weights, outline, maps, crop, step - _ROUNDS[0])
                )
            J, residuals = (np.concatenate(part) for part in zip(*terms, strict=True))
            normal = J.T @ J + prior
            change = np.linalg.solve(
                normal, J.T @ residuals - np.concatenate([np.zeros(6), weights])
            )
            change *= min(
                1, 0.5 / max(np.linalg.norm(change[:3]), abs(change[5]) / T[2, 3] * 2, 1e-9)
            )
            T, weights = nudged(T, change), weights + change[6:]
        return _Fit(T, weights, float(residuals @ residuals + weights @ weights), normal)

    def _outline_terms(
        self, T: Array, weights: Array, outline: Outline, maps: Maps, crop: Camera, step: int
    ) -> tuple[Array, Array]:
        """Pair the mask's outline with the mesh's, both ways, and measure along the normals."""
        mesh = self.category.mesh
        posed = transform(
            T,
            mesh.vertices + (self._vertex_modes.reshape(-1, len(weights)) @ weights).reshape(-1, 3),
        )
        pixels = crop.project(posed)
        x, y = pixels.T[:, mesh.faces.T]
        front = (x[1] - x[0]) * (y[2] - y[0]) < (x[2] - x[0]) * (y[1] - y[0])
        sides = front[self._edge_faces]
        on_rim = sides[:, 0] != sides[:, 1]
        edges = self._edges[on_rim]
        if not len(edges):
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

        ends = edges[rims]
        points = posed[ends].mean(axis=1)
        normal = outline.normals[marks]
        residuals = np.sum(normal * (outline.pixels[marks] - middles[rims]), axis=1)
        rows = np.einsum("ni,nid->nd", normal * crop.fx, projection_jacobian(points))
        modes = self._vertex_modes[ends[:, 0]] + self._vertex_modes[ends[:, 1]]
        J = np.hstack(
            [pose_jacobian(rows, points, T), ((rows @ T[:3, :3])[:, None] @ modes)[:, 0] / 2]
        )
        sigma = _OUTLINE_PX * (1 + 3 * (1 - outline.seen[marks])) * crop.width / 128
        tolerance = 3 * sigma * max(1, 3 - step)
        scale = np.sqrt(_OUTLINE_WORTH / len(cost) / (1 + (residuals / tolerance) ** 2)) / sigma
        return J * scale[:, None], residuals * scale


def _match_terms(
    T: Array, points: Array, point_modes: Array, seen: Array, spread: Array, crop: Camera
) -> tuple[Array, Array]:
    """Each match's reprojection error, in units of what its 3D uncertainty projects to."""
    posed = transform(T, points)
    rows = projection_jacobian(posed)
    local = rows @ T[:3, :3] * spread[:, None]
    covariance = local @ local.transpose(0, 2, 1) + np.eye(2) * (0.5 / crop.fx) ** 2
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    residuals = (whiten @ (seen - posed[:, :2] / posed[:, 2:])[..., None])[..., 0]
    scale = np.sqrt(_MATCHES_WORTH / len(points) / (1 + np.sum(residuals**2, axis=1) / 6))
    rows = whiten @ rows * scale[:, None, None]
    J = np.concatenate(
        [pose_jacobian(rows, posed[:, None], T), rows @ T[:3, :3] @ point_modes], axis=2
    )
    return J.reshape(2 * len(points), -1), (residuals * scale[:, None]).ravel()


def _prior_modes(category: Category) -> Array:
    """The category's distribution with some detail added, as its strongest modes (M, K, 3)."""
    space, count = category.space, category.space.lattice.count
    detail = np.eye(3 * count).reshape(-1, count, 3) * _DETAIL * category.length
    variation = category.variation
    modes = space.without_pose(
        np.concatenate([variation.modes / np.sqrt(3), variation.mean[None], detail])
    )
    moves = (space.basis[:: max(1, len(space.basis) // 600)] @ modes).reshape(len(modes), -1)
    strongest = np.linalg.eigh(moves @ moves.T)[1][:, -_MODES:]
    return np.tensordot(strongest.T, modes, 1)


def _edges_with_faces(faces: Array) -> tuple[Array, Array]:
    """Each edge that two faces share (E, 2), directed as in the first of those faces (E, 2)."""
    directed = np.stack([faces, np.roll(faces, -1, axis=1)], axis=2).reshape(-1, 2)
    keys = np.sort(directed, axis=1) @ [faces.max() + 1, 1]
    order = np.argsort(keys, kind="stable")
    first = np.flatnonzero(keys[order[:-1]] == keys[order[1:]])
    return directed[order[first]], np.column_stack([order[first], order[first + 1]]) // 3
