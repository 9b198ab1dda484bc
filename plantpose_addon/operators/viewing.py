"""Keeping a scene that reviews something in step with its fields, its timeline and its file."""

import contextlib
from typing import TYPE_CHECKING, Any

import bpy
from bpy.types import Context, Scene

from ..core.custom_properties import (
    CAPTIONS,
    DATASET,
    FRAME,
    ITEM,
    PREDICTIONS,
    REVIEW,
    REVIEW_OF,
    WARNINGS,
)
from ..core.errors import PlantPoseError
from . import pictures
from .base import Operator, absolute_path, centre_free_view, chosen_model, select, show_scene
from .messages import describe_error

if TYPE_CHECKING:
    from ..formats.results.review import Review
    from ..formats.results.scores import ResultRow
    from ..pipeline.sessions.captions import Captions
    from ..pipeline.sessions.frame import Frame, Layers
    from ..pipeline.sessions.reviewed import Reviewed

# The name of the panel's picture of what the network predicts for each pixel.
MAPS = "maps"
EVALUATION = "evaluation"


class ReviewOperator(Operator):
    """An operator that works on the frame of a scene which reviews one of `kinds`."""

    bl_options = set[str]()
    kinds: tuple[str, ...] = (EVALUATION, PREDICTIONS, DATASET)

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Predict, evaluate or browse a dataset first, in Object Mode")
        return kind_of(context.scene) in cls.kinds and context.mode == "OBJECT"


def kind_of(scene: Scene) -> str | None:
    """What a scene reviews: `EVALUATION`, `PREDICTIONS`, `DATASET` or nothing."""
    return scene.get(REVIEW_OF, EVALUATION) if REVIEW in scene else None


def review_of(scene: Scene) -> "Reviewed":
    """The evaluation, predictions or dataset that a scene shows."""
    from ..pipeline.sessions.reviewed import reviewed_in

    return reviewed_in(scene)


def evaluation_of(scene: Scene) -> "Review":
    """The evaluation that a scene shows."""
    from ..pipeline.sessions.reviewed import review_in
    from ..pipeline.sessions.scene_folders import folder_of

    return review_in(folder_of(scene, REVIEW))


def listed(scene: Scene) -> "list[ResultRow]":
    """The rows of an evaluation's list, filtered and sorted as its scene's fields say."""
    from ..pipeline.sessions.review_rows import listed_rows

    settings = scene.plantpose.review
    return listed_rows(
        evaluation_of(scene), order=settings.order, outcome=settings.outcome, limit=settings.limit
    )


def layers_of(scene: Scene) -> "Layers":
    """What a scene's fields have switched on."""
    from ..pipeline.sessions.frame import Layers

    settings = scene.plantpose.review
    if kind_of(scene) == DATASET:
        browse = scene.plantpose.browse
        return Layers(
            axes=settings.axes,
            depth_cloud=settings.cloud,
            meshes=browse.meshes,
            masks=browse.masks,
            picture=browse.picture,
            render_folder=absolute_path(browse.render, "the render") if browse.render else None,
        )
    return Layers(
        axes=settings.axes,
        lattice=settings.cage,
        base_mesh=settings.base,
        depth_cloud=settings.cloud,
        heat_map=settings.heat,
        unrefined=settings.before,
        grasps=settings.grasps,
        trails=settings.trails,
        at_true_pose=settings.snapped,
        heat_map_limit_mm=settings.heat_mm,
    )


def captions_in(scene: Scene) -> "Captions":
    """What is written about the frame that a scene shows."""
    from ..pipeline.sessions.captions import decode_captions

    return decode_captions(scene.get(CAPTIONS, "{}"))


def chosen_item(context: Context) -> int:
    """The index in its frame of the selected fruit, or else of the one that the list is at."""
    selected = _selected_item(context)
    return int(context.scene.plantpose.review.item) if selected is None else selected


def choose(context: Context, item: int) -> None:
    """Show the current frame anew, with its fruit of this index selected."""
    context.scene.plantpose.review.item = item
    show(context)
    context.view_layer.update()
    for obj in context.view_layer.objects:
        if obj.get(ITEM) == item:
            select(context, obj)
            return


def redraw(context: Context) -> None:
    """Show the current frame anew, and keep its selected fruit selected."""
    selected = _selected_item(context)
    if selected is None:
        show(context)
    else:
        choose(context, selected)


def _selected_item(context: Context) -> int | None:
    obj = context.view_layer.objects.active
    if obj is None or not obj.select_get() or obj.get(ITEM, -1) < 0 or context.mode != "OBJECT":
        return None
    return int(obj[ITEM])


