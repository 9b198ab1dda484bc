"""What all operators share: their base classes, the active fruit, paths and the viewport."""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

import bpy
from bpy.props import BoolProperty, StringProperty
from bpy.types import Area, Context, Event, Object, Scene, SpaceView3D, Window

from .. import presets
from ..core.errors import USER_ERRORS, PlantPoseError
from ..scene.cursor import waiting
from .messages import describe_error
from .tasks import Task, show_task

if TYPE_CHECKING:
    from mathutils import Vector

    from ..core.arrays import Array

# The view's distance from what it shows, as a multiple of that object's size.
_FRAMING_DISTANCE = 1.9
_ORBIT_DISTANCE = 2.5

# The custom property in which a scene keeps its view while another scene is shown.
_LEFT_VIEW = "plantpose_view"
_VIEW_ATTRIBUTES = ("view_location", "view_rotation", "view_distance", "view_perspective")

_SIDEBAR_TAB = "PLANTPose"
# A sidebar has no tabs until it has been drawn once.
_SIDEBAR_DELAY_SECONDS = 0.1


class Operator(bpy.types.Operator):
    """An operator that shows a fault as a message. A subclass implements `run`."""

    bl_options = {"REGISTER", "UNDO"}

    # The task that the sidebar goes to once the operator has run, as it may have from a menu.
    task: Task | None = None

    def run(self, context: Context) -> str | None:
        """Do the work, and return a message for the status bar, if any."""
        raise NotImplementedError

    def execute(self, context: Context) -> set[str]:
        try:
            with waiting(context):
                message = self.run(context)
        except USER_ERRORS as error:
            self.report({"ERROR"}, describe_error(error))
            return {"CANCELLED"}
        if "UNDO" in self.bl_options:
            include_all_in_undo_step(context)
        if self.task is not None:
            show_sidebar(context, self.task)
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
        if not bpy.path.basename(self.filepath).removesuffix(self.suffix).strip():
            raise PlantPoseError("Give the file a name.")
        return absolute_path(bpy.path.ensure_ext(self.filepath, self.suffix), "a file")


def include_all_in_undo_step(context: Context) -> None:
    """Make the next undo step hold the whole file, where Edit Mode's would hold only the points.

    Blender stores the file under such a step if a data-block has been added since the last.
    """
    if context.mode != "OBJECT":
        bpy.data.texts.remove(bpy.data.texts.new("Undo"))


def work_scene(context: Context) -> Scene:
    """The scene that holds the fruit, the set and the recipe: in a preview, the one it shows."""
    scene = context.scene
    if scene.plantpose.sidebar.is_preview and scene.plantpose.home:
        return scene.plantpose.home
    return scene


def active_fruit(context: Context) -> Object | None:
    """The active object if it is a fruit, the fruit that it belongs to, or the scene's latest."""
    active = context.object
    if active is not None:
        for candidate in (active, active.parent):
            if candidate and candidate.type == "MESH" and candidate.plantpose.is_fruit:
                return candidate
    scene = work_scene(context)
    latest = scene.objects.get(scene.plantpose.latest_fruit)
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


def show_scene(context: Context, scene: Scene, view: str | None = "CAMERA") -> None:
    """Switch the window to a scene of ours, with its viewports in the view "CAMERA" or "PERSP".

    With None they keep their view. A new scene leads back to the one that was showing.
    """
    from ..scene.opened_scenes import mark_opened

    window = _window(context)
    previous = window.scene if window else context.scene
    if scene != previous and scene.plantpose.home is None:
        mark_opened(scene, home=previous)
    if window is None:
        return
    _switch_scene(window, scene)
    if view is not None:
        for viewport in _viewports(window):
            viewport.region_3d.view_perspective = view
    _open_sidebar_tab(context)


def return_to(context: Context, scene: Scene) -> None:
    """Switch the window to a scene that it has shown before, with the view that it had then."""
    window = _window(context)
    if window is None:
        return
    _switch_scene(window, scene)
    left_views = scene.pop(_LEFT_VIEW, [])
    for viewport, left_view in zip(_viewports(window), left_views, strict=False):
        for name in _VIEW_ATTRIBUTES:
            setattr(viewport.region_3d, name, left_view[name])


def show_sidebar(context: Context, task: Task) -> None:
    """Show a task's panels, and open the sidebar at our tab if the user is in a viewport."""
    show_task(context.scene, task)
    _open_sidebar_tab(context)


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


def _switch_scene(window: Window, scene: Scene) -> None:
    if window.scene == scene:
        return
    if window.view_layer.objects.active and window.view_layer.objects.active.mode != "OBJECT":
        with bpy.context.temp_override(window=window):
            bpy.ops.object.mode_set(mode="OBJECT")
    window.scene[_LEFT_VIEW] = [
        {name: getattr(viewport.region_3d, name) for name in _VIEW_ATTRIBUTES}
        for viewport in _viewports(window)
    ]
    # If the switch is the first to evaluate a scene, Blender 4 leaves each `matrix_world` unset.
    scene.view_layers.get(window.view_layer.name, scene.view_layers[0]).update()
    window.scene = scene


def _open_sidebar_tab(context: Context) -> None:
    if bpy.app.background:
        return
    areas = _viewport_areas(context)
    if areas:
        areas[0].spaces.active.show_region_ui = True
        bpy.app.timers.register(_choose_sidebar_tab, first_interval=_SIDEBAR_DELAY_SECONDS)


def _choose_sidebar_tab() -> float | None:
    """The timer's function. It returns the seconds until its next try, or None when done."""
    for area in _viewport_areas(bpy.context)[:1]:
        sidebar = next(region for region in area.regions if region.type == "UI")
        if area.spaces.active.show_region_ui:
            if sidebar.active_panel_category == "UNSUPPORTED":
                return _SIDEBAR_DELAY_SECONDS
            # A workspace can filter our tab out.
            with contextlib.suppress(TypeError):
                sidebar.active_panel_category = _SIDEBAR_TAB
            sidebar.tag_redraw()
    return None


def _viewport_areas(context: Context) -> list[Area]:
    """The window's 3D viewports. Those with an open sidebar come first, and then the largest."""
    window = _window(context)
    areas = [area for area in window.screen.areas if area.type == "VIEW_3D"] if window else []
    return sorted(areas, key=lambda area: (not area.spaces.active.show_region_ui, -area.width))


def _window(context: Context) -> Window | None:
    """The context's window or, in a timer, which has none, the first."""
    if context.window:
        return context.window
    return next(iter(context.window_manager.windows), None)


def _viewports(window: Window) -> list[SpaceView3D]:
    return [area.spaces.active for area in window.screen.areas if area.type == "VIEW_3D"]
