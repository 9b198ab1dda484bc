"""The true size: from depth, a length, a table or several views. And the baselines' geometry."""

import json

import numpy as np
import pytest
from conftest import drawn_banana, wall_depth
from PIL import Image
from scipy.optimize import minimize_scalar

from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.estimation import dope, metric_scale
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.raster import depth_image
from plantpose_addon.core.geometry.transforms import (
    from_Rt,
    invert,
    rotation_about,
    rotation_angle,
    transform,
)
from plantpose_addon.core.synthesis.sensor import measure_depth
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.imaging.cameras import load_lens
from plantpose_addon.formats.imaging.depth import read_depth
from plantpose_addon.formats.meshes import read_mesh
from plantpose_addon.pipeline.predict import predict
from plantpose_addon.pipeline.predictor import Predictor

CAMERA = Camera.centred(400.0, 320, 240)
POSE = from_Rt(rotation_about([0, 0, 0.4]) @ rotation_about([2.9, 0, 0]), [0.03, -0.02, 0.42])
SIZE = 0.8


@pytest.fixture(scope="module")
def scene(banana):
    """A small banana's photo, depth and posed mesh."""
    mesh = banana.instance(None, SIZE).moved(POSE)
    return drawn_banana(banana, POSE, CAMERA, SIZE), wall_depth(mesh, CAMERA), mesh


def off_by_mm(T):
    return 1000 * np.linalg.norm(np.array(T)[:3, 3] - POSE[:3, 3])


def test_the_closed_form_equals_the_papers_search(scene, rng):
    _, depth, mesh = scene
    depth, far = measure_depth(depth, CAMERA, 1.0, rng), mesh.scaled(1.25)
    drawn, measured = metric_scale.depth_pairs(far, CAMERA, depth)
    kept = np.isin(depth_image(far, CAMERA), drawn) & np.isin(depth, measured)

    def cost(factor):
        return np.mean((depth_image(far.scaled(factor), CAMERA) - depth)[kept] ** 2)

    searched = minimize_scalar(cost, bounds=(0.2, 1.8), options={"xatol": 1e-7}).x
    assert metric_scale.from_depth(far, CAMERA, depth) == pytest.approx(searched, abs=1e-5)
    assert searched == pytest.approx(0.8, abs=0.002)


@pytest.mark.parametrize("refine", ["lattice", "axes", "slide"])
def test_depth_gives_the_size_despite_holes_flying_pixels_and_an_occluder(scene, refine, rng):
    photo, depth, _ = scene
    depth = measure_depth(depth, CAMERA, 1.0, rng)
    depth[:, 180:192], depth[:, 150:165] = 0.3, np.nan
    depth = np.where(rng.random(depth.shape) < 0.05, rng.uniform(0.4, 0.8, depth.shape), depth)
    (found,) = Predictor(refine=refine)(photo, CAMERA, depth=depth)
    assert found.size_from == "depth" and off_by_mm(found.unrefined.T_camera_fruit) > 50
    assert off_by_mm(found.T_camera_fruit) < (8 if refine == "slide" else 3)
    assert found.shape().extent[0] == pytest.approx(SIZE * found.category.length, rel=0.04)
    assert refine == "slide" or np.degrees(rotation_angle(invert(POSE) @ found.T_camera_fruit)) < 6


@pytest.mark.parametrize(("gap", "within"), [(0.0, 0.0007), (0.015, 0.004)])
def test_a_fruit_rests_on_the_ground_only_if_it_all_but_touches(scene, predictor, gap, within):
    photo, _, mesh = scene
    ground = mesh.bounds[1, 2] + gap
    (found,) = predictor(photo, CAMERA, depth=wall_depth(mesh, CAMERA, ground))
    assert ground - found.mesh().bounds[1, 2] == pytest.approx(gap, abs=within)


@pytest.mark.parametrize(("factor", "reason"), [(0.0, "no readings"), (10.0, "check its scale")])
def test_unusable_depth_says_so_and_keeps_the_colour_result(scene, predictor, factor, reason):
    photo, depth, _ = scene
    (found,), (plain,) = predictor(photo, CAMERA, depth=depth * factor), predictor(photo, CAMERA)
    assert reason in found.note and found.size_from == "category"
    assert np.array_equal(found.T_camera_fruit, plain.T_camera_fruit)


def test_a_length_a_table_or_a_second_view_gives_the_size(scene, banana, tmp_path):
    photo, _, mesh = scene
    T_first_second = (
        from_Rt(t=POSE[:3, 3]) @ from_Rt(rotation_about([0, 0.5, 0])) @ from_Rt(t=(0, 0, -0.45))
    )
    Image.fromarray(photo).save(tmp_path / "a.png")
    Image.fromarray(drawn_banana(banana, invert(T_first_second) @ POSE, CAMERA, SIZE)).save(
        tmp_path / "b.png"
    )
    (tmp_path / "views.json").write_text(
        json.dumps({"a.png": np.eye(4).tolist(), "b": T_first_second.tolist()})
    )
    ways = {
        "length": {"length_mm": 1000 * SIZE * banana.length},
        "table": {"table": (0, 0, -1, 1000 * mesh.bounds[1, 2])},
        "views": {"views": tmp_path / "views.json"},
    }
    for name, way in ways.items():
        image = predict(
            [tmp_path / "a.png", tmp_path / "b.png"], tmp_path / name, camera=CAMERA, **way
        ).images[0]
        (fruit,) = image.fruit
        assert fruit.size_from == name and off_by_mm(fruit.T_camera_fruit) < 15
        rebuilt = banana.instance(np.array(fruit.offsets), np.array(fruit.scale)).moved(
            np.array(fruit.T_camera_fruit)
        )
        assert np.allclose(
            rebuilt.vertices, read_mesh(tmp_path / name / fruit.mesh).vertices, atol=1e-6
        )


