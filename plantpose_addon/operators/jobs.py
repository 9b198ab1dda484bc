"""Background jobs, one of each kind, polled from a timer. They outlive the open file."""

import atexit
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bpy
from bpy.props import StringProperty
from bpy.types import Context, Event

from ..core.errors import USER_ERRORS, PlantPoseError
from ..pipeline.progress import Progress, duration
from ..scene.cursor import waiting
from . import pictures
from .base import Operator, show_sidebar
from .messages import describe_error
from .tasks import Task

if TYPE_CHECKING:
    from ..pipeline.process.child import Child

_POLL_SECONDS = 0.25
# How long a stopped job gets to finish its step and save a checkpoint.
_STOP_TIMEOUT_SECONDS = 30
# How long it gets when Blender quits or the extension is disabled, since the user is waiting.
_EXIT_TIMEOUT_SECONDS = 5

# The regions that show a job's progress, each as its area's type and its own.
_PROGRESS_REGIONS = (("VIEW_3D", "UI"), ("PREFERENCES", "WINDOW"))
_LOG_LINES_SHOWN = 30
_LOG_WIDTH_PX = 900


class BackgroundJob:
    """A job in a child process, and what the sidebar shows of it.

    `on_result` gets the job's result and returns the message to show. The folder `scratch` is
    removed when the job ends. `own_labels` are as for `describe_error`.
    """

    def __init__(
        self,
        kind: str,
        child: "Child",
        *,
        on_result: Callable[[Any], str],
        scratch: Path | None,
        own_labels: Mapping[str, str] = {},
    ) -> None:
        self.kind = kind
        self.progress = Progress(done=0, total=1, stage="Starting")
        self.losses: list[float] = []
        self.notices: list[str] = []
        self.running = True
        self.failed = False
        self.message = ""
        self.log = ""
        self._child = child
        self._then = on_result
        self._scratch = scratch
        self._own_labels = own_labels
        self._stop_deadline: float | None = None
        self._stage_start_time = time.monotonic()
        self._stage_start = self.progress

    @property
    def is_stopping(self) -> bool:
        return self._stop_deadline is not None

    def time_left(self) -> str:
        """How long the current stage has to go at its pace so far, or "" before its first step."""
        steps_done = self.progress.done - self._stage_start.done
        if steps_done < 1:
            return ""
        seconds_per_step = (time.monotonic() - self._stage_start_time) / steps_done
        steps_left = self.progress.total - self.progress.done
        return f"{duration(seconds_per_step * steps_left)} left"

    def poll(self) -> None:
        """Take in the child's reports, and end the job if it has finished, failed or stopped."""
        try:
            for progress in self._child.poll():
                self._record(progress)
            self._update_pictures()
            self._end_if_over()
        except USER_ERRORS as error:
            self.failed = True
            self.end(describe_error(error, self._own_labels))

    def stop(self) -> None:
        """Ask the child to stop at its next report."""
        self._stop_deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        self._child.cancel()

    def end(self, message: str, *, timeout_seconds: float = 0.0) -> None:
        """End the child, by force after the timeout, and keep its log."""
        self.running = False
        self.message = message
        self.log = "\n".join([*self._child.log().splitlines(), *self.notices])
        self._child.close(timeout_seconds)
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _record(self, progress: Progress) -> None:
        if progress.stage != self._stage_start.stage:
            self._stage_start_time = time.monotonic()
            self._stage_start = progress
        self.progress = progress
        if progress.notice and progress.notice not in self.notices:
            self.notices.append(progress.notice)
        if progress.loss is not None:
            self.losses.append(progress.loss)

    def _update_pictures(self) -> None:
        if self.progress.picture:
            # Windows refuses a file while the job replaces it, and the next poll tries again.
            with suppress(PlantPoseError, OSError):
                pictures.show_file(self.kind, Path(self.progress.picture))
        if len(self.losses) > 1:
            pictures.show_curve(loss_picture(self.kind), self.losses)

    def _end_if_over(self) -> None:
        if self._stop_deadline is not None:
            if self._child.finished or time.monotonic() > self._stop_deadline:
                self.end("Stopped. Start again to resume.")
        elif self._child.finished:
            self.end(self._then(self._child.result))


# The latest job of each kind. One that has ended stays, for its message.
JOBS: dict[str, BackgroundJob] = {}
# Why the latest job of a kind could not start.
REFUSALS: dict[str, str] = {}


def is_running(kind: str) -> bool:
    return kind in JOBS and JOBS[kind].running


def require_idle(kind: str) -> None:
    if is_running(kind):
        raise PlantPoseError("That job is running already.")


