"""Recipes, cameras, photos and exports as files."""

import json

import numpy as np
import pytest
import yaml
from conftest import contents, shared
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

from plantpose_addon import presets
from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.pnp import initial_pose, solve_pnp
from plantpose_addon.formats.dataset import Dataset
from plantpose_addon.formats.files import reading
from plantpose_addon.formats.ground_truth.poses import read_pose
from plantpose_addon.formats.imaging.cameras import load_camera, load_lens
from plantpose_addon.formats.imaging.images import read_photo
from plantpose_addon.formats.imaging.photos import open_photo
from plantpose_addon.formats.recipes import load_recipe, save_recipe
from plantpose_addon.pipeline.export import export

CAMERA = '{"fx": 600, "fy": 610, "cx": 320, "cy": 240, "width": 640, "height": 480}'
# The EXIF orientation of an image that is to be rotated clockwise by 90° for display.
ROTATE_CLOCKWISE = 6
# The signs of the cuboid's corners, in DOPE's order.
CUBOID_SIGNS = [
    [1, -1, 1],
    [-1, -1, 1],
    [-1, 1, 1],
    [1, 1, 1],
    [1, -1, -1],
    [-1, -1, -1],
    [-1, 1, -1],
    [1, 1, -1],
]


@pytest.mark.parametrize("caught", [PlantPoseError, Exception])
def test_an_error_that_is_given_a_files_name_keeps_its_parameters(caught):
    with pytest.raises(PlantPoseError) as error, reading("scan.obj", caught):
        raise PlantPoseError("Its unit is unknown.", parameters=["units"])
    assert error.value.message == "Cannot read scan.obj: Its unit is unknown."
    assert error.value.parameters == ("units",)


@pytest.mark.parametrize("name", presets.files("recipes"))
def test_recipes_survive_saving_on_windows(name, tmp_path):
    path = tmp_path / "recipe.TOML"
    save_recipe(load_recipe(name), path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_recipe(path) == load_recipe(name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[fruit]\ncuont = [1, 2]", "unknown field `cuont`"),
        ("[fruit]\ncount = [5, 2]", "low to high"),
        ("[fruit]\ncount = [1, 9999]", "<= 200"),
        ("[sensor]\nnoise = [0, nan]", "sensor.noise"),
        ('layouts = ["shelf"]', "shelf"),
        ("format_version = 2", "newer PLANTPose"),
        ('[light]\nhdris = ["gone.exr"]', "gone.exr"),
        ("count = ", "recipe.toml"),
        ("\n", "it is empty"),
    ],
)
def test_bad_recipes_name_the_cause(text, message, tmp_path):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(PlantPoseError, match=message):
        load_recipe(tmp_path / "recipe.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CAMERA.replace("600", "0"), "positive fx"),
        (CAMERA.replace('"fy"', '"f"'), "`fy`"),
        (CAMERA.replace("640", "99999"), "4 to 16384"),
        ("", "camera.json"),
    ],
)
def test_bad_cameras_name_the_cause(text, message, tmp_path):
    (tmp_path / "camera.json").write_text(text)
    with pytest.raises(PlantPoseError, match=message):
        load_camera(tmp_path / "camera.json")


def test_real_camera_files_and_poses():
    assert load_camera(shared("formats/bop-lmo/camera.json")).fx == 572.4114
    ros_camera = load_camera(shared("formats/camera/rostopic_echo_camera_info.yaml"))
    assert ros_camera.cy == pytest.approx(241.2068)
    assert load_lens(shared("formats/camera/dope_camera_info.yaml")).camera.width == 640
    meta = shared("frames/ycb-video/data/0002/000001-meta.mat")
    assert 0.5 < read_pose(meta, obj_id=10)[2, 3] < 1.2
    with pytest.raises(PlantPoseError, match="Give the ID"):
        read_pose(meta)
    scene_gt = shared("formats/bop-lmo/test/000002/scene_gt.json")
    assert 0.5 < read_pose(scene_gt, obj_id=1, image="000003")[2, 3] < 1.5