def show(context: Context, scene: Scene | None = None) -> None:
    """Show the current frame anew, in `scene` or else the context's, and look at its fruit."""
    from ..pipeline.sessions.review_figures import Focus
    from ..pipeline.sessions.review_rows import item_of

    if scene is None:
        scene = context.scene
    if REVIEW not in scene or context.mode != "OBJECT":
        return
    settings = scene.plantpose.review
    rows = listed(scene) if kind_of(scene) == EVALUATION else []
    settings.position = max(0, min(settings.position, len(rows) - 1))
    row = rows[settings.position] if rows else None

    frame = _show_frame(scene, scene.get(FRAME, 0) if row is None else row.frame)
    if not frame.estimates:
        return
    item = settings.item if row is None else item_of(row, frame)
    settings.item = min(item, len(frame.estimates) - 1)
    focus = Focus.on(frame, settings.item)
    centre_free_view(context, focus.world_position, focus.length)
    if settings.maps:
        maps = focus.network_maps(chosen_model(scene.plantpose.photo_model))
        if maps is not None:
            pictures.show(MAPS, maps, stamp=None)


def open_scene(context: Context, scene: Scene) -> None:
    """Switch to a new scene, and show its frame as large as the viewports allow."""
    from ..scene.viewport.viewer import fill_view

    show_scene(context, scene)
    show(context, scene)
    for window in context.window_manager.windows:
        for area in window.screen.areas:
            if window.scene == scene and area.type == "VIEW_3D":
                fill_view(area, scene)


def go_to(context: Context, index: int) -> None:
    """Show another frame of predictions or of a dataset, and move the timeline there."""
    scene = context.scene
    if index != scene.get(FRAME):
        scene.plantpose.review.item = 0
    scene[FRAME] = index
    scene.frame_current = index + 1
    show(context)


def restart(context: Context) -> None:
    """Go to the top of the list, as is needed when its order or its filter changes."""
    context.scene.plantpose.review.position = 0
    show(context)


def _show_frame(scene: Scene, index: int) -> "Frame":
    """Show a frame. One that cannot be read is left empty, so that stepping goes on past it."""
    from ..pipeline.sessions.review import show_fault, show_frame

    pictures.hide(MAPS)
    reviewed = review_of(scene)
    try:
        return show_frame(scene, reviewed, index, layers_of(scene))
    except PlantPoseError as error:
        show_fault(scene, index, describe_error(error))
        raise


@bpy.app.handlers.persistent
def follow_timeline(scene: Scene, *_: Any) -> None:
    """Show the frame of predictions or of a dataset that the timeline has come to."""
    if kind_of(scene) not in (PREDICTIONS, DATASET):
        return
    # Objects must not come and go under an edit or a render.
    if bpy.context.mode != "OBJECT" or bpy.app.is_job_running("RENDER"):
        return
    # The captions or the panel say what is wrong.
    with contextlib.suppress(PlantPoseError):
        index = max(0, min(scene.frame_current, len(review_of(scene))) - 1)
        if index != scene.get(FRAME):
            scene.plantpose.review.item = 0
            _show_frame(scene, index)


@bpy.app.handlers.persistent
def after_load(*_: Any) -> None:
    """Show each review's photo again, since neither files nor undo steps keep its pixels."""
    for scene in bpy.data.scenes:
        if REVIEW in scene and scene.camera:
            from ..pipeline.sessions.review import restore_photo

            # The panel says what is wrong with a folder.
            with contextlib.suppress(PlantPoseError):
                restore_photo(scene, review_of(scene), scene.get(FRAME, 0), layers_of(scene))


def draw_captions() -> None:
    """Draw the frame's captions, and a tag at each of its fruit."""
    context = bpy.context
    scene = context.scene
    if not context.space_data.overlay.show_overlays:
        return
    if REVIEW in scene:
        from ..scene.viewport import hud, viewer

        captions = captions_in(scene)
        if scene.plantpose.review.labels:
            labels = [
                ((tag.text, tag.colour), viewer.in_world(tag.position)) for tag in captions.tags
            ]
            hud.draw_labels(context, labels)
        hud.draw(context, captions.lines, marks=[])
    elif WARNINGS in scene:
        from ..core.display.drawing import MAGENTA
        from ..scene.viewport import hud

        hud.draw(context, [(line, MAGENTA) for line in scene[WARNINGS].splitlines()], marks=[])


HANDLERS = [
    ("frame_change_pre", follow_timeline),
    ("load_post", after_load),
    ("undo_post", after_load),
    ("redo_post", after_load),
]
DRAW_HANDLERS = [("POST_PIXEL", draw_captions)]
