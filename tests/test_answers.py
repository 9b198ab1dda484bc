"""What `predict` tells of each fruit: its measures, its row, its place and its picture."""

import csv
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from conftest import read_estimates, wall_depth
from PIL import Image
from scipy.spatial.transform import Rotation

from plantpose_addon.cli import main
from plantpose_addon.core.display import fruit_overlay
from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.estimation.estimate import Estimate
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.transforms import from_Rt, rotation_about, transform
from plantpose_addon.core.shape.canonical_frame import category_from_mesh
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.files import json_bytes
from plantpose_addon.formats.ground_truth.poses import read_camera_poses
from plantpose_addon.formats.results.predictions import read_predictions
from plantpose_addon.pipeline.predict import predict, scene
from plantpose_addon.pipeline.predict.camera_poses import CameraPoses
from plantpose_addon.pipeline.predict.overlay import overlay_size
from plantpose_addon.pipeline.predictor import Predictor

CAMERA = Camera.centred(200.0, 160, 120)
POSE = from_Rt(rotation_about([0.3, 0.2, 0.4]), [0.03, -0.02, 0.5])
T_WORLD_CAMERA = from_Rt(rotation_about([2.0, 0.3, -0.2]), [1.0, -2.0, 0.7])
OPTIONS = {"camera": CAMERA, "model": "banana", "boxes": []}
COMMAND = ["predict", "a.png", "--model", "banana", "--box", "9", "9", "90", "90", "--out", "out"]


def plain(category, T=POSE, **fields):
    return Estimate(category, T, np.zeros((category.space.lattice.count, 3)), **fields)


