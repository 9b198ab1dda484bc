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
from ...core.synthesis.artist_set import ArtistSet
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

_MAX_ATTEMPTS = 25

# Each has random numbers of its own, so that the sensor's settings do not change the scene.
_SCENE_STREAM = 0
_COLOUR_STREAM = 1
_DEPTH_STREAM = 2

Settle = Callable[[SceneSpec], list[Array] | None]


class RenderEngine(Protocol):
    """A physics engine and a renderer."""

    def settle(self, scene_spec: SceneSpec) -> list[Array] | None:
        """Each body's `T_world_body` at rest, or None if one keeps moving."""

    def render(self, scene_spec: SceneSpec, views: list[View]) -> Iterator[Render]:
        """Build a scene, and yield the render of each view."""


def start_engine(dataset_spec: DatasetSpec, threads: int, scratch: Path) -> RenderEngine:
    """A dataset's engine, which takes over this process's Blender and renders into `scratch`."""
    if dataset_spec.engine == "blenderproc":
        from ...scene.rendering.blenderproc_engine import BlenderProc

        return BlenderProc(threads, scratch)

    if dataset_spec.recipe.set.file:
        from ...scene.rendering.set_engine import SetCycles

        return SetCycles(dataset_spec.recipe.quality, threads, scratch)

    from ...scene.rendering.cycles import Cycles
    from ...scene.rendering.qualities import SETTINGS_BY_QUALITY

    return Cycles(
        SETTINGS_BY_QUALITY[dataset_spec.recipe.quality],
        crops=dataset_spec.crops,
        threads=threads,
        scratch=scratch,
    )


# Threads change how sums round, and physics turns the last bit into another scene.
@one_thread
def compose_scene(
    dataset_spec: DatasetSpec,
    categories: list[Category],
    props: list[Category],
    scene: int,
    settle: Settle,
    artist_set: ArtistSet | None = None,
) -> tuple[SceneSpec, list[View], Counter[str]]:
    """A dataset's scene of this number at rest, its views, and the rejected attempts by cause.

    A scene is drawn again if a body keeps moving or escapes, or if the fruit cannot be seen.
    """
    rejections = Counter[str]()
    for attempt in range(_MAX_ATTEMPTS):
        rng = np.random.default_rng([dataset_spec.seed, scene, _SCENE_STREAM, attempt])
        scene_spec = sample_scene(dataset_spec.recipe, categories, props, rng, artist_set)
        poses = settle(scene_spec)
        if poses is None:
            rejections["moving"] += 1
            continue
        scene_spec = scene_spec.placed(poses)
        if scene_spec.has_escaped_body():
            rejections["escaped"] += 1
            continue
        views = sample_views(scene_spec, dataset_spec, rng)
        if not views:
            rejections["hidden"] += 1
            continue
        return scene_spec, views, rejections

    causes = ", ".join(f"{count} with something {cause}" for cause, count in rejections.items())
    remedy = "Ask for fewer objects, a higher or farther view, or a lower `min_visible`."
    if artist_set is not None:
        remedy = "Ask for fewer objects, or make the drop zone larger, more level or easier to see."
    raise PlantPoseError(
        f"Scene {scene} failed {_MAX_ATTEMPTS} times: {causes}. {remedy}",
        parameters=["recipe"],
    )


def make_scene(dataset: Dataset, scene: int, engine: RenderEngine) -> dict[str, bytes]:
    """One scene's files, by their paths in the dataset. The seed and `scene` alone decide them."""
    dataset_spec = dataset.spec
    categories = list(dataset.categories.values())
    scene_spec, views, rejections = compose_scene(
        dataset_spec,
        categories,
        props=dataset.props,
        scene=scene,
        settle=engine.settle,
        artist_set=dataset.artist_set,
    )
    # Each scene has room for the most fruit, so that its ids do not depend on other scenes.
    _, max_fruit = dataset_spec.recipe.fruit.count
    first_obj_id = scene * max_fruit + 1
    writer = SceneWriter(scene, scene_spec, first_obj_id, dict(rejections))

    sensor = dataset_spec.recipe.sensor
    renders = engine.render(scene_spec, views)
    for image, (view, render) in enumerate(zip(views, renders, strict=True)):
        colour_rng = np.random.default_rng([dataset_spec.seed, scene, _COLOUR_STREAM, image])
        depth_rng = np.random.default_rng([dataset_spec.seed, scene, _DEPTH_STREAM, image])
        photo = render.photo
        if photo is None or dataset_spec.recipe.set.sensor:
            photo = tone_map(render.light, sensor, colour_rng)
        depth = measure_depth(render.depth, view.camera, sensor.depth_noise, depth_rng)
        writer.add_image(view, photo, depth, label_view(scene_spec, view, render))
    return writer.finish()


def stage_scenes(
    folder: str, scenes: list[int], staging: str, threads: int, report: Report
) -> None:
    """Render scenes of the dataset in `folder`, as a worker's job.

    Each report's `done` is the number of a scene that lies whole in `staging/<scene>`.
    """
    dataset = Dataset(folder)
    with tempfile.TemporaryDirectory() as scratch:
        engine = start_engine(dataset.spec, threads, Path(scratch))
        for scene in scenes:
            stage_scene(Path(staging, str(scene)), make_scene(dataset, scene, engine))
            report(Progress(scene, len(scenes)))
