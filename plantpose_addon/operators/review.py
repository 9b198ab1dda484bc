"""Evaluating predictions, and walking through the results, the worst first."""

import contextlib
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bpy
from bpy.props import IntProperty, StringProperty
from bpy.types import Context, Event, Scene

from ..core.custom_properties import REVIEW
from ..core.errors import PlantPoseError
from . import annotate, jobs, pictures
from .base import (
    FileOperator,
    Operator,
    SaveOperator,
    absolute_path,
    centre_free_view,
    chosen_model,
    show_scene,
)

if TYPE_CHECKING:
    from ..formats.results.review import Review
    from ..formats.results.scores import ResultRow
    from ..pipeline.sessions.overlays import Layers

# The name of the panel's picture of what the network predicts for each pixel.
MAPS = "maps"


def review_of(scene: Scene) -> "Review":
    """The evaluation that a review scene shows."""
    from ..pipeline.sessions.review import review_in
    from ..pipeline.sessions.scene_folders import folder_of

    return review_in(folder_of(scene, REVIEW))


def listed(scene: Scene) -> "list[ResultRow]":
    """The rows of a review scene's list, filtered and sorted as its fields say."""
    from ..pipeline.sessions.review import listed_rows

    settings = scene.plantpose.review
    return listed_rows(
        review_of(scene), order=settings.order, outcome=settings.outcome, limit=settings.limit
    )


def show(context: Context, scene: Scene | None = None) -> None:
    """Show the list's current row, in `scene` or else in the context's scene."""
    from ..pipeline.sessions.review import show_row

    if scene is None:
        scene = context.scene
    if REVIEW not in scene:
        return
    settings = scene.plantpose.review
    rows = listed(scene)
    settings.position = max(0, min(settings.position, len(rows) - 1))
    row = rows[settings.position] if rows else None

    focus = show_row(scene, review_of(scene), row, _layers(settings))
    pictures.hide(MAPS)
    if focus is None:
        return
    centre_free_view(context, focus.world_position, focus.length)
    if settings.maps:
        maps = focus.network_maps(chosen_model(scene.plantpose.photo_model))
        if maps is not None:
            pictures.show(MAPS, maps, stamp=None)


def restart(context: Context) -> None:
    """Go to the top of the list, as is needed when its order or its filter changes."""
    context.scene.plantpose.review.position = 0
    show(context)


@bpy.app.handlers.persistent
def after_load(*_: Any) -> None:
    """Show each review's photo again, since neither files nor undo steps keep its pixels."""
    for scene in bpy.data.scenes:
        if REVIEW in scene and scene.camera:
            from ..pipeline.sessions.review import restore_photo

            # The panel says what is wrong with an evaluation.
            with contextlib.suppress(PlantPoseError):
                cloud = scene.plantpose.review.cloud
                restore_photo(scene, review_of(scene), with_depth_cloud=cloud)


def _layers(settings: Any) -> "Layers":
    from ..pipeline.sessions.overlays import Layers

    return Layers(
        axes=settings.axes,
        lattice=settings.cage,
        base_mesh=settings.base,
        depth_cloud=settings.cloud,
        heat_map=settings.heat,
        unrefined=settings.before,
        grasps=settings.grasps,
        at_true_pose=settings.snapped,
        heat_map_limit_mm=settings.heat_mm,
    )


def _open_review(context: Context, folder: Path) -> str:
    """Switch to a new scene with the evaluation, which keeps the fields that reviewing uses."""
    from ..pipeline.sessions.review import new_review_scene

    scene = new_review_scene(folder)
    previous = context.scene.plantpose
    scene.plantpose.photo_model = previous.photo_model
    scene.plantpose.annotate.folder = previous.annotate.folder
    scene.plantpose.review.predictions = previous.review.predictions
    scene.plantpose.review.truth = previous.review.truth
    scene.plantpose.review.out = previous.review.out
    scene.plantpose.review.refine = previous.review.refine
    show_scene(context, scene)
    show(context, scene)
    return f"{len(review_of(scene).frame_names):,} frames."


