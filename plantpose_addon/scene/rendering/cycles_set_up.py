"""Setting Cycles up: its device, its output, and the sampling and region of each render."""

from pathlib import Path
from typing import Any

import bpy

from ...core.synthesis.render_regions import Region
from .. import versions
from .passes import enable_passes, use_shading_passes
from .qualities import Sampling
from .shading_switch import Shading

# The best comes first.
_GPU_BACKENDS = ("OPTIX", "CUDA", "HIP", "METAL", "ONEAPI")

# This limits the brightness of indirect samples, which would otherwise show as fireflies.
_MAX_INDIRECT_LIGHT = 3
# The resolution of a frame's coarse light.
_COARSE_PERCENTAGE = 28
# The width of Cycles' pixel filter. It is narrow where ours is applied afterwards.
_FILTER_PX = 1.5
_NARROW_FILTER_PX = 0.7
# Without a denoiser, only more samples give a clean picture.
_UNDENOISED_BASE_SAMPLES = 28
_UNDENOISED_SAMPLE_FACTOR = 4
# Blender rounds a border down to whole pixels, and this keeps it clear of the pixel before.
_BORDER_OFFSET_PX = 0.25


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


def set_up_path_tracing(scene: Any, bounces: int) -> None:
    """Choose the device and the denoiser, and switch off what costs time and adds little."""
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


def set_up_pass(scene: Any, sampling: Sampling, shading: Shading) -> None:
    """Give a scene the sampling, the resolution and the passes of its next render."""
    _set_up_shading(scene, shading)
    _set_sampling(scene.cycles, sampling)
    is_narrow = shading != "full" and sampling.samples > 1
    scene.cycles.filter_width = _NARROW_FILTER_PX if is_narrow else _FILTER_PX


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


def set_border(render: Any, region: Region | None) -> None:
    """Limit the next render to a region, if there is one."""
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
