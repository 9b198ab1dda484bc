"""The solver's evidence as weighted rows of a least-squares fit: matches, outline and depth."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ..arrays import Array
from ..geometry.camera import Camera
from ..geometry.pnp import projection_jacobian
from ..geometry.transforms import transform
from ..shape.category import Category
from ..shape.fitting import FitState
from ..shape.prior import ShapePrior
from .dense_prediction import Correspondences, DensePrediction, RotationPrediction, sample_bilinear

Residuals = tuple[Array, Array]

# Neighbouring pixels err together, so all of a kind weigh as this many independent ones.
_OUTLINE_WORTH, _DEPTH_WORTH = 40.0, 20.0
_OUTLINE_PX = 0.5
# A share of the fruit's height, and metres.
_GROUND_REACH, _GROUND_SPREAD = 0.2, 0.0012


class ReprojectionResiduals:
    """Each match's reprojection error, in units of what its 3D uncertainty projects to."""

    def __init__(
        self, category: Category, prior: ShapePrior, matches: Correspondences, crop: Camera
    ) -> None:
        self.matches, self._crop = matches, crop
        basis = category.space.lattice.basis(matches.coordinates)
        self._rest, self._modes = matches.coordinates + basis @ prior.mean, prior.modes_at(basis)

    def __call__(self, state: FitState, worth: float) -> Residuals:
        local = (self._rest + self._modes @ state.weights) * state.scale
        posed = transform(state.T, local)
        rows = projection_jacobian(posed)
        spread = rows @ state.T[:3, :3] * (self.matches.spread * state.scale)[:, None]
        covariance = spread @ spread.transpose(0, 2, 1) + np.eye(2) * (0.5 / self._crop.fx) ** 2
        whiten = np.linalg.inv(np.linalg.cholesky(covariance))
        misses = self._crop.rays(self.matches.pixels)[:, :2] - posed[:, :2] / posed[:, 2:]
        residuals = (whiten @ misses[..., None])[..., 0]
        trust = np.sqrt(worth / len(local) / (1 + np.sum(residuals**2, axis=1) / 6))
        J = state.jacobian(whiten @ rows * trust[:, None, None], local, self._modes)
        return J, (residuals * trust[:, None]).ravel()


def rotation_residuals(state: FitState, turn: RotationPrediction, worth: float) -> Residuals:
    """How far the fruit's X and Y axes are from where the network reads them."""
    axes, trust = state.T[:3, :2].T, np.sqrt(worth) / turn.spread[:, None]
    J = np.zeros((2, 3, 9 + len(state.weights)))
    J[..., :3] = np.cross(axes[:, None], np.eye(3)) * trust[..., None]
    return J.reshape(6, -1), ((turn.R[:, :2].T - axes) * trust).ravel()


class SurfaceResiduals:
    """A category's mesh under any state, against the outline and the depth."""

    def __init__(self, category: Category, prior: ShapePrior) -> None:
        self._mesh, self._rest = category.mesh, category.space.deform(prior.mean)
        self._modes = prior.modes_at(category.space.basis).copy()
        self._edges, self._edge_faces = category.mesh.shared_edges()

    def vertices(self, state: FitState) -> Array:
        moves = (self._modes.reshape(-1, len(state.weights)) @ state.weights).reshape(-1, 3)
        return (self._rest + moves) * state.scale

    def outline_terms(
        self, state: FitState, local: Array, maps: DensePrediction, crop: Camera, slack: float
    ) -> Residuals:
        """Pair the mask's outline with the mesh's, both ways, and measure along the normals."""
        outline, posed = maps.outline, transform(state.T, local)
        pixels = crop.project(posed)
        x, y = pixels.T[:, self._mesh.faces.T]
        front = (x[1] - x[0]) * (y[2] - y[0]) < (x[2] - x[0]) * (y[1] - y[0])
        sides = front[self._edge_faces]
        on_rim = sides[:, 0] != sides[:, 1]
        edges = self._edges[on_rim]
        if not len(edges) or not len(outline.pixels):
            return np.zeros((0, 9 + len(state.weights))), np.zeros(0)
        along = (pixels[edges[:, 1]] - pixels[edges[:, 0]]) * np.where(sides[on_rim, :1], 1, -1)
        normals = along[:, ::-1] * (-1, 1) / np.linalg.norm(along, axis=1, keepdims=True).clip(1e-9)
        middles = pixels[edges].mean(axis=1)
        cost = cdist(outline.pixels, middles, "sqeuclidean") + 12 * (
            1 - outline.normals @ normals.T
        )
        # Rims inside the mask may be the fruit's own folds, so only those outside it are pulled in.
        outside = np.flatnonzero(sample_bilinear(maps.whole, middles) < -2)
        marks = np.concatenate([np.arange(len(cost)), cost[:, outside].argmin(axis=0)])
        rims = np.concatenate([cost.argmin(axis=1), outside])
        ends, normal = edges[rims], outline.normals[marks]
        residuals = np.sum(normal * (outline.pixels[marks] - middles[rims]), axis=1)
        sigma = _OUTLINE_PX * (1 + 3 * (1 - outline.seen[marks])) * crop.width / 128
        trust = (
            np.sqrt(_OUTLINE_WORTH / len(cost) / (1 + (residuals / (3 * sigma * slack)) ** 2))
            / sigma
        )
        rows = (normal * crop.fx * trust[:, None])[:, None] @ projection_jacobian(
            posed[ends].mean(axis=1)
        )
        J = state.jacobian(rows, local[ends].mean(axis=1), self._modes[ends[:, 0]])
        return J, residuals * trust

    def depth_gaps(
        self, state: FitState, local: Array, points: Array
    ) -> tuple[Array, Array, Array]:
        """For each point: the nearest vertex that faces the camera, its normal, and the gap."""
        posed = self._mesh.with_vertices(transform(state.T, local))
        normals = posed.vertex_normals()
        facing = np.sum(normals * posed.vertices, axis=1)
        front = np.flatnonzero(facing <= max(0, facing.min()))
        nearest = front[KDTree(posed.vertices[front]).query(points)[1]]
        gaps = np.sum((points - posed.vertices[nearest]) * normals[nearest], axis=1)
        return nearest, normals[nearest], gaps

    def depth_terms(self, state: FitState, local: Array, points: Array, slack: float) -> Residuals:
        nearest, normals, gaps = self.depth_gaps(state, local, points)
        sigma = depth_sigma(points)
        trust = (
            np.sqrt(_DEPTH_WORTH / len(points) / (1 + (gaps / (2 * sigma * slack)) ** 2)) / sigma
        )
        rows = (normals * trust[:, None])[:, None]
        return state.jacobian(rows, local[nearest], self._modes[nearest]), gaps * trust

    def ground_terms(self, state: FitState, local: Array, plane: Array) -> Residuals:
        """A fruit that all but touches the ground rests on it, which tells its hidden side."""
        heights = transform(state.T, local) @ plane[:3] + plane[3]
        lowest, size = heights.argmin(keepdims=True), np.ptp(heights)
        trust = np.clip(1 - (heights[lowest] / (_GROUND_REACH * size)) ** 2, 0, 1) / _GROUND_SPREAD
        rows = (plane[:3] * trust)[None, None]
        return state.jacobian(rows, local[lowest], self._modes[lowest]), -heights[lowest] * trust


def depth_sigma(points: Array) -> float:
    """A consumer depth camera's error at these points, which grows with the distance squared."""
    return float(np.hypot(0.0007, 0.002 * np.median(points[:, 2]) ** 2))