class PLANTPOSE_OT_evaluate(Operator):
    """Score the predictions against the truth, and show them in a new scene, the worst first"""

    bl_idname = "plantpose.evaluate"
    bl_label = "Evaluate"
    bl_options = set[str]()

    def run(self, context: Context) -> None:
        from ..pipeline.evaluate import evaluate

        settings = context.scene.plantpose.review
        paths = [path for path in settings.predictions.split(";") if path.strip()]
        if not paths:
            raise PlantPoseError("Choose the predictions first.")
        predictions = [absolute_path(path, "the predictions") for path in paths]
        truth = absolute_path(settings.truth, "the truth") if settings.truth else None
        if settings.out:
            out = absolute_path(settings.out, "the report")
        else:
            # Blender removes its temporary folder when it quits.
            out = Path(tempfile.mkdtemp(dir=bpy.app.tempdir))

        arguments = {
            "predictions": predictions,
            "truth": truth,
            "out": out,
            "refine": settings.refine,
        }
        jobs.start(
            "evaluate", evaluate, arguments, on_result=lambda _: _open_review(bpy.context, out)
        )


class PLANTPOSE_OT_open_review(FileOperator):
    """Show an evaluation that has been run already: choose any file in its folder"""

    bl_idname = "plantpose.open_review"
    bl_label = "Open Evaluation"
    bl_options = {"UNDO"}

    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})

    def run(self, context: Context) -> str:
        path = absolute_path(self.filepath, "an evaluation")
        return _open_review(context, path if path.is_dir() else path.parent)


class _ReviewOperator(Operator):
    bl_options = set[str]()

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Evaluate some predictions first")
        return REVIEW in context.scene and context.mode == "OBJECT"


class PLANTPOSE_OT_step_review(_ReviewOperator):
    """Show this line of the list. Page Down goes to the next worst, and Page Up back"""

    bl_idname = "plantpose.step_review"
    bl_label = "Show"

    step: IntProperty(default=1, options={"HIDDEN", "SKIP_SAVE"})

    def run(self, context: Context) -> None:
        context.scene.plantpose.review.position += self.step
        show(context)


class PLANTPOSE_OT_export_figure(_ReviewOperator, SaveOperator):
    """Save the photo with its overlays, beside the fruit as the free view sees it"""

    bl_idname = "plantpose.export_figure"
    bl_label = "Export Figure"
    suffix = ".png"

    def run(self, context: Context) -> str:
        from ..pipeline.sessions.review import export_figure

        path = self.path()
        view = getattr(context.space_data, "region_3d", None)
        export_figure(context.scene, review_of(context.scene), path, view)
        return f"Saved {path}"


class PLANTPOSE_OT_send_to_annotations(_ReviewOperator):
    """Annotate this frame with the selected prediction, where you have moved it to"""

    bl_idname = "plantpose.send_to_annotations"
    bl_label = "Send to Annotations"

    scan: IntProperty(
        name="Scan", description="The scan to place there. 0 adds the predicted shape", min=0
    )

    def invoke(self, context: Context, event: Event) -> set[str]:
        return context.window_manager.invoke_props_dialog(self)

    def run(self, context: Context) -> str:
        from ..pipeline.sessions.review import send_to_annotations

        scene = context.scene
        folder = absolute_path(
            scene.plantpose.annotate.folder, "the annotations' folder, under Annotate,"
        )
        frame_index = send_to_annotations(
            scene, review_of(scene), context.object, folder=folder, scan_number=self.scan
        )
        for session in annotate.annotation_sessions():
            session.restore()
        return f"Annotated frame {frame_index + 1}"


class PLANTPOSE_OT_load_trial(FileOperator):
    """Play a picking trial back in a new scene: choose a file in its run's trials folder"""

    bl_idname = "plantpose.load_trial"
    bl_label = "Load Picking Trial"
    bl_options = {"UNDO"}

    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    filter_glob: StringProperty(default="*.npz", options={"HIDDEN"})

    def run(self, context: Context) -> None:
        from ..formats.results.trials import load_playback
        from ..scene.viewport.playback import new_playback

        path = absolute_path(self.filepath, "a trial")
        show_scene(context, new_playback(f"Pick {path.stem}", load_playback(path)))


CLASSES = [
    PLANTPOSE_OT_evaluate,
    PLANTPOSE_OT_open_review,
    PLANTPOSE_OT_step_review,
    PLANTPOSE_OT_export_figure,
    PLANTPOSE_OT_send_to_annotations,
    PLANTPOSE_OT_load_trial,
]
