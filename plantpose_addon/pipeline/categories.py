"""Making a category from a user's mesh file."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ..core.adoption import adopt, metres_per_unit
from ..core.category import Category, Traits
from ..core.errors import PlantPoseError
from ..core.lattice import Lattice, Size
from ..core.recipe import Recipe
from ..formats.categories import load_category, load_skins, save_category
from ..formats.files import claim_folder, reading
from ..formats.meshes import MESH_SUFFIXES
from .child import Child
from .extras import require_blender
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
    with Child(
        "pipeline.categories:convert", mesh=path, out=out, name=name or path.stem, **settings
    ) as child:
        child.wait()
    return load_category(Path(out))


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

    data = importing.thinned(importing.import_file(Path(mesh)))
    source = objects.read_mesh(data)
    try:
        scale = metres_per_unit(source, units, length_mm)
    except PlantPoseError as error:
        raise PlantPoseError(f"{mesh}: {error}") from error
    own_look = skin is None and importing.has_look(data)
    category = adopt(source, name, scale, () if own_look else load_skins(skin), lattice)
    Lattice(category.traits.lattice, category.mesh.bounds)
    _save(category, data if own_look else None, Path(out))


def import_props(recipe: Recipe, folder: Path) -> list[Category]:
    """The meshes of the recipe's `prop_files`, kept in `folder`."""
    props = [import_category(m, folder / str(k)) for k, m in enumerate(recipe.distractors.meshes)]
    if recipe.surfaces.environment:
        out = folder / "environment"
        with Child(
            "pipeline.categories:convert_environment", mesh=recipe.surfaces.environment, out=out
        ) as child:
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
    _save(category, data if importing.has_look(data) else None, Path(out))


def _save(category: Category, dressed: Any, folder: Path) -> None:
    """`dressed` is the category's own mesh in Blender, if it is to keep its materials."""
    from ..scene.importing import with_materials

    with tempfile.TemporaryDirectory() as scratch:
        if dressed is not None:
            category = with_materials(category, dressed, Path(scratch, "materials.blend"))
        save_category(category, folder)
