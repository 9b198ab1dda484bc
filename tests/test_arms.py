"""Arms as their URDF and MJCF files come: meshes, flanges, home poses and hands."""

import numpy as np
import pytest
from test_pick import PLACE, TABLE, executor, fruit_on_table, simulated

from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.geometry.mesh import Mesh
from plantpose_addon.core.synthesis import props
from plantpose_addon.formats.collada import read_collada_vertices
from plantpose_addon.formats.meshes import ply_bytes
from plantpose_addon.picking.grasps import rank_grasps
from plantpose_addon.picking.gripper import Gripper
from plantpose_addon.pipeline.pick import pick

pytest.importorskip("mujoco")
pytest.importorskip("ompl")

from plantpose_addon.picking.arm import load_arm
from plantpose_addon.picking.kinematics import Kinematics
from plantpose_addon.picking.motion import MotionPlanner
from plantpose_addon.picking.robot import Robot

QUARTER = np.pi / 2
# Each joint's place and turn on its parent, from the UR5e's published link lengths.
UR5E_JOINTS = [
    ("0 0 0.1625", f"0 0 {np.pi}"),
    ("0 0 0", f"{QUARTER} 0 0"),
    ("-0.425 0 0", "0 0 0"),
    ("-0.3922 0 0.1333", "0 0 0"),
    ("0 -0.0997 0", f"{QUARTER} 0 0"),
    ("0 0.0996 0", f"{-QUARTER} 0 0"),
]
BALL = '<sphere radius="0.03"/>'


def link(name, parent, kind="fixed", xyz="0 0 0", rpy="0 0 0", axis="0 0 1", shape=""):
    """A link with no stated inertia, and the joint to its parent."""
    limits = 'lower="0" upper="0.045"' if kind == "prismatic" else 'lower="-6.28" upper="6.28"'
    visual = '<visual><geometry><mesh filename="package://absent/a.dae"/></geometry></visual>'
    collision = f"{visual}<collision><geometry>{shape}</geometry></collision>" if shape else ""
    return (
        f'<link name="{name}">{collision}</link><joint name="{name}_joint" type="{kind}">'
        f'<parent link="{parent}"/><child link="{name}"/><origin xyz="{xyz}" rpy="{rpy}"/>'
        f'<axis xyz="{axis}"/><limit {limits} effort="20" velocity="1"/></joint>'
    )


def ur5e(path, *, shape=BALL, extra=""):
    """As in ROS, the flange's X points outward, and the file's last link is a fixed base."""
    parts = [
        link(f"l{index + 1}", f"l{index}", "revolute", xyz, rpy, shape=shape)
        for index, (xyz, rpy) in enumerate(UR5E_JOINTS)
    ]
    parts += [link("flange", "l6", rpy=f"0 {-QUARTER} 0"), extra, link("base", "l0")]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'<robot name="ur5e"><link name="l0"/>{"".join(parts)}</robot>')
    return path


def hand(kind):
    finger = '<box size="0.02 0.01 0.08"/>'
    return (
        link("palm", "l6", xyz="0 0 0.02", shape='<box size="0.04 0.12 0.04"/>')
        + link("left", "palm", kind, xyz="0 0.005 0.06", axis="0 1 0", shape=finger)
        + link("right", "palm", kind, xyz="0 -0.005 0.06", axis="0 -1 0", shape=finger)
    )


def assert_picks(robot, name="apple"):
    planner = MotionPlanner(robot)
    fruit = fruit_on_table(name)
    grasps = rank_grasps(fruit, robot.gripper, TABLE)
    plan = planner.plan(grasps, fruit.mesh().vertices, np.zeros((0, 3)), PLACE)
    simulation = simulated(robot, planner, [fruit])
    executor(simulation).pick_and_place(plan, estimated_mass=0.2)
    assert not simulation.bruises
    return planner


def test_the_default_arm_is_the_sia5():
    arm = Kinematics(Robot(load_arm(), Gripper.load()).spec().compile())
    assert arm.joint_count == 7
    assert np.allclose(arm.forward(np.zeros(7))[:3, 3], (0.5 + 0.21, 0, 0.64))


def test_a_ur5e_gets_its_flange_and_an_elbow_that_is_up(tmp_path):
    arm = load_arm(ur5e(tmp_path / "arm.urdf"))
    assert (arm.name, arm.flange, arm.hand) == ("ur5e", "flange", "")
    assert np.allclose(arm.T_link_flange[:3, 2:], [[0, 0], [0, 0], [1, 0]])

    robot = Robot(arm, Gripper.load())
    kinematics = Kinematics(robot.spec().compile())
    kinematics.set_joints(assert_picks(robot).home)
    assert kinematics.data.body("l3").xpos[2] > 0.5


def test_a_named_flange_is_taken_and_a_wrong_one_is_refused(tmp_path):
    path = ur5e(tmp_path / "arm.urdf", extra=link("changer", "l6", xyz="0 0 0.03"))
    assert load_arm(path, "changer").T_link_flange[2, 3] == pytest.approx(0.03)
    with pytest.raises(PlantPoseError, match=r"no link or site wrist: .*changer"):
        load_arm(path, "wrist")
    with pytest.raises(PlantPoseError, match="0 of them before base"):
        load_arm(path, "base")


