"""What all operators share: finding the fruit, and showing faults as messages."""

import os
from pathlib import Path
from typing import Any

import bpy

from .. import presets
from ..core.errors import PlantPoseError


class Operator(bpy.types.Operator):
    bl_options = {"REGISTER", "UNDO"}

    def run(self, context: Any) -> str | None:
        """Do the work, and return a message for the status bar, if any."""
        raise NotImplementedError

    def execute(self, context: Any) -> set[str]:
        try:
            if message := self.run(context):
                self.report({"INFO"}, message)
        except (PlantPoseError, OSError) as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        return {"FINISHED"}


class FruitOperator(Operator):
    @classmethod
    def poll(cls, context: Any) -> bool:
        cls.poll_message_set("Add or select a PLANTPose fruit first")
        return active_fruit(context) is not None


class FileOperator(Operator):
    """Opens the file browser, which fills the subclass's `filepath` or `directory`."""

    def invoke(self, context: Any, event: Any) -> set[str]:
        if any(
            self.properties.is_property_set(name, ghost=False)
            for name in ("filepath", "directory")
            if hasattr(self, name)
        ):
            return self.execute(context)
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}


class SaveOperator(FileOperator):
    """Asks for a file's name, which gets the `suffix`, and warns if it exists."""

    suffix = ""
    filepath: bpy.props.StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    check_existing: bpy.props.BoolProperty(default=True, options={"HIDDEN"})

    def check(self, context: Any) -> bool:
        before, self.filepath = self.filepath, bpy.path.ensure_ext(self.filepath, self.suffix)
        return bool(before != self.filepath)

    def path(self) -> Path:
        return absolute(bpy.path.ensure_ext(self.filepath, self.suffix), "a file")


def active_fruit(context: Any) -> Any:
    """The active object if it is a fruit, the fruit that it belongs to, or the scene's latest."""
    obj = context.object
    for candidate in (obj, obj and obj.parent):
        if candidate and candidate.type == "MESH" and candidate.plantpose.is_fruit:
            return candidate
    latest = context.scene.objects.get(context.scene.plantpose.latest_fruit)
    return latest if latest and latest.plantpose.is_fruit else None


def select(context: Any, obj: Any) -> None:
    if context.mode != "OBJECT":
        bpy.ops.object.mode_set(mode="OBJECT")
    for other in context.selected_objects:
        other.select_set(False)
    obj.select_set(True)
    context.view_layer.objects.active = obj


def absolute(path: str, what: str) -> Path:
    """A path as the artist typed or picked it. `what` names it in messages."""
    if not path.strip():
        raise PlantPoseError(f"Choose {what} first.")
    if path.startswith("//") and not bpy.data.filepath:
        raise PlantPoseError(f"Save the .blend file first, or give a full path for {what}.")
    # Not resolved: a virtual environment's Python is a link that must be run by its own name.
    return Path(os.path.abspath(Path(bpy.path.abspath(path.strip())).expanduser()))  # noqa: PTH100


def chosen_model(text: str) -> Path | str | None:
    """What a Model field holds: a shipped model's name, a folder, or nothing."""
    if text.strip() in presets.MODELS:
        return text.strip()
    return absolute(text, "the model") if text.strip() else None


def show_scene(context: Any, scene: Any, view: str = "CAMERA") -> None:
    window = context.window or next(iter(context.window_manager.windows), None)
    if window:
        window.scene = scene
        for area in window.screen.areas:
            if area.type == "VIEW_3D":
                area.spaces.active.region_3d.view_perspective = view


def frame(context: Any, place: Any, size: float) -> None:
    """A fruit is a speck at Blender's default zoom, and its skin needs texture colours."""
    if context.area and context.area.type == "VIEW_3D":
        space = context.area.spaces.active
        if space.region_3d.view_perspective != "CAMERA":
            space.region_3d.view_location, space.region_3d.view_distance = place, 1.9 * size
        space.shading.color_type = "TEXTURE"


def orbit(context: Any, place: Any, size: float) -> None:
    """Centre the free view of a photo's scene on a fruit."""
    window = context.window or next(iter(context.window_manager.windows), None)
    for area in window.screen.areas if window else ():
        if area.type == "VIEW_3D":
            space = area.spaces.active
            space.region_3d.view_location, space.region_3d.view_distance = place, 2.5 * size
