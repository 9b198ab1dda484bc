"""Opening frames to annotate, going through them, and keeping them saved."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bpy
from bpy.props import BoolProperty, IntProperty, StringProperty
from bpy.types import Context, Depsgraph, Event, Scene

from ..core.custom_properties import ANNOTATIONS
from ..core.errors import PlantPoseError
from . import jobs
from .base import (
    FileOperator,
    Operator,
    absolute_path,
    active_fruit,
    centre_free_view,
    select,
    show_scene,
)
from .tasks import Task

if TYPE_CHECKING:
    from ..pipeline.sessions.annotation import AnnotationSession

# The kinds of background job.
UNPACKING = "frames"
LABELLING = "labels"
EXPORTING = "annotations"

_SAVE_DELAY_SECONDS = 0.4
# While one of these runs, the objects are in the middle of a move that may still be cancelled.
_DRAG_OPERATORS = ("TRANSFORM_OT", "OBJECT_OT_duplicate")


def session_of(scene: Scene) -> "AnnotationSession":
    """The session of an annotation scene."""
    from ..pipeline.sessions.annotation import AnnotationSession

    return AnnotationSession(scene)


def annotation_sessions() -> list["AnnotationSession"]:
    """The sessions of all annotation scenes whose folders can be read."""
    readable = []
    for scene in bpy.data.scenes:
        if ANNOTATIONS in scene:
            with contextlib.suppress(PlantPoseError):
                readable.append(session_of(scene))
    return readable


def update_photo(context: Context) -> None:
    """Show the photo again, after the depth cloud has been switched on or off."""
    if ANNOTATIONS in context.scene:
        session_of(context.scene).show_photo()


def choose_fruit(context: Context, number: int) -> None:
    """Make a fruit the one that the buttons act on, and select it if it is in this frame."""
    context.scene.plantpose.annotate.number = number
    obj = session_of(context.scene).objects().get(number)
    if obj is not None:
        select(context, obj)
        centre_free_view(context, obj.matrix_world.translation, max(obj.dimensions))


def push_undo(message: str) -> None:
    """Make an undo step of what a timer has changed."""
    for window in bpy.context.window_manager.windows[:1]:
        with bpy.context.temp_override(window=window):
            bpy.ops.ed.undo_push(message=message)


def is_dragging() -> bool:
    windows = bpy.context.window_manager.windows
    running = [operator for window in windows for operator in window.modal_operators]
    return any(operator.bl_idname.startswith(_DRAG_OPERATORS) for operator in running)


@bpy.app.handlers.persistent
def save_soon(scene: Scene, depsgraph: Depsgraph) -> None:
    """Follow a lattice that is being edited, and save once the objects have stopped moving."""
    if ANNOTATIONS not in scene:
        return
    if depsgraph.id_type_updated("LATTICE"):
        with contextlib.suppress(PlantPoseError):
            session_of(scene).follow_lattices()
    stop_saving()
    bpy.app.timers.register(_save_when_still, first_interval=_SAVE_DELAY_SECONDS)


def stop_saving() -> None:
    """Cancel the save that `save_soon` has scheduled."""
    if bpy.app.timers.is_registered(_save_when_still):
        bpy.app.timers.unregister(_save_when_still)


@bpy.app.handlers.persistent
def save_all(*_: object) -> None:
    """Save every annotation scene."""
    for session in annotation_sessions():
        session.save()


@bpy.app.handlers.persistent
def follow_timeline(scene: Scene, *_: object) -> None:
    """Show the frame that the timeline has gone to, if its photo can be read."""
    if ANNOTATIONS in scene:
        with contextlib.suppress(PlantPoseError):
            session_of(scene).follow_timeline()


@bpy.app.handlers.persistent
def after_load(*_: object) -> None:
    """Show the labels from the folder, which may be newer than the .blend file."""
    if not any(ANNOTATIONS in scene for scene in bpy.data.scenes):
        return
    from ..pipeline.sessions.annotation_history import forget_histories

    forget_histories()
    for session in annotation_sessions():
        _follow_move(session)
        with contextlib.suppress(PlantPoseError):
            session.open()


@bpy.app.handlers.persistent
def after_undo(*_: object) -> None:
    """Save what undo has brought back, and show the photos, whose pixels no undo step keeps."""
    from_newest = sorted(annotation_sessions(), key=lambda each: each.revision, reverse=True)
    followed: set[Path] = set()
    for session in from_newest:
        # Of several scenes that show one folder, the one that was edited last decides.
        if session.annotations.folder in followed:
            session.restore()
        else:
            session.follow_undo()
        followed.add(session.annotations.folder)
        with contextlib.suppress(PlantPoseError):
            session.show_photo()
            session.follow_timeline()


def _save_when_still() -> float | None:
    if is_dragging():
        return _SAVE_DELAY_SECONDS
    save_all()
    return None


def _follow_move(session: "AnnotationSession") -> None:
    """Point the fields that name the annotations' former place to their present one."""
    former = session.scene[ANNOTATIONS]
    for scene in bpy.data.scenes:
        if scene.plantpose.annotate.folder.rstrip("/\\") == former:
            scene.plantpose.annotate.folder = str(session.annotations.folder)


def _optional_path(text: str, what: str) -> Path | None:
    return absolute_path(text, what) if text.strip() else None


