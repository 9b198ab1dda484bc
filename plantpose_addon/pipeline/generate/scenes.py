"""Making one scene of a dataset, from its seed to its files. This runs in a worker's Blender."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

import numpy as np

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.shape.category import Category
from ...core.synthesis.camera_sampling import sample_views
from ...core.synthesis.dataset_spec import DatasetSpec
from ...core.synthesis.labels import label_view
from ...core.synthesis.scene_sampling import sample_scene
from ...core.synthesis.scene_spec import Render, SceneSpec, View
from ...core.synthesis.sensor import measure_depth, tone_map
from ...core.threads import one_thread
from ...formats.bop import SceneWriter
from ...formats.dataset import Dataset
from ...formats.dataset.store import stage_scene
from ..progress import Progress, Report

_ATTEMPTS = 25
_PLAN, _LIGHT, _DEPTH = range(3)

Settle = Callable[[SceneSpec], list[Array] | None]


class RenderEngine(Protocol):
    def settle(self, plan: SceneSpec) -> list[Array] | None: ...

    def render(self, plan: SceneSpec, views: list[View]) -> Iterator[Render]: ...


def start_engine(job: DatasetSpec, threads: int, scratch: Path) -> RenderEngine:
    if job.engine == "blenderproc":
        from ...scene.rendering.blenderproc_engine import BlenderProc

        return BlenderProc(threads, scratch)
    from ...scene.rendering.cycles import EFFORTS, Cycles

    return Cycles(EFFORTS[job.recipe.quality], job.crops, threads, scratch)


# Threads change how sums round, and physics turns the last bit into another scene.
@one_thread
def compose_scene(
    job: DatasetSpec, categories: list[Category], props: list[Category], scene: int, settle: Settle
) -> tuple[SceneSpec, list[View], Counter[str]]:
    """The settled plan and its cameras, and how many plans were given up on the way, by cause."""
    redrawn = Counter[str]()
    for attempt in range(_ATTEMPTS):
        rng = np.random.default_rng([job.seed, scene, _PLAN, attempt])
        plan = sample_scene(job.recipe, categories, props, rng)
        poses = settle(plan)
        if poses is None:
            redrawn["moving"] += 1
        elif (plan := plan.placed(poses)).escaped():
            redrawn["escaped"] += 1
        elif views := sample_views(plan, job, rng):
            return plan, views, redrawn
        else:
            redrawn["hidden"] += 1
    causes = ", ".join(f"{count} with something {cause}" for cause, count in redrawn.items())
    raise PlantPoseError(
        f"Scene {scene} failed {_ATTEMPTS} times: {causes}. "
        "Ask for fewer objects, a higher or farther view, or a lower `min_visible`."
    )


def make_scene(dataset: Dataset, scene: int, engine: RenderEngine) -> dict[str, bytes]:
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
        photo = tone_map(frame.light, sensor, light_rng)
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
