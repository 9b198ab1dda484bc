"""Aligning a folder of scans in one go, and stepping through the verdicts."""

from pathlib import Path
from typing import TYPE_CHECKING

import bpy
from bpy.props import CollectionProperty, FloatProperty, IntProperty, StringProperty
from bpy.types import Context, PropertyGroup

from .. import presets
from ..core.errors import PlantPoseError
from ..scene.cursor import waiting
from . import align, jobs
from .base import Operator, absolute_path, select, zoom_to
from .messages import describe_error
from .properties import NOT_ANIMATED, folder_property

if TYPE_CHECKING:
    from ..formats.ground_truth.alignment_lists import ListedFit

JOB = "align"


def _show_row(rows: "ScanListSettings", context: Context) -> None:
    """Open the chosen row's scan and fit. What goes wrong is shown as the Align panel's verdict."""
    if not 0 <= rows.index < len(rows.fits):
        return
    row = rows.fits[rows.index]
    settings = context.scene.plantpose.align
    settings.message = row.text
    settings.good = row.verdict == "good"
    try:
        if row.verdict != "failed":
            with waiting(context):
                _open_alignment(context, _out_folder(rows) / row.name)
            return
    except PlantPoseError as error:
        settings.message = describe_error(error)
        settings.good = False
    settings.scan = None


def _open_alignment(context: Context, folder: Path) -> None:
    from ..pipeline.sessions.scan_list import show_alignment
    from ..scene.viewport.scans import find_fit

    settings = context.scene.plantpose.align
    settings.scan, alignment = show_alignment(context, folder)
    settings.exclude = ""
    settings.candidate = 0
    name = alignment.category.name
    if settings.category != "OWN" and name in presets.files("fruit"):
        settings.category = name
    fitted = find_fit(settings.scan, context.scene)
    if fitted is not None:
        select(context, fitted)
        zoom_to(context, fitted.matrix_world.translation, alignment.category.length)
        align.update_heat_map(context)


def _out_folder(rows: "ScanListSettings") -> Path:
    return absolute_path(rows.out, "a folder for the alignments")


def _list_fits(rows: "ScanListSettings", folder: Path) -> None:
    from ..formats.ground_truth.alignment_lists import read_fits

    fits = read_fits(folder)
    rows.fits.clear()
    rows.index = -1
    for fit in fits:
        _fill(rows.fits.add(), fit)


def _fill(row: "FitRow", fit: "ListedFit") -> None:
    row.name = fit.name
    row.verdict = fit.verdict
    row.distance_mm = fit.distance_mm or 0
    row.text = fit.text


class FitRow(PropertyGroup):
    """A `ListedFit` in the panel's list."""

    verdict: StringProperty()
    distance_mm: FloatProperty()
    text: StringProperty()


class ScanListSettings(PropertyGroup):
    """The folders of scans and of their alignments, and the list of verdicts."""

    scans: folder_property("Scans", "A folder that holds scans at any depth")
    out: folder_property("Alignments", "A new folder, or one that holds a list of alignments")
    fits: CollectionProperty(type=FitRow)
    index: IntProperty(name="Fit", default=-1, options=NOT_ANIMATED, update=_show_row)


class PLANTPOSE_OT_align_all(Operator):
    """Fit every fruit in a folder of scans, with the settings above. Earlier fits are kept"""

    bl_idname = "plantpose.align_all"
    bl_label = "Align All"
    bl_options = set[str]()

    def run(self, context: Context) -> None:
        from ..formats.categories import save_category
        from ..pipeline.align.bulk import align_and_summarise

        rows = context.scene.plantpose.scan_list
        options = align.scan_options(context)
        out = _out_folder(rows)
        arguments = {
            "scans": absolute_path(rows.scans, "the scans"),
            "out": out,
            "mode": context.scene.plantpose.align.mode,
            "units": options.units,
            "length_mm": options.length_mm,
        }
        typed_out = rows.out

        def list_fits(summary: str) -> str:
            # Another file may have been opened meanwhile.
            for scene in bpy.data.scenes:
                if scene.plantpose.scan_list.out == typed_out:
                    _list_fits(scene.plantpose.scan_list, out)
            return summary

        with jobs.new_scratch() as scratch:
            save_category(options.category.without_materials(), scratch)
            arguments["category"] = scratch
            jobs.start(JOB, align_and_summarise, arguments, on_result=list_fits, scratch=scratch)


class PLANTPOSE_OT_list_alignments(Operator):
    """List the fits that the folder of alignments holds, the worst first"""

    bl_idname = "plantpose.list_alignments"
    bl_label = "List Alignments"

    def run(self, context: Context) -> None:
        rows = context.scene.plantpose.scan_list
        _list_fits(rows, _out_folder(rows))


class PLANTPOSE_OT_step_scan(Operator):
    """Show the next or the previous fit in the list"""

    bl_idname = "plantpose.step_scan"
    bl_label = "Step through Fits"

    step: IntProperty(default=1, options={"SKIP_SAVE", "HIDDEN"})

    @classmethod
    def poll(cls, context: Context) -> bool:
        return len(context.scene.plantpose.scan_list.fits) > 0

    def run(self, context: Context) -> None:
        rows = context.scene.plantpose.scan_list
        rows.index = min(max(rows.index + self.step, 0), len(rows.fits) - 1)


class PLANTPOSE_OT_save_correction(Operator):
    """Replace this scan's saved alignment by the fit as it stands now"""

    bl_idname = "plantpose.save_correction"
    bl_label = "Save Correction"
    bl_options = set[str]()

    def run(self, context: Context) -> str:
        from ..formats.ground_truth.alignment_lists import read_fit
        from ..pipeline.sessions.scan_list import save_correction

        session = align.open_session(context)
        folder = save_correction(context.scene, session.scan, session.current())
        row = context.scene.plantpose.scan_list.fits.get(folder.name)
        if row is not None:
            _fill(row, read_fit(folder))
        return f"Saved {folder}"


CLASSES = [
    FitRow,
    ScanListSettings,
    PLANTPOSE_OT_align_all,
    PLANTPOSE_OT_list_alignments,
    PLANTPOSE_OT_step_scan,
    PLANTPOSE_OT_save_correction,
]
SCENE_SETTINGS = {"scan_list": ScanListSettings}
