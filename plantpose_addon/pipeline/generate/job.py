"""Generating a dataset: check the request, gather the fruit, and render the missing scenes."""

import os
import tempfile
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from ...core.errors import PlantPoseError
from ...core.shape.category import Category
from ...core.shape.lattice import LatticeSize
from ...core.synthesis.artist_set import set_notices, with_own_camera
from ...core.synthesis.dataset_spec import DatasetSpec, EngineName
from ...core.synthesis.recipe import Quality, Recipe
from ...formats.bop import scene_name
from ...formats.categories import load_category
from ...formats.dataset import Dataset
from ...formats.dataset.store import (
    STAGING,
    check_dataset_folder,
    commit_scene,
    open_for_writing,
    require_same_dataset,
)
from ...formats.files import checked
from ...formats.imaging.cameras import DEFAULT_CAMERA, CameraSource, load_camera
from ...formats.recipes import load_recipe
from ..categories import (
    check_import,
    check_lattice,
    default_name,
    describe_import,
    import_category,
    import_props,
)
from ..process.cores import core_count
from ..process.extras import require, require_blender
from ..progress import Progress, Report, silent
from .sets import import_set
from .workers import render_locally

CategorySource = Category | Path | str

_MAX_SCENES = 1_000_000
_MAX_FRAME_PIXELS = 4096 * 4096
# Each worker holds a Blender of about half a gigabyte.
_MAX_DEFAULT_WORKERS = 8


def generate(
    categories: CategorySource | Sequence[CategorySource] | None,
    out: Path | str,
    scenes: int,
    *,
    mesh: Path | str | Sequence[Path | str] = (),
    units: str | None = None,
    length_mm: float | None = None,
    skin: str | None = None,
    lattice: LatticeSize | None = None,
    views: int = 3,
    seed: int = 0,
    camera: CameraSource = DEFAULT_CAMERA,
    recipe: Recipe | Path | str = "table",
    quality: Quality | None = None,
    correction: bool = True,
    crops: bool = False,
    engine: EngineName = "cycles",
    workers: int | None = None,
    ray: str | None = None,
    report: Report = silent,
) -> None:
    """Render a labelled dataset in BOP's format, or resume or extend one with the same settings.

    Blender runs in worker processes, so the caller's own scene is never touched.

    Args:
        categories: The fruit to mix: one or several presets' names, category folders or `Category`
            objects. It may be None if there is a `mesh`.
        out: The dataset's folder.
        scenes: How many scenes it is to have. Only those that it lacks are rendered.
        mesh: One or several mesh files, each of which becomes a further category.
        units: The unit of the mesh files: `m`, `cm`, `mm` or `in`.
        length_mm: The meshes' real length in millimetres, in place of `units`.
        skin: The preset whose skin the meshes get, in place of their own materials.
        lattice: The number of control points along each axis, for every category.
        views: How many frames each scene has or, with `crops`, how many crops each fruit has.
        seed: With a scene's number, it decides all that is random in that scene.
        camera: A `Camera`, a camera file or a preset's name.
        recipe: What the scenes are like: a `Recipe`, a TOML file or a preset's name.
        quality: `draft`, `standard` or `high`, in place of the recipe's.
        correction: False leaves out the Umeyama correction, for an ablation.
        crops: Whether to render small views that are aimed at each fruit, for pose training.
        engine: `cycles` or `blenderproc`.
        workers: How many scenes are rendered at once. The default is one for each core, up to 8,
            or on a cluster one for each GPU or core.
        ray: The address of a Ray cluster to render on.
        report: A function that gets each `Progress`, in scenes.
    """
    # Importing a mesh starts a Blender, so all that can be refused without it comes first.
    dataset_spec = DatasetSpec(
        recipe=_with_overrides(load_recipe(recipe), quality=quality, correction=correction),
        camera=load_camera(camera),
        seed=seed,
        views=views,
        crops=crops,
        engine=engine,
    )
    dataset_spec = checked(dataset_spec)
    _check_limits(dataset_spec, scenes, workers)

    mesh_files = [mesh] if isinstance(mesh, Path | str) else list(mesh)
    check_lattice(lattice)
    fruit = _load_categories(categories, lattice)
    if not fruit and not mesh_files:
        raise PlantPoseError("Say which fruit to render.", parameters=["categories", "mesh"])
    _check_mesh_options(mesh_files, units=units, length_mm=length_mm, skin=skin)
    _check_names([each.name for each in fruit] + [default_name(path) for path in mesh_files])
    _check_skins(fruit)

    _require_packages(engine, ray)
    folder = Path(out).resolve()
    has_scenes = check_dataset_folder(folder)

    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        artist_set = import_set(dataset_spec.recipe, Path(scratch))
        dataset_spec = with_own_camera(dataset_spec, artist_set)
        _check_limits(dataset_spec, scenes, workers)
        for notice in set_notices(dataset_spec, artist_set):
            report(Progress(0, scenes, notice=notice))
        if has_scenes and mesh_files:
            # The settings can be compared now, and the fruit only after the import.
            earlier = Dataset(folder)
            earlier_fruit = list(earlier.categories.values())
            require_same_dataset(folder, dataset_spec, earlier_fruit, earlier.props, artist_set)
        for index, path in enumerate(mesh_files):
            category_folder = Path(scratch, "fruit", str(index))
            imported = import_category(
                path, category_folder, units=units, length_mm=length_mm, skin=skin, lattice=lattice
            )
            report(Progress(0, scenes, notice=describe_import(imported, skin)))
            fruit.append(imported)
        props = import_props(dataset_spec.recipe, Path(scratch))
        with open_for_writing(folder, dataset_spec, fruit, props, artist_set) as dataset:
            _add_missing_scenes(dataset, scenes, workers=workers, ray=ray, report=report)


