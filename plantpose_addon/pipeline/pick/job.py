"""Picking trials in simulation: render, estimate, plan, and pick the true fruit."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...core.errors import PlantPoseError
from ...core.shape.category import Category
from ...formats.files import FORMAT_VERSION, claim_folder, exclusive, json_bytes, write_file
from ...formats.reports.pick_report import pick_report
from ...formats.results import picks
from ...formats.results.picks import Picks
from ...formats.results.trials import save_playback
from ...picking.gripper import Gripper
from ..categories import one_category
from ..predictor import Predictor
from ..process.extras import require
from ..progress import Progress, Report, silent
from .scenes import trial_scenes

if TYPE_CHECKING:
    from .trial import TrialRunner

MAX_TRIALS = 10_000
# A fruit is known to be there, so the best estimate is taken even if its score is low.
_MIN_SCORE = 0.1
_PLAYBACKS = "trials"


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

    This needs the `pick` extra.

    Args:
        category: The fruit: a `Category`, a preset's name or a category's folder. It is None
            if `mesh` is given.
        trials: How many picks to try, from 1 to 10,000.
        out: The folder for picks.json, report.html and each trial's playback.
        mesh: A base mesh's file, in place of `category`.
        mesh_units: That mesh's units: `m`, `cm`, `mm` or `in`.
        mesh_length_mm: That mesh's true length, in place of its units.
        seed: Decides the scenes and the sensors' noise.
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
    with one_category(
        category, mesh=mesh, mesh_units=mesh_units, mesh_length_mm=mesh_length_mm
    ) as fruit:
        predictor = Predictor.for_category(fruit.name, model, detector, min_score=_MIN_SCORE)
        robot = Robot(Gripper.for_category(fruit), arm=Path(arm) if arm else SIA5, flange=flange)
        # A faulty arm is refused before anything is written.
        robot.spec()
        runner = TrialRunner(
            category=fruit, predictor=predictor, robot=robot, seed=seed, pose_error_mm=pose_error_mm
        )
        claim_folder(folder, picks.MARKER)
        with exclusive(folder):
            return _run_trials(
                runner, count=trials, folder=folder, scene_folder=scene_folder, report=report
            )


def _check_numbers(*, trials: int, seed: int, pose_error_mm: float) -> None:
    if not 1 <= trials <= MAX_TRIALS:
        raise PlantPoseError(f"Give 1 to {MAX_TRIALS:,} trials.", parameters=["trials"])
    if seed < 0:
        raise PlantPoseError("The seed must be 0 or more.", parameters=["seed"])
    if not np.isfinite(pose_error_mm):
        raise PlantPoseError("The pose error must be finite.", parameters=["pose_error_mm"])


def _run_trials(
    runner: "TrialRunner", *, count: int, folder: Path, scene_folder: Path, report: Report
) -> Picks:
    """Replace any earlier run in the folder. The results are written even if the run is stopped."""
    result = Picks(
        format_version=FORMAT_VERSION,
        category=runner.category.name,
        method=runner.predictor.model.description.method,
        seed=runner.seed,
        pose_error_mm=runner.pose_error_mm,
    )
    _write_results(folder, result)
    for stale in folder.glob(f"{_PLAYBACKS}/[0-9]*.npz"):
        stale.unlink()
    try:
        for number, scene in trial_scenes(
            scene_folder, runner.category, count=count, seed=runner.seed, report=report
        ):
            trial, playback = runner.run(number, scene)
            save_playback(playback, folder / _PLAYBACKS / f"{number:06d}.npz")
            result.add(trial)
            report(Progress(number + 1, count, stage="Picking", note=f"{result.successes} picked"))
    finally:
        _write_results(folder, result)
    return result


def _write_results(folder: Path, result: Picks) -> None:
    write_file(folder / picks.MARKER, json_bytes(result, indent=0))
    if result.outcomes:
        write_file(folder / "report.html", pick_report(result))
