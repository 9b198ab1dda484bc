"""Adding, placing, shaping and removing the fruit in annotated frames."""

from pathlib import Path
from typing import TYPE_CHECKING

import bpy
from bpy.props import IntProperty, StringProperty
from bpy.types import Context

from ..core.custom_properties import ANNOTATIONS, SCAN
from ..core.errors import PlantPoseError
from ..scene.cursor import show_progress
from .align import units_or_length
from .annotate import AnnotationOperator, choose_fruit, session_of
from .base import FileOperator, absolute_path, chosen_model, select
from .box_drag import BoxOperator
from .pairs import PairOperator

if TYPE_CHECKING:
    from ..core.arrays import Array
    from ..core.shape.category import Category
    from ..pipeline.annotate.finder import Finder

# The choices of a kind of fruit that are no preset.
ANY_KIND = "ANY"
OWN_KIND = "OWN"

# A click on the photo is marked this many metres along its ray.
_PHOTO_MARK_DISTANCE = 0.3


def chosen_models(context: Context) -> dict[str, Path | str | None]:
    """The `model` and the `detector` that the scene's fields name."""
    settings = context.scene.plantpose
    detector = None
    if settings.photo_detector:
        detector = absolute_path(settings.photo_detector, "the detector")
    return {"model": chosen_model(settings.photo_model), "detector": detector}


def chosen_kind(context: Context) -> "Category | None":
    """The kind of fruit to find, or None for any that the model knows."""
    kind = context.scene.plantpose.annotate.kind
    return None if kind == ANY_KIND else _category(context, kind)


def _category(context: Context, name: str) -> "Category":
    """A preset, or the user's own fruit, which stands in another scene."""
    from ..formats.categories import load_category
    from ..scene.authoring.fruit_objects import read_category

    if name != OWN_KIND:
        return load_category(name)
    if (fruit := context.scene.plantpose.annotate.own_fruit) is not None:
        return read_category(fruit)
    in_file = [obj for obj in bpy.data.objects if obj.plantpose.is_fruit and obj.users_scene]
    if not in_file:
        raise PlantPoseError("Add a fruit under Base Mesh first, or choose a preset.")
    if len(in_file) > 1:
        raise PlantPoseError("This file has several fruit. Choose one in the Base Mesh field.")
    return read_category(in_file[0])


def _finder(context: Context) -> "Finder":
    from ..pipeline.annotate.finder import Finder

    return Finder(**chosen_models(context))


def _chosen_number(context: Context) -> int:
    """The number of the selected fruit, or else of the one that was chosen last."""
    session = session_of(context.scene)
    # A copy gets its own number only when it is saved.
    session.save()
    settings = context.scene.plantpose.annotate
    obj = context.object
    if obj and SCAN in obj and obj.select_get():
        settings.number = obj[SCAN]
    elif settings.number not in session.frame.poses and len(session.frame.poses) == 1:
        (settings.number,) = session.frame.poses
    if not session.annotations.has_fruit(settings.number):
        raise PlantPoseError("Add or select a fruit first.")
    return int(settings.number)


class PLANTPOSE_OT_annotate_scan(AnnotationOperator, FileOperator):
    """Add a scan to the annotations: a file, which is aligned first, or a saved alignment.json"""

    bl_idname = "plantpose.annotate_scan"
    bl_label = "Add Scan"
    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})

    def run(self, context: Context) -> str:
        from ..pipeline.annotate import edits
        from ..pipeline.sessions.alignment import ScanOptions

        path = absolute_path(self.filepath, "a scan")
        settings = context.scene.plantpose.align
        units, length_mm = units_or_length(settings)
        category = _category(context, settings.category)
        show_progress(0.05)
        scan = ScanOptions(category, units=units, length_mm=length_mm).open_aligned(path)
        show_progress(0.7)
        session = session_of(context.scene)
        with session.editing() as annotations:
            number = edits.add_scan(annotations, session.index, scan)
        choose_fruit(context, number)
        return scan.alignment.summary()


class PLANTPOSE_OT_annotate_fruit(AnnotationOperator, BoxOperator):
    """Click a fruit in the photo, or drag a box around it, to fit its pose and shape (E)"""

    bl_idname = "plantpose.annotate_fruit"
    bl_label = "Add Fruit"
    takes_clicks = True

    def run(self, context: Context) -> None:
        import numpy as np

        from ..pipeline.annotate import edits

        session = session_of(context.scene)
        with session.editing() as annotations:
            number = edits.add_found(
                annotations,
                session.index,
                np.array(self.box, float),
                category=chosen_kind(context),
                finder=_finder(context),
            )
        choose_fruit(context, number)


class PLANTPOSE_OT_select_fruit(AnnotationOperator):
    """Select this fruit"""

    bl_idname = "plantpose.select_fruit"
    bl_label = "Select Fruit"
    fruit: IntProperty(min=1, options={"HIDDEN"})

    def run(self, context: Context) -> None:
        for obj in context.selected_objects:
            obj.select_set(False)
        choose_fruit(context, self.fruit)


class PLANTPOSE_OT_toggle_scan(AnnotationOperator):
    """Put this fruit into the frame, or take it out (Delete)"""

    bl_idname = "plantpose.toggle_scan"
    bl_label = "In This Frame"
    scan: IntProperty(min=1, options={"HIDDEN"})

    def run(self, context: Context) -> None:
        from ..pipeline.annotate import edits

        session = session_of(context.scene)
        with session.editing() as annotations:
            annotations.check_number(self.scan)
            toggle = edits.take_out if self.scan in session.frame.poses else edits.put_in
            toggle(annotations, session.index, self.scan)
        choose_fruit(context, self.scan)


