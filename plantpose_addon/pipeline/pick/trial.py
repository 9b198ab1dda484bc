"""One picking trial: look, choose a fruit, pick it, and look again until the scene is cleared.

This side knows the truth, which it uses only to simulate and to judge. Lengths are in metres, in
the robot's frame.
"""

import time
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Array
from ...core.geometry.mesh import Mesh
from ...core.geometry.transforms import direction, from_Rt, invert, rotation_about, transform, unit
from ...core.synthesis.colliders import convex_pieces
from ...core.threads import one_thread
from ...formats.imaging.photos import open_photo, with_depth
from ...formats.results.picks import Trial
from ...formats.results.trials import Look, Playback, TrialScene
from ...picking.execution import Executor
from ...picking.grasps import Grasp
from ...picking.motion import DragPlan
from ...picking.robot import Robot
from ...picking.simulation import FruitLost, PickFailed, SimulatedFruit, SimulatedScene, Simulation
from ...picking.world import FRUIT_DENSITY
from .choosing import Choice, Chooser
from .conditions import SceneSettings, TrialConditions
from .pictures import replay_webp, seen_jpeg
from .scenes import SceneSource

_NOT_FOUND = "not found"
# An estimate is of a fruit if their centres are at most this share of its length apart.
_MATCH_SHARE = 0.6

# Every second sample of the forces is stored, to a thousandth of a newton.
_FORCE_STRIDE = 2
_FORCE_DECIMALS = 3
# In the playback the fruit has this colour of its skin's ripeness ramp, or else the default.
_RAMP_INDEX = 2
_DEFAULT_COLOUR = (200, 170, 60)


@dataclass(frozen=True, eq=False)
class TrialResult:
    """Each fruit's outcome, the motion of all, and the failures' pictures by their paths."""

    outcomes: list[Trial]
    playback: Playback
    files: dict[str, bytes]


@dataclass(frozen=True, eq=False)
class TrialRunner:
    """Holds what all the trials of a run share."""

    settings: SceneSettings
    robot: Robot
    chooser: Chooser
    pose_error_mm: float

    @one_thread
    def run(self, number: int, source: SceneSource) -> TrialResult:
        """The trial of this number."""
        return _Trial(self, number, source).run()


@dataclass(eq=False)
class _Fruit:
    """A true fruit, and what has happened to it so far.

    Attributes:
        choice: The robot's view at the last look that matters to its outcome.
        pixel: Where its centre was in that look's photo.
        last_frame: The playback's frame at which its last attempt failed or it was bruised.
        has_left: Whether it has been taken out of the scene.
        is_settled: Whether its outcome is final.
    """

    shape: Mesh
    centre: Array
    outcome: Trial
    choice: Choice | None = None
    pixel: Array | None = None
    last_frame: int | None = None
    has_left: bool = False
    is_settled: bool = False


