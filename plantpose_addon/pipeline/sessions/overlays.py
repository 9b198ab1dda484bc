"""How estimates are shown in the viewport: as overlay meshes in front of their photo."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.display.drawing import AXIS_COLOURS, MAGENTA, colour_of
from ...core.display.overlay_mesh import OverlayMesh, grid_edges, outline, wires
from ...core.estimation.estimate import Estimate
from ...core.geometry.mesh import Mesh
from ...core.geometry.pointcloud import sample_surface
from ...core.geometry.surface_samples import distances
from ...core.geometry.transforms import invert, transform
from ...formats.imaging.photos import Photo
from ...formats.results.rigid_model import AnyEstimate, is_deformable, shape_if_known
from ...formats.results.scores import TRUTH, ScoredEstimate
from ...picking.gripper import FINGER_LENGTH
from ..predict.grasps import grasps_of

_GREY = (200, 200, 200)
_YELLOW = (255, 230, 40)

_OPACITY = 0.35
# Fainter, so that the heat map shows through the true object.
_OPACITY_BESIDE_HEAT_MAP = 0.15
_HEAT_MAP_SAMPLES = 2000

# An axis is this fraction of its object's length, or else this many metres.
_AXIS_FRACTION = 0.35
_AXIS_LENGTH_WITHOUT_MESH = 0.05
_BASE_MESH_WIRE_RADIUS = 0.0002

_GRASPS_SHOWN = 3
# A grasp is drawn as a fork: two fingers, the bar between them, and its stem. Y is in half
# openings, and Z in finger lengths back from the fingertips.
_FORK_Y = np.array([1, 1, -1, -1, 0, 0])
_FORK_Z = np.array([0, 0.5, 0.5, 0, 0.5, 1])
_FORK_EDGES = np.array([[0, 1], [1, 2], [2, 3], [4, 5]])


@dataclass(frozen=True)
class Layers:
    """What is drawn beside each object's surface and silhouette.

    Attributes:
        axes: Each pose's axes.
        lattice: The predicted lattice.
        base_mesh: The undeformed base mesh at the predicted pose.
        depth_cloud: The depth image as points.
        heat_map: Each prediction coloured by its distance from the true surface.
        unrefined: The prediction before depth refined it.
        grasps: The best grasps on each prediction.
        at_true_pose: Each matched prediction is moved to its true pose, to show its shape's error.
        heat_map_limit_mm: The distance that the heat map shows as red.
    """

    axes: bool = True
    lattice: bool = False
    base_mesh: bool = False
    depth_cloud: bool = False
    heat_map: bool = False
    unrefined: bool = False
    grasps: bool = False
    at_true_pose: bool = False
    heat_map_limit_mm: float = 10.0

    @property
    def needs_depth(self) -> bool:
        return self.depth_cloud or self.grasps


def show_estimates(
    scene: Any,
    photo: Photo,
    estimates: Sequence[ScoredEstimate],
    *,
    methods: Sequence[str],
    layers: Layers,
) -> dict[int, Any]:
    """Show a photo with its estimates in a Blender scene, in place of what it showed.

    Each object is named after its method, from `methods`, and its label. Returns the object of
    each estimate that has a mesh, by the estimate's index.
    """
    from ...scene.viewport import viewer

    overlays: list[OverlayMesh] = []
    for index, scored in enumerate(estimates):
        method = "True" if scored.method == TRUTH else methods[scored.method]
        name = f"{method} {scored.label}"
        if scored.estimate.evidence_failed:
            name += " (evidence failed)"
        overlays += _overlays_of(estimates, index, name, layers)
    if layers.grasps:
        for method_index in range(len(methods)):
            overlays += _grasps(estimates, method_index, photo)

    depth = photo.depth if layers.depth_cloud else None
    viewer.show_photo(scene, photo.pixels, photo.camera, depth)
    return viewer.show_overlays(scene, overlays)


def _overlays_of(
    estimates: Sequence[ScoredEstimate], index: int, name: str, layers: Layers
) -> Iterator[OverlayMesh]:
    """All that is drawn of the estimate at this index, apart from its grasps."""
    scored = estimates[index]
    estimate = scored.estimate
    colour = colour_of(scored.method)
    mesh = shape_if_known(estimate)
    T = estimate.T_camera_fruit
    if layers.at_true_pose and scored.match is not None:
        T = scored.match.T_camera_true

    if mesh is not None:
        heat = None
        if layers.heat_map and scored.match is not None:
            truth = estimates[scored.match.truth_index].estimate
            heat = _heat(mesh, T, truth, layers.heat_map_limit_mm)
        opacity = _OPACITY_BESIDE_HEAT_MAP if layers.heat_map else _OPACITY
        surface = OverlayMesh(name, mesh, T, colour, opacity=opacity, heat=heat, object_index=index)
        yield surface
        if estimate.evidence_failed:
            yield outline(replace(surface, colour=MAGENTA))
        else:
            yield outline(surface)

    if layers.axes or mesh is None:
        yield from _axes(name, mesh, T)

    unrefined = estimate.unrefined
    if layers.unrefined and unrefined is not None:
        yield OverlayMesh(f"{name} Unrefined", unrefined.shape(), unrefined.T_camera_fruit, _GREY)

    if scored.method != TRUTH and is_deformable(estimate):
        if layers.lattice:
            yield _lattice(name, estimate, T, colour)
        if layers.base_mesh:
            yield _base_mesh(name, estimate.category.mesh, T)


def _heat(mesh: Mesh, T_camera_mesh: Array, truth: AnyEstimate, limit_mm: float) -> Array | None:
    """Each vertex's distance (N,) from the true surface, as a fraction of the limit."""
    true_mesh = shape_if_known(truth)
    if true_mesh is None:
        return None
    samples = sample_surface(true_mesh, _HEAT_MAP_SAMPLES, np.random.default_rng(0))
    area = np.linalg.norm(true_mesh.face_vectors(), axis=1).sum()
    disc_radius = np.sqrt(area / _HEAT_MAP_SAMPLES)
    vertices = transform(invert(truth.T_camera_fruit) @ T_camera_mesh, mesh.vertices)
    return distances(vertices, samples, disc_radius) * 1000 / limit_mm


