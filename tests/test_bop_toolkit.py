"""What the BOP toolkit and DOPE need of the files that we write for them."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from conftest import SMALL, contents, drawn_banana
from scipy.spatial.transform import Rotation

from plantpose import Result, evaluate, export, predict
from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.raster import depth_image
from plantpose_addon.core.geometry.transforms import from_Rt, invert, rotation_about
from plantpose_addon.core.synthesis.labels import label_scans
from plantpose_addon.core.texture.vertex_colours import PhotoColours
from plantpose_addon.formats import bop
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.dataset import Dataset
from plantpose_addon.formats.dataset.exports import write_dope
from plantpose_addon.formats.dataset.store import stage_scene
from plantpose_addon.formats.ground_truth.annotations import Annotations
from plantpose_addon.formats.imaging.cameras import load_lens
from plantpose_addon.formats.imaging.frame_files import frames_of
from plantpose_addon.formats.imaging.images import png_bytes, read_photo
from plantpose_addon.formats.meshes import is_coloured, ply_bytes, read_mesh

BLUE = (10, 20, 200)


def colours_of(path):
    return np.array(trimesh.load(path, process=False).visual.vertex_colors[:, :3])


def read_json(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize("origin", [0, 5e6])
def test_a_ply_keeps_its_colours_and_its_geometry(banana, rng, tmp_path, origin):
    mesh = banana.mesh.moved(from_Rt(t=(origin, 0, 0)))
    colours = rng.integers(0, 256, mesh.vertices.shape, np.uint8)
    plain, coloured = tmp_path / "plain.ply", tmp_path / "coloured.ply"
    plain.write_bytes(ply_bytes(mesh))
    coloured.write_bytes(ply_bytes(mesh, colours=colours))
    assert np.array_equal(colours_of(coloured), colours)
    assert np.array_equal(read_mesh(coloured).vertices, read_mesh(plain).vertices)
    assert np.array_equal(read_mesh(coloured).faces, mesh.faces)
    assert is_coloured(coloured)
    assert not is_coloured(plain)


def test_each_side_gets_the_colour_of_the_photo_that_shows_it():
    apple = load_category("apple").mesh
    colouring = PhotoColours(apple)
    assert (colouring.colours() == 128).all()
    for angle, colour in [(np.pi / 2, BLUE), (-np.pi / 2, (200, 0, 0))]:
        T = from_Rt(rotation_about(np.array([0, angle, 0])), (0, 0, 0.3))
        mask = np.isfinite(depth_image(apple.moved(T), SMALL))
        colouring.add(np.where(mask[..., None], colour, 255), SMALL, T, mask)
    x = apple.vertices[:, 0]
    assert (colouring.colours()[x > 0.02] == BLUE).all()
    assert (colouring.colours()[x < -0.02] == (200, 0, 0)).all()


def test_a_bop_export_is_a_whole_test_set(dataset, tmp_path):
    before = contents(dataset)
    export(dataset, "bop", tmp_path)
    assert contents(dataset) == before
    exported = contents(tmp_path)
    for name, content in before.items():
        if "/scene_gt" in name or "/scene_camera" in name or "/mask" in name or "/depth" in name:
            assert exported[name.replace("train_pbr", "test")] == content
        if name.startswith("models/obj"):
            assert exported[name] == exported[name.replace("models", "models_eval")] == content
            assert colours_of(tmp_path / name).std(axis=0).min() > 1

    targets = []
    for sample in Dataset(dataset):
        photo = read_photo(tmp_path / f"test/{sample.scene:06d}/rgb/{sample.image:06d}.png")
        assert np.array_equal(photo, sample.photo())
        targets += [
            {"scene_id": sample.scene, "im_id": sample.image, "obj_id": i.obj_id, "inst_count": 1}
            for i in sample.instances
            if i.info.visib_fract >= 0.1
        ]
    assert read_json(tmp_path / "test_targets_bop19.json") == targets
    infos = read_json(tmp_path / "models_eval/models_info.json")
    assert infos.keys() == read_json(dataset / "models/models_info.json").keys()


@pytest.mark.parametrize("origin", ["0.3.0", "retextured"])
def test_models_without_the_photos_colours_take_them_on_export(dataset, tmp_path, origin):
    source = shutil.copytree(dataset, tmp_path / "source")
    if origin == "retextured":
        manifest = read_json(source / "plantpose.json") | {"photos": "png"}
        (source / "plantpose.json").write_text(json.dumps(manifest))
    else:
        for model in source.glob("models/*.ply"):
            model.write_bytes(ply_bytes(read_mesh(model)))
    for sample in Dataset(source):
        sample.photo_path.write_bytes(png_bytes(np.full((96, 128, 3), BLUE, np.uint8)))

    export(source, "bop", tmp_path / "out")
    for target in read_json(tmp_path / "out/test_targets_bop19.json"):
        name = bop.model_name(target["obj_id"])
        assert (colours_of(tmp_path / "out" / name) == BLUE).all()
        assert np.array_equal(
            read_mesh(tmp_path / "out" / name).vertices, read_mesh(source / name).vertices
        )


def test_a_failed_bop_export_names_the_file_and_leaves_nothing(dataset, tmp_path):
    source = shutil.copytree(dataset, tmp_path / "source")
    (source / "train_pbr/000002/depth/000001.png").unlink()
    with pytest.raises(PlantPoseError, match=r"000001\.png"):
        export(source, "bop", tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_targets_count_the_instances_that_are_a_tenth_visible():
    targets = bop.targets(2, 8, [(5, 0.1), (5, 0.09), (5, 1.0), (6, 0.0)])
    assert targets == [{"scene_id": 2, "im_id": 8, "obj_id": 5, "inst_count": 2}]


def test_exported_annotations_have_what_the_toolkit_reads(banana, tmp_path):
    camera = Camera.centred(300.0, 256, 192)
    T = from_Rt(t=(0, 0, 0.5))
    (tmp_path / "frame.png").write_bytes(png_bytes(drawn_banana(banana, T, camera)))
    folder = tmp_path / "truth"
    annotations = Annotations.create(folder, frames_of([tmp_path / "frame.png"], load_lens(camera)))
    fit = {"category": banana, "scale": np.ones(3), "offsets": np.zeros((0, 3))}
    for name in ("seen", "hidden"):
        annotations.add_model(name, banana.mesh, **fit)
    vertices = annotations.model(1).vertices
    annotations.update(0, {1: T, 2: from_Rt(t=(0, 0, 0.55))}, done=True)
    annotations.export()

    infos = read_json(folder / "test/000001/scene_gt_info.json")["0"]
    assert infos[1]["visib_fract"] < 0.1
    assert [target["obj_id"] for target in read_json(folder / "test_targets_bop19.json")] == [1]
    red, green, blue = np.median(colours_of(folder / "models/obj_000001.ply"), axis=0)
    assert min(red, green) > 1.5 * blue
    assert np.array_equal(annotations.model(1).vertices, vertices)
    eval_model = folder / "models_eval/obj_000001.ply"
    assert np.array_equal(read_mesh(eval_model).scaled(1e-3).vertices, vertices)

    resampled = ply_bytes(read_mesh(eval_model).decimated(20))
    eval_model.write_bytes(resampled)
    annotations.add_model("later", banana.mesh, **fit)
    annotations.export()
    assert eval_model.read_bytes() == resampled
    assert set(read_json(folder / "models_eval/models_info.json")) == {"1", "2", "3"}
    assert (folder / "models_eval/obj_000003.ply").exists()


def test_dopes_label_of_an_axial_fruit_does_not_depend_on_its_spin(dataset, tmp_path):
    apple = load_category("apple")
    sample = next(s for s in Dataset(dataset) if s.instances and s.instances[0].info.px_count_visib)
    T = from_Rt(rotation_about(np.array([0.9, 0.3, 0])), (0.02, 0.01, 0.4))
    offsets = np.zeros((apple.space.lattice.count, 3))
    spun = [T @ from_Rt(rotation_about(apple.axis * spin)) for spin in (0, 2)]
    instances = [
        replace(sample.instances[0], category=apple, offsets=offsets, T_camera_fruit=pose)
        for pose in spun
    ]
    write_dope([replace(sample, instances=instances)], ["apple"], tmp_path)

    first, second = read_json(next(tmp_path.glob("*.json")))["objects"]
    assert np.allclose(first["projected_cuboid"], second["projected_cuboid"])
    R = Rotation.from_quat(second["quaternion_xyzw"]).as_matrix()
    assert np.allclose(R @ apple.axis, T[:3, :3] @ apple.axis)
    camera_position = -R.T @ T[:3, 3]
    assert camera_position[0] > 0
    assert camera_position[1] == pytest.approx(0, abs=1e-9)


def rows_of(path):
    """Each row's scene, image and obj_id, with its pose in metres."""
    rows = {}
    for row in csv.DictReader(path.read_text().splitlines()):
        R, t_mm = (np.array(row[key].split(), float) for key in ("R", "t"))
        ids = tuple(int(row[key]) for key in ("scene_id", "im_id", "obj_id"))
        rows[ids] = from_Rt(R.reshape(3, 3), t_mm / 1000)
    return rows


