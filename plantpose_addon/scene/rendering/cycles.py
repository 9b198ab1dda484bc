"""Rendering views with Cycles: the whole frame quickly, and the fruit again with more samples."""

from collections.abc import Iterator
from pathlib import Path

import bpy
import numpy as np
from scipy import ndimage

from ...core.arrays import Array
from ...core.synthesis.render_regions import Region, cover, padded, relative_to
from ...core.synthesis.scene_spec import Render, SceneSpec, View
from ...core.synthesis.upsampling import is_foreshortened, lit, suits_coarse_light, take_colours
from .. import versions
from ..objects import set_camera
from . import physics
from .cycles_set_up import set_border, set_up_output, set_up_pass, set_up_path_tracing
from .passes import read_coarse, read_passes, read_unlit
from .qualities import CyclesSettings, Sampling
from .shading_switch import Shading, ShadingSwitch
from .sky_sampling import match_sky_to_its_map
from .stage import build_scene, clear_everything

# A fine importance map of the sky finds its sun, but takes longer to build than a crop to render.
_FRAME_SKY_MAP_PX = 1024
_CROP_SKY_MAP_PX = 256
_PIXEL_FILTER_SIGMA_PX = 0.55

# Fruit that fill more than this share of a frame, as in a crate, get no renders of their own.
_DENSE_SHARE = 0.4
# The second pass reaches this far around the fruit, and fades out over as much.
_FEATHER_PX = 2
# The denoiser is worse at a picture's edge, so this much more is rendered and then dropped.
_DENOISER_PADDING_PX = 1
# One sample lies at each pixel's centre.
_AT_CENTRES = Sampling(1, denoiser=None)
# With that one alone, a foreshortened texture would alias.
_SMOOTH = Sampling(4, denoiser=None)


class Cycles:
    """The default engine. It owns the Blender that it runs in, and resets it."""

    def __init__(self, settings: CyclesSettings, crops: bool, threads: int, scratch: Path) -> None:
        bpy.ops.wm.read_factory_settings(use_empty=True)
        self.scene = bpy.context.scene
        self.settings = settings
        self.crops = crops
        self._switch: ShadingSwitch | None = None
        self._last_pass: tuple[Sampling, Shading] | None = None
        set_up_output(self.scene, threads, scratch / "frame.exr")
        set_up_path_tracing(
            self.scene, bounces=settings.crop_bounces if crops else settings.bounces
        )

    def settle(self, scene_spec: SceneSpec) -> list[Array] | None:
        """Each body's `T_world_body` at rest, or None if one keeps moving."""
        return physics.settle(scene_spec)

    def render(self, scene_spec: SceneSpec, views: list[View]) -> Iterator[Render]:
        """Build a scene, and yield the render of each view."""
        self._replace_scene(scene_spec, views)
        for view in views:
            set_camera(self.scene, view.camera, view.T_world_camera)
            yield self._render_whole(self.settings.crop) if self.crops else self._render_frame()

    def _replace_scene(self, scene_spec: SceneSpec, views: list[View]) -> None:
        # Cycles keeps its copy between views. It must drop it between scenes, or it takes a new
        # texture that lands at a freed one's address for the old one.
        self.scene.render.use_persistent_data = False
        clear_everything()
        build_scene(self.scene, scene_spec)
        self.scene.render.use_persistent_data = True
        sky = self.scene.world.cycles
        sky.sampling_method = "MANUAL"
        sky.sample_map_resolution = _CROP_SKY_MAP_PX if self.crops else _FRAME_SKY_MAP_PX
        # A copy as coarse as a crop's map would move a low sun under the horizon.
        if not self.crops:
            match_sky_to_its_map(self.scene.world)

        self._switch = None
        self._last_pass = None
        has_coarse_light = self.settings.coarse and not self.crops and versions.has_denoiser()
        if has_coarse_light and suits_coarse_light(scene_spec, views):
            self._switch = ShadingSwitch(bpy.data.materials)

    def _render_frame(self) -> Render:
        settings = self.settings
        if self._switch is not None and settings.coarse is not None:
            return self._render_with_coarse_light(*settings.coarse)
        render = self._render_whole(settings.frame)
        if _is_dense(render.fruit_index) and settings.dense != settings.frame:
            return self._render_whole(settings.dense)
        if settings.fruit is not None:
            self._refine_fruit(render, settings.fruit)
        return render

    def _render_with_coarse_light(self, light: Sampling, fruit: Sampling) -> Render:
        """The textures and labels at full resolution, under light that has a lower one."""
        surfaces, fruit_index = read_unlit(self._render_pass(_AT_CENTRES, shading="unlit"))
        if _is_dense(fruit_index):
            return self._render_whole(self.settings.dense)
        for region in cover(is_foreshortened(surfaces.depth)):
            smooth, _ = read_unlit(self._render_pass(_SMOOTH, shading="unlit", region=region))
            take_colours(surfaces, smooth, region)
        coarse = read_coarse(self._render_pass(light, shading="plain"))
        render = Render(_pixel_filtered(lit(surfaces, coarse)), surfaces.depth, fruit_index)
        self._refine_fruit(render, fruit)
        return render

    def _render_whole(self, sampling: Sampling) -> Render:
        render = read_passes(self._render_pass(sampling))
        if self.scene.cycles.samples == 1:
            render.light[:] = _pixel_filtered(render.light)
        return render

    def _refine_fruit(self, render: Render, sampling: Sampling) -> None:
        """Render the fruit again with more samples, and blend that into the light in place."""
        near_fruit = ndimage.maximum_filter(render.fruit_index > 0, size=2 * _FEATHER_PX + 1)
        refined = render.light.copy()
        for region in cover(near_fruit):
            outer = padded(region, _DENOISER_PADDING_PX, near_fruit.shape)
            part = read_passes(self._render_pass(sampling, region=outer))
            refined[region] = part.light[relative_to(region, outer)]
        # The blend is feathered, so that no box around the fruit shows for a network to learn.
        blurred = ndimage.uniform_filter(near_fruit.astype(np.float32), size=2 * _FEATHER_PX - 1)
        weight = np.where(near_fruit, blurred, np.float32(0))
        render.light[:] += (refined - render.light) * weight[..., None]

    def _render_pass(
        self, sampling: Sampling, *, shading: Shading = "full", region: Region | None = None
    ) -> Path:
        """Render the whole picture, or a region alone, and return the EXR file."""
        scene = self.scene
        if (sampling, shading) != self._last_pass:
            if self._switch is not None:
                self._switch.set(shading)
            set_up_pass(scene, sampling, shading)
            # With persistent data, Cycles would otherwise keep its old settings.
            scene.update_tag()
            self._last_pass = (sampling, shading)
        set_border(scene.render, region)
        bpy.ops.render.render(write_still=True)
        return Path(scene.render.filepath)


def _is_dense(fruit_index: Array) -> bool:
    return bool(np.count_nonzero(fruit_index) > _DENSE_SHARE * fruit_index.size)


def _pixel_filtered(light: Array) -> Array:
    """Light that was sampled at the pixels' centres, as Cycles' pixel filter would show it."""
    return ndimage.gaussian_filter(light, (_PIXEL_FILTER_SIGMA_PX, _PIXEL_FILTER_SIGMA_PX, 0))
