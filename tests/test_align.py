"""Aligning scans, learning from them, and annotating photos."""

import json

import numpy as np
import pytest
from conftest import contents, drawn_banana, needs, shared, wall_depth
from PIL import Image

from plantpose_addon.cli import main
from plantpose_addon.core.alignment.aligner import Aligner
from plantpose_addon.core.alignment.depth_icp import snap
from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.mesh import Mesh, joined
from plantpose_addon.core.geometry.planes import without_table
from plantpose_addon.core.geometry.pnp import pose_from_pairs
from plantpose_addon.core.geometry.raster import depth_image
from plantpose_addon.core.geometry.transforms import (
    from_Rt,
    invert,
    random_rotation,
    rotation_about,
    rotation_angle,
    transform,
)
from plantpose_addon.core.shape.symmetry import rotation_error
from plantpose_addon.core.synthesis import props
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.files import json_bytes
from plantpose_addon.formats.ground_truth.alignments import load_alignment
from plantpose_addon.formats.ground_truth.annotations import Annotations
from plantpose_addon.formats.ground_truth.truth import open_ground_truth
from plantpose_addon.formats.imaging.frame_files import open_frames
from plantpose_addon.formats.meshes import ply_bytes, read_mesh
from plantpose_addon.pipeline.align import align, learn

CAMERA = Camera.centred(400.0, 320, 240)
POSE = from_Rt(rotation_about([0, 0, 0.4]) @ rotation_about([2.9, 0, 0]), [0.03, -0.02, 0.5])
NO_FACES = np.zeros((0, 3), int)


def degrees(a, b):
    return np.degrees(rotation_angle(invert(a) @ b))


def some_fruit(category, seed):
    rng = np.random.default_rng(seed)
    return category.instance(category.variation.sample(rng)), from_Rt(
        random_rotation(rng), rng.normal(size=3)
    )


