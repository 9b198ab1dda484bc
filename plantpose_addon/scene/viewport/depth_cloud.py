"""A depth image as a coloured cloud in the viewport. It is drawn, and adds nothing to the file."""

from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.geometry.camera import Camera
from ...core.geometry.transforms import transform

# A depth image is subsampled to about this many points.
_POINT_COUNT = 40_000
# Each point is a triangle that faces the photo's camera, since Vulkan ignores point sizes.
# Its corners are in subsampled pixels.
_TRIANGLE = np.array([[-0.8, -0.5, 0], [0.8, -0.5, 0], [0, 0.9, 0]])

# The shader's vertex attributes for each scene that has a cloud, by the scene's `session_uid`.
_clouds: dict[int, dict[str, Array]] = {}


def show(
    scene: Any, pixels: Array, *, camera: Camera, depth: Array | None, T_world_camera: Array
) -> None:
    """Set a scene's cloud from sRGB bytes (H, W, 3) and Z (H, W) in metres. None removes it."""
    _clouds.pop(scene.session_uid, None)
    if depth is None:
        return
    step = max(1, round(np.sqrt(depth.size / _POINT_COUNT)))
    camera = camera.subsampled(step)
    depth = depth[::step, ::step]
    pixels = pixels[::step, ::step]

    centres = camera.cloud(depth)[:, None]
    corners = centres + _TRIANGLE * centres[..., 2:] / camera.fx
    rgba = np.column_stack([pixels[depth > 0] / 255, np.ones(len(centres))])
    _clouds[scene.session_uid] = {
        "pos": transform(T_world_camera, corners).reshape(-1, 3).astype(np.float32),
        "color": rgba.repeat(len(_TRIANGLE), axis=0).astype(np.float32),
    }


def draw(scene: Any) -> None:
    """Draw the scene's cloud, if it has one. Call this from a viewport's draw handler."""
    import gpu
    from gpu_extras.batch import batch_for_shader

    attributes = _clouds.get(scene.session_uid)
    if attributes is None:
        return
    shader = gpu.shader.from_builtin("SMOOTH_COLOR")
    gpu.state.depth_test_set("LESS_EQUAL")
    gpu.state.depth_mask_set(True)
    batch_for_shader(shader, "TRIS", attributes).draw(shader)
    gpu.state.depth_mask_set(False)
    gpu.state.depth_test_set("NONE")


def forget() -> None:
    """Drop every scene's cloud."""
    _clouds.clear()
