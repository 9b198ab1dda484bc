"""Snapping a roughly placed mesh onto a depth image, among clutter and with no mask.

Rigid ICP runs from many perturbed poses, and the results are ranked by how well their renders
agree with the depth. All lengths are in metres, and all poses are `T_camera_mesh`.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ..arrays import Array
from ..errors import PlantPoseError
from ..geometry import icp
from ..geometry.camera import Camera
from ..geometry.mesh import Mesh
from ..geometry.pointcloud import PointCloud, estimate_normals, sample_surface
from ..geometry.raster import depth_image, rasterise
from ..geometry.transforms import from_Rt, invert, rotation_angle
from ..threads import one_thread

_INITIAL_POSES = 160
_ROTATION_SIGMA = np.radians(12)
_TRANSLATION_SIGMA = 0.02

_MIN_DEPTH_POINTS = 50
_MAX_DEPTH_POINTS = 6000
_MESH_SAMPLES = 12000
_DEPTH_SIGMA = 0.004

# All poses are ranked with a decimated mesh and a subsampled image, since there are many.
_RANKING_MESH_CELLS = 24
_RANKING_RADIUS_PX = 50
_MAX_CANDIDATES = 8
# Poses that move the mesh's surface by less than this are one candidate.
_MIN_CANDIDATE_DISTANCE = 0.008

# In depth sigmas: depth this near the mesh is an inlier, and this far behind it contradicts it.
_INLIER_SIGMAS = 1.5
_FREE_SPACE_SIGMAS = 2
_MIN_INLIER_SHARE = 0.4

_INTERIOR_PASSES = 2
_INTERIOR_MARGIN_PX = 2
_INTERIOR_KERNEL_SCALES = np.full(8, 0.003)
# The mesh's radius is about this many times the distance between its samples.
_SAMPLES_PER_RADIUS = 60


@dataclass(frozen=True, eq=False)
class _RigidStage:
    """How many of the mesh's samples take part, and the robust kernel's scale at each iteration."""

    points: int
    kernel_scales: Array


_COARSE_STAGES = (
    _RigidStage(points=60, kernel_scales=np.geomspace(0.03, 0.008, 6)),
    _RigidStage(points=60, kernel_scales=np.full(4, 0.006)),
)
_FINE_STAGES = (
    _RigidStage(points=300, kernel_scales=np.full(8, 0.006)),
    _RigidStage(points=1000, kernel_scales=np.full(8, _DEPTH_SIGMA)),
)


@dataclass(frozen=True)
class _Agreement:
    """A score to rank poses by, and the share of the mesh's measured pixels that lie on it."""

    score: float
    inlier_share: float


@one_thread
def snap(mesh: Mesh, T_camera_mesh: Array, camera: Camera, depth: Array) -> tuple[Array, float]:
    """The pose near this one that best explains the depth, and the share of pixels that agree.

    It converges from about 25° and 40 mm away. `depth` (H, W) has 0 for no reading.
    """
    centre = mesh.bounds.mean(axis=0)
    search = _DepthSearch(
        mesh=mesh.moved(from_Rt(t=-centre)),
        radius=float(np.linalg.norm(mesh.extent)) / 2,
        T_initial=T_camera_mesh @ from_Rt(t=centre),
        camera=camera,
        depth=depth,
    )
    poses = search.perturbed_poses()
    for stage in _COARSE_STAGES:
        poses = search.run_stage(poses, stage)
    poses = search.candidates(poses)
    for stage in _FINE_STAGES:
        poses = search.run_stage(poses, stage)

    T, inlier_share = search.best(poses)
    if inlier_share < _MIN_INLIER_SHARE:
        raise PlantPoseError("Nothing in the depth nearby matches the scan, so it stays as it was.")
    for _ in range(_INTERIOR_PASSES):
        T = search.refine_on_interior(T)
    return T @ from_Rt(t=-centre), inlier_share


