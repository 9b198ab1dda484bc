"""Our hooks into Blender: following lattices and scans, and drawing over the viewport."""

import contextlib
import sys
from typing import Any

import bpy

from ..core.custom_properties import ANNOTATIONS, FRAME, REVIEW
from ..core.errors import PlantPoseError
from . import annotate, review
from .base import active_fruit
from .pairs import MARKS

_drawing: list[Any] = []


@bpy.app.handlers.persistent
def follow_lattices(scene: Any, depsgraph: Any) -> None:
    if not depsgraph.id_type_updated("LATTICE"):
        return
    for update in depsgraph.updates:
        cage = update.id.original
        fruit = cage.parent if isinstance(cage, bpy.types.Object) else None
        if fruit and fruit.plantpose.is_fruit and fruit.plantpose.cage == cage:
            from ..scene.authoring import rig

            # The panel says what is wrong with a rig.
            with contextlib.suppress(PlantPoseError):
                rig.refresh(fruit)


def draw() -> None:
    context = bpy.context
    has_photo = REVIEW in context.scene or ANNOTATIONS in context.scene
    if has_photo and context.region_data.view_perspective != "CAMERA":
        from ..scene.viewport import depth_cloud

        depth_cloud.draw(context.scene)
    fruit = context.object and active_fruit(context)
    if (
        fruit
        and context.object in (fruit, fruit.plantpose.cage)
        and fruit.visible_get()
        and context.space_data.overlay.show_overlays
    ):
        from ..scene.authoring import overlay, rig

        with contextlib.suppress(PlantPoseError):
            overlay.draw(fruit, rig.read_sculpt(fruit))


def draw_text() -> None:
    context, lines = bpy.context, []
    if REVIEW in context.scene and context.space_data.overlay.show_overlays:
        from ..pipeline.sessions.review import captions

        with contextlib.suppress(PlantPoseError):
            lines = captions(review.review_of(context.scene), context.scene.get(FRAME, 0))
    if lines or MARKS:
        from ..scene.viewport import hud

        hud.draw(context, lines, MARKS)


def _handlers() -> list[tuple[Any, Any]]:
    hooks = bpy.app.handlers
    return [
        (hooks.depsgraph_update_post, follow_lattices),
        (hooks.depsgraph_update_post, annotate.save_soon),
        (hooks.load_post, annotate.after_load),
        *((hook, annotate.after_undo) for hook in (hooks.undo_post, hooks.redo_post)),
        *(
            (hook, review.after_load)
            for hook in (hooks.load_post, hooks.undo_post, hooks.redo_post)
        ),
    ]


def start() -> None:
    for hook, handler in _handlers():
        hook.append(handler)
    for painter, stage in ((draw, "POST_VIEW"), (draw_text, "POST_PIXEL")):
        _drawing.append(bpy.types.SpaceView3D.draw_handler_add(painter, (), "WINDOW", stage))


def stop() -> None:
    while _drawing:
        bpy.types.SpaceView3D.draw_handler_remove(_drawing.pop(), "WINDOW")
    for hook, handler in _handlers():
        hook.remove(handler)
    annotate.stop_saving()
    for name in ("core.shape.shape_space", "scene.authoring.overlay", "scene.viewport.depth_cloud"):
        if module := sys.modules.get(f"{str(__package__).rpartition('.')[0]}.{name}"):
            module.forget()
