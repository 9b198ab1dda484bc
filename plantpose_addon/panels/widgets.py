"""Pieces that several panels draw."""

import textwrap
from typing import Any

import bpy

from ..operators import jobs, pictures

_CHARACTER_PX = 6.4


class Panel(bpy.types.Panel):
    bl_space_type, bl_region_type, bl_category = "VIEW_3D", "UI", "PLANTPose"


def split(layout: Any) -> Any:
    """Labels to the left of their fields, as in Blender's own panels."""
    layout.use_property_split, layout.use_property_decorate = True, False
    return layout


def draw_text(layout: Any, context: Any, text: str, icon: str = "NONE") -> None:
    """Labels do not wrap by themselves."""
    room = context.region.width / context.preferences.system.ui_scale - (
        60 if icon == "NONE" else 85
    )
    column = layout.column(align=True)
    column.scale_y = 0.8
    for index, line in enumerate(textwrap.wrap(text, max(12, int(room / _CHARACTER_PX)))[:12]):
        column.label(text=line, icon="BLANK1" if index and icon != "NONE" else icon)


def draw_main_button(layout: Any, operator: str, icon: str, **options: Any) -> None:
    row = layout.row()
    row.scale_y = 1.4
    row.operator(operator, icon=icon, **options)


def draw_job(layout: Any, context: Any, kind: str) -> None:
    """A job's progress or outcome, and its pictures."""
    job = jobs.JOBS.get(kind)
    if not job:
        return
    if job.running:
        progress = job.progress
        text = progress.stage or f"{progress.done:,} of {progress.total:,}"
        row = layout.row(align=True)
        row.progress(
            factor=progress.done / max(progress.total, 1),
            text="Stopping" if job.stopped_at else text,
        )
        row.operator("plantpose.cancel_job", text="", icon="X").kind = kind
        if details := ", ".join(filter(None, (job.time_left(), progress.note))):
            layout.label(text=details)
    else:
        draw_text(layout, context, job.message, "ERROR" if job.failed else "CHECKMARK")
        if job.failed:
            layout.operator("plantpose.show_log", icon="TEXT").kind = kind
    for name in (f"{kind} loss", kind):
        draw_picture(layout, context, name)


def draw_picture(layout: Any, context: Any, name: str) -> None:
    if icon := pictures.icon(name):
        scale = min(12, context.region.width / context.preferences.system.ui_scale / 24)
        layout.template_icon(icon_value=icon, scale=scale)


def has_environment(layout: Any, context: Any, job: str) -> bool:
    """If there is none, this draws the way to get one."""
    from ..operators.preferences import draw_environment, preferences

    chosen = preferences(context)
    if not (chosen and chosen.python):
        draw_text(
            layout, context, f"{job} needs a Python environment. Choose one, or create one.", "INFO"
        )
        draw_environment(layout, context)
    return bool(chosen and chosen.python)
