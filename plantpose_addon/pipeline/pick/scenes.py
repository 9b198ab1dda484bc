"""The scenes of picking trials, which a worker renders into a folder that runs can share."""

import tempfile
import time
from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec import Struct

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.camera import Camera
from ...core.geometry.transforms import from_Rt, transform
from ...core.shape.category import Category
from ...core.synthesis.dataset_spec import DatasetSpec
from ...core.synthesis.recipe import DistractorRecipe, FruitRecipe, Recipe, SensorRecipe, ViewRecipe
from ...core.synthesis.scene_spec import Body
from ...core.synthesis.sensor import dimmed, measure_depth, tone_map
from ...formats import categories
from ...formats.categories import load_category, same_category, save_category
from ...formats.files import FORMAT_VERSION, json_bytes, write_file
from ...formats.folders import Marker, check_folder, claim_folder
from ...formats.imaging.cameras import DEFAULT_CAMERA, load_camera
from ...formats.results.trials import TrialScene, load_trial_scene, save_trial_scene
from ..generate.scenes import RenderEngine, compose_scene, start_engine
from ..process.child import POLL_SECONDS, Child, core_count
from ..process.extras import require_blender
from ..progress import Progress, Report

# Where the fruit lies on the table, in metres from the arm's base.
LOCATIONS = ((0.38, 0.0), (0.33, 0.1), (0.42, 0.1), (0.33, -0.16), (0.4, -0.14))
# Where it is to be set down. The camera does not look there, so a circle around it is kept clear.
PLACE = np.array([0.02, 0.38])
_CLEAR_RADIUS = 0.13

# Every third trial has poor light, and every fourth a punnet.
_POOR_LIGHT_PERIOD = 3
_PUNNET_PERIOD = 4
_SENSOR = SensorRecipe(depth_noise=1.0)

_CATEGORY_FOLDER = "category"


class _ScenesManifest(Struct, forbid_unknown_fields=True):
    """The content of scenes.json."""

    format_version: int
    seed: int


_SCENES = Marker("scenes.json", _ScenesManifest)


@dataclass(frozen=True)
class TrialConditions:
    """Which of `LOCATIONS` the fruit lies at, in what light, and whether in a punnet."""

    location_index: int
    poor_light: bool
    punnet: bool

    @classmethod
    def of_trial(cls, number: int) -> "TrialConditions":
        """The conditions that a trial's number, counted from 0, decides."""
        return cls(
            location_index=number % len(LOCATIONS),
            poor_light=(number + 1) % _POOR_LIGHT_PERIOD == 0,
            punnet=(number + 1) % _PUNNET_PERIOD == 0,
        )


def check_scene_folder(folder: Path, category: Category, *, numbers: range, seed: int) -> None:
    """Refuse a folder that cannot give these scenes of this fruit and seed. Nothing is changed."""
    earlier = check_folder(folder, _SCENES, parameter="scenes")
    if earlier is not None:
        is_other_fruit = _has_category(folder) and not same_category(
            load_category(folder / _CATEGORY_FOLDER), category
        )
        if earlier.seed != seed or is_other_fruit:
            raise PlantPoseError(
                f"{folder} holds the scenes of another fruit or seed. Choose a new folder.",
                parameters=["scenes", "out"],
            )
    if _missing(folder, numbers):
        require_blender()


def trial_scenes(
    folder: Path, category: Category, *, numbers: range, seed: int, report: Report
) -> Generator[tuple[int, TrialScene], None, None]:
    """Each trial's number and scene, in order. A worker renders the missing ones meanwhile."""
    check_scene_folder(folder, category, numbers=numbers, seed=seed)
    missing = _missing(folder, numbers)
    with ExitStack() as stack:
        worker = None
        if missing:
            _start_scene_folder(folder, category, seed)
            worker = Child(
                render_trial_scenes,
                folder=folder.absolute(),
                numbers=missing,
                seed=seed,
                threads=core_count(),
            )
            stack.enter_context(worker)
        for number in numbers:
            path = _scene_path(folder, number)
            while not path.exists():
                if worker is None or worker.finished:
                    raise PlantPoseError(f"{path} was not rendered, or has gone. Run again.")
                report(Progress(number, numbers.stop, stage="Picking", note="rendering"))
                time.sleep(POLL_SECONDS)
                worker.poll()
            yield number, load_trial_scene(path)


