"""A user's hands in Blender's window. Each action is a generator that yields to the event loop."""

import os
import sys
import time
import traceback
from pathlib import Path

import bpy

EXTENSION = "bl_ext.user_default.plantpose"


def module(name):
    return __import__(f"{EXTENSION}.{name}", fromlist=["*"])


def window():
    return bpy.context.window_manager.windows[0]


def area():
    return next(area for area in window().screen.areas if area.type in ("VIEW_3D", "PREFERENCES"))


def region(kind):
    return next(region for region in area().regions if region.type == kind)


def scene():
    return window().scene


def active():
    return window().view_layer.objects.active


def wait(turns=3):
    for _ in range(turns):
        yield


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        yield 0.2


_pointer = [0, 0]


def move(x, y):
    _pointer[:] = int(x), int(y)
    window().event_simulate("MOUSEMOVE", "NOTHING", x=int(x), y=int(y))
    yield


def press(key, **modifiers):
    for value in ("PRESS", "RELEASE"):
        window().event_simulate(key, value, x=_pointer[0], y=_pointer[1], **modifiers)
        yield
    yield from wait()


def write(text):
    for character in text:
        window().event_simulate("A", "PRESS", unicode=character, x=_pointer[0], y=_pointer[1])
    yield from press("RET")


def over_viewport():
    view = region("WINDOW")
    yield from move(view.x + view.width * 0.4, view.y + view.height * 0.5)


def click_at(point):
    """Click where a point of the world shows in the viewport."""
    from bpy_extras.view3d_utils import location_3d_to_region_2d

    view = region("WINDOW")
    x, y = location_3d_to_region_2d(view, area().spaces.active.region_3d, point)
    yield from move(view.x + round(x), view.y + round(y))
    yield from press("LEFTMOUSE")


def _hovered():
    """The operator call or the property under the pointer, as Blender's own copy commands say."""
    with bpy.context.temp_override(window=window(), area=area(), region=region("UI")):
        if bpy.ops.ui.copy_python_command_button.poll():
            bpy.ops.ui.copy_python_command_button()
            return bpy.context.window_manager.clipboard
        return f"{bpy.context.property[1]}$" if bpy.context.property else ""


def find(text):
    """Move the pointer down the sidebar until it is over a button for `text`."""
    sidebar = region("UI")
    yield from wait()
    for share in (0.66, 0.25, 0.82):
        for y in range(sidebar.y + sidebar.height - 30, sidebar.y - 18, -18):
            yield from move(sidebar.x + sidebar.width * share, y)
            # Blender reports the hovered button a turn late, so a hit is looked at again.
            for place in (y, y + 18) if text in _hovered() else ():
                yield from move(_pointer[0], place)
                yield from wait()
                if text in _hovered():
                    return
    raise AssertionError(f"the sidebar has no button for {text}")


def click(text):
    yield from find(text)
    yield from press("LEFTMOUSE")


def menu_beside(text):
    """A menu does not say what it is, so it is found by the button to its right."""
    yield from find(text)
    yield from move(region("UI").x + 100, _pointer[1])
    yield from press("LEFTMOUSE")


def fill(name, text):
    """Paste into a property's field."""
    yield from find(f"{name}$")
    bpy.context.window_manager.clipboard = str(text)
    yield from press("V", ctrl=True)


_visible = set()


def show(*labels):
    """Show only these panels, unfolded. Python can neither find nor open a panel's header."""
    _visible.clear()
    _visible.update(labels)
    region("UI").tag_redraw()
    yield from wait()


def _filter_panels():
    panels = [cls for cls in module("registration").CLASSES if issubclass(cls, bpy.types.Panel)]
    for panel in reversed(panels):
        bpy.utils.unregister_class(panel)
    for panel, own in [(panel, getattr(panel, "poll", None)) for panel in panels]:
        panel.poll = _poll(own)
        panel.bl_options = set()
        bpy.utils.register_class(panel)


def _poll(own):
    return classmethod(lambda cls, context: cls.bl_label in _visible and (not own or own(context)))


def picture(name):
    yield from move(area().x + 200, area().y + area().height - 8)
    yield 0.5
    yield from wait()
    if folder := os.environ.get("PLANTPOSE_PICTURES"):
        from PIL import ImageGrab

        view, top = area(), window().height - area().y - area().height
        shot = ImageGrab.grab(xdisplay=os.environ["DISPLAY"])
        shot = shot.crop((view.x, top, view.x + view.width, top + view.height))
        shot.convert("RGB").save(Path(folder, f"{name}.webp"), quality=80)


def _start():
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
    _filter_panels()
    bpy.context.preferences.view.show_tooltips = False
    bpy.context.preferences.view.smooth_view = 0
    bpy.context.preferences.system.viewport_aa = "FXAA"

    def steps():
        yield from _start()
        yield from workflow
        print("workflow passed")

    playing = steps()

    def turn():
        try:
            return next(playing) or 0.001
        except StopIteration:
            pass
        except Exception:
            traceback.print_exc()
            list(picture(f"failure-{sys.argv[-2]}"))
        module("operators.jobs").stop_all()
        sys.stdout.flush()
        os._exit(0)

    bpy.app.timers.register(turn, persistent=True)
