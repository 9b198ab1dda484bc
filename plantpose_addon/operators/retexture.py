"""Retexturing from the sidebar."""

from typing import Any

import bpy
from bpy.props import IntProperty

from . import jobs
from .base import Operator, absolute
from .preferences import training_python


def _arguments(context: Any) -> dict[str, Any]:
    settings = context.scene.plantpose.retexture
    arguments = {
        name: getattr(settings, name) for name in ("fast", "low_memory", "keep_drifted", "download")
    }
    for name in ("model", "controlnet"):
        if text := getattr(settings, name).strip():
            is_id = (
                text.count("/") == 1 and not text.startswith(("/", ".", "~")) and ":" not in text
            )
            arguments[name] = text if is_id else absolute(text, f"the {name}")
    if settings.prompts:
        texts: dict[str, Any] = {
            kind: [] for kind in ("unripe", "ripe", "rotten", "blemishes", "style", "negative")
        }
        for prompt in settings.prompts:
            texts[prompt.kind].append(prompt.text.strip())
        texts |= {kind: ", ".join(texts[kind]) for kind in ("style", "negative")}
        arguments["prompts"] = texts | {"blemishes": texts["blemishes"] or [""]}
    return arguments | {
        "python": training_python(context),
        "online": bpy.app.online_access,
        "dataset": absolute(context.scene.plantpose.dataset, "the dataset's folder"),
    }


class PLANTPOSE_OT_preview_retexture(Operator):
    """Repaint one frame, and show it before and after with the true outline"""

    bl_idname, bl_label, bl_options = "plantpose.preview_retexture", "Preview", set[str]()

    def run(self, context: Any) -> None:
        from ..pipeline.process.environment import probe_and_inpaint

        arguments = _arguments(context) | {"scene": context.scene.plantpose.scene_number}
        jobs.start("retexture", probe_and_inpaint, arguments)


class PLANTPOSE_OT_retexture(Operator):
    """Repaint the dataset's fruit into a new dataset, in the background"""

    bl_idname, bl_label, bl_options = "plantpose.retexture", "Retexture", set[str]()

    def run(self, context: Any) -> None:
        from ..pipeline.process.environment import probe_and_inpaint

        out = absolute(context.scene.plantpose.retexture.out, "the new dataset's folder")
        jobs.start(
            "retexture",
            probe_and_inpaint,
            _arguments(context) | {"out": out},
        )


class PLANTPOSE_OT_edit_prompts(Operator):
    """Add a line. The first time, this lists the prompts of the dataset's fruit, to edit"""

    bl_idname, bl_label = "plantpose.edit_prompts", "Edit Prompts"

    def run(self, context: Any) -> None:
        from ..formats.dataset import Dataset
        from ..formats.prompts import load_prompts

        lines = context.scene.plantpose.retexture.prompts
        if lines:
            lines.add()
            return
        names = Dataset(
            absolute(context.scene.plantpose.dataset, "the dataset's folder")
        ).manifest.categories
        prompts = load_prompts(None, names[0] if len(names) == 1 else "any")
        for kind in prompts.__struct_fields__:
            texts = getattr(prompts, kind)
            for text in [texts] if isinstance(texts, str) else texts:
                line = lines.add()
                line.kind, line.text = kind, text


class PLANTPOSE_OT_remove_prompt(Operator):
    """Remove this line. With none left, each fruit's own prompts are used"""

    bl_idname, bl_label = "plantpose.remove_prompt", "Remove Prompt"
    index: IntProperty(options={"HIDDEN"})

    def run(self, context: Any) -> None:
        context.scene.plantpose.retexture.prompts.remove(self.index)


CLASSES = [
    PLANTPOSE_OT_preview_retexture,
    PLANTPOSE_OT_retexture,
    PLANTPOSE_OT_edit_prompts,
    PLANTPOSE_OT_remove_prompt,
]
