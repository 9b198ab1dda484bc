"""Camera files are read whole, or refused with the field's name."""

import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from scipy.io import savemat

from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.lens import Lens
from plantpose_addon.formats.files import json_bytes
from plantpose_addon.formats.imaging.cameras import load_camera, load_lens, resized_lens

CAMERA = Camera(fx=600.0, fy=610.0, cx=322, cy=236, width=640, height=480)
K = CAMERA.K.tolist()
VALUES = {"fx": 600, "fy": 610, "cx": 322, "cy": 236}
SIZE = {"width": 640, "height": 480}
PLAIN = VALUES | SIZE
REALSENSE = {"fx": 600, "fy": 610, "ppx": 322, "ppy": 236} | SIZE
TERMS = [-0.2, 0.05, 0.001, -0.002, 0.01]
NAMED_TERMS = dict(zip(["k1", "k2", "p1", "p2", "k3"], TERMS, strict=True))
FISHEYE_TERMS = [-0.02, 0.03, -0.05, 0.008]
OTHER = {"fx": 400, "fy": 400, "cx": 300, "cy": 200, "width": 640, "height": 400}
PIXELS = np.array([[5.0, 8.0], [630, 20], [322, 236], [100, 470], [500, 300]])


def fitted(source, size=CAMERA.size):
    return resized_lens(load_lens(source), *size, photo="a.png")


def written(folder, name, content):
    path = folder / name
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def values_of(camera):
    return [camera.fx, camera.fy, camera.cx, camera.cy, *camera.size]


PINHOLE_FILES = {
    "cam_K.txt": "6.0e+02 0 3.22e+02\n0 6.1e+02 2.36e+02\n0 0 1\n",
    "printed.txt": f"# K: by rows\n{CAMERA.K}",
    "scannet.txt": "600 0 322 0\n0 610 236 0\n0 0 1 0\n0 0 0 1\n",
    "matrix.json": K,
    "sam6d.json": {"cam_K": CAMERA.K.ravel().tolist(), "depth_scale": 1.0},
    "scene_camera.json": {"0": {"cam_K": K, "cam_t_w2c": [1]}, "1": {"cam_K": K, "cam_t_w2c": [2]}},
    "megapose.json": {"K": K, "resolution": [480, 640]},
    "width_first.json": {"K": K, "resolution": [640, 480]},
    "metadata": {"K": CAMERA.K.T.ravel().tolist(), "w": 640, "h": 480, "dw": 256, "dh": 192},
    "open3d.json": {"intrinsic_matrix": CAMERA.K.T.ravel().tolist()} | SIZE,
    "dope.json": {"camera_data": {"intrinsics": VALUES} | SIZE, "objects": []},
    "product.json": PLAIN | {"model": "D435", "min_distance": 0.3, "distortion": None},
    "dexycb.yml": "color: {fx: 600, fy: 610, ppx: 322, ppy: 236}\n"
    "depth: {fx: 380, fy: 380, ppx: 320, ppy: 240}\nextrinsics: !!python/tuple [1.0, 0.0]\n",
    "echo.txt": f"height: 480\nwidth: 640\nD: []\nK: {CAMERA.K.ravel().tolist()}\n---\nheight: 1\n",
}


@pytest.mark.parametrize("name", PINHOLE_FILES)
def test_the_pose_tools_files_give_the_camera(name, tmp_path):
    lens = fitted(written(tmp_path, name, PINHOLE_FILES[name]))
    assert lens.camera == CAMERA
    assert lens.is_pinhole


def test_binary_files_and_python_values_give_the_camera(tmp_path):
    variables = {"intrinsic_matrix": K, "factor_depth": 10000, "vertmap": np.zeros((48, 64, 3))}
    savemat(tmp_path / "meta.mat", variables)
    np.save(tmp_path / "K.npy", K)
    np.savez(tmp_path / "calibration.npz", mtx=K, dist=[TERMS])
    for source in (*tmp_path.iterdir(), CAMERA.K, K, PLAIN, VALUES, {"K": CAMERA.K}):
        assert fitted(source).camera == CAMERA
    assert load_lens(tmp_path / "meta.mat").depth_scale == pytest.approx(0.1)
    assert load_lens(tmp_path / "calibration.npz").distortion == tuple(TERMS)


