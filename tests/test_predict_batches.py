"""`predict` on many files: resuming, moving, bad inputs among good ones, and failed evidence."""

import csv
import errno
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import Stop, contents, drawn_banana, needs, read_estimates, wall_depth
from msgspec.structs import replace
from PIL import Image

from plantpose_addon.cli import main
from plantpose_addon.core.display.drawing import MAGENTA
from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.estimation.estimate import Estimate
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.transforms import from_Rt, rotation_about
from plantpose_addon.formats.files import json_bytes
from plantpose_addon.formats.meshes import read_mesh
from plantpose_addon.formats.results import prediction_store
from plantpose_addon.formats.results.predictions import read_predictions, source_file
from plantpose_addon.pipeline.predict import predict
from plantpose_addon.pipeline.predictor import Predictor

CAMERA = Camera.centred(400.0, 320, 240)
SMALL = Camera.centred(80.0, 64, 48)
POSE = from_Rt(rotation_about([0, 0, 0.4]) @ rotation_about([2.9, 0, 0]), [0.03, -0.02, 0.5])
BOX = [10, 10, 40, 40]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def calls(monkeypatch, banana):
    """The photos that were predicted on. Each gets one fruit, or one in each box."""
    names = []

    def quick(self, photo, boxes=None, length_mm=None, **options):
        names.append(Path(photo.name).name)
        lefts = [0] if boxes is None else [box[0] for box in boxes]
        offsets = np.zeros((banana.space.lattice.count, 3))
        distance = 1.0 if length_mm is None else length_mm / 100
        return [Estimate(banana, from_Rt(t=(x / 1000, 0, distance)), offsets) for x in lefts]

    monkeypatch.setattr(Predictor, "__call__", quick)
    return names


@pytest.fixture(scope="module")
def photo(banana):
    return drawn_banana(banana, POSE, CAMERA)


def save(*names):
    """Small photos that differ from each other."""
    for index, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", SMALL.size, (10 * index, 90, 90)).save(name)


def save_depth(name, millimetres=500):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((48, 64), millimetres, np.uint16)).save(name)


def names_in(folder):
    return [image.name for image in read_predictions(Path(folder)).images]


def text_of(errors):
    return "\n".join(map(str, errors))


def assert_whole(folder):
    """Each listed fruit has the mesh that its record describes."""
    predictions = read_predictions(folder)
    estimates = (
        read_estimates(folder, predictions, predictions.images) if predictions.images else []
    )
    for image, image_estimates in zip(predictions.images, estimates, strict=True):
        for fruit, estimate in zip(image.fruit, image_estimates, strict=True):
            written = read_mesh(folder / fruit.mesh)
            assert np.allclose(written.vertices, estimate.mesh().vertices, atol=1e-6)


def test_a_stopped_run_goes_on_where_it_was(calls):
    def stop_at_the_third(progress):
        if progress.done == 2:
            assert names_in("out") == ["a", "b"]
            raise Stop

    save("in/a.png", "in/b.png", "in/c.png")
    with pytest.raises(Stop):
        predict("in", "out", report=stop_at_the_third)
    outcome = predict("in", "out")
    assert calls == ["a.png", "b.png", "c.png"]
    assert (len(outcome.images), outcome.resumed) == (3, 2)


def test_a_rerun_that_is_killed_at_any_moment_leaves_a_whole_folder(calls, monkeypatch):
    save("in/a.png", "in/b.png")
    predict("in", "out", boxes=[BOX, BOX])
    moments = []
    rename = Path.replace

    def copy_and_rename(path, target):
        if "categories" not in path.parts:
            moments.append(Path(shutil.copytree("out", f"killed-{len(moments)}")))
        return rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_and_rename)
        predict("in/a.png", "out", boxes=[BOX], length_mm=200)
    assert len(moments) > 5
    for folder in moments:
        assert_whole(folder)
        assert "b" in names_in(folder)
        predict("in/a.png", folder, boxes=[BOX], length_mm=200)
        assert sorted(names_in(folder)) == ["a", "b"]
        assert sorted(path.name for path in folder.glob("fruit*")) == ["fruit.csv"]
        assert contents(folder / "meshes") == contents("out/meshes")
    assert sorted(contents("out/meshes")) == ["a_0.ply", "b_0.ply", "b_1.ply"]


def test_a_full_disk_loses_nothing_that_was_finished(calls, monkeypatch, capsys):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    save("in/a.png", "in/b.png")
    with monkeypatch.context() as patch:
        patch.setattr(prediction_store, "write_predictions", full)
        assert main(["predict", "in", "--out", "out"]) == 1
    assert "same command again" in capsys.readouterr().err
    assert main(["predict", "in", "--out", "out"]) == 0
    assert calls == ["a.png", "b.png"]
    assert names_in("out") == ["a", "b"]


