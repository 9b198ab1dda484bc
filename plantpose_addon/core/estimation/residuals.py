"""The terms of the solver's least-squares objective, each linearised at a state.

Robust terms are reweighted with a Cauchy kernel at every iteration. `local` always means points
in the fruit's own frame, deformed and scaled, and `posed` the same in the crop camera's frame.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ..arrays import Array
from ..geometry.camera import Camera, normalised_coordinates
from ..geometry.pnp import projection_jacobian
from ..geometry.silhouette import SilhouetteFinder, signed_areas
from ..geometry.transforms import transform
from ..shape.category import Category
from ..shape.fitting import FitState
from ..shape.prior import ShapePrior
from .dense_prediction import Correspondences, DensePrediction, RotationPrediction, sample_bilinear

# A logit under this marks a pixel that is surely off the fruit.
BACKGROUND_LOGIT = -2

# The rotation, the translation and the scale, which the modes' weights follow.
_POSE_AND_SCALE_PARAMETERS = 9

_PIXEL_SIGMA_PX = 0.5
_REPROJECTION_KERNEL_SQUARED_SIGMAS = 6

# Neighbouring pixels err together, so all of a kind weigh as this many independent ones.
_SILHOUETTE_WEIGHT = 40.0
_DEPTH_WEIGHT = 20.0

# A visible silhouette point's sigma in a crop of the reference side.
_SILHOUETTE_SIGMA_PX = 0.5
_REFERENCE_SIDE_PX = 128
# A hidden point's sigma is larger by this many times a visible one's.
_OCCLUSION_PENALTY = 3
_SILHOUETTE_KERNEL_SIGMAS = 3
# In pairing silhouettes, normals at right angles cost as much as this many pixels squared.
_NORMAL_COST_PX2 = 12

_DEPTH_KERNEL_SIGMAS = 2
# A consumer depth camera's noise in metres: a floor, and a part that is given for 1 m away.
_DEPTH_SIGMA_FLOOR = 0.0007
_DEPTH_SIGMA_AT_ONE_METRE = 0.002

# The ground attracts a fruit whose gap to it is less than this share of the fruit's height.
_GROUND_RANGE = 0.2
_GROUND_SIGMA = 0.0012


class Residuals(NamedTuple):
    """Weighted residuals (N,), measured minus predicted, and the predictions' Jacobian (N, P).

    The Jacobian is by the change that `FitState.updated` takes.
    """

    jacobian: Array
    values: Array


class ReprojectionResiduals:
    """Each correspondence's reprojection error, in units of what its 3D sigmas project to."""

    def __init__(
        self, category: Category, prior: ShapePrior, correspondences: Correspondences, crop: Camera
    ) -> None:
        self.correspondences = correspondences
        self._image_points = crop.rays(correspondences.pixels)[:, :2]
        self._pixel_covariance = np.eye(2) * (_PIXEL_SIGMA_PX / crop.fx) ** 2
        basis = category.space.lattice.basis(correspondences.coordinates)
        self._mean_points = correspondences.coordinates + basis @ prior.mean
        self._modes = prior.modes_at(basis)

    def __call__(self, state: FitState, weight: float) -> Residuals:
        """The residuals, which together weigh as `weight` independent correspondences."""
        local = (self._mean_points + self._modes @ state.weights) * state.scale
        posed = transform(state.T, local)
        projection = projection_jacobian(posed)

        sigmas = self.correspondences.sigmas * state.scale
        projected_sigmas = (projection @ state.T[:3, :3]) * sigmas[:, None]
        covariance = projected_sigmas @ projected_sigmas.transpose(0, 2, 1) + self._pixel_covariance
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        errors = self._image_points - normalised_coordinates(posed)
        whitened = (whitening @ errors[..., None])[..., 0]

        root_weights = _cauchy_root_weights(
            weight / len(local), np.sum(whitened**2, axis=1) / _REPROJECTION_KERNEL_SQUARED_SIGMAS
        )
        by_point = (whitening @ projection) * root_weights[:, None, None]
        return Residuals(
            jacobian=state.jacobian(by_point, local, self._modes),
            values=(whitened * root_weights[:, None]).ravel(),
        )


