"""Aligning scans to a category, and learning a category's shapes from them."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np
from msgspec import structs

from ..core.alignment.aligner import Aligner, Alignment, Mode
from ..core.arrays import Array
from ..core.errors import PlantPoseError
from ..core.geometry.mesh import Mesh
from ..core.geometry.planes import without_table
from ..core.geometry.transforms import from_Rt, rotation_about
from ..core.geometry.units import stated_size
from ..core.shape.category import Category
from ..core.shape.lattice import Size
from ..formats.categories import load_category, save_category
from ..formats.files import claim_folder, json_bytes, write_file
from ..formats.ground_truth import alignments
from ..formats.meshes import SCAN_SUFFIXES, needs_blender, ply_bytes, read_scan
from .categories import one_category
from .process.child import Child
from .process.extras import require_blender
from .progress import Progress, Report, silent

Source = Category | Path | str


@dataclass(frozen=True, eq=False)
class Learnt:
    """`coverage_mm` is each lattice size's mean distance from the scans. `skipped` says why."""

    category: Category
    scans: list[str]
    coverage_mm: dict[Size, float]
    skipped: list[str]

    def summary(self) -> str:
        sizes = ", ".join(
            f"{'×'.join(map(str, s))} {mm:.2f} mm" for s, mm in self.coverage_mm.items()
        )
        return f"Learnt from {len(self.scans)} scans. Each lattice size fits them to: {sizes}."


def load_scan(path: Path) -> Mesh:
    """A mesh or point cloud in its file's frame and units. USD comes in metres, with Z up."""
    if not needs_blender(path):
        return read_scan(path)
    require_blender()
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        with Child(convert_scan, scan=path.absolute(), out=scratch) as child:
            child.wait()
        return read_scan(Path(scratch, "scan.ply"))


def convert_scan(scan: str, out: str, report: Report) -> None:
    """The half of `load_scan` that runs in a worker's Blender."""
    from ..scene import importing, objects

    mesh = objects.read_mesh(importing.import_file(Path(scan)))
    if scan.lower().endswith((".gltf", ".glb")):
        mesh = mesh.moved(from_Rt(rotation_about([-np.pi / 2, 0, 0])))
    write_file(Path(out, "scan.ply"), ply_bytes(mesh))


def open_scan(
    scan: Mesh | Path | str,
    category: Source,
    units: str | None = None,
    length_mm: float | None = None,
) -> tuple[Mesh, Aligner]:
    """The scan without its table, if it has one, and an aligner for it."""
    size, kind = stated_size(units, length_mm), load_category(category)
    mesh = scan if isinstance(scan, Mesh) else load_scan(Path(scan))
    try:
        mesh = without_table(mesh) or mesh
        return mesh, Aligner(mesh, kind, *size)
    except PlantPoseError as error:
        if isinstance(scan, Mesh):
            raise
        raise error.about(scan) from error


def align(
    scan: Mesh | Path | str,
    category: Source | None = None,
    out: Path | str | None = None,
    *,
    mesh: Path | str | None = None,
    mesh_units: str | None = None,
    mesh_length_mm: float | None = None,
    mode: Mode = "lattice",
    units: str | None = None,
    length_mm: float | None = None,
) -> Alignment:
    """Fit a category to a scan from any starting pose and, with `out`, save the result there."""
    if mode not in get_args(Mode):
        raise PlantPoseError(f"The mode must be one of {', '.join(get_args(Mode))}, not {mode!r}.")
    with one_category(
        category, mesh=mesh, mesh_units=mesh_units, mesh_length_mm=mesh_length_mm
    ) as kind:
        alignment = open_scan(scan, kind, units, length_mm)[1].finish(mode)
        if out is not None:
            alignments.save_alignment(
                alignment, scan if isinstance(scan, Mesh) else Path(scan), Path(out)
            )
    return alignment


def aligned_scan(
    path: Path, category: Category, units: str | None = None, length_mm: float | None = None
) -> tuple[str, Mesh, Alignment]:
    """The name, mesh and alignment of a scan's file, or of a saved alignment.

    If a saved alignment's scan has gone, its fitted mesh stands in.
    """
    folder = path.parent if path.name == alignments.MARKER else path
    if not folder.is_dir():
        mesh, aligner = open_scan(path, category, units, length_mm)
        return path.stem, mesh, aligner.finish()
    saved, scan = alignments.load_alignment(folder)
    mesh = open_scan(scan, saved.category)[0] if scan.is_file() else saved.fitted()
    return folder.name, mesh, saved


