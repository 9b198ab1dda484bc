"""A depth image as a coloured cloud in the viewport. It is drawn, and adds nothing to the file."""

from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.geometry.camera import Camera
from ...core.geometry.transforms import transform

_POINTS = 40_000
# Each point is a triangle that faces the photo's camera, since Vulkan ignores point sizes.
_TRIANGLE = np.array([[-0.8, -0.5, 0], [0.8, -0.5, 0], [0, 0.9, 0]])
_clouds: dict[int, dict[str, Any]] = {}


def show(
    scene: Any, pixels: Array, camera: Camera, depth: Array | None, T_world_camera: Array
) -> None:
    _clouds.pop(scene.session_uid, None)
    if depth is None:
        return
    step = max(1, round(np.sqrt(depth.size / _POINTS)))
    small, depth = camera.subsampled(step), depth[::step, ::step]
    points = small.cloud(depth)[:, None]
    corners = transform(T_world_camera, points + _TRIANGLE * points[..., 2:] / small.fx)
    colours = np.column_stack([pixels[::step, ::step][depth > 0] / 255, np.ones(len(points))])
    arrays = {"pos": corners.reshape(-1, 3), "color": colours.repeat(3, axis=0)}
    _clouds[scene.session_uid] = {
        name: values.astype(np.float32) for name, values in arrays.items()
    }


def draw(scene: Any) -> None:
    import gpu
    from gpu_extras.batch import batch_for_shader

    if cloud := _clouds.get(scene.session_uid):
        shader = gpu.shader.from_builtin("SMOOTH_COLOR")
        gpu.state.depth_test_set("LESS_EQUAL")
        gpu.state.depth_mask_set(True)
        batch_for_shader(shader, "TRIS", cloud).draw(shader)
        gpu.state.depth_mask_set(False)
        gpu.state.depth_test_set("NONE")


def forget() -> None:
    _clouds.clear()
