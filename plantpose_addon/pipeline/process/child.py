"""A job in a child process, watched without threads, so that Blender's timers can poll it.

The two talk through the files of a temporary folder. The child appends its events to one, as
lines of JSON. The parent holds a lock for as long as it wants the job: a child that finds the lock
free has been cancelled or orphaned, and stops at its next report.
"""

import inspect
import json
import os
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
from ...formats.files import message_line, remove_temporary_folder
from ..progress import Progress
from . import child_main
from .child_main import ERROR, EVENTS_FILE, LOCK_FILE, PROGRESS, REQUEST_FILE

POLL_SECONDS = 0.05
# On Windows, a process would otherwise open a console window.
NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)

# Blender gives an extension's package another name, so it is read from this module's own.
_PACKAGE = __name__.rsplit(".", 3)[0]

_LOG_FILE = "log"
_LOG_TAIL_BYTES = 20_000

# Workers share the cores, and glibc would hand each render's buffers back to the kernel.
_TUNING = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}
# Windows gives a crashed process the crash's status as its exit code, and those start here.
_FIRST_CRASH_STATUS = 0xC0000000
# These point to the child's own folder. Blender's factory settings would remove the wheels of the
# user's extensions from their real folder, and its temporary files should go when ours do.
_FOLDER_VARIABLES = ("BLENDER_USER_RESOURCES", "BLENDER_USER_EXTENSIONS", "TMPDIR", "TEMP", "TMP")


class ChildDied(PlantPoseError):
    """The child was killed or crashed, rather than refusing its input."""


class Child:
    """A process that runs `job`, which is a module-level function of this package.

    The job gets the `arguments` and `report` as keywords. Its arguments and its result go through
    JSON, so a path arrives as a string and a tuple as a list.

    Inside desktop Blender the child is a background Blender, unless the argument `python` names an
    interpreter, which then uses its own packages alone.
    """

    def __init__(self, job: Callable[..., object], **arguments: Any) -> None:
        python = arguments.pop("python", None)
        request = message_line(_request(job, arguments))
        self.finished = False
        self.result: Any = None

        self.folder = Path(tempfile.mkdtemp(prefix="plantpose-"))
        self._lock = FileLock(self.folder / LOCK_FILE)
        self._lock.acquire()
        (self.folder / REQUEST_FILE).write_bytes(request)
        (self.folder / EVENTS_FILE).touch()
        self._bytes_read = 0

        folders = dict.fromkeys(_FOLDER_VARIABLES, str(self.folder))
        with (self.folder / _LOG_FILE).open("wb") as log:
            self.process = subprocess.Popen(
                _command(self.folder, python),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | folders | _TUNING,
                creationflags=NO_WINDOW,
            )

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def poll(self) -> list[Progress]:
        """The reports since the last call. The job's error is raised once all are delivered."""
        # This is asked first, or a child could write its result and exit after the reading.
        has_exited = self.process.poll() is not None
        reports = self._read_events()
        # Blender may crash while it exits, so a job is judged by its events, not its exit code.
        if has_exited and not self.finished and not reports:
            raise ChildDied(self._cause_of_death())
        return reports

    def log(self) -> str:
        """The end of what the child has printed."""
        with (self.folder / _LOG_FILE).open("rb") as log:
            size = log.seek(0, os.SEEK_END)
            log.seek(max(0, size - _LOG_TAIL_BYTES))
            return log.read().decode(errors="replace")

    def wait(self, meanwhile: Callable[[], None] = lambda: None) -> Any:
        """Wait for the job, calling `meanwhile`, and return its result or raise its error."""
        while not self.finished:
            meanwhile()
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
        remove_temporary_folder(self.folder)

    def _read_events(self) -> list[Progress]:
        reports: list[Progress] = []
        with (self.folder / EVENTS_FILE).open("rb") as events:
            events.seek(self._bytes_read)
            for line in events:
                is_complete = line.endswith(b"\n")
                if not is_complete:
                    break
                # A number that is not finite, such as a diverged loss, arrives as None.
                kind, value = json.loads(line, parse_constant=lambda name: None)
                if kind == ERROR:
                    # The line stays unread, so that the next call comes to it again.
                    if reports:
                        break
                    raise PlantPoseError(value["message"], parameters=value["parameters"])
                self._bytes_read += len(line)
                if kind == PROGRESS:
                    reports.append(Progress(**value))
                else:
                    self.finished = True
                    self.result = value
        return reports

    def _cause_of_death(self) -> str:
        code = self.process.returncode
        message = f"A worker stopped with code {code}."
        if code >= _FIRST_CRASH_STATUS:
            message = f"A worker crashed with status 0x{code:X}."
        error_lines = [line for line in self.log().splitlines() if "Error" in line]
        if error_lines:
            return f"{message} {error_lines[-1]}"
        return message


def _request(job: Callable[..., object], arguments: dict[str, Any]) -> dict[str, Any]:
    """What the child needs to call a job. The module is named from the package's root."""
    if not _is_importable(job):
        raise TypeError(f"A child process runs a module-level function of {_PACKAGE}, not {job!r}.")
    return {
        "module": job.__module__.removeprefix(_PACKAGE),
        "function": job.__name__,
        "arguments": arguments,
    }


def _is_importable(job: object) -> bool:
    """Whether a child can find the job again by its name, as it cannot a lambda or a method."""
    if not inspect.isfunction(job) or not job.__module__.startswith(f"{_PACKAGE}."):
        return False
    return getattr(inspect.getmodule(job), job.__name__, None) is job


def _command(folder: Path, python: str | None) -> list[str]:
    script = child_main.__file__
    if python:
        # It is isolated, as Blender's PYTHONPATH would bring in packages for another Python.
        no_libraries = ""
        return [python, "-I", script, no_libraries, str(folder)]
    libraries = str(Path(msgspec.__file__).parents[1])
    # The bpy wheel has no binary.
    bpy = sys.modules.get("bpy")
    if bpy is not None and bpy.app.binary_path:
        options = ["--background", "--factory-startup", "--python-exit-code", "1"]
        return [bpy.app.binary_path, *options, "--python", script, "--", libraries, str(folder)]
    return [sys.executable, "-P", script, libraries, str(folder)]