class _Trial:
    def __init__(self, runner: TrialRunner, number: int, source: SceneSource) -> None:
        recipe = runner.settings.recipe
        self._runner = runner
        self._number = number
        self._source = source
        self._scene = source.scene(number)
        self._rng = np.random.default_rng([runner.settings.seed, number])
        friction = self._rng.uniform(*recipe.friction)
        turn, shift = unit(self._rng.normal(size=(2, 3)))
        self._T_calibration_error = from_Rt(
            rotation_about(turn * np.radians(recipe.calibration_error_deg)),
            shift * recipe.calibration_error_mm / 1000,
        )
        azimuth = self._rng.uniform(0, 2 * np.pi)
        self._pose_error = runner.pose_error_mm / 1000 * direction(azimuth, elevation=0)

        self._fruit = _true_fruit(runner.settings, self._scene, number, friction)
        simulated = [
            SimulatedFruit(
                convex_pieces(fruit.shape), true.T_robot_fruit, fruit.outcome.mass_g / 1000
            )
            for fruit, true in zip(self._fruit, self._scene.fruit, strict=True)
        ]
        self._simulation = Simulation(
            runner.robot,
            SimulatedScene(simulated, self._scene.obstacles, friction),
            self._rng,
            home=runner.chooser.planner.home,
            assumed_friction=recipe.assumed_friction,
        )
        self._failed_grasps: list[Grasp] = []
        self._look_count = 0
        # These count from when the last fruit left the scene.
        self._looks = 0
        self._seconds = 0.0

    def run(self) -> TrialResult:
        while self._looks < self._runner.settings.recipe.looks and self._open_fruit():
            look = self._look()
            choice = self._choose(look)
            pixels = look.camera.project(transform(invert(look.T_robot_camera), self._centres()))
            matches = self._match(choice)
            for index in self._open_fruit():
                fruit = self._fruit[index]
                # A look that finds nothing says less than an earlier failure does.
                if fruit.choice is None or (index in matches and not fruit.outcome.attempts):
                    fruit.choice, fruit.pixel = choice, pixels[index]
                if index in matches and not fruit.outcome.attempts:
                    fruit.outcome.cause = choice.reasons.get(matches[index], "not reached")
            if choice.plan is not None:
                target = next((key for key, each in matches.items() if each == choice.chosen), None)
                self._attempt(choice, target, pixels)
        for index in self._open_fruit():
            self._settle(index)
        return self._result()

    def _open_fruit(self) -> list[int]:
        return [index for index, fruit in enumerate(self._fruit) if not fruit.is_settled]

    def _centres(self) -> Array:
        """Where each true fruit's centre (F, 3) is now."""
        return np.array(
            [
                transform(self._simulation.fruit_pose(index), fruit.centre)
                for index, fruit in enumerate(self._fruit)
            ]
        )

    def _look(self) -> Look:
        """The next look. It is from another side if the last one led to no pick."""
        scene = self._scene
        if not self._look_count:
            return scene.look
        self._simulation.come_to_rest()
        views = [scene.look.T_robot_camera, *scene.other_views]
        poses = [
            None if fruit.has_left else self._simulation.fruit_pose(index)
            for index, fruit in enumerate(self._fruit)
        ]
        view = views[self._looks % len(views)]
        return self._source.look_again(self._number, poses, view, self._look_count)

    def _choose(self, look: Look) -> Choice:
        started = time.process_time()
        choice = self._runner.chooser.choose(
            with_depth(open_photo(look.photo, look.camera), look.depth),
            look.T_robot_camera @ self._T_calibration_error,
            is_last_look=self._looks + 1 == self._runner.settings.recipe.looks,
            failed=self._failed_grasps,
            pose_error=self._pose_error,
            seed=(self._runner.settings.seed, self._number, self._look_count),
        )
        self._seconds += time.process_time() - started
        self._look_count += 1
        self._looks += 1
        return choice

    def _match(self, choice: Choice) -> dict[int, int]:
        """For each true fruit that was found, its estimate's index. Their distance is recorded."""
        centres = self._centres()
        matches: dict[int, int] = {}
        # The chosen estimate comes last, and so stands for its fruit if that was found twice.
        for index in sorted(range(len(choice.estimates)), key=lambda each: each == choice.chosen):
            centre = transform(
                choice.T_robot_camera, choice.estimates[index].mesh().surface_centre()
            )
            nearest = int(np.linalg.norm(centres - centre, axis=1).argmin())
            outcome = self._fruit[nearest].outcome
            if 1000 * np.linalg.norm(centres[nearest] - centre) < _MATCH_SHARE * outcome.length_mm:
                matches[nearest] = index
                if not self._fruit[nearest].is_settled:
                    error = centres[nearest] - centre - self._pose_error
                    outcome.centre_error_mm = 1000 * float(np.linalg.norm(error))
        return matches

    def _attempt(self, choice: Choice, target: int | None, pixels: Array) -> None:
        """Carry a plan out, and judge it. `target` is the true fruit that it is for, if any."""
        assert choice.plan is not None and choice.chosen is not None
        simulation = self._simulation
        executor = Executor(simulation)
        failure = None
        try:
            if isinstance(choice.plan, DragPlan):
                executor.drag(choice.plan)
                failure = PickFailed("only dragged")
            else:
                executor.pick_and_place(choice.plan, choice.estimates[choice.chosen].measures.mass)
        except PickFailed as error:
            failure = error
            self._failed_grasps.append(choice.plan.grasp)
        last_frame = simulation.frame
        forces = np.round(simulation.force_log[::_FORCE_STRIDE], _FORCE_DECIMALS).tolist()
        if failure is not None:
            simulation.come_to_rest()
        if executor.held is not None:
            target = executor.held

        for index in self._open_fruit():
            fruit = self._fruit[index]
            if index != target and index not in simulation.bruises:
                continue
            fruit.choice, fruit.pixel, fruit.last_frame = choice, pixels[index], last_frame
            outcome = fruit.outcome
            outcome.forces = forces
            if index == target:
                outcome.attempts += 1
                outcome.success = failure is None
                outcome.cause = "" if failure is None else str(failure)
            if index in simulation.bruises:
                bruise, fruit.last_frame = simulation.bruises[index]
                outcome.success = False
                if index != target:
                    outcome.cause = f"{bruise} as another was picked"
                elif not isinstance(failure, FruitLost):
                    outcome.cause = bruise
                fruit.is_settled = True

        if target is not None and (failure is None or isinstance(failure, FruitLost)):
            simulation.set_aside(target)
            self._fruit[target].has_left = True
            self._failed_grasps = []
            self._settle(target)
        elif target is not None and self._fruit[target].is_settled:
            self._settle(target)

    def _settle(self, index: int) -> None:
        """Close a fruit's account, with the looks and the time since the last one's."""
        fruit = self._fruit[index]
        fruit.is_settled = True
        fruit.outcome.looks += self._looks
        fruit.outcome.planning_seconds = (fruit.outcome.planning_seconds or 0) + self._seconds
        self._looks = 0
        self._seconds = 0.0

    def _result(self) -> TrialResult:
        # A fruit that was bruised and left lying ends the trial with time that is not yet counted.
        last = self._fruit[-1].outcome
        last.planning_seconds = (last.planning_seconds or 0) + self._seconds
        skins = self._runner.settings.category.traits.skins
        colour = skins[0].ramp[_RAMP_INDEX] if skins else _DEFAULT_COLOUR
        playback = self._simulation.playback([fruit.shape for fruit in self._fruit], colour)
        files = {}
        for index, fruit in enumerate(self._fruit):
            outcome = fruit.outcome
            outcome.peak_force_n = self._simulation.peak_forces[index]
            if outcome.success or fruit.choice is None or fruit.pixel is None:
                continue
            files[outcome.picture_file] = seen_jpeg(
                fruit.choice, self._runner.robot.gripper, fruit.pixel
            )
            if fruit.last_frame is not None:
                body = playback.bodies[index - len(self._fruit)]
                files[outcome.replay_file] = replay_webp(playback, body, fruit.last_frame)
        return TrialResult([fruit.outcome for fruit in self._fruit], playback, files)


def _true_fruit(
    settings: SceneSettings, scene: TrialScene, number: int, friction: float
) -> list[_Fruit]:
    conditions = TrialConditions.of_trial(settings.recipe, number)
    fruit = []
    for index, true in enumerate(scene.fruit):
        category = settings.true_shapes[true.shape_index]
        shape = category.instance(true.offsets)
        upward_cosine = true.T_robot_fruit[2, :3] @ category.axis
        outcome = Trial(
            number=number,
            length_mm=1000 * float(shape.extent.max()),
            mass_g=1000 * FRUIT_DENSITY * shape.volume(),
            location=0 if conditions.location_index is None else conditions.location_index + 1,
            poor_light=conditions.poor_light,
            punnet=conditions.layout == "punnet",
            tilt_deg=float(np.degrees(np.arccos(np.clip(upward_cosine, -1, 1)))),
            success=False,
            cause=_NOT_FOUND,
            fruit=index,
            visible_share=true.visible_share,
            friction=friction,
            looks=0,
            attempts=0,
            planning_seconds=0.0,
        )
        fruit.append(_Fruit(shape, shape.surface_centre(), outcome))
    return fruit
