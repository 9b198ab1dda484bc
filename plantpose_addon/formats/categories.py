"""Categories: the shipped presets, and folders that hold a user's own."""

import io
from pathlib import Path

import msgspec
import numpy as np

from .. import presets
from ..core.errors import PlantPoseError
from ..core.shape.category import Category, Materials, Traits
from ..core.shape.procedural import Form, grow
from ..core.texture.skin import Skin
from .files import FORMAT_VERSION, json_bytes, read_document, reading, write_file
from .meshes import ply_bytes, read_mesh

MARKER = "category.json"
MATERIALS = "materials.blend"


class Preset(msgspec.Struct):
    traits: Traits
    form: Form


class _Stored(msgspec.Struct):
    format_version: int
    traits: Traits
    T_base_source: list[list[float]]
    materials_digest: str | None
    examples_mm: list[list[tuple[float, float, float]]] = []


def load_preset(name: str) -> Preset:
    return read_document(presets.find("fruit", name), Preset)


def load_category(source: Category | Path | str) -> Category:
    """A category, given as itself, a preset's name, a preset's TOML file or a category folder."""
    if isinstance(source, Category):
        return source
    path = presets.find("fruit", source)
    if path.suffix.lower() == ".toml":
        preset = read_document(path, Preset)
        return grow(preset.traits, preset.form)
    folder = path.parent if path.name == MARKER else path
    stored = read_document(folder / MARKER, _Stored)
    mesh = read_mesh(folder / "base.ply").scaled(1e-3)
    with reading(folder / "skin_coordinates.npy", Exception):
        coordinates = np.load(folder / "skin_coordinates.npy", allow_pickle=False)
        coordinates = coordinates.reshape(len(mesh.vertices), 2)
    materials = None
    if stored.materials_digest:
        materials = Materials(folder / MATERIALS, stored.materials_digest)
    with reading(folder / MARKER):
        shape = (len(stored.examples_mm), int(np.prod(stored.traits.lattice)), 3)
        examples = np.reshape(stored.examples_mm, shape) / 1000 if stored.examples_mm else None
        T_base_source = np.reshape(stored.T_base_source, (4, 4))
    return Category(stored.traits, mesh, coordinates, T_base_source, materials, examples)


def save_category(category: Category, folder: Path) -> None:
    coordinates = io.BytesIO()
    np.save(coordinates, category.skin_coordinates.astype(np.float32))
    write_file(folder / "skin_coordinates.npy", coordinates.getvalue())
    write_file(folder / "base.ply", ply_bytes(category.mesh.scaled(1000)))
    materials = category.materials
    if materials:
        write_file(folder / MATERIALS, materials.path.read_bytes())
    stored = _Stored(
        FORMAT_VERSION,
        category.traits,
        category.T_base_source.tolist(),
        materials.digest if materials else None,
        [] if category.examples is None else (category.examples * 1000).tolist(),
    )
    write_file(folder / MARKER, json_bytes(stored))


def same_category(a: Category, b: Category) -> bool:
    """Whether both give the same fruit, to within what a file keeps."""
    p, q = (
        np.concatenate([c.mesh.vertices, *([] if c.examples is None else c.examples)])
        for c in (a, b)
    )
    return (
        a.traits == b.traits
        and (a.materials and a.materials.digest) == (b.materials and b.materials.digest)
        and np.array_equal(a.mesh.faces, b.mesh.faces)
        and p.shape == q.shape
        and np.allclose(p, q, rtol=0, atol=1e-6)
    )


def load_skins(name: str | None) -> tuple[Skin, ...]:
    """One preset's skins or, with no name, those of all presets."""
    files = presets.files("fruit")
    if name is not None and name not in files:
        raise PlantPoseError(f"There is no skin {name!r}. Choose from {', '.join(files)}.")
    paths = files.values() if name is None else [files[name]]
    return tuple(skin for path in paths for skin in read_document(path, Preset).traits.skins)