@contextmanager
def new_scratch() -> Iterator[Path]:
    """A folder to give to `start` within the block. It is removed if the block fails."""
    folder = Path(tempfile.mkdtemp(prefix="plantpose-"))
    try:
        yield folder
    except BaseException:
        shutil.rmtree(folder)
        raise


def loss_picture(kind: str) -> str:
    """The name of a job's loss curve. The picture that the job reports is named `kind`."""
    return f"{kind} loss"


def start(
    kind: str,
    function: Callable[..., object],
    arguments: dict[str, Any],
    on_result: Callable[[Any], str] = str,
    scratch: Path | None = None,
    own_labels: Mapping[str, str] = {},
) -> None:
    """Run `function` with these keywords in a child process, as the job of this kind.

    `on_result` gets its result and returns the message to show. `scratch` is removed when it ends.
    `own_labels` are as for `describe_error`.
    """
    from ..pipeline.process.child import Child

    require_idle(kind)
    _forget(kind)
    JOBS[kind] = BackgroundJob(
        kind,
        Child(function, **arguments),
        on_result=on_result,
        scratch=scratch,
        own_labels=own_labels,
    )
    if not bpy.app.timers.is_registered(poll):
        bpy.app.timers.register(poll, persistent=True)
        atexit.register(_end_all)


def poll() -> float | None:
    """The timer's function. It returns the seconds until its next call, or None for no more."""
    for job in list(JOBS.values()):
        if job.running:
            job.poll()
    _redraw_progress()
    if any(job.running for job in JOBS.values()):
        return _POLL_SECONDS
    return None


def stop_all() -> None:
    """End every job, and remove the timer and the pictures."""
    _end_all()
    atexit.unregister(_end_all)
    if bpy.app.timers.is_registered(poll):
        bpy.app.timers.unregister(poll)
    JOBS.clear()
    REFUSALS.clear()
    pictures.close()


@bpy.app.handlers.persistent
def forget_ended(*_: object) -> None:
    """Drop the messages and pictures of jobs that are over, since they belong to another file."""
    for kind in [*JOBS, *REFUSALS]:
        if not is_running(kind):
            _forget(kind)


def _forget(kind: str) -> None:
    JOBS.pop(kind, None)
    REFUSALS.pop(kind, None)
    pictures.hide(kind, loss_picture(kind))


def _end_all() -> None:
    for job in JOBS.values():
        if job.running:
            job.end("Stopped.", timeout_seconds=_EXIT_TIMEOUT_SECONDS)


def _redraw_progress() -> None:
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas:
            for region in area.regions:
                if (area.type, region.type) in _PROGRESS_REGIONS:
                    region.tag_redraw()


class JobOperator(Operator):
    """An operator that starts the job of its `kind`.

    For a click, a refusal takes the place of that job's status, where a pop-up would cover it.
    """

    bl_options = set[str]()

    kind = ""

    def invoke(self, context: Context, event: Event) -> set[str]:
        try:
            with waiting(context):
                self.run(context)
        except USER_ERRORS as error:
            message = describe_error(error)
            self.report({"WARNING"}, message)
            if not is_running(self.kind):
                _forget(self.kind)
                REFUSALS[self.kind] = message
                _redraw_progress()
            return {"CANCELLED"}
        finally:
            show_sidebar(context, Task.RENDER)
        return {"FINISHED"}


class PLANTPOSE_OT_cancel_job(Operator):
    """Stop the job. What it has finished is kept, and starting it again resumes it"""

    bl_idname = "plantpose.cancel_job"
    bl_label = "Stop"
    bl_options = {"INTERNAL"}

    kind: StringProperty()

    def run(self, context: Context) -> None:
        if is_running(self.kind):
            JOBS[self.kind].stop()


class PLANTPOSE_OT_show_log(Operator):
    """Show the end of what the job printed, and copy it to the clipboard"""

    bl_idname = "plantpose.show_log"
    bl_label = "Show Log"
    bl_options = {"INTERNAL"}

    kind: StringProperty()

    def invoke(self, context: Context, event: Event) -> set[str]:
        self.execute(context)
        return context.window_manager.invoke_popup(self, width=_LOG_WIDTH_PX)

    def run(self, context: Context) -> str:
        context.window_manager.clipboard = JOBS[self.kind].log
        return "The log is on the clipboard"

    def draw(self, context: Context) -> None:
        column = self.layout.column(align=True)
        lines = JOBS[self.kind].log.splitlines()
        if not lines:
            column.label(text="The job printed nothing.")
        for line in lines[-_LOG_LINES_SHOWN:]:
            column.label(text=line)


CLASSES = [PLANTPOSE_OT_cancel_job, PLANTPOSE_OT_show_log]
HANDLERS = [("load_post", forget_ended)]
