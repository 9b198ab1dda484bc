"""The two hooks that keep a fruit live: one follows its lattice, and one draws over it."""

import contextlib
import sys
from typing import Any

import bpy

from ..core.errors import PlantPoseError
from .base import active_fruit

_drawing: list[Any] = []


@bpy.app.handlers.persistent
def follow_lattices(scene: Any, depsgraph: Any) -> None:
    if not depsgraph.id_type_updated("LATTICE"):
        return
    for update in depsgraph.updates:
        cage = update.id.original
        fruit = cage.parent if isinstance(cage, bpy.types.Object) else None
        if fruit and fruit.plantpose.is_fruit and fruit.plantpose.cage == cage:
            from ..scene import rig

            # The panel says what is wrong with a rig.
            with contextlib.suppress(PlantPoseError):
                rig.refresh(fruit)


def draw() -> None:
    context = bpy.context
    fruit = context.object and active_fruit(context)
    if (
        fruit
        and context.object in (fruit, fruit.plantpose.cage)
        and fruit.visible_get()
        and context.space_data.overlay.show_overlays
    ):
        from ..scene import overlay, rig

        with contextlib.suppress(PlantPoseError):
            overlay.draw(fruit, rig.read_sculpt(fruit))


def start() -> None:
    bpy.app.handlers.depsgraph_update_post.append(follow_lattices)
    _drawing.append(bpy.types.SpaceView3D.draw_handler_add(draw, (), "WINDOW", "POST_VIEW"))


def stop() -> None:
    bpy.types.SpaceView3D.draw_handler_remove(_drawing.pop(), "WINDOW")
    bpy.app.handlers.depsgraph_update_post.remove(follow_lattices)
    for name in ("rig", "overlay"):
        if module := sys.modules.get(f"{str(__package__).rpartition('.')[0]}.scene.{name}"):
            module.forget()
