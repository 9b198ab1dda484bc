"""Grasps, the grip controller, motion plans and simulated picks."""

import json
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import needs, wall_depth
from PIL import Image
from scipy.spatial import KDTree

from plantpose_addon import presets
from plantpose_addon.cli import main
from plantpose_addon.core.estimation.estimate import Estimate
from plantpose_addon.core.geometry.camera import Camera, look_at
from plantpose_addon.core.geometry.mesh import joined
from plantpose_addon.core.geometry.pointcloud import sample_surface
from plantpose_addon.core.geometry.transforms import (
    from_Rt,
    invert,
    rotation_about,
    rotation_angle,
    transform,
)
from plantpose_addon.core.synthesis import props
from plantpose_addon.core.synthesis.colliders import convex_pieces
from plantpose_addon.core.synthesis.scene_spec import Render
from plantpose_addon.core.synthesis.sensor import measure_depth
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.files import read_document
from plantpose_addon.formats.imaging.photos import open_photo, with_depth
from plantpose_addon.formats.pick_recipes import PickRecipe, load_pick_recipe
from plantpose_addon.formats.reports.pick_report import pick_report
from plantpose_addon.formats.results.picks import Picks, Trial
from plantpose_addon.formats.results.trials import load_trial_scene
from plantpose_addon.picking.clearing import sideways_retreat
from plantpose_addon.picking.friction import NU, XI, Fingertip, limit_surface
from plantpose_addon.picking.grasp_geometry import thinned
from plantpose_addon.picking.grasps import Grasp, find_end_grasps, rank_grasps
from plantpose_addon.picking.gripper import BRUISING_FORCE, Gripper
from plantpose_addon.picking.levelling import levelled
from plantpose_addon.picking.placing import release_poses
from plantpose_addon.pipeline.predict.surroundings import Surroundings

TABLE = np.array([0.0, 0, 1, 0])
PLACE = np.array([0, 0.38])
simulator = needs("mujoco")


def fruit_on_table(name):
    category = load_category(name)
    T_robot_fruit = from_Rt(t=(0.38, 0, -category.mesh.bounds[0, 2]))
    return Estimate(category, T_robot_fruit, np.zeros((category.space.lattice.count, 3)))


def test_the_limit_surface_has_its_published_values():
    force, torque = limit_surface(np.array([0, 0.25, 0.5, 1, 2, 5]))
    assert force == pytest.approx([0, 0.263, 0.509, 0.864, 0.971, 0.996], abs=2e-3)
    assert torque == pytest.approx([1, 0.949, 0.804, 0.403, 0.184, 0.072], abs=2e-3)
    assert pytest.approx((1.14414, 0.27768), abs=1e-5) == (XI, NU)

    fingertip = Fingertip()
    assert 1.1 * 2 * fingertip.holding_force(force=0.981, torque=0) == pytest.approx(2.70, abs=0.01)
    least = fingertip.holding_force(force=0, torque=0.01)
    assert fingertip.torsional_friction(least) * least == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("name", ["apple", "lime", "banana"])
def test_grasps_span_the_fruit_and_avoid_the_table_and_a_wall(name, rng):
    fruit = fruit_on_table(name)
    mesh = fruit.mesh()
    gripper = Gripper.load()
    wall_x = mesh.bounds[1, 0] + 0.003
    wall = rng.uniform((wall_x, -0.1, 0), (wall_x, 0.1, 0.06), (1400, 3))

    grasps = rank_grasps(fruit, gripper, TABLE, wall)
    assert grasps
    qualities = [grasp.quality for grasp in grasps]
    assert qualities == sorted(qualities, reverse=True)
    for grasp in grasps:
        (centres,), half_sizes = gripper.collision_boxes(np.array([grasp.opening]))
        points_in_tool = transform(invert(grasp.T), np.vstack([wall, mesh.vertices]))
        is_inside_box = (np.abs(points_in_tool[:, None] - centres) < half_sizes).all(axis=2)
        assert not is_inside_box.any()
        assert grasp.T[2, 3] > 0.01
        assert grasp.T[2, 2] < 0
        assert grasp.width < grasp.opening <= gripper.max_opening