def on_table(mesh):
    ticks = np.linspace(-0.25, 0.25, 40)
    x, y = np.meshgrid(ticks, ticks)
    cell = np.arange(1600).reshape(40, 40)[:-1, :-1].reshape(-1, 1)
    faces = np.vstack([cell + np.array([0, 1, 41]), cell + np.array([0, 41, 40])])
    z = np.random.default_rng(0).normal(mesh.bounds[0, 2], 0.0002, 1600)
    return joined(
        [Mesh(mesh.vertices, mesh.faces), Mesh(np.column_stack([x.ravel(), y.ravel(), z]), faces)]
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_lattice_fit_recovers_pose_and_shape_from_any_start(banana, seed):
    shape, T = some_fruit(banana, seed)
    found = align(shape.moved(T), banana)
    assert found.verdict == "good" and degrees(found.T, T) < 5 and found.scan_to_mesh < 0.0003
    assert np.linalg.norm(found.T[:3, 3] - T[:3, 3]) < 0.004
    assert not len(banana.space.folded(found.offsets))


@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_one_sided_point_cloud_with_outliers_finds_the_right_end(banana, seed):
    rng = np.random.default_rng(seed)
    shape, T = some_fruit(banana, seed)[0], POSE @ from_Rt(rotation_about([seed, 0, 0]))
    points = CAMERA.cloud(np.nan_to_num(depth_image(shape.moved(T), CAMERA), posinf=0))
    strays = rng.uniform(points.min(axis=0) - 0.1, points.max(axis=0) + 0.1, (len(points) // 5, 3))
    cloud = Mesh(np.vstack([points + rng.normal(0, 0.0003, points.shape), strays]), NO_FACES)
    assert degrees(align(cloud, banana).T, T) < 15


def test_symmetry_is_not_taken_for_ambiguity():
    pear = load_category("pear")
    shape, T = some_fruit(pear, 0)
    found = align(shape.moved(T), pear)
    assert found.verdict == "good" and np.degrees(rotation_error(pear, found.T, T)) < 6


def test_a_scale_for_each_axis_is_recovered_without_shear(banana):
    """Field report 20."""
    T, scale = from_Rt(rotation_about([0, 0, np.radians(20)])), np.array([1.2, 0.8, 1.0])
    found = align(banana.mesh.scaled(scale).moved(T), banana, mode="axes")
    assert np.allclose(found.scale, scale, rtol=0.01) and degrees(found.T, T) < 0.5
    assert not found.offsets.any()


def test_half_a_scan_at_twice_the_size_does_not_collapse(banana):
    """Field report 21."""
    half = banana.mesh.part(banana.mesh.vertices[:, 0] > 0)
    aligner = Aligner(half, banana, 1.0)
    aligner.start_at(np.eye(4), 2.0)
    for found in (aligner.finish("scale"), align(half.scaled(2), banana, mode="scale", units="m")):
        assert 0.5 <= found.scale.min() <= found.scale.max() <= 2 and found.verdict != "good"


def test_a_far_and_turned_start_is_recovered_rigidly(banana):
    """Field report 22."""
    T = from_Rt(rotation_about([0, np.radians(150), 0]), [1, 0, 0])
    found = align(banana.mesh.moved(T), banana, mode="rigid")
    assert degrees(found.T, T) < 0.5 and np.allclose(found.T[:3, 3], T[:3, 3], atol=3e-4)
    assert (found.scale == 1).all() and found.verdict == "good"


def test_boxes_nothing_and_other_fruit_get_a_fit_or_a_message(banana):
    """Field report 23."""
    from plantpose_addon.core.shape.canonical_frame import category_from_mesh

    box = props.slab((0.04, 0.06, 0.09))
    found = align(box.moved(POSE), category_from_mesh(box, "box", 1.0, ()), mode="rigid")
    assert found.scan_to_mesh < 0.0005 and found.verdict == "ambiguous"
    assert align(load_category("apple").mesh, banana, units="m").verdict == "poor"
    assert align(props.slab((0.15, 0.15, 0.15)), banana).verdict == "poor"
    for mesh, message in (
        (Mesh(np.zeros((0, 3)), NO_FACES), "only 0 points"),
        (box.scaled(np.array([1, 1, 0])), "flat"),
    ):
        with pytest.raises(PlantPoseError, match=message):
            align(mesh, banana)


@pytest.mark.parametrize("per_metre", [1, 100, 1000, 17.3])
def test_the_command_removes_the_table_and_answers_in_the_files_units(banana, per_metre, tmp_path):
    shape, T = some_fruit(banana, 4)
    (tmp_path / "scan.ply").write_bytes(ply_bytes(on_table(shape).moved(T).scaled(per_metre)))
    before = contents(tmp_path)
    assert (
        main(
            [
                "align",
                str(tmp_path / "scan.ply"),
                "--preset",
                "banana",
                "--out",
                str(tmp_path / "out"),
            ]
        )
        == 0
    )
    fitted = read_mesh(tmp_path / "out/fitted.ply")
    assert (
        np.linalg.norm(fitted.vertices / per_metre - shape.moved(T).vertices, axis=1).mean() < 0.004
    )
    saved = load_alignment(tmp_path / "out")[0]
    assert (
        saved.size_is_known == (per_metre != 17.3)
        and contents(tmp_path)["scan.ply"] == before["scan.ply"]
    )
    assert np.allclose(saved.fitted().vertices, fitted.vertices, rtol=1e-5, atol=1e-5 * per_metre)


def test_only_a_table_is_removed(banana):
    assert (
        without_table(banana.mesh) is None and without_table(props.slab((0.1, 0.2, 0.05))) is None
    )


def test_point_pairs_give_a_start_and_a_pose(banana):
    points = banana.mesh.vertices[[5, 400, 1000, 1700]]
    aligner = Aligner(banana.mesh.moved(POSE), banana)
    aligner.start_from_pairs(points[:3], transform(POSE, points[:3]))
    assert degrees(aligner.finish("rigid").T, POSE) < 1
    posed = transform(POSE, points)
    T, miss = pose_from_pairs(points, posed[:, :2] / posed[:, 2:])
    assert np.allclose(T, POSE, atol=1e-5) and miss < 1e-6
    with pytest.raises(PlantPoseError, match="three pairs"):
        aligner.start_from_pairs(points[:2], points[:2])


def test_learning_gives_the_mean_shape_and_each_lattices_coverage(banana, tmp_path):
    (tmp_path / "scans").mkdir()
    shapes = []
    for seed in range(2):
        shape, T = some_fruit(banana, seed)
        shapes.append(shape.vertices)
        align(shape.moved(T), banana, tmp_path / f"scans/{seed}")
    (tmp_path / "scans/cube.ply").write_bytes(ply_bytes(props.slab((0.15, 0.15, 0.15))))
    learnt = learn(tmp_path / "scans", banana, tmp_path / "mine")
    mine, mean = load_category(tmp_path / "mine"), np.mean(shapes, axis=0)
    assert len(mine.examples) == 2 and "cube.ply" in learnt.skipped[0]
    assert np.allclose(mine.mesh.extent, np.ptp(mean, axis=0), atol=0.003)
    assert learnt.coverage_mm[8, 3, 3] < 0.6 * learnt.coverage_mm[2, 2, 2]


def test_the_real_scan_snaps_onto_the_real_depth():
    frame = open_ground_truth(shared("frames/ycb-video")).frames[0]
    (placed,) = (placed for placed in frame.objects if placed.thing.number == 10)
    photo, T = frame.shot.open(), placed.T_camera_model
    start = T @ from_Rt(rotation_about([0.2, 0.2, 0.2]), [0.02, -0.02, 0.01])
    found, agreement = snap(placed.thing.mesh(), start, photo.camera, photo.depth)
    assert (
        degrees(found, T) < 3
        and np.linalg.norm(found[:3, 3] - T[:3, 3]) < 0.003
        and agreement > 0.8
    )
    with pytest.raises(PlantPoseError, match="no depth near"):
        snap(placed.thing.mesh(), from_Rt(t=(0, 0, 0.2)), photo.camera, photo.depth)


@pytest.fixture
def frames(banana, tmp_path):
    """Three RGB-D frames of a banana that moves 10 mm each time, and its scan."""
    for kind in ("color", "depth"):
        (tmp_path / "frames" / kind).mkdir(parents=True)
    for step, name in enumerate(("8", "9", "10")):
        T = from_Rt(t=(0.01 * step, 0, 0)) @ POSE
        Image.fromarray(drawn_banana(banana, T, CAMERA)).save(tmp_path / f"frames/color/{name}.png")
        depth_mm = np.rint(1000 * wall_depth(banana.mesh.moved(T), CAMERA)).astype(np.uint16)
        Image.fromarray(depth_mm).save(tmp_path / f"frames/depth/{name}.png")
    (tmp_path / "frames/camera.json").write_bytes(json_bytes(CAMERA))
    (tmp_path / "scan.ply").write_bytes(ply_bytes(banana.mesh.moved(POSE).scaled(1000)))
    return tmp_path / "frames"


def test_annotations_export_as_bop_and_outlive_their_source(banana, frames, tmp_path):
    notes = Annotations.create(tmp_path / "notes", open_frames(frames))
    assert [frame.name for frame in notes.frames] == ["8", "9", "10"]
    notes.add_scan("mine", banana.mesh, align(banana.mesh, banana, mode="rigid"))
    with pytest.raises(PlantPoseError, match="No frame is marked as done"):
        notes.export()
    notes.update(0, {1: POSE}, done=True)
    notes.update(1, {1: POSE})
    assert Annotations(tmp_path / "notes").export() == 1
    scene = tmp_path / "notes/test/000001"
    drawn, mask = (
        np.isfinite(depth_image(banana.mesh.moved(POSE), CAMERA)),
        Image.open(scene / "mask_visib/000000_000000.png"),
    )
    assert (drawn ^ (np.asarray(mask) > 0)).sum() < 0.02 * drawn.sum()
    assert list(json.loads((scene / "scene_gt.json").read_text())) == ["0"]
    assert main(["predict", str(frames), "--depth", "--out", str(tmp_path / "said")]) == 0
    assert (
        main(
            [
                "evaluate",
                str(tmp_path / "said"),
                "--truth",
                str(tmp_path / "notes"),
                "--out",
                str(tmp_path / "e"),
            ]
        )
        == 0
    )
    said = json.loads((tmp_path / "e/metrics.json").read_text())["methods"]["said"]
    assert (
        said["matched"] == 1
        and said["chamfer_mm"]["mean"] < 2
        and "2 of its images" in said["notes"][0]
    )
    photo = notes.shot(0).open()
    frames.rename(tmp_path / "gone")
    copy = Annotations(tmp_path / "notes").shot(0).open()
    assert np.array_equal(copy.pixels, photo.pixels) and np.allclose(
        copy.depth, photo.depth, atol=1e-4
    )
    notes.update(0, {1: POSE}, done=False)
    notes.update(1, {1: POSE}, done=True)
    with pytest.raises(PlantPoseError, match="its only copy"):
        notes.export()


@needs("bpy")
def test_the_panel_aligns_a_scaled_object_and_never_changes_it(addon, banana, tmp_path):
    """Field report 20, with the scale left unapplied."""
    from plantpose_addon.scene.objects import matrix, new_mesh, new_object, read_mesh

    ops, settings = addon.ops.plantpose, addon.context.scene.plantpose.align
    with pytest.raises(RuntimeError, match="Choose a scan"):
        ops.align()
    T, scale = from_Rt(rotation_about([0, 0, 0.35]), [1, 2, 3]), np.array([1.2, 0.8, 1.0])
    junk = props.slab((0.06, 0.06, 0.06)).moved(from_Rt(t=(0, 0.03, 0)))
    data = new_mesh("Scan", joined([banana.mesh, junk]))
    settings.scan = scan = new_object(
        "Scan", data, addon.context.collection, T @ np.diag([*scale, 1])
    )
    scan.vertex_groups.new(name="Junk").add(
        range(len(banana.mesh.vertices), len(data.vertices)), 1, "ADD"
    )
    before, settings.exclude = (read_mesh(data).vertices, scan.matrix_world.copy()), "Junk"
    for settings.mode in ("rigid", "axes"):
        ops.align()
        fitted = addon.data.objects["Scan Fitted"]
        assert degrees(np.array(fitted.matrix_world), T) < 5
    assert (
        np.allclose(read_mesh(fitted.data).extent, banana.mesh.extent * scale, rtol=0.01)
        and settings.good
    )
    ops.align(start="NEXT")
    assert degrees(np.array(fitted.matrix_world), T) > 35 and not settings.good
    fitted.matrix_world = matrix(from_Rt(t=(0.01, 0, 0)) @ T)
    ops.align(start="HERE")
    ops.save_alignment(directory=str(tmp_path))
    assert degrees(load_alignment(tmp_path / "Scan")[0].T, T) < 1
    assert np.array_equal(before[0], read_mesh(data).vertices) and scan.matrix_world == before[1]


@needs("bpy")
def test_the_panel_annotates_carries_poses_over_and_reopens(addon, frames, tmp_path):
    ops, settings = addon.ops.plantpose, addon.context.scene.plantpose.annotate
    settings.frames, settings.folder = str(frames), str(tmp_path / "notes")
    ops.open_frames()
    ops.annotate_scan(filepath=str(tmp_path / "scan.ply"))
    addon.context.scene.plantpose.photo_model = "banana"
    ops.place_by_prediction()
    addon.ops.wm.save_as_mainfile(filepath=str(tmp_path / "early.blend"))
    for _ in range(2):
        ops.snap_to_depth()
        ops.mark_done()
    saved = contents(tmp_path / "notes")
    notes = Annotations(tmp_path / "notes")
    assert [frame.done for frame in notes.frames] == [True, True, False]
    assert np.allclose(notes.poses(1)[1][:3, 3], POSE[:3, 3] + (0.01, 0, 0), atol=0.002)
    assert np.allclose(notes.poses(2)[1], notes.poses(1)[1], atol=1e-5)
    # An older .blend file must not write its poses over newer ones.
    addon.ops.wm.open_mainfile(filepath=str(tmp_path / "early.blend"))
    addon.context.view_layer.update()
    ops.step_frame(step=1)
    assert contents(tmp_path / "notes") == saved
