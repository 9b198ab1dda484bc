"""DOPE's geometry: belief maps and affinity fields of a cuboid's corners, and poses from them.

An object's nine keypoints are its cuboid's eight corners and then its centre.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from ..arrays import Array
from ..geometry.camera import OPTICAL_AXIS, Camera, normalised_coordinates
from ..geometry.mesh import Mesh
from ..geometry.pnp import initial_pose, solve_pnp
from ..geometry.transforms import from_Rt, rotation_between, transform
from ..shape.category import Category
from .estimate import Estimate

# The signs of the model's x, y and z at each keypoint, in DOPE's order.
CORNERS = np.array(
    [
        [1, -1, 1],
        [-1, -1, 1],
        [-1, 1, 1],
        [1, 1, 1],
        [1, -1, -1],
        [-1, -1, -1],
        [-1, 1, -1],
        [1, 1, -1],
        [0, 0, 0],
    ]
)
_CORNER_COUNT = 8
_CENTRE = 8

# The side of the maps' cells, in pixels.
STRIDE = 4
_BELIEF_SIGMA_CELLS = 2.0
_AFFINITY_RADIUS_CELLS = 3.5
# Squared distances are capped at this, which also serves a map with no object in it.
_MAX_SQUARED_CELLS = 100

_MIN_CENTRE_BELIEF = 0.25
_MIN_CORNER_BELIEF = 0.04
_MAX_PEAKS = 200
_PEAK_BLUR_CELLS = 1.0
_PEAK_WINDOW_CELLS = 5
_CENTROID_RADIUS_CELLS = 4
# The largest distance between a corner's unit affinity and its unit direction to a centre.
_MAX_AFFINITY_ERROR = 0.5

_MIN_KEYPOINTS = 5
# PnP's largest mean reprojection error, as a share of the corners' mean radius in the image.
_MAX_REPROJECTION_ERROR = 0.2
# A rotating cuboid's corners appear at about this share of their true radius, on average.
_PROJECTED_RADIUS_SHARE = 0.72


def cuboid(mesh: Mesh) -> Array:
    """The keypoints (9, 3) of a mesh's bounding box."""
    return mesh.bounds.mean(axis=0) + CORNERS * mesh.extent / 2


def draw_maps(keypoints: Array, height: int, width: int) -> tuple[Array, Array]:
    """The true belief maps (9, H, W) and affinity fields (8, 2, H, W) of N objects.

    Their keypoints (N, 9, 2) are in pixels, with pixel centres on halves.
    """
    cells = (keypoints / STRIDE - 0.5).astype(np.float32)
    squared_x = (np.arange(width, dtype=np.float32) - cells[..., :1]) ** 2
    squared_y = (np.arange(height, dtype=np.float32) - cells[..., 1:]) ** 2
    squared_distances = squared_y[..., None] + squared_x[..., None, :]
    to_nearest = squared_distances.min(axis=0, initial=_MAX_SQUARED_CELLS)
    beliefs = np.exp(-to_nearest / (2 * _BELIEF_SIGMA_CELLS**2))

    to_centre = _unit(cells[:, _CENTRE, None] - cells[:, :_CORNER_COUNT], axis=2)
    is_near_corner = squared_distances[:, :_CORNER_COUNT] <= _AFFINITY_RADIUS_CELLS**2
    affinities = np.einsum("nkd,nkhw->kdhw", to_centre, is_near_corner.astype(np.float32))
    return beliefs, _unit(affinities, axis=1)


def associate(beliefs: Array, affinities: Array) -> list[tuple[float, Array]]:
    """Each object's score and its keypoints (9, 2) in pixels, with NaN for a missing corner."""
    centres, scores = _peaks(beliefs[_CENTRE], _MIN_CENTRE_BELIEF)
    if not len(centres):
        return []
    keypoints = np.full((len(centres), len(CORNERS), 2), np.nan)
    keypoints[:, _CENTRE] = centres
    for corner in range(_CORNER_COUNT):
        # Peaks come strongest first, so an object keeps the first that points to it.
        peaks, _ = _peaks(beliefs[corner], _MIN_CORNER_BELIEF)
        for peak in peaks:
            owner = _centre_pointed_to(peak, affinities[corner], centres)
            if owner is not None and np.isnan(keypoints[owner, corner, 0]):
                keypoints[owner, corner] = peak
    pixels = (keypoints + 0.5) * STRIDE
    return list(zip(scores.clip(0, 1).tolist(), pixels, strict=True))


