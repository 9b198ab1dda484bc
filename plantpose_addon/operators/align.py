"""Opening scans, fitting the base mesh onto them, and learning from them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import bpy
from bpy.props import BoolProperty, EnumProperty, StringProperty
from bpy.types import Context, Event, Object, OperatorProperties, PropertyGroup

from ..core.custom_properties import FIT
from ..core.errors import USER_ERRORS, PlantPoseError
from ..scene.cursor import waiting
from . import jobs
from .base import FileOperator, Operator, absolute_path, active_fruit, select, zoom_to
from .messages import describe_error
from .pairs import PairOperator

if TYPE_CHECKING:
    from ..core.arrays import Array
    from ..core.shape.category import Category
    from ..pipeline.sessions.alignment import AlignmentSession, ScanOptions

_ITERATION_SECONDS = 0.03


def units_or_length(fields: Any) -> tuple[str | None, float | None]:
    """A scan's units or else its length in millimetres, from fields that may hold both."""
    if fields.length_mm:
        return None, fields.length_mm
    if fields.units == "auto":
        return None, None
    return fields.units, None


def scan_options(context: Context) -> "ScanOptions":
    """The category, units and length that the Align panel holds."""
    from ..pipeline.sessions.alignment import ScanOptions

    units, length_mm = units_or_length(context.scene.plantpose.align)
    return ScanOptions(_chosen_category(context), units=units, length_mm=length_mm)


def update_heat_map(context: Context) -> None:
    """Show the fit again, after a setting of the heat map has changed."""
    session = open_session(context)
    session.refresh()
    _show_status(context.scene.plantpose.align, session)


def _chosen_category(context: Context) -> "Category":
    from ..formats.categories import load_category
    from ..scene.authoring.fruit_objects import read_category

    name = context.scene.plantpose.align.category
    if name != "OWN":
        return load_category(name)
    fruit = active_fruit(context)
    if not fruit:
        raise PlantPoseError("Add a fruit under Base Mesh first, or choose a preset.")
    return read_category(fruit)


def _chosen_scan(context: Context) -> Object:
    """The object in the Scan field or, if the scene has none, the selected mesh."""
    scan = context.scene.plantpose.align.scan
    if not scan or scan.name not in context.scene.objects:
        scan = _selected_scan(context)
    if scan is None or scan.type != "MESH":
        raise PlantPoseError("Choose a scan first: open one, or select its mesh.")
    return scan


def _selected_scan(context: Context) -> Object | None:
    """The selected object, unless it is one of our fruit or a fit."""
    obj = context.object
    if not obj or not obj.select_get() or obj.plantpose.is_fruit or FIT in obj:
        return None
    return obj


def open_session(context: Context) -> "AlignmentSession":
    from ..pipeline.sessions.alignment import AlignmentSession

    settings = context.scene.plantpose.align
    return AlignmentSession(
        context,
        _chosen_scan(context),
        scan_options(context),
        exclude=settings.exclude,
        heat_mm=settings.heat_mm if settings.heat else None,
    )


def _show_status(settings: PropertyGroup, session: "AlignmentSession") -> None:
    """Put the session's scan and its latest verdict into the panel."""
    settings.scan = session.scan
    settings.message = session.message
    settings.good = session.is_good


class PLANTPOSE_OT_open_scan(FileOperator):
    """Add a mesh or point cloud at the 3D cursor, at about its true size. The file is only read"""

    bl_idname = "plantpose.open_scan"
    bl_label = "Open Scan"
    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    filter_glob: StringProperty(
        default="*.obj;*.ply;*.stl;*.gltf;*.glb;*.usd*;*.off;*.xyz", options={"HIDDEN"}
    )

    def run(self, context: Context) -> str:
        import numpy as np

        from ..pipeline.sessions.alignment import import_scan
        from ..scene.authoring.placement import clear_spot

        settings = context.scene.plantpose.align
        path = absolute_path(self.filepath, "a scan")
        options = scan_options(context)
        place = np.array(clear_spot(context, options.category.mesh.extent))
        settings.scan, note = import_scan(context, path, options, place)
        settings.exclude = ""
        settings.message = ""
        select(context, settings.scan)
        zoom_to(context, place, options.category.length)
        return note


class PLANTPOSE_OT_remove_table(Operator):
    """Make a copy of the scan without its table and loose pieces, and hide the original"""

    bl_idname = "plantpose.remove_table"
    bl_label = "Remove Table"

    def run(self, context: Context) -> str:
        from ..pipeline.sessions.alignment import remove_table

        settings = context.scene.plantpose.align
        original = _chosen_scan(context)
        settings.scan, note = remove_table(context, original, exclude=settings.exclude)
        settings.exclude = ""
        select(context, settings.scan)
        original.hide_set(True)
        return note


