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
from plantpose_addon.picking.friction import NU, XI, Fingertip, limit_surface
from plantpose_addon.picking.grasps import rank_grasps
from plantpose_addon.picking.gripper import BRUISING, Gripper, boxes
from plantpose_addon.pipeline.predict.grasps import surroundings

TABLE = np.array([0.0, 0, 1, 0])
simulator = needs("mujoco")


def lying(name):
    category = load_category(name)
    T = from_Rt(t=(0.38, 0, -category.mesh.bounds[0, 2]))
    return Estimate(category, T, np.zeros((category.space.lattice.count, 3)))


def test_the_limit_surface_has_its_published_values():
    force, torque = limit_surface(np.array([0, 0.25, 0.5, 1, 2, 5]))
    assert force == pytest.approx([0, 0.263, 0.509, 0.864, 0.971, 0.996], abs=2e-3)
    assert torque == pytest.approx([1, 0.949, 0.804, 0.403, 0.184, 0.072], abs=2e-3)
    assert pytest.approx((1.14414, 0.27768), abs=1e-5) == (XI, NU)
    tip = Fingertip()
    assert 1.1 * 2 * tip.holding(0.981, 0) == pytest.approx(2.70, abs=0.01)
    assert tip.torsion(least := tip.holding(0, 0.01)) * least == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("name", ["apple", "lime", "banana"])
def test_grasps_span_the_fruit_and_avoid_the_table_and_a_wall(name, rng):
    fruit = lying(name)
    mesh, gripper = fruit.mesh(), Gripper.for_category(fruit.category)
    x = mesh.bounds[1, 0] + 0.003
    wall = rng.uniform((x, -0.1, 0), (x, 0.1, 0.06), (1400, 3))
    grasps = rank_grasps(fruit, gripper, TABLE, wall)
    assert grasps and [g.quality for g in grasps] == sorted(
        (g.quality for g in grasps), reverse=True
    )
    for grasp in grasps:
        (centres,), halves = boxes(np.array([grasp.opening]))
        local = transform(invert(grasp.T), np.vstack([wall, mesh.vertices]))
        assert not (np.abs(local[:, None] - centres) < halves).all(axis=2).any()
        assert (
            grasp.T[2, 3] > 0.01
            and grasp.T[2, 2] < 0
            and grasp.width < grasp.opening <= gripper.open
        )
    assert not rank_grasps(fruit, Gripper(0.1), TABLE)


def test_a_fruit_in_a_corner_is_held_by_the_pads_edges_and_more_firmly(rng):
    fruit = lying("apple")
    x, y, _ = fruit.mesh().bounds[1] + 0.003
    walls = [
        rng.uniform((x, -0.1, 0), (x, y, 0.06), (700, 3)),
        rng.uniform((0.28, y, 0), (x, y, 0.06), (700, 3)),
    ]
    gripper = Gripper.for_category(fruit.category)
    assert rank_grasps(fruit, gripper, TABLE)[0].firmness == pytest.approx(1, abs=0.01)
    assert rank_grasps(fruit, gripper, TABLE, np.vstack(walls))[0].firmness > 1.3


def test_a_wall_just_before_the_fruits_outline_stays_an_obstacle():
    fruit = replace(lying("apple"), T_camera_fruit=from_Rt(t=(0, 0, 0.4)))
    camera, mesh = Camera.centred(400.0, 160, 120), fruit.mesh()
    depth, edge = wall_depth(mesh, camera), int(camera.box(mesh.vertices)[2])
    depth[:, edge + 1 : edge + 4] = 0.368
    photo = with_depth(open_photo(np.zeros((120, 160, 3), np.uint8), camera), depth)
    ranges = surroundings(fruit, photo)[:, 2]
    assert np.isclose(ranges, 0.368).sum() == 3 * 120 == (ranges < 0.7).sum()


@pytest.fixture(scope="module")
def bench():
    sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
    yield __import__("grip")
    sys.path.pop(0)


@simulator
@pytest.mark.parametrize("mass", [0.04, 0.3])
def test_the_steady_grip_is_near_the_least_that_holds(bench, mass):
    simulation = bench.lifted(lying("apple"), mass)
    force = bench.steady_force(simulation)
    assert 9.81 * mass / 0.8 < force <= 1.5 * bench.least_force(simulation)


@simulator
def test_only_the_full_controller_survives_a_jolt(bench):
    runs = {dynamic: bench.lifted(lying("apple"), 0.2) for dynamic in (False, True)}
    outcomes = [bench.survives_jolt(run, 0.2, dynamic) for dynamic, run in runs.items()]
    assert outcomes == ["dropped", "held"]
    assert runs[True].peak <= BRUISING


