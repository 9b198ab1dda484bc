"""Generating a dataset."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ..core.category import Category
from ..core.errors import PlantPoseError
from ..core.job import Engine, Job
from ..core.recipe import Recipe
from ..formats.bop import scene_name
from ..formats.cameras import DEFAULT_CAMERA, CameraSource, load_camera
from ..formats.categories import load_category
from ..formats.dataset import Dataset
from ..formats.dataset_store import STAGING, commit_scene, open_for_writing
from ..formats.files import checked
from ..formats.recipes import load_recipe
from .categories import import_props
from .extras import require, require_blender
from .progress import Progress, Report, silent
from .workers import core_count, render_locally

MAX_SCENES = 1_000_000
MAX_PIXELS = 4096 * 4096

# Each worker holds a Blender of about half a gigabyte.
_DEFAULT_WORKER_LIMIT = 8

Source = Category | Path | str


def generate(
    categories: Source | Sequence[Source],
    out: Path | str,
    scenes: int,
    *,
    views: int = 3,
    seed: int = 0,
    camera: CameraSource = DEFAULT_CAMERA,
    recipe: Recipe | Path | str = "table",
    crops: bool = False,
    engine: Engine = "cycles",
    workers: int | None = None,
    ray: str | None = None,
    report: Report = silent,
) -> None:
    """Render those of scenes 0 to `scenes` - 1 that the dataset in `out` still lacks.

    Blender runs in worker processes, so the caller's own scene is never touched.
    """
    job = checked(
        Job(
            recipe=load_recipe(recipe),
            camera=load_camera(camera),
            seed=seed,
            views=views,
            crops=crops,
            engine=engine,
        )
    )
    sources = [categories] if isinstance(categories, Source) else categories
    fruit = [load_category(source) for source in sources]
    _require_sensible(job, fruit, scenes, workers)
    require_blender()
    for wanted, module in ((ray, "ray"), (engine == "blenderproc", "blenderproc")):
        if wanted:
            require(module, module)
    folder = Path(out).resolve()
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        props = import_props(job.recipe, Path(scratch))
        with open_for_writing(folder, job, fruit, props) as dataset:
            _fill(dataset, scenes, workers, ray, report)


def _require_sensible(job: Job, fruit: list[Category], scenes: int, workers: int | None) -> None:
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
        from .cluster import render_on_ray

        staged = render_on_ray(dataset, missing, staging, ray, workers)
    picture = ""
    with closing(staged):
        for scene in staged:
            if scene is not None:
                commit_scene(staging / str(scene), dataset.folder, scene)
                done, picture = done + 1, str(dataset.folder / scene_name(scene) / "rgb/000000.jpg")
            report(Progress(done, scenes, picture=picture))
