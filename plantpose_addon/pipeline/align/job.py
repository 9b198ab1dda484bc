"""The job that fits a category to one scan."""

from pathlib import Path
from typing import get_args

from ...core.alignment.alignment import Alignment, Mode
from ...core.errors import PlantPoseError
from ...core.geometry.mesh import Mesh
from ...core.shape.category import Category
from ...formats.ground_truth.alignments import save_alignment
from ..categories import one_category
from .scan_files import open_scan


def align(
    scan: Mesh | Path | str,
    category: Category | Path | str | None = None,
    out: Path | str | None = None,
    *,
    mesh: Path | str | None = None,
    mesh_units: str | None = None,
    mesh_length_mm: float | None = None,
    mode: Mode = "lattice",
    units: str | None = None,
    length_mm: float | None = None,
) -> Alignment:
    """Fit a category to a scan from any starting pose.

    A fit that is poor or ambiguous is returned too, so check the result's `verdict`.

    Args:
        scan: A mesh or a point cloud, or its file. A table under the fruit is removed.
        category: A category, its folder or a preset's name.
        out: A folder to save the alignment in. Without it, nothing is written.
        mesh: The file of a base mesh, in place of a category.
        mesh_units: That base mesh's unit: `m`, `cm`, `mm` or `in`.
        mesh_length_mm: That base mesh's true length, in place of its unit.
        mode: What to fit: the pose (`rigid`), and with it one scale (`scale`), a scale along each
            axis (`axes`), or one scale and the shape (`lattice`).
        units: The scan's unit: `m`, `cm`, `mm` or `in`. By default it is inferred from the scan's
            size. If none is plausible, the scan gets the category's size.
        length_mm: The scan's true length, in place of its unit.
    """
    if mode not in get_args(Mode):
        choices = ", ".join(get_args(Mode))
        raise PlantPoseError(f"The mode must be one of {choices}, not {mode!r}.")
    if not isinstance(scan, Mesh):
        scan = Path(scan)
    with one_category(
        category, mesh=mesh, mesh_units=mesh_units, mesh_length_mm=mesh_length_mm
    ) as loaded_category:
        _, aligner = open_scan(scan, loaded_category, units=units, length_mm=length_mm)
        alignment = aligner.finish(mode)
        if out is not None:
            save_alignment(alignment, scan, Path(out))
    return alignment
