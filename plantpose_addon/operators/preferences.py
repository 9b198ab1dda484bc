"""The Python environment that trains: reading it from the preferences, testing it, making one."""

import bpy
from bpy.types import AddonPreferences, Context, Event

from . import jobs
from .base import Operator, absolute_path

# Blender imports an extension under a name of its own, such as bl_ext.user_default.plantpose.
PACKAGE = str(__package__).rpartition(".")[0]


def addon_preferences(context: Context) -> AddonPreferences | None:
    """The preferences, or None where a script has registered the package."""
    addon = context.preferences.addons.get(PACKAGE)
    if addon is None:
        return None
    return addon.preferences


def chosen_environment(context: Context) -> str:
    """The path in the preferences' Python field, which may be empty."""
    preferences = addon_preferences(context)
    if preferences is None:
        return ""
    return preferences.python


def training_python(context: Context) -> str:
    """The full path of the chosen environment's interpreter."""
    from ..pipeline.process.environment import interpreter

    return interpreter(absolute_path(chosen_environment(context), "a Python environment"))


def _choose_created_environment(folder: str) -> str:
    preferences = addon_preferences(bpy.context)
    if preferences is not None:
        preferences.python = folder
        bpy.context.preferences.is_dirty = True
    return "The environment is ready."


class PLANTPOSE_OT_test_environment(Operator):
    """Check that the Python environment can train"""

    bl_idname = "plantpose.test_environment"
    bl_label = "Test Environment"
    bl_options = set[str]()

    def run(self, context: Context) -> None:
        from ..pipeline.process.environment import probe

        jobs.start("environment", probe, {"python": training_python(context)})


class PLANTPOSE_OT_create_environment(Operator):
    """Make a Python environment for training. This downloads up to 4 GB"""

    bl_idname = "plantpose.create_environment"
    bl_label = "Create Environment"
    bl_options = set[str]()

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Allow Online Access in Blender's System preferences first")
        return bpy.app.online_access and addon_preferences(context) is not None

    def invoke(self, context: Context, event: Event) -> set[str]:
        return context.window_manager.invoke_confirm(
            self, event, message="This downloads torch and other packages, up to 4 GB."
        )

    def run(self, context: Context) -> None:
        from ..pipeline.process.environment import create

        folder = bpy.utils.extension_path_user(PACKAGE, path="environment", create=True)
        jobs.start("environment", create, {"folder": folder}, on_result=_choose_created_environment)


CLASSES = [PLANTPOSE_OT_test_environment, PLANTPOSE_OT_create_environment]
