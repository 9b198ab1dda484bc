"""Deforming a fruit through its lattice."""

import bpy
from bpy.props import IntProperty, IntVectorProperty
from bpy.types import Context, Event

from .base import FruitOperator, require_fruit, select


class PLANTPOSE_OT_edit_lattice(FruitOperator):
    """Start or stop dragging the lattice's points in the viewport"""

    bl_idname = "plantpose.edit_lattice"
    bl_label = "Edit Lattice"

    def run(self, context: Context) -> None:
        from ..scene.authoring import rig

        fruit = require_fruit(context)
        if rig.intact_lattice(fruit).mode == "EDIT":
            select(context, fruit)
        else:
            select(context, rig.reveal_lattice(fruit))
            bpy.ops.object.mode_set(mode="EDIT")


class PLANTPOSE_OT_randomise(FruitOperator):
    """Give the fruit a random shape within its bounds"""

    bl_idname = "plantpose.randomise"
    bl_label = "Randomise"

    seed: IntProperty(name="Seed", min=0)

    def invoke(self, context: Context, event: Event) -> set[str]:
        # Blender remembers the last seed, so each click gives a new shape.
        self.seed += 1
        return self.execute(context)

    def run(self, context: Context) -> None:
        from ..scene.authoring import deformation

        deformation.randomise(require_fruit(context), self.seed)


class PLANTPOSE_OT_reset_lattice(FruitOperator):
    """Put the lattice's points back at rest"""

    bl_idname = "plantpose.reset_lattice"
    bl_label = "Reset"

    def run(self, context: Context) -> None:
        from ..scene.authoring import deformation

        deformation.reset(require_fruit(context))


class PLANTPOSE_OT_apply_correction(FruitOperator):
    """Move the lattice's points so that their offsets contain no rotation or translation"""

    bl_idname = "plantpose.apply_correction"
    bl_label = "Apply Correction"

    def run(self, context: Context) -> None:
        from ..scene.authoring import deformation

        deformation.apply_correction(require_fruit(context))


class PLANTPOSE_OT_rebuild_lattice(FruitOperator):
    """Make a new lattice that fits the mesh, and keep the shape"""

    bl_idname = "plantpose.rebuild_lattice"
    bl_label = "Rebuild Lattice"

    def run(self, context: Context) -> None:
        from ..scene.authoring import rig

        fruit = require_fruit(context)
        rig.rebuild(fruit)
        select(context, fruit)


class PLANTPOSE_OT_resize_lattice(FruitOperator):
    """Change the number of lattice points, and keep the shape"""

    bl_idname = "plantpose.resize_lattice"
    bl_label = "Lattice Size"

    size: IntVectorProperty(name="Points", size=3, min=2, max=64, default=(2, 2, 2), subtype="XYZ")

    def invoke(self, context: Context, event: Event) -> set[str]:
        self.size = require_fruit(context).plantpose.size
        return context.window_manager.invoke_props_dialog(self)

    def run(self, context: Context) -> None:
        from ..scene.authoring import rig

        fruit = require_fruit(context)
        rig.rebuild(fruit, size=tuple(self.size))
        select(context, fruit)


CLASSES = [
    PLANTPOSE_OT_edit_lattice,
    PLANTPOSE_OT_randomise,
    PLANTPOSE_OT_reset_lattice,
    PLANTPOSE_OT_apply_correction,
    PLANTPOSE_OT_rebuild_lattice,
    PLANTPOSE_OT_resize_lattice,
]
