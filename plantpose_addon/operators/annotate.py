"""Placing scans in real frames."""

import contextlib
from pathlib import Path
from typing import Any

import bpy
from bpy.props import IntProperty

from ..core.custom_properties import ANNOTATIONS, FRAME, SCAN
from ..core.errors import PlantPoseError
from . import jobs
from .base import FileOperator, Operator, absolute, chosen_model, orbit, select, show_scene
from .pairs import MARKS, PairOperator

_SAVE_SECONDS = 0.4


def session_of(scene: Any) -> Any:
    from ..pipeline.sessions.annotation import AnnotationSession

    return AnnotationSession(scene)


def sessions() -> list[Any]:
    """Of the annotation scenes whose folders can be read."""
    found = []
    for scene in (scene for scene in bpy.data.scenes if ANNOTATIONS in scene):
        with contextlib.suppress(PlantPoseError):
            found.append(session_of(scene))
    return found


def reshow(context: Any) -> None:
    if ANNOTATIONS in context.scene:
        session_of(context.scene).show(context.scene.plantpose.annotate.cloud)


@bpy.app.handlers.persistent
def save_soon(scene: Any, depsgraph: Any) -> None:
    """Once the scans have stopped moving."""
    if ANNOTATIONS in scene:
        stop_saving()
        bpy.app.timers.register(_save, first_interval=_SAVE_SECONDS)


def stop_saving() -> None:
    if bpy.app.timers.is_registered(_save):
        bpy.app.timers.unregister(_save)


def _save() -> None:
    for desk in sessions():
        desk.save()


@bpy.app.handlers.persistent
def after_load(*_: Any) -> None:
    """The folder is the truth: it may be newer than the .blend file."""
    for desk in sessions():
        desk.restore()
    after_undo()


@bpy.app.handlers.persistent
def after_undo(*_: Any) -> None:
    """Neither files nor undo steps keep the photo's pixels."""
    for desk in sessions():
        with contextlib.suppress(PlantPoseError):
            desk.show(desk.scene.plantpose.annotate.cloud)


class _DeskOperator(Operator):
    bl_options = {"UNDO"}

    @classmethod
    def poll(cls, context: Any) -> bool:
        cls.poll_message_set("Open some frames under Annotate first")
        return ANNOTATIONS in context.scene and context.mode == "OBJECT"

    def number(self, context: Any) -> int:
        """The selected scan's, or else the one that the list shows as chosen."""
        settings, obj = context.scene.plantpose.annotate, context.object
        if obj and SCAN in obj and obj.select_get():
            settings.number = obj[SCAN]
        if settings.number > len(session_of(context.scene).annotations.scans):
            raise PlantPoseError("Add a scan first.")
        return int(settings.number)


def _present(context: Any, desk: Any, obj: Any) -> None:
    select(context, obj)
    orbit(context, obj.matrix_world.translation, max(obj.dimensions))
    desk.save()


class PLANTPOSE_OT_open_frames(Operator):
    """Start annotating the frames, or go on with the annotations in the folder"""

    bl_idname, bl_label, bl_options = "plantpose.open_frames", "Open Frames", {"UNDO"}

    def run(self, context: Any) -> None:
        from ..formats.ground_truth.annotations import MARKER, Annotations
        from ..formats.imaging.frame_files import open_frames
        from ..pipeline.sessions.annotation import annotations_in

        settings = context.scene.plantpose.annotate
        folder = absolute(settings.folder, "a folder for the annotations")
        if not (folder / MARKER).exists():
            camera = absolute(settings.camera, "the camera") if settings.camera else None
            shots = open_frames(
                absolute(settings.frames, "the frames"), camera, settings.depth_scale or None
            )
            Annotations.create(folder, shots)
        done = [frame.done for frame in annotations_in(folder).frames]
        scene = next((s for s in bpy.data.scenes if s.get(ANNOTATIONS) == str(folder)), None)
        if scene is None:
            scene = bpy.data.scenes.new(f"Annotate {folder.name}")
            scene[ANNOTATIONS], scene[FRAME] = str(folder), 0 if all(done) else done.index(False)
            scene.plantpose.annotate.folder = str(folder)
            scene.plantpose.align.category = context.scene.plantpose.align.category
        desk = session_of(scene)
        desk.restore()
        show_scene(context, scene)
        desk.show(scene.plantpose.annotate.cloud)


class PLANTPOSE_OT_add_scan_file(_DeskOperator, FileOperator):
    """Add a scan to the annotations: a file, which is aligned first, or a saved alignment.json"""

    bl_idname, bl_label = "plantpose.annotate_scan", "Add Scan"
    filepath: bpy.props.StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})

    def run(self, context: Any) -> str:
        from ..pipeline.align import aligned_scan
        from .align import category_of, size_fields

        path, desk = absolute(self.filepath, "a scan"), session_of(context.scene)
        size = size_fields(context.scene.plantpose.align)
        name, mesh, alignment = aligned_scan(path, category_of(context), *size)
        context.scene.plantpose.annotate.number = number = desk.annotations.add_scan(
            name, mesh, alignment
        )
        _present(context, desk, desk.place_in_view(number))
        return str(alignment.summary())


