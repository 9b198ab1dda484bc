"""`predict` on clips: the table, meshes and video of tracks, resuming, and recordings."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest
from conftest import Stop, contents, needs
from PIL import Image
from recorder import Recorder

from plantpose_addon.cli import main
from plantpose_addon.core.estimation.estimate import Estimate
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.transforms import from_Rt
from plantpose_addon.formats.imaging.frame_files import photos_in
from plantpose_addon.formats.imaging.images import video_frames
from plantpose_addon.formats.imaging.videos import frame_rate, write_video
from plantpose_addon.formats.meshes import read_mesh
from plantpose_addon.pipeline.predict import predict
from plantpose_addon.pipeline.predictor import Predictor

pytestmark = needs("av")

CAMERA = Camera.centred(80.0, 64, 48)
GREY_STEP = 20
OPTIONS = {"model": "banana", "camera": CAMERA}


@pytest.fixture(autouse=True)
def looks(monkeypatch, tmp_path, banana):
    """The frames that were looked at. All show a banana, 1 a ghost, and later ones a second."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    numbers = []

    def quick(self, photo, boxes=None, **options):
        number = round(photo.pixels.mean() / GREY_STEP)
        numbers.append(number)
        shown = {(0.01 * number, -0.15): 0.8}
        if number == 1:
            shown[0.3, 0.2] = 0.55
        if number >= 2:
            shown[-0.2, 0.15] = 0.95
        offsets = np.zeros((banana.space.lattice.count, 3))
        size_from = "category" if photo.depth is None else "depth"
        category = self.categories[0]
        fields = {"size_from": size_from, "given_id": boxes[0].id if boxes else None}
        return [
            Estimate(category, from_Rt(t=(*xy, 1)), offsets, score=score, **fields)
            for xy, score in shown.items()
        ]

    monkeypatch.setattr(Predictor, "__call__", quick)
    return numbers


def frames(count):
    return [np.full((48, 64, 3), GREY_STEP * number, np.uint8) for number in range(count)]


def rows(path="out/tracks.csv"):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def test_a_video_gives_a_row_and_a_mesh_for_each_track_and_an_overlay_video(capsys):
    write_video(Path("row.mp4"), frames(7), rate=5)
    assert main(["predict", "row.mp4", "--model", "banana", "--out", "out"]) == 0
    assert "Counted 2 fruit in row: banana 2.\nFound 2 fruit in 7" in capsys.readouterr().out
    assert [(row["track"], row["frames"], row["first_frame"]) for row in rows()] == [
        ("1", "7", "0"),
        ("2", "5", "2"),
    ]
    assert list(contents("out/tracks")) == ["row_1.ply", "row_2.ply"]
    assert len(list(video_frames(Path("out/overlays/row.mp4")))) == 7
    assert frame_rate(Path("out/overlays/row.mp4")) == 5
    images = json.loads(Path("out/predictions.json").read_text())["images"]
    tracks = [sorted(fruit["track"] for fruit in image["fruit"]) for image in images]
    assert tracks == [[1], [1], *[[1, 2]] * 5]

    predict("row.mp4", "out", model="banana", track=False)
    assert not [name for name in contents("out") if "tracks" in name or name.endswith(".mp4")]


def test_a_stopped_clip_resumes_with_its_numbers_and_spares_the_users_files(looks):
    write_video(Path("row.mp4"), frames(7), rate=5)

    def stop(progress):
        if 3 in looks:
            raise Stop

    with pytest.raises(Stop):
        predict("row.mp4", "out", report=stop, **OPTIONS)
    Path("out/tracks/row_1.ply").write_text("mine")
    looks.clear()
    outcome = predict("row.mp4", "out", **OPTIONS)
    assert (outcome.resumed, min(looks)) == (4, 4)
    assert outcome.counts == {"row": {"banana": 2}}
    assert [row["frames"] for row in rows()] == ["7", "5"]
    assert Path("out/tracks/row_1.ply").read_text() == "mine"

    looks.clear()
    before = contents("out")
    assert predict("row.mp4", "out", **OPTIONS).resumed == 7
    assert not looks and contents("out") == before

    write_video(Path("row.mp4"), frames(1), rate=5)
    assert predict("row.mp4", "out", **OPTIONS).counts == {"row": {"banana": 1}}
    assert len(rows()) == len(list(video_frames(Path("out/overlays/row.mp4")))) == 1


def test_each_folder_is_a_clip_in_natural_order_and_a_bad_frame_is_skipped(looks):
    for folder in (Path("a/rgb"), Path("b/rgb")):
        folder.mkdir(parents=True)
        for number, pixels in enumerate(frames(5)):
            Image.fromarray(pixels).save(folder / f"{number + 8}.png")
    Path("a/rgb/11.png").write_bytes(b"damaged")
    outcome = predict(["a", "b"], "out", track=True, **OPTIONS)
    assert list(dict.fromkeys(looks)) == [0, 1, 2, 4, 3]
    assert outcome.counts == {"rgb": {"banana": 2}, "rgb-2": {"banana": 2}}
    assert ["11.png" in failure.message for failure in outcome.failures] == [True]
    assert not predict("b", "untracked", **OPTIONS).counts


@needs("rosbags")
@pytest.mark.parametrize("kind", ["bag", "db3"])
def test_a_recording_is_tracked_in_its_world_with_its_depth(kind):
    Path("bags").mkdir()
    with Recorder(Path("bags"), kind) as bag:
        bag.camera("/color/camera_info", 1, CAMERA)
        for number, pixels in enumerate(frames(4)):
            time = 1 + number / 10
            bag.transform("/tf", time, "odom", "optical", position=(5 - 0.01 * number, 0, 0))
            bag.image("/color/image_raw", time, pixels, "rgb8")
            bag.image("/depth/image", time, np.full((48, 64), 1000, np.uint16), "16UC1")
    outcome = predict("bags", "out", model="banana")
    assert not outcome.failures and not outcome.unused
    assert outcome.images[0].name == "run-000000"
    first = rows()[0]
    assert (first["clip"], first["size_from"]) == ("run", "depth")
    assert float(first["world_x_m"]) == pytest.approx(5, abs=0.002)
    assert read_mesh(Path("out", first["mesh"])).bounds[:, 0] == pytest.approx(5, abs=0.12)
    assert frame_rate(outcome.videos[0]) == pytest.approx(10)


def test_a_mask_beside_its_photo_is_no_frame(tmp_path):
    photos = ["a.jpg", "b-color.png", "b_label.jpg", "c_mask.png"]
    for name in (*photos, "a_mask.png", "a.mask.png", "mask_a.png", "b-label.png"):
        (tmp_path / name).touch()
    assert [path.name for path in photos_in(tmp_path)] == photos
