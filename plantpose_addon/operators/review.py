"""Walking through an evaluation, worst first."""

import contextlib
import tempfile
from dataclasses import fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import bpy
from bpy.props import IntProperty, StringProperty

from ..core.custom_properties import FRAME, ITEM, REVIEW
from ..core.errors import PlantPoseError
from . import jobs, pictures
from .annotate import sessions
from .base import FileOperator, Operator, SaveOperator, absolute, chosen_model, orbit, show_scene

MAPS = "maps"


def review_of(scene: Any) -> Any:
    folder = absolute(scene[REVIEW], "the evaluation")
    path = folder / "review.json"
    return _read(folder, path.stat().st_mtime_ns if path.exists() else 0)


@lru_cache(maxsize=1)
def _read(folder: Path, stamp: int) -> Any:
    from ..formats.results.review import Review

    return Review(folder)


def listed(scene: Any) -> list[Any]:
    settings = scene.plantpose.review
    return _listed(review_of(scene), settings.order, settings.outcome, settings.limit)


@lru_cache(maxsize=1)
def _listed(review: Any, order: str, outcome: str, limit: float) -> list[Any]:
    from ..pipeline.evaluate.figures import worst_first

    rows = [row for row in review.rows if outcome in ("all", row.outcome)]
    if limit and order != "frame":
        rows = [
            r
            for r in rows
            if order not in r.errors or (r.errors[order] < limit) == (order == "iou")
        ]
    return rows if order == "frame" else worst_first(rows, order)


def show(context: Any, scene: Any = None) -> None:
    """The frame of the list's current row."""
    import numpy as np

    from ..pipeline.sessions import review as viewing
    from ..scene.viewport.viewer import T_WORLD_CAMERA

    scene = scene or context.scene
    if REVIEW not in scene:
        return
    settings, review, rows = scene.plantpose.review, review_of(scene), listed(scene)
    settings.position = max(0, min(settings.position, len(rows) - 1))
    row = rows[settings.position] if rows else None
    layers = viewing.Layers(
        **{field.name: getattr(settings, field.name) for field in fields(viewing.Layers)}
    )
    photo, items = viewing.show_frame(
        scene, review, row.frame if row else scene.get(FRAME, 0), layers
    )
    own = [
        item for item in items if row and item.method == row.method and item.errors == row.errors
    ]
    pictures.forget(MAPS)
    for item in (own or items)[:1]:
        mesh = review.mesh(item.shape)
        orbit(context, (T_WORLD_CAMERA @ item.T)[:3, 3], mesh.extent.max() if mesh else 0.2)
        if mesh and settings.maps:
            model = chosen_model(scene.plantpose.photo_model) or viewing.shipped_for(item.label)
            pictures.show(
                MAPS, viewing.network_maps(model, photo, mesh.moved(np.array(item.T))), None
            )


def restart(context: Any) -> None:
    context.scene.plantpose.review.position = 0
    show(context)


@bpy.app.handlers.persistent
def after_load(*_: Any) -> None:
    """Neither files nor undo steps keep the photo's pixels."""
    for scene in (scene for scene in bpy.data.scenes if REVIEW in scene and scene.camera):
        with contextlib.suppress(PlantPoseError):
            from ..scene.viewport.viewer import show_photo

            photo = (
                review_of(scene).frame(scene.get(FRAME, 0))[0].open(scene.plantpose.review.cloud)
            )
            show_photo(scene, photo.pixels, photo.camera, photo.depth)


def open_review(context: Any, folder: Path) -> str:
    home = context.scene
    _read(folder, (folder / "review.json").stat().st_mtime_ns)
    scene = bpy.data.scenes.new("PLANTPose Review")
    scene[REVIEW], scene.plantpose.photo_model = str(folder), home.plantpose.photo_model
    for name in ("predictions", "truth", "out", "refine"):
        setattr(scene.plantpose.review, name, getattr(home.plantpose.review, name))
    scene.plantpose.annotate.folder = home.plantpose.annotate.folder
    show_scene(context, scene)
    show(context, scene)
    return f"{len(review_of(scene).names):,} frames."