def test_photos_come_out_as_a_viewer_shows_them(tmp_path, rng):
    grey = rng.integers(0, 256, (20, 30), np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = ROTATE_CLOCKWISE
    Image.fromarray(np.rot90(grey)).save(tmp_path / "rotated.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "16-bit.png")
    for name in ("rotated.png", "16-bit.png"):
        assert np.array_equal(read_photo(tmp_path / name), np.dstack([grey] * 3))
    Image.new("RGBA", (4, 4)).save(tmp_path / "clear.png")
    assert (read_photo(tmp_path / "clear.png") == 255).all()


def test_a_photos_camera_is_scaled_or_taken_from_exif(tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 52
    Image.new("RGB", (360, 240)).save(tmp_path / "a.jpg", exif=exif)
    photo = open_photo(tmp_path / "a.jpg", None)
    assert photo.camera_origin == "exif"
    assert round(photo.camera.fx) == 520
    scaled = open_photo(tmp_path / "a.jpg", Camera.centred(1000, 720, 480))
    assert scaled.camera == Camera.centred(500, 360, 240)
    with pytest.raises(PlantPoseError, match="another shape"):
        open_photo(tmp_path / "a.jpg", "realsense-d435")


def test_a_dataset_and_its_parts_have_short_reprs(dataset):
    data = Dataset(dataset)
    sample = next(iter(data))
    assert repr(data) == f"<Dataset of banana in {dataset}>"
    assert repr(sample) == f"<Sample scene 0, image 0: 128×96, {len(sample.instances)} fruit>"
    assert repr(sample.instances[0]).startswith("<Instance banana, obj_id ")


def visible(dataset):
    """Each visible instance of a dataset, with its sample."""
    return [
        (sample, instance)
        for sample in Dataset(dataset)
        for instance in sample.instances
        if instance.info.px_count_visib
    ]


def test_coco_masks_and_boxes(dataset, tmp_path):
    export(dataset, "coco", tmp_path)
    document = json.loads((tmp_path / "annotations.json").read_text())
    assert all((tmp_path / image["file_name"]).exists() for image in document["images"])
    for (sample, instance), annotation in zip(
        visible(dataset), document["annotations"], strict=True
    ):
        counts = annotation["segmentation"]["counts"]
        size = annotation["segmentation"]["size"]
        mask = np.repeat(np.arange(len(counts)) % 2, counts).reshape(size, order="F")
        assert np.array_equal(mask, sample.mask(instance))
        x, y, width, height = annotation["bbox"]
        assert Image.fromarray(mask > 0).getbbox() == (x, y, x + width, y + height)
    before = contents(tmp_path)
    with pytest.raises(PlantPoseError, match="already holds"):
        export(dataset, "yolo", tmp_path)
    assert contents(tmp_path) == before


def test_yolo_boxes_and_split(dataset, tmp_path):
    export(dataset, "yolo", tmp_path)
    assert yaml.safe_load((tmp_path / "data.yaml").read_text())["names"] == {0: "banana"}
    assert len(list(tmp_path.glob("images/val/*_000001_*"))) == 2
    assert len(list(tmp_path.glob("images/val/*"))) == 2
    sample, instance = visible(dataset)[0]
    labels = np.loadtxt(min(tmp_path.glob("labels/train/*")), ndmin=2)
    x, y, width, height = labels[0, 1:] * [128, 96, 128, 96]
    box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    assert Image.fromarray(sample.mask(instance)).getbbox() == pytest.approx(box, abs=1e-3)


def test_pnp_on_dopes_cuboid_gives_the_true_pose(dataset, tmp_path):
    export(dataset, "dope", tmp_path)
    sample, instance = visible(dataset)[0]
    entry = json.loads((tmp_path / "000000_000000.json").read_text())["objects"][0]
    corners = np.vstack([CUBOID_SIGNS, [0, 0, 0]]) * entry["cuboid_dimensions"] / 2
    projected = sample.camera.rays(np.array(entry["projected_cuboid"]))[:, :2]
    T = solve_pnp(corners, projected, initial_pose(corners, projected, np.ones(9)))
    assert np.allclose(T[:3, :3], instance.T_camera_fruit[:3, :3], atol=1e-6)
    assert np.allclose(
        T[:3, :3], Rotation.from_quat(entry["quaternion_xyzw"]).as_matrix(), atol=1e-6
    )
    assert np.allclose(T[:3, 3], entry["location"], atol=1e-6)
