"""Training from the sidebar."""

from typing import Any

import bpy

from ..core.errors import PlantPoseError
from . import jobs
from .base import Operator, absolute, chosen_model
from .preferences import training_python


class PLANTPOSE_OT_train(Operator):
    """Train a model on the dataset in the background. If the folder has a run, go on from there"""

    bl_idname, bl_label, bl_options = "plantpose.train", "Train", set[str]()

    def run(self, context: Any) -> None:
        from ..formats.models import CHECKPOINT
        from ..pipeline.process.environment import probe_and_train

        settings = context.scene.plantpose
        arguments = {
            "python": training_python(context),
            "datasets": absolute(settings.dataset, "the dataset's folder"),
            "out": absolute(settings.model, "the model's folder"),
            "method": settings.method,
            "minutes": settings.minutes,
            "backbone": settings.backbone.strip() or None,
            "pretrained": settings.pretrained,
            "start_from": chosen_model(settings.start_from),
            "sketches": round(settings.sketches, 6),
        }
        has_weights = arguments["start_from"] or (arguments["out"] / CHECKPOINT).exists()
        if settings.pretrained and not has_weights and not bpy.app.online_access:
            raise PlantPoseError(
                "Pretrained weights are downloaded. Allow Online Access in Blender's System "
                "preferences, or untick Pretrained."
            )
        jobs.start("train", probe_and_train, arguments)


CLASSES = [PLANTPOSE_OT_train]
