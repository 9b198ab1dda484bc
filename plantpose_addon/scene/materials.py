"""Materials and worlds for a plan's paints and skies. Few nodes, because every one costs time."""

from pathlib import Path
from typing import Any

import bpy
import numpy as np

from ..core.arrays import Array
from ..core.errors import PlantPoseError
from ..core.synthesis.scene_spec import Material, Sky
from .versions import node_tree


def new_image(name: str, pixels: Array) -> Any:
    """An sRGB image from bytes (H, W, 3), whose first row is at v = 0."""
    height, width = pixels.shape[:2]
    image = bpy.data.images.new(name, width, height)
    rgba = np.ones((height, width, 4), np.float32)
    np.multiply(pixels, np.float32(1 / 255), out=rgba[..., :3])
    image.pixels.foreach_set(rgba.ravel())
    return image


def load_image(path: Path) -> Any:
    """Blender would draw a missing or broken image in magenta, and carry on."""
    if not path.is_file():
        raise PlantPoseError(f"Cannot read {path}: no such file.")
    image = bpy.data.images.load(str(path))
    if not image.size[0]:
        bpy.data.images.remove(image)
        raise PlantPoseError(f"Cannot read {path}: it is damaged, or not an image.")
    return image


def painted(name: str, paint: Material) -> Any:
    material = bpy.data.materials.new(name)
    tree = node_tree(material)
    texture = tree.nodes.new("ShaderNodeTexImage")
    source = paint.texture
    texture.image = load_image(source) if isinstance(source, Path) else new_image(name, source)
    shader = _node(tree, "BSDF_PRINCIPLED")
    if paint.roughness is None:
        tree.nodes.remove(shader)
        shader = tree.nodes.new("ShaderNodeBsdfDiffuse")
        tree.links.new(shader.outputs[0], _node(tree, "OUTPUT_MATERIAL").inputs[0])
    else:
        shader.inputs["Roughness"].default_value = paint.roughness
    tree.links.new(texture.outputs["Color"], shader.inputs[0])
    texture.location = (shader.location.x - 320, shader.location.y)
    tree.nodes.active = texture
    return material


def flat(name: str, colour: tuple[int, int, int], opacity: float = 1.0) -> Any:
    """One sRGB colour, in the solid viewport and in renders."""
    material = bpy.data.materials.new(name)
    linear = [(value / 255) ** 2.2 for value in colour]
    material.diffuse_color = (*linear, opacity)
    shader = _node(node_tree(material), "BSDF_PRINCIPLED")
    shader.inputs["Base Color"].default_value = (*linear, 1)
    shader.inputs["Alpha"].default_value = opacity
    return material


def vertex_coloured(name: str, attribute: str) -> Any:
    material = bpy.data.materials.new(name)
    tree = node_tree(material)
    colours = tree.nodes.new("ShaderNodeVertexColor")
    colours.layer_name = attribute
    tree.links.new(colours.outputs["Color"], _node(tree, "BSDF_PRINCIPLED").inputs["Base Color"])
    return material


def new_world(sky: Sky) -> Any:
    path = sky.hdri
    if isinstance(path, str):
        path = Path(bpy.utils.system_resource("DATAFILES"), f"studiolights/world/{path}.exr")
    world = bpy.data.worlds.new("Sky")
    tree = node_tree(world)
    texture = tree.nodes.new("ShaderNodeTexEnvironment")
    texture.image = load_image(path)
    texture.texture_mapping.rotation[2] = sky.turn
    background = _node(tree, "BACKGROUND")
    background.inputs["Strength"].default_value = sky.strength
    tree.links.new(texture.outputs["Color"], background.inputs["Color"])
    return world


def _node(tree: Any, kind: str) -> Any:
    """By type, because default nodes are named in the user's language."""
    return next(node for node in tree.nodes if node.type == kind)