class PLANTPOSE_OT_remove_fruit(AnnotationOperator):
    """Remove this fruit from every frame (Shift Delete)"""

    bl_idname = "plantpose.remove_fruit"
    bl_label = "Remove from All Frames"
    fruit: IntProperty(description="0 for the selected", min=0, options={"HIDDEN", "SKIP_SAVE"})

    def run(self, context: Context) -> str:
        with session_of(context.scene).editing() as annotations:
            selected = [obj[SCAN] for obj in context.selected_objects if SCAN in obj]
            numbers = [self.fruit] if self.fruit else selected
            if not numbers:
                raise PlantPoseError("Select a fruit first.")
            for number in numbers:
                annotations.remove_fruit(number)
        return f"Removed {len(numbers)} fruit from every frame"


class PLANTPOSE_OT_place_by_prediction(AnnotationOperator):
    """Put the fruit where the model finds one of its kind"""

    bl_idname = "plantpose.place_by_prediction"
    bl_label = "Predict"

    def run(self, context: Context) -> None:
        from ..pipeline.annotate import edits

        number = _chosen_number(context)
        session = session_of(context.scene)
        with session.editing() as annotations:
            edits.place_by_prediction(annotations, session.index, number, _finder(context))
        choose_fruit(context, number)


class PLANTPOSE_OT_place_by_pairs(AnnotationOperator, PairOperator):
    """Click four or more points on the fruit, and where each lies in the photo"""

    bl_idname = "plantpose.place_by_pairs"
    bl_label = "Pick Pairs"
    first_prompt = "click the fruit"
    second_prompt = "click the same place in the photo"

    def begin(self, context: Context) -> None:
        self._number = _chosen_number(context)
        if self._number not in session_of(context.scene).frame.poses:
            raise PlantPoseError("Put the fruit into this frame first, with its checkbox.")

    def pick_first(self, context: Context, origin: "Array", direction: "Array") -> "Array | None":
        from ..scene.viewport.scans import cast_ray

        obj = session_of(context.scene).objects().get(self._number)
        return None if obj is None else cast_ray(obj, origin, direction)

    def pick_second(self, context: Context, origin: "Array", direction: "Array") -> "Array | None":
        if context.area.spaces.active.region_3d.view_perspective != "CAMERA":
            self.report({"WARNING"}, "Look through the camera (Numpad 0) to click the photo")
            return None
        return origin + _PHOTO_MARK_DISTANCE * direction

    def run(self, context: Context) -> str:
        error_px = session_of(context.scene).place_by_pairs(self._number, self.pairs())
        choose_fruit(context, self._number)
        return f"The pairs agree to {error_px:.1f} px"


class PLANTPOSE_OT_snap_to_depth(AnnotationOperator):
    """Fit the fruit's pose to the depth or, in a photo without any, to its outline (F)"""

    bl_idname = "plantpose.snap_to_depth"
    bl_label = "Snap"

    def run(self, context: Context) -> str:
        from ..pipeline.annotate import edits

        number = _chosen_number(context)
        session = session_of(context.scene)
        with session.editing() as annotations:
            return edits.snap_to_photo(annotations, session.index, number, _finder(context))


class PLANTPOSE_OT_flip_fruit(AnnotationOperator):
    """Swap the fruit's two ends in this frame (Alt F)"""

    bl_idname = "plantpose.flip_fruit"
    bl_label = "Flip"

    def run(self, context: Context) -> None:
        from ..pipeline.annotate import edits

        number = _chosen_number(context)
        session = session_of(context.scene)
        with session.editing() as annotations:
            edits.flip(annotations, session.index, number)


class PLANTPOSE_OT_fit_to_frames(AnnotationOperator):
    """Fit the fruit's pose and shape to the depth and outlines of its frames together (Shift F)"""

    bl_idname = "plantpose.fit_to_frames"
    bl_label = "Fit Shape"

    def run(self, context: Context) -> str:
        from ..pipeline.annotate import edits

        number = _chosen_number(context)
        with session_of(context.scene).editing() as annotations:
            count = edits.fit_to_frames(
                annotations,
                number,
                _finder(context),
                lambda step: show_progress(step.done / step.total),
            )
        return f"Fitted to {count} of its frames"


class PLANTPOSE_OT_shape_fruit(AnnotationOperator):
    """Edit the fruit's lattice over the photo, or finish that. It holds for all frames (Tab)"""

    bl_idname = "plantpose.shape_fruit"
    bl_label = "Edit Lattice"

    @classmethod
    def poll(cls, context: Context) -> bool:
        obj = context.object
        if ANNOTATIONS not in context.scene or obj is None:
            return False
        return SCAN in obj or (obj.type == "LATTICE" and bool(obj.parent) and SCAN in obj.parent)

    def run(self, context: Context) -> None:
        session = session_of(context.scene)
        if context.mode == "OBJECT":
            select(context, session.add_lattice(_chosen_number(context)))
            bpy.ops.object.mode_set(mode="EDIT")
        else:
            bpy.ops.object.mode_set(mode="OBJECT")
            session.save()


CLASSES = [
    PLANTPOSE_OT_annotate_scan,
    PLANTPOSE_OT_annotate_fruit,
    PLANTPOSE_OT_select_fruit,
    PLANTPOSE_OT_toggle_scan,
    PLANTPOSE_OT_remove_fruit,
    PLANTPOSE_OT_place_by_prediction,
    PLANTPOSE_OT_place_by_pairs,
    PLANTPOSE_OT_snap_to_depth,
    PLANTPOSE_OT_flip_fruit,
    PLANTPOSE_OT_fit_to_frames,
    PLANTPOSE_OT_shape_fruit,
]