def test_a_fruit_in_a_corner_is_held_by_the_pads_edges_and_with_more_force(rng):
    fruit = fruit_on_table("apple")
    x, y, _ = fruit.mesh().bounds[1] + 0.003
    walls = [
        rng.uniform((x, -0.1, 0), (x, y, 0.06), (700, 3)),
        rng.uniform((0.28, y, 0), (x, y, 0.06), (700, 3)),
    ]
    gripper = Gripper.for_category(fruit.category)
    assert rank_grasps(fruit, gripper, TABLE)[0].force_factor == pytest.approx(1, abs=0.01)
    assert rank_grasps(fruit, gripper, TABLE, np.vstack(walls))[0].force_factor > 1.3


def test_a_leaning_banana_is_set_down_flat_with_its_centre_on_the_place():
    fruit = fruit_on_table("banana")
    gripper = Gripper.load()
    grasp = rank_grasps(fruit, gripper, TABLE)[0]
    points = thinned(fruit.mesh().vertices, 0.012)
    T_lean = from_Rt(rotation_about([0, -0.5, 0]))
    leaning = replace(grasp, T=T_lean @ grasp.T)
    first, *_, last = release_poses(leaning, gripper, transform(T_lean, points), PLACE)
    placed, as_it_was = (transform(T @ invert(grasp.T), points) for T in (first, last))
    assert np.ptp(placed[:, 2]) < 1.15 * np.ptp(points[:, 2]) < 0.6 * np.ptp(as_it_was[:, 2])
    assert placed.mean(axis=0)[:2] == pytest.approx(PLACE, abs=1e-6)
    assert abs(placed[:, 2].min()) < 0.007


def test_a_wall_just_before_the_fruits_silhouette_stays_an_obstacle():
    fruit = replace(fruit_on_table("apple"), T_camera_fruit=from_Rt(t=(0, 0, 0.4)))
    camera = Camera.centred(400.0, 160, 120)
    mesh = fruit.mesh()
    depth = wall_depth(mesh, camera)
    right_edge = int(camera.box(mesh.vertices)[2])
    depth[:, right_edge + 1 : right_edge + 4] = 0.368
    photo = with_depth(open_photo(np.zeros((120, 160, 3), np.uint8), camera), depth)
    points = Surroundings([fruit], photo).obstacles(0)
    wall = camera.cloud(np.where(depth == 0.368, depth, 0))
    assert KDTree(points).query(wall)[0].max() < 0.004
    # All that is near is the wall, or lies behind it.
    assert camera.project(points[points[:, 2] < 0.7])[:, 0].min() > right_edge


def test_grippers_grasps_and_results_print_in_one_line():
    assert repr(Gripper.load("wsg-32")) == "<Gripper wsg-32 that opens from 30 to 98 mm>"
    grasp = Grasp(from_Rt(t=(0.1, 0, 0.5)), width=0.035, opening=0.05, quality=0.8)
    assert repr(grasp) == "<Grasp at (0.100, 0.000, 0.500) m, 35 mm wide, quality 0.80>"

    trial = Trial(
        number=0, length_mm=70, mass_g=150, location=1, poor_light=False, punnet=False, tilt_deg=0
    )
    picks = Picks(format_version=1, category="apple", method="dense", seed=0, pose_error_mm=0)
    picks.add([trial])
    assert repr(picks) == "<Picks of apple: 1 of 1 succeeded>"
    assert repr(picks.outcomes) == "[<Trial 0: picked>]"


@pytest.fixture(scope="module")
def grip_benchmark():
    sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
    import grip

    yield grip
    sys.path.pop(0)


@simulator
@pytest.mark.parametrize("mass", [0.04, 0.3])
def test_the_steady_grip_is_near_the_least_that_holds(grip_benchmark, mass):
    simulation = grip_benchmark.lifted(fruit_on_table("apple"), mass)
    force = grip_benchmark.steady_force(simulation)
    assert 9.81 * mass / 0.8 < force <= 1.5 * grip_benchmark.least_force(simulation)


@simulator
def test_only_the_full_controller_survives_a_jolt(grip_benchmark):
    mass = 0.2
    static_only = grip_benchmark.lifted(fruit_on_table("apple"), mass)
    assert grip_benchmark.jolt(static_only, mass, use_dynamic_force=False) == "dropped"
    full = grip_benchmark.lifted(fruit_on_table("apple"), mass)
    assert grip_benchmark.jolt(full, mass, use_dynamic_force=True) == "held"
    assert full.peak_forces[0] <= BRUISING_FORCE


