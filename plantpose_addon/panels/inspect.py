"""Inspect: predictions in front of their photo, beside a scan."""

from bpy.types import Context

from ..core.custom_properties import PHOTO
from .widgets import Panel, draw_job, draw_main_button, with_side_labels


class PLANTPOSE_PT_inspect(Panel):
    bl_label = "Inspect"
    bl_order = 70
    bl_options = {"DEFAULT_CLOSED"}

    def draw(self, context: Context) -> None:
        layout = self.layout
        settings = context.scene.plantpose

        column = layout.column(align=True)
        column.prop(settings, "photo_camera", text="", placeholder="Camera file (optional)")
        column.prop(settings, "photo_depth", text="", placeholder="Depth image (optional)")
        if settings.photo_depth:
            column.prop(settings.annotate, "depth_scale")
        column.prop(settings, "photo_model", text="", placeholder="Model (banana)")
        column.prop(settings, "photo_detector", text="", placeholder="Detector (shipped)")

        draw_main_button(layout, "plantpose.predict", "IMAGE_DATA")
        draw_job(layout, context, "predict")
        layout.operator("plantpose.import_prediction", icon="IMPORT")

        if PHOTO in context.scene:
            layout.separator()
            layout.prop(settings, "true_pose", text="", placeholder="True pose (optional)")
            if settings.true_pose:
                with_side_labels(layout.column()).prop(settings, "true_id")
            layout.operator("plantpose.import_scan", icon="MESH_ICOSPHERE")


CLASSES = [PLANTPOSE_PT_inspect]
