"""Saying early which optional part a job lacks."""

import importlib.util
import sys

from ...core.errors import PlantPoseError


def require(module: str, extra: str) -> None:
    if module not in sys.modules and importlib.util.find_spec(module) is None:
        raise PlantPoseError(
            f'This needs {module}. In PLANTPose\'s folder, run: pip install ".[{extra}]"'
        )


def require_blender() -> None:
    if "bpy" not in sys.modules and sys.version_info[:2] not in ((3, 11), (3, 13)):
        raise PlantPoseError(
            "This needs Blender's bpy package, which is made for Python 3.11 and 3.13."
        )
    require("bpy", "render")