@pytest.fixture
def calls(monkeypatch, tmp_path, banana):
    """The photos that were predicted on, in a folder with two. Each gets the same fruit."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    for index, name in enumerate(("a.png", "=b.png")):
        Image.new("RGB", CAMERA.size, (index, 90, 90)).save(name)
    names = []

    def quick(self, photo, **options):
        names.append(photo.name)
        return [plain(banana, size_from="depth", size_sigmas=np.array([0.01, 0.02, 0.05]))]

    monkeypatch.setattr(Predictor, "__call__", quick)
    return names


def rows_in(path="out/fruit.csv"):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def numbers(row, *columns):
    return np.array([float(row[column]) for column in columns])


def scene_vertices():
    """Each fruit's vertices in glTF's axes, by its name."""
    loaded = trimesh.load("out/scene.glb", process=False)
    nodes = {name: loaded.graph[name] for name in loaded.graph.nodes_geometry}
    return {name: transform(T, loaded.geometry[key].vertices) for name, (T, key) in nodes.items()}


@pytest.mark.parametrize(
    ("kind", "length_mm", "diameter_mm", "stem_mm"),
    [("apple", 69, 75.6, 62), ("pear", 93, 66, 93), ("tomato", 51.5, 66, 52)],
)
def test_a_round_fruit_is_measured_without_its_stalk(kind, length_mm, diameter_mm, stem_mm):
    fruit = plain(load_category(kind), np.eye(4))
    assert fruit.measures.length * 1000 == pytest.approx(length_mm, abs=1)
    assert fruit.measures.diameter * 1000 == pytest.approx(diameter_mm, abs=1)
    bottom = fruit.shape().bounds[0] * (0, 0, 1)
    assert (fruit.stem_point - bottom) * 1000 == pytest.approx([0, 0, stem_mm], abs=2)
    assert fruit.stem_direction == pytest.approx([0, 0, 1])


def test_a_banana_has_its_thickness_and_the_direction_of_its_curved_stalk(banana):
    fruit = plain(banana, scale=np.full(3, 0.5))
    assert fruit.measures.length == pytest.approx(banana.length / 2)
    assert fruit.measures.diameter == pytest.approx(0.0183, abs=0.0005)
    assert np.linalg.norm(fruit.stem_point - fruit.mesh().vertices[-1]) < 0.002
    heading = np.radians(62)
    assert fruit.stem_direction @ POSE[:3, :3] @ [np.cos(heading), np.sin(heading), 0] > 0.98


@pytest.mark.parametrize("radii", [(0.03, 0.03, 0.04), (0.1, 0.02, 0.02)])
def test_a_users_own_mesh_has_its_true_measures(radii):
    ball = trimesh.creation.icosphere(3)
    mesh = replace(load_category("lime").mesh, vertices=ball.vertices * radii, faces=ball.faces)
    measures = plain(category_from_mesh(mesh, "mine", scale=1.0, skins=())).measures
    assert measures.length == pytest.approx(2 * max(radii), rel=0.015)
    assert measures.diameter == pytest.approx(2 * min(radii), rel=0.015)
    assert measures.volume == pytest.approx(4 / 3 * np.pi * np.prod(radii), rel=0.015)
    assert measures.mass == pytest.approx(950 * measures.volume)


def test_a_row_has_the_fruits_measures_and_its_place_in_both_frames(calls, banana):
    predict(["a.png", "=b.png"], "out", **OPTIONS, camera_pose=T_WORLD_CAMERA)
    row, other = rows_in()
    fruit = plain(banana)
    assert (row["photo"], row["id"], row["kind"]) == ("a.png", "0", "banana")
    assert other["photo"] == "'=b.png"
    assert row["size_from"] == "depth"
    length, sigma = numbers(row, "length_mm", "length_sigma_mm")
    assert (length, sigma) == pytest.approx((1000 * banana.length, 10 * banana.length), abs=0.01)
    volume, mass, density = numbers(row, "volume_cm3", "mass_g", "density_g_cm3")
    assert volume == pytest.approx(1e6 * banana.mesh.volume(), abs=0.01)
    assert mass == pytest.approx(volume * density, abs=0.01)
    for prefix, T in (("", np.eye(4)), ("world_", T_WORLD_CAMERA)):
        position, stem = (
            numbers(row, *(f"{prefix}{s}{a}_m" for a in "xyz")) for s in ("", "stem_")
        )
        R = Rotation.from_quat(numbers(row, *(f"{prefix}q{a}" for a in "xyzw"))).as_matrix()
        direction = numbers(row, *(f"{prefix}stem_d{axis}" for axis in "xyz"))
        assert np.allclose(from_Rt(R, position), T @ POSE, atol=1e-5)
        assert np.allclose(stem, transform(T, fruit.stem_point), atol=1e-5)
        assert np.allclose(direction, T[:3, :3] @ fruit.stem_direction, atol=1e-5)

    stored = read_predictions(Path("out"))
    ((restored,), _) = read_estimates(Path("out"), stored, stored.images)
    assert np.allclose(restored.T_world_fruit, T_WORLD_CAMERA @ POSE)
    x, y, z = fruit.shape().moved(T_WORLD_CAMERA @ POSE).vertices.T
    assert np.allclose(scene_vertices()["0 banana (a)"], np.column_stack([x, z, -y]), atol=1e-5)


def test_a_stem_that_is_a_guess_is_marked_and_not_drawn(calls, banana, monkeypatch):
    black = np.zeros((CAMERA.height, CAMERA.width, 3), np.uint8)
    for confidence, is_uncertain in ((0.9, False), (0.2, True)):
        fruit = [plain(banana, confidence=confidence)]
        monkeypatch.setattr(Predictor, "__call__", lambda *_, fruit=fruit, **options: fruit)
        predict("a.png", f"{confidence}", **OPTIONS)
        assert rows_in(f"{confidence}/fruit.csv")[0]["axis_is_uncertain"] == str(is_uncertain)
        x, y = CAMERA.project(fruit[0].stem_point).round().astype(int)
        around = fruit_overlay.draw_answers(black, CAMERA, fruit)[y - 2 : y + 3, x - 2 : x + 3]
        assert (around.min(axis=2) == 255).any() != is_uncertain


def test_a_category_is_fitted_to_the_depth_with_no_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    true = plain(
        load_category("pear"), POSE @ from_Rt(rotation_about([1.3, 0, 0])), scale=np.full(3, 0.9)
    )
    depth = wall_depth(true.mesh(), CAMERA)
    Image.new("RGB", CAMERA.size).save("a.png")
    Image.fromarray(depth < depth.max()).save("mask.png")
    np.save("a_depth.npy", depth)
    Path("camera.json").write_bytes(json_bytes(CAMERA))
    command = ["predict", "a.png", "--category", "pear", "--out", "out"]
    for options, missing in ((["--depth"], "--boxes"), (["--boxes", "mask.png"], "--depth")):
        assert main([*command, *options]) == 1
        assert missing in capsys.readouterr().err
    assert not Path("out").exists()
    assert main([*command, "--depth", "--boxes", "mask.png"]) == 0
    (row,) = rows_in()
    assert (row["kind"], row["size_from"]) == ("pear", "depth")
    assert numbers(row, "x_m", "y_m", "z_m") == pytest.approx(true.position, abs=0.005)
    assert float(row["diameter_mm"]) == pytest.approx(1000 * true.measures.diameter, rel=0.05)


def test_grasps_come_in_the_worlds_frame_too(calls):
    predict("a.png", "out", **OPTIONS, camera_pose=T_WORLD_CAMERA, grasps=True)
    document = json.loads(Path("out/grasps/a.json").read_text())
    seen, placed = (document[key][0][0]["grasp_pose"] for key in ("fruit", "fruit_in_world"))
    assert placed["header"] == {"frame_id": "world"}
    points = [np.array([*each["pose"]["position"].values()]) for each in (seen, placed)]
    assert np.allclose(transform(T_WORLD_CAMERA, points[0]), points[1])


def test_a_turned_photo_has_the_camera_files_pose_and_a_mirrored_one_has_none(calls):
    for name, orientation in (("turned.jpg", 6), ("mirrored.jpg", 2)):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.new("RGB", CAMERA.size).save(name, exif=exif)
    outcome = predict(["turned.jpg", "mirrored.jpg"], "out", **OPTIONS, camera_pose=np.eye(4))
    turned, mirrored = rows_in()
    x, y, z = POSE[:3, 3]
    assert numbers(turned, "world_x_m", "world_y_m", "world_z_m") == pytest.approx([y, -x, z])
    assert mirrored["world_x_m"] == ""
    assert "mirrors" in str(outcome.unused[0])


def test_a_pose_is_read_from_any_usual_file_and_never_in_millimetres(tmp_path):
    np.savetxt(tmp_path / "a.txt", T_WORLD_CAMERA)
    np.save(tmp_path / "b.npy", T_WORLD_CAMERA)
    (tmp_path / "c.json").write_bytes(json_bytes(T_WORLD_CAMERA))
    (tmp_path / "d.json").write_bytes(json_bytes({"T_world_camera": T_WORLD_CAMERA}))
    for path in tmp_path.iterdir():
        assert np.allclose(read_camera_poses(path), T_WORLD_CAMERA)
    np.savetxt(tmp_path / "a.txt", from_Rt(t=(300, 0, 600)))
    with pytest.raises(PlantPoseError, match="millimetres"):
        read_camera_poses(tmp_path / "a.txt")


def test_each_photo_and_frame_gets_its_own_pose_or_is_named():
    photo, video = Path("/in/a.png"), Path("/in/clip.mp4")
    poses = CameraPoses({"a.png": POSE, "clip-000002": T_WORLD_CAMERA, "b": POSE}, [photo, video])
    assert np.array_equal(poses.of(photo), POSE)
    assert np.array_equal(poses.of(video, 2), T_WORLD_CAMERA)
    assert poses.unused_keys == ["b"]
    with pytest.raises(PlantPoseError, match="no pose for frame 3"):
        poses.of(video, 3)


def test_another_density_needs_no_new_prediction_but_another_pose_does(calls, capsys):
    assert main(COMMAND) == 0
    assert main([*COMMAND, "--density", "banana=1.1"]) == 0
    (row,) = rows_in()
    assert len(calls) == 1
    expected = 1.1 * numbers(row, "volume_cm3", "volume_sigma_cm3")
    assert numbers(row, "mass_g", "mass_sigma_g") == pytest.approx(expected, abs=0.01)
    for text, message in (("950", "give 0.95"), ("kiwi=1", "kiwi"), ("0,9", "as in 0.85")):
        assert main([*COMMAND, "--density", text]) == 1
        assert message in capsys.readouterr().err
    np.savetxt("pose.txt", T_WORLD_CAMERA)
    assert main([*COMMAND, "--camera-pose", "pose.txt"]) == 0
    assert len(calls) == 2


def test_a_table_that_the_user_changed_is_kept(calls):
    predict("a.png", "out", **OPTIONS)
    Path("out/fruit.csv").write_text("my notes")
    for _ in range(2):
        outcome = predict("=b.png", "out", **OPTIONS)
    assert Path("out/fruit.csv").read_text() == "my notes"
    assert outcome.summaries == ["fruit-2.csv", "scene.glb"]
    assert len(rows_in("out/fruit-2.csv")) == 2
    assert "fruit-2.csv" in str(outcome.unused[0])


def test_fruit_of_the_first_release_get_their_rows(calls):
    predict("a.png", "out", **OPTIONS)
    before = rows_in()
    document = json.loads(Path("out/predictions.json").read_text())
    for key in ("measures", "stem_point", "stem_direction"):
        del document["images"][0]["fruit"][0][key]
    Path("out/predictions.json").write_text(json.dumps(document))
    predict("=b.png", "out", **OPTIONS)
    assert rows_in()[0]["length_mm"] == before[0]["length_mm"]


def test_photos_stand_side_by_side_in_the_scene_up_to_a_limit(calls, banana, monkeypatch):
    predict(["a.png", "=b.png"], "out", **OPTIONS)
    vertices = scene_vertices()
    assert np.allclose(
        vertices["0 banana (a)"], plain(banana).mesh().vertices * (1, -1, -1), atol=1e-5
    )
    assert vertices["0 banana (=b)"][:, 0].min() > vertices["0 banana (a)"][:, 0].max()
    monkeypatch.setattr(scene, "MAX_FRUIT", 1)
    outcome = predict("=b.png", "out", **OPTIONS)
    assert list(scene_vertices()) == ["0 banana (=b)"]
    assert "scene.glb" in str(outcome.unused[0])


@pytest.mark.parametrize("side", [1, 10])
def test_each_fruit_has_a_tag_of_its_own_that_covers_no_other(side, monkeypatch):
    apple = load_category("apple")
    rng = np.random.default_rng(0)
    places = [
        (x - (side - 1) / 2, y - (side - 1) / 2, 1.3 * side + 3) for x, y in np.ndindex(side, side)
    ]
    fruit = [
        plain(apple, from_Rt(Rotation.random(random_state=rng).as_matrix(), 0.07 * np.array(place)))
        for place in places
    ]
    camera = CAMERA.resized(*overlay_size(CAMERA, fruit, max_side=4096))
    tags = {}
    draw_tag = fruit_overlay._Painter._draw_tag

    def record(self, text, centre, colour):
        tags[text] = (np.array(centre), self._tag_size(text))
        draw_tag(self, text, centre, colour)

    monkeypatch.setattr(fruit_overlay._Painter, "_draw_tag", record)
    fruit_overlay.draw_answers(np.zeros((camera.height, camera.width, 3), np.uint8), camera, fruit)
    if side == 1:
        assert list(tags) == ["0 apple"]
        return
    assert tags.pop("apple: 100")
    centres, sizes = map(np.array, zip(*tags.values(), strict=True))
    pixels = camera.project(np.array([each.position for each in fruit]))
    nearest = np.linalg.norm(centres[:, None] - pixels, axis=2).argmin(axis=1)
    assert (
        [int(text.split()[0].rstrip("*")) for text in tags] == nearest.tolist() == list(range(100))
    )
    overlaps = (np.abs(centres[:, None] - centres) < (sizes[:, None] + sizes) / 2).all(axis=2)
    assert overlaps.sum() == 100
