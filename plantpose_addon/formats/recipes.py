"""Scene recipes as TOML."""

from pathlib import Path
from typing import get_args

import msgspec
from msgspec.structs import replace

from .. import presets
from ..core.errors import PlantPoseError
from ..core.synthesis.recipe import Layout, Recipe, Surface
from .files import checked, read_document, write_file
from .imaging import images
from .meshes import MESH_SUFFIXES


def load_recipe(source: Recipe | Path | str) -> Recipe:
    """A recipe, given as itself, a preset's name or a TOML file.

    The user's textures, HDRIs and meshes come back as absolute paths of files, folders expanded.
    """
    if isinstance(source, Recipe):
        recipe, folder = checked(source), Path.cwd()
    else:
        path = presets.find("recipes", source)
        recipe, folder = read_document(path, Recipe), path.parent
    textures = _files(recipe.surfaces.textures, folder, images.SUFFIXES)
    hdris = _files(recipe.light.hdris, folder, (".exr", ".hdr"))
    meshes = _files(recipe.distractors.meshes, folder, MESH_SUFFIXES)
    environment = recipe.surfaces.environment
    if environment:
        environment, *others = _files((environment,), folder, MESH_SUFFIXES)
        if others:
            raise PlantPoseError("The recipe's environment must be one file, not a folder of them.")
    # In one order, so that a recipe gives the same scenes however its lists were typed.
    kinds = tuple(kind for kind in get_args(Surface) if kind in recipe.surfaces.kinds)
    return replace(
        recipe,
        layouts=tuple(sorted(recipe.layouts, key=get_args(Layout).index)),
        surfaces=replace(recipe.surfaces, kinds=kinds, textures=textures, environment=environment),
        light=replace(recipe.light, hdris=hdris),
        distractors=replace(recipe.distractors, meshes=meshes),
    )


def save_recipe(recipe: Recipe, path: Path) -> None:
    write_file(path, msgspec.toml.encode(recipe))


def _files(entries: tuple[str, ...], folder: Path, suffixes: tuple[str, ...]) -> tuple[str, ...]:
    files = []
    for entry in entries:
        path = (folder / Path(entry).expanduser()).resolve()
        if not path.exists():
            raise PlantPoseError(f"The recipe names {path}, which does not exist.")
        inside = sorted(path.rglob("[!.]*")) if path.is_dir() else [path]
        found = [str(file) for file in inside if file.suffix.lower() in suffixes]
        if not found:
            raise PlantPoseError(f"The recipe names {path}, but wants {' '.join(suffixes)} files.")
        files += found
    return tuple(files)