@simulator
def test_the_arm_is_the_sia5_and_a_urdf_can_replace_it(tmp_path):
    from plantpose_addon.picking.motion import Planner
    from plantpose_addon.picking.robot import Kinematics, Robot

    arm = Kinematics(Robot(Gripper()).spec().compile())
    assert arm.count == 7 and np.allclose(arm.tool(np.zeros(7))[:3, 3], (0.5 + 0.21, 0, 0.64))
    inertia = (
        '<inertial><mass value="1"/>'
        '<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>'
    )
    joints = zip("zyyzyz", (0.1, 0.2, 0.35, 0.2, 0.15, 0.05), strict=True)
    chain = "".join(
        f'<link name="l{k + 1}">{inertia}</link>'
        f'<joint name="j{k}" type="revolute"><parent link="l{k}"/>'
        f'<child link="l{k + 1}"/><origin xyz="0 0 {z}"/>'
        f'<axis xyz="0 {int(axis == "y")} {int(axis == "z")}"/>'
        '<limit lower="-3" upper="3" effort="0" velocity="1"/></joint>'
        for k, (axis, z) in enumerate(joints)
    )
    (tmp_path / "arm.urdf").write_text(f'<robot name="six"><link name="l0"/>{chain}</robot>')
    robot, fruit = Robot(Gripper(0.03), tmp_path / "arm.urdf"), lying("apple")
    planner = Planner(robot, np.zeros((0, 3)), fruit.mesh().vertices)
    assert (
        planner.plan(rank_grasps(fruit, robot.gripper, TABLE), np.array([0, 0.38])).approach.shape[
            1
        ]
        == 6
    )
    with pytest.raises(PlantPoseError, match="no body wrist"):
        Robot(Gripper(), flange="wrist").spec()


@simulator
def test_a_plan_goes_round_a_tower_and_there_is_none_to_a_blocked_place(rng):
    from plantpose_addon.picking.motion import Planner
    from plantpose_addon.picking.robot import Robot

    fruit, robot = lying("apple"), Robot(Gripper(0.03))
    grasps, tower = (
        rank_grasps(fruit, robot.gripper, TABLE),
        rng.uniform((0.25, 0.25, 0), (0.29, 0.29, 0.2), (2000, 3)),
    )
    planner = Planner(robot, tower, fruit.mesh().vertices)
    assert len(planner.plan(grasps, np.array([0, 0.38])).carry) > 2
    assert planner.plan(grasps[:2], np.array([0.27, 0.27])) is None


@simulator
def test_a_fruit_under_an_overhang_is_drawn_out_sideways_first(rng):
    from plantpose_addon.picking.motion import way_out

    vertices = lying("apple").mesh().vertices
    edge = vertices[:, 1].max() - 0.012
    roof = rng.uniform((0.3, edge, 0.1), (0.46, 0.1, 0.1), (8000, 3))
    assert (vertices + way_out(vertices, roof))[:, 1].max() < edge + 0.001
    assert not way_out(vertices, roof + np.array([0, 0.02, 0])).any()


@simulator
@needs("bpy")
def test_picks_succeed_fail_from_a_wrong_pose_and_play_back(addon, tmp_path):
    def run(name, *options):
        common = ["--preset", "apple", "--trials", "2", "--scenes", str(tmp_path / "scenes")]
        assert main(["pick", *common, *options, "--out", str(tmp_path / name)]) == 0
        return json.loads((tmp_path / name / "picks.json").read_text())

    right, wrong = run("right"), run("wrong", "--pose-error-mm", "40")
    assert (right["trials"], right["successes"], wrong["successes"]) == (2, 2, 0)
    assert wrong["outcomes"][0]["cause"] in (tmp_path / "wrong/report.html").read_text(
        encoding="utf-8"
    )
    addon.ops.plantpose.load_trial(filepath=str(tmp_path / "right/trials/000000.npz"))
    scene, places = addon.context.scene, []
    for frame in (1, scene.frame_end * 2 // 3, scene.frame_end):
        scene.frame_set(frame)
        places.append(np.array(scene.objects["Fruit"].location))
    assert tuple(scene.objects["Jaw_0"].dimensions) == pytest.approx((0.02, 0.008, 0.12), abs=1e-4)
    assert scene.objects["World"].dimensions.z < 0.3
    assert places[1][2] > 0.1 and np.allclose(places[2][:2], (0.02, 0.38), atol=0.04)