def _show_annotations(context: Context, folder: Path) -> None:
    """Go to the scene of a folder's annotations. A new one takes over this scene's choices."""
    from ..pipeline.sessions import annotation

    scene = annotation.find_scene(folder)
    former = context.scene.plantpose
    if scene is None:
        scene = annotation.new_scene(folder)
        settings = scene.plantpose
        settings.annotate.folder = str(folder)
        settings.annotate.kind = former.annotate.kind
        settings.align.category = former.align.category
        settings.photo_model = former.photo_model
        settings.photo_detector = former.photo_detector
    if fruit := active_fruit(context):
        scene.plantpose.annotate.own_fruit = fruit
    show_scene(context, scene)
    if not jobs.is_running(LABELLING):
        annotation.take_in_proposal(folder)
    session_of(scene).open()


class AnnotationOperator(Operator):
    """An operator that works in an annotation scene."""

    bl_options = {"UNDO"}

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Open some frames under Annotate first, and be in Object Mode")
        return ANNOTATIONS in context.scene and context.mode == "OBJECT"


class PLANTPOSE_OT_open_frames(FileOperator):
    """Start annotating photos or a video, or go on with the annotations in the folder"""

    bl_idname = "plantpose.open_frames"
    bl_label = "Open Frames"
    bl_options = {"UNDO"}
    task = Task.ANNOTATE

    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})

    def invoke(self, context: Context, event: Event) -> set[str]:
        settings = context.scene.plantpose.annotate
        is_annotating = any(each.scene == context.scene for each in annotation_sessions())
        if not is_annotating and (settings.frames.strip() or settings.folder.strip()):
            return self.execute(context)
        return super().invoke(context, event)

    def run(self, context: Context) -> None:
        from ..formats.ground_truth.annotations import is_started
        from ..pipeline.annotate import start

        settings = context.scene.plantpose.annotate
        folder = _optional_path(settings.folder, "a folder for the annotations")
        if self.filepath:
            settings.frames = self.filepath
        if self.filepath or folder is None:
            folder = start.default_folder(absolute_path(settings.frames, "the frames"))
        if is_started(folder):
            _show_annotations(context, folder)
            return

        frames = absolute_path(settings.frames, "the frames")
        options: dict[str, Any] = {
            "camera": _optional_path(settings.camera, "the camera"),
            "focal_mm": settings.focal_mm or None,
            "views": _optional_path(settings.views, "the camera poses"),
        }
        if start.is_video(frames):
            self._unpack(folder, {"folder": folder, "video": frames, **options})
        else:
            depth_scale = settings.depth_scale or None
            start.start_annotations(folder, frames=frames, depth_scale=depth_scale, **options)
            _show_annotations(context, folder)

    def _unpack(self, folder: Path, arguments: dict[str, object]) -> None:
        from ..pipeline.annotate.start import start_from_video

        def show(message: str) -> str:
            _show_annotations(bpy.context, folder)
            push_undo("Open Frames")
            return message

        jobs.start(UNPACKING, start_from_video, arguments, on_result=show)


class PLANTPOSE_OT_step_frame(AnnotationOperator):
    """Go to another frame (Page Up and Page Down). A new one takes over these poses, as drafts"""

    bl_idname = "plantpose.step_frame"
    bl_label = "Step"
    step: IntProperty(default=1, options={"HIDDEN", "SKIP_SAVE"})

    def run(self, context: Context) -> None:
        session_of(context.scene).step(self.step)


class PLANTPOSE_OT_show_doubt(AnnotationOperator):
    """Go to a doubtful label (D goes through them, worst first)"""

    bl_idname = "plantpose.show_doubt"
    bl_label = "Next Doubtful"
    frame: IntProperty(description="0 for the next worst", min=0, options={"HIDDEN", "SKIP_SAVE"})
    fruit: IntProperty(min=0, options={"HIDDEN", "SKIP_SAVE"})

    def run(self, context: Context) -> None:
        session = session_of(context.scene)
        if self.frame:
            session.go_to(self.frame - 1)
            choose_fruit(context, self.fruit)
        else:
            choose_fruit(context, session.go_to_next_doubt())


class PLANTPOSE_OT_mark_done(AnnotationOperator):
    """Mark the frame as checked and go to the next, or reopen it (Enter)"""

    bl_idname = "plantpose.mark_done"
    bl_label = "Done"

    def run(self, context: Context) -> None:
        session_of(context.scene).toggle_done()


class PLANTPOSE_OT_accept_rest(AnnotationOperator):
    """Mark the labelled frames as done without checking them. Their labels stay the model's"""

    bl_idname = "plantpose.accept_rest"
    bl_label = "Accept the Rest"
    with_doubtful: BoolProperty(name="With the Doubtful", options={"HIDDEN", "SKIP_SAVE"})

    def run(self, context: Context) -> str:
        with session_of(context.scene).editing() as annotations:
            count = annotations.accept_rest(with_doubtful=self.with_doubtful)
        return f"Accepted {count:,} frames"


class PLANTPOSE_OT_export_annotations(AnnotationOperator):
    """Write the frames that are done into the annotations' folder, as a BOP test set and as COCO"""

    bl_idname = "plantpose.export_annotations"
    bl_label = "Export"
    bl_options = set[str]()

    def run(self, context: Context) -> None:
        from ..pipeline.annotate.export import export_annotations

        session = session_of(context.scene)
        session.save()
        jobs.start(EXPORTING, export_annotations, {"folder": session.annotations.folder})


CLASSES = [
    PLANTPOSE_OT_open_frames,
    PLANTPOSE_OT_step_frame,
    PLANTPOSE_OT_show_doubt,
    PLANTPOSE_OT_mark_done,
    PLANTPOSE_OT_accept_rest,
    PLANTPOSE_OT_export_annotations,
]
HANDLERS = [
    ("depsgraph_update_post", save_soon),
    ("frame_change_pre", follow_timeline),
    ("save_pre", save_all),
    ("load_pre", save_all),
    ("load_post", after_load),
    ("undo_post", after_undo),
    ("redo_post", after_undo),
]
