"""Lighting a scene by its HDRI in a form that Cycles can sample exactly.

Cycles aims its rays by a map of the sky's brightness, with one reading for each of the map's
pixels. Where a sun lies between the readings, the rays that hit it by chance become fireflies.
"""

import math
from typing import Any

from ..materials import find_node


def match_sky_to_its_map(world: Any) -> None:
    """Light by a world's HDRI in the pixels of its map. The camera still sees it as it is."""
    width = world.cycles.sample_map_resolution
    tree = world.node_tree
    seen_texture = find_node(tree, "TEX_ENVIRONMENT")
    seen = find_node(tree, "BACKGROUND")
    texture = tree.nodes.new("ShaderNodeTexEnvironment")
    texture.image = seen_texture.image
    if texture.image.size[0] > width:
        texture.image = texture.image.copy()
        texture.image.scale(width, width // 2)
    texture.interpolation = "Closest"
    pixel_angle = math.tau / width
    azimuth = seen_texture.texture_mapping.rotation[2]
    texture.texture_mapping.rotation[2] = round(azimuth / pixel_angle) * pixel_angle
    lighting = tree.nodes.new("ShaderNodeBackground")
    lighting.inputs["Strength"].default_value = seen.inputs["Strength"].default_value
    tree.links.new(texture.outputs["Color"], lighting.inputs["Color"])

    path = tree.nodes.new("ShaderNodeLightPath")
    choice = tree.nodes.new("ShaderNodeMixShader")
    tree.links.new(path.outputs["Is Camera Ray"], choice.inputs[0])
    tree.links.new(lighting.outputs[0], choice.inputs[1])
    tree.links.new(seen.outputs[0], choice.inputs[2])
    tree.links.new(choice.outputs[0], find_node(tree, "OUTPUT_WORLD").inputs[0])