@pytest.mark.parametrize("place", ["ur_description", "renamed", "elsewhere/share/ur_description"])
def test_package_meshes_are_found(tmp_path, monkeypatch, place):
    shape = '<mesh filename="package://ur_description/meshes/l.ply" scale="0.001 0.001 0.001"/>'
    folder = "mine" if place.startswith("elsewhere") else place
    path = ur5e(tmp_path / folder / "urdf/arm.urdf", shape=shape)
    with pytest.raises(PlantPoseError, match=r"l\.ply was not found.*ROS_PACKAGE_PATH"):
        load_arm(path)

    box = props.slab((40, 40, 40))
    (tmp_path / place / "meshes").mkdir(parents=True)
    (tmp_path / place / "meshes/l.ply").write_bytes(ply_bytes(Mesh(box.vertices, box.faces)))
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path / "elsewhere"))
    model = Robot(load_arm(path), Gripper.load()).spec().compile()
    assert np.ptp(model.mesh_vert, axis=0) == pytest.approx([0.04] * 3, abs=1e-3)


def test_a_collada_mesh_has_its_nodes_transforms_and_its_unit(tmp_path):
    (tmp_path / "a.dae").write_text(
        '<COLLADA xmlns="urn:collada"><asset><unit meter="0.01"/></asset>'
        '<library_geometries><geometry id="g"><mesh><source id="s">'
        "<float_array>1 0 0 0 2 0</float_array></source>"
        '<vertices><input semantic="POSITION" source="#s"/></vertices></mesh></geometry>'
        "</library_geometries><library_visual_scenes><visual_scene><node>"
        "<translate>0 0 5</translate><node><rotate>0 0 1 90</rotate><scale>2 1 1</scale>"
        '<instance_geometry url="#g"/></node></node></visual_scene>'
        "</library_visual_scenes></COLLADA>"
    )
    assert np.allclose(
        read_collada_vertices(tmp_path / "a.dae"), [[0, 0.02, 0.05], [-0.02, 0, 0.05]]
    )


def test_a_mounted_pair_of_jaws_is_measured_and_picks(tmp_path):
    arm = load_arm(ur5e(tmp_path / "arm.urdf", extra=hand("prismatic")))
    measured = arm.own_gripper.description
    assert (arm.hand, measured.joints) == ("palm", ("left_joint", "right_joint"))
    assert (measured.stroke_mm, measured.closed_gap_mm, measured.force_n) == (90, 0, (0, 40))
    assert (measured.pad_mm, measured.body_mm) == ((20, 10, 20), (40, 120, 40))
    assert (measured.finger_length_mm, measured.flange_to_pads_mm) == (70, 110)
    assert len(assert_picks(Robot(arm, arm.own_gripper), "lime").home) == 6


def test_another_hand_is_named_and_needs_a_gripper(tmp_path):
    path = ur5e(tmp_path / "arm.urdf", extra=hand("revolute"))
    with pytest.raises(PlantPoseError, match="has the hand palm") as refusal:
        pick("apple", 1, tmp_path / "out", arm=path)
    assert list(refusal.value.parameters) == ["gripper"]
    assert not (tmp_path / "out").exists()
    assert Kinematics(Robot(load_arm(path), Gripper.load()).spec().compile()).joint_count == 6


def test_an_mjcf_scene_gives_only_its_arm_with_the_gripper_at_its_site(tmp_path):
    bodies = "".join(
        f'<body pos="{xyz}" euler="{rpy}"><joint axis="0 0 1"/><geom size="0.03"/>'
        for xyz, rpy in UR5E_JOINTS
    )
    (tmp_path / "scene.xml").write_text(
        '<mujoco model="lab"><compiler angle="radian"/>'
        '<default><joint damping="200"/><general ctrlrange="-1 1" biastype="affine"/></default>'
        '<asset><mesh file="absent.obj"/></asset><worldbody><geom type="plane" size="1 1 1"/>'
        '<body><freejoint/><geom size="0.1"/></body>'
        f'{bodies}<geom type="mesh" mesh="absent" contype="0" conaffinity="0"/>'
        f'<site name="attachment_site" pos="0 0 0.01"/>{"</body>" * 6}</worldbody></mujoco>'
    )
    arm = load_arm(tmp_path / "scene.xml")
    assert (arm.flange, arm.T_link_flange[2, 3]) == ("attachment_site", pytest.approx(0.01))
    assert_picks(Robot(arm, Gripper.load()))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<robot", "Cannot read"),
        ('<robot xmlns:x="urn:xacro"><x:include/></robot>', "Expand them first"),
        ('<robot name="a"><link name="b"/></robot>', "six or more"),
    ],
)
def test_a_file_that_is_no_arm_is_refused(tmp_path, text, cause):
    (tmp_path / "arm.urdf").write_text(text)
    with pytest.raises(PlantPoseError, match=cause):
        load_arm(tmp_path / "arm.urdf")
