"""Dataset: the recipe, a look at one scene, and the batch render."""

from typing import Any

from ..operators import jobs
from ..operators.base import active_fruit
from ..operators.job_settings import LAYOUTS, SECTIONS
from .widgets import Panel, draw_job, draw_main_button, split

# The collection that a section can take from the open file.
_COLLECTIONS = {"distractors": "distractors", "surfaces": "environment"}


class PLANTPOSE_PT_dataset(Panel):
    bl_label, bl_order, bl_options = "Dataset", 30, {"DEFAULT_CLOSED"}

    @classmethod
    def poll(cls, context: Any) -> bool:
        return active_fruit(context) is not None or "render" in jobs.JOBS

    def draw(self, context: Any) -> None:
        layout, settings = self.layout, context.scene.plantpose
        layout.prop(settings, "dataset", text="", placeholder="Dataset folder")
        column = split(layout.column())
        column.prop(settings, "scenes")
        column.prop(settings, "views")
        column.prop(settings.recipe, "quality")
        column.prop(settings, "crops")
        if not jobs.is_running("render"):
            draw_main_button(layout, "plantpose.render_dataset", "RENDER_ANIMATION")
        draw_job(layout, context, "render")
        layout.operator("plantpose.copy_command", icon="COPYDOWN")


class PLANTPOSE_PT_try(Panel):
    bl_label, bl_parent_id = "Try One Scene", "PLANTPOSE_PT_dataset"

    def draw(self, context: Any) -> None:
        split(self.layout.column()).prop(context.scene.plantpose, "scene_number")
        row = self.layout.row(align=True)
        row.operator("plantpose.preview_scene")
        row.operator("plantpose.test_frame")
        draw_job(self.layout, context, "test")


class PLANTPOSE_PT_recipe(Panel):
    bl_label, bl_parent_id, bl_options = "Recipe", "PLANTPOSE_PT_dataset", {"DEFAULT_CLOSED"}

    def draw(self, context: Any) -> None:
        layout, settings = self.layout, context.scene.plantpose
        row = layout.row(align=True)
        row.operator_menu_enum("plantpose.recipe_preset", "preset", text="Preset", icon="PRESET")
        row.operator("plantpose.load_recipe", text="", icon="FILE_FOLDER")
        row.operator("plantpose.save_recipe", text="", icon="FILE_TICK")
        column = split(layout.column())
        column.prop(settings, "camera")
        if settings.camera == "FILE":
            column.prop(settings, "camera_file")
        column.prop(settings, "seed")
        column.prop(settings, "workers")
        layout.label(text="Layout weights")
        column = split(layout.column(align=True))
        for name in LAYOUTS:
            column.prop(settings.recipe, name)


def _section_panel(section: str) -> type:
    def draw(self: Any, context: Any) -> None:
        settings = context.scene.plantpose
        group, layout = getattr(settings.recipe, section), self.layout
        for name in SECTIONS[section].__struct_fields__:
            field = group.bl_rna.properties[name]
            if field.type == "ENUM":
                layout.grid_flow(columns=2, align=True).prop(group, name)
            elif getattr(field, "is_array", False):
                column = layout.column(align=True)
                column.label(text=field.name)
                column.row(align=True).prop(group, name, text="")
            else:
                layout.prop(
                    group,
                    name,
                    **({"text": "", "placeholder": field.name} if field.type == "STRING" else {}),
                )
        if section in _COLLECTIONS:
            layout.label(text=f"Collection as {_COLLECTIONS[section]}")
            layout.prop(settings, _COLLECTIONS[section], text="")

    members = {
        "bl_label": section.capitalize(),
        "bl_parent_id": "PLANTPOSE_PT_recipe",
        "bl_options": {"DEFAULT_CLOSED"},
        "draw": draw,
    }
    return type(f"PLANTPOSE_PT_recipe_{section}", (Panel,), members)


CLASSES = [
    PLANTPOSE_PT_dataset,
    PLANTPOSE_PT_try,
    PLANTPOSE_PT_recipe,
    *map(_section_panel, SECTIONS),
]
