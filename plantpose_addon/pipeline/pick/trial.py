"""One picking trial: estimate the pose, plan from that estimate, and pick the true fruit.

Lengths are in metres, in the robot's frame.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...core.arrays import Array
from ...core.estimation.estimate import Estimate
from ...core.geometry.mesh import Mesh
from ...core.geometry.transforms import direction, from_Rt, transform
from ...core.shape.category import Category
from ...core.synthesis.colliders import convex_pieces
from ...core.threads import one_thread
from ...formats.imaging.photos import open_photo, with_depth
from ...formats.results.picks import Trial
from ...formats.results.trials import Playback, TrialScene
from ...picking.grasps import rank_grasps
from ...picking.motion import MotionPlan, MotionPlanner
from ...picking.robot import Robot
from ...picking.simulation import PickFailed, SimulatedScene, Simulation
from ..predict.grasps import surrounding_points
from ..predictor import Predictor
from .scenes import PLACE, TrialConditions

_FRUIT_DENSITY_KG_M3 = 900.0
_TABLE_PLANE = np.array([0.0, 0, 1, 0])
# Lower points are the table, and those outside this circle are out of the arm's way.
_MIN_OBSTACLE_HEIGHT = 0.008
_WORKSPACE_CENTRE = (0.35, 0.1)
_WORKSPACE_RADIUS = 0.45

# Every second sample of the forces is stored, to a thousandth of a newton.
_FORCE_STRIDE = 2
_FORCE_DECIMALS = 3
# In the playback the fruit has this colour of its skin's ripeness ramp, or else the default.
_RAMP_INDEX = 2
_DEFAULT_COLOUR = (200, 170, 60)


@dataclass(frozen=True, eq=False)
class TrialRunner:
    """Holds what all the trials of a run share."""

    category: Category
    predictor: Predictor
    robot: Robot
    seed: int
    pose_error_mm: float

    @one_thread
    def run(self, number: int, scene: TrialScene) -> tuple[Trial, Playback]:
        """The outcome of the trial of this number, and its motion up to any failure."""
        rng = np.random.default_rng([self.seed, number])
        shape = self.category.instance(scene.offsets)
        true_mesh = shape.moved(scene.T_robot_fruit)
        mass = _FRUIT_DENSITY_KG_M3 * shape.volume()
        trial = self._new_trial(number, scene, length=float(shape.extent.max()), mass=mass)
        true_scene = SimulatedScene(
            fruit_pieces=[transform(scene.T_robot_fruit, piece) for piece in convex_pieces(shape)],
            fruit_mass=mass,
            obstacle_pieces=scene.obstacles,
        )
        simulation = Simulation(self.robot, true_scene, rng)

        try:
            estimate, obstacles = self._perceive(scene, rng)
            trial.centre_error_mm = 1000 * _centre_distance(estimate.mesh(), true_mesh)
            simulation.pick_and_place(self._plan(number, estimate, obstacles))
        except PickFailed as failure:
            trial.success = False
            trial.cause = str(failure)

        trial.peak_force_n = simulation.peak_force
        trial.forces = np.round(simulation.force_log[::_FORCE_STRIDE], _FORCE_DECIMALS).tolist()
        skins = self.category.traits.skins
        colour = skins[0].ramp[_RAMP_INDEX] if skins else _DEFAULT_COLOUR
        return trial, simulation.playback(true_mesh, colour)

    def _new_trial(self, number: int, scene: TrialScene, *, length: float, mass: float) -> Trial:
        conditions = TrialConditions.of_trial(number)
        upward_cosine = scene.T_robot_fruit[2, :3] @ self.category.axis
        return Trial(
            number=number,
            length_mm=1000 * length,
            mass_g=1000 * mass,
            location=conditions.location_index + 1,
            poor_light=conditions.poor_light,
            punnet=conditions.punnet,
            tilt_deg=float(np.degrees(np.arccos(np.clip(upward_cosine, -1, 1)))),
        )

    def _perceive(self, scene: TrialScene, rng: np.random.Generator) -> tuple[Estimate, Array]:
        """The best estimate and the obstacles' points (N, 3), both moved to the robot's frame."""
        photo = with_depth(open_photo(scene.photo, scene.camera), scene.depth)
        estimates = self.predictor(photo)
        if not estimates:
            raise PickFailed("not found")
        estimate = estimates[0]
        if estimate.evidence_failed:
            raise PickFailed("unusable depth")

        points = transform(scene.T_robot_camera, surrounding_points(estimate, photo))
        is_above_table = points[:, 2] > _MIN_OBSTACLE_HEIGHT
        distances = np.linalg.norm(points[:, :2] - _WORKSPACE_CENTRE, axis=1)
        obstacles = points[is_above_table & (distances < _WORKSPACE_RADIUS)]

        error_direction = direction(azimuth=rng.uniform(0, 2 * np.pi), elevation=0)
        T_error = from_Rt(t=self.pose_error_mm / 1000 * error_direction)
        T_robot_fruit = T_error @ scene.T_robot_camera @ estimate.T_camera_fruit
        return replace(estimate, T_camera_fruit=T_robot_fruit), obstacles

    def _plan(self, number: int, estimate: Estimate, obstacles: Array) -> MotionPlan:
        grasps = rank_grasps(estimate, self.robot.gripper, table=_TABLE_PLANE, obstacles=obstacles)
        if not grasps:
            raise PickFailed("no grasp")
        planner = MotionPlanner(
            self.robot, obstacles, estimate.mesh().vertices, seed=(self.seed, number)
        )
        plan = planner.plan(grasps, PLACE)
        if plan is None:
            raise PickFailed("no plan")
        return plan


def _centre_distance(estimated: Mesh, true: Mesh) -> float:
    return float(np.linalg.norm(estimated.surface_centre() - true.surface_centre()))
