"""The errors between a true and an estimated object, and which estimate belongs to which truth."""

from collections.abc import Callable, Sequence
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
    """A mesh's vertices in its own frame, with the proxy of the mesh that it is a copy of."""

    vertices: Array
    proxy: SurfaceSamples

    @cached_property
    def samples(self) -> PointCloud:
        return self.proxy.samples(self.vertices)


def pose_errors(T_true: Array, T_said: Array) -> dict[str, float]:
    shift, ray = (
        T_said[:3, 3] - T_true[:3, 3],
        T_true[:3, 3] / max(np.linalg.norm(T_true[:3, 3]), 1e-12),
    )
    return {
        "rotation_deg": float(np.degrees(rotation_angle(invert(T_true) @ T_said))),
        "translation_mm": 1000 * float(np.linalg.norm(shift)),
        "across_mm": 1000 * float(np.linalg.norm(shift - (shift @ ray) * ray)),
        "along_mm": 1000 * abs(float(shift @ ray)),
    }


def errors(
    true: SampledMesh | None,
    T_true: Array,
    said: SampledMesh | None,
    T_said: Array,
    symmetry: Symmetry,
    camera: Camera | None,
) -> tuple[dict[str, float], Array]:
    """Those errors that the meshes and the camera allow, and the true pose that they are against.

    That is the one among the truth's symmetric equals that is turned most like the estimate.
    """
    T_near = T_true @ symmetry.nearest(invert(T_true) @ T_said)
    found = pose_errors(T_near, T_said)
    if true is None or said is None:
        return found, T_near
    own, other = true.samples, said.samples
    radii = true.proxy.radius, said.proxy.radius
    here, there = transform(T_near, true.vertices), transform(T_said, true.vertices)
    moves = np.sqrt(_squares(here - there))
    found["add_mm"] = 1000 * float(moves.mean())
    T_said_true = invert(T_said) @ T_true
    found["chamfer_mm"] = 1000 * chamfer(own, other, T_said_true, radii)
    found["deformation_mm"] = 1000 * chamfer(own, other, invert(T_near) @ T_true, radii)
    found["adds_mm"] = 1000 * mean_distance(
        transform(T_said_true, own.points[:QUERIES]), own, radii[0]
    )
    equals = T_near @ symmetry.steps
    found["mssd_mm"] = 1000 * _least_worst(true.vertices, equals, there, lambda points: points)
    posed = transform(T_true, true.vertices), transform(T_said, said.vertices)
    if camera and min(points[:, 2].min() for points in posed) > NEAR:
        pixels = [camera.project(points) for points in posed]
        found["mspd_px"] = _least_worst(
            true.vertices, equals, camera.project(there), camera.project
        )
        found["iou"] = _iou([true.proxy, said.proxy], pixels, camera)
    elif camera:
        found["iou"] = 0.0
    return found, T_near


def chamfer(a: PointCloud, b: PointCloud, T_b_a: Array, radii: tuple[float, float]) -> float:
    """The mean distance from each surface to the other, averaged over both directions."""
    there = mean_distance(transform(T_b_a, a.points[:QUERIES]), b, radii[1])
    return (there + mean_distance(transform(invert(T_b_a), b.points[:QUERIES]), a, radii[0])) / 2


def match(true: Array, reaches: Array, said: Array, scores: Sequence[float]) -> list[int | None]:
    """For each estimated centre (M, 3), the index of its true one (N, 3), if any.

    The best score chooses first. It takes the nearest free truth that lies within that truth's
    reach across the view ray. Distance along the ray counts a fifth, as a picture hardly tells it.
    """
    rays = true / np.linalg.norm(true, axis=1, keepdims=True).clip(1e-12)
    shifts = said[:, None] - true
    along = np.einsum("mnd,nd->mn", shifts, rays)
    across = np.linalg.norm(shifts - along[..., None] * rays, axis=2)
    costs = np.where(across <= reaches, np.hypot(across, along / 5), np.inf)
    partners: list[int | None] = [None] * len(said)
    for index in np.argsort(np.negative(scores), kind="stable") if len(true) else ():
        if np.isfinite(costs[index].min()):
            partners[index] = taken = int(costs[index].argmin())
            costs[:, taken] = np.inf
    return partners


def _least_worst(
    vertices: Array, poses: Array, said: Array, view: Callable[[Array], Array]
) -> float:
    """The least, over the poses, of the farthest that any vertex lies from its place in `said`.

    Each pose's worst vertex bounds all others from below, so few poses need all the vertices.
    """
    bounds, best, index = np.zeros(len(poses)), np.inf, 0
    while bounds[index] < best:
        squares = _squares(view(transform(poses[index], vertices)) - said)
        worst = squares.argmax()
        best = min(best, squares[worst])
        others = view(poses[:, :3] @ np.append(vertices[worst], 1)) - said[worst]
        bounds = np.maximum(bounds, _squares(others))
        bounds[index] = np.inf
        index = int(bounds.argmin())
    return float(np.sqrt(best))


def _squares(vectors: Array) -> Array:
    return vectors**2 @ np.ones(vectors.shape[1])


def _iou(proxies: list[SurfaceSamples], pixels: list[Array], camera: Camera) -> float:
    both = np.concatenate(pixels).T.copy()
    low = np.floor(both.min(axis=1)).clip(0, camera.size)
    width, height = (np.ceil(both.max(axis=1) + 1).clip(0, camera.size) - low).astype(int)
    parts = np.split(both - low[:, None], [len(pixels[0])], axis=1)
    a, b = (
        proxy.silhouette(x, y, height, width) for proxy, (x, y) in zip(proxies, parts, strict=True)
    )
    return np.count_nonzero(a & b) / max(np.count_nonzero(a | b), 1)
