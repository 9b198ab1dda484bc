"""Picking trials in simulation: render, estimate, plan, and pick the true fruit."""

import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...core.errors import PlantPoseError
from ...core.shape.category import Category
from ...formats.files import exclusive, json_bytes, write_file
from ...formats.folders import check_folder, claim_folder
from ...formats.reports.pick_report import pick_report
from ...formats.results import picks
from ...formats.results.picks import Picks
from ...formats.results.trials import save_playback
from ...picking.gripper import Gripper
from ..categories import one_category
from ..predictor import Predictor
from ..process.extras import require
from ..progress import Progress, Report, silent
from .resuming import PICKS, new_run, resumed
from .scenes import check_scene_folder, trial_scenes

if TYPE_CHECKING:
    from .trial import TrialRunner

MAX_TRIALS = 10_000
# A fruit is known to be there, so the best estimate is taken even if its score is low.
_MIN_SCORE = 0.1
_PLAYBACKS = "trials"
# picks.json grows with each trial, so saving it may take only this share of a run's time.
_MAX_SAVING_SHARE = 0.02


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
) -> Picks:
    """Pick fruit with a simulated robot, which plans from the estimated pose alone.

    This needs the `pick` extra. The same call keeps the finished trials and adds the missing ones.
    A folder with trials of another fruit, seed, model, arm or pose error is refused.

    Args:
        category: The fruit: a `Category`, a preset's name or a category's folder. It is None
            if `mesh` is given.
        trials: How many picks the folder is to have, from 1 to 10,000.
        out: The folder for picks.json, report.html and each trial's playback.
        mesh: A base mesh's file, in place of `category`.
        mesh_units: That mesh's units: `m`, `cm`, `mm` or `in`.
        mesh_length_mm: That mesh's true length, in place of its units.
        seed: Decides the scenes, the sensors' noise and the planner's samples.
        model: A folder from `train`. The default is the shipped model for the fruit.
        detector: A detector's folder from `train`, in place of the shipped one.
        arm: An MJCF or URDF file of an arm without its gripper. The default is the SIA5.
        flange: The arm's body whose Z axis carries the gripper. The default is its last.
        pose_error_mm: Moves each estimate this far, in a random horizontal direction.
        scenes: A folder for the renders, which runs with other models can share. The default
            is `scenes` in `out`.
        report: Gets each `Progress`. If it raises, the finished trials are kept.

    Returns:
        The number of successes and each trial's outcome, as picks.json has them.
    """
    _check_numbers(trials=trials, seed=seed, pose_error_mm=pose_error_mm)
    for module in ("mujoco", "ompl"):
        require(module, extra="pick")
    from ...picking.robot import SIA5, Robot
    from .trial import TrialRunner

    folder = Path(out)
    scene_folder = Path(scenes) if scenes else folder / "scenes"
    if folder.resolve().is_relative_to(scene_folder.resolve()):
        raise PlantPoseError(
            "The trials' folder must lie outside that of the scenes.", parameters=["out", "scenes"]
        )
    check_folder(folder, PICKS)
    with one_category(
        category, mesh=mesh, mesh_units=mesh_units, mesh_length_mm=mesh_length_mm
    ) as fruit:
        if mesh is not None and fruit.note:
            report(Progress(0, trials, notice=f"Base mesh: {fruit.note}"))
        predictor = Predictor.for_category(fruit.name, model, detector, min_score=_MIN_SCORE)
        robot = Robot(Gripper.for_category(fruit), arm=Path(arm) if arm else SIA5, flange=flange)
        # A faulty arm is refused before anything is written.
        robot.spec()
        runner = TrialRunner(
            category=fruit, predictor=predictor, robot=robot, seed=seed, pose_error_mm=pose_error_mm
        )
        run = new_run(runner)
        finished = resumed(folder, run).trials
        check_scene_folder(scene_folder, fruit, numbers=range(finished, trials), seed=seed)

        claim_folder(folder, PICKS)
        with exclusive(folder):
            # Another job may have added trials before the lock was held.
            result = resumed(folder, run)
            _add_trials(
                runner,
                result,
                count=trials,
                folder=folder,
                scene_folder=scene_folder,
                report=report,
            )
        return result


def _check_numbers(*, trials: int, seed: int, pose_error_mm: float) -> None:
    if not 1 <= trials <= MAX_TRIALS:
        raise PlantPoseError(f"Give 1 to {MAX_TRIALS:,} trials.", parameters=["trials"])
    if seed < 0:
        raise PlantPoseError("The seed must be 0 or more.", parameters=["seed"])
    if not np.isfinite(pose_error_mm):
        raise PlantPoseError("The pose error must be finite.", parameters=["pose_error_mm"])


def _add_trials(
    runner: "TrialRunner",
    result: Picks,
    *,
    count: int,
    folder: Path,
    scene_folder: Path,
    report: Report,
) -> None:
    """Run the trials that `result` lacks. It is saved on the way, and if the run is stopped."""
    next_save_time = _save(folder, result)
    numbers = range(result.trials, count)
    scenes = trial_scenes(
        scene_folder, runner.category, numbers=numbers, seed=runner.seed, report=report
    )
    try:
        with closing(scenes):
            for number, scene in scenes:
                trial, playback = runner.run(number, scene)
                save_playback(playback, folder / _PLAYBACKS / f"{number:06d}.npz")
                result.add(trial)
                if time.monotonic() >= next_save_time:
                    next_save_time = _save(folder, result)
                note = f"{result.successes} picked"
                report(Progress(number + 1, count, stage="Picking", note=note))
    finally:
        _save(folder, result)
        if result.outcomes:
            write_file(folder / "report.html", pick_report(result))


def _save(folder: Path, result: Picks) -> float:
    """Write picks.json, and return the monotonic time from which that is worth doing again."""
    # The wait for the disk does not grow with the run, and is left out.
    start_time = time.monotonic()
    content = json_bytes(result, indent=0)
    seconds = time.monotonic() - start_time
    write_file(folder / picks.MARKER, content)
    return start_time + seconds / _MAX_SAVING_SHARE
