"""What the viewport shows over a fruit: the raw ghost, a heat map, the allowed range and folds."""

from typing import Any

import gpu
import numpy as np
from gpu_extras.batch import batch_for_shader

from ...core.arrays import Array
from ...core.display.drawing import heat_colours
from ..objects import read_mesh
from . import rig

# Denser meshes are drawn as a sample of their edges or points.
_MAX_EDGES = 4000
_MAX_HEAT_FACES = 30000

_GHOST, _RANGE, _WARNING = (1, 1, 1, 0.15), (0.4, 0.8, 1, 0.35), (1, 0.1, 0.1, 1)


class _Sample:
    """The parts of a mesh that are drawn, with their rows of the lattice's basis."""

    def __init__(self, fruit: Any, sculpt: rig.Sculpt) -> None:
        mesh, self.space = read_mesh(fruit.data), sculpt.space
        order = np.random.default_rng(0).permutation(len(mesh.faces))
        ends = mesh.faces[order[:_MAX_EDGES], :2].ravel()
        self.edge_points, self.edge_basis = mesh.vertices[ends], self.space.basis[ends]
        # In runs, because neighbouring faces share their vertices.
        runs = np.arange(len(order)) // 8 % -(-len(order) // _MAX_HEAT_FACES) == 0
        used, corners = np.unique(mesh.faces[runs], return_inverse=True)
        self.faces = corners.reshape(-1, 3).astype(np.int32)
        lift = mesh.vertex_normals()[used] * 0.002 * mesh.extent.max()
        self.heat_points = (mesh.vertices[used] + lift).astype(np.float32)
        self.heat_basis = self.space.basis[used].astype(np.float32)


_sample: list[_Sample] = []


def forget() -> None:
    _sample.clear()


def geometry(fruit: Any, sculpt: rig.Sculpt) -> dict[str, Any]:
    """Everything to draw, in the fruit's own space."""
    settings, space = fruit.plantpose, sculpt.space
    if not _sample or _sample[0].space is not space:
        _sample[:] = [_Sample(fruit, sculpt)]
    sample, length = _sample[0], np.ptp(space.lattice.bounds, axis=0).max()
    lines: list[tuple[Array, tuple[float, ...]]] = []
    if settings.show_ghost and not np.allclose(sculpt.raw, sculpt.shown, atol=1e-5):
        lines.append((sample.edge_points + sample.edge_basis @ sculpt.raw, _GHOST))
    if settings.show_range:
        rest, limit = space.lattice.rest_points(), settings.bounds.offset * length
        beyond = np.linalg.norm(sculpt.raw, axis=1) > limit * 1.001
        selected = np.array([point.select for point in settings.cage.data.points]) & (
            settings.cage.mode == "EDIT"
        )
        lines += [
            (_spheres(rest[selected & ~beyond], limit), _RANGE),
            (_spheres(rest[beyond], limit), _WARNING),
        ]
    folded = space.folded(sculpt.shown)
    places = space.vertices[folded] + space.basis[folded] @ sculpt.shown
    crosses = places[:, None, None] + 0.008 * length * np.eye(3)[:, None] * [[-1], [1]]
    result: dict[str, Any] = {"lines": [*lines, (crosses.reshape(-1, 3), _WARNING)]}
    if settings.show_heat:
        moves = sample.heat_basis @ sculpt.shown.astype(np.float32)
        heat = np.sqrt(np.einsum("nd,nd->n", moves, moves))
        ramp = np.column_stack([heat_colours(np.linspace(0, 1, 256)), np.full(256, 0.85)])
        colours = ramp.astype(np.float32)[(heat * (255 / max(heat.max(), 1e-6))).astype(np.uint8)]
        result["heat"] = (sample.heat_points + moves, colours, sample.faces)
    return result


def draw(fruit: Any, sculpt: rig.Sculpt) -> None:
    parts = geometry(fruit, sculpt)
    gpu.state.blend_set("ALPHA")
    with gpu.matrix.push_pop():
        gpu.matrix.multiply_matrix(fruit.matrix_world)
        if "heat" in parts:
            points, colours, faces = parts["heat"]
            gpu.state.depth_test_set("LESS_EQUAL")
            shader = gpu.shader.from_builtin("SMOOTH_COLOR")
            batch_for_shader(shader, "TRIS", {"pos": points, "color": colours}, indices=faces).draw(
                shader
            )
            gpu.state.depth_test_set("NONE")
        # Plain line widths are ignored on Vulkan and Metal; this shader draws its own.
        shader = gpu.shader.from_builtin("POLYLINE_UNIFORM_COLOR")
        for points, colour in parts["lines"]:
            if len(points):
                shader.bind()
                shader.uniform_float("viewportSize", gpu.state.viewport_get()[2:])
                shader.uniform_float("lineWidth", 1.0)
                shader.uniform_float("color", colour)
                batch_for_shader(shader, "LINES", {"pos": points.astype(np.float32)}).draw(shader)
    gpu.state.blend_set("NONE")


def _spheres(centres: Array, radius: float) -> Array:
    """Line ends of three circles about each centre."""
    turn = np.linspace(0, 2 * np.pi, 33).repeat(2)[1:-1]
    circle = radius * np.column_stack([np.cos(turn), np.sin(turn), 0 * turn])
    circles = np.concatenate([np.roll(circle, shift, axis=1) for shift in range(3)])
    return (centres[:, None] + circles).reshape(-1, 3)