def _with_overrides(recipe: Recipe, *, quality: Quality | None, correction: bool) -> Recipe:
    if quality is not None:
        recipe = replace(recipe, quality=quality)
    if not correction:
        recipe = replace(recipe, fruit=replace(recipe.fruit, correct_pose=False))
    return recipe


def _load_categories(
    sources: CategorySource | Sequence[CategorySource] | None, lattice: LatticeSize | None
) -> list[Category]:
    if sources is None:
        return []
    if isinstance(sources, CategorySource):
        sources = [sources]
    categories = [load_category(source) for source in sources]
    if lattice:
        # The command and a child process give a list, which a category cannot hold.
        size = cast(LatticeSize, tuple(lattice))
        categories = [category.with_lattice(size) for category in categories]
    return categories


def _check_limits(dataset_spec: DatasetSpec, scenes: int, workers: int | None) -> None:
    if not 1 <= scenes <= _MAX_SCENES:
        raise PlantPoseError(
            f"The number of scenes must be 1 to {_MAX_SCENES:,}, not {scenes}.",
            parameters=["scenes"],
        )
    if workers is not None and workers < 1:
        raise PlantPoseError(
            f"The number of workers must be at least 1, not {workers}.", parameters=["workers"]
        )
    if dataset_spec.recipe.set.file and dataset_spec.engine != "cycles":
        raise PlantPoseError("Only Cycles renders a set.", parameters=["engine", "recipe"])
    camera = dataset_spec.camera
    if not dataset_spec.crops and camera.width * camera.height > _MAX_FRAME_PIXELS:
        raise PlantPoseError(
            "Frames can have at most 16 megapixels. Scale the camera down.", parameters=["camera"]
        )


def _check_mesh_options(
    mesh_files: list[Path | str], *, units: str | None, length_mm: float | None, skin: str | None
) -> None:
    if mesh_files:
        check_import(mesh_files, units=units, length_mm=length_mm, skin=skin)
    elif (units, length_mm, skin) != (None, None, None):
        raise PlantPoseError("Units, a length and a skin go with a mesh.", parameters=["mesh"])


def _check_names(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise PlantPoseError(f"Give one or more categories, each with its own name, not {names}.")


def _check_skins(categories: list[Category]) -> None:
    for category in categories:
        if not category.materials and not category.traits.skins:
            raise PlantPoseError(f"The category {category.name} has neither materials nor a skin.")


def _require_packages(engine: EngineName, ray: str | None) -> None:
    require_blender()
    if ray:
        require("ray", extra="ray")
    if engine == "blenderproc":
        require("blenderproc", extra="blenderproc")


def _add_missing_scenes(
    dataset: Dataset, scenes: int, *, workers: int | None, ray: str | None, report: Report
) -> None:
    missing = sorted(set(range(scenes)) - set(dataset.scenes()))
    done = scenes - len(missing)
    report(Progress(done, scenes))
    if not missing:
        return
    # This run has a folder of its own, since a killed run's workers may still finish a scene.
    staging = dataset.folder / STAGING / str(os.getpid())
    picture = ""
    with closing(_render(dataset, missing, staging, workers=workers, ray=ray)) as staged_scenes:
        for scene in staged_scenes:
            if scene is not None:
                commit_scene(staging / str(scene), dataset.folder, scene)
                done += 1
                picture = str(dataset.folder / scene_name(scene) / "rgb/000000.jpg")
            report(Progress(done, scenes, picture=picture))


def _render(
    dataset: Dataset, scenes: list[int], staging: Path, *, workers: int | None, ray: str | None
) -> Generator[int | None, None, None]:
    """Yield each scene's number once it lies in `staging/<scene>`, and None while waiting."""
    if ray is not None:
        from .ray_workers import render_on_ray

        return render_on_ray(dataset, scenes, staging, address=ray, workers=workers)
    if workers is None:
        workers = min(core_count(), _MAX_DEFAULT_WORKERS)
    workers = min(workers, len(scenes))
    threads = max(1, core_count() // workers)
    return render_locally(dataset.folder, scenes, staging, workers=workers, threads=threads)