def test_the_cost_of_saving_is_linear(calls, monkeypatch):
    save("a.png")
    (record,) = predict("a.png", "out").images
    lengths = []
    monkeypatch.setattr(
        prediction_store, "write_predictions", lambda _, stored: lengths.append(len(stored.images))
    )
    store = prediction_store.PredictionStore(Path("out"), read_predictions(Path("out")))
    for number in range(300):
        store.add(replace(record, name=str(number), fruit=[]), files={})
    assert lengths[-1] > 270
    assert sum(lengths) < 12 * 300


def test_whatever_decides_a_result_has_it_predicted_again(calls):
    save("a.png")
    save_depth("a_depth.png")
    options = {}
    for change in (
        {},
        {"camera": SMALL},
        {"camera": Camera.centred(90.0, 64, 48)},
        {"min_score": 0.2},
        {"usual_length_mm": 100},
        {"boxes": [BOX]},
        {"boxes": [[11, 10, 40, 40]]},
        {"depth": True},
        {"depth_scale": 0.1},
        {"refine": "slide"},
    ):
        options |= change
        assert predict("a.png", "out", **options).resumed == 0, change
    assert predict("a.png", "out", **options).resumed == 1
    for alter in (
        lambda: save_depth("a_depth.png", 501),
        lambda: Image.new("RGB", SMALL.size).save("a.png"),
        Path("out/meshes/a_0.ply").unlink,
    ):
        alter()
        assert predict("a.png", "out", **options).resumed == 0
    assert names_in("out") == ["a"]


def test_a_photo_is_known_after_a_move_and_each_copy_has_its_result(calls):
    save("old/A/a.png")
    shutil.copy("old/A/a.png", "old/A/copy.png")
    Path("old/B").mkdir()
    predict("old/A/a.png", "old/out")
    predict(["old/B/../A", "old/A"], "old/out")
    assert names_in("old/out") == ["a", "copy"]

    Path("old").rename("new")
    first = read_predictions(Path("new/out")).images[0]
    assert source_file(first, Path("new/out")).samefile("new/A/a.png")
    predict("new/A", "new/out")
    Path("new/A").rename("photos")
    Path("photos/copy.png").rename("photos/0.png")
    predict("photos", "new/out")
    Path("new/out").rename("alone")
    predict("photos", "alone")
    assert calls == ["a.png", "copy.png"]
    images = read_predictions(Path("alone")).images
    assert [source_file(image, Path("alone")).name for image in images] == ["a.png", "0.png"]


def test_a_moved_photo_of_the_first_release_is_not_doubled(calls):
    save("old/a.png")
    predict("old", "out")
    document = json.loads(Path("out/predictions.json").read_text())
    for key in ("sha256", "source_folder", "settings_sha256"):
        del document["images"][0][key]
    Path("out/predictions.json").write_text(json.dumps(document))
    Path("old").rename("new")
    predict("new", "out")
    assert names_in("out") == ["a"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_latin_1_and_long_names_work(calls):
    folder = os.fsdecode(b"\xe9t\xe9")
    save(os.fsdecode(b"\xe9t\xe9/caf\xe9.png"), f"{folder}/{'x' * 230}.png")
    for _ in range(2):
        assert main(["predict", folder, "--out", f"{folder}/out"]) == 0
    assert len(calls) == 2
    out = Path(folder, "out")
    assert all(source_file(image, out).is_file() for image in read_predictions(out).images)


@needs("av")
def test_a_video_resumes_at_its_frame_and_a_shorter_one_replaces_it(calls):
    import av

    def write_video(frame_count):
        with av.open("clip.mp4", "w") as video:
            stream = video.add_stream("mpeg4", rate=5, width=64, height=48)
            for _ in range(frame_count):
                video.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), "u1"))))
            video.mux(stream.encode(None))

    def stop_after_two(progress):
        if len(calls) == 2:
            raise Stop

    write_video(3)
    with pytest.raises(Stop):
        predict("clip.mp4", "out", track=False, report=stop_after_two)
    assert predict("clip.mp4", "out", track=False).resumed == 2
    assert len(calls) == 3
    write_video(1)
    predict("clip.mp4", "out", track=False)
    assert names_in("out") == ["clip-000000"]
    assert list(contents("out/meshes")) == ["clip-000000_0.ply"]


def test_a_run_without_a_result_leaves_no_folder(calls):
    Path("empty").mkdir()
    Path("broken.jpg").write_bytes(b"\xff\xd8\xff")
    for source, message in (
        ("empty", "no photos"),
        ("broken.jpg", "broken"),
        ("no.png", "no such"),
    ):
        with pytest.raises(PlantPoseError, match=message):
            predict(source, "results/out")
    assert not Path("results").exists()


