"""Browsing a generated dataset: its frames, a filter on their fruit, and their distributions."""

import contextlib
from typing import TYPE_CHECKING, Any

import bpy
from bpy.props import EnumProperty, FloatVectorProperty, StringProperty
from bpy.types import Context, PropertyGroup, Scene

from ..core.custom_properties import DATASET, FRAME, REVIEW
from ..core.errors import PlantPoseError
from . import viewing
from .base import FileOperator, absolute_path, show_scene, zoom_to
from .properties import NOT_ANIMATED, checkbox_property, folder_property, on_change

if TYPE_CHECKING:
    from ..formats.dataset.census import FruitFilter
    from ..pipeline.sessions.browsing import DatasetFrames

# The fruit are counted in slices this long, between which Blender handles its events.
_COUNTING_SECONDS = 0.02
_PAUSE_SECONDS = 0.005
# About how far a scene's fruit spread, in metres.
_SCENE_SIZE = 0.5


def dataset_of(scene: Scene) -> "DatasetFrames":
    """The dataset that a scene browses."""
    from ..pipeline.sessions.reviewed import dataset_in
    from ..pipeline.sessions.scene_folders import folder_of

    return dataset_in(folder_of(scene, REVIEW))


def filter_of(scene: Scene) -> "FruitFilter":
    from ..formats.dataset.census import FruitFilter

    settings = scene.plantpose.browse
    return FruitFilter(
        kind=settings.kind,
        ripeness=(min(settings.ripeness), max(settings.ripeness)),
        visible=(min(settings.visible), max(settings.visible)),
        only_rejected=settings.only_rejected,
    )


def step(context: Context, steps: int) -> None:
    """Go this many matching frames on. With 0, go to the next match unless this frame is one."""
    scene = context.scene
    if viewing.kind_of(scene) == DATASET:
        viewing.go_to(context, dataset_of(scene).step(scene[FRAME], steps, filter_of(scene)))


def count_soon() -> None:
    """Have the fruit of the datasets on show counted while Blender is idle."""
    if not bpy.app.timers.is_registered(_count_some):
        bpy.app.timers.register(_count_some)


def _count_some() -> float | None:
    for window in bpy.context.window_manager.windows:
        if viewing.kind_of(window.scene) != DATASET:
            continue
        # The panel says what is wrong with a dataset.
        with contextlib.suppress(PlantPoseError):
            census = dataset_of(window.scene).census
            if census.is_complete:
                continue
            census.advance(_COUNTING_SECONDS)
            for area in window.screen.areas:
                for region in area.regions:
                    if (area.type, region.type) == ("VIEW_3D", "UI"):
                        region.tag_redraw()
            return _PAUSE_SECONDS
    return None


def _kinds(settings: PropertyGroup, context: Context, typed: str) -> list[str]:
    try:
        return dataset_of(settings.id_data).dataset.manifest.categories
    except PlantPoseError:
        return []


_redraw = on_change(viewing.redraw)
_refilter = on_change(lambda context: step(context, 0))


def _range_property(name: str, description: str) -> Any:
    return FloatVectorProperty(
        name=name,
        description=description,
        size=2,
        default=(0, 1),
        min=0,
        max=1,
        options=NOT_ANIMATED,
        update=_refilter,
    )


class BrowseSettings(PropertyGroup):
    """The fields of the Browse panel. Saved files hold an enum's item by its place."""

    picture: EnumProperty(
        name="Picture",
        items=[
            ("photo", "Photo", "The frame as a network gets it"),
            ("depth", "Depth", "Its depth image, in colours"),
            ("render", "Render", "The frame before it was retextured"),
            ("difference", "Difference", "What retexturing changed, four times as bright"),
            ("rejected", "Rejected", "Each fruit's last attempt that drifted from its silhouette"),
        ],
        options=NOT_ANIMATED,
        update=_redraw,
    )
    render: folder_property(
        "Render", "The dataset that this was retextured from. Empty for the one beside it"
    )
    masks: checkbox_property("Masks", "Each fruit's visible mask", default=True, update=_redraw)
    meshes: checkbox_property(
        "Meshes", "Each fruit's true mesh, which the free view shows too", update=_redraw
    )

    kind: StringProperty(
        name="Kind",
        description="The kind of fruit. Empty for any",
        search=_kinds,
        search_options={"SORT"},
        update=_refilter,
    )
    ripeness: _range_property("Ripeness", "0 is unripe, 0.4 ripe and 1 rotten")
    visible: _range_property("Visible", "The share of the fruit that can be seen")
    only_rejected: checkbox_property(
        "Rejected by the Guard",
        "Only fruit at which an attempt at retexturing failed",
        update=_refilter,
    )
    quantity: EnumProperty(
        name="Quantity",
        items=[
            ("ripeness", "Ripeness", ""),
            ("visible", "Visible Share", ""),
            ("kind", "Kind", ""),
            ("distance_mm", "Distance (mm)", ""),
            ("length_mm", "Length (mm)", ""),
            ("side_px", "Size in the Image (px)", ""),
            ("frame", "Fruit in a Frame", ""),
        ],
        options=NOT_ANIMATED,
    )


class PLANTPOSE_OT_browse_dataset(FileOperator):
    """Step through a generated or retextured dataset in a new scene, with its labels"""

    bl_idname = "plantpose.browse_dataset"
    bl_label = "Browse Dataset"
    bl_options = {"UNDO"}

    directory: StringProperty(subtype="DIR_PATH", options={"SKIP_SAVE", "HIDDEN"})

    def run(self, context: Context) -> str:
        from ..pipeline.sessions.review import new_dataset_scene

        scene = new_dataset_scene(absolute_path(self.directory, "a dataset's folder"))
        viewing.open_scene(context, scene)
        return f"{scene.frame_end:,} frames. Page Down and Page Up step through them."


class PLANTPOSE_OT_open_frame_scene(viewing.ReviewOperator):
    """Build the 3D scene that this frame was rendered from, with its camera"""

    bl_idname = "plantpose.open_frame_scene"
    bl_label = "Open as 3D Scene"
    bl_options = {"UNDO"}
    kinds = (DATASET,)

    def run(self, context: Context) -> str | None:
        from ..pipeline.sessions.frame_scene import rebuilt_scene

        scene = context.scene
        rebuilt = rebuilt_scene(dataset_of(scene).dataset, scene[FRAME])
        if rebuilt is not None:
            show_scene(context, rebuilt)
            zoom_to(context, rebuilt.cursor.location, _SCENE_SIZE)
            return None
        scene.plantpose.browse.meshes = True
        scene.plantpose.review.cloud = True
        show_scene(context, scene, view="PERSP")
        return (
            "This dataset's seed gives another scene here, as it may in another release or on "
            "another machine. These are its stored meshes and depth."
        )


CLASSES = [BrowseSettings, PLANTPOSE_OT_browse_dataset, PLANTPOSE_OT_open_frame_scene]
SCENE_SETTINGS = {"browse": BrowseSettings}
