"""Review: load results with their truth, list them worst first, and choose what is drawn."""

from typing import Any

from ..core.custom_properties import REVIEW
from ..core.errors import PlantPoseError
from ..operators.review import MAPS, listed, review_of
from .widgets import Panel, draw_job, draw_main_button, draw_picture, draw_text, split

_PAGE = 8
_LAYERS = ("axes", "cage", "base", "cloud", "heat", "before", "grasps", "maps")


class PLANTPOSE_PT_evaluate(Panel):
    bl_label, bl_parent_id = "Evaluate", "PLANTPOSE_PT_inspect"

    def draw(self, context: Any) -> None:
        layout, settings = self.layout, context.scene.plantpose.review
        column = layout.column(align=True)
        column.prop(settings, "predictions", text="", placeholder="Predictions")
        column.prop(settings, "truth", text="", placeholder="Truth (optional)")
        column.prop(settings, "out", text="", placeholder="Report folder (optional)")
        layout.prop(settings, "refine")
        draw_main_button(layout, "plantpose.evaluate", "VIEWZOOM")
        draw_job(layout, context, "evaluate")
        layout.operator("plantpose.open_review", icon="FILE_FOLDER")
        layout.operator("plantpose.load_trial", icon="PLAY")


class PLANTPOSE_PT_review(Panel):
    bl_label, bl_order = "Review", 5

    @classmethod
    def poll(cls, context: Any) -> bool:
        return REVIEW in context.scene

    def draw(self, context: Any) -> None:
        layout, settings = self.layout, context.scene.plantpose.review
        try:
            review, rows = review_of(context.scene), listed(context.scene)
        except PlantPoseError as error:
            draw_text(layout, context, str(error), "ERROR")
            return
        column = split(layout.column())
        for name in ("order", "outcome", "limit"):
            column.prop(settings, name)
        column, first = layout.column(align=True), settings.position // _PAGE * _PAGE
        for index, row in enumerate(rows[first : first + _PAGE], first):
            value = row.errors.get(settings.order, row.errors.get("rotation_deg"))
            method = f"  {review.methods[row.method]}" if len(review.methods) > 1 else ""
            figure = row.outcome if value is None else f"{value:.3g}"
            text = f"{figure}  {review.names[row.frame]}{method}"
            button = column.operator(
                "plantpose.step_review", text=text, depress=index == settings.position
            )
            button.step = index - settings.position
        line = layout.row(align=True)
        line.operator("plantpose.step_review", text="", icon="TRIA_LEFT").step = -_PAGE
        line.operator("plantpose.step_review", text="", icon="TRIA_RIGHT").step = _PAGE
        line.label(text=f"  {min(settings.position + 1, len(rows)):,} of {len(rows):,}")
        line.operator("plantpose.toggle_view", text="", icon="VIEW_CAMERA")
        grid = layout.grid_flow(columns=2, row_major=True, even_columns=True, align=True)
        for name in _LAYERS:
            grid.prop(settings, name, toggle=True)
        layout.prop(settings, "snapped")
        if settings.heat:
            layout.prop(settings, "heat_mm")
        draw_picture(layout, context, MAPS)
        layout.operator("plantpose.send_to_annotations", icon="GREASEPENCIL")
        layout.operator("plantpose.export_figure", icon="EXPORT")


CLASSES = [PLANTPOSE_PT_evaluate, PLANTPOSE_PT_review]
