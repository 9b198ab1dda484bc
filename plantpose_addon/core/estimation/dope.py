"""DOPE's geometry: belief maps and affinity fields of a box's corners, and poses from them."""

import numpy as np
from scipy import ndimage

from ..arrays import Array
from ..geometry.camera import Camera
from ..geometry.mesh import Mesh
from ..geometry.pnp import initial_pose, solve_pnp
from ..geometry.transforms import from_Rt, rotation_between, transform
from ..shape.category import Category
from .estimate import Estimate

# The signs of the model's x, y and z at DOPE's corners 0 to 7, and its centre.
CORNERS = np.array(
    [[1, -1, 1], [-1, -1, 1], [-1, 1, 1], [1, 1, 1],
     [1, -1, -1], [-1, -1, -1], [-1, 1, -1], [1, 1, -1], [0, 0, 0]]
)  # fmt: skip
STRIDE = 4
_SIGMA_CELLS, _DISC_CELLS = 2.0, 3.5
_MIN_CENTRE, _MIN_CORNER = 0.25, 0.04
_MAX_BEARING = 0.5
_MAX_PEAKS = 200
# Shares of the corners' radius in the picture: PnP's largest error, and the ring of a turning box.
_COHERENT, _RING = 0.2, 0.72


def cuboid(mesh: Mesh) -> Array:
    """The corners and the centre of a mesh's box, (9, 3)."""
    return mesh.bounds.mean(axis=0) + CORNERS * mesh.extent / 2


def draw_maps(keypoints: Array, height: int, width: int) -> tuple[Array, Array]:
    """Beliefs (9, H, W) and affinities (8, 2, H, W) of pixels (N, 9, 2) with centres on halves."""
    cells = (keypoints / STRIDE - 0.5).astype(np.float32)
    across = (np.arange(width, dtype=np.float32) - cells[..., :1]) ** 2
    down = (np.arange(height, dtype=np.float32) - cells[..., 1:]) ** 2
    squared = down[..., None] + across[..., None, :]
    beliefs = np.exp(-squared.min(axis=0, initial=100) / (2 * _SIGMA_CELLS**2))
    bearings = _unit(cells[:, 8:] - cells[:, :8], 2)
    discs = (squared[:, :8] <= _DISC_CELLS**2).astype(np.float32)
    return beliefs, _unit(np.einsum("nkd,nkhw->kdhw", bearings, discs), 1)


def associate(beliefs: Array, affinities: Array) -> list[tuple[float, Array]]:
    """Each object's score and its pixels (9, 2), which are NaN for a corner that is missing."""
    centres, scores = _peaks(beliefs[8], _MIN_CENTRE)
    keypoints = np.full((len(centres), 9, 2), np.nan)
    keypoints[:, 8] = centres
    for corner in range(8) if len(centres) else ():
        # Peaks come strongest first, and each takes the nearest centre that it points to.
        for peak in _peaks(beliefs[corner], _MIN_CORNER)[0]:
            column, row = np.rint(peak).astype(int)
            said = _unit(affinities[corner, :, row, column], 0)
            gaps = np.linalg.norm(centres - peak, axis=1)
            gaps[np.linalg.norm(_unit(centres - peak, 1) - said, axis=1) > _MAX_BEARING] = np.inf
            if np.isfinite(gaps.min()) and np.isnan(keypoints[gaps.argmin(), corner, 0]):
                keypoints[gaps.argmin(), corner] = peak
    return list(zip(scores.clip(0, 1).tolist(), (keypoints + 0.5) * STRIDE, strict=True))


def decode(category: Category, camera: Camera, beliefs: Array, affinities: Array) -> list[Estimate]:
    """The fruit in one category's maps. `camera` took the picture that the network saw."""
    found, box = [], cuboid(category.mesh)
    for score, pixels in associate(beliefs, affinities):
        known = np.isfinite(pixels[:, 0])
        if known.sum() < 5:
            continue
        rays = camera.rays(pixels[known] - 0.5)
        R = rotation_between(np.array([0.0, 0, 1]), rays[-1])
        seen = (rays @ R)[:, :2] / (rays @ R)[:, 2:]
        T = solve_pnp(box[known], seen, initial_pose(box[known], seen, np.ones(len(seen))))
        posed, radius = transform(T, box[known]), np.linalg.norm(seen[:-1], axis=1).mean()
        if np.linalg.norm(posed[:, :2] / posed[:, 2:] - seen, axis=1).mean() > _COHERENT * radius:
            # Where the network cannot tell how a round fruit is turned, its corners lie anywhere
            # on a ring. PnP would shrink that, so the centre and the ring give the position.
            turned = box @ T[:3, :3].T
            distance = np.linalg.norm(turned[0] - turned[8]) / max(radius, 1e-3)
            T[:3, 3] = (0, 0, _RING * distance) - turned[8]
        if T[2, 3] > category.length:
            offsets = np.zeros((category.space.lattice.count, 3))
            found.append(Estimate(category, from_Rt(R) @ T, offsets, score))
    return found


def _peaks(belief: Array, least: float) -> tuple[Array, Array]:
    """Places (N, 2) in cells, refined to a fraction of one, and heights. The highest first."""
    blurred = ndimage.gaussian_filter(belief, 1.0)
    rows, columns = np.nonzero((blurred == ndimage.maximum_filter(blurred, 5)) & (belief > least))
    order = np.argsort(-belief[rows, columns])[:_MAX_PEAKS]
    rows, columns = rows[order], columns[order]
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(belief.clip(0), 4), (9, 9))
    weights, steps = windows[rows, columns] ** 2, np.arange(-4, 5)
    shift = np.column_stack([weights.sum(axis=1) @ steps, weights.sum(axis=2) @ steps])
    places = np.column_stack([columns, rows]) + shift / weights.sum(axis=(1, 2))[:, None]
    return places, belief[rows, columns]


def _unit(vectors: Array, axis: int) -> Array:
    return vectors / np.linalg.norm(vectors, axis=axis, keepdims=True).clip(1e-9)
