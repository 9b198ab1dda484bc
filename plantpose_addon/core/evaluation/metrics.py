"""Our own errors between a true and a predicted object. BOP's are in `bop_errors`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Array
from ..geometry.camera import Camera
from ..geometry.pointcloud import PointCloud
from ..geometry.raster import NEAR
from ..geometry.surface_samples import QUERIES, SurfaceSamples, mean_distance
from ..geometry.transforms import invert, rotation_angle, transform
from ..shape.symmetry import Symmetry


@dataclass(frozen=True, eq=False)
class SampledMesh:
    """A mesh's vertices (N, 3) in its own frame, in metres.

    `sampler` holds the surface samples of the mesh that this one is a deformed or moved copy of.
    """

    vertices: Array
    sampler: SurfaceSamples

    @cached_property
    def samples(self) -> PointCloud:
        return self.sampler.samples(self.vertices)


def errors(
    true: SampledMesh | None,
    T_true: Array,
    predicted: SampledMesh | None,
    T_predicted: Array,
    symmetry: Symmetry,
    camera: Camera | None,
) -> tuple[dict[str, float], Array]:
    """Those errors that the meshes and the camera allow, and the true pose that they are against.

    That pose is the one among the truth's symmetric equivalents whose rotation is nearest to the
    predicted one. Poses are (4, 4) in the camera's frame, and the keys are those of `ERRORS`.
    """
    T_nearest = T_true @ symmetry.nearest(invert(T_true) @ T_predicted)
    values = pose_errors(T_nearest, T_predicted)
    if true is None or predicted is None:
        return values, T_nearest

    shifts = transform(T_nearest - T_predicted, true.vertices)
    T_predicted_true = invert(T_predicted) @ T_true

    values["displacement_mm"] = 1000 * float(np.linalg.norm(shifts, axis=1).mean())
    values["chamfer_mm"] = 1000 * chamfer(true, predicted, T_predicted_true)
    values["deformation_mm"] = 1000 * chamfer(true, predicted, invert(T_nearest) @ T_true)
    values["surface_mm"] = 1000 * _distance_between(true, true, T_predicted_true)
    if camera is None:
        return values, T_nearest

    true_vertices = transform(T_true, true.vertices)
    predicted_vertices = transform(T_predicted, predicted.vertices)
    if min(true_vertices[:, 2].min(), predicted_vertices[:, 2].min()) > NEAR:
        values["iou"] = _silhouette_iou(
            camera, (true.sampler, true_vertices), (predicted.sampler, predicted_vertices)
        )
    else:
        values["iou"] = 0.0
    return values, T_nearest


def pose_errors(T_true: Array, T_predicted: Array) -> dict[str, float]:
    """The rotation error and the translation error, with its parts across and along the ray."""
    position = T_true[:3, 3]
    ray = position / max(np.linalg.norm(position), 1e-12)
    shift = T_predicted[:3, 3] - position
    along = shift @ ray
    return {
        "rotation_deg": float(np.degrees(rotation_angle(invert(T_true) @ T_predicted))),
        "translation_mm": 1000 * float(np.linalg.norm(shift)),
        "across_mm": 1000 * float(np.linalg.norm(shift - along * ray)),
        "along_mm": 1000 * abs(float(along)),
    }


def chamfer(a: SampledMesh, b: SampledMesh, T_b_a: Array) -> float:
    """The mean distance from each surface to the other, averaged over both directions."""
    a_to_b = _distance_between(a, b, T_b_a)
    b_to_a = _distance_between(b, a, invert(T_b_a))
    return (a_to_b + b_to_a) / 2


def _distance_between(source: SampledMesh, target: SampledMesh, T_target_source: Array) -> float:
    """The mean distance from one surface to another, in metres."""
    queries = transform(T_target_source, source.samples.points[:QUERIES])
    return mean_distance(queries, target.samples, target.sampler.radius)


def _silhouette_iou(camera: Camera, *meshes: tuple[SurfaceSamples, Array]) -> float:
    """The IoU inside the image of two meshes, each with its vertices in the camera's frame."""
    # Each is (2, N), since NumPy reduces along rows many times faster than across them.
    pixels = [camera.project(vertices).T.copy() for _, vertices in meshes]
    all_pixels = np.concatenate(pixels, axis=1)
    low = np.floor(all_pixels.min(axis=1)).clip(0, camera.size)
    high = np.ceil(all_pixels.max(axis=1) + 1).clip(0, camera.size)
    width, height = (high - low).astype(int)

    masks = []
    for (samples, _), own_pixels in zip(meshes, pixels, strict=True):
        x, y = own_pixels - low[:, None]
        masks.append(samples.mask(x, y, height, width))
    first, second = masks
    return float(np.count_nonzero(first & second) / max(np.count_nonzero(first | second), 1))
