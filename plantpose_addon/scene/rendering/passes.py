"""The render passes that the engines write. All write linear light, depth and object indices."""

from pathlib import Path
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.synthesis.scene_spec import Render
from ...core.synthesis.upsampling import CoarseRender, Surfaces
from ...formats.imaging.exr import read_channels
from .. import versions

# Blender gives the sky a finite depth beyond this one.
_SKY_DEPTH = 1e9
# The AOV to which a material writes the colour that it is lit in.
COLOUR_PASS = "Colour"

# Each channel (H, W) by a name such as "Depth.Z".
_Passes = dict[str, Array]


def enable_passes(scene: Any) -> None:
    """Make a scene's renders write all three passes to one EXR file."""
    versions.use_multilayer_exr(scene.render.image_settings)
    layer = scene.view_layers[0]
    layer.use_pass_z = True
    layer.use_pass_object_index = True
    # Depth and masks describe the geometry, even where a material is see-through.
    layer.pass_alpha_threshold = 0


def use_shading_passes(scene: Any, *, normal: bool, light: bool) -> None:
    """Switch the normal pass, and the further ones that `read_coarse` needs, on or off."""
    layer = scene.view_layers[0]
    layer.use_pass_normal = normal
    for kind in ("diffuse", "glossy"):
        for part in ("direct", "indirect", "color"):
            setattr(layer, f"use_pass_{kind}_{part}", light)
    for aov in list(layer.aovs):
        layer.aovs.remove(aov)
    if light:
        layer.aovs.add().name = COLOUR_PASS


def read_passes(path: Path, index_offset: int = 0) -> Render:
    """The render in such a file. Fruit k has the object index `index_offset` + k + 1."""
    passes = _read(path)
    light = _vectors(passes, "Combined")
    return Render(light, _depth(passes), _fruit_index(passes, index_offset))


def read_unlit(path: Path) -> tuple[Surfaces, Array]:
    """The surfaces in a render of unlit colours with a normal pass, and its `fruit_index`."""
    passes = _read(path)
    return _surfaces(passes, colour_pass="Combined"), _fruit_index(passes, index_offset=0)


def read_coarse(path: Path) -> CoarseRender:
    """A render with all the passes of `use_shading_passes`."""
    passes = _read(path)
    return CoarseRender(
        _surfaces(passes, colour_pass=COLOUR_PASS),
        light=_vectors(passes, "Combined"),
        diffuse=_reflected(passes, *versions.DIFFUSE_PASSES),
        glossy=_reflected(passes, *versions.GLOSSY_PASSES),
        is_glossy=passes[f"{versions.GLOSSY_PASSES[-1]}.G"] > 0,
    )


def _read(path: Path) -> _Passes:
    channels = read_channels(path)
    passes = {}
    # A compositor's picture comes last, so that it takes the place of the raw one.
    for name in sorted(channels, key=lambda name: name.startswith("Composite")):
        _layer, pass_name = name.split(".", 1)
        passes[pass_name] = channels[name]
    return passes


def _vectors(passes: _Passes, name: str, channels: str = "RGB") -> Array:
    return np.dstack([passes[f"{name}.{channel}"] for channel in channels])


def _depth(passes: _Passes) -> Array:
    return np.where(passes["Depth.Z"] < _SKY_DEPTH, passes["Depth.Z"], np.inf)


def _fruit_index(passes: _Passes, index_offset: int) -> Array:
    object_index = passes[f"{versions.OBJECT_INDEX_PASS}.X"]
    return np.rint(object_index - index_offset).clip(0).astype(np.uint8)


def _surfaces(passes: _Passes, colour_pass: str) -> Surfaces:
    normal = _vectors(passes, "Normal", channels="XYZ")
    return Surfaces(_vectors(passes, colour_pass), normal, _depth(passes))


def _reflected(passes: _Passes, direct: str, indirect: str, colour: str) -> Array:
    return (_vectors(passes, direct) + _vectors(passes, indirect)) * _vectors(passes, colour)
