"""Making undo read the whole file, once a scene shows photos.

Such a scene gets new images and objects between undo steps, as from the timeline or a job. Blender
skips a data-block that is the same in two steps, even if it has changed since, and frees whatever
the step does not hold. So it would leave one frame's fruit in another, or read freed memory.

Reading the whole file moves every data-block in memory, after which the quicker undo can mix them
up, as `benchmarks/blender_undo.py` shows. So we keep to it until another file is opened.
"""

import bpy

from .handlers import shows_a_folder

_reads_whole_file = False
_is_switched_off = False


@bpy.app.handlers.persistent
def before_undo(*_: object) -> None:
    """Switch Global Undo off for this one step, since Blender then skips nothing."""
    global _reads_whole_file, _is_switched_off
    if shows_a_folder():
        _reads_whole_file = True
    if _reads_whole_file and bpy.context.preferences.edit.use_global_undo:
        _set_global_undo(False)
        _is_switched_off = True


@bpy.app.handlers.persistent
def after_undo(*_: object) -> None:
    global _is_switched_off
    if _is_switched_off:
        _set_global_undo(True)
        _is_switched_off = False


@bpy.app.handlers.persistent
def after_load(*_: object) -> None:
    global _reads_whole_file
    _reads_whole_file = False


def _set_global_undo(is_on: bool) -> None:
    """Set the preference, without making Blender save the preferences for that."""
    preferences = bpy.context.preferences
    was_dirty = preferences.is_dirty
    preferences.edit.use_global_undo = is_on
    preferences.is_dirty = was_dirty


HANDLERS = [
    ("undo_pre", before_undo),
    ("redo_pre", before_undo),
    ("undo_post", after_undo),
    ("redo_post", after_undo),
    ("load_post", after_load),
]