def test_the_table_that_the_camera_sees_levels_its_calibration(rng):
    camera = Camera.centred(300.0, 320, 240)
    T_robot_camera = look_at(np.array([0.2, 0.1, 0.6]), np.array([0.35, 0, 0]))
    bin_mesh, _ = props.container("bin", (0.4, 0.3, 0.15))
    scene = joined([props.slab((1.2, 1.2, 0.1)).moved(from_Rt(t=(0, 0, -0.1))), bin_mesh])
    scene = scene.moved(invert(T_robot_camera) @ from_Rt(t=(0.42, 0, 0)))
    depth = measure_depth(wall_depth(scene, camera, wall=np.inf), camera, 0.5, rng)
    believed = from_Rt(rotation_about([np.radians(0.5), 0, 0])) @ T_robot_camera
    believed[:3, 3] = T_robot_camera[:3, 3]
    assert (
        np.degrees(rotation_angle(invert(T_robot_camera) @ levelled(believed, camera, depth))) < 0.1
    )
    assert levelled(believed, camera, 0 * depth) is believed


@pytest.fixture(scope="module")
def robot():
    from plantpose_addon.picking.arm import load_arm
    from plantpose_addon.picking.robot import Robot

    return Robot(load_arm(), Gripper.load())


@pytest.fixture(scope="module")
def planner(robot):
    from plantpose_addon.picking.motion import MotionPlanner

    return MotionPlanner(robot)


def executor(simulation):
    from plantpose_addon.picking.execution import Executor

    return Executor(simulation)


def simulated(robot, planner, fruit, *, obstacle_pieces=(), friction=0.8):
    from plantpose_addon.picking.simulation import SimulatedFruit, SimulatedScene, Simulation

    bodies = [
        SimulatedFruit(convex_pieces(each.shape()), each.T_camera_fruit, 0.2) for each in fruit
    ]
    scene = SimulatedScene(bodies, obstacle_pieces, friction)
    rng = np.random.default_rng(0)
    return Simulation(robot, scene, rng, home=planner.home, assumed_friction=0.5)


@simulator
def test_a_plan_goes_round_a_tower_and_there_is_none_to_a_blocked_place(robot, planner, rng):
    fruit = fruit_on_table("apple")
    vertices = fruit.mesh().vertices
    grasps = rank_grasps(fruit, robot.gripper, TABLE)
    tower = rng.uniform((0.25, 0.25, 0), (0.29, 0.29, 0.2), (2000, 3))
    assert len(planner.plan(grasps, vertices, tower, PLACE).carry) > 2
    assert planner.plan(grasps[:2], vertices, tower, place=np.array([0.27, 0.27])) is None


def test_a_fruit_under_an_overhang_is_drawn_out_sideways_first(rng):
    vertices = fruit_on_table("apple").mesh().vertices
    edge = vertices[:, 1].max() - 0.012
    roof = rng.uniform((0.3, edge, 0.1), (0.46, 0.1, 0.1), (8000, 3))
    assert (vertices + sideways_retreat(vertices, roof))[:, 1].max() < edge + 0.001
    assert not sideways_retreat(vertices, roof + np.array([0, 0.02, 0])).any()


@simulator
def test_a_banana_whose_middle_is_blocked_is_dragged_into_the_open(robot, planner, rng):
    fruit = fruit_on_table("banana")
    vertices = fruit.mesh().vertices
    edge = vertices[np.abs(vertices[:, 0] - 0.38) < 0.03, 1].max() + 0.001
    block = rng.uniform((0.36, edge, 0), (0.4, edge + 0.03, 0.04), (2000, 3))
    plan = planner.plan_drag(rank_grasps(fruit, robot.gripper, TABLE, block), vertices, block, [0])
    simulation = simulated(robot, planner, [fruit], obstacle_pieces=[block])
    executor(simulation).drag(plan)
    assert simulation.fruit_pose(0)[1, 3] < -0.02
    assert not simulation.bruises


