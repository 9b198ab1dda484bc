"""Sculpting the lattice."""

from typing import Any

import bpy

from .base import FruitOperator, active_fruit, select
from .fruit_settings import zero_sliders


def set_shape(fruit: Any, offsets: Any) -> None:
    from ..scene.authoring import rig

    zero_sliders(fruit)
    rig.set_offsets(fruit, offsets)


class PLANTPOSE_OT_edit_lattice(FruitOperator):
    """Start or stop dragging the lattice's points in the viewport"""

    bl_idname, bl_label = "plantpose.edit_lattice", "Edit Lattice"

    def run(self, context: Any) -> None:
        from ..scene.authoring import rig

        fruit = active_fruit(context)
        rig.read_sculpt(fruit)
        cage = fruit.plantpose.cage
        if cage.mode == "EDIT":
            select(context, fruit)
            return
        cage.hide_viewport = False
        cage.hide_set(False)
        select(context, cage)
        bpy.ops.object.mode_set(mode="EDIT")


class PLANTPOSE_OT_randomise(FruitOperator):
    """Give the fruit a random shape within its bounds"""

    bl_idname, bl_label = "plantpose.randomise", "Randomise"
    seed: bpy.props.IntProperty(name="Seed", min=0)

    def invoke(self, context: Any, event: Any) -> set[str]:
        self.seed += 1
        return self.execute(context)

    def run(self, context: Any) -> None:
        import numpy as np

        from ..scene.authoring.fruit_objects import read_category

        fruit = active_fruit(context)
        set_shape(
            fruit,
            read_category(fruit).variation.sample(np.random.default_rng(self.seed), correct=False),
        )


class PLANTPOSE_OT_reset_lattice(FruitOperator):
    """Put the lattice's points back at rest"""

    bl_idname, bl_label = "plantpose.reset_lattice", "Reset"

    def run(self, context: Any) -> None:
        from ..scene.authoring import rig

        fruit = active_fruit(context)
        set_shape(fruit, 0 * rig.read_sculpt(fruit).raw)


class PLANTPOSE_OT_apply_correction(FruitOperator):
    """Move the lattice's points so that they hide no rotation or shift"""

    bl_idname, bl_label = "plantpose.apply_correction", "Apply Correction"

    def run(self, context: Any) -> None:
        from ..scene.authoring import rig

        fruit = active_fruit(context)
        sculpt = rig.read_sculpt(fruit)
        set_shape(fruit, sculpt.space.correct(sculpt.raw))


class PLANTPOSE_OT_rebuild_lattice(FruitOperator):
    """Make a new lattice that fits the mesh, and keep the shape"""

    bl_idname, bl_label = "plantpose.rebuild_lattice", "Rebuild Lattice"

    def run(self, context: Any) -> None:
        from ..scene.authoring import rig

        fruit = active_fruit(context)
        rig.rebuild(fruit)
        select(context, fruit)


class PLANTPOSE_OT_resize_lattice(FruitOperator):
    """Change the number of lattice points, and keep the shape"""

    bl_idname, bl_label = "plantpose.resize_lattice", "Lattice Size"
    size: bpy.props.IntVectorProperty(
        name="Points", size=3, min=2, max=64, default=(2, 2, 2), subtype="XYZ"
    )

    def invoke(self, context: Any, event: Any) -> set[str]:
        self.size = active_fruit(context).plantpose.size
        return context.window_manager.invoke_props_dialog(self)

    def run(self, context: Any) -> None:
        from ..scene.authoring import rig

        fruit = active_fruit(context)
        rig.rebuild(fruit, tuple(self.size))
        select(context, fruit)


CLASSES = [
    PLANTPOSE_OT_edit_lattice,
    PLANTPOSE_OT_randomise,
    PLANTPOSE_OT_reset_lattice,
    PLANTPOSE_OT_apply_correction,
    PLANTPOSE_OT_rebuild_lattice,
    PLANTPOSE_OT_resize_lattice,
]