def rotation_residuals(state: FitState, rotation: RotationPrediction, weight: float) -> Residuals:
    """How far the fruit's X and Y axes are from those that the rotation head predicts."""
    axes = state.T[:3, :2].T
    predicted_axes = rotation.R[:, :2].T
    root_weights = np.sqrt(weight) / rotation.sigmas[:, None]
    jacobian = np.zeros((2, 3, _parameter_count(state)))
    jacobian[..., :3] = np.cross(axes[:, None], np.eye(3)) * root_weights[..., None]
    return Residuals(jacobian.reshape(6, -1), ((predicted_axes - axes) * root_weights).ravel())


class SurfaceResiduals:
    """The residuals of a category's mesh against the mask's silhouette, the depth and the ground.

    `kernel_scale` multiplies the width of a term's robust kernel.
    """

    def __init__(self, category: Category, prior: ShapePrior) -> None:
        self._mesh = category.mesh
        self._mean_vertices = category.space.deform(prior.mean)
        self._modes = prior.modes_at(category.space.basis).copy()
        self._silhouette_finder = SilhouetteFinder(category.mesh, with_border=False)

    def vertices(self, state: FitState) -> Array:
        """The mesh's `local` vertices (N, 3) in this state."""
        displacements = self._modes.reshape(-1, len(state.weights)) @ state.weights
        return (self._mean_vertices + displacements.reshape(-1, 3)) * state.scale

    def silhouette(
        self,
        state: FitState,
        local: Array,
        prediction: DensePrediction,
        *,
        crop: Camera,
        kernel_scale: float,
    ) -> Residuals:
        """The distances from the mesh's silhouette to the mask's, along the mask's normals."""
        contour = prediction.silhouette
        posed = transform(state.T, local)
        pixels = crop.project(posed)
        edges, edge_normals = self._silhouette_edges(pixels)
        if not len(edges) or not len(contour.pixels):
            return Residuals(np.zeros((0, _parameter_count(state))), np.zeros(0))
        midpoints = pixels[edges].mean(axis=1)
        point_indices, edge_indices = _pair_silhouettes(prediction, midpoints, edge_normals)

        normals = contour.normals[point_indices]
        errors = contour.pixels[point_indices] - midpoints[edge_indices]
        distances = np.sum(normals * errors, axis=1)
        occlusion_factors = 1 + _OCCLUSION_PENALTY * (1 - contour.visibility[point_indices])
        sigmas = _SILHOUETTE_SIGMA_PX * occlusion_factors * crop.width / _REFERENCE_SIDE_PX
        kernel_widths = _SILHOUETTE_KERNEL_SIGMAS * sigmas * kernel_scale
        weight = _SILHOUETTE_WEIGHT / len(contour.pixels)
        root_weights = _cauchy_root_weights(weight, (distances / kernel_widths) ** 2) / sigmas

        ends = edges[edge_indices]
        by_image_point = normals * crop.fx * root_weights[:, None]
        by_point = by_image_point[:, None] @ projection_jacobian(posed[ends].mean(axis=1))
        jacobian = state.jacobian(by_point, local[ends].mean(axis=1), self._modes[ends[:, 0]])
        return Residuals(jacobian, distances * root_weights)

    def depth(
        self, state: FitState, local: Array, points: Array, *, kernel_scale: float
    ) -> Residuals:
        """The point-to-plane distances from the mesh to measured points (N, 3)."""
        nearest, normals, distances = self.point_to_plane(state, local, points)
        sigma = depth_sigma(points)
        kernel_width = _DEPTH_KERNEL_SIGMAS * sigma * kernel_scale
        weight = _DEPTH_WEIGHT / len(points)
        root_weights = _cauchy_root_weights(weight, (distances / kernel_width) ** 2) / sigma
        by_point = (normals * root_weights[:, None])[:, None]
        jacobian = state.jacobian(by_point, local[nearest], self._modes[nearest])
        return Residuals(jacobian, distances * root_weights)

    def ground(self, state: FitState, local: Array, plane: Array) -> Residuals:
        """The gap between the lowest vertex and the ground's plane (4,), under Tukey's kernel.

        A fruit that all but touches the ground rests on it, which tells its hidden side.
        """
        heights = transform(state.T, local) @ plane[:3] + plane[3]
        lowest = heights.argmin(keepdims=True)
        gap = heights[lowest]
        kernel_width = _GROUND_RANGE * np.ptp(heights)
        root_weight = np.clip(1 - (gap / kernel_width) ** 2, 0, 1) / _GROUND_SIGMA
        by_point = (plane[:3] * root_weight)[None, None]
        jacobian = state.jacobian(by_point, local[lowest], self._modes[lowest])
        return Residuals(jacobian, -gap * root_weight)

    def point_to_plane(
        self, state: FitState, local: Array, points: Array
    ) -> tuple[Array, Array, Array]:
        """Pairs each of the points (N, 3) with the nearest vertex that faces the camera.

        It returns those vertices' indices (N,) and normals (N, 3), and the points' signed
        distances (N,) along the normals.
        """
        posed = self._mesh.with_vertices(transform(state.T, local))
        normals = posed.vertex_normals()
        along_view_ray = np.sum(normals * posed.vertices, axis=1)
        # If no vertex faces the camera, the one that comes closest to it serves.
        front = np.flatnonzero(along_view_ray <= max(0, along_view_ray.min()))
        _, nearest_in_front = KDTree(posed.vertices[front]).query(points)
        nearest = front[nearest_in_front]
        distances = np.sum((points - posed.vertices[nearest]) * normals[nearest], axis=1)
        return nearest, normals[nearest], distances

    def _silhouette_edges(self, pixels: Array) -> tuple[Array, Array]:
        """The silhouette's edges (E, 2) and outward normals (E, 2), from the vertices' pixels."""
        x, y = pixels.T[:, self._mesh.faces.T]
        facing = np.where(signed_areas(x, y) < 0, 1.0, -1.0)
        edges, counts = self._silhouette_finder.find(facing)
        # Each tangent runs as its edge does in the face that faces the camera.
        tangents = (pixels[edges[:, 1]] - pixels[edges[:, 0]]) * np.sign(counts)[:, None]
        lengths = np.linalg.norm(tangents, axis=1, keepdims=True).clip(1e-9)
        return edges, tangents[:, ::-1] * (-1, 1) / lengths