class _DepthSearch:
    """A mesh that is centred on its origin, within `radius`, and the depth around its pose."""

    def __init__(
        self, *, mesh: Mesh, radius: float, T_initial: Array, camera: Camera, depth: Array
    ) -> None:
        self._mesh = mesh
        self._radius = radius
        self._T_initial = T_initial
        self._camera = camera
        self._depth = depth
        self._rng = np.random.default_rng(0)

        points = camera.cloud(depth)
        from_centre = np.linalg.norm(points - T_initial[:3, 3], axis=1)
        points = points[from_centre < radius + 2 * _TRANSLATION_SIGMA]
        if len(points) < _MIN_DEPTH_POINTS:
            raise PlantPoseError(
                "There is no depth near the scan. Move it closer, or check the depth."
            )
        self._cloud = estimate_normals(self._subsampled(points))
        pixel_size = T_initial[2, 3] / camera.fx
        self._cloud_spacing = pixel_size * np.sqrt(max(1, len(points) / _MAX_DEPTH_POINTS))
        self._surface = sample_surface(mesh, _MESH_SAMPLES, self._rng)

    def perturbed_poses(self) -> Array:
        """The initial pose, followed by random ones around it: (H, 4, 4)."""
        shape = (_INITIAL_POSES - 1, 3)
        rotations = Rotation.from_rotvec(self._rng.normal(0, _ROTATION_SIGMA, shape)).as_matrix()
        translations = self._rng.normal(0, _TRANSLATION_SIGMA, shape)
        poses = np.tile(self._T_initial, (_INITIAL_POSES, 1, 1))
        poses[1:, :3, :3] = rotations @ self._T_initial[:3, :3]
        poses[1:, :3, 3] += translations
        return poses

    def run_stage(self, poses: Array, stage: _RigidStage) -> Array:
        """The poses (H, 4, 4) after a stage of ICP from the mesh's front to the depth."""
        poses, _ = icp.multistart_icp(
            _front_points(self._surface, poses, stage.points),
            self._cloud,
            starts=poses,
            kernel_scales=stage.kernel_scales,
            disc_radius=self._cloud_spacing,
        )
        return poses

    def candidates(self, poses: Array) -> Array:
        """The few distinct poses whose coarse renders agree best with the depth."""
        radius_px = self._radius * self._camera.fx / self._T_initial[2, 3]
        stride = max(1, round(radius_px / _RANKING_RADIUS_PX))
        mesh = self._mesh.decimated(_RANKING_MESH_CELLS)
        camera = self._camera.subsampled(stride)
        depth = self._depth[::stride, ::stride]
        scores = [_agreement(mesh.moved(T), camera, depth).score for T in poses]
        ranked = poses[np.argsort(scores)[::-1]]
        return ranked[icp.distinct_poses(ranked, self._are_distinct, _MAX_CANDIDATES)]

    def best(self, poses: Array) -> tuple[Array, float]:
        """The pose whose full render agrees best with the depth, and its share of inliers."""
        agreements = [_agreement(self._mesh.moved(T), self._camera, self._depth) for T in poses]
        index = int(np.argmax([agreement.score for agreement in agreements]))
        return poses[index], agreements[index].inlier_share

    def refine_on_interior(self, T: Array) -> Array:
        """A pose after ICP on the depth well inside its silhouette, where depth is reliable."""
        mask = np.isfinite(depth_image(self._mesh.moved(T), self._camera))
        interior = ndimage.binary_erosion(mask, iterations=_INTERIOR_MARGIN_PX)
        points = self._camera.cloud(self._depth * interior)
        if len(points) <= _MIN_DEPTH_POINTS:
            return T
        (T_mesh_camera,), _ = icp.multistart_icp(
            self._subsampled(points),
            self._surface,
            starts=invert(T)[None],
            kernel_scales=_INTERIOR_KERNEL_SCALES,
            disc_radius=self._radius / _SAMPLES_PER_RADIUS,
        )
        return invert(T_mesh_camera)

    def _subsampled(self, points: Array) -> Array:
        return self._rng.permutation(points)[:_MAX_DEPTH_POINTS]

    def _are_distinct(self, T_a: Array, T_b: Array) -> bool:
        arc = rotation_angle(invert(T_a) @ T_b) * self._radius
        translation = np.linalg.norm(T_a[:3, 3] - T_b[:3, 3])
        return bool(arc + translation > _MIN_CANDIDATE_DISTANCE)


def _front_points(surface: PointCloud, poses: Array, count: int) -> Array:
    """For each pose, the samples that face the camera most: (H, count, 3), in the mesh's frame.

    Only that side can have been measured. They are the best two fifths of those compared.
    """
    camera_centres = np.linalg.inv(poses)[:, :3, 3]
    samples = surface[: count * 5 // 2]
    plane_offsets = np.sum(samples.normals * samples.points, axis=1)
    camera_heights = camera_centres @ samples.normals.T - plane_offsets
    return samples.points[np.argsort(-camera_heights, axis=1)[:, :count]]


def _agreement(posed: Mesh, camera: Camera, depth: Array) -> _Agreement:
    """How well a mesh in the camera's frame explains the depth.

    Depth before the mesh may be an occluder. Depth behind it shows that nothing is there.
    """
    render = rasterise(posed, camera)
    height, width = render.mask.shape
    measured = depth[render.y : render.y + height, render.x : render.x + width]
    valid = ndimage.binary_erosion(render.mask) & (measured > 0)
    if not valid.any():
        return _Agreement(score=-1.0, inlier_share=0.0)
    residuals = (measured - render.depth)[valid] / _DEPTH_SIGMA
    support = np.exp(-(residuals**2)).sum()
    violations = np.count_nonzero(residuals > _FREE_SPACE_SIGMAS)
    return _Agreement(
        score=float((support - violations) / render.mask.sum()),
        inlier_share=float(np.mean(np.abs(residuals) < _INLIER_SIGMAS)),
    )
