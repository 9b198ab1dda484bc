"""Opening scans, fitting the base mesh onto them, and learning from them."""

import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bpy
from bpy.props import BoolProperty, EnumProperty, StringProperty

from ..core.custom_properties import FIT
from ..core.errors import PlantPoseError
from . import jobs
from .base import FileOperator, Operator, absolute, active_fruit, frame, select
from .pairs import MARKS, PairOperator

_STEP_SECONDS = 0.03


def category_of(context: Any) -> Any:
    from ..formats.categories import load_category
    from ..scene.authoring.fruit_objects import read_category

    name, fruit = context.scene.plantpose.align.category, active_fruit(context)
    if name == "OWN" and not fruit:
        raise PlantPoseError("Add a fruit under Base Mesh first, or choose a preset.")
    return read_category(fruit) if name == "OWN" else load_category(name)


def scan_of(context: Any) -> Any:
    """The chosen scan or, if there is none yet, the selected mesh."""
    settings, obj = context.scene.plantpose.align, context.object
    if settings.scan and settings.scan.name in context.scene.objects:
        return settings.scan
    usable = obj and obj.type == "MESH" and obj.select_get() and not obj.plantpose.is_fruit
    return obj if usable and FIT not in obj else None


def size_fields(fields: Any) -> tuple[str | None, float | None]:
    """A scan's units or else its length in millimetres, from fields that may hold both."""
    units = None if fields.units == "auto" or fields.length_mm else fields.units
    return units, fields.length_mm or None


def _opened(context: Any, mesh: Any) -> tuple[Any, Any]:
    from ..pipeline.align import open_scan

    return open_scan(mesh, category_of(context), *size_fields(context.scene.plantpose.align))


class Session:
    """The scan as it is now, its aligner, and its fitted object if it has one."""

    def __init__(self, context: Any) -> None:
        from ..scene.viewport import scans

        self.settings, self.scan = context.scene.plantpose.align, scan_of(context)
        self.mesh, self.aligner = _opened(
            context, scans.read_scan(self.scan, self.settings.exclude)
        )
        self.fitted, self._collection = scans.fit_of(self.scan, context.scene), context.collection

    def current(self) -> Any:
        """The fit where its object stands, measured anew."""
        from ..scene.viewport import scans

        if self.fitted is None:
            raise PlantPoseError("Align the scan first.")
        return self.aligner.measured(scans.read_fit(self.fitted, self.aligner.category))

    def show(self, alignment: Any) -> None:
        from ..scene.viewport import scans

        settings = self.settings
        heat = (
            self.aligner.residuals(alignment.fitted()) * 1000 / settings.heat_mm
            if settings.heat
            else None
        )
        self.fitted = scans.show_fit(self.fitted, self.scan, alignment, heat, self._collection)
        settings.scan, settings.message, settings.good = (
            self.scan,
            alignment.summary(),
            alignment.verdict == "good",
        )
        if not alignment.size_is_known:
            settings.message += " Its unit is unknown, so it got the usual size."


def recolour(context: Any) -> None:
    session = Session(context)
    session.show(session.current())


class PLANTPOSE_OT_open_scan(FileOperator):
    """Add a mesh or point cloud at the 3D cursor, at about its true size. The file is only read"""

    bl_idname, bl_label = "plantpose.open_scan", "Open Scan"
    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE", "HIDDEN"})
    filter_glob: StringProperty(
        default="*.obj;*.ply;*.stl;*.gltf;*.glb;*.usd*;*.off;*.xyz", options={"HIDDEN"}
    )

    def run(self, context: Any) -> None:
        from ..pipeline.align import load_scan
        from ..scene.viewport import scans

        path, settings = absolute(self.filepath, "a scan"), context.scene.plantpose.align
        mesh = load_scan(path)
        fruit, aligner = _opened(context, mesh)
        settings.scan = scans.add_scan(
            path.stem, mesh, aligner.metres_per_unit, fruit.bounds.mean(axis=0), context
        )
        settings.exclude = settings.message = ""
        select(context, settings.scan)
        frame(context, context.scene.cursor.location, aligner.category.length)


class PLANTPOSE_OT_remove_table(Operator):
    """Make a copy of the scan without its table, and hide the original"""

    bl_idname, bl_label = "plantpose.remove_table", "Remove Table"

    def run(self, context: Any) -> None:
        from ..core.geometry.planes import without_table
        from ..scene.viewport import scans

        scan, settings = scan_of(context), context.scene.plantpose.align
        if (part := without_table(scans.read_scan(scan, settings.exclude))) is None:
            raise PlantPoseError("The scan has no table. Exclude a vertex group for anything else.")
        settings.scan, settings.exclude = scans.add_copy(scan, part, context.collection), ""
        select(context, settings.scan)
        scan.hide_set(True)