def test_a_strangers_predictions_file_is_left_alone(calls):
    save("a.png")
    Path("out").mkdir()
    Path("out/predictions.json").write_text('{"images": []}')
    with pytest.raises(PlantPoseError, match="did not write"):
        predict("a.png", "out")
    assert [path.name for path in Path("out").iterdir()] == ["predictions.json"]
    assert not calls


def test_subfolders_are_searched_and_all_else_is_named(calls):
    save("in/a.png", "in/day 2/b.png", "in/a_mask.png", "in/masks/a.png", "in/depth/a.png")
    for name in ("in/raw.CR2", "in/a.dng", "in/more.zip", "in/notes.txt"):
        Path(name).write_bytes(b"0")
    predict("in/a.png", "in/earlier")
    for _ in range(2):
        outcome = predict(["in", "gone.png"], "in/out")
    assert [image.name for image in outcome.images] == ["a", "b"]
    assert len(outcome.failures) == 2
    assert all(name in text_of(outcome.failures) for name in ("raw.CR2", "gone.png"))
    for name in ("a_mask.png", "masks", "depth", "earlier", "a.dng", "more.zip"):
        assert str(Path("in", name)) in text_of(outcome.unused)


def test_a_camera_file_beside_the_photos_is_used(calls):
    save("in/a.png", "in/other/b.png")
    Path("in/camera.json").write_bytes(json_bytes(SMALL))
    Path("in/other/camera.json").write_text("{")
    for source in ("in/a.png", "in"):
        outcome = predict(source, "out")
        assert [image.camera for image in outcome.images] == [SMALL]
    assert "camera.json" in text_of(outcome.failures)


def test_each_photo_gets_its_own_depth_or_is_named(calls):
    save("shots/a.png", "shots/b.png")
    save_depth("shots/a_depth.png")
    outcome = predict("shots", "out", camera=SMALL, depth="shots")
    assert calls == ["a.png"]
    assert "b.png" in text_of(outcome.failures)
    assert not outcome.unused

    save("days/1/x.png", "days/2/x.png", "days/3/x.png")
    save_depth("z/1/x.png")
    save_depth("z/x.png")
    outcome = predict("days", "out", camera=SMALL, depth="z")
    assert [Path(image.source).parent.name for image in outcome.images] == ["1"]
    assert len(outcome.failures) == 2

    save("rig/rgb/x.png", "rig/right/x.png")
    save_depth("rig/depth/x.png")
    outcome = predict("rig", "out", camera=SMALL, depth=True)
    assert [Path(image.source).parent.name for image in outcome.images] == ["rgb"]
    assert "another photo" in text_of(outcome.failures)


def test_boxes_are_keyed_by_relative_paths(calls):
    save("in/1/a.png", "in/2/a.png", "in/b.png")
    boxes = {"1/a.png": [BOX], ".\\2\\a.png": [BOX, BOX], "b.png": [], "c.png": [BOX]}
    Path("boxes.json").write_text(json.dumps(boxes))
    outcome = predict("in", "out", boxes="boxes.json")
    counts = {Path(image.source).parent.name: len(image.fruit) for image in outcome.images}
    assert counts == {"1": 1, "2": 2, "in": 0}
    assert "c.png" in text_of(outcome.unused)

    with pytest.raises(PlantPoseError, match=r"ambiguous.*such as 1/a\.png"):
        predict("in", "refused", boxes={"a.png": [BOX]})
    Path("boxes.json").write_text('{"b.png": [[1, 1, 9, 9]], "b.png": []}')
    with pytest.raises(PlantPoseError, match="more than once"):
        predict("in", "refused", boxes="boxes.json")
    assert not Path("refused").exists()


def test_a_bad_box_loses_no_other_and_is_named_again_on_resuming(calls):
    save("in/a.png", "in/b.png")
    boxes = {"a.png": [[63, 0, 64, 40], [1, 2, 3], BOX], "b.png": [None]}
    for _ in range(2):
        outcome = predict("in", "out", boxes=boxes)
        assert [len(image.fruit) for image in outcome.images] == [1]
        assert len(outcome.failures) == 3
    assert calls == ["a.png"]


