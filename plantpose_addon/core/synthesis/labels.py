"""The ground truth of one view."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from ..arrays import Array
from ..geometry.camera import Camera
from ..geometry.mesh import Mesh
from ..geometry.raster import depth_image, rasterise
from ..geometry.transforms import invert
from .scene_spec import Render, SceneSpec, View

_HIDDEN_BY = 0.015


@dataclass(frozen=True, eq=False)
class Label:
    """One fruit in one view. `silhouette` holds its pixels (x, y), those outside the frame too."""

    fruit: int
    T_camera_fruit: Array
    mask: Array
    visible: Array
    silhouette: Array


def label_view(plan: SceneSpec, view: View, frame: Render) -> list[Label]:
    """Labels for each fruit whose silhouette reaches into the picture, hidden or not."""
    labels = []
    T_camera_world = invert(view.T_world_camera)
    for index, body in enumerate(plan.fruit):
        shown = frame.fruit_index == index + 1
        label = _label(index, body.mesh, T_camera_world @ body.T_world_body, view.camera, shown)
        labels += [label] if label else []
    return labels


def label_scans(
    models: dict[int, Mesh], poses: dict[int, Array], camera: Camera, depth: Array | None
) -> list[Label]:
    """Labels for a real frame. As in BOP, a pixel is hidden where the depth is 15 mm nearer."""
    drawn = {key: depth_image(models[key].moved(T), camera) for key, T in poses.items()}
    limit = np.inf if depth is None else np.where(depth > 0, depth + _HIDDEN_BY, np.inf)
    limit = reduce(np.minimum, drawn.values(), limit)
    labels = (_label(key, models[key], T, camera, drawn[key] <= limit) for key, T in poses.items())
    return list(filter(None, labels))


def _label(key: int, mesh: Mesh, T: Array, camera: Camera, shown: Array) -> Label | None:
    patch = rasterise(mesh.moved(T), camera, overscan=1)
    mask = patch.in_frame(patch.mask, camera)
    silhouette = np.argwhere(patch.mask)[:, ::-1] + (patch.x, patch.y)
    return Label(key, T, mask, shown & mask, silhouette) if mask.any() else None
