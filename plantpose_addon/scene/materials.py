"""Blender's images, materials and worlds. They have few nodes, since each costs render time."""

from pathlib import Path
from typing import Any

import bpy
import numpy as np

from ..core.arrays import Array
from ..core.errors import PlantPoseError
from ..core.synthesis.scene_spec import Material, Sky
from .versions import node_tree

_GAMMA = 2.2
# How far to the left of its shader a texture's node lies in the node editor.
_NODE_SPACING = 320


def new_image(name: str, pixels: Array) -> Any:
    """A new sRGB image from bytes (H, W, 3), whose first row is at v = 0."""
    height, width = pixels.shape[:2]
    image = bpy.data.images.new(name, width, height)
    rgba = np.ones((height, width, 4), np.float32)
    np.multiply(pixels, np.float32(1 / 255), out=rgba[..., :3])
    image.pixels.foreach_set(rgba.ravel())
    return image


def load_image(path: Path) -> Any:
    """Load an image file. A missing or broken one is refused, or Blender would draw it magenta."""
    if not path.is_file():
        raise PlantPoseError(f"Cannot read {path}: no such file.")
    image = bpy.data.images.load(str(path))
    if not image.size[0]:
        bpy.data.images.remove(image)
        raise PlantPoseError(f"Cannot read {path}: it is damaged, or not an image.")
    return image


def textured(name: str, spec: Material) -> Any:
    """A new textured material: Principled if it has a roughness, and else purely diffuse."""
    material = bpy.data.materials.new(name)
    tree = node_tree(material)
    texture = tree.nodes.new("ShaderNodeTexImage")
    if isinstance(spec.texture, Path):
        texture.image = load_image(spec.texture)
    else:
        texture.image = new_image(name, spec.texture)

    shader = find_node(tree, "BSDF_PRINCIPLED")
    if spec.roughness is None:
        tree.nodes.remove(shader)
        shader = tree.nodes.new("ShaderNodeBsdfDiffuse")
        tree.links.new(shader.outputs[0], find_node(tree, "OUTPUT_MATERIAL").inputs[0])
    else:
        shader.inputs["Roughness"].default_value = spec.roughness
    tree.links.new(texture.outputs["Color"], shader.inputs[0])
    texture.location = (shader.location.x - _NODE_SPACING, shader.location.y)
    tree.nodes.active = texture
    return material


def flat(name: str, colour: tuple[int, int, int], opacity: float = 1.0) -> Any:
    """A new material of one sRGB colour (0 to 255), in the solid viewport and in renders."""
    material = bpy.data.materials.new(name)
    linear = [(value / 255) ** _GAMMA for value in colour]
    material.diffuse_color = (*linear, opacity)
    shader = find_node(node_tree(material), "BSDF_PRINCIPLED")
    shader.inputs["Base Color"].default_value = (*linear, 1)
    shader.inputs["Alpha"].default_value = opacity
    return material


def vertex_coloured(name: str, attribute: str) -> Any:
    """A new material that shows a mesh's colour attribute of this name."""
    material = bpy.data.materials.new(name)
    tree = node_tree(material)
    colours = tree.nodes.new("ShaderNodeVertexColor")
    colours.layer_name = attribute
    shader = find_node(tree, "BSDF_PRINCIPLED")
    tree.links.new(colours.outputs["Color"], shader.inputs["Base Color"])
    return material


def new_world(sky: Sky) -> Any:
    """A new world that is lit by the sky's HDRI."""
    world = bpy.data.worlds.new("Sky")
    tree = node_tree(world)
    texture = tree.nodes.new("ShaderNodeTexEnvironment")
    texture.image = load_image(_hdri_path(sky.hdri))
    texture.texture_mapping.rotation[2] = sky.azimuth
    background = find_node(tree, "BACKGROUND")
    background.inputs["Strength"].default_value = sky.strength
    tree.links.new(texture.outputs["Color"], background.inputs["Color"])
    return world


def _hdri_path(hdri: Path | str) -> Path:
    if isinstance(hdri, Path):
        return hdri
    return Path(bpy.utils.system_resource("DATAFILES"), f"studiolights/world/{hdri}.exr")


def find_node(tree: Any, kind: str) -> Any:
    """The first node of a type. Names will not do, as default nodes have translated ones."""
    return next(node for node in tree.nodes if node.type == kind)
