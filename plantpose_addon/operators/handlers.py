"""The functions that Blender calls: to follow lattices and scans, and to draw over the viewport."""

import contextlib
from pathlib import Path

import bpy
from bpy.types import Context, Depsgraph, Object, Scene

from ..core.custom_properties import ANNOTATIONS, REVIEW
from ..core.errors import PlantPoseError
from . import annotate
from .base import active_fruit
from .pairs import PICKED_POINTS


@bpy.app.handlers.persistent
def follow_lattices(scene: Scene, depsgraph: Depsgraph) -> None:
    """Deform each fruit whose lattice has just been edited."""
    if not depsgraph.id_type_updated("LATTICE"):
        return
    for update in depsgraph.updates:
        updated = update.id.original
        if isinstance(updated, Object) and _is_fruit_lattice(updated):
            from ..scene.authoring import rig

            # The panel says what is wrong with a rig.
            with contextlib.suppress(PlantPoseError):
                rig.refresh(updated.parent)


@bpy.app.handlers.persistent
def before_save(filepath: str, *_: object) -> None:
    """Let the saved file find its annotations and evaluations after they have moved together."""
    # The start-up file has no path.
    if filepath and shows_a_folder():
        from ..pipeline.sessions.scene_folders import store_routes

        store_routes(bpy.data.scenes, Path(filepath))


@bpy.app.handlers.persistent
def after_save(*_: object) -> None:
    """Undo `before_save` in the open file."""
    if shows_a_folder():
        from ..pipeline.sessions.scene_folders import drop_routes

        drop_routes(bpy.data.scenes)


def draw_in_world() -> None:
    """Draw a photo's depth cloud in the free view, and the active fruit's overlay."""
    context = bpy.context
    has_photo = REVIEW in context.scene or ANNOTATIONS in context.scene
    if has_photo and context.region_data.view_perspective != "CAMERA":
        from ..scene.viewport import depth_cloud

        depth_cloud.draw(context.scene)
    fruit = _fruit_with_overlay(context)
    if fruit is not None:
        from ..scene.authoring import overlay, rig

        with contextlib.suppress(PlantPoseError):
            overlay.draw(fruit, rig.read_deformation(fruit))


def draw_on_screen() -> None:
    """Draw the points that have been picked in pairs."""
    if PICKED_POINTS:
        from ..scene.viewport import hud

        hud.draw(bpy.context, [], PICKED_POINTS)


def let_go() -> None:
    """Stop the timer and free the caches, as the extension is disabled."""
    annotate.stop_saving()
    _free_caches()


def shows_a_folder() -> bool:
    """Whether any scene shows the photos of annotations, a dataset or a review."""
    return any(ANNOTATIONS in scene or REVIEW in scene for scene in bpy.data.scenes)


def _free_caches() -> None:
    """Free the large arrays, since Blender keeps a disabled extension's modules."""
    # Disabling must not load SciPy, and these two modules need only NumPy.
    from ..core.shape import shape_space
    from ..scene.viewport import depth_cloud

    shape_space.clear_cache()
    depth_cloud.forget()


def _is_fruit_lattice(obj: Object) -> bool:
    parent = obj.parent
    return parent is not None and parent.plantpose.is_fruit and parent.plantpose.cage == obj


def _fruit_with_overlay(context: Context) -> Object | None:
    """The fruit that is active itself or through its lattice, if it and overlays are visible."""
    if context.object is None:
        return None
    fruit = active_fruit(context)
    if fruit is None or context.object not in (fruit, fruit.plantpose.cage):
        return None
    if fruit.visible_get() and context.space_data.overlay.show_overlays:
        return fruit
    return None


HANDLERS = [
    ("depsgraph_update_post", follow_lattices),
    ("save_pre", before_save),
    ("save_post", after_save),
    ("save_post_fail", after_save),
]
DRAW_HANDLERS = [("POST_VIEW", draw_in_world), ("POST_PIXEL", draw_on_screen)]
