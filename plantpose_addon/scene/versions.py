"""The differences between Blender's versions and builds, so that other modules meet none."""

from typing import Any

import bpy

BLENDER_5 = bpy.app.version >= (5, 0)

OBJECT_INDEX_PASS = "Object Index" if BLENDER_5 else "IndexOB"


def node_tree(owner: Any) -> Any:
    """The node tree of a new material or world. Before Blender 5 it must be switched on."""
    if not BLENDER_5:
        owner.use_nodes = True
    return owner.node_tree


def use_multilayer_exr(image_settings: Any) -> None:
    """Write all render passes to one uncompressed EXR file of 32-bit floats, in a single part."""
    if BLENDER_5:
        image_settings.media_type = "MULTI_LAYER_IMAGE"
    image_settings.file_format = "OPEN_EXR_MULTILAYER"
    image_settings.color_depth = "32"
    image_settings.exr_codec = "NONE"
    if BLENDER_5:
        image_settings.use_exr_interleave = True


def has_denoiser() -> bool:
    """Whether Blender has OpenImageDenoise, which some distributions leave out."""
    import _cycles

    return bool(_cycles.with_openimagedenoise)
