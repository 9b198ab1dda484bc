"""Predicting on photos and videos, and laying scans beside the predictions."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import bpy
from bpy.props import EnumProperty, FloatProperty, StringProperty
from bpy.types import Context, PropertyGroup, Scene

from ..core.custom_properties import FRAME, PACKED, PHOTO, PREDICTIONS, REVIEW, WARNINGS
from ..core.errors import PlantPoseError
from . import jobs, viewing
from .align import units_or_length
from .base import FileOperator, absolute_path, chosen_model
from .box_drag import BoxOperator
from .properties import NOT_ANIMATED, UNIT_ITEMS, checkbox_property, folder_property

if TYPE_CHECKING:
    from ..pipeline.sessions.predicted_frames import Inputs, PredictedFrames

# As in `formats.imaging.images`, which is too heavy to import when the extension is enabled.
_PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp"),
    *(".avif", ".heic", ".heif", ".hif"),
)
_VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm")
_SCAN_SUFFIXES = (".obj", ".ply", ".stl", ".off", ".xyz", ".gltf", ".glb", ".usd", ".usdz")

# The fields that a new scene takes over, since they fit the next photo too.
_KEPT_FIELDS = ("photo_camera", "photo_model", "photo_detector")
# The distance that a scan's heat map shows as red, until the user changes it.
_SCAN_HEAT_MM = 5


class PredictSettings(PropertyGroup):
    """The fields of the Inspect panel that `Scene.plantpose` itself does not hold."""

    own_depth: checkbox_property(
        "Depth Beside Photos", "Use a dataset's own depth, or the image named after each photo"
    )
    length_mm: FloatProperty(
        name="Length (mm)",
        description="The length of every fruit, for the true size without depth. 0 for none",
        min=0,
        options=NOT_ANIMATED,
    )
    track: checkbox_property(
        "Track in Folders", "Follow each fruit through a folder's photos, as through a video"
    )
    out: folder_property(
        "Results", "Where a folder's or a video's predictions go. Empty for a new folder beside it"
    )


def predictions_of(scene: Scene) -> "PredictedFrames":
    """The predictions that a scene shows."""
    from ..pipeline.sessions.reviewed import predictions_in
    from ..pipeline.sessions.scene_folders import folder_of

    return predictions_in(folder_of(scene, REVIEW))


def _given_inputs(scene: Scene) -> "Inputs":
    from ..pipeline.sessions.predicted_frames import Inputs

    settings = scene.plantpose
    depth = settings.predict.own_depth
    if settings.photo_depth:
        depth = str(absolute_path(settings.photo_depth, "the depth"))
    return Inputs(depth, depth_scale=(settings.annotate.depth_scale or None) if depth else None)


def _model_arguments(scene: Scene) -> dict[str, Any]:
    """The keywords of `predict` that hold with and without detection."""
    settings = scene.plantpose
    return {
        "model": chosen_model(settings.photo_model),
        "length_mm": settings.predict.length_mm or None,
    }


def _predict_arguments(scene: Scene, inputs: "Inputs") -> dict[str, Any]:
    settings = scene.plantpose
    arguments = _model_arguments(scene) | {"depth": inputs.depth, "depth_scale": inputs.depth_scale}
    if settings.photo_camera:
        arguments["camera"] = absolute_path(settings.photo_camera, "the camera")
    if settings.photo_detector:
        arguments["detector"] = absolute_path(settings.photo_detector, "the detector")
    return arguments


def _open_scene(context: Context, scene: Scene) -> None:
    """Switch to a new scene of predictions, which keeps the fields that fit the next photo."""
    previous = context.scene.plantpose
    settings = scene.plantpose
    for name in _KEPT_FIELDS:
        setattr(settings, name, getattr(previous, name))
    settings.annotate.folder = previous.annotate.folder
    settings.review.truth = previous.review.truth
    if PACKED not in scene:
        settings.review.predictions = scene[REVIEW]
    viewing.open_scene(context, scene)


def _summary(scene: Scene) -> str:
    frames = predictions_of(scene)
    count = frames.fruit_count()
    if len(frames) > 1:
        return f"{count:,} fruit in {len(frames):,} frames, kept in {frames.folder.name}."
    return " ".join([f"{count} fruit in {frames.images[0].name}.", *scene[WARNINGS].splitlines()])


def _show_outcome(
    result: dict[str, Any], folder: Path, inputs: "Inputs", *, is_temporary: bool, into: int = 0
) -> str:
    """Show what a job wrote, and then raise its error if it had one.

    It goes into the scene whose `session_uid` is `into`, or else into a new one.
    """
    from ..pipeline.sessions.prediction import hold_folder, new_prediction_scene, set_frame_rate
    from ..pipeline.sidebar_prediction import Ending

    ending = Ending(**result)
    scene = next((each for each in bpy.data.scenes if each.session_uid == into), None)
    if scene is None:
        scene = new_prediction_scene(folder, inputs, is_temporary=is_temporary)
        set_frame_rate(scene, ending.fps)
        _open_scene(bpy.context, scene)
    else:
        hold_folder(scene, folder, inputs)
        viewing.show(bpy.context, scene)
    ending.raise_any_error()
    return _summary(scene)


def _start_predicting(scene: Scene, path: Path) -> None:
    """Start the job that suits a photo, a video or a folder."""
    from ..pipeline import sidebar_prediction
    from ..pipeline.sessions.prediction import default_folder

    inputs = _given_inputs(scene)
    arguments = _predict_arguments(scene, inputs) | {"inputs": path}
    is_video = path.suffix.lower() in _VIDEO_SUFFIXES and not path.is_dir()
    if not is_video and not path.is_dir():
        with jobs.new_scratch() as scratch:
            jobs.start(
                "predict",
                sidebar_prediction.predict_photo,
                arguments | {"out": scratch},
                on_result=lambda result: _show_outcome(result, scratch, inputs, is_temporary=True),
                scratch=scratch,
            )
        return
    if not is_video:
        arguments["track"] = scene.plantpose.predict.track
    chosen = scene.plantpose.predict.out
    out = (
        absolute_path(chosen, "the results") if chosen else default_folder(path, arguments["model"])
    )
    jobs.start(
        "predict",
        sidebar_prediction.predict_video if is_video else sidebar_prediction.predict_folder,
        arguments | {"out": out},
        on_result=lambda result: _show_outcome(result, out, inputs, is_temporary=False),
    )


def _start_unpacking(scene: Scene) -> None:
    """Have the video of the scene's frame unpacked, and then show that frame anew."""
    from ..pipeline.video_frames import unpack_video

    frames = predictions_of(scene)
    uid = scene.session_uid

    def show_frames(fps: float) -> str:
        from ..pipeline.sessions.prediction import set_frame_rate

        for each in bpy.data.scenes:
            if each.session_uid == uid:
                set_frame_rate(each, fps)
                viewing.show(bpy.context, each)
        return "The video is ready to play."

    arguments = {"video": frames.source(scene[FRAME]), "out": frames.frames_folder(scene[FRAME])}
    jobs.start("video", unpack_video, arguments, on_result=show_frames)