@simulator
def test_a_banana_that_lies_along_another_is_dragged_away_by_its_end(robot, planner, rng):
    fruit = fruit_on_table("banana")
    T_neighbour = from_Rt(t=(0, 0.044, 0)) @ fruit.T_camera_fruit
    neighbour = replace(fruit, T_camera_fruit=T_neighbour)
    obstacles = sample_surface(neighbour.mesh(), 4000, rng).points
    assert not rank_grasps(fruit, robot.gripper, TABLE, obstacles)
    grasps = find_end_grasps(fruit, robot.gripper, TABLE, obstacles)
    plan = planner.plan_drag(grasps, fruit.mesh().vertices, obstacles, [0])
    simulation = simulated(robot, planner, [fruit, neighbour])
    executor(simulation).drag(plan)
    assert simulation.fruit_pose(1)[1, 3] - simulation.fruit_pose(0)[1, 3] > 0.06
    assert not simulation.bruises


@simulator
def test_a_banana_is_lifted_over_a_wall_that_the_upright_tool_cannot_clear(robot, planner, rng):
    fruit = fruit_on_table("banana")
    fruit = replace(fruit, T_camera_fruit=from_Rt(t=(-0.08, 0, 0)) @ fruit.T_camera_fruit)
    wall = rng.uniform((0.17, 0.16, 0), (0.42, 0.17, 0.23), (4000, 3))
    grasps = rank_grasps(fruit, robot.gripper, TABLE, wall)
    plan = planner.plan(grasps[:2], fruit.mesh().vertices, wall, PLACE)
    simulation = simulated(robot, planner, [fruit], obstacle_pieces=[wall])
    executor(simulation).pick_and_place(plan, estimated_mass=0.15)
    assert not simulation.bruises


@simulator
@pytest.mark.parametrize(("friction", "is_held"), [(0.5, True), (1.0, True), (0.1, False)])
def test_the_controller_is_not_told_the_friction(robot, planner, friction, is_held):
    from plantpose_addon.picking.simulation import PickFailed

    fruit = fruit_on_table("apple")
    grasps = rank_grasps(fruit, robot.gripper, TABLE)
    plan = planner.plan(grasps, fruit.mesh().vertices, np.zeros((0, 3)), PLACE)
    simulation = simulated(robot, planner, [fruit], friction=friction)
    with nullcontext() if is_held else pytest.raises(PickFailed, match="slipped"):
        executor(simulation).pick_and_place(plan, estimated_mass=0.18)
    assert simulation.controller.fingertip.mu == 0.5
    assert not simulation.bruises


@simulator
def test_a_neighbour_that_the_plan_does_not_know_is_moved_or_bruised(robot, planner):
    from plantpose_addon.picking.simulation import PickFailed

    fruit = fruit_on_table("apple")
    grasps = rank_grasps(fruit, robot.gripper, TABLE)
    plan = planner.plan(grasps, fruit.mesh().vertices, np.zeros((0, 3)), PLACE)
    T_neighbour = from_Rt(t=0.08 * plan.grasp.T[:3, 1]) @ fruit.T_camera_fruit
    simulation = simulated(robot, planner, [fruit, replace(fruit, T_camera_fruit=T_neighbour)])
    with pytest.raises(PickFailed, match="touched something"):
        executor(simulation).pick_and_place(plan)
    assert simulation.peak_forces[0] == 0 < simulation.peak_forces[1]

    simulation.data.joint(simulation.model.njnt - 1).qpos[1:3] = (-0.3, 0.15)
    simulation.come_to_rest()
    assert simulation.fruit_pose(1)[2, 3] < 0.06
    assert "bruised" in simulation.bruises[1][0]
    assert 0 not in simulation.bruises


def test_the_default_recipe_is_the_hard_one_and_uses_predicts_threshold():
    recipe = load_pick_recipe("single")
    assert recipe == PickRecipe()
    assert recipe.min_score is None
    assert recipe.visible[1] <= 0.9
    for each in (recipe, load_pick_recipe("bin")):
        assert (each.calibration_error_mm, each.calibration_error_deg) == (2, 0.5)
        assert each.friction == (0.5, 1.0)


