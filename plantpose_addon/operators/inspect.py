"""Predicting on a photo, and looking at predictions beside scans."""

import tempfile
from pathlib import Path
from typing import Any

import bpy
from bpy.props import EnumProperty, FloatProperty, StringProperty

from ..core.custom_properties import PHOTO
from ..core.errors import PlantPoseError
from . import jobs
from .align import size_fields
from .base import FileOperator, absolute, chosen_model, show_scene


def _show(context: Any, path: Path, name: str = "") -> str:
    from ..formats.results.predictions import read_predictions
    from ..scene.viewport.inspection import show_prediction

    images = read_predictions(path).images
    record = next((image for image in images if name in ("", image.name)), None)
    if record is None:
        raise PlantPoseError(
            f"{path} has no image {name}. It has: {', '.join(i.name for i in images[:10])}."
        )
    scene = show_prediction(path if path.is_dir() else path.parent, record)
    for key in ("photo_camera", "photo_model", "photo_detector"):
        setattr(scene.plantpose, key, getattr(context.scene.plantpose, key))
    show_scene(context, scene)
    return f"{len(record.fruit)} fruit in {record.name}."


class PLANTPOSE_OT_predict(FileOperator):
    """Find the fruit in a photo, and show them before it in a new scene"""

    bl_idname, bl_label, bl_options = "plantpose.predict", "Predict on Photo", set[str]()
    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    filter_glob: StringProperty(
        default="*.jpg;*.jpeg;*.png;*.tif;*.tiff;*.webp;*.bmp", options={"HIDDEN"}
    )

    def run(self, context: Any) -> None:
        from ..pipeline.predict import predict

        settings = context.scene.plantpose
        paths = {key: getattr(settings, f"photo_{key}") for key in ("camera", "depth", "detector")}
        arguments: dict[str, Any] = {
            key: absolute(path, f"the {key}") for key, path in paths.items() if path
        }
        arguments["model"] = chosen_model(settings.photo_model)
        arguments["depth_scale"] = settings.annotate.depth_scale or None
        arguments["inputs"] = absolute(self.filepath, "a photo")
        arguments["out"] = out = Path(tempfile.mkdtemp(prefix="plantpose-"))
        jobs.start("predict", predict, arguments, lambda _: _show(bpy.context, out), out)


class PLANTPOSE_OT_import_prediction(FileOperator):
    """Show one photo of a predictions.json in a new scene, with its fruit before it"""

    bl_idname, bl_label, bl_options = "plantpose.import_prediction", "Import Prediction", {"UNDO"}
    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    filter_glob: StringProperty(default="*.json", options={"HIDDEN"})
    image: StringProperty(
        name="Photo",
        description="Its name, as in the overlays folder. Empty for the first",
        options={"SKIP_SAVE"},
    )

    def run(self, context: Any) -> str:
        return _show(context, absolute(self.filepath, "a predictions.json"), self.image)


class PLANTPOSE_OT_import_scan(FileOperator):
    """Add a scan in green: at its true pose if you have one, or else beside the prediction"""

    bl_idname, bl_label, bl_options = "plantpose.import_scan", "Add Scan", {"UNDO"}
    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    filter_glob: StringProperty(default="*.obj;*.ply;*.stl;*.gltf;*.glb", options={"HIDDEN"})
    units: EnumProperty(
        name="Units",
        items=[("auto", "From Its Size", ""), *((u, u, "") for u in ("m", "cm", "mm", "in"))],
    )
    length_mm: FloatProperty(
        name="Length (mm)",
        description="The scan's true length, in place of units. 0 for none",
        min=0,
    )

    @classmethod
    def poll(cls, context: Any) -> bool:
        cls.poll_message_set("Predict on a photo or import a prediction first")
        return PHOTO in context.scene and context.scene.camera is not None

    def run(self, context: Any) -> None:
        from ..core.shape.canonical_frame import metres_per_unit
        from ..formats.ground_truth.poses import read_pose
        from ..formats.meshes import read_mesh
        from ..scene.viewport.inspection import add_scan

        path, settings = absolute(self.filepath, "a scan"), context.scene.plantpose
        scan = read_mesh(path)
        scale = metres_per_unit(scan, *size_fields(self))
        pose = None
        if settings.true_pose:
            pose = read_pose(
                absolute(settings.true_pose, "the pose"), settings.true_id, context.scene[PHOTO]
            )
        add_scan(context.scene, f"Scan {path.stem}", scan.scaled(scale), pose)


class PLANTPOSE_FH_photo(bpy.types.FileHandler):
    """A photo that is dropped on our sidebar."""

    bl_label, bl_import_operator = "Predict on Photo", "plantpose.predict"
    bl_file_extensions = ".jpg;.jpeg;.png;.tif;.tiff;.webp;.bmp"

    @classmethod
    def poll_drop(cls, context: Any) -> bool:
        return bool(context.region and context.region.active_panel_category == "PLANTPose")


CLASSES = [
    PLANTPOSE_FH_photo,
    PLANTPOSE_OT_predict,
    PLANTPOSE_OT_import_prediction,
    PLANTPOSE_OT_import_scan,
]