def test_results_get_the_datasets_ids_and_score_the_same_on_its_export(dataset, tmp_path):
    shift = from_Rt(t=(0.01, 0, 0.02))
    results, expected = {}, {}
    for sample in Dataset(dataset):
        for fruit in sample.instances:
            T = shift @ fruit.T_camera_fruit
            results.setdefault((sample.scene, sample.image), []).append(Result("banana", T))
            expected[sample.scene, sample.image, fruit.obj_id] = T
    out = tmp_path / "scores"
    first = evaluate({"my_net v1.2": results, "MY net-v1_2": results}, dataset, out)

    names = ["my-net-v1-2_dataset-test.csv", "MY-net-v1-2-2_dataset-test.csv"]
    assert list(read_json(out / "bop/files.json")["files"].values()) == names
    rows = rows_of(out / "bop" / names[0])
    assert rows.keys() == expected.keys()
    assert all(np.allclose(rows[ids], T, atol=1e-8) for ids, T in expected.items())

    export(dataset, "bop", tmp_path / "my_set")
    own_copy = shutil.copy(out / "bop" / names[0], out / "bop/copy_myset-test.csv")
    second = evaluate({"again": own_copy}, tmp_path / "my_set/test", out)
    recall = first["methods"]["my_net v1.2"]["bop_ar"]["value"]
    assert 0.2 < recall < 0.95
    assert second["methods"]["again"]["bop_ar"]["value"] == pytest.approx(recall)
    kept = {path.name for path in (out / "bop").iterdir()}
    assert kept == {"files.json", "copy_myset-test.csv", "again_myset-test.csv"}


