"""Making a category from a user's mesh file, in a worker process that runs Blender."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import PlantPoseError
from ..core.shape.canonical_frame import category_from_mesh, metres_per_unit
from ..core.shape.category import Category, Traits
from ..core.shape.lattice import Lattice, LatticeSize
from ..core.synthesis.recipe import Recipe
from ..formats.categories import MATERIALS, load_category, load_skins, save_category
from ..formats.files import claim_folder, reading
from ..formats.meshes import MESH_SUFFIXES
from .process.child import Child
from .process.extras import require_blender
from .progress import Report

# An environment's floor must pass this close to its origin, in metres.
_FLOOR_TOLERANCE = 0.01


def import_category(
    mesh: Path | str,
    out: Path | str,
    *,
    units: str | None = None,
    length_mm: float | None = None,
    skin: str | None = None,
    lattice: LatticeSize | None = None,
    name: str | None = None,
) -> Category:
    """Make a category of a mesh file, save it in a folder, and return it.

    The mesh is scaled to metres, centred on its bounding box, and decimated to at most 30,000
    triangles. An elongated fruit is laid along X with its stem at +X, and a round one keeps its
    axes. The category's `T_base_source` (4, 4) maps the file's coordinates into that frame.

    Args:
        mesh: An OBJ, PLY, STL, glTF, USD or .blend file.
        out: A new or empty folder.
        units: The file's unit: `m`, `cm`, `mm` or `in`. Without this or `length_mm`, the mesh
            must have a fruit's length in metres or in millimetres.
        length_mm: The fruit's real length, in place of `units`.
        skin: The name of a preset, whose skins replace the mesh's own materials. Without one, a
            mesh that has no colours gets a random preset's skin on each fruit.
        lattice: The number of control points along X, Y and Z. The default is 6×3×3 for an
            elongated fruit and 3×3×3 for a round one.
        name: The category's name. The default is the file's, without its suffix.
    """
    path = Path(mesh).resolve()
    with reading(mesh):
        path.stat()
    if path.suffix.lower() not in MESH_SUFFIXES:
        raise PlantPoseError(f"Cannot read {mesh}: a mesh is one of {' '.join(MESH_SUFFIXES)}.")
    require_blender()
    # An unknown skin is refused before the worker starts.
    load_skins(skin)
    claim_folder(Path(out))
    with Child(
        convert_mesh,
        mesh=path,
        out=out,
        name=name if name else path.stem,
        units=units,
        length_mm=length_mm,
        skin=skin,
        lattice=lattice,
    ) as child:
        child.wait()
    return load_category(Path(out))


def describe_import(category: Category, skin: str | None) -> str:
    """One line on an imported category's size and appearance, for the user to check."""
    size = f"{category.length * 1000:.0f} mm long, {len(category.mesh.faces):,} triangles"
    if category.materials:
        appearance = "its own materials"
    elif skin:
        appearance = f"the skin of {skin}"
    else:
        appearance = "the skin of a random preset"
    return f"{category.name}: {size}, in {appearance}."


@contextmanager
def one_category(
    category: Category | Path | str | None,
    *,
    mesh: Path | str | None,
    mesh_units: str | None,
    mesh_length_mm: float | None,
) -> Iterator[Category]:
    """The category of a job that takes either a category or a base mesh.

    A base mesh is imported into a temporary folder, which lasts as long as the block.
    """
    if category is not None and mesh is None:
        yield load_category(category)
        return
    if category is not None or mesh is None:
        raise PlantPoseError(
            "Say which one fruit it is: a preset, a category or a base mesh.",
            parameters=["category", "mesh"],
        )
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        try:
            imported = import_category(mesh, scratch, units=mesh_units, length_mm=mesh_length_mm)
        except PlantPoseError as error:
            # In these jobs, `units` and `length_mm` are the scan's.
            parameters = [f"mesh_{name}" for name in error.parameters]
            raise PlantPoseError(error.message, parameters=parameters) from error
        yield imported


def import_props(recipe: Recipe, folder: Path) -> list[Category]:
    """Import the recipe's `prop_files` into `folder`: its distractors, then its environment."""
    props = [
        import_category(mesh, folder / str(index))
        for index, mesh in enumerate(recipe.distractors.meshes)
    ]
    if recipe.surfaces.environment:
        out = folder / "environment"
        with Child(convert_environment, mesh=recipe.surfaces.environment, out=out) as child:
            child.wait()
        props.append(load_category(out))
    return props


def convert_mesh(
    *,
    mesh: str,
    out: str,
    name: str,
    units: str | None,
    length_mm: float | None,
    skin: str | None,
    lattice: LatticeSize | None,
    report: Report,
) -> None:
    """The part of `import_category` that runs in the worker's Blender."""
    from ..scene import importing, objects

    data = importing.decimated(importing.import_file(Path(mesh)))
    source = objects.read_mesh(data)
    try:
        scale = metres_per_unit(source, units, length_mm)
    except PlantPoseError as error:
        raise error.about(mesh) from error

    keep_materials = skin is None and importing.has_own_colours(data)
    skins = () if keep_materials else load_skins(skin)
    category = category_from_mesh(source, name=name, scale=scale, skins=skins, lattice=lattice)
    # Building the lattice refuses an unusable size before anything is saved.
    Lattice(category.traits.lattice, category.mesh.bounds)
    if keep_materials:
        _save_with_materials(category, data, Path(out))
    else:
        save_category(category, Path(out))


def convert_environment(*, mesh: str, out: str, report: Report) -> None:
    """Save an environment as a category, in the worker's Blender.

    Unlike a fruit, it keeps its frame, its size and all its faces.
    """
    from ..scene import importing, objects

    data = importing.import_file(Path(mesh))
    source = objects.read_mesh(data)
    above_origin = np.array([0, 0, _FLOOR_TOLERANCE])
    below_origin = np.array([0, 0, -_FLOOR_TOLERANCE])
    if not source.crosses(above_origin, below_origin):
        raise PlantPoseError(
            f"{mesh}: an environment needs a surface at the origin, for the fruit to land on."
        )
    category = Category(
        traits=Traits(name="environment"),
        mesh=source,
        skin_coordinates=source.vertices[:, :2] % 1,
        T_base_source=np.eye(4),
    )
    if importing.has_own_colours(data):
        _save_with_materials(category, data, Path(out))
    else:
        save_category(category, Path(out))


def _save_with_materials(category: Category, data: Any, folder: Path) -> None:
    """Save a category with the materials of `data`, the Blender mesh that it was made from."""
    from ..scene.importing import with_materials

    with tempfile.TemporaryDirectory() as scratch:
        save_category(with_materials(category, data, Path(scratch, MATERIALS)), folder)
