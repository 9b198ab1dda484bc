"""Making a category from a user's mesh file."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import PlantPoseError
from ..core.shape.canonical_frame import category_from_mesh, metres_per_unit
from ..core.shape.category import Category, Traits
from ..core.shape.lattice import Lattice, Size
from ..core.synthesis.recipe import Recipe
from ..formats.categories import load_category, load_skins, save_category
from ..formats.files import claim_folder, reading
from ..formats.meshes import MESH_SUFFIXES
from .process.child import Child
from .process.extras import require_blender
from .progress import Report


def import_category(
    mesh: Path | str,
    out: Path | str,
    *,
    units: str | None = None,
    length_mm: float | None = None,
    skin: str | None = None,
    lattice: Size | None = None,
    name: str | None = None,
) -> Category:
    """Save a mesh file as a category in the new folder `out`, and return it.

    It keeps its own materials unless `skin` names a preset's. A mesh without colours wears a
    random preset's skin on each fruit.
    """
    path = Path(mesh).resolve()
    with reading(mesh):
        path.stat()
    if path.suffix.lower() not in MESH_SUFFIXES:
        raise PlantPoseError(f"Cannot read {mesh}: a mesh is one of {' '.join(MESH_SUFFIXES)}.")
    require_blender()
    load_skins(skin)
    claim_folder(Path(out))
    settings = {"units": units, "length_mm": length_mm, "skin": skin, "lattice": lattice}
    with Child(convert, mesh=path, out=out, name=name or path.stem, **settings) as child:
        child.wait()
    return load_category(Path(out))


def describe_import(category: Category, skin: str | None) -> str:
    """What a user should check of a mesh that has just become a category."""
    size = f"{category.length * 1000:.0f} mm long, {len(category.mesh.faces):,} triangles"
    if category.materials:
        return f"{category.name}: {size}, in its own materials."
    return f"{category.name}: {size}, in the skin of {skin or 'a random preset'}."


@contextmanager
def one_category(
    category: Category | Path | str | None,
    *,
    mesh: Path | str | None,
    mesh_units: str | None,
    mesh_length_mm: float | None,
) -> Iterator[Category]:
    """The fruit of a job that takes a category or a base mesh. An imported one is temporary."""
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


def convert(
    mesh: str,
    out: str,
    name: str,
    units: str | None,
    length_mm: float | None,
    skin: str | None,
    lattice: Size | None,
    report: Report,
) -> None:
    """The half of `import_category` that runs in a worker's Blender."""
    from ..scene import importing, objects

    data = importing.decimated(importing.import_file(Path(mesh)))
    source = objects.read_mesh(data)
    try:
        scale = metres_per_unit(source, units, length_mm)
    except PlantPoseError as error:
        raise error.about(mesh) from error
    own_look = skin is None and importing.has_own_colours(data)
    category = category_from_mesh(
        source, name, scale, () if own_look else load_skins(skin), lattice
    )
    Lattice(category.traits.lattice, category.mesh.bounds)
    _save(category, data if own_look else None, Path(out))


def import_props(recipe: Recipe, folder: Path) -> list[Category]:
    """The meshes of the recipe's `prop_files`, kept in `folder`."""
    props = [import_category(m, folder / str(k)) for k, m in enumerate(recipe.distractors.meshes)]
    if recipe.surfaces.environment:
        out = folder / "environment"
        with Child(convert_environment, mesh=recipe.surfaces.environment, out=out) as child:
            child.wait()
        props.append(load_category(out))
    return props


def convert_environment(mesh: str, out: str, report: Report) -> None:
    """In a worker's Blender. A set keeps its frame, size and detail."""
    from ..scene import importing, objects

    data = importing.import_file(Path(mesh))
    source = objects.read_mesh(data)
    if not source.crosses(np.array([0, 0, 0.01]), np.array([0, 0, -0.01])):
        raise PlantPoseError(
            f"{mesh}: an environment needs a surface at the origin, for the fruit to land on."
        )
    category = Category(Traits(name="environment"), source, source.vertices[:, :2] % 1, np.eye(4))
    _save(category, data if importing.has_own_colours(data) else None, Path(out))


def _save(category: Category, dressed: Any, folder: Path) -> None:
    """`dressed` is the category's own mesh in Blender, if it is to keep its materials."""
    from ..scene.importing import with_materials

    with tempfile.TemporaryDirectory() as scratch:
        if dressed is not None:
            category = with_materials(category, dressed, Path(scratch, "materials.blend"))
        save_category(category, folder)
