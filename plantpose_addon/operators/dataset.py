"""Recipes, previews and rendering datasets."""

import tempfile
from pathlib import Path
from typing import Any

from bpy.props import EnumProperty, StringProperty
from bpy.types import Context

from . import jobs
from .base import (
    FileOperator,
    FruitOperator,
    Operator,
    SaveOperator,
    absolute_path,
    require_fruit,
    select,
    show_scene,
)
from .command_line import generate_command
from .job_settings import CAMERA_FROM_FILE
from .properties import preset_items
from .recipe_settings import read_recipe, write_recipe


def scene_arguments(context: Context, inputs: Path) -> dict[str, Any]:
    """The keywords of `generate` that decide what a scene shows.

    The files that they name are written to the folder `inputs`.
    """
    from ..pipeline.sessions.authoring import write_inputs

    settings = context.scene.plantpose
    files = write_inputs(
        require_fruit(context),
        read_recipe(settings.recipe),
        inputs,
        distractors=settings.distractors,
        environment=settings.environment,
    )
    return files | _view_arguments(context)


def generate_arguments(context: Context) -> dict[str, Any]:
    """All keywords of `generate`. Its inputs lie beside the dataset, where a command finds them."""
    from ..pipeline.sessions.dataset_inputs import save_dataset_inputs

    settings = context.scene.plantpose
    out = absolute_path(settings.dataset, "the dataset's folder")
    view_arguments = _view_arguments(context)
    files = save_dataset_inputs(
        require_fruit(context),
        read_recipe(settings.recipe),
        out,
        distractors=settings.distractors,
        environment=settings.environment,
        **view_arguments,
    )
    return {
        **files,
        **view_arguments,
        "scenes": settings.scenes,
        "workers": settings.workers if settings.workers else None,
        "out": str(out),
    }


def _view_arguments(context: Context) -> dict[str, Any]:
    settings = context.scene.plantpose
    camera = settings.camera
    if camera == CAMERA_FROM_FILE:
        camera = str(absolute_path(settings.camera_file, "a camera file"))
    return {
        "views": settings.views,
        "seed": settings.seed,
        "crops": settings.crops,
        "camera": camera,
    }


class PLANTPOSE_OT_recipe_preset(Operator):
    """Fill in the recipe from a preset"""

    bl_idname = "plantpose.recipe_preset"
    bl_label = "Recipe Preset"

    preset: EnumProperty(name="Recipe", items=preset_items("recipes"), default="table")

    def run(self, context: Context) -> None:
        from ..formats.recipes import load_recipe

        write_recipe(context.scene.plantpose.recipe, load_recipe(self.preset))


class _RecipeFileOperator(FileOperator):
    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    filter_glob: StringProperty(default="*.toml", options={"HIDDEN"})


class PLANTPOSE_OT_load_recipe(_RecipeFileOperator):
    """Fill in the recipe from a TOML file"""

    bl_idname = "plantpose.load_recipe"
    bl_label = "Load Recipe"

    def run(self, context: Context) -> None:
        from ..formats.recipes import load_recipe

        recipe = load_recipe(absolute_path(self.filepath, "a recipe"))
        write_recipe(context.scene.plantpose.recipe, recipe)


class PLANTPOSE_OT_save_recipe(_RecipeFileOperator, SaveOperator):
    """Save the recipe as a TOML file, which the command line reads too"""

    bl_idname = "plantpose.save_recipe"
    bl_label = "Save Recipe"
    bl_options = set[str]()

    suffix = ".toml"

    def run(self, context: Context) -> str:
        from ..formats.recipes import save_recipe

        path = self.path()
        save_recipe(read_recipe(context.scene.plantpose.recipe), path)
        return f"Saved {path}"


class PLANTPOSE_OT_preview_scene(FruitOperator):
    """Drop one scene's objects and place its cameras, in a Blender scene of its own"""

    bl_idname = "plantpose.preview_scene"
    bl_label = "Preview"
    bl_options = {"UNDO"}

    def run(self, context: Context) -> None:
        from ..pipeline.sessions.authoring import preview_scene

        select(context, require_fruit(context))
        with tempfile.TemporaryDirectory(prefix="plantpose-") as inputs:
            preview = preview_scene(
                scene_number=context.scene.plantpose.scene_number,
                home=context.scene,
                **scene_arguments(context, Path(inputs)),
            )
        show_scene(context, preview)


class PLANTPOSE_OT_close_preview(Operator):
    """Remove the preview and go back to your scene"""

    bl_idname = "plantpose.close_preview"
    bl_label = "Close Preview"
    bl_options = {"UNDO"}

    @classmethod
    def poll(cls, context: Context) -> bool:
        return context.scene.plantpose.home is not None and context.mode == "OBJECT"

    def run(self, context: Context) -> None:
        from ..scene.rendering.preview import remove_preview

        preview = context.scene
        show_scene(context, preview.plantpose.home, view="PERSP")
        remove_preview(preview)


class PLANTPOSE_OT_test_frame(FruitOperator):
    """Render one scene, draw its labels, and estimate the whole job's time and size"""

    bl_idname = "plantpose.test_frame"
    bl_label = "Test Frame"
    bl_options = set[str]()

    def run(self, context: Context) -> None:
        from ..pipeline.sessions.authoring import render_test_frame

        settings = context.scene.plantpose
        with jobs.new_scratch() as inputs:
            arguments = scene_arguments(context, inputs)
            arguments["scene_number"] = settings.scene_number
            arguments["scenes"] = settings.scenes
            jobs.start("test", render_test_frame, arguments, scratch=inputs)


class PLANTPOSE_OT_render_dataset(FruitOperator):
    """Render the dataset in the background. If the folder has part of it, go on from there"""

    bl_idname = "plantpose.render_dataset"
    bl_label = "Render Dataset"
    bl_options = set[str]()

    def run(self, context: Context) -> None:
        from ..pipeline.generate import generate

        # A running job may still be reading the inputs that are about to be written.
        jobs.require_idle("render")
        arguments = generate_arguments(context)
        message = f"All {arguments['scenes']:,} scenes are done."
        jobs.start("render", generate, arguments, on_result=lambda result: message)


class PLANTPOSE_OT_copy_command(FruitOperator):
    """Copy the command that renders this dataset, and save its inputs beside the dataset"""

    bl_idname = "plantpose.copy_command"
    bl_label = "Copy Command"
    bl_options = set[str]()

    def run(self, context: Context) -> str:
        command = generate_command(generate_arguments(context))
        context.window_manager.clipboard = command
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
