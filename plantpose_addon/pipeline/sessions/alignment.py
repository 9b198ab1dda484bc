"""Aligning in a scene: the scan is the user's object, and the fit is an object laid over it."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from bpy.types import Context, Object

from ...core.alignment.aligner import Aligner
from ...core.alignment.alignment import Alignment, Mode
from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.cleaning import CleanScan, SeveralObjects, clean_scan
from ...core.geometry.mesh import Mesh, joined
from ...core.geometry.transforms import from_Rt, invert, rotation_about, transform
from ...core.shape.category import Category
from ...formats.categories import save_category
from ...formats.ground_truth import alignments
from ...scene.cursor import show_progress
from ...scene.rendering.stage import remove_objects
from ...scene.viewport import scans
from ..align.scan_files import AlignedScan, open_aligned_scan, open_scan, textured_scan

# A fit starts from the best candidate, from the next one, or from where the fitted object stands.
Start = Literal["SEARCH", "NEXT", "HERE"]

# While pairs are picked, the base mesh stands this share of its length clear of the scan.
_GAP = 0.1
_R_VIEW_UPRIGHT = rotation_about([-np.pi / 2, 0, 0])


@dataclass(frozen=True, eq=False)
class ScanOptions:
    """A scan's category and, if the user has stated one, its unit or its true length."""

    category: Category
    units: str | None
    length_mm: float | None

    def open(self, scan: Mesh, path: Path | None = None) -> tuple[CleanScan, Aligner]:
        """The fruit in a scan, and an aligner for it. Errors name the scan's file `path`."""
        return open_scan(scan, self.category, units=self.units, length_mm=self.length_mm, path=path)

    def open_aligned(self, path: Path) -> AlignedScan:
        """Align a scan's file, or load a saved alignment."""
        return open_aligned_scan(path, self.category, units=self.units, length_mm=self.length_mm)


