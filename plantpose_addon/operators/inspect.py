"""Predicting on a photo, and looking at predictions beside scans."""

import tempfile
from pathlib import Path
from typing import Any

import bpy
from bpy.props import EnumProperty, FloatProperty, StringProperty
from bpy.types import Context

from ..core.custom_properties import PHOTO, WARNINGS
from ..core.errors import PlantPoseError
from . import jobs
from .align import units_or_length
from .base import FileOperator, absolute_path, chosen_model, show_scene
from .properties import UNIT_ITEMS

# As in `formats.imaging.images`, which is too heavy to import when the extension is enabled.
_PHOTO_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
    ".heic",
    ".heif",
    ".hif",
)


def _show_prediction(context: Context, path: Path, image_name: str = "") -> str:
    """Switch to a new scene with the prediction, which keeps the fields that fit the next photo."""
    from ..pipeline.sessions.prediction import new_prediction_scene

    scene, image = new_prediction_scene(path, image_name)
    previous = context.scene.plantpose
    scene.plantpose.photo_camera = previous.photo_camera
    scene.plantpose.photo_model = previous.photo_model
    scene.plantpose.photo_detector = previous.photo_detector
    show_scene(context, scene)
    return " ".join([f"{len(image.fruit)} fruit in {image.name}.", *scene[WARNINGS].splitlines()])


def _show_outcome(folder: Path, failure: dict[str, Any] | None) -> str:
    """Show what `predict_photo` wrote, and then raise its error if it had one."""
    message = _show_prediction(bpy.context, folder)
    if failure is not None:
        raise PlantPoseError(**failure)
    return message


class PLANTPOSE_OT_predict(FileOperator):
    """Find the fruit in a photo, and show them in front of it in a new scene"""

    bl_idname = "plantpose.predict"
    bl_label = "Predict on Photo"
    bl_options = set[str]()

    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    filter_glob: StringProperty(
        default=";".join(f"*{suffix}" for suffix in _PHOTO_SUFFIXES), options={"HIDDEN"}
    )

    def run(self, context: Context) -> None:
        from ..pipeline.photo_prediction import predict_photo

        settings = context.scene.plantpose
        arguments: dict[str, Any] = {}
        if settings.photo_camera:
            arguments["camera"] = absolute_path(settings.photo_camera, "the camera")
        if settings.photo_depth:
            arguments["depth"] = absolute_path(settings.photo_depth, "the depth")
        if settings.annotate.depth_scale:
            arguments["depth_scale"] = settings.annotate.depth_scale
        if settings.photo_detector:
            arguments["detector"] = absolute_path(settings.photo_detector, "the detector")
        arguments["model"] = chosen_model(settings.photo_model)
        arguments["inputs"] = absolute_path(self.filepath, "a photo")

        out = Path(tempfile.mkdtemp(prefix="plantpose-"))
        arguments["out"] = out
        jobs.start(
            "predict",
            predict_photo,
            arguments,
            on_result=lambda failure: _show_outcome(out, failure),
            scratch=out,
        )


class PLANTPOSE_OT_import_prediction(FileOperator):
    """Show one photo of a predictions.json in a new scene, with its fruit in front of it"""

    bl_idname = "plantpose.import_prediction"
    bl_label = "Import Prediction"
    bl_options = {"UNDO"}

    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    filter_glob: StringProperty(default="*.json", options={"HIDDEN"})
    image: StringProperty(
        name="Photo",
        description="Its name, as in the overlays folder. Empty for the first",
        options={"SKIP_SAVE"},
    )

    def run(self, context: Context) -> str:
        return _show_prediction(
            context, absolute_path(self.filepath, "a predictions.json"), self.image
        )


class PLANTPOSE_OT_import_scan(FileOperator):
    """Add a scan in green: at its true pose if you have one, or else beside the prediction"""

    bl_idname = "plantpose.import_scan"
    bl_label = "Add Scan"
    bl_options = {"UNDO"}

    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    filter_glob: StringProperty(default="*.obj;*.ply;*.stl;*.gltf;*.glb", options={"HIDDEN"})
    units: EnumProperty(
        name="Units",
        items=UNIT_ITEMS,
    )
    length_mm: FloatProperty(
        name="Length (mm)",
        description="The scan's true length, in place of units. 0 for none",
        min=0,
    )

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Predict on a photo or import a prediction first")
        return PHOTO in context.scene and context.scene.camera is not None

    def run(self, context: Context) -> None:
        from ..pipeline.sessions.prediction import add_scan

        settings = context.scene.plantpose
        units, length_mm = units_or_length(self)
        add_scan(
            context.scene,
            absolute_path(self.filepath, "a scan"),
            units=units,
            length_mm=length_mm,
            pose_file=absolute_path(settings.true_pose, "the pose") if settings.true_pose else None,
            object_id=settings.true_id,
        )


class PLANTPOSE_FH_photo(bpy.types.FileHandler):
    """Predicts on a photo that is dropped on our sidebar."""

    bl_label = "Predict on Photo"
    bl_import_operator = "plantpose.predict"
    bl_file_extensions = ";".join(_PHOTO_SUFFIXES)

    @classmethod
    def poll_drop(cls, context: Context) -> bool:
        return context.region is not None and context.region.active_panel_category == "PLANTPose"


CLASSES = [
    PLANTPOSE_FH_photo,
    PLANTPOSE_OT_predict,
    PLANTPOSE_OT_import_prediction,
    PLANTPOSE_OT_import_scan,
]
