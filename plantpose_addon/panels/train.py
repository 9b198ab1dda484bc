"""Train: start, watch, stop and resume a run."""

from typing import Any

from ..operators import jobs
from .widgets import Panel, draw_job, draw_main_button, has_environment, split


class PLANTPOSE_PT_train(Panel):
    bl_label, bl_order, bl_options = "Train", 50, {"DEFAULT_CLOSED"}

    def draw(self, context: Any) -> None:
        layout, settings = self.layout, context.scene.plantpose
        if not has_environment(layout, context, "Training"):
            return
        layout.prop(settings, "dataset", text="", placeholder="Dataset folder")
        layout.prop(settings, "model", text="", placeholder="Model folder")
        column = split(layout.column())
        column.prop(settings, "method")
        column.prop(settings, "minutes")
        column.prop(settings, "backbone", placeholder="Default")
        column.prop(settings, "start_from", placeholder="Optional")
        column.prop(settings, "sketches")
        column.prop(settings, "pretrained")
        if not jobs.is_running("train"):
            draw_main_button(layout, "plantpose.train", "PLAY")
        draw_job(layout, context, "train")


CLASSES = [PLANTPOSE_PT_train]