@pytest.mark.parametrize(
    "fields",
    [
        *(PLAIN | {key: TERMS} for key in ("distortion", "dist_coeffs", "distCoeffs", "D", "dist")),
        PLAIN | {"distortion_coefficients": {"rows": 1, "cols": 5, "data": TERMS}},
        PLAIN | {"distortion": {"type": "plumb_bob", "params": TERMS}},
        PLAIN | {"lens": NAMED_TERMS},
        PLAIN | NAMED_TERMS,
        REALSENSE | {"model": 4, "coeffs": TERMS},
        {"color": PLAIN | {"coeffs": TERMS}, "depth": OTHER | {"coeffs": [1, 0]}},
        # Orbbec, ZED, OAK and Kalibr.
        {
            "depthIntrinsic": OTHER,
            "rgbIntrinsic": PLAIN,
            "rgbDistortion": NAMED_TERMS | {"k4": 0, "k5": 0, "k6": 0, "model": 3},
            "depthDistortion": {"k1": 9},
        },
        {"left_cam": VALUES | {"disto": TERMS, "image_size": SIZE}, "right_cam": OTHER},
        {
            "cameraData": [
                [2, {"intrinsicMatrix": np.eye(3).tolist()}],
                [0, {"cameraType": 0, "intrinsicMatrix": K, "distortionCoeff": TERMS} | SIZE],
            ]
        },
        {
            "cam0": {
                "camera_model": "pinhole",
                "intrinsics": list(VALUES.values()),
                "distortion_model": "radtan",
                "distortion_coeffs": TERMS,
                "resolution": [640, 480],
            }
        },
    ],
)
def test_distortion_is_found_under_any_usual_key(fields):
    lens = load_lens(fields)
    assert lens.camera == CAMERA
    assert np.allclose(lens.distort(PIXELS), Lens(CAMERA, tuple(TERMS)).distort(PIXELS))


@pytest.mark.parametrize(
    "fields",
    [
        PLAIN | {"fisheye_model": 1, "distortion_coefficients": FISHEYE_TERMS},
        PLAIN | {"distortion_model": "equidistant", "D": FISHEYE_TERMS},
        PLAIN | {"distortion": {"model": "fisheye", "data": FISHEYE_TERMS}},
        {"fisheye": PLAIN | {"D": FISHEYE_TERMS}},
        REALSENSE | {"model": 5, "coeffs": [*FISHEYE_TERMS, 0]},
        REALSENSE | {"model": "distortion.kannala_brandt4", "coeffs": [*FISHEYE_TERMS, 0]},
        PLAIN
        | {"camera_model": "OPENCV_FISHEYE", "k1": -0.02, "k2": 0.03, "k3": -0.05, "k4": 0.008},
    ],
)
def test_a_fisheye_is_known_in_each_tools_words(fields):
    lens = load_lens(fields)
    assert lens.model == "fisheye"
    assert lens.distortion[:4] == tuple(FISHEYE_TERMS)


def test_the_models_agree_with_opencv():
    cv2 = pytest.importorskip("cv2")
    rays = CAMERA.rays(PIXELS)[:, None]
    zero = np.zeros(3)
    terms = np.array([*TERMS, 0.1, -0.02, 0.01, 0.004, -0.003, 0.002, 0.005, 0.03, -0.04])
    for count in (8, 12, 14):
        expected = cv2.projectPoints(rays, zero, zero, CAMERA.K, terms[:count])[0][:, 0]
        assert np.allclose(load_lens(PLAIN | {"D": terms[:count]}).distort(PIXELS), expected)

    fisheye = np.array(FISHEYE_TERMS)
    expected = cv2.fisheye.projectPoints(rays, zero, zero, CAMERA.K, fisheye, alpha=0.01)[0][:, 0]
    lens = load_lens(PLAIN | {"model": "fisheye", "D": fisheye, "skew": 6})
    assert np.allclose(lens.distort(PIXELS), expected)


