"""Photos and videos as cameras and phones write them, with the files that lie around them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from PIL.ExifTags import IFD, Base

from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.lens import Lens
from plantpose_addon.core.geometry.orientation import ORIENTATIONS
from plantpose_addon.core.geometry.transforms import from_Rt, is_rigid, rotation_about, transform
from plantpose_addon.formats.imaging.depth import depth_beside, read_depth
from plantpose_addon.formats.imaging.frame_files import (
    FrameFiles,
    frames_of,
    open_frames,
    photos_in,
    ycb_metas,
)
from plantpose_addon.formats.imaging.images import read_photo, size_of, video_frames
from plantpose_addon.formats.imaging.photos import open_photo, video_photos, with_depth

CAMERA = Camera(fx=90, fy=95, cx=50, cy=30, width=96, height=64)
FIELDS = {"fx": 90, "fy": 95, "cx": 50, "cy": 30, "width": 96, "height": 64}
LENS = Lens(CAMERA, (-0.3, 0.1, 0.02, -0.03), skew=0.02)
# Black but for a red square at the stored image's top left, with orientation 6 and a 26 mm lens.
HEIC = Path(__file__).parent / "photos" / "sideways.heic"


def save(path, pixels=None, orientation=1, tags=None):
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    if tags:
        exif.get_ifd(IFD.Exif).update(tags)
    if pixels is None:
        pixels = np.zeros((64, 96, 3), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, exif=exif)
    return path


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_the_photo_its_depth_and_its_camera_turn_together(orientation, suffix, tmp_path, rng):
    stored = rng.integers(0, 256, (64, 96, 3), np.uint8)
    depth = 300 + stored[..., 0].astype(np.uint16)
    files = FrameFiles(
        name="a",
        photo=save(tmp_path / f"a{suffix}", stored, orientation),
        lens=Lens(CAMERA),
        depth=save(tmp_path / f"depth{suffix}", depth, orientation),
    )
    photo = files.open()
    with Image.open(save(tmp_path / "shown.png", stored, orientation)) as image:
        assert np.array_equal(photo.pixels, ImageOps.exif_transpose(image))
    assert size_of(files.photo) == photo.camera.size
    assert files.photo_lens() == photo.lens
    assert np.allclose(photo.depth, 0.3 + photo.pixels[..., 0] / 1000)

    point = CAMERA.rays(np.array([20.0, 10.0]))
    x, y = np.rint(photo.camera.project(photo.R_photo_camera @ point)).astype(int)
    assert np.array_equal(photo.pixels[y, x], stored[10, 20])

    T_world_camera = from_Rt(rotation_about([0.3, 0.2, 0.1]), [1, 2, 3])
    T_world_photo = photo.upright_pose(T_world_camera)
    assert is_rigid(T_world_photo)
    in_world = transform(T_world_photo, photo.R_photo_camera @ point)
    mirror = [np.linalg.det(photo.R_photo_camera), 1, 1]
    assert np.allclose(in_world * mirror, transform(T_world_camera, point))


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_distortion_turns_with_the_photo(orientation, tmp_path):
    y, x = np.indices((64, 96))
    ramps = np.dstack([2 * x, 3 * y, 0 * x]).astype(np.uint8)
    photo = open_photo(save(tmp_path / "a.png", ramps, orientation), LENS)
    expected = read_photo(save(tmp_path / "b.png", LENS.undistort(ramps), orientation))
    assert np.abs(photo.pixels.astype(int) - expected)[2:-2, 2:-2].max() <= 1


def test_a_camera_and_depth_that_only_fit_the_upright_photo_are_not_turned(tmp_path):
    upright = Camera(fx=95, fy=90, cx=33, cy=50, width=64, height=96)
    depth = np.linspace(0.3, 0.5, 64 * 96).reshape(96, 64)
    for camera in (upright, upright.K):
        photo = with_depth(open_photo(save(tmp_path / "a.jpg", orientation=6), camera), depth)
        assert photo.camera == upright
        assert np.array_equal(photo.R_photo_camera, np.eye(3))
        assert np.array_equal(photo.depth, depth)


def test_a_pillow_image_is_opened_like_its_file(tmp_path, rng):
    path = save(tmp_path / "a.png", rng.integers(0, 256, (64, 96), np.uint8), orientation=8)
    with Image.open(path) as image:
        photo = open_photo(image, FIELDS)
        assert image.size == (96, 64)
    assert np.array_equal(photo.pixels, read_photo(path))
    assert photo.lens == open_photo(path, CAMERA).lens
    with pytest.raises(PlantPoseError, match="not a list"):
        open_photo([1, 2], None)


def test_phone_and_web_formats_open_upright(tmp_path):
    stored = np.zeros((64, 96, 3), np.uint8)
    stored[:32, :32, 0] = 255
    save(tmp_path / "a.avif", stored, orientation=6)
    save(tmp_path / "b.jfif", stored, orientation=6)
    shutil.copy(HEIC, tmp_path / "c.HEIC")
    assert len(photos_in(tmp_path)) == 3
    for path in photos_in(tmp_path):
        photo = open_photo(path, CAMERA)
        assert size_of(path) == (64, 96)
        assert photo.pixels[10, -10, 0] > 200
        assert (photo.camera.cx, photo.camera.cy) == (33, 50)
    assert open_photo(HEIC, None).camera_origin == "exif"


def test_a_damaged_heic_is_named(tmp_path):
    (tmp_path / "a.heic").write_bytes(HEIC.read_bytes()[:-60])
    with pytest.raises(PlantPoseError, match=r"a\.heic"):
        read_photo(tmp_path / "a.heic")


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photo_is_no_bomb(tmp_path):
    Image.new("1", (16000, 12000)).save(tmp_path / "a.tif", compression="packbits")
    limit = Image.MAX_IMAGE_PIXELS
    assert size_of(tmp_path / "a.tif") == (16000, 12000)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize(
    ("tags", "focal"),
    [
        # A 24 mm sensor: as it was taken, scaled down, cropped, and with a stale resolution.
        ({Base.FocalPlaneXResolution: 101.6}, 200),
        ({Base.FocalPlaneXResolution: 40.0, Base.FocalPlaneResolutionUnit: 3}, 200),
        (
            {
                Base.FocalPlaneXResolution: 1016.0,
                Base.ExifImageWidth: 960,
                Base.ExifImageHeight: 640,
            },
            200,
        ),
        (
            {Base.FocalPlaneXResolution: 203.2, Base.ExifImageWidth: 192, Base.ExifImageHeight: 64},
            400,
        ),
        (
            {Base.FocalPlaneXResolution: 6350.0, Base.ExifImageWidth: 96, Base.ExifImageHeight: 64},
            None,
        ),
    ],
)
def test_the_focal_length_comes_from_the_focal_planes_resolution(tags, focal, tmp_path):
    photo = open_photo(save(tmp_path / "a.jpg", tags=tags | {Base.FocalLength: 50.0}), None)
    assert (round(photo.camera.fx) if photo.camera_origin == "exif" else None) == focal


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ([94, 10, 120, 40], "under 4 pixels"),
        ([100, 10, 120, 40], "lies outside"),
        ([40, 10, 20, 40], "ends before it begins"),
        ([0, 0, np.nan, 40], "not finite"),
        ([0, 0, 4000, 40], "far beyond"),
        ([1, 2, 3], "four numbers"),
        ([[1, 2, 30, 40], [1, 2, 30, 40]], "four numbers"),
    ],
)
def test_a_bad_box_is_refused_for_its_own_fault(box, message):
    photo = open_photo(np.zeros((64, 96, 3), np.uint8), CAMERA)
    assert photo.box([1, 2, 30, 40]).tolist() == [1, 2, 30, 40]
    with pytest.raises(PlantPoseError, match=message):
        photo.box(box)


@pytest.mark.parametrize("folder", [".", "rgb"])
def test_the_camera_around_a_photo_gives_its_depths_unit(folder, tmp_path, monkeypatch):
    save(tmp_path / folder / "a.png")
    save(tmp_path / folder / "a_depth.png", np.full((64, 96), 4000, np.uint16))
    (tmp_path / "camera.json").write_text(json.dumps(FIELDS | {"depth_scale": 0.1}))
    monkeypatch.chdir(tmp_path / folder)
    for frame in (*frames_of([Path("a.png")], None), *open_frames(tmp_path)):
        photo = frame.open()
        assert photo.camera == CAMERA
        assert np.allclose(photo.depth, 0.4)
    assert np.allclose(open_frames(tmp_path, depth_scale=0.2)[0].open().depth, 0.8)


def test_a_cameras_unit_leaves_depth_in_metres_alone(tmp_path):
    for value in (0.4, 4000.0):
        np.save(tmp_path / "a.npy", np.full((4, 4), value))
        assert np.allclose(read_depth(tmp_path / "a.npy", step_mm=0.1), 0.4)


def test_a_scenes_photos_keep_its_cameras_and_a_damaged_one_fails_alone(tmp_path):
    good = save(tmp_path / "rgb" / "000000.png")
    bad = tmp_path / "rgb" / "000001.png"
    bad.write_bytes(b"damaged")
    save(tmp_path / "depth" / "000000.png", np.full((64, 96), 4000, np.uint16))
    entry = {"cam_K": CAMERA.K.ravel().tolist(), "depth_scale": 0.1}
    (tmp_path / "scene_camera.json").write_text(json.dumps({0: entry, 1: entry}))
    given = Camera.centred(100, 96, 64)
    for lens, camera in ((None, CAMERA), (Lens(given), given)):
        frames = frames_of([good, bad], lens)
        assert frames[0].open().camera == camera
        assert np.allclose(frames[0].open().depth, 0.4)
        with pytest.raises(PlantPoseError, match="000001"):
            frames[1].open()


def test_a_photo_is_never_its_own_depth(tmp_path, monkeypatch):
    photo = save(tmp_path / "shots" / "a.png")
    monkeypatch.chdir(tmp_path)
    for folder in ("shots", "shots/../shots", photo.parent):
        assert depth_beside(photo, Path(folder)) is None
        assert depth_beside(Path("shots/a.png"), Path(folder)) is None


def test_a_photo_with_the_longest_name_has_no_depth(tmp_path):
    (frame,) = frames_of([save(tmp_path / f"{'a' * 245}-color.png")], None)
    assert frame.depth is None


def test_the_hidden_files_of_macos_are_no_frames(tmp_path):
    for name in ("000001-meta.mat", "._000001-meta.mat", "._a.png"):
        (tmp_path / name).touch()
    assert ycb_metas(tmp_path) == [tmp_path / "000001-meta.mat"]
    assert photos_in(tmp_path) == []


def write_video(path, rng, rotation=0):
    av = pytest.importorskip("av")
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", options=options) as video:
        stream = video.add_stream("mpeg4", rate=10, width=96, height=64)
        if rotation:
            stream.set_display_rotation(rotation)
        for _ in range(30):
            frame = av.VideoFrame.from_ndarray(rng.integers(0, 256, (64, 96, 3), np.uint8))
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_truncated_video_gives_its_good_frames_and_then_says_so(suffix, tmp_path, rng):
    path = write_video(tmp_path / f"a{suffix}", rng)
    whole = [pixels for pixels, _ in video_frames(path)]
    assert len(whole) == 30
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    frames = []
    with pytest.raises(PlantPoseError, match="truncated or damaged after"):
        frames.extend(pixels for pixels, _ in video_frames(path))
    assert 10 < len(frames) < 25
    assert np.array_equal(frames, whole[: len(frames)])


def test_the_camera_turns_with_a_rotated_video(tmp_path, rng):
    photo = next(video_photos(write_video(tmp_path / "a.mp4", rng, rotation=-90), CAMERA))
    assert photo.lens == Lens(CAMERA).turned(6)
