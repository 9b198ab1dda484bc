"""Grasps, the grip controller, motion plans and simulated picks."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import needs, wall_depth

from plantpose_addon.cli import main
from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.estimation.estimate import Estimate
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.transforms import from_Rt, invert, transform
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.imaging.photos import open_photo, with_depth
from plantpose_addon.formats.results.picks import Picks, Trial
from plantpose_addon.picking.friction import NU, XI, Fingertip, limit_surface
from plantpose_addon.picking.grasps import Grasp, rank_grasps
from plantpose_addon.picking.gripper import BRUISING_FORCE, Gripper, collision_boxes
from plantpose_addon.pipeline.predict.grasps import surrounding_points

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
    gripper = Gripper.for_category(fruit.category)
    wall_x = mesh.bounds[1, 0] + 0.003
    wall = rng.uniform((wall_x, -0.1, 0), (wall_x, 0.1, 0.06), (1400, 3))

    grasps = rank_grasps(fruit, gripper, TABLE, wall)
    assert grasps
    qualities = [grasp.quality for grasp in grasps]
    assert qualities == sorted(qualities, reverse=True)
    for grasp in grasps:
        (centres,), half_sizes = collision_boxes(np.array([grasp.opening]))
        points_in_tool = transform(invert(grasp.T), np.vstack([wall, mesh.vertices]))
        is_inside_box = (np.abs(points_in_tool[:, None] - centres) < half_sizes).all(axis=2)
        assert not is_inside_box.any()
        assert grasp.T[2, 3] > 0.01
        assert grasp.T[2, 2] < 0
        assert grasp.width < grasp.opening <= gripper.max_opening
    assert not rank_grasps(fruit, Gripper(min_opening=0.1), TABLE)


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


def test_a_wall_just_before_the_fruits_silhouette_stays_an_obstacle():
    fruit = replace(fruit_on_table("apple"), T_camera_fruit=from_Rt(t=(0, 0, 0.4)))
    camera = Camera.centred(400.0, 160, 120)
    mesh = fruit.mesh()
    depth = wall_depth(mesh, camera)
    right_edge = int(camera.box(mesh.vertices)[2])
    depth[:, right_edge + 1 : right_edge + 4] = 0.368
    photo = with_depth(open_photo(np.zeros((120, 160, 3), np.uint8), camera), depth)
    depths = surrounding_points(fruit, photo)[:, 2]
    assert np.isclose(depths, 0.368).sum() == 3 * 120 == (depths < 0.7).sum()


def test_grippers_grasps_and_results_print_in_one_line():
    assert repr(Gripper(min_opening=0.03)) == "<Gripper that opens from 30 to 98 mm>"
    grasp = Grasp(from_Rt(t=(0.1, 0, 0.5)), width=0.035, opening=0.05, quality=0.8)
    assert repr(grasp) == "<Grasp at (0.100, 0.000, 0.500) m, 35 mm wide, quality 0.80>"

    trial = Trial(
        number=0, length_mm=70, mass_g=150, location=1, poor_light=False, punnet=False, tilt_deg=0
    )
    picks = Picks(format_version=1, category="apple", method="dense", seed=0, pose_error_mm=0)
    picks.add(trial)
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
    assert full.peak_force <= BRUISING_FORCE


def six_joint_urdf():
    inertia = (
        '<inertial><mass value="1"/>'
        '<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>'
    )
    axes = {"y": "0 1 0", "z": "0 0 1"}
    joints = [("z", 0.1), ("y", 0.2), ("y", 0.35), ("z", 0.2), ("y", 0.15), ("z", 0.05)]
    chain = "".join(
        f'<link name="l{index + 1}">{inertia}</link>'
        f'<joint name="j{index}" type="revolute"><parent link="l{index}"/>'
        f'<child link="l{index + 1}"/><origin xyz="0 0 {height}"/>'
        f'<axis xyz="{axes[axis]}"/>'
        '<limit lower="-3" upper="3" effort="0" velocity="1"/></joint>'
        for index, (axis, height) in enumerate(joints)
    )
    return f'<robot name="six"><link name="l0"/>{chain}</robot>'


@simulator
def test_the_arm_is_the_sia5_and_a_urdf_can_replace_it(tmp_path):
    from plantpose_addon.picking.kinematics import Kinematics
    from plantpose_addon.picking.motion import MotionPlanner
    from plantpose_addon.picking.robot import Robot

    arm = Kinematics(Robot(Gripper()).spec().compile())
    assert arm.joint_count == 7
    assert np.allclose(arm.forward(np.zeros(7))[:3, 3], (0.5 + 0.21, 0, 0.64))

    (tmp_path / "arm.urdf").write_text(six_joint_urdf())
    robot = Robot(Gripper(min_opening=0.03), tmp_path / "arm.urdf")
    fruit = fruit_on_table("apple")
    planner = MotionPlanner(robot, np.zeros((0, 3)), fruit.mesh().vertices)
    plan = planner.plan(rank_grasps(fruit, robot.gripper, TABLE), PLACE)
    assert plan.approach.shape[1] == 6

    with pytest.raises(PlantPoseError, match="no body wrist"):
        Robot(Gripper(), flange="wrist").spec()


@simulator
def test_a_plan_goes_round_a_tower_and_there_is_none_to_a_blocked_place(rng):
    from plantpose_addon.picking.motion import MotionPlanner
    from plantpose_addon.picking.robot import Robot

    fruit = fruit_on_table("apple")
    robot = Robot(Gripper(min_opening=0.03))
    grasps = rank_grasps(fruit, robot.gripper, TABLE)
    tower = rng.uniform((0.25, 0.25, 0), (0.29, 0.29, 0.2), (2000, 3))
    planner = MotionPlanner(robot, tower, fruit.mesh().vertices)
    assert len(planner.plan(grasps, PLACE).carry) > 2
    assert planner.plan(grasps[:2], place=np.array([0.27, 0.27])) is None


@simulator
def test_a_fruit_under_an_overhang_is_drawn_out_sideways_first(rng):
    from plantpose_addon.picking.planning_scene import sideways_retreat

    vertices = fruit_on_table("apple").mesh().vertices
    edge = vertices[:, 1].max() - 0.012
    roof = rng.uniform((0.3, edge, 0.1), (0.46, 0.1, 0.1), (8000, 3))
    assert (vertices + sideways_retreat(vertices, roof))[:, 1].max() < edge + 0.001
    assert not sideways_retreat(vertices, roof + np.array([0, 0.02, 0])).any()


@simulator
@needs("bpy")
def test_picks_succeed_fail_from_a_wrong_pose_and_play_back(addon, tmp_path):
    def run(name, *options):
        common = ["--preset", "apple", "--trials", "2", "--scenes", str(tmp_path / "scenes")]
        assert main(["pick", *common, *options, "--out", str(tmp_path / name)]) == 0
        return json.loads((tmp_path / name / "picks.json").read_text())

    right = run("right")
    assert right["trials"] == 2
    assert right["successes"] == 2
    wrong = run("wrong", "--pose-error-mm", "40")
    assert wrong["successes"] == 0
    report = (tmp_path / "wrong/report.html").read_text(encoding="utf-8")
    assert wrong["outcomes"][0]["cause"] in report

    addon.ops.plantpose.load_trial(filepath=str(tmp_path / "right/trials/000000.npz"))
    scene = addon.context.scene
    positions = []
    for frame in (1, scene.frame_end * 2 // 3, scene.frame_end):
        scene.frame_set(frame)
        positions.append(np.array(scene.objects["Fruit"].location))
    _, carried, placed = positions
    assert tuple(scene.objects["Jaw_0"].dimensions) == pytest.approx((0.02, 0.008, 0.12), abs=1e-4)
    assert scene.objects["World"].dimensions.z < 0.3
    assert carried[2] > 0.1
    assert np.allclose(placed[:2], (0.02, 0.38), atol=0.04)
