"""Making one scene of a dataset, from its seed to its files. This runs in a worker's Blender."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

import numpy as np

from ..core.arrays import Array
from ..core.category import Category
from ..core.errors import PlantPoseError
from ..core.job import Job
from ..core.labels import label_view
from ..core.plan import Frame, Plan, View
from ..core.planning import plan_scene
from ..core.sensor import develop, measure_depth
from ..core.threads import one_thread
from ..core.views import choose_views
from ..formats.bop import SceneWriter
from ..formats.dataset import Dataset
from ..formats.dataset_store import stage_scene
from .progress import Progress, Report

_ATTEMPTS = 25
_PLAN, _LIGHT, _DEPTH = range(3)

Settle = Callable[[Plan], list[Array] | None]


class Engine(Protocol):
    def settle(self, plan: Plan) -> list[Array] | None: ...

    def render(self, plan: Plan, views: list[View]) -> Iterator[Frame]: ...


def start_engine(job: Job, threads: int, scratch: Path) -> Engine:
    if job.engine == "blenderproc":
        from ..scene.blenderproc_engine import BlenderProc

        return BlenderProc(threads, scratch)
    from ..scene.render import EFFORTS, Cycles

    return Cycles(EFFORTS[job.recipe.quality], job.crops, threads, scratch)


# Threads change how sums round, and physics turns the last bit into another scene.
@one_thread
def compose_scene(
    job: Job, categories: list[Category], props: list[Category], scene: int, settle: Settle
) -> tuple[Plan, list[View], Counter[str]]:
    """The settled plan and its cameras, and how many plans were given up on the way, by cause."""
    redrawn = Counter[str]()
    for attempt in range(_ATTEMPTS):
        rng = np.random.default_rng([job.seed, scene, _PLAN, attempt])
        plan = plan_scene(job.recipe, categories, props, rng)
        poses = settle(plan)
        if poses is None:
            redrawn["moving"] += 1
        elif (plan := plan.placed(poses)).escaped():
            redrawn["escaped"] += 1
        elif views := choose_views(plan, job, rng):
            return plan, views, redrawn
        else:
            redrawn["hidden"] += 1
    causes = ", ".join(f"{count} with something {cause}" for cause, count in redrawn.items())
    raise PlantPoseError(
        f"Scene {scene} failed {_ATTEMPTS} times: {causes}. "
        "Ask for fewer objects, a higher or farther view, or a lower `min_visible`."
    )


def make_scene(dataset: Dataset, scene: int, engine: Engine) -> dict[str, bytes]:
    """One scene's files, by their paths in the dataset. The seed and `scene` alone decide them."""
    job, sensor = dataset.job, dataset.job.recipe.sensor
    plan, views, redrawn = compose_scene(
        job, list(dataset.categories.values()), dataset.props, scene, engine.settle
    )
    writer = SceneWriter(scene, plan, scene * job.recipe.fruit.count[1] + 1, dict(redrawn))
    for image, (view, frame) in enumerate(zip(views, engine.render(plan, views), strict=True)):
        light_rng, depth_rng = (
            np.random.default_rng([job.seed, scene, k, image]) for k in (_LIGHT, _DEPTH)
        )
        photo = develop(frame.light, sensor, light_rng)
        depth = measure_depth(frame.depth, view.camera, sensor.depth_noise, depth_rng)
        writer.add_image(view, photo, depth, label_view(plan, view, frame))
    return writer.finish()


def stage_scenes(
    folder: str, scenes: list[int], staging: str, threads: int, report: Report
) -> None:
    """A worker's job. Each report's `done` is a scene that now lies whole in `staging/<scene>`."""
    dataset = Dataset(folder)
    with tempfile.TemporaryDirectory() as scratch:
        engine = start_engine(dataset.job, threads, Path(scratch))
        for scene in scenes:
            stage_scene(Path(staging, str(scene)), make_scene(dataset, scene, engine))
            report(Progress(scene, len(scenes)))
