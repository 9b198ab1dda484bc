"""The script that a `Child` process runs: `child_main.py LIBRARIES FOLDER`."""

import importlib
import importlib.util
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

PACKAGE = "plantpose_addon"


class Unwanted(BaseException):
    """The parent has cancelled the job, or is gone."""


def load_package(libraries: str) -> None:
    """An extension's folder is named by Blender, and its wheels are on no default path."""
    if libraries and libraries not in sys.path:
        sys.path.insert(0, libraries)
    spec = importlib.util.spec_from_file_location(
        PACKAGE, Path(__file__).parents[2] / "__init__.py"
    )
    assert spec is not None and spec.loader is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[PACKAGE])


def run(folder: Path) -> None:
    from filelock import FileLock, Timeout

    json_bytes = importlib.import_module(f"{PACKAGE}.formats.files").json_bytes
    known = importlib.import_module(f"{PACKAGE}.core.errors").PlantPoseError
    events = (folder / "events").open("ab", buffering=0)

    last = None

    def report(progress: Any) -> None:
        nonlocal last
        try:
            FileLock(folder / "wanted.lock").acquire(blocking=False)
        except Timeout:
            if progress != last:
                events.write(json_bytes(["progress", progress], 0))
            last = progress
        else:
            raise Unwanted

    request = json.loads((folder / "job.json").read_bytes())
    try:
        module = importlib.import_module(request["module"], PACKAGE)
        job = getattr(module, request["function"])
        event = ["result", job(**request["arguments"], report=report)]
    except known as error:
        traceback.print_exc()
        event = ["error", {"message": error.message, "parameters": error.parameters}]
    except OSError as error:
        traceback.print_exc()
        event = ["error", {"message": str(error)}]
    except (Unwanted, KeyboardInterrupt):
        event = ["result", None]
    sys.stderr.flush()
    events.write(json_bytes(event, 0))


if __name__ == "__main__":
    load_package(sys.argv[-2])
    run(Path(sys.argv[-1]))
    # Tearing Blender down takes time, and sometimes crashes.
    os._exit(0)
