"""Switching all of a scene's materials between the ways in which its passes show them."""

from collections.abc import Iterable
from typing import Any, Literal

import bpy
import numpy as np

from ...core.arrays import Array
from ..colour_sampling import mean_colour
from ..materials import find_node
from .passes import COLOUR_PASS

# As they are, as their textures without light, or lit but in one colour each to the camera.
Shading = Literal["full", "unlit", "plain"]

_SWITCHES: tuple[Shading, ...] = ("unlit", "plain")
# The light in a channel is found by dividing by the plain colour, so that is at least this.
_MIN_COLOUR = 0.1


class ShadingSwitch:
    """One node group, which each of the materials of `materials.textured` is made to follow."""

    def __init__(self, materials: Iterable[Any]) -> None:
        self._group = bpy.data.node_groups.new("Shading", "ShaderNodeTree")
        for name in _SWITCHES:
            self._group.interface.new_socket(name, in_out="OUTPUT", socket_type="NodeSocketFloat")
        self._output = self._group.nodes.new("NodeGroupOutput")
        for material in materials:
            self._connect(material)

    def set(self, shading: Shading) -> None:
        for name in _SWITCHES:
            self._output.inputs[name].default_value = name == shading

    def _connect(self, material: Any) -> None:
        tree = material.node_tree
        texture = find_node(tree, "TEX_IMAGE")
        output = find_node(tree, "OUTPUT_MATERIAL")
        shader = output.inputs[0].links[0].from_node
        switch = tree.nodes.new("ShaderNodeGroup")
        switch.node_tree = self._group

        path = tree.nodes.new("ShaderNodeLightPath")
        is_plain = tree.nodes.new("ShaderNodeMath")
        is_plain.operation = "MULTIPLY"
        tree.links.new(switch.outputs["plain"], is_plain.inputs[0])
        tree.links.new(path.outputs["Is Camera Ray"], is_plain.inputs[1])
        colour = tree.nodes.new("ShaderNodeMixRGB")
        tree.links.new(is_plain.outputs[0], colour.inputs[0])
        tree.links.new(texture.outputs["Color"], colour.inputs[1])
        colour.inputs[2].default_value = np.append(_plain_colour(texture.image), 1)
        tree.links.new(colour.outputs[0], shader.inputs[0])
        colour_pass = tree.nodes.new("ShaderNodeOutputAOV")
        colour_pass.aov_name = COLOUR_PASS
        tree.links.new(colour.outputs[0], colour_pass.inputs["Color"])

        unlit = tree.nodes.new("ShaderNodeEmission")
        tree.links.new(texture.outputs["Color"], unlit.inputs["Color"])
        # Cycles would otherwise make a lamp of each triangle.
        material.cycles.emission_sampling = "NONE"
        choice = tree.nodes.new("ShaderNodeMixShader")
        tree.links.new(switch.outputs["unlit"], choice.inputs[0])
        tree.links.new(shader.outputs[0], choice.inputs[1])
        tree.links.new(unlit.outputs[0], choice.inputs[2])
        tree.links.new(choice.outputs[0], output.inputs[0])


def _plain_colour(image: Any) -> Array:
    return mean_colour(image).clip(_MIN_COLOUR)