class PLANTPOSE_OT_align(Operator):
    """Fit the base mesh onto the scan. From a button, it shows each iteration"""

    bl_idname = "plantpose.align"
    bl_label = "Align"
    bl_options = {"UNDO"}
    start: EnumProperty(
        items=[
            ("SEARCH", "Align", "Fit the base mesh onto the scan, from any pose. Esc stops it"),
            ("NEXT", "Next Candidate", "Try the next way in which it fits, such as end for end"),
            ("HERE", "Refine", "Fit again from where the fitted mesh stands now"),
        ],
        options={"SKIP_SAVE", "HIDDEN"},
    )

    @classmethod
    def description(cls, context: Context, properties: OperatorProperties) -> str:
        items = properties.bl_rna.properties["start"].enum_items
        return str(items[properties.start].description)

    def run(self, context: Context) -> None:
        for _ in self._iterate(context):
            pass

    def invoke(self, context: Context, event: Event) -> set[str]:
        self._iterations = self._iterate(context)
        try:
            with waiting(context):
                next(self._iterations)
        except USER_ERRORS as error:
            self.report({"ERROR"}, describe_error(error))
            return {"CANCELLED"}
        manager = context.window_manager
        self._timer = manager.event_timer_add(_ITERATION_SECONDS, window=context.window)
        manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: Context, event: Event) -> set[str]:
        if event.type == "ESC":
            settings = context.scene.plantpose.align
            settings.message = "Stopped before it had converged."
            settings.good = False
            return self._end(context)
        if event.type == "TIMER":
            try:
                next(self._iterations)
            except StopIteration:
                return self._end(context)
        return {"RUNNING_MODAL"}

    def cancel(self, context: Context) -> None:
        context.window_manager.event_timer_remove(self._timer)
        if context.area:
            context.area.tag_redraw()

    def _end(self, context: Context) -> set[str]:
        self.cancel(context)
        return {"FINISHED"}

    def _iterate(self, context: Context) -> Iterator[None]:
        settings = context.scene.plantpose.align
        session = open_session(context)
        for _ in session.align(settings.mode, self.start, last_candidate=settings.candidate):
            settings.candidate = session.candidate
            _show_status(settings, session)
            yield
        _show_status(settings, session)
        # A modal run outlives the context that it was invoked with.
        select(bpy.context, session.fitted)


class PLANTPOSE_OT_align_pairs(PairOperator):
    """For a hard case: click three or more points on the base mesh, and the same on the scan"""

    bl_idname = "plantpose.align_pairs"
    bl_label = "Pick Pairs"
    first_prompt = "click the base mesh"
    second_prompt = "click the same place on the scan"

    def begin(self, context: Context) -> None:
        import numpy as np

        self._session = open_session(context)
        view = context.area.spaces.active.region_3d
        centre, size = self._session.show_base_mesh(np.array(view.view_rotation.to_matrix(), float))
        zoom_to(context, centre, size)

    def abandon(self, context: Context) -> None:
        self._session.restore_fit()

    def pick_first(self, context: Context, origin: "Array", direction: "Array") -> "Array | None":
        from ..scene.viewport.scans import cast_ray

        return cast_ray(self._session.fitted, origin, direction)

    def pick_second(self, context: Context, origin: "Array", direction: "Array") -> "Array | None":
        from ..scene.viewport.scans import cast_ray

        return cast_ray(self._session.scan, origin, direction)

    def run(self, context: Context) -> None:
        settings = context.scene.plantpose.align
        self._session.align_from_pairs(self.pairs(), settings.mode)
        _show_status(settings, self._session)


class PLANTPOSE_OT_save_alignment(FileOperator):
    """Save the fit, with a copy of the scan, in a folder of the scan's name"""

    bl_idname = "plantpose.save_alignment"
    bl_label = "Save Alignment"
    bl_options = set[str]()
    directory: StringProperty(subtype="DIR_PATH", options={"SKIP_SAVE"})
    overwrite: BoolProperty(
        name="Replace", description="Replace one of the same name", options={"SKIP_SAVE"}
    )

    def run(self, context: Context) -> str:
        session = open_session(context)
        folder = absolute_path(self.directory, "a folder") / bpy.path.clean_name(session.scan.name)
        session.save(folder, overwrite=self.overwrite)
        return f"Saved {folder}"


class PLANTPOSE_OT_learn(Operator):
    """Make a category whose base mesh is the scans' mean shape and whose examples they are"""

    bl_idname = "plantpose.learn"
    bl_label = "Learn from Scans"
    bl_options = set[str]()

    def run(self, context: Context) -> None:
        from ..pipeline.align.learning import learn_and_summarise
        from ..pipeline.sessions.alignment import save_for_job

        settings = context.scene.plantpose.align
        out = absolute_path(settings.learnt, "the new category's folder")
        scans = absolute_path(settings.scans, "the scans")
        category_folder = save_for_job(_chosen_category(context))
        arguments = {"scans": scans, "category": category_folder, "out": out}
        jobs.start("learn", learn_and_summarise, arguments, scratch=category_folder)


CLASSES = [
    PLANTPOSE_OT_open_scan,
    PLANTPOSE_OT_remove_table,
    PLANTPOSE_OT_align,
    PLANTPOSE_OT_align_pairs,
    PLANTPOSE_OT_save_alignment,
    PLANTPOSE_OT_learn,
]
