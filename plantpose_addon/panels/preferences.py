"""The extension's preferences, which hold the Python environment that trains."""

from bpy.types import AddonPreferences, Context, UILayout

from ..operators import jobs
from ..operators.preferences import PACKAGE, addon_preferences
from ..operators.properties import file_property
from .widgets import draw_job, draw_text


class Preferences(AddonPreferences):
    bl_idname = PACKAGE

    python: file_property(  # type: ignore[valid-type]
        "Python",
        "A Python environment with torch, or its interpreter. Training and retexturing need it",
    )

    def draw(self, context: Context) -> None:
        self.layout.label(text="Training and retexturing run in a Python environment with torch.")
        _draw_environment(self.layout, context)


def draw_missing_environment(layout: UILayout, context: Context, activity: str) -> None:
    """Say that an activity, such as "Training", needs an environment, and offer ways to get one."""
    text = f"{activity} needs a Python environment. Choose one, or create one."
    draw_text(layout, context, text, icon="INFO")
    _draw_environment(layout, context)


def _draw_environment(layout: UILayout, context: Context) -> None:
    preferences = addon_preferences(context)
    if preferences is not None:
        layout.prop(preferences, "python", text="", placeholder="Python environment")
    row = layout.row(align=True)
    row.enabled = not jobs.is_running("environment")
    row.operator("plantpose.test_environment", text="Test", icon="CHECKMARK")
    row.operator("plantpose.create_environment", text="Create", icon="IMPORT")
    draw_job(layout, context, "environment")


CLASSES = [Preferences]
