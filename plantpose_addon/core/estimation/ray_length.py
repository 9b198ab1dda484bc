"""Whether a depth image holds the length of each pixel's ray, as some renderers write, and not Z.

Read as Z, such an image bends every table and wall.
"""

import numpy as np

from ..arrays import Array
from ..geometry.camera import Camera

_SAMPLES_PER_SIDE = 24
_MIN_SAMPLES = 100
_TRIAL_PLANES = 96
# A reading lies on a plane within this share of its distance.
_PLANE_TOLERANCE = 0.006
# As ray lengths, this share of the readings must lie on one plane, and this many times more than do
# as Z.
_MIN_PLANE_SHARE = 0.2
_MIN_GAIN = 1.8


def holds_ray_lengths(depth: Array, camera: Camera) -> bool:
    """Whether a large surface of the depth (H, W) is flat only if its values are ray lengths."""
    axes = [np.linspace(0, side - 1, _SAMPLES_PER_SIDE).astype(int) for side in camera.size]
    pixels = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    pixels = pixels[depth[pixels[:, 1], pixels[:, 0]] > 0]
    if len(pixels) < _MIN_SAMPLES:
        return False
    readings = depth[pixels[:, 1], pixels[:, 0]]
    rays = camera.rays(pixels.astype(float))

    share = _plane_share(rays * (readings / np.linalg.norm(rays, axis=1))[:, None])
    return share > _MIN_PLANE_SHARE and share > _MIN_GAIN * _plane_share(rays * readings[:, None])


def _plane_share(points: Array) -> float:
    """The largest share of points (N, 3) that lie on one plane, measured along their rays."""
    a, b, c = points[np.random.default_rng(0).integers(len(points), size=(3, _TRIAL_PLANES))]
    normals = np.cross(b - a, c - a)
    distances = np.sum(normals * a, axis=1)
    is_on_plane = np.abs(points @ normals.T - distances) < _PLANE_TOLERANCE * np.abs(distances)
    return float(is_on_plane.mean(axis=0).max())
