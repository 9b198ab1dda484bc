"""The ground truth of one rendered view."""

from dataclasses import dataclass

import numpy as np

from .arrays import Array
from .plan import Frame, Plan, View
from .raster import rasterise
from .rigid import invert


@dataclass(frozen=True, eq=False)
class Label:
    """One fruit in one view. `silhouette` holds its pixels (x, y), those outside the frame too."""

    fruit: int
    T_camera_fruit: Array
    mask: Array
    visible: Array
    silhouette: Array


def label_view(plan: Plan, view: View, frame: Frame) -> list[Label]:
    """Labels for each fruit whose silhouette reaches into the picture, hidden or not."""
    labels = []
    T_camera_world = invert(view.T_world_camera)
    for index, body in enumerate(plan.fruit):
        T_camera_fruit = T_camera_world @ body.T_world_body
        patch = rasterise(body.mesh.moved(T_camera_fruit), view.camera, overscan=1)
        visible = frame.fruit_index == index + 1
        mask = patch.in_frame(patch.mask, view.camera)
        if mask.any():
            silhouette = np.argwhere(patch.mask)[:, ::-1] + (patch.x, patch.y)
            labels.append(Label(index, T_camera_fruit, mask, visible & mask, silhouette))
    return labels
