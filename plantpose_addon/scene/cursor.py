"""The mouse cursor, which is all that Blender draws while an operator runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import bpy
from bpy.types import Context


@contextmanager
def waiting(context: Context) -> Iterator[None]:
    """Show the wait cursor, or else the progress that the work has reported."""
    window = None if bpy.app.background else context.window
    if window is None:
        yield
        return
    manager = context.window_manager
    window.cursor_modal_set("WAIT")
    manager.progress_begin(0, 1)
    try:
        yield
    finally:
        manager.progress_end()
        window.cursor_modal_restore()


def show_progress(share: float) -> None:
    """Tell how much of an operator's work is done. Outside of `waiting`, Blender ignores it.

    It is for work that takes seconds on a dense mesh.
    """
    bpy.context.window_manager.progress_update(share)
