"""Generating a dataset."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace

from ...core.errors import PlantPoseError
from ...core.shape.category import Category
from ...core.shape.lattice import Size
from ...core.synthesis.dataset_spec import DatasetSpec, EngineName
from ...core.synthesis.recipe import Recipe
from ...formats.bop import scene_name
from ...formats.categories import load_category
from ...formats.dataset import Dataset
from ...formats.dataset.store import STAGING, commit_scene, open_for_writing
from ...formats.files import checked
from ...formats.imaging.cameras import DEFAULT_CAMERA, CameraSource, load_camera
from ...formats.recipes import load_recipe
from ..categories import describe_import, import_category, import_props
from ..process.extras import require, require_blender
from ..progress import Progress, Report, silent
from .workers import core_count, render_locally

MAX_SCENES = 1_000_000
MAX_PIXELS = 4096 * 4096

# Each worker holds a Blender of about half a gigabyte.
_DEFAULT_WORKER_LIMIT = 8

Source = Category | Path | str


def generate(
    categories: Source | Sequence[Source] | None,
    out: Path | str,
    scenes: int,
    *,
    mesh: Path | str | Sequence[Path | str] = (),
    units: str | None = None,
    length_mm: float | None = None,
    skin: str | None = None,
    lattice: Size | None = None,
    views: int = 3,
    seed: int = 0,
    camera: CameraSource = DEFAULT_CAMERA,
    recipe: Recipe | Path | str = "table",
    quality: str | None = None,
    correction: bool = True,
    crops: bool = False,
    engine: EngineName = "cycles",
    workers: int | None = None,
    ray: str | None = None,
    report: Report = silent,
) -> None:
    """Render those of scenes 0 to `scenes` - 1 that the dataset in `out` still lacks.

    Blender runs in worker processes, so the caller's own scene is never touched.
    """
    job = checked(
        DatasetSpec(
            recipe=_overridden(load_recipe(recipe), quality, correction),
            camera=load_camera(camera),
            seed=seed,
            views=views,
            crops=crops,
            engine=engine,
        )
    )
    sources = [categories] if isinstance(categories, Source) else categories or []
    meshes = [mesh] if isinstance(mesh, Path | str) else mesh
    if not sources and not meshes:
        raise PlantPoseError("Say which fruit to render.", parameters=["categories", "mesh"])
    if not meshes and (units or length_mm or skin):
        raise PlantPoseError("Units, a length and a skin go with a mesh.", parameters=["mesh"])
    fruit = [load_category(source) for source in sources]
    if lattice:
        fruit = [category.with_lattice(cast(Size, tuple(lattice))) for category in fruit]
    require_blender()
    for wanted, module in ((ray, "ray"), (engine == "blenderproc", "blenderproc")):
        if wanted:
            require(module, module)
    folder = Path(out).resolve()
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        for index, path in enumerate(meshes):
            imported = import_category(
                path,
                Path(scratch, "fruit", str(index)),
                units=units,
                length_mm=length_mm,
                skin=skin,
                lattice=lattice,
            )
            report(Progress(0, scenes, notice=describe_import(imported, skin)))
            fruit.append(imported)
        _require_sensible(job, fruit, scenes, workers)
        props = import_props(job.recipe, Path(scratch))
        with open_for_writing(folder, job, fruit, props) as dataset:
            _fill(dataset, scenes, workers, ray, report)


def _overridden(recipe: Recipe, quality: Any, correction: bool) -> Recipe:
    if quality is not None:
        recipe = replace(recipe, quality=quality)
    if not correction:
        recipe = replace(recipe, fruit=replace(recipe.fruit, correct_pose=False))
    return recipe


def _require_sensible(
    job: DatasetSpec, fruit: list[Category], scenes: int, workers: int | None
) -> None:
    names = [category.name for category in fruit]
    if not names or len(set(names)) < len(names):
        raise PlantPoseError(f"Give one or more categories, each with its own name, not {names}.")
    if bare := [c.name for c in fruit if not c.materials and not c.traits.skins]:
        raise PlantPoseError(f"The category {bare[0]} has neither materials nor a skin.")
    if not 1 <= scenes <= MAX_SCENES:
        raise PlantPoseError(f"The number of scenes must be 1 to {MAX_SCENES:,}, not {scenes}.")
    if workers is not None and workers < 1:
        raise PlantPoseError(f"The number of workers must be at least 1, not {workers}.")
    if not job.crops and job.camera.width * job.camera.height > MAX_PIXELS:
        raise PlantPoseError("Frames can have at most 16 megapixels. Scale the camera down.")


def _fill(
    dataset: Dataset, scenes: int, workers: int | None, ray: str | None, report: Report
) -> None:
    missing = sorted(set(range(scenes)) - set(dataset.scenes()))
    done = scenes - len(missing)
    report(Progress(done, scenes))
    if not missing:
        return
    # A folder for this run alone, since the workers of a killed run may still be finishing a scene.
    staging = dataset.folder / STAGING / str(os.getpid())
    if ray is None:
        workers = min(workers or min(core_count(), _DEFAULT_WORKER_LIMIT), len(missing))
        threads = max(1, core_count() // workers)
        staged = render_locally(dataset.folder, missing, staging, workers, threads)
    else:
        from ..process.cluster import render_on_ray

        staged = render_on_ray(dataset, missing, staging, ray, workers)
    picture = ""
    with closing(staged):
        for scene in staged:
            if scene is not None:
                commit_scene(staging / str(scene), dataset.folder, scene)
                done, picture = done + 1, str(dataset.folder / scene_name(scene) / "rgb/000000.jpg")
            report(Progress(done, scenes, picture=picture))
