"""The differences between Blender's versions and builds, so that other modules meet none."""

from typing import Any

import bpy

BLENDER_5 = bpy.app.version >= (5, 0)

OBJECT_INDEX_PASS = "Object Index" if BLENDER_5 else "IndexOB"
DIFFUSE_PASSES = (
    ("Diffuse Direct", "Diffuse Indirect", "Diffuse Color")
    if BLENDER_5
    else ("DiffDir", "DiffInd", "DiffCol")
)
GLOSSY_PASSES = (
    ("Glossy Direct", "Glossy Indirect", "Glossy Color")
    if BLENDER_5
    else ("GlossDir", "GlossInd", "GlossCol")
)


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


def use_png(image_settings: Any) -> None:
    """Write the picture alone, to an uncompressed PNG file of 8-bit RGB."""
    if BLENDER_5:
        image_settings.media_type = "IMAGE"
    image_settings.file_format = "PNG"
    image_settings.color_mode = "RGB"
    image_settings.color_depth = "8"
    image_settings.compression = 0


def start_at_first_sample(cycles: Any) -> None:
    """Undo a scene's choice to render only later samples, as one machine of a farm does."""
    cycles.sample_offset = 0
    if bpy.app.version >= (4, 4):
        cycles.use_sample_subset = False


def has_compositor(scene: Any) -> bool:
    """Whether a scene has compositing nodes."""
    return scene.compositing_node_group is not None if BLENDER_5 else scene.use_nodes


def has_denoiser() -> bool:
    """Whether Blender has OpenImageDenoise, which some distributions leave out."""
    import _cycles

    return bool(_cycles.with_openimagedenoise)