class PLANTPOSE_OT_toggle_scan(_DeskOperator):
    """Put this scan into the frame, or take it out"""

    bl_idname, bl_label = "plantpose.toggle_scan", "In This Frame"
    scan: IntProperty(min=1, options={"HIDDEN"})

    def run(self, context: Any) -> None:
        desk = session_of(context.scene)
        context.scene.plantpose.annotate.number = self.scan
        if obj := desk.objects().get(self.scan):
            obj.hide_viewport = True
            desk.save()
        else:
            _present(context, desk, desk.place_in_view(self.scan))


class PLANTPOSE_OT_place_by_prediction(_DeskOperator):
    """Put the scan where the model finds its fruit"""

    bl_idname, bl_label = "plantpose.place_by_prediction", "Predict"

    def run(self, context: Any) -> None:
        desk, settings = session_of(context.scene), context.scene.plantpose
        model, detector = chosen_model(settings.photo_model), settings.photo_detector
        detector = absolute(detector, "the detector") if detector else None
        _present(context, desk, desk.place_by_prediction(self.number(context), model, detector))


class PLANTPOSE_OT_place_by_pairs(_DeskOperator, PairOperator):
    """Click four or more points on the scan, and where each lies in the photo"""

    bl_idname, bl_label = "plantpose.place_by_pairs", "Pick Pairs"
    prompts = ("click the scan", "click the same place in the photo")

    def begin(self, context: Any) -> None:
        desk, self._number = session_of(context.scene), self.number(context)
        self._scan = desk.objects().get(self._number) or desk.place_in_view(self._number)

    def pick(self, context: Any, second: bool, origin: Any, direction: Any) -> Any:
        from ..scene.viewport.scans import hit

        if not second:
            return hit(self._scan, origin, direction)
        if context.area.spaces.active.region_3d.view_perspective == "CAMERA":
            return origin + 0.3 * direction
        self.report({"WARNING"}, "Look through the camera (Numpad 0) to click the photo")
        return None

    def run(self, context: Any) -> str:
        import numpy as np

        from ..core.geometry.pnp import pose_from_pairs
        from ..core.geometry.transforms import invert, transform
        from ..scene.viewport.viewer import T_WORLD_CAMERA, pose_of

        desk = session_of(context.scene)
        pairs = transform(
            invert(T_WORLD_CAMERA), np.reshape(MARKS[: len(MARKS) // 2 * 2], (-1, 2, 3))
        )
        points = transform(invert(pose_of(self._scan)), pairs[:, 0])
        T, miss = pose_from_pairs(points, pairs[:, 1, :2] / pairs[:, 1, 2:])
        _present(context, desk, desk.place(self._number, T))
        return f"The pairs agree to {miss * desk.frame.camera.fx:.1f} px"


class PLANTPOSE_OT_snap_to_depth(_DeskOperator):
    """Settle the scan onto the depth, from up to about 25° and 40 mm away"""

    bl_idname, bl_label = "plantpose.snap_to_depth", "Snap to Depth"

    def run(self, context: Any) -> str:
        desk = session_of(context.scene)
        agreement = desk.snap(self.number(context))
        desk.save()
        return f"{agreement:.0%} of the scan's pixels agree with the depth"


class PLANTPOSE_OT_step_frame(_DeskOperator):
    """Go to another frame (Page Up and Page Down). A new one takes over these poses"""

    bl_idname, bl_label = "plantpose.step_frame", "Step"
    step: IntProperty(default=1, options={"HIDDEN", "SKIP_SAVE"})

    def run(self, context: Any) -> None:
        desk = session_of(context.scene)
        desk.go_to(desk.index + self.step, context.scene.plantpose.annotate.cloud)


class PLANTPOSE_OT_mark_done(_DeskOperator):
    """Mark the frame as done and go to the next, or reopen it. Only done frames are exported"""

    bl_idname, bl_label = "plantpose.mark_done", "Done"

    def run(self, context: Any) -> None:
        desk = session_of(context.scene)
        desk.save(done=not desk.frame.done)
        if desk.frame.done:
            desk.go_to(desk.index + 1, context.scene.plantpose.annotate.cloud)


class PLANTPOSE_OT_export_annotations(_DeskOperator):
    """Write the frames that are done into the annotations' folder, as a BOP test set"""

    bl_idname, bl_label, bl_options = "plantpose.export_annotations", "Export BOP", set[str]()

    def run(self, context: Any) -> None:
        from ..pipeline.sessions.annotation import export

        session_of(context.scene).save()
        jobs.start(
            "annotations",
            export,
            {"folder": Path(context.scene[ANNOTATIONS])},
        )


CLASSES = [
    PLANTPOSE_OT_open_frames,
    PLANTPOSE_OT_add_scan_file,
    PLANTPOSE_OT_toggle_scan,
    PLANTPOSE_OT_place_by_prediction,
    PLANTPOSE_OT_place_by_pairs,
    PLANTPOSE_OT_snap_to_depth,
    PLANTPOSE_OT_step_frame,
    PLANTPOSE_OT_mark_done,
    PLANTPOSE_OT_export_annotations,
]
