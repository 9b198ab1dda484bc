"""PEAR's layout, on a stand-in that is made from our own renders."""

import csv
import shutil

import numpy as np
import pytest

from plantpose import Dataset, PlantPoseError, Result, evaluate, predict
from plantpose_addon.core.geometry.transforms import from_Rt, invert, rotation_about
from plantpose_addon.formats import pear
from plantpose_addon.formats.files import json_bytes, write_file
from plantpose_addon.formats.ground_truth.truth import open_ground_truth
from plantpose_addon.formats.imaging.depth import read_depth
from plantpose_addon.formats.imaging.images import png_bytes, read_photo
from plantpose_addon.formats.meshes import ply_bytes

SCENES = {0: "scene_001_0", 1: "scene_012_2"}
# A scan has a frame of its own.
T_SCAN_FRUIT = from_Rt(rotation_about([0.4, 1.1, -0.3]), (0.01, 0.02, -0.01))


def write_matrix(path, matrix):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, matrix)


def write_scene(folder, samples):
    """The first fruit of a rendered scene, with gaps in the frames' ids. Returns their rows."""
    fruit = samples[0].instances[0]
    scan = fruit.category.instance(fruit.offsets).moved(T_SCAN_FRUIT)
    write_file(folder / "mesh/scan.ply", ply_bytes(scan.scaled(1000)))
    write_matrix(folder / "cam_K.txt", samples[0].camera.K)
    files = {"intrinsics": "cam_K.txt", "mesh": "mesh/scan.ply"}
    manifest = {"category": "Banana", "instance": folder.name, "files": files}
    write_file(folder / "scene_manifest.json", json_bytes(manifest))

    rows = []
    for sample in samples:
        name = f"{5 * sample.image + 3:06d}"
        paths = {kind: f"{folder.name}/{kind}/{name}.png" for kind in ("rgb", "depth")}
        paths["pose_m2c"] = f"{folder.name}/poses/{name}.txt"
        pixels = png_bytes(read_photo(sample.photo_path))
        depth_mm = np.rint(1000 * read_depth(sample.depth_path, sample.depth_scale))
        write_file(folder.parent / paths["rgb"], pixels)
        write_file(folder / f"masks/{name}.png", pixels)
        write_file(folder.parent / paths["depth"], png_bytes(depth_mm.astype(np.uint16)))
        (seen,) = [item for item in sample.instances if item.obj_id == fruit.obj_id]
        write_matrix(folder.parent / paths["pose_m2c"], seen.T_camera_fruit @ invert(T_SCAN_FRUIT))
        rows.append({"scene": folder.name, "frame_id": name, "occluded": "False"} | paths)
    return rows


@pytest.fixture(scope="module")
def stand_in(dataset, tmp_path_factory):
    root = tmp_path_factory.mktemp("PEAR")
    rows = []
    for scene, name in SCENES.items():
        rows += write_scene(root / "scenes" / name, list(Dataset(dataset).samples(scene)))
    listed = [
        {"scene": name, "manifest": f"scenes/{name}/scene_manifest.json"}
        for name in SCENES.values()
    ]
    write_file(root / "dataset_manifest.json", json_bytes({"scenes": listed}))
    with (root / "frames.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return root


def test_the_dataset_a_scene_and_a_partial_download_open(stand_in, tmp_path):
    ids = [(10, 3), (10, 8), (122, 3), (122, 8)]
    partial = shutil.copytree(stand_in, tmp_path / "partial")
    shutil.rmtree(partial / "scenes/scene_012_2")
    expected = {
        stand_in: ids,
        stand_in / "scenes": ids,
        stand_in / "scenes/scene_012_2": ids[2:],
        partial: ids[:2],
    }
    for folder, frame_ids in expected.items():
        assert [frame.ids for frame in open_ground_truth(folder).frames] == frame_ids
    assert not pear.is_pear(stand_in / "scenes/scene_012_2/rgb")


def test_a_kinds_name_means_the_scan_in_that_frame(stand_in, tmp_path):
    results = {
        frame.ids: [Result("banana", frame.objects[0].T_camera_model)]
        for frame in open_ground_truth(stand_in).frames
    }
    figures = evaluate({"true": results}, stand_in, tmp_path)["methods"]["true"]
    assert (figures["matched"], figures["missed"], figures["false"]) == (4, 0, 0)
    assert figures["chamfer_mm"]["mean"] < 1e-3
    assert figures["bop_ar"]["value"] == 1


def test_the_depth_meets_the_posed_scan(stand_in):
    frame = open_ground_truth(stand_in).frames[0]
    (fruit,) = frame.objects
    photo = frame.files.open()
    vertices = fruit.model.mesh().moved(fruit.T_camera_model).vertices
    x, y = np.rint(photo.camera.project(vertices)).astype(int).T
    measured = photo.depth[y.clip(0, photo.camera.height - 1), x.clip(0, photo.camera.width - 1)]
    assert np.quantile(np.abs(measured - vertices[:, 2]), 0.2) < 0.002


def test_the_dataset_is_predicted_and_a_scene_is_scored(stand_in, tmp_path):
    """A scene may hold a second banana, which PEAR does not annotate, so the box says which."""
    boxes = {}
    for frame in open_ground_truth(stand_in).frames:
        (fruit,) = frame.objects
        vertices = fruit.model.mesh().moved(fruit.T_camera_model).vertices
        key = frame.files.photo.relative_to(stand_in).as_posix()
        box = frame.files.lens.camera.box(vertices).tolist()
        boxes[key] = [box] if SCENES[0] in key else []
    outcome = predict(stand_in, tmp_path / "ours", boxes=boxes)
    assert [image.camera_origin for image in outcome.images] == ["given"] * 4
    scene = stand_in / "scenes/scene_001_0"
    figures = evaluate(tmp_path / "ours", scene, tmp_path / "out")["methods"]["ours"]
    assert figures["matched"] == 2
    assert figures["across_mm"]["mean"] < 15


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("frames.csv", "scene,frame_id\nscene_001_0,3\n", "frames.csv.*`rgb`"),
        ("scenes/scene_001_0/cam_K.txt", "1 2 3", "cam_K.txt.*3 numbers, and not 9"),
        ("scenes/scene_001_0/poses/000003.txt", "none", "000003.txt"),
    ],
)
def test_a_damaged_file_is_named(stand_in, file, text, message, tmp_path):
    damaged = shutil.copytree(stand_in, tmp_path / "PEAR")
    (damaged / file).write_text(text)
    with pytest.raises(PlantPoseError, match=message):
        open_ground_truth(damaged)