class PLANTPOSE_OT_evaluate(Operator):
    """Score the predictions against the truth, and show them in a new scene, the worst first"""

    bl_idname, bl_label, bl_options = "plantpose.evaluate", "Evaluate", set[str]()

    def run(self, context: Any) -> None:
        from ..pipeline.evaluate import evaluate

        settings = context.scene.plantpose.review
        paths = [path for path in settings.predictions.split(";") if path.strip()] or [""]
        arguments = {
            "predictions": [absolute(path, "the predictions") for path in paths],
            "truth": absolute(settings.truth, "the truth") if settings.truth else None,
            "refine": settings.refine,
        }
        # Blender removes its temporary folder when it quits.
        out = absolute(settings.out or tempfile.mkdtemp(dir=bpy.app.tempdir), "the report")
        jobs.start(
            "evaluate",
            evaluate,
            arguments | {"out": out},
            lambda _: open_review(bpy.context, out),
        )


class PLANTPOSE_OT_open_review(FileOperator):
    """Show an evaluation that has been run already: choose any file in its folder"""

    bl_idname, bl_label, bl_options = "plantpose.open_review", "Open Evaluation", {"UNDO"}
    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})

    def run(self, context: Any) -> str:
        path = absolute(self.filepath, "an evaluation")
        return open_review(context, path if path.is_dir() else path.parent)


class _ReviewOperator(Operator):
    bl_options = set[str]()

    @classmethod
    def poll(cls, context: Any) -> bool:
        cls.poll_message_set("Evaluate some predictions first")
        return REVIEW in context.scene and context.mode == "OBJECT"


class PLANTPOSE_OT_step_review(_ReviewOperator):
    """Show this line of the list. Page Down goes to the next worst, and Page Up back"""

    bl_idname, bl_label = "plantpose.step_review", "Show"
    step: IntProperty(default=1, options={"HIDDEN", "SKIP_SAVE"})

    def run(self, context: Any) -> None:
        context.scene.plantpose.review.position += self.step
        show(context)


class PLANTPOSE_OT_export_figure(_ReviewOperator, SaveOperator):
    """Save the photo with its overlays, beside the fruit as the free view sees it"""

    bl_idname, bl_label = "plantpose.export_figure", "Export Figure"
    suffix = ".png"

    def run(self, context: Any) -> str:
        from ..pipeline.evaluate.figures import save_figure
        from ..scene.viewport.viewer import view_rotation

        path = self.path()
        view = getattr(context.space_data, "region_3d", None)
        save_figure(review_of(context.scene), context.scene[FRAME], path, view_rotation(view))
        return f"Saved {path}"


class PLANTPOSE_OT_send_to_annotations(_ReviewOperator):
    """Annotate this frame with the selected prediction, where you have moved it to"""

    bl_idname, bl_label = "plantpose.send_to_annotations", "Send to Annotations"
    scan: IntProperty(
        name="Scan", description="The scan to place there. 0 adds the predicted shape", min=0
    )

    def invoke(self, context: Any, event: Any) -> set[str]:
        return context.window_manager.invoke_props_dialog(self)

    def run(self, context: Any) -> str:
        from ..pipeline.sessions import annotation
        from ..pipeline.sessions import review as viewing
        from ..scene.viewport.viewer import pose_of

        review, obj = review_of(context.scene), context.object
        shot, items = review.frame(context.scene[FRAME])
        item = items[obj[ITEM]] if obj and obj.get(ITEM, -1) >= 0 else None
        if not (estimate := item and item.method >= 0 and viewing.estimate_of(review, item)):
            raise PlantPoseError("Select a predicted fruit first.")
        folder = absolute(
            context.scene.plantpose.annotate.folder, "the annotations' folder, under Annotate,"
        )
        index = annotation.send(
            replace(estimate, T_camera_fruit=pose_of(obj)), shot.photo, folder, self.scan
        )
        for desk in sessions():
            desk.restore()
        return f"Annotated frame {index + 1}"


class PLANTPOSE_OT_load_trial(FileOperator):
    """Play a picking trial back in a new scene: choose a file in its run's trials folder"""

    bl_idname, bl_label, bl_options = "plantpose.load_trial", "Load Picking Trial", {"UNDO"}
    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    filter_glob: StringProperty(default="*.npz", options={"HIDDEN"})

    def run(self, context: Any) -> None:
        from ..formats.results.trials import load_playback
        from ..scene.viewport.playback import new_playback

        path = absolute(self.filepath, "a trial")
        show_scene(context, new_playback(f"Pick {path.stem}", load_playback(path)))


CLASSES = [
    PLANTPOSE_OT_evaluate,
    PLANTPOSE_OT_open_review,
    PLANTPOSE_OT_step_review,
    PLANTPOSE_OT_export_figure,
    PLANTPOSE_OT_send_to_annotations,
    PLANTPOSE_OT_load_trial,
]
