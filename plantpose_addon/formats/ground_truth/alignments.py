"""A scan's alignment: `alignment.json`, and `fitted.ply` in the scan file's frame and units."""

from pathlib import Path

import numpy as np
from msgspec import Struct

from ...core.alignment.alignment import Alignment, Mode, Verdict
from ...core.geometry.mesh import Mesh
from ..categories import load_category, save_category
from ..files import FORMAT_VERSION, claim_folder, json_bytes, read_document, reading, write_file
from ..json_arrays import Pose, Vector
from ..meshes import ply_bytes

MARKER = "alignment.json"
_FITTED = "fitted.ply"
_SCAN_COPY = "scan.ply"
_CATEGORY = "category"


class AlignmentRecord(Struct):
    """An `Alignment` as `alignment.json` holds it. Lengths are in metres unless named otherwise.

    `scan` is the path of the scan's file: absolute, or relative to the alignment's folder.
    """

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
    """Write an alignment with its category. A scan that is not a file is saved there too."""
    claim_folder(folder, MARKER)
    record = AlignmentRecord(
        format_version=FORMAT_VERSION,
        scan=_SCAN_COPY if isinstance(scan, Mesh) else str(scan.absolute()),
        category=alignment.category.name,
        mode=alignment.mode,
        verdict=alignment.verdict,
        reason=alignment.reason,
        metres_per_unit=alignment.metres_per_unit,
        size_is_known=alignment.size_is_known,
        T_scan_fruit=alignment.T.tolist(),
        scale=alignment.scale.tolist(),
        offsets=alignment.offsets.tolist(),
        scan_to_mesh_mm=alignment.scan_to_mesh * 1000,
        mesh_to_scan_mm=alignment.mesh_to_scan * 1000,
    )
    write_file(folder / MARKER, json_bytes(record))
    write_file(folder / _FITTED, ply_bytes(alignment.fitted()))
    if isinstance(scan, Mesh):
        write_file(folder / _SCAN_COPY, ply_bytes(scan))
    save_category(alignment.category.without_materials(), folder / _CATEGORY)


def load_alignment(folder: Path) -> tuple[Alignment, Path]:
    """The alignment in a folder, and the path of its scan, which may have gone."""
    record = read_document(folder / MARKER, AlignmentRecord)
    category = load_category(folder / _CATEGORY)
    with reading(folder / MARKER):
        offsets = np.reshape(record.offsets, (category.space.lattice.count, 3))
    alignment = Alignment(
        category=category,
        mode=record.mode,
        metres_per_unit=record.metres_per_unit,
        size_is_known=record.size_is_known,
        T=np.array(record.T_scan_fruit),
        scale=np.array(record.scale),
        offsets=offsets,
        scan_to_mesh=record.scan_to_mesh_mm / 1000,
        mesh_to_scan=record.mesh_to_scan_mm / 1000,
        verdict=record.verdict,
        reason=record.reason,
    )
    return alignment, folder / record.scan
