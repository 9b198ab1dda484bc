"""Align and Annotate: fit the base mesh onto scans, learn from them, and place them in photos."""

from typing import Any

from ..core.custom_properties import ANNOTATIONS
from ..core.errors import PlantPoseError
from ..operators.annotate import session_of
from .widgets import Panel, draw_job, draw_main_button, draw_text, split


def _draw_scan_options(layout: Any, settings: Any) -> Any:
    column = split(layout.column())
    for name in ("category", "units", "length_mm"):
        column.prop(settings, name)
    return column


class PLANTPOSE_PT_align(Panel):
    bl_label, bl_order, bl_options = "Align", 60, {"DEFAULT_CLOSED"}

    def draw(self, context: Any) -> None:
        layout, settings = self.layout, context.scene.plantpose.align
        row = layout.row(align=True)
        row.operator("plantpose.open_scan", icon="FILE_FOLDER")
        row.operator("plantpose.remove_table")
        layout.prop(settings, "scan", text="", placeholder="Scan (the selected mesh)")
        column = _draw_scan_options(layout, settings)
        column.prop(settings, "mode")
        if settings.scan and (settings.scan.vertex_groups or settings.exclude):
            column.prop_search(settings, "exclude", settings.scan, "vertex_groups")
        draw_main_button(layout, "plantpose.align", "SNAP_ON")
        row = layout.row(align=True)
        row.operator("plantpose.align", text="Next").start = "NEXT"
        row.operator("plantpose.align", text="Refine").start = "HERE"
        row.operator("plantpose.align_pairs", text="Pairs")
        if settings.message:
            draw_text(layout, context, settings.message, "CHECKMARK" if settings.good else "ERROR")
            layout.prop(settings, "heat")
            if settings.heat:
                layout.prop(settings, "heat_mm")
            layout.operator("plantpose.save_alignment", icon="FILE_TICK")


class PLANTPOSE_PT_learn(Panel):
    bl_label, bl_parent_id, bl_options = (
        "Learn from Scans",
        "PLANTPOSE_PT_align",
        {"DEFAULT_CLOSED"},
    )

    def draw(self, context: Any) -> None:
        layout, settings = self.layout, context.scene.plantpose.align
        layout.prop(settings, "scans", text="", placeholder="Scans or alignments")
        layout.prop(settings, "learnt", text="", placeholder="New category folder")
        layout.operator("plantpose.learn")
        draw_job(layout, context, "learn")


class PLANTPOSE_PT_annotate(Panel):
    bl_label, bl_order, bl_options = "Annotate", 65, {"DEFAULT_CLOSED"}

    def draw(self, context: Any) -> None:
        layout, settings = self.layout, context.scene.plantpose.annotate
        if ANNOTATIONS in context.scene:
            try:
                _draw_desk(layout, context, session_of(context.scene))
                return
            except PlantPoseError as error:
                draw_text(layout, context, str(error), "ERROR")
        column = layout.column(align=True)
        column.prop(settings, "frames", text="", placeholder="Frames folder")
        column.prop(settings, "camera", text="", placeholder="Camera file")
        column.prop(settings, "folder", text="", placeholder="Annotations folder")
        layout.prop(settings, "depth_scale")
        draw_main_button(layout, "plantpose.open_frames", "IMAGE_DATA")


def _draw_desk(layout: Any, context: Any, desk: Any) -> None:
    settings, frames = context.scene.plantpose.annotate, desk.annotations.frames
    row = layout.row(align=True)
    row.operator("plantpose.step_frame", text="", icon="TRIA_LEFT").step = -1
    row.operator("plantpose.step_frame", text="", icon="TRIA_RIGHT").step = 1
    row.label(
        text=f"  {desk.index + 1} of {len(frames)}, {sum(frame.done for frame in frames)} done"
    )
    column, placed = layout.column(align=True), desk.objects()
    for number, scan in enumerate(desk.annotations.scans, 1):
        icon = "CHECKBOX_HLT" if number in placed else "CHECKBOX_DEHLT"
        column.operator(
            "plantpose.toggle_scan", text=f"{number}: {scan.name}", icon=icon
        ).scan = number
    _draw_scan_options(layout, context.scene.plantpose.align)
    layout.operator("plantpose.annotate_scan", icon="ADD")
    column = layout.column(align=True)
    row = column.row(align=True)
    row.operator("plantpose.place_by_prediction")
    row.operator("plantpose.place_by_pairs")
    column.operator("plantpose.snap_to_depth", icon="SNAP_ON")
    row = layout.row()
    row.prop(settings, "cloud")
    row.operator("plantpose.toggle_view", text="", icon="VIEW_CAMERA")
    draw_main_button(layout, "plantpose.mark_done", "CHECKMARK", depress=desk.frame.done)
    layout.operator("plantpose.export_annotations", icon="EXPORT")
    draw_job(layout, context, "annotations")


CLASSES = [PLANTPOSE_PT_align, PLANTPOSE_PT_learn, PLANTPOSE_PT_annotate]
