"""A scan's alignment: `alignment.json`, and `fitted.ply` in the scan file's frame and units."""

from pathlib import Path

import numpy as np
from msgspec import Struct

from ...core.alignment.aligner import Alignment, Mode, Verdict
from ...core.geometry.mesh import Mesh
from ..bop import Vector
from ..categories import load_category, save_category
from ..files import FORMAT_VERSION, claim_folder, json_bytes, read_document, reading, write_file
from ..meshes import ply_bytes
from ..results.predictions import Pose

MARKER = "alignment.json"
_COPY = "scan.ply"


class AlignmentRecord(Struct):
    """Lengths are in metres unless named otherwise. See `Alignment` for the meanings."""

    format_version: int
    scan: str
    category: str
    mode: Mode
    verdict: Verdict
    reason: str
    metres_per_unit: float
    size_is_known: bool
    T_scan_fruit: Pose
    scale: Vector
    offsets: list[Vector]
    scan_to_mesh_mm: float
    mesh_to_scan_mm: float


def save_alignment(alignment: Alignment, scan: Mesh | Path, folder: Path) -> None:
    """A scan that is no file is saved there too."""
    claim_folder(folder, MARKER)
    record = AlignmentRecord(
        FORMAT_VERSION,
        _COPY if isinstance(scan, Mesh) else str(scan.absolute()),
        alignment.category.name,
        alignment.mode,
        alignment.verdict,
        alignment.reason,
        alignment.metres_per_unit,
        alignment.size_is_known,
        alignment.T.tolist(),
        alignment.scale.tolist(),
        alignment.offsets.tolist(),
        alignment.scan_to_mesh * 1000,
        alignment.mesh_to_scan * 1000,
    )
    write_file(folder / MARKER, json_bytes(record))
    write_file(folder / "fitted.ply", ply_bytes(alignment.fitted()))
    if isinstance(scan, Mesh):
        write_file(folder / _COPY, ply_bytes(scan))
    save_category(alignment.category.without_materials(), folder / "category")


def load_alignment(folder: Path) -> tuple[Alignment, Path]:
    """The alignment, and the path of its scan."""
    record, category = (
        read_document(folder / MARKER, AlignmentRecord),
        load_category(folder / "category"),
    )
    with reading(folder / MARKER):
        offsets = np.reshape(record.offsets, (category.space.lattice.count, 3))
    alignment = Alignment(
        category,
        record.mode,
        record.metres_per_unit,
        record.size_is_known,
        np.array(record.T_scan_fruit),
        np.array(record.scale),
        offsets,
        record.scan_to_mesh_mm / 1000,
        record.mesh_to_scan_mm / 1000,
        record.verdict,
        record.reason,
    )
    return alignment, folder / record.scan