def render_trial_scenes(
    folder: str, numbers: list[int], seed: int, threads: int, report: Report
) -> None:
    """In a worker: render these trials' scenes, of the category that is saved in `folder`."""
    category = load_category(Path(folder, _CATEGORY_FOLDER))
    camera = load_camera(DEFAULT_CAMERA)
    with tempfile.TemporaryDirectory() as scratch:
        engine = start_engine(DatasetSpec(_recipe(punnet=False), camera), threads, Path(scratch))
        for number in numbers:
            scene = _render_scene(engine, category, camera, seed=seed, number=number)
            save_trial_scene(scene, _scene_path(Path(folder), number))
            report(Progress(number, len(numbers)))


def _start_scene_folder(folder: Path, category: Category, seed: int) -> None:
    """Write what the worker needs, unless an earlier run has."""
    if claim_folder(folder, _SCENES, parameter="scenes") is None:
        write_file(folder / _SCENES.name, json_bytes(_ScenesManifest(FORMAT_VERSION, seed)))
    if not _has_category(folder):
        save_category(category, folder / _CATEGORY_FOLDER)


def _has_category(folder: Path) -> bool:
    """Whether the fruit was saved whole. Scenes come after it, so with any it must have been."""
    is_saved = (folder / _CATEGORY_FOLDER / categories.MARKER).exists()
    return is_saved or any(folder.glob("[0-9]*.npz"))


def _missing(folder: Path, numbers: range) -> list[int]:
    return [number for number in numbers if not _scene_path(folder, number).exists()]


def _scene_path(folder: Path, number: int) -> Path:
    return folder / f"{number:06d}.npz"


def _render_scene(
    engine: RenderEngine, category: Category, camera: Camera, *, seed: int, number: int
) -> TrialScene:
    conditions = TrialConditions.of_trial(number)
    dataset_spec = DatasetSpec(_recipe(punnet=conditions.punnet), camera, seed=seed, views=1)
    scene_spec, (view,), _ = compose_scene(
        dataset_spec, [category], props=[], scene=number, settle=engine.settle
    )
    (fruit_body,) = scene_spec.fruit
    assert fruit_body.fruit is not None

    # The robot is put where the fruit is at this trial's location.
    shift = LOCATIONS[conditions.location_index] - fruit_body.T_world_body[:2, 3]
    T_robot_world = from_Rt(t=np.append(shift, 0))
    bodies = [body for body in scene_spec.bodies if not _blocks(body, place=PLACE - shift)]
    render = next(engine.render(replace(scene_spec, bodies=bodies), [view]))

    rng = np.random.default_rng([seed, number])
    photo = tone_map(render.light, _SENSOR, rng)
    if conditions.poor_light:
        photo = dimmed(photo, rng)
    return TrialScene(
        photo=photo,
        depth=measure_depth(render.depth, camera, _SENSOR.depth_noise, rng),
        camera=camera,
        T_robot_camera=T_robot_world @ view.T_world_camera,
        T_robot_fruit=T_robot_world @ fruit_body.T_world_body,
        offsets=fruit_body.fruit.offsets,
        obstacles=_obstacle_pieces(bodies, T_robot_world),
    )


def _blocks(body: Body, place: Array) -> bool:
    """Whether a body is a distractor that has fallen near `place` (x, y), in the world's frame."""
    if body.fruit or not body.is_dynamic:
        return False
    low, high = body.world_mesh().bounds[:, :2]
    return float(np.linalg.norm(place - place.clip(low, high))) <= _CLEAR_RADIUS


def _obstacle_pieces(bodies: list[Body], T_robot_world: Array) -> list[Array]:
    """The convex pieces (N, 3) of all but the fruit, in the robot's frame."""
    pieces = []
    for body in bodies:
        if not body.fruit:
            T_robot_body = T_robot_world @ body.T_world_body
            pieces += [transform(T_robot_body, piece) for piece in body.colliders]
    return pieces


def _recipe(*, punnet: bool) -> Recipe:
    max_distractors = 0 if punnet else 2
    return Recipe(
        layouts=("punnet" if punnet else "table",),
        quality="draft",
        fruit=FruitRecipe(ripeness=(0.1, 0.6)),
        distractors=DistractorRecipe(count=(0, max_distractors), fruit_coloured=0),
        view=ViewRecipe(distance_mm=(400, 550), elevation_deg=(55, 85), min_visible=0.97),
    )
