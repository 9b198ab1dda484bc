"""Refusing a job early if an optional package that it needs is missing."""

import importlib.util
import sys

from ...core.errors import PlantPoseError

# Each release of the bpy wheel is built for one version of Python.
_BPY_PYTHON_VERSIONS = ((3, 11), (3, 13))


def require(module: str, extra: str) -> None:
    """Raise an error that names the pip extra to install, unless a module can be imported."""
    if module not in sys.modules and importlib.util.find_spec(module) is None:
        raise PlantPoseError(
            f'This needs {module}. In PLANTPose\'s folder, run: pip install ".[{extra}]"'
        )


def require_blender() -> None:
    """Raise an error unless this is Blender, or a Python that has the bpy wheel."""
    if "bpy" not in sys.modules and sys.version_info[:2] not in _BPY_PYTHON_VERSIONS:
        raise PlantPoseError(
            "This needs Blender's bpy package, which is made for Python 3.11 and 3.13."
        )
    require("bpy", extra="render")