def test_failed_evidence_is_marked_everywhere_and_fails_its_input(photo, banana, capsys):
    depth = wall_depth(banana.mesh.moved(POSE), CAMERA)
    Path("in").mkdir()
    Path("in/camera.json").write_bytes(json_bytes(CAMERA))
    for name, factor in (("good", 1), ("bad", 10)):
        Image.fromarray(photo).save(f"in/{name}.png")
        np.save(f"in/{name}_depth.npy", depth * factor)
    assert main(["predict", "in", "--depth", "--out", "out"]) == 1
    printed = capsys.readouterr()
    assert "failed: " in printed.err
    assert "approximate: the evidence" in printed.out

    bad, good = json.loads(Path("out/predictions.json").read_text())["images"]
    rows = csv.DictReader(Path("out/results.csv").read_text().splitlines())
    for image, row in zip((bad, good), rows, strict=True):
        has_failed = image is bad
        (fruit,) = image["fruit"]
        assert fruit["evidence_failed"] == image["distance_is_approximate"] == has_failed
        assert (float(row["score"]) == 0) == has_failed
        assert (b"evidence failed" in Path("out", fruit["mesh"]).read_bytes()) == has_failed
        overlay = np.asarray(Image.open(f"out/overlays/{image['name']}.jpg"), int)
        assert (np.abs(overlay - MAGENTA).max(axis=2) < 20).any() == has_failed

    with pytest.raises(PlantPoseError, match=r"kept and marked.*`depth_scale`"):
        predict("in/bad.png", "out", depth=True)
    assert names_in("out") == ["bad", "good"]


def test_masks_are_stored_and_read_back(photo):
    Image.fromarray(photo).save("a.png")
    predict("a.png", "out", camera=CAMERA)
    stored = read_predictions(Path("out"))
    ((estimate,),) = read_estimates(Path("out"), stored, stored.images)
    (fruit,) = stored.images[0].fruit
    counts = fruit.mask.counts
    mask = np.repeat(np.arange(len(counts)) % 2, counts).reshape(fruit.mask.size, order="F") > 0
    true_mask = (photo != 170).any(axis=2)
    assert (mask & true_mask).sum() > 0.8 * (mask | true_mask).sum()
    assert np.array_equal(estimate.mask.full(), mask)
    assert tuple(estimate.visible_box) == fruit.visible_box
    assert estimate.visible_share == fruit.visible_share > 0.8


def test_a_cut_off_fruit_is_marked_and_counted(photo, capsys):
    Image.fromarray(photo[:, :230]).save("a.png")
    assert main(["predict", "a.png", "--box", "110", "60", "230", "150", "--out", "out"]) == 0
    assert "1 fruit cut off by the frame's edge" in capsys.readouterr().out
    stored = read_predictions(Path("out"))
    ((estimate,),) = read_estimates(Path("out"), stored, stored.images)
    assert estimate.is_cut_off


def test_views_are_timed_and_survive_a_bad_photo(photo, banana):
    T_world_second = from_Rt(t=(0.1, 0, 0))
    Path("in").mkdir()
    Image.fromarray(photo).save("in/a.png")
    Image.fromarray(drawn_banana(banana, np.linalg.inv(T_world_second) @ POSE, CAMERA)).save(
        "in/b.png"
    )
    Path("in/c.png").write_bytes(b"broken")
    views = {"a.png": np.eye(4), "b.png": T_world_second, "c.png": np.eye(4)}
    Path("views.json").write_bytes(json_bytes(views))
    for resumed in (0, 2):
        outcome = predict("in", "out", camera=CAMERA, views="views.json")
        assert outcome.resumed == resumed
        assert [image.fruit[0].size_from for image in outcome.images] == ["views", "views"]
        assert all(image.seconds > 0.005 for image in outcome.images)
        assert "c.png" in text_of(outcome.failures)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict a.png --camera a --camera b", "more than once"),
        ("predict a.png --depth --depth d.png", "more than once"),
        ("generate --scenes 1 --seed 0 --seed 1", "more than once"),
        ("align a.ply --preset banana --preset apple", "more than once"),
        ("predict a.png --depth-scale 1", "--depth-scale has no effect without --depth"),
        ("predict a.png --refine slide", "--refine has no effect without --depth"),
        ("align a.ply --preset banana --mesh-units cm", "no effect without --mesh"),
    ],
)
def test_repeated_and_idle_options_are_refused(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*arguments.split(), "--out", "out"])
    assert message in capsys.readouterr().err


def test_a_detector_beside_boxes_is_named(calls, capsys):
    save("a.png")
    assert (
        main(
            [
                "predict",
                "a.png",
                "--box",
                "10",
                "10",
                "40",
                "40",
                "--detector",
                "mine",
                "--out",
                "out",
            ]
        )
        == 0
    )
    assert "See --detector." in capsys.readouterr().err


@pytest.mark.parametrize("words", ["a.png --out out ./-b.png", "--out out -- a.png -b.png"])
def test_photos_may_be_typed_after_the_options(calls, words):
    save("a.png", "-b.png")
    assert main(["predict", *words.split()]) == 0
    assert len(json.loads(Path("out/predictions.json").read_text())["images"]) == 2
