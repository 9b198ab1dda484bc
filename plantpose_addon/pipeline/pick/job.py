"""Picking trials in simulation: render, estimate, plan, and pick the true fruit."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import PlantPoseError
from ...core.geometry.transforms import direction, from_Rt, transform
from ...core.shape.category import Category
from ...core.synthesis.colliders import convex_pieces
from ...core.threads import one_thread
from ...formats.categories import load_category, same_category, save_category
from ...formats.files import (
    FORMAT_VERSION,
    claim_folder,
    exclusive,
    json_bytes,
    read_document,
    write_file,
)
from ...formats.imaging.photos import open_photo, with_depth
from ...formats.results import picks
from ...formats.results.trials import TrialScene, load_trial_scene, save_playback
from ...picking.grasps import rank_grasps
from ...picking.gripper import Gripper
from ..categories import one_category
from ..generate.workers import core_count
from ..predict.grasps import surroundings
from ..predictor import Predictor
from ..process.child import POLL_SECONDS, Child
from ..process.extras import require, require_blender
from ..progress import Progress, Report, silent
from .scenes import PLACE, conditions, render_trial_scenes, scene_path

MAX_TRIALS = 10_000
# A fruit is known to be there, so the best find is taken even if it is a doubtful one.
_MIN_SCORE = 0.1
_DENSITY = 900.0
_SCENES = "scenes.json"
_TABLE = np.array([0.0, 0, 1, 0])


def pick(
    category: Category | Path | str | None,
    trials: int,
    out: Path | str,
    *,
    mesh: Path | str | None = None,
    mesh_units: str | None = None,
    mesh_length_mm: float | None = None,
    seed: int = 0,
    model: Path | str | None = None,
    detector: Path | str | None = None,
    arm: Path | str | None = None,
    flange: str | None = None,
    pose_error_mm: float = 0.0,
    scenes: Path | str | None = None,
    report: Report = silent,
) -> picks.Picks:
    """Run trials into the folder `out`. `model` defaults to the shipped one for the category.

    `pose_error_mm` moves each estimate sideways. `scenes` is a folder for the renders, which runs
    with other models can share.
    """
    if not 1 <= trials <= MAX_TRIALS or seed < 0 or not np.isfinite(pose_error_mm):
        raise PlantPoseError(
            f"Give 1 to {MAX_TRIALS:,} trials, a seed from 0, and a finite pose error."
        )
    for module in ("mujoco", "ompl"):
        require(module, "pick")
    from ...picking.robot import SIA5, Robot

    folder = Path(out)
    with one_category(
        category, mesh=mesh, mesh_units=mesh_units, mesh_length_mm=mesh_length_mm
    ) as kind:
        predictor = Predictor.for_category(kind.name, model, detector, _MIN_SCORE)
        robot = Robot(Gripper.for_category(kind), Path(arm) if arm else SIA5, flange)
        robot.spec()
        claim_folder(folder, picks.MARKER)
        result = picks.Picks(
            FORMAT_VERSION, kind.name, predictor.model.description.method, seed, pose_error_mm
        )
        with exclusive(folder):
            write_file(folder / picks.MARKER, json_bytes(result, 0))
            for stale in folder.glob("trials/[0-9]*.npz"):
                stale.unlink()
            try:
                for number, setting in _settings(
                    Path(scenes or folder / "scenes"), kind, trials, seed, report
                ):
                    rng = np.random.default_rng([seed, number])
                    result.add(
                        _trial(
                            number,
                            setting,
                            kind,
                            predictor,
                            robot,
                            pose_error_mm / 1000,
                            rng,
                            folder,
                        )
                    )
                    report(Progress(number + 1, trials, "Picking", f"{result.successes} picked"))
            finally:
                picks.write_picks(folder, result)
    return result


def _settings(
    folder: Path, category: Category, trials: int, seed: int, report: Report
) -> Iterator[tuple[int, TrialScene]]:
    """Each trial's scene, in order. Workers render the missing ones meanwhile."""
    claim_folder(folder, _SCENES)
    if not (folder / _SCENES).exists():
        write_file(folder / _SCENES, json_bytes({"format_version": FORMAT_VERSION, "seed": seed}))
        save_category(category, folder / "category")
    same_seed = read_document(folder / _SCENES, dict[str, int]).get("seed") == seed
    if not same_seed or not same_category(load_category(folder / "category"), category):
        raise PlantPoseError(
            f"{folder} holds the scenes of another fruit or seed. Choose a new folder."
        )
    missing = [number for number in range(trials) if not scene_path(folder, number).exists()]
    with ExitStack() as stack:
        if missing:
            require_blender()
            job = {
                "folder": folder.absolute(),
                "trials": missing,
                "seed": seed,
                "threads": core_count(),
            }
            child = stack.enter_context(Child(render_trial_scenes, **job))
        for number in range(trials):
            while not scene_path(folder, number).exists():
                child.poll()
                report(Progress(number, trials, "Picking", "rendering"))
                time.sleep(POLL_SECONDS)
            yield number, load_trial_scene(scene_path(folder, number))


@one_thread
def _trial(
    number: int,
    setting: TrialScene,
    category: Category,
    predictor: Predictor,
    robot: Any,
    error: float,
    rng: np.random.Generator,
    folder: Path,
) -> picks.Trial:
    from ...picking.motion import Planner
    from ...picking.simulation import Failed, Scene, Simulation

    shape, T_true = category.instance(setting.offsets), setting.T_robot_fruit
    location, poor, punnet = conditions(number)
    tilt_deg = float(np.degrees(np.arccos(np.clip(T_true[2, :3] @ category.axis, -1, 1))))
    mass = _DENSITY * shape.volume()
    trial = picks.Trial(
        number, 1000 * float(shape.extent.max()), 1000 * mass, location + 1, poor, punnet, tilt_deg
    )
    pieces = [transform(T_true, piece) for piece in convex_pieces(shape)]
    simulation = Simulation(robot, Scene(pieces, mass, setting.obstacles), rng)
    try:
        photo = with_depth(open_photo(setting.photo, setting.camera), setting.depth)
        if not (found := predictor(photo)):
            raise Failed("not found")
        seen = found[0]
        points = transform(setting.T_robot_camera, surroundings(seen, photo))
        wrong = from_Rt(t=error * direction(rng.uniform(0, 2 * np.pi), 0))
        fruit = replace(seen, T_camera_fruit=wrong @ setting.T_robot_camera @ seen.T_camera_fruit)
        mesh = fruit.mesh()
        trial.centre_error_mm = 1000 * float(
            np.linalg.norm(mesh.surface_centre() - shape.moved(T_true).surface_centre())
        )
        # Lower points are the table, and farther ones are out of the arm's way.
        points = points[
            (points[:, 2] > 0.008) & (np.linalg.norm(points[:, :2] - (0.35, 0.1), axis=1) < 0.45)
        ]
        if not (grasps := rank_grasps(fruit, robot.gripper, _TABLE, points)):
            raise Failed("no grasp")
        if not (motion := Planner(robot, points, mesh.vertices).plan(grasps, PLACE)):
            raise Failed("no plan")
        simulation.pick(motion)
    except Failed as failure:
        trial.success, trial.cause = False, str(failure)
    trial.peak_force_n, trial.forces = simulation.peak, np.round(simulation.forces[::2], 3).tolist()
    colour = category.traits.skins[0].ramp[2] if category.traits.skins else (200, 170, 60)
    save_playback(
        simulation.playback(shape.moved(T_true), colour), folder / f"trials/{number:06d}.npz"
    )
    return trial
