"""A newcomer's first minute, from the start-up scene to a set. Run by `test_home.py`."""

import ctypes
import sys
from pathlib import Path
from unittest import mock

import bpy
import numpy as np
from bl_ext.user_default.plantpose.operators import base_mesh, jobs
from bl_ext.user_default.plantpose.scene.authoring import fruit_objects
from bpy_extras.view3d_utils import location_3d_to_region_2d, region_2d_to_origin_3d

sys.path.insert(0, str(Path(__file__).parent))
from simulated_user import (
    active,
    area,
    click,
    fill,
    over_viewport,
    picture,
    press,
    region,
    run,
    scene,
    show,
    undo,
    until,
    viewport,
    wait,
    window,
    write,
)
from workflows import shape


def search(text):
    """Run a menu's entry through F3."""
    yield from over_viewport()
    yield from press("F3")
    yield from write(text)
    yield from wait()


def is_in_plain_sight(obj):
    """Whether the middle of an object's box is in the viewport, with no other object before it."""
    view = region("WINDOW")
    middle = obj.matrix_world.translation
    pixel = location_3d_to_region_2d(view, viewport(), middle)
    eye = region_2d_to_origin_3d(view, viewport(), pixel)
    depsgraph = window().view_layer.depsgraph
    hit = scene().ray_cast(depsgraph, eye, middle - eye, distance=(middle - eye).length)[4]
    return 0 < pixel.x < view.width and 0 < pixel.y < view.height and hit in (None, obj)


class CursorImage(ctypes.Structure):
    """The start of XFixesCursorImage."""

    _fields_ = [("place_and_size", ctypes.c_short * 6), ("serial", ctypes.c_ulong)]


def shown_cursor():
    """The X server's number for the cursor that is on the screen."""
    x11 = ctypes.CDLL("libX11.so.6")
    fixes = ctypes.CDLL("libXfixes.so.3")
    x11.XOpenDisplay.restype = ctypes.c_void_p
    fixes.XFixesGetCursorImage.restype = ctypes.POINTER(CursorImage)
    display = ctypes.c_void_p(x11.XOpenDisplay(None))
    serial = fixes.XFixesGetCursorImage(display).contents.serial
    x11.XCloseDisplay(display)
    return serial


def focus_window():
    """Blender shows progress only in the active window, and no window manager makes one so."""
    x11 = ctypes.CDLL("libX11.so.6")
    x11.XOpenDisplay.restype = ctypes.c_void_p
    display = ctypes.c_void_p(x11.XOpenDisplay(None))
    root = ctypes.c_ulong(x11.XDefaultRootWindow(display))
    under_pointer = ctypes.c_ulong()
    unused = ctypes.byref(ctypes.c_ulong())
    x11.XQueryPointer(display, root, unused, ctypes.byref(under_pointer), *[unused] * 5)
    x11.XSetInputFocus(display, under_pointer, 0, 0)
    x11.XCloseDisplay(display)


def wait_cursor():
    focus_window()
    yield from over_viewport()
    window().cursor_modal_set("WAIT")
    waiting = shown_cursor()
    window().cursor_modal_restore()
    assert shown_cursor() != waiting
    seen = []
    usual = shown_cursor()

    def watch(module, name):
        function = getattr(module, name)

        def watched(*arguments):
            seen.append(shown_cursor())
            return function(*arguments)

        return mock.patch.object(module, name, watched)

    with watch(fruit_objects, "show_progress"), watch(base_mesh, "_focus_on"):
        yield from search("PLANTPose Lime")
    assert seen[0] == waiting and len({usual, *seen}) == 1 + len(seen) > 2
    assert shown_cursor() == usual


def first_minute():
    area().spaces.active.show_region_ui = False
    yield from show("Base Mesh", "Deform", "Next Step")
    yield from search("PLANTPose Banana")
    yield from until(lambda: region("UI").active_panel_category == "PLANTPose", seconds=30)
    assert area().spaces.active.show_region_ui
    assert is_in_plain_sight(bpy.data.objects["Banana"]) and "Cube" in scene().objects
    yield from undo_a_slider_in_edit_mode()
    yield from own_set()


def undo_a_slider_in_edit_mode():
    yield from show("Deform")
    yield from search("PLANTPose Edit Lattice")
    yield from over_viewport()
    yield from press("A")
    yield from press("S")
    yield from write("1.3")
    moved = shape()
    yield from fill("bend", 0.2)
    bent = shape()
    assert not np.allclose(bent, moved, atol=1e-3)
    yield from undo()
    assert np.allclose(shape(), moved, atol=1e-6) and active().parent.plantpose.bend == 0
    yield from undo(redo=True)
    assert np.allclose(shape(), bent, atol=1e-6) and active().parent.plantpose.bend > 0.19
    yield from press("TAB")


def own_set():
    yield from search("PLANTPose Drop Zone")
    assert active().name == "Drop Zone" and scene().plantpose.sidebar.task == "RENDER"
    yield from show("Dataset", "Try One Scene", "Your Own Set")
    yield from search("PLANTPose Render Dataset")
    assert "Choose the dataset's folder" in jobs.REFUSALS["render"]

    distance = viewport().view_distance
    before = set(bpy.data.user_map())
    yield from search("PLANTPose Preview")
    scene().plantpose.home.plantpose.recipe.fruit.count = (2, 2)
    yield from click("preview_scene(")
    fruit = [obj for obj in scene().objects if obj.pass_index]
    assert len(fruit) == 2 and all(obj.location.z > 1 for obj in fruit)
    yield from picture("own-set")
    yield from search("PLANTPose Play Physics")
    yield from until(lambda: scene().frame_current > scene().frame_start, seconds=30)
    yield from search("PLANTPose Play Physics")
    assert scene().frame_current == scene().frame_start

    yield from click("close_preview")
    assert {block.name for block in set(bpy.data.user_map()) - before} == set()
    assert viewport().view_perspective == "PERSP" and viewport().view_distance == distance
    bpy.ops.wm.read_homefile()
    assert not jobs.REFUSALS


if __name__ == "__main__":
    workflows = {"first_minute": first_minute, "wait_cursor": wait_cursor}
    run(workflows[sys.argv[-2]]())
