"""Rendering views with Cycles: the whole frame quickly, and the fruit again with more samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import bpy
import numpy as np
from scipy import ndimage

from ...core.arrays import Array
from ...core.synthesis.recipe import Quality
from ...core.synthesis.render_regions import Region, cover, padded, relative_to
from ...core.synthesis.scene_spec import Material, Render, SceneSpec, View
from ...core.synthesis.upsampling import is_foreshortened, lit, suits_coarse_light, take_colours
from .. import versions
from ..objects import set_camera
from . import physics
from .passes import enable_passes, read_coarse, read_passes, read_unlit, use_shading_passes
from .shading_switch import Shading, ShadingSwitch
from .sky_sampling import match_sky_to_its_map
from .stage import build_scene, clear_everything

DenoiserQuality = Literal["FAST", "BALANCED", "HIGH"]

# The best comes first.
_GPU_BACKENDS = ("OPTIX", "CUDA", "HIP", "METAL", "ONEAPI")

# This limits the brightness of indirect samples, which would otherwise show as fireflies.
_MAX_INDIRECT_LIGHT = 3
# A fine importance map of the sky finds its sun, but takes longer to build than a crop to render.
_FRAME_SKY_MAP_PX = 1024
_CROP_SKY_MAP_PX = 256
_PIXEL_FILTER_SIGMA_PX = 0.55
# The resolution of a frame's coarse light.
_COARSE_PERCENTAGE = 28
# The width of Cycles' pixel filter. It is narrow where ours is applied afterwards.
_FILTER_PX = 1.5
_NARROW_FILTER_PX = 0.7
# Without a denoiser, only more samples give a clean picture.
_UNDENOISED_BASE_SAMPLES = 28
_UNDENOISED_SAMPLE_FACTOR = 4

# Fruit that fill more than this share of a frame, as in a crate, get no renders of their own.
_DENSE_SHARE = 0.4
# The second pass reaches this far around the fruit, and fades out over as much.
_FEATHER_PX = 2
# The denoiser is worse at a picture's edge, so this much more is rendered and then dropped.
_DENOISER_PADDING_PX = 1
# Blender rounds a border down to whole pixels, and this keeps it clear of the pixel before.
_BORDER_OFFSET_PX = 0.25


@dataclass(frozen=True)
class Sampling:
    """The samples per pixel of one render, and its denoiser."""

    samples: int
    denoiser: DenoiserQuality | None


@dataclass(frozen=True, kw_only=True)
class CyclesSettings:
    """The sampling and the light bounces of one quality.

    Attributes:
        frame: That of a whole frame in one render.
        fruit: That of a second render around a frame's fruit, if there is one.
        coarse: That of a frame's light at a lower resolution, and then that of its fruit. Where a
            scene allows it, these take the place of the two above.
        dense: That of a frame which fruit fill much of, in place of all those.
        crop: That of a crop, which is rendered once.
    """

    frame: Sampling
    fruit: Sampling | None = None
    coarse: tuple[Sampling, Sampling] | None = None
    dense: Sampling
    crop: Sampling
    bounces: int
    crop_bounces: int


SETTINGS_BY_QUALITY: dict[Quality, CyclesSettings] = {
    "draft": CyclesSettings(
        frame=Sampling(1, "FAST"),
        coarse=(Sampling(2, "BALANCED"), Sampling(2, "BALANCED")),
        dense=Sampling(1, "FAST"),
        crop=Sampling(1, "FAST"),
        bounces=1,
        crop_bounces=1,
    ),
    "standard": CyclesSettings(
        frame=Sampling(1, "FAST"),
        fruit=Sampling(10, "HIGH"),
        coarse=(Sampling(4, "HIGH"), Sampling(10, "HIGH")),
        dense=Sampling(6, "BALANCED"),
        crop=Sampling(1, "FAST"),
        bounces=4,
        crop_bounces=1,
    ),
    "high": CyclesSettings(
        frame=Sampling(16, "HIGH"),
        fruit=Sampling(64, "HIGH"),
        dense=Sampling(32, "HIGH"),
        crop=Sampling(24, "HIGH"),
        bounces=4,
        crop_bounces=4,
    ),
}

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
        _set_up_path_tracing(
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
        objects = build_scene(self.scene, scene_spec)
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
            users_materials = {
                material
                for obj, body in zip(objects, scene_spec.bodies, strict=True)
                if not isinstance(body.material, Material)
                for material in obj.data.materials
            }
            self._switch = ShadingSwitch(set(bpy.data.materials) - users_materials)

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
            _set_up_shading(scene, shading)
            _set_sampling(scene.cycles, sampling)
            is_narrow = shading != "full" and sampling != _AT_CENTRES
            scene.cycles.filter_width = _NARROW_FILTER_PX if is_narrow else _FILTER_PX
            # With persistent data, Cycles would otherwise keep its old settings.
            scene.update_tag()
            self._last_pass = (sampling, shading)
        _set_border(scene.render, region)
        bpy.ops.render.render(write_still=True)
        return Path(scene.render.filepath)


def set_up_output(scene: Any, threads: int, path: Path) -> None:
    """Make Cycles render a scene with this many threads, and write its passes to an EXR file."""
    render = scene.render
    render.engine = "CYCLES"
    render.threads_mode = "FIXED"
    render.threads = threads
    render.use_compositing = False
    render.use_sequencer = False
    render.use_crop_to_border = True
    render.filepath = str(path)
    enable_passes(scene)


def choose_device(scene: Any) -> bool:
    """Render a scene on the best GPUs, or else on the CPU, and return whether there is a GPU."""
    has_gpu = _enable_best_gpus()
    scene.cycles.device = "GPU" if has_gpu else "CPU"
    return has_gpu


def _set_up_path_tracing(scene: Any, bounces: int) -> None:
    has_gpu = choose_device(scene)
    cycles = scene.cycles
    cycles.use_adaptive_sampling = False
    cycles.use_light_tree = False
    cycles.use_auto_tile = False
    cycles.caustics_reflective = False
    cycles.caustics_refractive = False
    cycles.max_bounces = bounces
    cycles.diffuse_bounces = bounces
    cycles.glossy_bounces = bounces
    cycles.sample_clamp_indirect = _MAX_INDIRECT_LIGHT
    if versions.has_denoiser():
        cycles.denoiser = "OPENIMAGEDENOISE"
        cycles.denoising_use_gpu = has_gpu
        cycles.denoising_prefilter = "NONE"


def _set_up_shading(scene: Any, shading: Shading) -> None:
    """Only the render in plain colours is coarse. It leaves out the sky, which has no colour."""
    is_coarse = shading == "plain"
    scene.render.resolution_percentage = _COARSE_PERCENTAGE if is_coarse else 100
    scene.render.film_transparent = is_coarse
    use_shading_passes(scene, normal=shading != "full", light=is_coarse)


def _set_sampling(cycles: Any, sampling: Sampling) -> None:
    samples = sampling.samples
    if not versions.has_denoiser():
        samples = _UNDENOISED_BASE_SAMPLES + _UNDENOISED_SAMPLE_FACTOR * samples
    cycles.samples = samples
    cycles.use_denoising = versions.has_denoiser() and sampling.denoiser is not None
    if cycles.use_denoising:
        cycles.denoising_quality = sampling.denoiser


def _is_dense(fruit_index: Array) -> bool:
    return bool(np.count_nonzero(fruit_index) > _DENSE_SHARE * fruit_index.size)


def _pixel_filtered(light: Array) -> Array:
    """Light that was sampled at the pixels' centres, as Cycles' pixel filter would show it."""
    return ndimage.gaussian_filter(light, (_PIXEL_FILTER_SIGMA_PX, _PIXEL_FILTER_SIGMA_PX, 0))


def _enable_best_gpus() -> bool:
    """Switch on the GPUs of the best backend that has any, and return whether there is one."""
    preferences = bpy.context.preferences.addons["cycles"].preferences
    built_backends = {identifier for identifier, *_ in preferences.get_device_types(bpy.context)}
    for backend in _GPU_BACKENDS:
        if backend not in built_backends:
            continue
        if any(device.type == backend for device in preferences.get_devices_for_type(backend)):
            preferences.compute_device_type = backend
            for device in preferences.devices:
                device.use = device.type == backend
            return True
    return False


def _set_border(render: Any, region: Region | None) -> None:
    render.use_border = region is not None
    if region is None:
        return
    rows, columns = region
    width = render.resolution_x
    height = render.resolution_y
    render.border_min_x = (columns.start + _BORDER_OFFSET_PX) / width
    render.border_max_x = (columns.stop + _BORDER_OFFSET_PX) / width
    # Blender counts rows from the bottom.
    render.border_min_y = (height - rows.stop + _BORDER_OFFSET_PX) / height
    render.border_max_y = (height - rows.start + _BORDER_OFFSET_PX) / height
