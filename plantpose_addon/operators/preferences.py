"""The preferences: which Python environment trains."""

from typing import Any

import bpy

from ..panels.widgets import draw_job
from . import jobs
from .base import Operator, absolute
from .mirror import path_property

PACKAGE = str(__package__).rpartition(".")[0]


def preferences(context: Any) -> Any:
    """None where the package was registered by a script, not enabled as an extension."""
    addon = context.preferences.addons.get(PACKAGE)
    return addon and addon.preferences


def training_python(context: Any) -> str:
    from ..pipeline.process.environment import interpreter

    chosen = preferences(context)
    return interpreter(absolute(chosen.python if chosen else "", "a Python environment"))


def draw_environment(layout: Any, context: Any) -> None:
    if chosen := preferences(context):
        layout.prop(chosen, "python", text="", placeholder="Python environment")
    row = layout.row(align=True)
    row.enabled = not jobs.is_running("environment")
    row.operator("plantpose.test_environment", text="Test", icon="CHECKMARK")
    row.operator("plantpose.create_environment", text="Create", icon="IMPORT")
    draw_job(layout, context, "environment")


class Preferences(bpy.types.AddonPreferences):
    bl_idname = PACKAGE
    python: path_property(
        "Python",
        "A Python environment with torch, or its interpreter. Training and retexturing need it",
        "FILE_PATH",
    )

    def draw(self, context: Any) -> None:
        self.layout.label(text="Training and retexturing run in a Python environment with torch.")
        draw_environment(self.layout, context)


class PLANTPOSE_OT_test_environment(Operator):
    """Check that the Python environment can train"""

    bl_idname, bl_label, bl_options = "plantpose.test_environment", "Test Environment", set[str]()

    def run(self, context: Any) -> None:
        from ..pipeline.process.environment import probe

        jobs.start("environment", probe, {"python": training_python(context)})


class PLANTPOSE_OT_create_environment(Operator):
    """Make a Python environment for training. This downloads up to 4 GB"""

    bl_idname, bl_label, bl_options = (
        "plantpose.create_environment",
        "Create Environment",
        set[str](),
    )

    @classmethod
    def poll(cls, context: Any) -> bool:
        cls.poll_message_set("Allow Online Access in Blender's System preferences first")
        return bool(bpy.app.online_access and preferences(context))

    def invoke(self, context: Any, event: Any) -> set[str]:
        return context.window_manager.invoke_confirm(
            self, event, message="This downloads torch and other packages, up to 4 GB."
        )

    def run(self, context: Any) -> None:
        from ..pipeline.process.environment import create

        def adopt(folder: str) -> str:
            preferences(bpy.context).python = folder
            bpy.context.preferences.is_dirty = True
            return "The environment is ready."

        folder = bpy.utils.extension_path_user(PACKAGE, path="environment", create=True)
        jobs.start("environment", create, {"folder": folder}, adopt)


CLASSES = [Preferences, PLANTPOSE_OT_test_environment, PLANTPOSE_OT_create_environment]
