"""Making, mending and saving base meshes."""

from typing import Any

import bpy
from bpy.props import EnumProperty, FloatProperty, StringProperty

from ..core.errors import PlantPoseError
from .base import FileOperator, FruitOperator, Operator, absolute, active_fruit, frame, select
from .fruit_settings import preset_items

_FIXES = {
    "TRANSFORM": "Apply the object's scale to the mesh",
    "MODIFIERS": "Apply the modifiers, except the lattice",
    "SIZE": "Give the mesh its true length",
    "AXES": "Lay the mesh along its own axes",
    "ORIGIN": "Put the origin in the middle of the mesh",
    "HOLES": "Fill the holes",
    "NORMALS": "Turn all normals outward",
    "FACES": "Thin the mesh to 30,000 triangles",
    "FLIP": "Turn the mesh end for end, if its stem is not at the positive end of its axis",
}


def _present(context: Any, fruit: Any) -> None:
    select(context, fruit)
    context.scene.plantpose.latest_fruit = fruit.name
    context.view_layer.update()
    frame(context, fruit.matrix_world.translation, max(fruit.dimensions))


class PLANTPOSE_OT_add_preset(Operator):
    """Add a procedural fruit at its true size, with a lattice around it"""

    bl_idname, bl_label = "plantpose.add_preset", "Add Fruit"
    preset: EnumProperty(name="Fruit", items=preset_items("fruit"), default="banana")

    def run(self, context: Any) -> None:
        from ..scene.authoring.fruit_objects import add_preset

        _present(context, add_preset(self.preset, context))


class PLANTPOSE_OT_adopt(Operator):
    """Make a base mesh from a copy of the selected meshes. They stay as they are"""

    bl_idname, bl_label = "plantpose.adopt", "Use Selected"

    @classmethod
    def poll(cls, context: Any) -> bool:
        cls.poll_message_set("Select a mesh in Object Mode")
        return context.mode == "OBJECT" and any(
            obj.type == "MESH" for obj in context.selected_objects
        )

    def run(self, context: Any) -> None:
        from ..scene.authoring.fruit_objects import adopt_objects

        _present(
            context,
            adopt_objects([obj for obj in context.selected_objects if obj.type == "MESH"], context),
        )


class PLANTPOSE_OT_fix(FruitOperator):
    bl_idname, bl_label = "plantpose.fix", "Fix"
    item: EnumProperty(
        items=[(key, key.capitalize(), text) for key, text in _FIXES.items()], options={"HIDDEN"}
    )
    length_mm: FloatProperty(
        name="True Length (mm)", default=190, min=2, max=2000, precision=0, step=100
    )

    @classmethod
    def description(cls, context: Any, properties: Any) -> str:
        return _FIXES[properties.item]

    def invoke(self, context: Any, event: Any) -> set[str]:
        return (
            context.window_manager.invoke_props_dialog(self)
            if self.item == "SIZE"
            else self.execute(context)
        )

    def draw(self, context: Any) -> None:
        if self.item == "SIZE":
            self.layout.prop(self, "length_mm")

    def run(self, context: Any) -> None:
        from ..scene.authoring.checklist import fix

        fruit = active_fruit(context)
        fix(fruit, self.item, self.length_mm / 1000)
        if self.item == "SIZE":
            _present(context, fruit)


class PLANTPOSE_OT_save_category(FileOperator, FruitOperator):
    """Save the fruit in a folder of its name, which the command line and colleagues can load"""

    bl_idname, bl_label, bl_options = "plantpose.save_category", "Save Category", set[str]()
    directory: StringProperty(subtype="DIR_PATH", options={"SKIP_SAVE"})
    overwrite: bpy.props.BoolProperty(
        name="Replace", description="Replace a category of the same name", options={"SKIP_SAVE"}
    )

    def run(self, context: Any) -> str:
        from ..pipeline.sessions.authoring import save_fruit

        fruit = active_fruit(context)
        folder = absolute(self.directory, "a folder") / bpy.path.clean_name(
            fruit.plantpose.name or fruit.name
        )
        if (folder / "category.json").exists() and not self.overwrite:
            raise PlantPoseError(
                f"{folder} holds a category already. Tick Replace, or rename this one."
            )
        save_fruit(fruit, folder)
        return f"Saved {folder}"


class PLANTPOSE_OT_load_category(FileOperator):
    """Add a fruit from a saved category: choose its category.json"""

    bl_idname, bl_label = "plantpose.load_category", "Load Category"
    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    filter_glob: StringProperty(default="*.json", options={"HIDDEN"})

    def run(self, context: Any) -> None:
        from ..formats.categories import load_category
        from ..scene.authoring.fruit_objects import add_category

        _present(
            context, add_category(load_category(absolute(self.filepath, "a category")), context)
        )


CLASSES = [
    PLANTPOSE_OT_add_preset,
    PLANTPOSE_OT_adopt,
    PLANTPOSE_OT_fix,
    PLANTPOSE_OT_save_category,
    PLANTPOSE_OT_load_category,
]