def decode(category: Category, camera: Camera, beliefs: Array, affinities: Array) -> list[Estimate]:
    """The fruit in one category's maps. `camera` took the image that the network saw."""
    model_points = cuboid(category.mesh)
    estimates = []
    for score, pixels in associate(beliefs, affinities):
        is_found = np.isfinite(pixels[:, 0])
        if is_found.sum() < _MIN_KEYPOINTS:
            continue
        # PnP starts from weak perspective, so it runs in a virtual camera aimed at the centre.
        rays = camera.rays(pixels[is_found] - 0.5)
        R_camera_aimed = rotation_between(OPTICAL_AXIS, rays[-1])
        image_points = normalised_coordinates(rays @ R_camera_aimed)
        T_aimed_fruit = _cuboid_pose(model_points, is_found, image_points)
        if T_aimed_fruit[2, 3] > category.length:
            T_camera_fruit = from_Rt(R_camera_aimed) @ T_aimed_fruit
            offsets = np.zeros((category.space.lattice.count, 3))
            estimates.append(Estimate(category, T_camera_fruit, offsets, score=score))
    return estimates


def _cuboid_pose(model_points: Array, is_found: Array, image_points: Array) -> Array:
    """The pose of a cuboid (9, 3) whose centre lies on the optical axis.

    `image_points` (N, 2) are the normalised coordinates of the keypoints that were found.
    """
    points = model_points[is_found]
    start = initial_pose(points, image_points, weights=np.ones(len(points)))
    T = solve_pnp(points, image_points, start)

    reprojected = normalised_coordinates(transform(T, points))
    mean_error = np.linalg.norm(reprojected - image_points, axis=1).mean()
    image_radius = np.linalg.norm(image_points[:-1], axis=1).mean()
    if mean_error > _MAX_REPROJECTION_ERROR * image_radius:
        # Where the network cannot tell a round fruit's rotation, its corners lie anywhere on a
        # ring. PnP would shrink that, so the centre and the ring give the position.
        rotated = model_points @ T[:3, :3].T
        true_radius = np.linalg.norm(rotated[0] - rotated[_CENTRE])
        distance = _PROJECTED_RADIUS_SHARE * (true_radius / max(image_radius, 1e-3))
        T[:3, 3] = (0, 0, distance) - rotated[_CENTRE]
    return T


def _centre_pointed_to(peak: Array, affinity_field: Array, centres: Array) -> int | None:
    """The index of the nearest of the centres (N, 2) that the field (2, H, W) at a peak aims at."""
    column, row = np.rint(peak).astype(int)
    affinity = _unit(affinity_field[:, row, column], axis=0)
    to_centres = centres - peak
    errors = np.linalg.norm(_unit(to_centres, axis=1) - affinity, axis=1)
    distances = np.linalg.norm(to_centres, axis=1)
    distances[errors > _MAX_AFFINITY_ERROR] = np.inf
    if not np.isfinite(distances.min()):
        return None
    return int(distances.argmin())


def _peaks(belief: Array, min_belief: float) -> tuple[Array, Array]:
    """The positions (N, 2) in cells and the heights (N,) of a map's peaks, the highest first."""
    blurred = ndimage.gaussian_filter(belief, sigma=_PEAK_BLUR_CELLS)
    is_maximum = blurred == ndimage.maximum_filter(blurred, size=_PEAK_WINDOW_CELLS)
    rows, columns = np.nonzero(is_maximum & (belief > min_belief))
    order = np.argsort(-belief[rows, columns])[:_MAX_PEAKS]
    rows = rows[order]
    columns = columns[order]

    # The centroid of the squared belief around a peak places it to a fraction of a cell.
    steps = np.arange(-_CENTROID_RADIUS_CELLS, _CENTROID_RADIUS_CELLS + 1)
    padded = np.pad(belief.clip(0), _CENTROID_RADIUS_CELLS)
    weights = sliding_window_view(padded, (len(steps), len(steps)))[rows, columns] ** 2
    moments = np.column_stack([weights.sum(axis=1) @ steps, weights.sum(axis=2) @ steps])
    positions = np.column_stack([columns, rows]) + moments / weights.sum(axis=(1, 2))[:, None]
    return positions, belief[rows, columns]


def _unit(vectors: Array, axis: int) -> Array:
    return vectors / np.linalg.norm(vectors, axis=axis, keepdims=True).clip(1e-9)