def test_the_picks_and_scenes_of_release_0_3_0_open(tmp_path):
    trial = {"number": 0, "length_mm": 80, "mass_g": 200, "location": 1, "tilt_deg": 5}
    trial |= {"poor_light": False, "punnet": False, "success": False, "cause": "no <plan>"}
    run = {"format_version": 1, "category": "apple", "method": "dense", "seed": 0}
    run |= {"pose_error_mm": 0, "trials": 1, "successes": 0, "outcomes": [trial]}
    (tmp_path / "picks.json").write_text(json.dumps(run))
    picks = read_document(tmp_path / "picks.json", Picks)
    assert b"no &lt;plan&gt;" in pick_report(picks, tmp_path)

    arrays = {"photo": np.zeros((6, 8, 3), np.uint8), "depth": np.full((6, 8), 5000, np.uint16)}
    arrays |= {"K": np.diag([9.0, 9, 1]), "poses": [np.eye(4), from_Rt(t=(0.4, 0, 0))]}
    arrays |= {"offsets": np.ones((27, 3)), "obstacle_0": np.eye(3)}
    np.savez(tmp_path / "scene.npz", format_version=1, **arrays)
    scene = load_trial_scene(tmp_path / "scene.npz")
    (fruit,) = scene.fruit
    assert (fruit.T_robot_fruit[0, 3], fruit.offsets.shape) == (0.4, (27, 3))
    assert (scene.look.depth[0, 0], len(scene.obstacles)) == (0.5, 1)


@simulator
def test_the_default_scenes_hide_a_part_of_the_fruit():
    from plantpose_addon.pipeline.pick.conditions import SceneSettings
    from plantpose_addon.pipeline.pick.staging import Stage

    class Rasteriser:
        def render(self, spec, views):
            (view,) = views
            meshes = [body.world_mesh().moved(invert(view.T_world_camera)) for body in spec.bodies]
            depths = np.array([wall_depth(mesh, view.camera, wall=2) for mesh in meshes])
            is_fruit = depths[0] < depths[1:].min(axis=0)
            yield Render(np.ones((240, 320, 3)), depths.min(axis=0), is_fruit.astype(np.uint8))

    settings = SceneSettings(load_category("lime"), [], PickRecipe(), seed=0)
    stage = Stage(settings, Camera.centred(300.0, 320, 240), Rasteriser())
    for number in range(4):
        (fruit,) = stage.new_scene(number).fruit
        assert 0.45 < fruit.visible_share < 0.93


def run_pick(folder, *options):
    assert main(["pick", "--preset", "apple", *map(str, options), "--out", str(folder)]) == 0
    return json.loads((folder / "picks.json").read_text())


@simulator
@needs("bpy")
def test_picks_succeed_fail_from_a_wrong_pose_and_play_back(addon, tmp_path):
    common = ["--trials", 1, "--recipe", "paper", "--scenes", tmp_path / "scenes"]
    right = run_pick(tmp_path / "right", *common)
    assert (right["trials"], right["successes"]) == (1, 1)
    assert (right["arm"], right["gripper"]["name"]) == ("sia5", "wsg-50")
    assert right["outcomes"][0]["visible_share"] > 0.9

    wrong = run_pick(tmp_path / "wrong", *common, "--pose-error-mm", 40)
    assert wrong["successes"] == 0
    report = (tmp_path / "wrong/report.html").read_text(encoding="utf-8")
    for text in (wrong["outcomes"][0]["cause"], "sia5", "wsg-50", "image/jpeg", "image/webp"):
        assert text in report
    with Image.open(tmp_path / "wrong/failures/000000-0.webp") as replay:
        assert replay.n_frames > 5

    addon.ops.plantpose.load_trial(filepath=str(tmp_path / "right/trials/000000.npz"))
    scene = addon.context.scene
    positions = []
    for frame in range(1, scene.frame_end, 5):
        scene.frame_set(frame)
        positions.append(np.array(scene.objects["Fruit"].location))
    assert tuple(scene.objects["Jaw_0"].dimensions) == pytest.approx((0.02, 0.008, 0.12), abs=1e-4)
    assert scene.objects["World"].dimensions.z < 0.3
    assert np.max(positions, axis=0)[2] > 0.1
    assert np.allclose(positions[-2][:2], (0.02, 0.38), atol=0.04)


@simulator
@needs("bpy")
def test_a_bin_is_cleared_with_a_look_and_an_outcome_for_each_fruit(tmp_path):
    recipe = presets.find("picks", "bin").read_text().replace("[6, 12]", "[2, 2]")
    (tmp_path / "two.toml").write_text(recipe)
    picks = run_pick(tmp_path / "out", "--trials", 1, "--recipe", tmp_path / "two.toml")
    assert (picks["trials"], picks["successes"]) == (1, 2)
    assert [(each["number"], each["fruit"]) for each in picks["outcomes"]] == [(0, 0), (0, 1)]
    assert all(each["looks"] >= 1 and each["planning_seconds"] > 0 for each in picks["outcomes"])
