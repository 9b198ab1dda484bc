"""Exporting the frames of a review as a figure."""

from bpy.props import CollectionProperty, EnumProperty, IntProperty, StringProperty
from bpy.types import Context, PropertyGroup

from ..core.custom_properties import FRAME
from . import viewing
from .base import SaveOperator, chosen_model
from .properties import NOT_ANIMATED, checkbox_property, integer_property


class FigureFrame(PropertyGroup):
    """A row of the figure: a frame's index and name, and the index of a fruit in it."""

    name: StringProperty()
    frame: IntProperty()
    item: IntProperty()


class FigureSettings(PropertyGroup):
    """The fields of the Figure panel. Saved files hold an enum's item by its place."""

    rows: CollectionProperty(type=FigureFrame)
    width: integer_property(
        "Width (px)",
        "The whole figure's width. 2,100 pixels are a page's 7 inches at 300 dpi",
        default=2400,
        minimum=200,
        maximum=8000,
    )
    crop: EnumProperty(
        name="Crop",
        items=[
            ("ALL", "To All Fruit", "Each frame's fruit together"),
            ("ONE", "To One Fruit", "Only the selected fruit, or the one that the list is at"),
            ("NONE", "Whole Photo", ""),
        ],
        options=NOT_ANIMATED,
    )
    photo: checkbox_property("Photo", "A first column with the plain photo", default=True)
    side_view: checkbox_property(
        "3D",
        "A last column with the meshes, as the free view sees them or from the side",
        default=True,
    )
    text: checkbox_property(
        "Text", "Headings, and errors or sizes under each picture", default=True
    )
    scale_bar: checkbox_property("Scale Bar", "A length at the fruit's distance", default=True)
    legend: checkbox_property("Legend", "The methods' colours and the heat map's", default=True)


class PLANTPOSE_OT_add_figure_row(viewing.ReviewOperator):
    """Give this frame a row in the figure. A figure without rows shows the current frame"""

    bl_idname = "plantpose.add_figure_row"
    bl_label = "Add This Frame"
    bl_options = {"UNDO"}

    def run(self, context: Context) -> None:
        scene = context.scene
        row = scene.plantpose.figure.rows.add()
        row.name = viewing.captions_in(scene).name
        row.frame = scene[FRAME]
        row.item = viewing.chosen_item(context)


class PLANTPOSE_OT_remove_figure_row(viewing.ReviewOperator):
    """Take this frame out of the figure"""

    bl_idname = "plantpose.remove_figure_row"
    bl_label = "Remove Frame"
    bl_options = {"UNDO", "INTERNAL"}

    index: IntProperty(min=0)

    def run(self, context: Context) -> None:
        context.scene.plantpose.figure.rows.remove(self.index)


class PLANTPOSE_OT_export_figure(viewing.ReviewOperator, SaveOperator):
    """Save a picture for a paper, with the overlays that are switched on"""

    bl_idname = "plantpose.export_figure"
    bl_label = "Export Figure"
    suffix = ".png"

    def run(self, context: Context) -> str:
        from ..pipeline.sessions.figure import FigureStyle
        from ..pipeline.sessions.review_figures import export_figure

        scene = context.scene
        settings = scene.plantpose.figure
        chosen = [(row.frame, row.item) for row in settings.rows]
        chosen = chosen or [(scene[FRAME], viewing.chosen_item(context))]
        style = FigureStyle(
            width=settings.width,
            crop=settings.crop != "NONE",
            photo=settings.photo,
            side_view=settings.side_view,
            text=settings.text,
            scale_bar=settings.scale_bar,
            legend=settings.legend,
        )
        path = self.path()
        width, height = export_figure(
            scene,
            [(frame, item if settings.crop == "ONE" else None) for frame, item in chosen],
            path,
            layers=viewing.layers_of(scene),
            style=style,
            view=getattr(context.space_data, "region_3d", None),
            with_maps=scene.plantpose.review.maps,
            model=chosen_model(scene.plantpose.photo_model),
        )
        return f"Saved {path}, {width:,} × {height:,} pixels"


CLASSES = [
    FigureFrame,
    FigureSettings,
    PLANTPOSE_OT_add_figure_row,
    PLANTPOSE_OT_remove_figure_row,
    PLANTPOSE_OT_export_figure,
]
SCENE_SETTINGS = {"figure": FigureSettings}
