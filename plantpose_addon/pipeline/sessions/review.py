"""What the viewport shows of one frame of an evaluation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ... import presets
from ...core.arrays import Array
from ...core.custom_properties import FRAME, REVIEW
from ...core.display.drawing import AXIS_COLOURS, colour_of, contact_sheet, heat_colours
from ...core.display.overlay_mesh import OverlayMesh, grid_edges, outline, wires
from ...core.errors import PlantPoseError
from ...core.estimation.estimate import Estimate
from ...core.geometry.mesh import Mesh
from ...core.geometry.pointcloud import sample_surface
from ...core.geometry.surface_samples import distances
from ...core.geometry.transforms import invert, transform
from ...formats.imaging.photos import Photo
from ...formats.results.review import TRUTH, Item, Review, offsets_of
from ...picking.gripper import FINGER_LENGTH
from ..estimators.dense import DenseEstimator
from ..predict.grasps import grasps_of
from ..predictor import Predictor

_GRASPS, _HEAT_SAMPLES = 3, 2000
_CAPTIONS = {
    "rotation_deg": "{:.1f}°",
    "across_mm": "{:.1f} mm across",
    "along_mm": "{:.1f} mm along",
    "deformation_mm": "shape {:.1f} mm",
    "iou": "IoU {:.2f}",
}
_GREY = (200, 200, 200)


@dataclass(frozen=True)
class Layers:
    """`snapped` puts each prediction at its true pose. `heat_mm` is the error that shows as red."""

    axes: bool = True
    cage: bool = False
    base: bool = False
    cloud: bool = False
    heat: bool = False
    before: bool = False
    grasps: bool = False
    snapped: bool = False
    heat_mm: float = 10.0


def show_frame(scene: Any, review: Review, index: int, layers: Layers) -> tuple[Photo, list[Item]]:
    from ...scene.viewport import viewer

    shot, items = review.frame(index)
    photo = shot.open(depth=layers.cloud or layers.grasps)
    shown = list(figures(review, items, photo, layers))
    viewer.show_photo(scene, photo.pixels, photo.camera, photo.depth if layers.cloud else None)
    viewer.show_overlays(scene, shown)
    scene[FRAME] = index
    return photo, items


def save_blend(evaluation: str, path: str, report: Any) -> None:
    """In a worker's Blender: a file that opens on an evaluation's first frame."""
    import bpy

    bpy.ops.wm.read_factory_settings(use_empty=True)
    scene = bpy.context.scene
    scene.name, scene[REVIEW] = "PLANTPose Review", f"//{Path(evaluation).name}"
    show_frame(scene, Review(Path(evaluation)), 0, Layers())
    scene.camera.data.background_images[0].image.pack()
    for area in (
        area for screen in bpy.data.screens for area in screen.areas if area.type == "VIEW_3D"
    ):
        space = area.spaces.active
        space.region_3d.view_perspective, space.region_3d.view_camera_zoom = "CAMERA", 12
    bpy.context.preferences.filepaths.save_version = 0
    bpy.ops.wm.save_as_mainfile(filepath=path, compress=True)


def figures(
    review: Review, items: list[Item], photo: Photo, layers: Layers
) -> Iterator[OverlayMesh]:
    for index, item in enumerate(items):
        name = f"{'True' if item.method == TRUTH else review.methods[item.method]} {item.label}"
        mesh, colour = review.mesh(item.shape), colour_of(item.method)
        T = np.array(item.T_true if layers.snapped and item.T_true else item.T)
        if mesh:
            truth = items[item.truth] if layers.heat and item.truth is not None else None
            gaps = truth and _gaps(mesh, review.mesh(truth.shape), invert(np.array(truth.T)) @ T)
            heat = gaps * 1000 / layers.heat_mm if isinstance(gaps, np.ndarray) else None
            solid = OverlayMesh(name, mesh, T, colour, 0.15 if layers.heat else 0.35, heat, index)
            yield from (solid, outline(solid))
        if layers.axes or not mesh:
            ends = np.eye(3) * (0.35 * mesh.extent.max() if mesh else 0.05)
            for axis, end, tint in zip("XYZ", ends, AXIS_COLOURS, strict=True):
                yield wires(f"{name} {axis}", np.outer([0, 1], end), np.array([[0, 1]]), T, tint)
        if layers.before and item.before and (old := review.mesh(item.before.shape)):
            yield OverlayMesh(f"{name} Before", old, np.array(item.before.T), _GREY)
        if item.method != TRUTH and (estimate := estimate_of(review, item)):
            category, lattice = estimate.category, estimate.category.space.lattice
            if layers.cage:
                points = (lattice.rest_points() + estimate.offsets) * estimate.scale
                yield wires(f"{name} Cage", points, grid_edges(lattice.size), T, colour)
            if layers.base:
                edges = category.mesh.faces[: len(category.mesh.faces) // 2, :2]
                yield wires(f"{name} Base", category.mesh.vertices, edges, T, _GREY, 0.0002)
    if layers.grasps:
        yield from _grasps(review, items, photo)


def captions(review: Review, index: int) -> list[tuple[str, tuple[int, int, int]]]:
    """The frame's name, then each estimate's errors in its colour."""
    lines = [(review.names[index], (255, 255, 255))]
    for item in (item for item in review.frame(index)[1] if item.method != TRUTH):
        figures = [
            form.format(item.errors[key]) for key, form in _CAPTIONS.items() if key in item.errors
        ]
        text = ", ".join(figures) or f"no true match, score {item.score:.2f}"
        lines.append(
            (f"{review.methods[item.method]}, {item.label}: {text}", colour_of(item.method))
        )
    return lines[:12]


def estimate_of(review: Review, item: Item) -> Estimate | None:
    if item.shape.category is None:
        return None
    category, offsets = review.category(item.shape.category), offsets_of(item.shape)
    offsets = np.zeros((category.space.lattice.count, 3)) if offsets is None else offsets
    return Estimate(
        category, np.array(item.T), offsets, item.score, scale=np.array(item.shape.scale)
    )


def network_maps(model: Path | str | None, photo: Photo, mesh: Mesh) -> Array:
    """The crop at a posed mesh, its masks, its coordinates, and their uncertainty up to a fifth."""
    estimator = _predictor(model).estimator
    if not isinstance(estimator, DenseEstimator):
        raise PlantPoseError("Only a dense model has per-pixel predictions to show.")
    crop = estimator.crop(photo, photo.camera.box(mesh.vertices))
    pixels, maps = crop.pixels, estimator.segment(crop).prediction
    masks = (maps.masks > 0).mean(axis=0)[..., None] * np.ones(3)
    stride = len(masks) // maps.coordinates.shape[1]
    coarse = (
        (maps.coordinates.transpose(1, 2, 0) + 1) / 2,
        heat_colours(np.exp(maps.log_spread).mean(axis=0) / 0.4),
    )
    fine = [masks, *(tile.repeat(stride, 0).repeat(stride, 1) * (masks > 0) for tile in coarse)]
    return contact_sheet(
        [pixels, *((255 * tile.clip(0, 1)).astype(np.uint8) for tile in fine)], 2, 128
    )


def shipped_for(label: str) -> str | None:
    return label if label in presets.MODELS else None


@lru_cache(maxsize=1)
def _predictor(model: Path | str | None) -> Predictor:
    return Predictor(model)


def _gaps(mesh: Mesh, truth: Mesh | None, T_truth_mesh: Array) -> Array | None:
    if truth is None:
        return None
    surface = sample_surface(truth, _HEAT_SAMPLES, np.random.default_rng(0))
    radius = np.sqrt(np.linalg.norm(truth.face_vectors(), axis=1).sum() / _HEAT_SAMPLES)
    return distances(
        transform(T_truth_mesh, mesh.vertices),
        surface,
        radius,
    )


def _grasps(review: Review, items: list[Item], photo: Photo) -> Iterator[OverlayMesh]:
    """Each as a fork: two fingers, the bar between them, and its stem."""
    edges = np.array([[0, 1], [1, 2], [2, 3], [4, 5]])
    for method in range(len(review.methods)):
        found = [e for item in items if item.method == method and (e := estimate_of(review, item))]
        for grasps in grasps_of(found, photo):
            for rank, grasp in enumerate(grasps[:_GRASPS], 1):
                y = np.array([1, 1, -1, -1, 0, 0]) * grasp.opening / 2
                z = np.array([0, 0.5, 0.5, 0, 0.5, 1]) * -FINGER_LENGTH
                colour = (255, 230, 40) if rank == 1 else colour_of(method)
                yield wires(f"Grasp {rank}", np.column_stack([0 * y, y, z]), edges, grasp.T, colour)