def depth_sigma(points: Array) -> float:
    """A consumer depth camera's noise at points (N, 3), which grows with the distance squared."""
    distance = np.median(points[:, 2])
    return float(np.hypot(_DEPTH_SIGMA_FLOOR, _DEPTH_SIGMA_AT_ONE_METRE * distance**2))


def _pair_silhouettes(
    prediction: DensePrediction, midpoints: Array, normals: Array
) -> tuple[Array, Array]:
    """Pairs the mask's contour points with the mesh's silhouette edges, in both directions.

    The edges have these midpoints and normals (E, 2). It returns each pair's two indices.
    """
    contour = prediction.silhouette
    squared_distances = cdist(contour.pixels, midpoints, "sqeuclidean")
    costs = squared_distances + _NORMAL_COST_PX2 * (1 - contour.normals @ normals.T)
    # Edges inside the mask may be the fruit's own folds, so only those outside it are pulled in.
    logits = sample_bilinear(prediction.amodal_logits, midpoints)
    outside = np.flatnonzero(logits < BACKGROUND_LOGIT)
    point_indices = np.concatenate([np.arange(len(costs)), costs[:, outside].argmin(axis=0)])
    edge_indices = np.concatenate([costs.argmin(axis=1), outside])
    return point_indices, edge_indices


def _cauchy_root_weights(weight: float, squared_errors: Array) -> Array:
    """The square roots of the robust weights (N,), for errors in units of the kernel's width."""
    return np.sqrt(weight / (1 + squared_errors))


def _parameter_count(state: FitState) -> int:
    return _POSE_AND_SCALE_PARAMETERS + len(state.weights)
