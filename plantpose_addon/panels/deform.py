"""Deform: sculpt the lattice, see it corrected, and set how the category varies."""

import math
from typing import Any

from ..core.errors import PlantPoseError
from ..core.shape.bounds import Bounds
from ..operators.base import active_fruit
from ..operators.fruit_settings import SLIDERS
from .widgets import Panel, draw_main_button, draw_text, split


def _sculpt(context: Any) -> Any:
    """The active fruit's sculpt, or the reason why there is none."""
    from ..scene.authoring import rig

    try:
        return rig.read_sculpt(active_fruit(context))
    except PlantPoseError as error:
        return str(error)


class PLANTPOSE_PT_deform(Panel):
    bl_label, bl_order = "Deform", 20

    @classmethod
    def poll(cls, context: Any) -> bool:
        return active_fruit(context) is not None

    def draw(self, context: Any) -> None:
        layout, fruit, sculpt = self.layout, active_fruit(context), _sculpt(context)
        if isinstance(sculpt, str):
            draw_text(layout, context, sculpt, "ERROR")
            if not fruit.data.is_editmode:
                draw_main_button(layout, "plantpose.rebuild_lattice", "MOD_LATTICE")
            return
        settings = fruit.plantpose
        editing = settings.cage.mode == "EDIT"
        draw_main_button(
            layout,
            "plantpose.edit_lattice",
            "MOD_LATTICE",
            text="Done" if editing else "Edit Lattice",
            depress=editing,
        )
        column = split(layout.column(align=True))
        for name in SLIDERS:
            column.prop(settings, name)
        row = layout.row(align=True)
        row.operator("plantpose.randomise")
        row.operator("plantpose.reset_lattice")
        layout.operator(
            "plantpose.resize_lattice", text=f"{' × '.join(map(str, settings.size))} Points"
        )
        if len(sculpt.space.folded(sculpt.shown)):
            draw_text(layout, context, "The mesh folds at the red crosses.", "ERROR")


class _Part(Panel):
    bl_parent_id = "PLANTPOSE_PT_deform"

    @classmethod
    def poll(cls, context: Any) -> bool:
        return active_fruit(context) is not None and not isinstance(_sculpt(context), str)


class PLANTPOSE_PT_correction(_Part):
    bl_label = "Correction"

    def draw(self, context: Any) -> None:
        layout, settings = self.layout, active_fruit(context).plantpose
        turn, shift, largest = _sculpt(context).figures()
        column = layout.column(align=True)
        column.label(text=f"Removed: {math.degrees(turn):.1f}°, {shift * 1000:.1f} mm")
        for name in ("correct", "show_ghost", "show_range", "show_heat"):
            column.prop(settings, name)
        if settings.show_heat:
            column.label(text=f"Blue 0, red {largest * 1000:.1f} mm")
        layout.operator("plantpose.apply_correction")


class PLANTPOSE_PT_variation(_Part):
    bl_label, bl_options = "Variation", {"DEFAULT_CLOSED"}

    def draw(self, context: Any) -> None:
        layout, settings = self.layout, active_fruit(context).plantpose
        row = layout.row(align=True)
        row.operator(
            "plantpose.show_gallery",
            text="Shuffle" if settings.gallery else "Show Gallery",
            icon="IMGDISPLAY",
        )
        if settings.gallery:
            row.operator("plantpose.clear_gallery", text="", icon="X")
        column = split(layout.column(align=True))
        for name in Bounds.__struct_fields__:
            column.prop(settings.bounds, name)


class PLANTPOSE_PT_examples(_Part):
    bl_label, bl_options = "Examples", {"DEFAULT_CLOSED"}

    def draw(self, context: Any) -> None:
        layout, settings = self.layout, active_fruit(context).plantpose
        row = layout.row()
        row.template_list(
            "UI_UL_list",
            "plantpose_examples",
            settings,
            "examples",
            settings,
            "example_index",
            rows=3,
        )
        buttons = row.column(align=True)
        for name, icon in (("keep", "ADD"), ("remove", "REMOVE"), ("recall", "LOOP_BACK")):
            buttons.operator(f"plantpose.{name}_example", text="", icon=icon)
        layout.operator("plantpose.derive_variation")
        layout.prop(settings, "use_examples")


CLASSES = [
    PLANTPOSE_PT_deform,
    PLANTPOSE_PT_correction,
    PLANTPOSE_PT_variation,
    PLANTPOSE_PT_examples,
]
