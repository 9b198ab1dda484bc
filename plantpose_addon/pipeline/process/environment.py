"""The Python environment that trains: testing one, and making one."""

import importlib
import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from ...core.errors import PlantPoseError
from ..progress import Progress, Report

# PLANTPose itself is not among them: a child loads it from the extension's folder.
PACKAGES = {
    "filelock": "filelock",
    "msgspec": "msgspec",
    "numpy": "numpy",
    "pillow": "PIL.Image",
    "PyYAML": "yaml",
    "scipy": "scipy.spatial",
    "threadpoolctl": "threadpoolctl",
    "trimesh": "trimesh",
    "torch": "torch",
    "torchvision": "torchvision",
    "timm": "timm",
    "safetensors": "safetensors",
    "onnx": "onnx",
    "onnxscript": "onnxscript",
    "tensorboard": "tensorboard",
}
_INPAINTING = ("diffusers", "transformers", "accelerate")


def interpreter(path: Path | str) -> str:
    """The Python in an environment's folder, or the path itself if it is a file."""
    inside = ("bin/python", "Scripts/python.exe", "python.exe")
    for candidate in (Path(path), *(Path(path, name) for name in inside)):
        if candidate.is_file():
            return str(candidate)
    raise PlantPoseError(f"There is no Python at {path}. Choose an environment in the preferences.")


def probe(report: Report) -> str:
    """Run inside the environment: load and use each package, and say what would train."""
    for done, (package, module) in enumerate(PACKAGES.items()):
        report(Progress(done, len(PACKAGES), "Testing", package))
        try:
            if not importlib.import_module(module).__file__:
                raise ImportError("its folder is empty")
        except Exception as error:
            # A half-installed package can raise anything.
            raise PlantPoseError(f"The environment cannot load {package}: {error}") from error
    torch = sys.modules["torch"]
    torch.ones(2, 2, requires_grad=True).square().sum().backward()
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU"
    if torch.backends.mps.is_available():
        device = "Apple's GPU"
    return f"torch {torch.__version__} works, on {device}."


def probe_and_train(report: Report, **arguments: Any) -> str:
    probe(report)
    from ..train import train

    figures = train(report=report, **arguments)
    return f"Trained for {figures['steps']:,} steps."


def probe_and_inpaint(report: Report, online: bool, **arguments: Any) -> str:
    """The whole dataset if `out` is given, or else one frame's preview."""
    if not online:
        os.environ["HF_HUB_OFFLINE"] = "1"
    if missing := [name for name in _INPAINTING if importlib.util.find_spec(name) is None]:
        raise PlantPoseError(
            f"Retexturing needs more packages. "
            f"Run: {sys.executable} -m pip install {' '.join(missing)}"
        )
    from ..inpaint import inpaint
    from ..inpaint.job import preview, summary

    return (
        summary(inpaint(report=report, **arguments))
        if "out" in arguments
        else preview(report=report, **arguments)
    )


def create(folder: str, report: Report) -> str:
    """Make an environment from this Python, with what training and retexturing need."""
    _run([sys.executable, "-I", "-m", "venv", folder], Progress(0, 2, "Creating"), report)
    pip = [interpreter(folder), "-I", "-m", "pip", "install", "--no-input", *PACKAGES, *_INPAINTING]
    _run(pip, Progress(1, 2, "Downloading"), report)
    return folder


def _run(command: list[str], progress: Progress, report: Report) -> None:
    with subprocess.Popen(
        command, creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0)
    ) as process:
        try:
            while process.poll() is None:
                report(progress)
                time.sleep(0.2)
        finally:
            process.kill()
    if process.returncode:
        raise PlantPoseError(
            f"{progress.stage} failed with code {process.returncode}. See the log."
        )
