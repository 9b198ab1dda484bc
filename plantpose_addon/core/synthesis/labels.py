"""The ground truth of one view: each object's pose, amodal mask and visible mask."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..geometry.camera import Camera
from ..geometry.mesh import Mesh
from ..geometry.raster import depth_image, rasterise
from ..geometry.transforms import invert
from .scene_spec import Render, SceneSpec, View

# As in BOP, a pixel is occluded where the measured depth is this many metres before the model.
_OCCLUSION_TOLERANCE = 0.015


@dataclass(frozen=True, eq=False)
class Label:
    """The ground truth of one fruit in one view.

    Attributes:
        fruit: Its index among the scene's fruit, or its model's key in a real frame.
        mask: The amodal mask (H, W).
        visible: The part (H, W) of that mask that nothing occludes.
        silhouette: All its pixels (N, 2) as (x, y), with those outside the frame.
    """

    fruit: int
    T_camera_fruit: Array
    mask: Array
    visible: Array
    silhouette: Array


def label_view(scene_spec: SceneSpec, view: View, render: Render) -> list[Label]:
    """A label for each fruit whose silhouette reaches into a rendered frame, occluded or not."""
    T_camera_world = invert(view.T_world_camera)
    labels = []
    for index, body in enumerate(scene_spec.fruit):
        T_camera_fruit = T_camera_world @ body.T_world_body
        unoccluded = render.fruit_index == index + 1
        label = _label(index, body.mesh, T_camera_fruit, view.camera, unoccluded=unoccluded)
        if label is not None:
            labels.append(label)
    return labels


def label_scans(
    models: dict[int, Mesh], poses: dict[int, Array], camera: Camera, depth: Array | None
) -> list[Label]:
    """A label for each posed model that reaches into a real frame.

    `poses` holds each model's `T_camera_fruit`. The models occlude one another, and so does
    whatever the measured `depth` (H, W), in metres, shows before them.
    """
    model_depths = {key: depth_image(models[key].moved(T), camera) for key, T in poses.items()}

    farthest_visible: Array | float = np.inf
    if depth is not None:
        farthest_visible = np.where(depth > 0, depth + _OCCLUSION_TOLERANCE, np.inf)
    for model_depth in model_depths.values():
        farthest_visible = np.minimum(farthest_visible, model_depth)

    labels = []
    for key, T_camera_fruit in poses.items():
        unoccluded = model_depths[key] <= farthest_visible
        label = _label(key, models[key], T_camera_fruit, camera, unoccluded=unoccluded)
        if label is not None:
            labels.append(label)
    return labels


def _label(
    key: int, mesh: Mesh, T_camera_fruit: Array, camera: Camera, *, unoccluded: Array
) -> Label | None:
    """The label of a posed mesh, or None if it lies outside the frame."""
    raster = rasterise(mesh.moved(T_camera_fruit), camera, overscan=1)
    mask = raster.in_frame(raster.mask, camera)
    if not mask.any():
        return None
    silhouette = np.argwhere(raster.mask)[:, ::-1] + (raster.x, raster.y)
    return Label(key, T_camera_fruit, mask=mask, visible=unoccluded & mask, silhouette=silhouette)