def _glob(suffixes: tuple[str, ...]) -> str:
    return ";".join(f"*{suffix}" for suffix in suffixes)


class PLANTPOSE_OT_predict(FileOperator):
    """Find the fruit in a photo, or follow them through a video, and show them in a new scene"""

    bl_idname = "plantpose.predict"
    bl_label = "Predict on Photo or Video"
    bl_options = set[str]()

    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    filter_glob: StringProperty(
        default=_glob(_PHOTO_SUFFIXES + _VIDEO_SUFFIXES), options={"HIDDEN"}
    )

    def run(self, context: Context) -> None:
        _start_predicting(context.scene, absolute_path(self.filepath, "a photo or a video"))


class PLANTPOSE_OT_predict_folder(FileOperator):
    """Find the fruit in all photos of a folder or a dataset, and show them in a new scene"""

    bl_idname = "plantpose.predict_folder"
    bl_label = "Predict on Folder"
    bl_options = set[str]()

    directory: StringProperty(subtype="DIR_PATH", options={"SKIP_SAVE", "HIDDEN"})

    def run(self, context: Context) -> None:
        _start_predicting(context.scene, absolute_path(self.directory, "a folder"))


class PLANTPOSE_OT_predict_in_box(viewing.ReviewOperator, BoxOperator):
    """Drag a box around a fruit, in place of detection. Each further box adds a fruit"""

    bl_idname = "plantpose.predict_in_box"
    bl_label = "Drag a Box"
    kinds = (PREDICTIONS,)

    def run(self, context: Context) -> None:
        from ..pipeline.sessions.prediction import with_box
        from ..pipeline.sessions.review import inputs_of
        from ..pipeline.sidebar_prediction import predict_in_boxes

        scene = context.scene
        inputs = with_box(inputs_of(scene), list(self.box))
        # A folder of the user's stays as it is, so its frame gets a scene of its own.
        into = scene.session_uid if PACKED in scene else 0
        with jobs.new_scratch() as scratch:
            out = scratch / "predictions"
            arguments = _model_arguments(scene) | {
                "folder": predictions_of(scene).folder,
                "index": scene[FRAME],
                "scratch": bpy.app.tempdir,
                "given": inputs,
                "out": out,
            }
            jobs.start(
                "predict",
                predict_in_boxes,
                arguments,
                on_result=lambda result: _show_outcome(
                    result, out, inputs, is_temporary=True, into=into
                ),
                scratch=scratch,
            )


