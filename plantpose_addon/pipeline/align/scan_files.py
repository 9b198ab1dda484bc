"""Opening scans and saved alignments."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.alignment.aligner import Aligner
from ...core.alignment.alignment import Alignment
from ...core.errors import PlantPoseError
from ...core.geometry.mesh import Mesh
from ...core.geometry.planes import without_table
from ...core.geometry.transforms import from_Rt, rotation_about
from ...core.geometry.units import stated_size
from ...core.shape.category import Category
from ...formats.files import write_file
from ...formats.ground_truth import alignments
from ...formats.meshes import needs_blender, ply_bytes, read_scan
from ..process.child import Child
from ..process.extras import require_blender
from ..progress import Report

_CONVERTED = "scan.ply"


@dataclass(frozen=True, eq=False)
class AlignedScan:
    """A scan without its table, in its file's frame and units, and its alignment."""

    name: str
    mesh: Mesh
    alignment: Alignment


def load_scan(path: Path) -> Mesh:
    """A mesh or point cloud in its file's frame and units. USD comes in metres, with Z up."""
    if not needs_blender(path):
        return read_scan(path)
    require_blender()
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        with Child(convert_scan, scan=path.absolute(), out=scratch) as child:
            child.wait()
        return read_scan(Path(scratch, _CONVERTED))


def convert_scan(scan: str, out: str, report: Report) -> None:
    """Write a scan as PLY into the folder `out`. `load_scan` runs this in a child's Blender."""
    from ...scene import importing, objects

    mesh = objects.read_mesh(importing.import_file(Path(scan)))
    if scan.lower().endswith((".gltf", ".glb")):
        # Blender's importer rotates glTF from Y up to Z up.
        T_gltf_blender = from_Rt(rotation_about([-np.pi / 2, 0, 0]))
        mesh = mesh.moved(T_gltf_blender)
    write_file(Path(out, _CONVERTED), ply_bytes(mesh))


def open_scan(
    scan: Mesh | Path | str,
    category: Category,
    *,
    units: str | None = None,
    length_mm: float | None = None,
) -> tuple[Mesh, Aligner]:
    """The scan without its table, if it has one, and an aligner for it."""
    metres_per_unit, length = stated_size(units, length_mm)
    mesh = scan if isinstance(scan, Mesh) else load_scan(Path(scan))
    try:
        fruit = without_table(mesh)
        if fruit is None:
            fruit = mesh
        return fruit, Aligner(fruit, category, metres_per_unit=metres_per_unit, length=length)
    except PlantPoseError as error:
        if isinstance(scan, Mesh):
            raise
        raise error.about(scan) from error


def open_aligned_scan(
    path: Path, category: Category, *, units: str | None = None, length_mm: float | None = None
) -> AlignedScan:
    """Align a scan's file, or load a saved alignment from its folder or its JSON file.

    If a saved alignment's scan has gone, its fitted mesh stands in.
    """
    folder = path.parent if path.name == alignments.MARKER else path
    if not folder.is_dir():
        mesh, aligner = open_scan(path, category, units=units, length_mm=length_mm)
        return AlignedScan(path.stem, mesh, aligner.finish())

    alignment, scan_file = alignments.load_alignment(folder)
    if scan_file.is_file():
        mesh, _ = open_scan(scan_file, alignment.category)
    else:
        mesh = alignment.fitted()
    return AlignedScan(folder.name, mesh, alignment)
