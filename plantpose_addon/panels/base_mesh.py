"""Base Mesh: start a fruit, shape it, check it and save it."""

from typing import Any

from ..core.errors import PlantPoseError
from ..operators.base import active_fruit
from .widgets import Panel, draw_text, split


class PLANTPOSE_PT_base_mesh(Panel):
    bl_label, bl_order = "Base Mesh", 10

    def draw(self, context: Any) -> None:
        layout, fruit = self.layout, active_fruit(context)
        if context.scene.plantpose.home:
            draw_text(layout, context, "This scene is a preview.")
            layout.operator("plantpose.close_preview", icon="LOOP_BACK")
            return
        row = layout.row(align=True)
        row.operator_menu_enum("plantpose.add_preset", "preset", text="Add Fruit", icon="ADD")
        row.operator("plantpose.load_category", text="", icon="FILE_FOLDER")
        layout.operator("plantpose.adopt", icon="MESH_DATA")
        if not fruit:
            draw_text(layout, context, "Start with a preset, or select a mesh of your own.", "INFO")
            return
        from ..scene.authoring.fruit_objects import is_as_grown

        settings, column = fruit.plantpose, split(layout.column())
        for name in ("name", "look", "symmetry"):
            column.prop(settings, name)
        row = column.row(align=True)
        row.prop(settings, "axis")
        row.operator("plantpose.fix", text="", icon="ARROW_LEFTRIGHT").item = "FLIP"
        if is_as_grown(fruit):
            sliders = column.column(align=True)
            for name in (
                ("length", "girth", "curve", "stem")
                if settings.axis == "x"
                else ("length", "girth", "stem")
            ):
                sliders.prop(settings, name)
        layout.operator("plantpose.save_category", icon="FILE_TICK")


class PLANTPOSE_PT_checklist(Panel):
    bl_label, bl_parent_id, bl_options = "Checklist", "PLANTPOSE_PT_base_mesh", {"DEFAULT_CLOSED"}

    @classmethod
    def poll(cls, context: Any) -> bool:
        return active_fruit(context) is not None

    def draw_header_preset(self, context: Any) -> None:
        items = _items(context)
        faults = 1 if isinstance(items, str) else sum(not item.passed for item in items)
        self.layout.label(
            text=f"{faults} to fix  " if faults else "", icon="ERROR" if faults else "CHECKMARK"
        )

    def draw(self, context: Any) -> None:
        items = _items(context)
        if isinstance(items, str):
            draw_text(self.layout, context, items, "ERROR")
            return
        column = self.layout.column(align=True)
        for item in items:
            row = column.row()
            row.label(text=item.text, icon="CHECKMARK" if item.passed else "ERROR")
            if not item.passed or item.key == "SIZE":
                button = row.row()
                button.ui_units_x = 2
                button.operator(
                    "plantpose.fix", text="Set" if item.passed else "Fix"
                ).item = item.key


def _items(context: Any) -> Any:
    """The checklist, or the reason why there is none."""
    from ..scene.authoring.checklist import checklist

    try:
        return checklist(active_fruit(context))
    except PlantPoseError as error:
        return str(error)


CLASSES = [PLANTPOSE_PT_base_mesh, PLANTPOSE_PT_checklist]
