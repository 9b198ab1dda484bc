"""The scenes of picking trials. A trial's number decides its place, its light and its punnet."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.arrays import Array
from ...core.geometry.transforms import from_Rt, transform
from ...core.synthesis.dataset_spec import DatasetSpec
from ...core.synthesis.recipe import DistractorRecipe, FruitRecipe, Recipe, SensorRecipe, ViewRecipe
from ...core.synthesis.scene_spec import Body
from ...core.synthesis.sensor import dimmed, measure_depth, tone_map
from ...formats.categories import load_category
from ...formats.imaging.cameras import DEFAULT_CAMERA, load_camera
from ...formats.results.trials import TrialScene, save_trial_scene
from ..generate.scenes import compose_scene, start_engine
from ..progress import Progress, Report

# Where the fruit lies on the table, in metres from the arm's base.
LOCATIONS = ((0.38, 0.0), (0.33, 0.1), (0.42, 0.1), (0.33, -0.16), (0.4, -0.14))
# Where it is to be put. The camera does not look there, so that much around it is kept clear.
PLACE, _CLEAR = np.array([0.02, 0.38]), 0.13
_SENSOR = SensorRecipe(depth_noise=1.0)


def conditions(trial: int) -> tuple[int, bool, bool]:
    """The location's index, whether the light is poor, and whether the fruit is in a punnet."""
    return trial % len(LOCATIONS), trial % 3 == 2, trial % 4 == 3


def scene_path(folder: Path, trial: int) -> Path:
    return folder / f"{trial:06d}.npz"


def render_trial_scenes(
    folder: str, trials: list[int], seed: int, threads: int, report: Report
) -> None:
    """A worker's job. The category is the one saved in `folder`."""
    category, camera = load_category(Path(folder, "category")), load_camera(DEFAULT_CAMERA)
    with tempfile.TemporaryDirectory() as scratch:
        engine = start_engine(DatasetSpec(_recipe(False), camera), threads, Path(scratch))
        for trial in trials:
            location, poor, punnet = conditions(trial)
            job, rng = (
                DatasetSpec(_recipe(punnet), camera, seed, 1),
                np.random.default_rng([seed, trial]),
            )
            plan, (view,), _ = compose_scene(job, [category], [], trial, engine.settle)
            (body,) = plan.fruit
            shift = np.append(LOCATIONS[location] - body.T_world_body[:2, 3], 0)
            kept = [b for b in plan.bodies if b.fruit or _is_clear(b, PLACE - shift[:2])]
            frame = next(engine.render(replace(plan, bodies=kept), [view]))
            assert body.fruit is not None
            photo = tone_map(frame.light, _SENSOR, rng)
            T_robot_world = from_Rt(t=shift)
            others = (other for other in kept if not other.fruit)
            setting = TrialScene(
                dimmed(photo, rng) if poor else photo,
                measure_depth(frame.depth, camera, _SENSOR.depth_noise, rng),
                camera,
                T_robot_world @ view.T_world_camera,
                T_robot_world @ body.T_world_body,
                body.fruit.offsets,
                [
                    transform(T_robot_world @ o.T_world_body, piece)
                    for o in others
                    for piece in o.colliders
                ],
            )
            save_trial_scene(setting, scene_path(Path(folder), trial))
            report(Progress(trial, len(trials)))


def _is_clear(body: Body, place: Array) -> bool:
    """Only what was dropped on the table can be in the way."""
    low, high = body.world_mesh().bounds[:, :2]
    return not body.loose or float(np.linalg.norm(place - place.clip(low, high))) > _CLEAR


def _recipe(punnet: bool) -> Recipe:
    return Recipe(
        layouts=("punnet" if punnet else "table",),
        quality="draft",
        fruit=FruitRecipe(ripeness=(0.1, 0.6)),
        distractors=DistractorRecipe(count=(0, 0 if punnet else 2), fruit_coloured=0),
        view=ViewRecipe(distance_mm=(400, 550), elevation_deg=(55, 85), min_visible=0.97),
    )
