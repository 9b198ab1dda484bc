"""Recipes, previews and rendering datasets."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from bpy.props import EnumProperty, StringProperty

from . import jobs
from .base import (
    FileOperator,
    FruitOperator,
    Operator,
    SaveOperator,
    absolute,
    active_fruit,
    select,
    show_scene,
)
from .fruit_settings import preset_items
from .job_settings import read_recipe, write_recipe


def _arguments(context: Any, inputs: Path) -> dict[str, Any]:
    """`generate`'s arguments but for `out`, with the files that they name written to `inputs`."""
    from ..pipeline.sessions.authoring import write_inputs

    settings = context.scene.plantpose
    camera = settings.camera
    if camera == "FILE":
        camera = str(absolute(settings.camera_file, "a camera file"))
    files = write_inputs(
        active_fruit(context),
        read_recipe(settings.recipe),
        settings.distractors,
        settings.environment,
        inputs,
    )
    values = {name: getattr(settings, name) for name in ("scenes", "views", "seed", "crops")}
    return files | values | {"camera": camera, "workers": settings.workers or None}


def _dataset_arguments(context: Any) -> dict[str, Any]:
    """The inputs lie beside the dataset, where the copied command finds them too."""
    out = absolute(context.scene.plantpose.dataset, "the dataset's folder")
    return _arguments(context, out.parent / f"{out.name}-inputs") | {"out": str(out)}


class PLANTPOSE_OT_recipe_preset(Operator):
    """Fill in the recipe from a preset"""

    bl_idname, bl_label = "plantpose.recipe_preset", "Recipe Preset"
    preset: EnumProperty(name="Recipe", items=preset_items("recipes"), default="table")

    def run(self, context: Any) -> None:
        from ..formats.recipes import load_recipe

        write_recipe(context.scene.plantpose.recipe, load_recipe(self.preset))


class _RecipeFile(FileOperator):
    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    filter_glob: StringProperty(default="*.toml", options={"HIDDEN"})


class PLANTPOSE_OT_load_recipe(_RecipeFile):
    """Fill in the recipe from a TOML file"""

    bl_idname, bl_label = "plantpose.load_recipe", "Load Recipe"

    def run(self, context: Any) -> None:
        from ..formats.recipes import load_recipe

        write_recipe(
            context.scene.plantpose.recipe, load_recipe(absolute(self.filepath, "a recipe"))
        )


class PLANTPOSE_OT_save_recipe(_RecipeFile, SaveOperator):
    """Save the recipe as a TOML file, which the command line reads too"""

    bl_idname, bl_label, bl_options = "plantpose.save_recipe", "Save Recipe", set[str]()
    suffix = ".toml"

    def run(self, context: Any) -> str:
        from ..formats.recipes import save_recipe

        path = self.path()
        save_recipe(read_recipe(context.scene.plantpose.recipe), path)
        return f"Saved {path}"


class PLANTPOSE_OT_preview_scene(FruitOperator):
    """Drop one scene and place its cameras, in a Blender scene of its own"""

    bl_idname, bl_label, bl_options = "plantpose.preview_scene", "Preview", {"UNDO"}

    def run(self, context: Any) -> None:
        from ..pipeline.sessions.authoring import preview_scene

        select(context, active_fruit(context))
        with tempfile.TemporaryDirectory(prefix="plantpose-") as inputs:
            scene = preview_scene(
                _arguments(context, Path(inputs)),
                context.scene.plantpose.scene_number,
                context.scene,
            )
        show_scene(context, scene)


class PLANTPOSE_OT_close_preview(Operator):
    """Remove the preview and go back to your scene"""

    bl_idname, bl_label, bl_options = "plantpose.close_preview", "Close Preview", {"UNDO"}

    @classmethod
    def poll(cls, context: Any) -> bool:
        return context.scene.plantpose.home is not None and context.mode == "OBJECT"

    def run(self, context: Any) -> None:
        from ..scene.rendering.preview import remove_preview

        scene = context.scene
        show_scene(context, scene.plantpose.home, "PERSP")
        remove_preview(scene)


class PLANTPOSE_OT_test_frame(FruitOperator):
    """Render one scene, draw its labels, and estimate the whole job's time and size"""

    bl_idname, bl_label, bl_options = "plantpose.test_frame", "Test Frame", set[str]()

    def run(self, context: Any) -> None:
        from ..pipeline.sessions.authoring import test_scene

        inputs = Path(tempfile.mkdtemp(prefix="plantpose-"))
        try:
            arguments = _arguments(context, inputs) | {
                "scene": context.scene.plantpose.scene_number
            }
            jobs.start("test", test_scene, arguments, scratch=inputs)
        except BaseException:
            shutil.rmtree(inputs)
            raise


class PLANTPOSE_OT_render_dataset(FruitOperator):
    """Render the dataset in the background. If the folder has part of it, go on from there"""

    bl_idname, bl_label, bl_options = "plantpose.render_dataset", "Render Dataset", set[str]()

    def run(self, context: Any) -> None:
        from ..pipeline.generate import generate

        arguments = _dataset_arguments(context)
        jobs.start(
            "render",
            generate,
            arguments,
            lambda _: f"All {arguments['scenes']:,} scenes are done.",
        )


class PLANTPOSE_OT_copy_command(FruitOperator):
    """Copy the command that renders this dataset, and save its inputs beside the dataset"""

    bl_idname, bl_label, bl_options = "plantpose.copy_command", "Copy Command", set[str]()

    def run(self, context: Any) -> str:
        from ..pipeline.sessions.authoring import command_line

        context.window_manager.clipboard = command = command_line(_dataset_arguments(context))
        return f"Copied: {command}"


CLASSES = [
    PLANTPOSE_OT_recipe_preset,
    PLANTPOSE_OT_load_recipe,
    PLANTPOSE_OT_save_recipe,
    PLANTPOSE_OT_preview_scene,
    PLANTPOSE_OT_close_preview,
    PLANTPOSE_OT_test_frame,
    PLANTPOSE_OT_render_dataset,
    PLANTPOSE_OT_copy_command,
]