def learn(
    scans: Path | str | Sequence[Path | str],
    category: Source | None,
    out: Path | str,
    report: Report = silent,
    *,
    mesh: Path | str | None = None,
    mesh_units: str | None = None,
    mesh_length_mm: float | None = None,
) -> Learnt:
    """Save a category whose base mesh is the scans' mean shape, and whose examples they are.

    `scans` are files, folders from `align`, or folders of either.
    """
    paths = _scan_paths([scans] if isinstance(scans, Path | str) else scans)
    with one_category(
        category, mesh=mesh, mesh_units=mesh_units, mesh_length_mm=mesh_length_mm
    ) as kind:
        return _learn(paths, kind, Path(out), report)


def _learn(paths: list[Path], kind: Category, out: Path, report: Report) -> Learnt:
    claim_folder(Path(out))
    lattices = {size: kind.with_lattice(size) for size in _sizes(kind)}
    gaps: dict[Size, list[float]] = {size: [] for size in lattices}
    shapes, used, skipped = [], [], []
    for done, path in enumerate(paths):
        report(Progress(done, len(paths), note=path.name))
        try:
            aligner, found = _aligned(path, kind)
        except PlantPoseError as error:
            skipped.append(str(error))
            continue
        used.append(path.name)
        shapes.append(found.shape().vertices)
        for size, other in lattices.items():
            fit = aligner.with_category(other, found).finish()
            gaps[size].append(500 * (fit.scan_to_mesh + fit.mesh_to_scan))
    if len(shapes) < 2:
        raise PlantPoseError(
            " ".join(["Learning needs at least two scans that fit.", *skipped[:3]])
        )
    learnt = Learnt(
        _averaged(kind, np.array(shapes)),
        used,
        {s: float(np.mean(g)) for s, g in gaps.items()},
        skipped,
    )
    save_category(learnt.category, Path(out))
    coverage = [
        {"lattice": size, "mm": dict(zip(used, g, strict=True))} for size, g in gaps.items()
    ]
    write_file(Path(out, "coverage.json"), json_bytes(coverage))
    return learnt


def learn_and_summarise(report: Report, scans: str, category: str, out: str) -> str:
    learnt = learn(scans, category, out, report)
    return " ".join([learnt.summary(), *(f"Skipped {text}" for text in learnt.skipped)])


def _scan_paths(sources: Sequence[Path | str]) -> list[Path]:
    def is_one(path: Path) -> bool:
        return (path / alignments.MARKER).exists() or path.suffix.lower() in SCAN_SUFFIXES

    paths: list[Path] = []
    for source in map(Path, sources):
        if not source.exists():
            raise PlantPoseError(f"Cannot read {source}: no such file or folder.")
        paths += [source] if is_one(source) else filter(is_one, sorted(source.glob("[!.]*")))
    return paths


def _aligned(path: Path, category: Category) -> tuple[Aligner, Alignment]:
    """A saved alignment gives its pose, which may have been put right by hand."""
    _, mesh, saved = aligned_scan(path, category)
    aligner = Aligner(mesh, category, saved.metres_per_unit)
    aligner.start_at(saved.T, float(saved.scale.mean()))
    found = aligner.finish() if path.is_dir() else saved
    if found.verdict == "poor":
        raise PlantPoseError(f"{path}: {found.summary()}")
    return aligner, found


def _sizes(category: Category) -> list[Size]:
    """The paper's lattice, the category's own, and some that are finer along its axis."""
    along = int(category.axis.argmax())
    steps = [np.roll(size, along).tolist() for size in ((2, 2, 2), (4, 2, 2), (5, 3, 3), (8, 4, 4))]
    return sorted({category.traits.lattice, *map(tuple, steps)}, key=np.prod)


def _averaged(category: Category, shapes: Array) -> Category:
    mean = category.mesh.with_vertices(shapes.mean(axis=0))
    shift = from_Rt(t=-mean.bounds.mean(axis=0))
    base = replace(category, mesh=mean.moved(shift), T_base_source=np.eye(4), examples=None)
    examples = np.array(
        [base.space.correct(base.space.fit(shape - mean.vertices, 10)) for shape in shapes]
    )
    bounds = category.traits.bounds.following(
        float(np.linalg.norm(examples, axis=2).max()) / base.length
    )
    return replace(base, traits=structs.replace(base.traits, bounds=bounds), examples=examples)
