"""Text and numbered marks over the viewport."""

from collections.abc import Sequence
from typing import Any

import blf
from bpy_extras.view3d_utils import location_3d_to_region_2d

from ...core.arrays import Array

Line = tuple[str, tuple[int, int, int]]


def draw(context: Any, lines: Sequence[Line], marks: Sequence[Array]) -> None:
    """Marks come in pairs, and both of a pair get its number."""
    scale = context.preferences.system.ui_scale
    blf.size(0, 14 * scale)
    if lines:
        width = max(blf.dimensions(0, text)[0] for text, _ in lines)
        _backing(64 * scale, 16 * scale, 76 * scale + width, (22 + 20 * len(lines)) * scale)
    blf.enable(0, blf.SHADOW)
    blf.shadow(0, 6, 0, 0, 0, 1)
    for row, (text, colour) in enumerate(reversed(lines)):
        _text(text, 70 * scale, (24 + 20 * row) * scale, colour)
    for index, point in enumerate(marks):
        if place := location_3d_to_region_2d(context.region, context.region_data, point):
            _text(f"+ {index // 2 + 1}", place.x - 5 * scale, place.y - 5 * scale, (255, 230, 40))
    blf.disable(0, blf.SHADOW)


def _backing(left: float, bottom: float, right: float, top: float) -> None:
    import gpu
    from gpu_extras.batch import batch_for_shader

    shader = gpu.shader.from_builtin("UNIFORM_COLOR")
    corners = [(left, bottom), (right, bottom), (left, top), (right, top)]
    shader.uniform_float("color", (0, 0, 0, 0.75))
    gpu.state.blend_set("ALPHA")
    batch_for_shader(shader, "TRI_STRIP", {"pos": corners}).draw(shader)
    gpu.state.blend_set("NONE")


def _text(text: str, x: float, y: float, colour: tuple[int, int, int]) -> None:
    blf.position(0, x, y, 0)
    blf.color(0, *(0.35 + value / 400 for value in colour), 1)
    blf.draw(0, text)