def _axes(name: str, mesh: Mesh | None, T: Array) -> Iterator[OverlayMesh]:
    length = _AXIS_LENGTH_WITHOUT_MESH if mesh is None else _AXIS_FRACTION * mesh.extent.max()
    for axis, tip, colour in zip("XYZ", np.eye(3) * length, AXIS_COLOURS, strict=True):
        points = np.array([np.zeros(3), tip])
        yield wires(f"{name} {axis}", points, edges=np.array([[0, 1]]), T=T, colour=colour)


def _lattice(name: str, estimate: Estimate, T: Array, colour: tuple[int, int, int]) -> OverlayMesh:
    lattice = estimate.category.space.lattice
    points = (lattice.rest_points() + estimate.offsets) * estimate.scale
    return wires(f"{name} Lattice", points, edges=grid_edges(lattice.size), T=T, colour=colour)


def _base_mesh(name: str, mesh: Mesh, T: Array) -> OverlayMesh:
    # One edge of each of half the faces shows the shape, and hides little of the photo.
    edges = mesh.faces[: len(mesh.faces) // 2, :2]
    return wires(
        f"{name} Base", mesh.vertices, edges, T=T, colour=_GREY, radius=_BASE_MESH_WIRE_RADIUS
    )


def _grasps(
    estimates: Sequence[ScoredEstimate], method_index: int, photo: Photo
) -> Iterator[OverlayMesh]:
    """The best grasps on each fruit of one method, the very best in yellow.

    A fruit whose evidence failed gets none, but is still in its neighbours' way.
    """
    own = [scored.estimate for scored in estimates if scored.method == method_index]
    fruit = [estimate for estimate in own if is_deformable(estimate)]
    for estimate, grasps in zip(fruit, grasps_of(fruit, photo), strict=True):
        if estimate.evidence_failed:
            continue
        for rank, grasp in enumerate(grasps[:_GRASPS_SHOWN], start=1):
            y = _FORK_Y * grasp.opening / 2
            z = _FORK_Z * -FINGER_LENGTH
            points = np.column_stack([np.zeros_like(y), y, z])
            colour = _YELLOW if rank == 1 else colour_of(method_index)
            yield wires(f"Grasp {rank}", points, edges=_FORK_EDGES, T=grasp.T, colour=colour)
