"""The scenes of picking trials, which a worker renders into a folder that runs can share.

The same worker renders a scene again whenever the robot takes another look.
"""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from msgspec import Struct

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.shape.category import Category
from ...formats import categories
from ...formats.categories import load_category, same_category, save_category
from ...formats.files import FORMAT_VERSION, json_bytes, read_document, write_file
from ...formats.folders import Marker, check_folder, claim_folder
from ...formats.imaging.cameras import DEFAULT_CAMERA, load_camera
from ...formats.pick_recipes import PAPER_RECIPE, PickRecipe, load_pick_recipe
from ...formats.results.trials import (
    Look,
    TrialScene,
    load_look,
    load_trial_scene,
    save_look,
    save_trial_scene,
)
from ..process.child import POLL_SECONDS, Child
from ..process.cores import core_count
from ..process.extras import require_blender
from ..progress import Progress, Report
from .conditions import SceneSettings, TrialConditions

_CATEGORY_FOLDER = "category"
_SCANS_FOLDER = "scans"
# The other settings of a recipe do not change its scenes.
_SCENE_SETTINGS = ("layouts", "count", "obstacles", "distance_mm", "elevation_deg", "visible")

# The files through which a run asks its worker for another look.
_REQUEST = "request.json"
_ANSWER = "look.npz"


class _ScenesManifest(Struct, forbid_unknown_fields=True):
    """The content of scenes.json. Release 0.3.0 had no scans, and only the paper's recipe."""

    format_version: int
    seed: int
    recipe: PickRecipe | None = None
    scans: int = 0


class _LookRequest(Struct):
    """The arguments of `Stage.look_again`. A fruit that has left the scene has no pose."""

    number: int
    fruit_poses: list[list[list[float]] | None]
    T_robot_camera: list[list[float]]
    count: int


_SCENES = Marker("scenes.json", _ScenesManifest)


def check_scene_folder(folder: Path, settings: SceneSettings, numbers: range) -> None:
    """Refuse a folder that cannot give the scenes of these trials. Nothing is changed."""
    earlier = check_folder(folder, _SCENES, parameter="scenes")
    if earlier is not None and not _has_scenes_of(folder, earlier, settings):
        raise PlantPoseError(
            f"{folder} holds the scenes of another fruit, recipe or seed. Choose a new folder.",
            parameters=["scenes", "out"],
        )
    looks_again = settings.recipe.looks > 1 or settings.recipe.count[1] > 1
    if _missing(folder, numbers) or (numbers and looks_again):
        require_blender()


class SceneSource:
    """Gives the scenes of the trials of these numbers. A worker starts once one has to be rendered.

    `report` is called while waiting for it.
    """

    def __init__(
        self, folder: Path, settings: SceneSettings, numbers: range, report: Report
    ) -> None:
        check_scene_folder(folder, settings, numbers)
        self._folder = folder
        self._settings = settings
        self._numbers = numbers
        self._report = report
        self._closing = ExitStack()
        self._worker: Child | None = None
        self._mailbox = Path(self._closing.enter_context(tempfile.TemporaryDirectory()))

    def close(self) -> None:
        self._closing.close()

    def scene(self, number: int) -> TrialScene:
        """A trial's scene, with the first look at it."""
        path = _scene_path(self._folder, number)
        self._wait_for(path, number)
        return load_trial_scene(path)

    def look_again(
        self, number: int, fruit_poses: list[Array | None], T_robot_camera: Array, count: int
    ) -> Look:
        """A trial's scene after `count` looks, with each fruit at its `T_robot_fruit` or gone."""
        poses = [None if T is None else T.tolist() for T in fruit_poses]
        request = _LookRequest(number, poses, T_robot_camera.tolist(), count)
        answer = self._mailbox / _ANSWER
        answer.unlink(missing_ok=True)
        write_file(self._mailbox / _REQUEST, json_bytes(request))
        self._wait_for(answer, number)
        return load_look(answer)

    def _wait_for(self, path: Path, number: int) -> None:
        while not path.exists():
            if self._worker is None:
                self._worker = self._start_worker()
            elif self._worker.finished:
                raise PlantPoseError(f"{path} was not rendered, or has gone. Run again.")
            else:
                self._report(
                    Progress(number, self._numbers.stop, stage="Picking", note="rendering")
                )
                time.sleep(POLL_SECONDS)
                self._worker.poll()

    def _start_worker(self) -> Child:
        _start_scene_folder(self._folder, self._settings)
        worker = Child(
            render_trial_scenes,
            folder=self._folder.absolute(),
            first=self._numbers.start,
            stop=self._numbers.stop,
            mailbox=self._mailbox,
            threads=core_count(),
        )
        self._closing.enter_context(worker)
        return worker