@pytest.mark.parametrize(
    "model", [1, 2, "distortion.inverse_brown_conrady", "Modified Brown Conrady"]
)
def test_realsense_applies_its_tangential_terms_after_the_radial_ones(model):
    lens = load_lens(REALSENSE | {"model": model, "coeffs": [0.4, 0, 0, 0.1, 0]})
    # At x = 0.5, the radial term gives 0.55, and p2 then adds 0.1 × (0.25 + 2 × 0.55²).
    assert lens.distort(np.array([622.0, 236])) == pytest.approx([322 + 600 * 0.6355, 236])


def test_skew_is_removed():
    skewed = CAMERA.K + np.array([[0, 12, 0], [0, 0, 0], [0, 0, 0]])
    lens = fitted(skewed)
    assert np.allclose(lens.distort(PIXELS), (CAMERA.rays(PIXELS) @ skewed.T)[:, :2])


@pytest.mark.parametrize("model", ["opencv", "modified", "fisheye"])
def test_a_box_is_undistorted_by_each_model(model):
    lens = Lens(CAMERA, (-0.2, 0.05, 0.004, 0.003), model=model)
    for pixel in PIXELS:
        assert np.allclose(lens.undistort_box(np.tile(lens.distort(pixel), 2)), np.tile(pixel, 2))


def test_a_box_beyond_the_models_reach_still_covers_the_photo():
    lens = Lens(Camera.centred(300, 640, 480), (-0.3,))
    box = lens.undistort_box(np.array([0, 0, 640, 480]))
    assert (box[:2] <= 0).all()
    assert (box[2:] >= (640, 480)).all()


def test_an_azure_kinect_fits_both_shapes_of_its_colour_modes():
    parameters = [0.5, 0.51, 0.48, 0.64, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0, 0, 0.002, 0.001]
    model = "CALIBRATION_LensDistortionModelBrownConrady"
    colour = {
        "Location": "CALIBRATION_CameraLocationPV0",
        "Intrinsics": {"ModelParameters": parameters, "ModelType": model},
        "SensorWidth": 4096,
        "SensorHeight": 3072,
    }
    depth = {"Location": "CALIBRATION_CameraLocationD0"}
    fields = {"CalibrationInformation": {"Cameras": [depth, colour]}}
    wide = fitted(fields, (1280, 720))
    assert values_of(wide.camera) == pytest.approx([614.4, 614.4, 639.5, 369.1, 1280, 720])
    assert wide.distortion[:8] == (0.1, 0.2, 0.001, 0.002, 0.3, 0.4, 0.5, 0.6)
    assert fitted(fields, (2048, 1536)).camera.cy == pytest.approx(0.51 * 1536 - 0.5)


def test_a_region_of_interest_is_cut_out_and_then_binned():
    sensor = {"K": [1200, 0, 1000, 0, 1200, 750, 0, 0, 1], "width": 2000, "height": 1500}
    roi = {"x_offset": 400, "y_offset": 200, "width": 800, "height": 600, "do_rectify": False}
    assert values_of(load_camera(sensor | {"roi": roi})) == [1200, 1200, 600, 550, 800, 600]
    binned = load_camera(sensor | {"roi": roi, "binning_x": 2, "binning_y": 0})
    assert values_of(binned) == [600, 1200, 299.75, 550, 400, 600]


