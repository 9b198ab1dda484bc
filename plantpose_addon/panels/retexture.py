"""Retexture: try one frame, edit the prompts, and run the batch."""

from typing import Any

from ..operators import jobs
from .widgets import Panel, draw_job, draw_main_button, has_environment


class PLANTPOSE_PT_retexture(Panel):
    bl_label, bl_order, bl_options = "Retexture", 40, {"DEFAULT_CLOSED"}

    def draw(self, context: Any) -> None:
        layout, settings = self.layout, context.scene.plantpose.retexture
        if not has_environment(layout, context, "Retexturing"):
            return
        column = layout.column(align=True)
        column.prop(context.scene.plantpose, "dataset", text="", placeholder="Dataset folder")
        column.prop(settings, "out", text="", placeholder="New dataset folder")
        column = layout.column(align=True)
        column.prop(settings, "model", text="", placeholder="Model (SD 1.5 inpainting)")
        column.prop(settings, "controlnet", text="", placeholder="ControlNet (depth 1.1)")
        grid = layout.grid_flow(columns=2, row_major=True, align=True)
        for name in ("download", "fast", "low_memory", "keep_drifted"):
            grid.prop(settings, name)
        if not jobs.is_running("retexture"):
            row = layout.row(align=True)
            row.prop(context.scene.plantpose, "scene_number")
            row.operator("plantpose.preview_retexture")
            draw_main_button(layout, "plantpose.retexture", "BRUSH_DATA")
        draw_job(layout, context, "retexture")


class PLANTPOSE_PT_prompts(Panel):
    bl_label, bl_parent_id, bl_options = "Prompts", "PLANTPOSE_PT_retexture", {"DEFAULT_CLOSED"}

    def draw(self, context: Any) -> None:
        prompts, column = context.scene.plantpose.retexture.prompts, self.layout.column(align=True)
        for index, prompt in enumerate(prompts):
            row = column.split(factor=0.3, align=True)
            row.prop(prompt, "kind", text="")
            row = row.row(align=True)
            row.prop(prompt, "text", text="")
            row.operator("plantpose.remove_prompt", text="", icon="X").index = index
        self.layout.operator(
            "plantpose.edit_prompts", text="Add Line" if prompts else "Edit Prompts"
        )


CLASSES = [PLANTPOSE_PT_retexture, PLANTPOSE_PT_prompts]