class PLANTPOSE_OT_import_prediction(FileOperator):
    """Show a predictions.json in a new scene, with each photo's fruit in front of it"""

    bl_idname = "plantpose.import_prediction"
    bl_label = "Open Predictions"
    bl_options = {"UNDO"}

    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    filter_glob: StringProperty(default="*.json", options={"HIDDEN"})
    image: StringProperty(
        name="Photo",
        description="The one to start at, named as in the overlays folder. Empty for the first",
        options={"SKIP_SAVE"},
    )

    def run(self, context: Context) -> str:
        from ..pipeline.sessions.prediction import new_prediction_scene

        path = absolute_path(self.filepath, "a predictions.json")
        scene = new_prediction_scene(path, _given_inputs(context.scene), image_name=self.image)
        _open_scene(context, scene)
        if predictions_of(scene).needs_unpacking(scene[FRAME]) and not jobs.is_running("video"):
            _start_unpacking(scene)
        return _summary(scene)


class PLANTPOSE_OT_unpack_video(viewing.ReviewOperator):
    """Read this frame's video into a temporary folder, to show it behind the predictions"""

    bl_idname = "plantpose.unpack_video"
    bl_label = "Load the Video"
    kinds = (PREDICTIONS,)

    def run(self, context: Context) -> None:
        if not predictions_of(context.scene).needs_unpacking(context.scene[FRAME]):
            raise PlantPoseError("This frame has no video to load, or has its picture already.")
        _start_unpacking(context.scene)


class PLANTPOSE_OT_save_predictions(viewing.ReviewOperator, FileOperator):
    """Save this photo's poses, meshes and overlay in a new folder inside the one that you choose"""

    bl_idname = "plantpose.save_predictions"
    bl_label = "Save Predictions"
    kinds = (PREDICTIONS,)

    directory: StringProperty(subtype="DIR_PATH", options={"SKIP_SAVE", "HIDDEN"})

    def run(self, context: Context) -> str:
        from ..pipeline.sessions.prediction import save_predictions

        parent = absolute_path(self.directory, "a folder")
        return f"Saved {save_predictions(predictions_of(context.scene), parent)}"


class PLANTPOSE_OT_import_scan(FileOperator):
    """Lay a scan on the selected fruit, or at its true pose, and show the error as a heat map"""

    bl_idname = "plantpose.import_scan"
    bl_label = "Add Scan"
    bl_options = {"UNDO"}

    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    filter_glob: StringProperty(default=_glob(_SCAN_SUFFIXES), options={"HIDDEN"})
    units: EnumProperty(name="Units", items=UNIT_ITEMS)
    length_mm: FloatProperty(
        name="Length (mm)",
        description="The scan's true length, in place of units. 0 for none",
        min=0,
    )

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Predict on a photo or open predictions first, in Object Mode")
        has_photo = PHOTO in context.scene and context.scene.camera is not None
        return has_photo and context.mode == "OBJECT"

    def run(self, context: Context) -> str:
        from ..pipeline.sessions.prediction import add_scan

        scene = context.scene
        settings = scene.plantpose
        units, length_mm = units_or_length(self)
        message = add_scan(
            scene,
            absolute_path(self.filepath, "a scan"),
            item=viewing.chosen_item(context),
            units=units,
            length_mm=length_mm,
            pose_file=absolute_path(settings.true_pose, "the pose") if settings.true_pose else None,
            object_id=settings.true_id,
        )
        if not settings.true_pose and not settings.review.is_property_set("heat_mm"):
            settings.review.heat_mm = _SCAN_HEAT_MM
        # This shows the frame anew.
        settings.review.heat = True
        return message


class PLANTPOSE_FH_photo(bpy.types.FileHandler):
    """Predicts on a photo or a video that is dropped on our sidebar."""

    bl_label = "Predict on Photo or Video"
    bl_import_operator = "plantpose.predict"
    bl_file_extensions = ";".join(_PHOTO_SUFFIXES + _VIDEO_SUFFIXES)

    @classmethod
    def poll_drop(cls, context: Context) -> bool:
        return context.region is not None and context.region.active_panel_category == "PLANTPose"


class PLANTPOSE_FH_compared_scan(bpy.types.FileHandler):
    """Compares a scan that is dropped into the viewport with the prediction there."""

    bl_label = "Compare with the Prediction"
    bl_import_operator = "plantpose.import_scan"
    bl_file_extensions = ";".join(_SCAN_SUFFIXES)

    @classmethod
    def poll_drop(cls, context: Context) -> bool:
        return (
            context.area is not None and context.area.type == "VIEW_3D" and PHOTO in context.scene
        )


CLASSES = [
    PredictSettings,
    PLANTPOSE_OT_predict,
    PLANTPOSE_OT_predict_folder,
    PLANTPOSE_OT_predict_in_box,
    PLANTPOSE_OT_import_prediction,
    PLANTPOSE_OT_unpack_video,
    PLANTPOSE_OT_save_predictions,
    PLANTPOSE_OT_import_scan,
    PLANTPOSE_FH_photo,
    PLANTPOSE_FH_compared_scan,
]
SCENE_SETTINGS = {"predict": PredictSettings}