@pytest.mark.parametrize(
    ("fields", "step_mm"),
    [
        (PLAIN, None),
        (PLAIN | {"depth_scale": 0.1}, 0.1),
        (REALSENSE | {"depth_scale": 0.00025}, 0.25),
        (PLAIN | {"depth_scale": 5000}, 0.2),
        ({"color": PLAIN, "depth": OTHER | {"scale": 0.0001}}, 0.1),
        ({"color": PLAIN, "depth": OTHER, "depth_scale": 0.001}, 1),
    ],
)
def test_the_depths_unit_is_read_in_each_meaning(fields, step_mm):
    assert load_lens(fields).depth_scale == pytest.approx(step_mm)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (PLAIN | {"radial_distortion": [0.1, 0.2]}, "`radial_distortion` looks like distortion"),
        (PLAIN | {"distortion": {"a": 0.1}}, r"`distortion\.a`"),
        (PLAIN | {"xi": 0.9}, "`xi`"),
        (PLAIN | {"D": TERMS, "dist": [0.3]}, "`D` and `dist`"),
        (PLAIN | {"D": FISHEYE_TERMS}, "`D` has four terms"),
        (PLAIN | {"k1": 0.1, "k4": 0.1}, "`k4` without `k5`"),
        (PLAIN | {"D": TERMS, "distortion_model": "equidistant"}, "`D` has more terms"),
        (PLAIN | {"D": TERMS, "undistorted": True}, "`undistorted`"),
        (PLAIN | {"distortion_model": "double_sphere"}, "double_sphere in `distortion_model`"),
        (REALSENSE | {"model": 3, "coeffs": [0.9]}, "3 in `model`"),
        (REALSENSE | {"model": "distortion.none", "coeffs": TERMS}, "none, but `coeffs`"),
        (PLAIN | {"roi": [10, 10, 320, 240]}, "`roi`"),
        (PLAIN | {"depth_scale": -1}, "`depth_scale`"),
        (VALUES | {"width": 640}, "no `height`"),
        (PLAIN | {"width": 640.5}, "`width`"),
        (PLAIN | {"fx": "wide"}, "`fx`"),
        (PLAIN | {"K": [900, 0, 322, 0, 900, 236, 0, 0, 1]}, "`fx` and `K` disagree"),
        ({"a": PLAIN, "b": OTHER}, r"several cameras \(`a`, `b`\)"),
        ({"depth": OTHER}, "no colour camera"),
        ({"0": PLAIN, "1": OTHER}, "different cameras"),
        ({"K": CAMERA.K.T.tolist()}, "`K` looks transposed"),
        ({"K": [0.9, 0, 0.5, 0, 1.2, 0.5, 0, 0, 1]}, "normalised"),
        (PLAIN | {"fx": 0.9, "fy": 1.2, "cx": 0.5, "cy": 0.5}, "normalised"),
        (PLAIN | {"fx": 50, "fy": 50}, "millimetres"),
        (VALUES | {"fx": 4.2, "fy": 4.2}, "millimetres"),
        ("[LEFT_CAM_HD]\nfx=700\n", "ZED's factory calibration"),
        ("fx: 600\nfx: 700\n", "`fx` twice"),
        ("600 0 322\n0 610 236\n", "has 6 numbers"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(fields, message, tmp_path):
    with pytest.raises(PlantPoseError, match=f"camera.txt.*{message}"):
        load_lens(written(tmp_path, "camera.txt", fields))


@pytest.mark.parametrize("size", [(1280, 960), (848, 480), (640, 360), (320, 240)])
def test_a_camera_without_a_size_fits_only_photos_around_its_principal_point(size):
    with pytest.raises(PlantPoseError, match="another size"):
        fitted(K, size)


def test_rendering_needs_a_cameras_size():
    with pytest.raises(PlantPoseError, match="`width` and `height`"):
        load_camera(K)


def test_a_lens_is_stored_whole():
    lens = load_lens(VALUES | {"model": "fisheye", "D": TERMS[:4], "skew": 1, "depth_scale": 0.1})
    lens = replace(lens, orientation=6)
    assert msgspec.json.decode(json_bytes(lens), type=Lens) == lens