def render_trial_scenes(
    folder: str, first: int, stop: int, mailbox: str, threads: int, report: Report
) -> None:
    """In a worker: render the missing scenes, and before those any look that is asked for.

    It goes on until it is cancelled.
    """
    from ...core.synthesis.dataset_spec import DatasetSpec
    from ..generate.scenes import start_engine
    from .staging import Stage, generator_recipe

    scenes = Path(folder)
    request_path = Path(mailbox, _REQUEST)
    settings = _stored_settings(scenes)
    camera = load_camera(DEFAULT_CAMERA)
    recipe = generator_recipe(settings, TrialConditions.of_trial(settings.recipe, first))
    with tempfile.TemporaryDirectory() as scratch:
        engine = start_engine(DatasetSpec(recipe, camera), threads, Path(scratch))
        stage = Stage(settings, camera, engine)
        numbers = range(first, stop)
        while True:
            report(Progress(0, 0))
            if request_path.exists():
                request = read_document(request_path, _LookRequest)
                request_path.unlink()
                gone = np.full((4, 4), np.nan)
                look = stage.look_again(
                    request.number,
                    load_trial_scene(_scene_path(scenes, request.number)),
                    np.array([gone if T is None else T for T in request.fruit_poses]),
                    np.array(request.T_robot_camera),
                    request.count,
                )
                save_look(look, Path(mailbox, _ANSWER))
            elif missing := _missing(scenes, numbers):
                save_trial_scene(stage.new_scene(missing[0]), _scene_path(scenes, missing[0]))
            else:
                time.sleep(POLL_SECONDS)


def _has_scenes_of(folder: Path, manifest: _ScenesManifest, settings: SceneSettings) -> bool:
    recipe = manifest.recipe or load_pick_recipe(PAPER_RECIPE)
    if (manifest.seed, manifest.scans) != (settings.seed, len(settings.scans)):
        return False
    if any(getattr(recipe, name) != getattr(settings.recipe, name) for name in _SCENE_SETTINGS):
        return False
    return not _has_fruit(folder) or all(
        same_category(load_category(path), category)
        for path, category in _fruit_folders(folder, settings)
    )


def _start_scene_folder(folder: Path, settings: SceneSettings) -> None:
    """Write what the worker needs, unless an earlier run has."""
    if claim_folder(folder, _SCENES, parameter="scenes") is None:
        manifest = _ScenesManifest(
            FORMAT_VERSION, settings.seed, settings.recipe, scans=len(settings.scans)
        )
        write_file(folder / _SCENES.name, json_bytes(manifest))
    if not _has_fruit(folder):
        for path, category in _fruit_folders(folder, settings):
            save_category(category, path)


def _fruit_folders(folder: Path, settings: SceneSettings) -> list[tuple[Path, Category]]:
    """Where each scan is saved, and last the category."""
    scans = [
        (folder / _SCANS_FOLDER / str(index), each) for index, each in enumerate(settings.scans)
    ]
    return [*scans, (folder / _CATEGORY_FOLDER, settings.category)]


def _stored_settings(folder: Path) -> SceneSettings:
    manifest = read_document(folder / _SCENES.name, _ScenesManifest)
    return SceneSettings(
        category=load_category(folder / _CATEGORY_FOLDER),
        scans=[load_category(folder / _SCANS_FOLDER / str(each)) for each in range(manifest.scans)],
        recipe=manifest.recipe or load_pick_recipe(PAPER_RECIPE),
        seed=manifest.seed,
    )


def _has_fruit(folder: Path) -> bool:
    """Whether the fruit were saved whole. Scenes come after them, so any scene proves it."""
    is_saved = (folder / _CATEGORY_FOLDER / categories.MARKER).exists()
    return is_saved or any(folder.glob("[0-9]*.npz"))


def _missing(folder: Path, numbers: range) -> list[int]:
    return [number for number in numbers if not _scene_path(folder, number).exists()]


def _scene_path(folder: Path, number: int) -> Path:
    return folder / f"{number:06d}.npz"