def test_results_on_a_scan_are_poses_of_that_scan(banana, tmp_path):
    camera = Camera.centred(300.0, 256, 192)
    T_camera_fruit = from_Rt(rotation_about(np.array([0.4, 0.2, 0.5])), (0, 0, 0.5))
    T_model_fruit = from_Rt(rotation_about(np.array([0, 2.0, 1.0])), (0.03, -0.02, 0))
    T_camera_model = T_camera_fruit @ invert(T_model_fruit)
    scene = bop.SceneFiles("val_kinect/000003", lossless=True)
    model = banana.mesh.moved(T_model_fruit)
    labels = label_scans({7: model}, {7: T_camera_model}, camera, None)
    scene.add_image(5, camera, drawn_banana(banana, T_camera_fruit, camera), None, labels)
    truth = tmp_path / "lab"
    stage_scene(truth, scene.finish() | {bop.model_name(7): ply_bytes(model.scaled(1000))})

    predict(truth / "val_kinect", tmp_path / "ours")
    evaluate(tmp_path / "ours", truth / "val_kinect", tmp_path / "scores", objects={7: "banana"})
    T = rows_of(tmp_path / "scores/bop/ours_lab-val-kinect.csv")[3, 5, 7]
    predicted = read_json(tmp_path / "ours/predictions.json")["images"][0]["fruit"][0]
    assert np.allclose(T @ T_model_fruit, predicted["T_camera_fruit"], atol=0.01)