def test_depth_reads_alike_as_png_exr_and_npy_and_at_half_the_size(scene, tmp_path):
    import OpenEXR

    photo, depth, _ = scene
    Image.fromarray(photo).save(tmp_path / "a.png")
    Image.fromarray(np.rint(depth * 1e4).astype(np.uint16)).save(tmp_path / "d.PNG")
    np.save(tmp_path / "d.npy", np.where(depth < 0.8, depth, np.inf)[..., None])
    OpenEXR.File({}, {"Z": depth.astype(np.float32)}).write(str(tmp_path / "d.exr"))
    for read in (read_depth(tmp_path / "d.PNG", 0.1), read_depth(tmp_path / "d.exr")):
        assert np.allclose(read, depth, atol=1e-4)
    assert np.array_equal(read_depth(tmp_path / "d.npy"), depth * (depth < 0.8))
    np.save(tmp_path / "a_depth.npy", depth[::2, ::2])
    (image,) = predict(
        tmp_path / "a.png", tmp_path / "out", camera=CAMERA, depth=True, grasps=True
    ).images
    assert off_by_mm(image.fruit[0].T_camera_fruit) < 4
    best = json.loads((tmp_path / "out/grasps/a.json").read_text())["fruit"][0][0]
    assert best["grasp_pose"]["pose"]["position"]["z"] == pytest.approx(POSE[2, 3] - 0.21, abs=0.03)
    np.save(tmp_path / "square.npy", np.ones((100, 100)))
    for options, message in (
        ({"depth": tmp_path / "d.npy"}, "needs the camera"),
        ({"depth": tmp_path / "a.png", "camera": CAMERA}, "not a depth image"),
        ({"depth": tmp_path / "square.npy", "camera": CAMERA}, "another shape"),
    ):
        with pytest.raises(PlantPoseError, match=message):
            predict(tmp_path / "a.png", tmp_path / "bad", **options)


CAMERA_FILES = {
    "realsense.json": '{"width": 640, "height": 480, "fx": 600, "fy": 601, "ppx": 320, "ppy": 240,'
    ' "model": "distortion.brown_conrady", "coeffs": [0.1, -0.2, 0, 0, 0]}',
    "opencv.yml": "%YAML:1.0\n---\nimage_width: 640\nimage_height: 480\n"
    "camera_matrix: !!opencv-matrix\n"
    "   rows: 3\n   cols: 3\n   dt: d\n   data: [ 6.0e+02, 0., 320., 0., 601., 240., 0., 0., 1. ]\n"
    "distortion_coefficients: !!opencv-matrix\n   rows: 5\n   cols: 1\n   dt: d\n"
    "   data: [ 0.1, -0.2, 0., 0., 0. ]\n",
    "opencv.xml": "<opencv_storage><image_width>640</image_width><image_height>480</image_height>"
    "<camera_matrix><data>600 0 320 0 601 240 0 0 1</data></camera_matrix>"
    "<distortion_coefficients><data>0.1 -0.2 0 0 0</data></distortion_coefficients>"
    "</opencv_storage>",
}


@pytest.mark.parametrize("name", CAMERA_FILES)
def test_realsense_and_opencv_cameras_are_read(name, tmp_path):
    (tmp_path / name).write_text(CAMERA_FILES[name])
    lens = load_lens(tmp_path / name)
    assert lens.camera == Camera(600, 601, 320, 240, 640, 480) and lens.distortion[:2] == (
        0.1,
        -0.2,
    )


def test_dopes_maps_lead_back_to_each_of_two_neighbouring_fruit():
    lime = load_category("lime")
    poses = [
        from_Rt(rotation_about([0.5 + k, 0.3, k]), [0.07 * k - 0.05, 0.02, 0.3]) for k in range(2)
    ]
    pixels = np.array([CAMERA.project(transform(T, dope.cuboid(lime.mesh))) + 0.5 for T in poses])
    beliefs, affinities = dope.draw_maps(pixels, 60, 80)
    beliefs[3] = 0
    found = sorted(
        dope.decode(lime, CAMERA, beliefs, affinities), key=lambda e: e.T_camera_fruit[0, 3]
    )
    for estimate, T in zip(found, poses, strict=True):
        assert np.degrees(rotation_angle(invert(T) @ estimate.T_camera_fruit)) < 1
        assert np.allclose(estimate.T_camera_fruit[:3, 3], T[:3, 3], atol=0.002)
