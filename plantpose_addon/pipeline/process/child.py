"""A job in a child process, watched without threads, so that Blender's timers can poll it.

The child appends its events to a file. The parent holds a lock for as long as it wants the job:
a child that finds the lock free has been cancelled or orphaned, and stops at its next report.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

from ...core.errors import PlantPoseError
from ...formats.files import json_bytes
from ..progress import Progress

POLL_SECONDS = 0.05

_PACKAGE = __name__.rsplit(".", 3)[0]

# Workers share the cores, and glibc would hand each render's buffers back to the kernel.
_TUNING = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}


class ChildDied(PlantPoseError):
    """The child was killed or crashed, rather than refusing its input."""


class Child:
    """Runs `job`, a module-level function of this package, with JSON-able arguments.

    The function also gets `report`. Inside desktop Blender the child is a background Blender,
    unless the argument `python` names an interpreter, which then uses its own packages alone.
    """

    def __init__(self, job: Callable[..., object], **arguments: Any) -> None:
        python = arguments.pop("python", None)
        self.folder = Path(tempfile.mkdtemp(prefix="plantpose-"))
        self.finished = False
        self.result: Any = None
        self._lock = FileLock(self.folder / "wanted.lock")
        self._lock.acquire()
        request = {
            # Blender renames the package, so the module is named from the package's root.
            "module": job.__module__.removeprefix(_PACKAGE),
            "function": job.__name__,
            "arguments": arguments,
        }
        (self.folder / "job.json").write_bytes(json_bytes(request))
        (self.folder / "events").touch()
        self._read = 0
        # Blender's factory settings would remove the wheels of the user's extensions from their
        # real folder, and its temporary files should go when ours do.
        private = {
            "BLENDER_USER_RESOURCES": str(self.folder),
            "BLENDER_USER_EXTENSIONS": str(self.folder),
        }
        private |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.folder))
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                _command(self.folder, python),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | private | _TUNING,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def poll(self) -> list[Progress]:
        """The reports since the last call. Raises the job's error once they are all delivered."""
        exited = self.process.poll() is not None
        reports: list[Progress] = []
        with (self.folder / "events").open("rb") as events:
            events.seek(self._read)
            for line in events:
                if not line.endswith(b"\n"):
                    break
                kind, value = msgspec.json.decode(line)
                if kind == "error" and reports:
                    return reports
                if kind == "error":
                    raise PlantPoseError(**value)
                self._read += len(line)
                if kind == "progress":
                    reports.append(Progress(**value))
                else:
                    self.finished, self.result = True, value
        # Blender may crash while it exits, so a job is judged by its events, not its exit code.
        if exited and not self.finished and not reports:
            last = [line for line in self.log().splitlines() if "Error" in line][-1:]
            raise ChildDied(
                " ".join([f"A worker stopped with code {self.process.returncode}.", *last])
            )
        return reports

    def log(self) -> str:
        """The end of what the child has printed."""
        with (self.folder / "log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 20000))
            return log.read().decode(errors="replace")

    def wait(self) -> Any:
        while not self.finished:
            time.sleep(POLL_SECONDS)
            self.poll()
        return self.result

    def cancel(self) -> None:
        """Ask the job to stop at its next report."""
        self._lock.release()

    def close(self, patience: float = 0.0) -> None:
        """End the child, by force after `patience` seconds, and remove its temporary files."""
        self.cancel()
        try:
            self.process.wait(patience)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


def _command(folder: Path, python: str | None) -> list[str]:
    script = str(Path(__file__).with_name("child_main.py"))
    if python:
        # Isolated, because Blender's PYTHONPATH would bring in packages built for another Python.
        return [python, "-I", script, "", str(folder)]
    libraries = str(Path(msgspec.__file__).parents[1])
    blender = sys.modules["bpy"].app.binary_path if "bpy" in sys.modules else ""
    if blender:
        options = ["--background", "--factory-startup", "--python-exit-code", "1"]
        return [blender, *options, "--python", script, "--", libraries, str(folder)]
    return [sys.executable, "-P", script, libraries, str(folder)]
