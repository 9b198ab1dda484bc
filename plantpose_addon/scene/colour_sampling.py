"""Reading the colours that a mesh's materials give to its surface."""

from typing import Any

import bpy
import numpy as np

from ..core.arrays import Array
from ..core.texture.surface_colours import SurfaceColours, linear_light, srgb_bytes
from .objects import read_mesh, read_vectors
from .own_materials import has_own_colours

_SAMPLES = 80_000
# A larger texture is scaled down first, since Blender hands over four floats for each pixel.
_MAX_TEXTURE_SIDE = 1024
_MEAN_STRIDE = 5


def sample_colours(data: Any) -> SurfaceColours | None:
    """The base colours all over a Blender mesh, in its own frame. None if it has no colours.

    Image textures, colour attributes and plain colours are read. Procedural nodes are not.
    """
    if not has_own_colours(data):
        return None
    mesh = read_mesh(data)
    faces, weights = mesh.random_places(_SAMPLES, np.random.default_rng(0))
    corners = _triangle_indices(data, "loops", width=3)[faces]
    slots = _triangle_indices(data, "material_index", width=1)[faces, 0]

    colours = np.full((_SAMPLES, 3), np.nan)
    for slot, material in enumerate(data.materials):
        has_it = slots == slot
        if material and has_it.any():
            colours[has_it] = _material_colours(data, material, corners[has_it], weights[has_it])
    is_known = ~np.isnan(colours[:, 0])
    if not is_known.any():
        return None
    points = _blended(mesh.vertices, mesh.faces[faces], weights)
    return SurfaceColours(points[is_known], colours[is_known].round().astype(np.uint8))


def _triangle_indices(data: Any, name: str, *, width: int) -> Array:
    indices = np.empty(width * len(data.loop_triangles), np.int32)
    data.loop_triangles.foreach_get(name, indices)
    return indices.reshape(-1, width)


def _blended(values: Array, indices: Array, weights: Array) -> Array:
    """The values (V, C) of triangles' corners (N, 3), mixed by their weights (N, 3)."""
    return np.einsum("nc,ncd->nd", weights, values[indices])


def _material_colours(data: Any, material: Any, corners: Array, weights: Array) -> Array | float:
    """The sRGB colours (N, 3) at points between face corners (N, 3). They are NaN if unknown."""
    socket = _base_colour_socket(material)
    if socket is None:
        return np.nan
    if not socket.is_linked:
        return srgb_bytes(np.array(socket.default_value[:3]))
    sources = _upstream_nodes(socket)
    images = [node.image for node in sources if node.type == "TEX_IMAGE" and node.image]
    uv_layers = [layer for layer in data.uv_layers if layer.active_render] or data.uv_layers[:1]
    if images and uv_layers:
        uv = _blended(read_vectors(uv_layers[0].uv, "vector", 2), corners, weights)
        return _texture_colours(images[0], uv)
    if data.color_attributes and any(
        node.type in ("VERTEX_COLOR", "ATTRIBUTE") for node in sources
    ):
        return _blended(_corner_colours(data), corners, weights)
    return np.nan


def mean_colour(image: Any) -> Array:
    """An image's mean colour (3,) in linear light."""
    values = _small_pixels(image)[::_MEAN_STRIDE, ::_MEAN_STRIDE]
    return linear_light(_in_srgb(image, values)).mean(axis=(0, 1))


def _base_colour_socket(material: Any) -> Any:
    nodes = material.node_tree.nodes if material.node_tree else ()
    for node in nodes:
        if node.type.startswith("BSDF") or node.type == "EMISSION":
            for socket in node.inputs:
                if socket.identifier in ("Base Color", "Color"):
                    return socket
    return None


def _upstream_nodes(socket: Any) -> list[Any]:
    """The nodes that feed a socket, the nearest first."""
    nodes = [link.from_node for link in socket.links]
    for node in nodes:
        feeders = [link.from_node for each in node.inputs for link in each.links]
        nodes += [feeder for feeder in feeders if feeder not in nodes]
    return nodes


def _texture_colours(image: Any, uv: Array) -> Array:
    """An image's sRGB colours (N, 3) at texture coordinates (N, 2), which repeat."""
    pixels = _small_pixels(image)
    height, width = pixels.shape[:2]
    rows = np.floor(uv[:, 1] * height).astype(int) % height
    columns = np.floor(uv[:, 0] * width).astype(int) % width
    return _in_srgb(image, pixels[rows, columns])


def _small_pixels(image: Any) -> Array:
    """An image's values (H, W, 3) as Blender keeps them, scaled down if it is large."""
    # A copy lacks whatever has been painted and not saved.
    if image.is_dirty or max(image.size) <= _MAX_TEXTURE_SIDE:
        return _read_pixels(image)
    small = image.copy()
    try:
        small.scale(*(min(side, _MAX_TEXTURE_SIDE) for side in image.size))
        return _read_pixels(small)
    finally:
        bpy.data.images.remove(small)


def _in_srgb(image: Any, values: Array) -> Array:
    """Some of an image's values (..., 3) as sRGB from 0 to 255."""
    # Blender keeps an image of floats in linear light, and one of bytes as it was stored.
    return srgb_bytes(values) if image.is_float else 255 * values


def _read_pixels(image: Any) -> Array:
    width, height = image.size
    pixels = np.empty(len(image.pixels), np.float32)
    image.pixels.foreach_get(pixels)
    return pixels.reshape(height, width, -1)[..., :3]


def _corner_colours(data: Any) -> Array:
    """The sRGB colour (L, 3) of each face corner, from the mesh's first colour attribute."""
    attribute = data.color_attributes[0]
    colours = 255 * read_vectors(attribute.data, "color_srgb", 4)[:, :3].clip(0, 1)
    if attribute.domain == "CORNER":
        return colours
    vertex_of = np.empty(len(data.loops), np.int32)
    data.loops.foreach_get("vertex_index", vertex_of)
    return colours[vertex_of]