class PLANTPOSE_OT_align(Operator):
    bl_idname, bl_label, bl_options = "plantpose.align", "Align", {"UNDO"}
    start: EnumProperty(
        items=[
            ("SEARCH", "Align", "Fit the base mesh onto the scan, from any pose. Esc stops it"),
            ("NEXT", "Next Candidate", "Try the next way in which it fits, such as end for end"),
            ("HERE", "Refine", "Fit again from where the fitted mesh stands now"),
        ],
        options={"SKIP_SAVE", "HIDDEN"},
    )

    @classmethod
    def description(cls, context: Any, properties: Any) -> str:
        return str(properties.bl_rna.properties["start"].enum_items[properties.start].description)

    def _steps(self, context: Any) -> Iterator[None]:
        session = Session(context)
        settings, aligner = session.settings, session.aligner
        if self.start == "HERE":
            now = session.current()
            aligner.start_at(now.T, float(now.scale.mean()))
        else:
            aligner.search()
        settings.candidate = (
            (settings.candidate + 1) % len(aligner.candidates) if self.start == "NEXT" else 0
        )
        for alignment in aligner.steps(settings.mode, settings.candidate):
            session.show(alignment)
            yield
        if len(aligner.candidates) > 1:
            settings.message += f" Candidate {settings.candidate + 1} of {len(aligner.candidates)}."
        select(bpy.context, session.fitted)

    def run(self, context: Any) -> None:
        deque(self._steps(context), 0)

    def invoke(self, context: Any, event: Any) -> set[str]:
        self._rounds = self._steps(context)
        try:
            next(self._rounds)
        except PlantPoseError as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        self._timer = context.window_manager.event_timer_add(_STEP_SECONDS, window=context.window)
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: Any, event: Any) -> set[str]:
        if event.type == "ESC":
            settings = context.scene.plantpose.align
            settings.message, settings.good = "Stopped before it had converged.", False
        elif event.type != "TIMER" or next(self._rounds, True) is None:
            return {"RUNNING_MODAL"}
        self.cancel(context)
        return {"FINISHED"}

    def cancel(self, context: Any) -> None:
        context.window_manager.event_timer_remove(self._timer)
        if context.area:
            context.area.tag_redraw()


class PLANTPOSE_OT_align_pairs(PairOperator):
    """For a hard case: click three or more points on the base mesh, and the same on the scan"""

    bl_idname, bl_label = "plantpose.align_pairs", "Pick Pairs"
    prompts = ("click the base mesh", "click the same place on the scan")

    def begin(self, context: Any) -> None:
        self._session = session = Session(context)
        if session.fitted is None:
            session.show(session.aligner.finish("scale"))
        self._matrix = session.fitted.matrix_world.copy()
        aside = context.area.spaces.active.region_3d.view_matrix[1].xyz
        session.fitted.location += 0.6 * max(session.fitted.dimensions) * aside

    def abandon(self, context: Any) -> None:
        self._session.fitted.matrix_world = self._matrix

    def pick(self, context: Any, second: bool, origin: Any, direction: Any) -> Any:
        from ..scene.viewport.scans import hit

        return hit(self._session.scan if second else self._session.fitted, origin, direction)

    def run(self, context: Any) -> None:
        import numpy as np

        from ..core.geometry.transforms import invert, transform
        from ..scene.viewport.scans import in_file_units, read_fit

        session, aligner = self._session, self._session.aligner
        pairs = in_file_units(session.scan, np.reshape(MARKS[: len(MARKS) // 2 * 2], (-1, 2, 3)))
        fit = read_fit(session.fitted, aligner.category)
        on_base = transform(invert(fit.T), pairs[:, 0] * fit.metres_per_unit) / fit.scale
        aligner.start_from_pairs(on_base, pairs[:, 1])
        session.show(aligner.finish(session.settings.mode))


class PLANTPOSE_OT_save_alignment(FileOperator):
    """Save the fit, with a copy of the scan, in a folder of the scan's name"""

    bl_idname, bl_label, bl_options = "plantpose.save_alignment", "Save Alignment", set[str]()
    directory: StringProperty(subtype="DIR_PATH", options={"SKIP_SAVE"})
    overwrite: BoolProperty(
        name="Replace", description="Replace one of the same name", options={"SKIP_SAVE"}
    )

    def run(self, context: Any) -> str:
        from ..formats.ground_truth.alignments import MARKER, save_alignment

        session = Session(context)
        folder = absolute(self.directory, "a folder") / bpy.path.clean_name(session.scan.name)
        if (folder / MARKER).exists() and not self.overwrite:
            raise PlantPoseError(
                f"{folder} holds an alignment already. Tick Replace, or rename the scan."
            )
        save_alignment(session.current(), session.mesh, folder)
        return f"Saved {folder}"


class PLANTPOSE_OT_learn(Operator):
    """Make a category whose base mesh is the scans' mean shape and whose examples they are"""

    bl_idname, bl_label, bl_options = "plantpose.learn", "Learn from Scans", set[str]()

    def run(self, context: Any) -> None:
        from ..formats.categories import save_category
        from ..pipeline.align import learn_and_summarise

        settings = context.scene.plantpose.align
        out, scans = (
            absolute(settings.learnt, "the new category's folder"),
            absolute(settings.scans, "the scans"),
        )
        category, scratch = category_of(context), Path(tempfile.mkdtemp(prefix="plantpose-"))
        save_category(category.without_materials(), scratch)
        arguments = {"scans": scans, "category": scratch, "out": out}
        jobs.start("learn", learn_and_summarise, arguments, scratch=scratch)


CLASSES = [
    PLANTPOSE_OT_open_scan,
    PLANTPOSE_OT_remove_table,
    PLANTPOSE_OT_align,
    PLANTPOSE_OT_align_pairs,
    PLANTPOSE_OT_save_alignment,
    PLANTPOSE_OT_learn,
]
