"""What all operators share: their base classes, the active fruit, paths and the viewport."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import bpy
from bpy.props import BoolProperty, StringProperty
from bpy.types import Context, Event, Object, Scene, SpaceView3D, Window

from .. import presets
from ..core.errors import PlantPoseError
from .messages import describe_error

if TYPE_CHECKING:
    from mathutils import Vector

    from ..core.arrays import Array

# The view's distance from what it shows, as a multiple of that object's size.
_FRAMING_DISTANCE = 1.9
_ORBIT_DISTANCE = 2.5


class Operator(bpy.types.Operator):
    """An operator that shows a fault as a message. A subclass implements `run`."""

    bl_options = {"REGISTER", "UNDO"}

    def run(self, context: Context) -> str | None:
        """Do the work, and return a message for the status bar, if any."""
        raise NotImplementedError

    def execute(self, context: Context) -> set[str]:
        try:
            message = self.run(context)
        except (PlantPoseError, OSError) as error:
            self.report({"ERROR"}, describe_error(error))
            return {"CANCELLED"}
        if message:
            self.report({"INFO"}, message)
        return {"FINISHED"}


class FruitOperator(Operator):
    """An operator that works on the active fruit."""

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Add or select a PLANTPose fruit first")
        return active_fruit(context) is not None


class FileOperator(Operator):
    """An operator that opens the file browser, which fills its `filepath` or `directory`."""

    def invoke(self, context: Context, event: Event) -> set[str]:
        for name in ("filepath", "directory"):
            # A script or a dropped file has given the path already.
            if hasattr(self, name) and self.properties.is_property_set(name, ghost=False):
                return self.execute(context)
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}


class SaveOperator(FileOperator):
    """An operator that asks for a file's name, gives it the `suffix`, and warns if it exists."""

    suffix = ""
    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    check_existing: BoolProperty(default=True, options={"HIDDEN"})

    def check(self, context: Context) -> bool:
        """Add the suffix to the name in the file browser, and say whether that changed it."""
        typed = self.filepath
        self.filepath = bpy.path.ensure_ext(typed, self.suffix)
        return bool(typed != self.filepath)

    def path(self) -> Path:
        return absolute_path(bpy.path.ensure_ext(self.filepath, self.suffix), "a file")


def active_fruit(context: Context) -> Object | None:
    """The active object if it is a fruit, the fruit that it belongs to, or the scene's latest."""
    active = context.object
    if active is not None:
        for candidate in (active, active.parent):
            if candidate and candidate.type == "MESH" and candidate.plantpose.is_fruit:
                return candidate
    latest = context.scene.objects.get(context.scene.plantpose.latest_fruit)
    if latest and latest.plantpose.is_fruit:
        return latest
    return None


def require_fruit(context: Context) -> Object:
    """The active fruit, where a `poll` has made sure of one."""
    fruit = active_fruit(context)
    if fruit is None:
        raise PlantPoseError("Add or select a PLANTPose fruit first.")
    return fruit


def select(context: Context, obj: Object) -> None:
    """Make this the active object and the only selected one, in Object Mode."""
    if context.mode != "OBJECT":
        bpy.ops.object.mode_set(mode="OBJECT")
    for other in context.selected_objects:
        other.select_set(False)
    obj.select_set(True)
    context.view_layer.objects.active = obj


def absolute_path(path: str, what: str) -> Path:
    """The full path for one that the user typed or picked. `what` names it in messages."""
    if not path.strip():
        raise PlantPoseError(f"Choose {what} first.")
    if path.startswith("//") and not bpy.data.filepath:
        raise PlantPoseError(f"Save the .blend file first, or give a full path for {what}.")
    expanded = Path(bpy.path.abspath(path.strip())).expanduser()
    # Not resolved: a virtual environment's Python is a link that must be run by its own name.
    return Path(os.path.abspath(expanded))  # noqa: PTH100


def chosen_model(text: str) -> Path | str | None:
    """What a Model field holds: a shipped model's name, a folder, or nothing."""
    name = text.strip()
    if not name:
        return None
    if name in presets.MODELS:
        return name
    return absolute_path(text, "the model")


def show_scene(context: Context, scene: Scene, view: str = "CAMERA") -> None:
    """Switch the window to a scene, with its viewports in the view "CAMERA" or "PERSP"."""
    window = _window(context)
    if window is None:
        return
    window.scene = scene
    for viewport in _viewports(window):
        viewport.region_3d.view_perspective = view


def zoom_to(context: Context, centre: "Vector | Array", size: float) -> None:
    """Zoom the current viewport to an object of this size in metres, and show its textures.

    A fruit is a speck at Blender's default zoom, and its skin needs texture colours.
    """
    if not context.area or context.area.type != "VIEW_3D":
        return
    viewport = context.area.spaces.active
    if viewport.region_3d.view_perspective != "CAMERA":
        viewport.region_3d.view_location = centre
        viewport.region_3d.view_distance = _FRAMING_DISTANCE * size
    viewport.shading.color_type = "TEXTURE"


def centre_free_view(context: Context, centre: "Vector | Array", size: float) -> None:
    """Centre the free view of a photo's scene on a fruit of this size in metres."""
    window = _window(context)
    if window is None:
        return
    for viewport in _viewports(window):
        viewport.region_3d.view_location = centre
        viewport.region_3d.view_distance = _ORBIT_DISTANCE * size


def _window(context: Context) -> Window | None:
    """The context's window or, in a timer, which has none, the first."""
    if context.window:
        return context.window
    return next(iter(context.window_manager.windows), None)


def _viewports(window: Window) -> list[SpaceView3D]:
    return [area.spaces.active for area in window.screen.areas if area.type == "VIEW_3D"]
