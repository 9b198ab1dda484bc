"""Trying each job's libraries. A check runs in a process of its own, which it may crash."""

import importlib
import importlib.metadata
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec import Struct

from ...core.errors import PlantPoseError, first_line
from ..process.environment import PREDICTING_PACKAGES, working_device
from ..progress import Report, silent
from .diagnosis import State

# What a sentence ends with if torch has no GPU.
ON_THE_CPU = "on the CPU"

_PROVIDER_DEVICES = {
    "CUDAExecutionProvider": "a GPU, with CUDA",
    "DmlExecutionProvider": "a GPU, with DirectML",
    "CPUExecutionProvider": "the CPU",
}


@dataclass(frozen=True)
class Check:
    """How to try some jobs.

    Attributes:
        modules: Those that `extra` installs. Without an extra, PLANTPose itself depends on them.
        run: Uses them, and returns their versions and the device.
        uses_torch: Whether Blender runs these jobs in the training environment.
        has_panel: Whether Blender offers them.
    """

    modules: tuple[str, ...]
    run: Callable[[], str]
    extra: str = ""
    uses_torch: bool = False
    has_panel: bool = True


class Outcome(Struct):
    state: State
    detail: str


def examine(jobs: str, report: Report) -> Outcome:
    """In a child process: run the check of this name."""
    check = CHECKS[jobs]
    missing = [name for name in check.modules if not _is_installed(name)]
    if missing:
        return Outcome("missing" if check.extra else "broken", f"Needs {', '.join(missing)}.")
    try:
        return Outcome("ready", f"{check.run()}.")
    except PlantPoseError as error:
        return Outcome("broken", error.message)
    except Exception as error:
        # A half-installed package can raise anything.
        return Outcome("broken", f"{type(error).__name__}: {first_line(error)}")


def _is_installed(module: str) -> bool:
    return module in sys.modules or importlib.util.find_spec(module) is not None


def _predict() -> str:
    import numpy as np

    from ...formats.models import NETWORK, SHIPPED, Model
    from ...formats.onnx_runtime import load_onnx_runtime

    version = load_onnx_runtime().__version__
    for network in SHIPPED.glob(f"*/{NETWORK}"):
        model = Model(network.parent)
        side = model.description.side
        model.run(np.zeros((side, side, 3), np.uint8))
    return f"ONNX Runtime {version}, on {_PROVIDER_DEVICES[model.provider]}"


def _align() -> str:
    importlib.import_module("scipy.spatial")
    return f"{_loaded('numpy', 'scipy', 'trimesh')}, {ON_THE_CPU}"


def _read_photos() -> str:
    importlib.import_module("PIL.Image")
    importlib.import_module("pi_heif").libheif_version()
    return _loaded("PIL", "pi_heif")


def _render() -> str:
    import bpy

    from ...scene import versions
    from ...scene.rendering.cycles_set_up import choose_device

    device = "the CPU"
    if choose_device(bpy.context.scene):
        cycles = bpy.context.preferences.addons["cycles"].preferences
        names = ", ".join(gpu.name for gpu in cycles.devices if gpu.use)
        device = f"{names}, with {cycles.compute_device_type}"
    denoiser = "" if versions.has_denoiser() else ", slowly for want of a denoiser"
    return f"Blender {bpy.app.version_string}, on {device}{denoiser}"


def _train() -> str:
    device = working_device(silent)
    return f"{_loaded('torch')}, on {device}"


def _retexture() -> str:
    from ...learn.devices import best_device, device_name
    from ...learn.inpainting import diffusion

    # Diffusers loads a pipeline's own dependencies only when it is asked for.
    diffusion.pipeline_class(is_sdxl=False)
    return f"{_loaded('diffusers', 'transformers')}, on {device_name(best_device())}"


def _pick() -> str:
    importlib.import_module("ompl.geometric")
    return f"{_loaded('mujoco')}, {ON_THE_CPU}"


def _loaded(*modules: str) -> str:
    return ", ".join(f"{name} {importlib.import_module(name).__version__}" for name in modules)


def _installed(package: str) -> str:
    """For packages that write files or need a set-up as they are imported."""
    return f"{package} {importlib.metadata.version(package)} is installed"


def _of_the_command(module: str, extra: str, run: Callable[[str], str]) -> Check:
    return Check((module,), partial(run, module), extra=extra, has_panel=False)


CHECKS = {
    "Predict, track": Check(("onnxruntime",), _predict),
    "Align, evaluate": Check(("scipy", "trimesh"), _align),
    "Photos, with HEIC": Check(("PIL", "pi_heif"), _read_photos),
    "Render": Check(("bpy",), _render, extra="render"),
    "Train, fine-tune": Check(
        ("torch", "timm", *PREDICTING_PACKAGES), _train, extra="train", uses_torch=True
    ),
    "Retexture": Check(
        ("torch", "diffusers", "transformers", "accelerate"),
        _retexture,
        extra="inpaint",
        uses_torch=True,
    ),
    "Pick": Check(("mujoco", "ompl"), _pick, extra="pick", has_panel=False),
    "Videos": _of_the_command("av", "video", _loaded),
    "ROS recordings": _of_the_command("rosbags", "ros", _installed),
    "Train YOLO": _of_the_command("ultralytics", "yolo", _installed),
    "Ray clusters": _of_the_command("ray", "ray", _installed),
    "BlenderProc": _of_the_command("blenderproc", "blenderproc", _installed),
}
