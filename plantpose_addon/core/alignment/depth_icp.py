"""Snapping a roughly placed mesh onto a depth image, among clutter and with no mask."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ..arrays import Array
from ..errors import PlantPoseError
from ..geometry import icp
from ..geometry.camera import Camera
from ..geometry.mesh import Mesh
from ..geometry.pointcloud import estimate_normals, sample_surface
from ..geometry.raster import depth_image, rasterise
from ..geometry.transforms import from_Rt, invert, rotation_angle
from ..threads import one_thread

_STARTS, _FINALISTS = 160, 8
_TURN, _SHIFT = np.radians(12), 0.02
_MAX_POINTS = 6000
_TOLERANCE = 0.004
_MIN_AGREEMENT = 0.4


@one_thread
def snap(mesh: Mesh, T_camera_mesh: Array, camera: Camera, depth: Array) -> tuple[Array, float]:
    """The pose near this one that best explains the depth, and the share of pixels that agree.

    It reaches about 25° and 40 mm. Everything is in metres.
    """
    rng = np.random.default_rng(0)
    centre, radius = mesh.bounds.mean(axis=0), float(np.linalg.norm(mesh.extent)) / 2
    T_start = T_camera_mesh @ from_Rt(t=centre)
    mesh = mesh.moved(from_Rt(t=-centre))
    points = camera.cloud(depth)
    points = points[np.linalg.norm(points - T_start[:3, 3], axis=1) < radius + 2 * _SHIFT]
    if len(points) < 50:
        raise PlantPoseError("There is no depth near the scan. Move it closer, or check the depth.")
    scene = estimate_normals(rng.permutation(points)[:_MAX_POINTS])
    spacing = T_start[2, 3] / camera.fx * np.sqrt(max(1, len(points) / _MAX_POINTS))
    surface = sample_surface(mesh, 12000, rng)

    def settled(poses: Array, count: int, reaches: Array) -> Array:
        """Only the side that faces the camera can have been measured."""
        eyes = np.linalg.inv(poses)[:, :3, 3]
        few = surface[: count * 5 // 2]
        facing = eyes @ few.normals.T - np.sum(few.normals * few.points, axis=1)
        front = few.points[np.argsort(-facing, axis=1)[:, :count]]
        return icp.multistart_icp(front, scene, poses, reaches, spacing)[0]

    poses: Array = np.tile(T_start, (_STARTS, 1, 1))
    turns = Rotation.from_rotvec(rng.normal(0, _TURN, (_STARTS - 1, 3))).as_matrix()
    poses[1:, :3, :3] = turns @ T_start[:3, :3]
    poses[1:, :3, 3] += rng.normal(0, _SHIFT, (_STARTS - 1, 3))
    poses = settled(poses, 60, np.geomspace(0.03, 0.008, 6))
    poses = settled(poses, 60, np.full(4, 0.006))
    # Judged on a coarse copy and picture, since there are many.
    rough, step = mesh.decimated(24), max(1, round(radius * camera.fx / T_start[2, 3] / 50))
    small = camera.subsampled(step)
    scores = [_agreement(rough.moved(T), small, depth[::step, ::step])[0] for T in poses]
    poses = poses[np.argsort(scores)[::-1]]

    def apart(a: Array, b: Array) -> bool:
        return bool(
            rotation_angle(invert(a) @ b) * radius + np.linalg.norm(a[:3, 3] - b[:3, 3]) > 0.008
        )

    poses = poses[icp.distinct_poses(poses, apart, _FINALISTS)]
    poses = settled(settled(poses, 300, np.full(8, 0.006)), 1000, np.full(8, _TOLERANCE))
    finals = [_agreement(mesh.moved(T), camera, depth) for T in poses]
    best = max(range(len(poses)), key=lambda index: finals[index][0])
    if finals[best][1] < _MIN_AGREEMENT:
        raise PlantPoseError("Nothing in the depth nearby matches the scan, so it stays as it was.")
    # Depth is least reliable along an outline, so the last rounds use only what lies well inside.
    T = poses[best]
    for _ in range(2):
        inside = ndimage.binary_erosion(
            np.isfinite(depth_image(mesh.moved(T), camera)), iterations=2
        )
        if len(points := camera.cloud(depth * inside)) > 50:
            few = rng.permutation(points)[:_MAX_POINTS]
            T = invert(
                icp.multistart_icp(few, surface, invert(T)[None], np.full(8, 0.003), radius / 60)[
                    0
                ][0]
            )
    return T @ from_Rt(t=-centre), finals[best][1]


def _agreement(posed: Mesh, camera: Camera, depth: Array) -> tuple[float, float]:
    """A score, and the share of the mesh's measured pixels that lie on it.

    Depth before the mesh may be something in the way. Depth behind it shows that nothing is there.
    """
    patch = rasterise(posed, camera)
    height, width = patch.mask.shape
    measured = depth[patch.y : patch.y + height, patch.x : patch.x + width]
    valid = ndimage.binary_erosion(patch.mask) & (measured > 0)
    if not valid.any():
        return -1.0, 0.0
    gaps = (measured - patch.depth)[valid] / _TOLERANCE
    score = np.exp(-(gaps**2)).sum() - (gaps > 2).sum()
    return float(score / patch.mask.sum()), float(np.mean(np.abs(gaps) < 1.5))