class AlignmentSession:
    """A scan's object as it currently is, its aligner, and its fitted object if it has one.

    `message` and `is_good` describe the fit that this session showed last.

    Args:
        exclude: The name of a vertex group of the scan to leave out, or an empty string.
        heat_mm: The distance from the scan that the heat map shows in red. None is no heat map.
    """

    def __init__(
        self,
        context: Context,
        scan: Object,
        options: ScanOptions,
        *,
        exclude: str,
        heat_mm: float | None,
    ) -> None:
        self.scan = scan
        self.fitted: Any = scans.find_fit(scan, context.scene)
        self.candidate = 0
        self.message = ""
        self.is_good = False
        show_progress(0.1)
        self._fruit, self._aligner = options.open(scans.read_scan(scan, exclude))
        self._collection = context.collection
        self._heat_mm = heat_mm
        self._fit_before: Alignment | None = None

    def align(self, mode: Mode, start: Start, last_candidate: int) -> Iterator[Alignment]:
        """Fit the category, and show and yield the alignment after each iteration."""
        if start == "HERE":
            self._aligner.start_from(self.current())
        else:
            self._aligner.search()
        count = len(self._aligner.candidates)
        self.candidate = (last_candidate + 1) % count if start == "NEXT" else 0

        for alignment in self._aligner.iterations(mode, self.candidate):
            self._show(alignment)
            yield alignment
        if count > 1:
            self.message += f" Candidate {self.candidate + 1} of {count}."

    def refresh(self) -> None:
        """Measure and colour the fit again, where its object stands."""
        self._show(self.current())

    def show_base_mesh(self, R_world_view: Array) -> tuple[Array, float]:
        """Show the undeformed fruit above the scan in place of the fit, to pick pairs on.

        It lies across a view of this rotation (3, 3). Returns the centre (3,) and the size in the
        world of the two together.
        """
        category = self._aligner.category
        self._fit_before = None if self.fitted is None else self.current()
        metres_per_unit = self._aligner.metres_per_unit
        in_view = self._fruit.mesh.moved(from_Rt(R_world_view.T)).scaled(metres_per_unit)
        # A long fruit lies level, and a round one stands with its stem up.
        R_view_fruit = np.eye(3) if category.traits.axis != "z" else _R_VIEW_UPRIGHT
        base = self._aligner.base_mesh_at(from_Rt(R_view_fruit))
        base_in_view = base.shape().moved(base.T)
        rise = (in_view.extent[1] + base_in_view.extent[1]) / 2 + _GAP * category.length
        centre = in_view.bounds.mean(axis=0) + np.array([0, rise, 0])
        T_scan_fruit = from_Rt(R_world_view) @ from_Rt(R_view_fruit, centre)
        self._put(replace(base, T=T_scan_fruit), heat=None)

        both = joined([in_view, base_in_view.moved(from_Rt(t=centre))]).scaled(1 / metres_per_unit)
        both = both.scaled(scans.display_scale(self.scan))
        return R_world_view @ both.bounds.mean(axis=0), float(both.extent[:2].max())

    def restore_fit(self) -> None:
        """Undo `show_base_mesh`."""
        if self._fit_before is None:
            remove_objects([self.fitted])
            self.fitted = None
        else:
            self._show(self._fit_before)

    def align_from_pairs(self, pairs: Array, mode: Mode) -> None:
        """Fit from pairs (N, 2, 3) of the world: a point of the fitted object, then of the scan."""
        pairs = scans.in_file_units(self.scan, pairs)
        shown = scans.read_fit(self.fitted, self._aligner.category)
        on_fit = pairs[:, 0] * shown.metres_per_unit
        on_base = transform(invert(shown.T), on_fit) / shown.scale
        self._aligner.start_from_pairs(on_base, on_scan=pairs[:, 1])
        show_progress(0.3)
        self._show(self._aligner.finish(mode))

    def save(self, folder: Path, *, overwrite: bool) -> None:
        """Save the fit where its object stands, with a copy of the scan."""
        if alignments.check_alignment_folder(folder, self._fruit.mesh) and not overwrite:
            raise PlantPoseError(
                f"{folder} holds an alignment already. Replace it, or rename the scan.",
                parameters=["overwrite"],
            )
        alignments.save_alignment(self.current(), self._fruit.mesh, folder)

    def current(self) -> Alignment:
        """The fit where its object stands, measured again."""
        if self.fitted is None:
            raise PlantPoseError("Align the scan first.")
        return self._aligner.remeasured(scans.read_fit(self.fitted, self._aligner.category))

    def _put(self, alignment: Alignment, heat: Array | None) -> None:
        self.fitted = scans.show_fit(
            alignment, scan=self.scan, fitted=self.fitted, heat=heat, collection=self._collection
        )

    def _show(self, alignment: Alignment) -> None:
        heat = None
        if self._heat_mm is not None:
            heat = self._aligner.residuals(alignment.fitted()) * 1000 / self._heat_mm
        self._put(alignment, heat)
        self.is_good = alignment.verdict == "good"
        self.message = alignment.summary()
        if not alignment.size_is_known:
            self.message += " Its unit is unknown, so it got the usual size."


def import_scan(
    context: Context, path: Path, options: ScanOptions, place: Array
) -> tuple[Object, str]:
    """Add a scan's file as an object at about its true size, with its fruit at a place (3,).

    Returns it, and a sentence on what of it a fit will leave out, if anything.
    """
    with textured_scan(path) as (mesh, materials):
        show_progress(0.2)
        try:
            fruit, aligner = options.open(mesh, path)
        except SeveralObjects as error:
            advice = "Align All fits each fruit of a bunch or a tray."
            raise PlantPoseError(f"{error.message} {advice}") from error
        show_progress(0.7)
        scan = scans.add_scan(
            path.stem,
            mesh.turned(fruit.turned),
            scale=aligner.metres_per_unit,
            centre=fruit.mesh.bounds.mean(axis=0),
            place=place,
            context=context,
            materials=materials,
        )
    return scan, f"A fit will leave out {fruit.removed()}." if fruit.removed() else ""


def remove_table(context: Context, scan: Object, exclude: str) -> tuple[Object, str]:
    """Add a clean copy of a scan, without the vertex group named `exclude`.

    Returns it, and a sentence on what was removed.
    """
    show_progress(0.05)
    fruit = clean_scan(scans.read_scan(scan, exclude))
    show_progress(0.4)
    if not fruit.removed():
        raise PlantPoseError(
            "The scan has no table and no loose pieces. Exclude a vertex group for anything else."
        )
    return scans.add_clean_copy(scan, fruit, exclude, context.collection), fruit.summary()


def save_for_job(category: Category) -> Path:
    """Save a category in a temporary folder for a background job. The caller removes it."""
    folder = Path(tempfile.mkdtemp(prefix="plantpose-"))
    save_category(category.without_materials(), folder)
    return folder
