"""A user's mouse and keyboard in Blender's window.

Each action is a generator that yields to the event loop: nothing for one pass, or seconds to wait.
"""

import os
import sys
import time
import traceback
from pathlib import Path

import bpy
from bl_ext.user_default.plantpose import registration
from bl_ext.user_default.plantpose.operators import jobs, tasks
from bpy_extras.view3d_utils import location_3d_to_region_2d

EXTENSION = "bl_ext.user_default.plantpose"

# The sidebar is searched down these columns, as shares of its width, one row at a time.
_SEARCH_COLUMNS = (0.66, 0.25, 0.82)
_ROW_PX = 18

_pointer = {"x": 0, "y": 0}
_shown_panels = set()


def window():
    return bpy.context.window_manager.windows[0]


def area():
    return next(area for area in window().screen.areas if area.type in ("VIEW_3D", "PREFERENCES"))


def region(kind):
    return next(region for region in area().regions if region.type == kind)


def viewport():
    return area().spaces.active.region_3d


def scene():
    return window().scene


def active():
    return window().view_layer.objects.active


def sidebar_context():
    return bpy.context.temp_override(window=window(), area=area(), region=region("UI"))


def wait(passes=3):
    for _ in range(passes):
        yield


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        # With simulated events Blender never idles, and would take a core from the job.
        time.sleep(0.2)
        yield


def move(x, y):
    _pointer.update(x=int(x), y=int(y))
    window().event_simulate("MOUSEMOVE", "NOTHING", **_pointer)
    yield


def hold(key):
    """Press a key or a button without releasing it."""
    window().event_simulate(key, "PRESS", **_pointer)


def press(key, **modifiers):
    for value in ("PRESS", "RELEASE"):
        window().event_simulate(key, value, **_pointer, **modifiers)
        yield
    yield from wait()


def write(text):
    """Type a text, and then Enter."""
    for character in text:
        window().event_simulate("A", "PRESS", unicode=character, **_pointer)
    yield from press("RET")


def over_viewport():
    view = region("WINDOW")
    yield from move(view.x + view.width * 0.4, view.y + view.height * 0.5)


def undo(*, redo=False):
    yield from over_viewport()
    yield from press("Z", ctrl=True, shift=redo)


def click_at(point):
    """Click where a point of the world shows in the viewport."""
    view = region("WINDOW")
    x, y = location_3d_to_region_2d(view, viewport(), point)
    yield from move(view.x + round(x), view.y + round(y))
    yield from press("LEFTMOUSE")


def _hovered():
    """The operator call under the pointer, or the property's name and a $, or else nothing."""
    with sidebar_context():
        if bpy.ops.ui.copy_python_command_button.poll():
            bpy.ops.ui.copy_python_command_button()
            return bpy.context.window_manager.clipboard
        if bpy.context.property:
            _, data_path, _ = bpy.context.property
            return f"{data_path}$"
        return ""


def find(text):
    """Move the pointer down the sidebar until it is over a button for `text`."""
    sidebar = region("UI")
    yield from wait()
    for share in _SEARCH_COLUMNS:
        x = sidebar.x + sidebar.width * share
        for y in range(sidebar.y + sidebar.height - 30, sidebar.y - _ROW_PX, -_ROW_PX):
            yield from move(x, y)
            if text not in _hovered():
                continue
            # Blender reports the hovered button one pass late, so it may be the row above.
            for candidate_y in (y, y + _ROW_PX):
                yield from move(x, candidate_y)
                yield from wait()
                if text in _hovered():
                    return
    raise AssertionError(f"the sidebar has no button for {text}")


def click(text):
    yield from find(text)
    yield from press("LEFTMOUSE")


def menu_beside(text):
    """Open a menu. It does not say what it is, so it is found by the button to its right."""
    yield from find(text)
    yield from move(region("UI").x + 100, _pointer["y"])
    yield from press("LEFTMOUSE")


def fill(name, text):
    """Paste into a property's field."""
    yield from find(f"{name}$")
    bpy.context.window_manager.clipboard = str(text)
    yield from press("V", ctrl=True)


def show(*labels):
    """Show only these panels, unfolded. Python can neither find nor open a panel's header.

    The sidebar goes to the task that they belong to.
    """
    for panel in _panels():
        if panel.bl_label in labels and panel.task:
            tasks.show_task(scene(), panel.task)
    _shown_panels.clear()
    _shown_panels.update(labels)
    region("UI").tag_redraw()
    yield from wait()


def _panels():
    return [cls for cls in registration.CLASSES if issubclass(cls, bpy.types.Panel)]


def _let_show_choose_panels():
    """Register each panel again, unfolded, and hidden unless `show` has named it."""
    panels = _panels()
    own_polls = {panel: panel.poll for panel in panels}
    for panel in reversed(panels):
        bpy.utils.unregister_class(panel)
    for panel in panels:
        panel.poll = _poll_if_shown(own_polls[panel])
        panel.bl_options = getattr(panel, "bl_options", set()) - {"DEFAULT_CLOSED"}
        bpy.utils.register_class(panel)


def _poll_if_shown(own_poll):
    def poll(cls, context):
        return cls.bl_label in {"Tasks", *_shown_panels} and own_poll(context)

    return classmethod(poll)


def picture(name):
    """Let the window draw and, with $PLANTPOSE_PICTURES set, save a screenshot there."""
    yield from move(area().x + 200, area().y + area().height - 8)
    yield 0.5
    yield from wait()
    folder = os.environ.get("PLANTPOSE_PICTURES")
    if folder:
        from PIL import ImageGrab

        editor = area()
        top = window().height - editor.y - editor.height
        screen = ImageGrab.grab(xdisplay=os.environ["DISPLAY"])
        screenshot = screen.crop((editor.x, top, editor.x + editor.width, top + editor.height))
        screenshot.convert("RGB").save(Path(folder, f"{name}.webp"), quality=80)


def _open_sidebar():
    yield 1.0
    yield from over_viewport()
    yield from press("ESC")
    yield from over_viewport()
    yield from press("N")
    yield from show("Base Mesh")
    yield 0.5
    region("UI").active_panel_category = "PLANTPose"
    yield from show("Base Mesh")


def run(workflow):
    """Play a workflow from Blender's timer, then quit."""
    _let_show_choose_panels()
    bpy.context.preferences.view.show_tooltips = False
    bpy.context.preferences.view.smooth_view = 0
    bpy.context.preferences.system.viewport_aa = "FXAA"

    def all_steps():
        yield from _open_sidebar()
        yield from workflow
        print("workflow passed")

    steps = all_steps()

    def play_next_step():
        try:
            seconds = next(steps)
            return 0.001 if seconds is None else seconds
        except StopIteration:
            pass
        except Exception:
            traceback.print_exc()
            list(picture(f"failure-{workflow.__name__}"))
        jobs.stop_all()
        sys.stdout.flush()
        os._exit(0)

    bpy.app.timers.register(play_next_step, persistent=True)
