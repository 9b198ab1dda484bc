"""Rendering views with Cycles: the whole frame quickly, and the fruit again with more samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import bpy
import numpy as np
from scipy import ndimage

from ...core.arrays import Array
from ...core.synthesis.render_regions import Window, cover, grown
from ...core.synthesis.scene_spec import Render, SceneSpec, View
from ...formats.imaging.exr import read_channels
from .. import versions
from ..objects import set_camera
from . import physics
from .stage import build_scene, clear_everything

_GPU_KINDS = ("OPTIX", "CUDA", "HIP", "METAL", "ONEAPI")

_PAD = 3
_RIM = 2
_FILTER_PX = 0.48


@dataclass(frozen=True)
class Quality:
    frame_samples: int
    fruit_samples: int
    crop_samples: int
    bounces: int
    crop_bounces: int
    denoiser: str
    fruit_denoiser: str


EFFORTS = {
    "draft": Quality(1, 1, 1, 1, 1, "FAST", "FAST"),
    "standard": Quality(1, 16, 1, 2, 1, "FAST", "BALANCED"),
    "high": Quality(16, 64, 24, 4, 4, "HIGH", "HIGH"),
}


class Cycles:
    """Our own engine. It owns the Blender that it runs in."""

    def __init__(self, effort: Quality, crops: bool, threads: int, scratch: Path) -> None:
        bpy.ops.wm.read_factory_settings(use_empty=True)
        self.scene = scene = bpy.context.scene
        self.effort, self.crops = effort, crops
        scene.render.engine = "CYCLES"
        scene.render.threads_mode, scene.render.threads = "FIXED", threads
        scene.render.use_compositing = scene.render.use_sequencer = False
        scene.render.use_crop_to_border = True
        scene.render.filepath = str(scratch / "frame.exr")
        versions.use_multilayer_exr(scene.render.image_settings)
        layer = scene.view_layers[0]
        layer.use_pass_z = layer.use_pass_object_index = True
        # Depth and masks describe the geometry, even where a material is see-through.
        layer.pass_alpha_threshold = 0

        cycles = scene.cycles
        cycles.device = "GPU" if use_best_device() else "CPU"
        cycles.use_adaptive_sampling = cycles.use_light_tree = cycles.use_auto_tile = False
        cycles.caustics_reflective = cycles.caustics_refractive = False
        bounces = effort.crop_bounces if crops else effort.bounces
        cycles.max_bounces = cycles.diffuse_bounces = cycles.glossy_bounces = bounces
        cycles.sample_clamp_indirect = 3
        cycles.use_denoising = versions.has_denoiser()
        if cycles.use_denoising:
            cycles.denoiser, cycles.denoising_use_gpu = "OPENIMAGEDENOISE", cycles.device == "GPU"
            cycles.denoising_prefilter = "NONE"

    def settle(self, plan: SceneSpec) -> list[Array] | None:
        return physics.settle(plan)

    def render(self, plan: SceneSpec, views: list[View]) -> Iterator[Render]:
        # Cycles keeps its copy between views. It must drop it between scenes, or it takes a new
        # texture that lands at a freed one's address for the old one.
        self.scene.render.use_persistent_data = False
        clear_everything()
        build_scene(self.scene, plan)
        self.scene.render.use_persistent_data = True
        # A fine map of the sky finds its sun, but takes longer to build than a crop to render.
        self.scene.world.cycles.sampling_method = "MANUAL"
        self.scene.world.cycles.sample_map_resolution = 256 if self.crops else 1024
        for view in views:
            set_camera(self.scene, view.camera, view.T_world_camera)
            samples = self.effort.crop_samples if self.crops else self.effort.frame_samples
            frame = self._pass(samples, self.effort.denoiser)
            if self.scene.cycles.samples == 1:
                # One sample lies at each pixel's centre, so the pixel filter is applied here.
                frame.light[:] = ndimage.gaussian_filter(frame.light, (_FILTER_PX, _FILTER_PX, 0))
            if not self.crops and self.effort.fruit_samples > samples:
                self._refine_fruit(frame)
            yield frame

    def _refine_fruit(self, frame: Render) -> None:
        near = ndimage.maximum_filter(frame.fruit_index > 0, 2 * _PAD + 1)
        # Feathered, so that no box around the fruit shows for a network to learn.
        weight = ndimage.uniform_filter(near.astype(np.float32), _PAD) * near
        fine = frame.light.copy()
        for window in cover(near):
            # The denoiser is less sure at a picture's edge, so a rim is rendered and dropped.
            wide = grown(window, _RIM, near.shape)
            light = self._pass(self.effort.fruit_samples, self.effort.fruit_denoiser, wide).light
            y, x = (part.start - outer.start for part, outer in zip(window, wide, strict=True))
            height, width = near[window].shape
            fine[window] = light[y : y + height, x : x + width]
        frame.light[:] += (fine - frame.light) * weight[..., None]

    def _pass(self, samples: int, denoiser: str, window: Window | None = None) -> Render:
        render = self.scene.render
        render.use_border = window is not None
        if window:
            # Blender rounds a border down to whole pixels, and counts rows from the bottom.
            (rows, columns), width, height = window, render.resolution_x, render.resolution_y
            render.border_min_x = (columns.start + 0.25) / width
            render.border_max_x = (columns.stop + 0.25) / width
            render.border_min_y = (height - rows.stop + 0.25) / height
            render.border_max_y = (height - rows.start + 0.25) / height
        # Without a denoiser only more samples give a clean picture.
        samples = samples if self.scene.cycles.use_denoising else 28 + 4 * samples
        cycles = self.scene.cycles
        if (cycles.samples, cycles.denoising_quality) != (samples, denoiser):
            cycles.samples, cycles.denoising_quality = samples, denoiser
            # With persistent data, Cycles would otherwise keep its old settings.
            self.scene.update_tag()
        bpy.ops.render.render(write_still=True)
        return read_frame(Path(render.filepath))


def use_best_device() -> bool:
    """Switch on the GPUs of the best kind present, and say whether there are any."""
    preferences = bpy.context.preferences.addons["cycles"].preferences
    built = {kind[0] for kind in preferences.get_device_types(bpy.context)}
    for kind in _GPU_KINDS:
        if kind in built and any(d.type == kind for d in preferences.get_devices_for_type(kind)):
            preferences.compute_device_type = kind
            for device in preferences.devices:
                device.use = device.type == kind
            return True
    return False


def read_frame(path: Path) -> Render:
    channels = read_channels(path)
    # A compositor's picture comes last, so that it takes the place of the raw one.
    order = sorted(channels, key=lambda name: name.startswith("Composite"))
    passes = {name.split(".", 1)[1]: channels[name] for name in order}
    light = np.stack([passes[f"Combined.{colour}"] for colour in "RGB"], axis=-1)
    depth = np.where(passes["Depth.Z"] < 1e9, passes["Depth.Z"], np.inf)
    return Render(light, depth, np.rint(passes[f"{versions.OBJECT_INDEX_PASS}.X"]).astype(np.uint8))
