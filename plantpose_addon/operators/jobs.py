"""Background jobs, one of each kind, polled from a timer. They outlive the open file."""

import atexit
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import bpy

from ..core.errors import PlantPoseError
from ..pipeline.progress import Progress, duration
from . import pictures
from .base import Operator

_POLL_SECONDS = 0.25
# Time to finish a step and save a checkpoint.
_PATIENCE_SECONDS = 30


class BackgroundJob:
    """`then` gets the job's result and returns a message. `scratch` goes when the job ends."""

    def __init__(
        self, kind: str, child: Any, then: Callable[[Any], str], scratch: Path | None
    ) -> None:
        self.kind, self.child, self.then, self.scratch = kind, child, then, scratch
        self.progress = Progress(0, 1, "Starting")
        self.losses: list[float] = []
        self.running, self.failed = True, False
        self.message = self.log = ""
        self.stopped_at: float | None = None
        self._first = (time.monotonic(), self.progress)

    def time_left(self) -> str:
        since, first = self._first
        done = self.progress.done - first.done
        if done < 1:
            return ""
        each = (time.monotonic() - since) / done
        return f"{duration(each * (self.progress.total - self.progress.done))} left"

    def poll(self) -> None:
        try:
            for progress in self.child.poll():
                if progress.stage != self._first[1].stage:
                    self._first = (time.monotonic(), progress)
                self.progress = progress
                if progress.loss is not None:
                    self.losses.append(progress.loss)
            if self.progress.picture:
                pictures.show_file(self.kind, Path(self.progress.picture))
            if len(self.losses) > 1:
                pictures.show_curve(f"{self.kind} loss", self.losses)
            overdue = self.stopped_at and time.monotonic() - self.stopped_at > _PATIENCE_SECONDS
            if self.stopped_at and (self.child.finished or overdue):
                self.end("Stopped. Start again to resume.")
            elif self.child.finished:
                self.end(self.then(self.child.result))
        except (PlantPoseError, OSError) as error:
            self.failed = True
            self.end(str(error))

    def end(self, message: str, patience: float = 0.0) -> None:
        self.running, self.message, self.log = False, message, self.child.log()
        self.child.close(patience)
        if self.scratch:
            shutil.rmtree(self.scratch, ignore_errors=True)


JOBS: dict[str, BackgroundJob] = {}


def is_running(kind: str) -> bool:
    return kind in JOBS and JOBS[kind].running


def start(
    kind: str,
    function: Callable[..., object],
    arguments: dict[str, Any],
    then: Callable[[Any], str] = str,
    scratch: Path | None = None,
) -> None:
    from ..pipeline.process.child import Child

    if is_running(kind):
        raise PlantPoseError("That job is running already.")
    pictures.forget(kind, f"{kind} loss")
    JOBS[kind] = BackgroundJob(kind, Child(function, **arguments), then, scratch)
    if not bpy.app.timers.is_registered(poll):
        bpy.app.timers.register(poll, persistent=True)
        atexit.register(_end_all)


def poll() -> float | None:
    for job in list(JOBS.values()):
        if job.running:
            job.poll()
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas:
            for region in area.regions:
                if (area.type, region.type) in (("VIEW_3D", "UI"), ("PREFERENCES", "WINDOW")):
                    region.tag_redraw()
    return _POLL_SECONDS if any(job.running for job in JOBS.values()) else None


def stop_all() -> None:
    _end_all()
    atexit.unregister(_end_all)
    if bpy.app.timers.is_registered(poll):
        bpy.app.timers.unregister(poll)
    JOBS.clear()
    pictures.close()


def _end_all() -> None:
    for job in JOBS.values():
        if job.running:
            job.end("Stopped.", patience=5)


class PLANTPOSE_OT_cancel_job(Operator):
    """Stop the job. What it has finished is kept, and starting it again resumes it"""

    bl_idname, bl_label, bl_options = "plantpose.cancel_job", "Stop", {"INTERNAL"}
    kind: bpy.props.StringProperty()

    def run(self, context: Any) -> None:
        if is_running(self.kind):
            JOBS[self.kind].stopped_at = time.monotonic()
            JOBS[self.kind].child.cancel()


class PLANTPOSE_OT_show_log(Operator):
    """Show the end of what the job printed, and copy it to the clipboard"""

    bl_idname, bl_label, bl_options = "plantpose.show_log", "Show Log", {"INTERNAL"}
    kind: bpy.props.StringProperty()

    def invoke(self, context: Any, event: Any) -> set[str]:
        self.execute(context)
        return context.window_manager.invoke_popup(self, width=900)

    def run(self, context: Any) -> str:
        context.window_manager.clipboard = JOBS[self.kind].log
        return "The log is on the clipboard"

    def draw(self, context: Any) -> None:
        column = self.layout.column(align=True)
        for line in JOBS[self.kind].log.splitlines()[-30:] or ["The job printed nothing."]:
            column.label(text=line)


CLASSES = [PLANTPOSE_OT_cancel_job, PLANTPOSE_OT_show_log]
