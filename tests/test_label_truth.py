"""AP through `evaluate`: against labels alone, and against true poses."""

import json
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import contents, shared
from PIL import Image

import plantpose
from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.estimation.estimate import Estimate
from plantpose_addon.core.estimation.mask import Mask
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.lens import Lens
from plantpose_addon.core.geometry.raster import depth_image
from plantpose_addon.core.geometry.transforms import from_Rt, rotation_about
from plantpose_addon.formats.categories import load_category, save_category
from plantpose_addon.formats.files import FORMAT_VERSION
from plantpose_addon.formats.ground_truth.truth import open_ground_truth
from plantpose_addon.formats.imaging.cameras import load_lens
from plantpose_addon.formats.imaging.photos import open_photo
from plantpose_addon.formats.labelled.coco import read_coco
from plantpose_addon.formats.results import predictions

CAMERA = Camera.centred(200.0, 240, 180)
# Each is the left, top, right and bottom of an apple's pixels.
CORNER = (195, 140, 215, 160)
MIDDLE = (100, 80, 130, 110)
KEYS = ("ap", "ap50", "ap75", "ar100", "mask_ap", "mask_ap50", "mask_ap75", "mask_ar100")
# What pycocotools gives for the results that the tests make, in the order of `KEYS`.
PYCOCOTOOLS = {
    "clutter-bop": [0.67541, 1.0, 1.0, 0.7, 0.44208, 0.75083, 0.50165, 0.45],
    "generated": [0.67574, 1.0, 1.0, 0.75, 0.52525, 1.0, 0.25248, 0.55],
    "tabletop": [0.64271, 0.91134, 0.75994, 0.7059, 0.53522, 0.83569, 0.59892, 0.566],
}


def painted(box):
    left, top, right, bottom = box
    pixels = np.zeros((CAMERA.height, CAMERA.width), bool)
    pixels[top:bottom, left:right] = True
    return pixels


def save_photo(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)
    Image.fromarray(blocks).resize(CAMERA.size, Image.Resampling.NEAREST).save(path)
    return path


def save_coco(folder, boxes_by_photo, name="Apples", **fields):
    """Photos `0.png` and so on, with square polygons."""
    images, annotations = [], []
    for index, boxes in enumerate(boxes_by_photo):
        images.append({"id": index, "file_name": save_photo(folder / f"{index}.png", index).name})
        for x0, y0, x1, y1 in boxes:
            outline = [x0, y0, x1, y0, x1, y1, x0, y1]
            label = {"bbox": [x0, y0, x1 - x0, y1 - y0], "segmentation": [outline]}
            annotations.append({"image_id": index, "category_id": 7, **label, **fields})
    categories = [{"id": 7, "name": name}]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(document))
    return folder


def apple_at(box, lens):
    """An apple whose mask is a box of the photo as the lens took it."""
    apple = load_category("apple")
    window = lens.undistort(painted(box).astype(float)) > 0
    mask = Mask.from_window(window, x=0, y=0, photo_size=CAMERA.size)
    offsets = np.zeros((apple.space.lattice.count, 3))
    return Estimate(apple, from_Rt(t=[0, 0, 0.5]), offsets, mask=mask)


def save_predictions(folder, boxes_by_path, lens=None, with_masks=True):
    lens = lens or Lens(CAMERA)
    save_category(load_category("apple"), folder / "categories/0")
    images = []
    for index, (path, boxes) in enumerate(boxes_by_path.items()):
        open_photo(path, lens).image.save(folder / f"{index}.png")
        found = [apple_at(box, lens) for box in boxes]
        found = found if with_masks else [replace(apple, mask=None) for apple in found]
        record = predictions.ImageRecord(
            name=str(index),
            source=str(path),
            frame=None,
            photo=f"{index}.png",
            camera=CAMERA,
            camera_origin="given",
            distance_is_approximate=True,
            seconds=0.1,
            fruit=[predictions.fruit_record(apple, CAMERA, "") for apple in found],
            sha256=predictions.file_sha256(path),
        )
        images.append(record)
    document = predictions.Predictions(FORMAT_VERSION, "dense", "", ["apple"], images)
    predictions.write_predictions(folder, document)
    return folder


def summary_of(results, truth, out, **options):
    (summary,) = plantpose.evaluate(results, truth, out, **options)["methods"].values()
    return summary


def test_labels_alone_give_ap_and_the_worst_photos_first(tmp_path):
    truth = save_coco(tmp_path / "truth", [[MIDDLE], [MIDDLE, CORNER], [CORNER]])
    found = {truth / "0.png": [MIDDLE], truth / "1.png": [(0, 0, 30, 30)]}
    ours = save_predictions(tmp_path / "ours", found)
    metrics = plantpose.evaluate(ours, truth, tmp_path / "out")

    summary = metrics["methods"]["ours"]
    assert [summary[key] for key in ("objects", "matched", "missed", "false")] == [4, 1, 3, 1]
    for key in KEYS[:3]:
        assert summary[key]["value"] == pytest.approx(26 / 101)
        assert summary[f"mask_{key}"]["value"] == pytest.approx(26 / 101)
    assert (summary["precision"]["value"], summary["recall"]["value"]) == (0.5, 0.25)
    assert "rotation_deg" not in summary and "no poses" in metrics["notes"][0]
    assert "nothing for 1 photos" in summary["notes"][0]
    assert json.loads((tmp_path / "out/metrics.json").read_text("utf-8")) == metrics
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert page.index("<b>1.png") < page.index("<b>2.png") < page.index("<b>0.png")


def test_yolo_boxes_are_scored_in_the_split_that_was_predicted(tmp_path):
    for index, split in enumerate(("train", "val")):
        photo = save_photo(tmp_path / f"yolo/images/{split}/a.png", index)
        (tmp_path / f"yolo/labels/{split}").mkdir(parents=True)
        (tmp_path / f"yolo/labels/{split}/a.txt").write_text("0 0.5 0.5 0.25 0.5")
    description = "names: [Apfel]\ntrain: images/train\nval: images/val"
    (tmp_path / "yolo/data.yaml").write_text(description)
    ours = save_predictions(tmp_path / "ours", {photo: [(90, 45, 150, 135)]})

    with pytest.raises(PlantPoseError, match="finds apple, but the labels show Apfel"):
        plantpose.evaluate(ours, tmp_path / "yolo", tmp_path / "out")
    metrics = plantpose.evaluate(ours, tmp_path / "yolo", tmp_path / "out", objects={0: "apple"})
    summary = metrics["methods"]["ours"]
    assert (summary["objects"], summary["ap"]["value"]) == (1, 1)
    assert "mask_ap" not in summary
    assert "train split" in metrics["notes"][1] and "Mask AP is not" in metrics["notes"][2]


@pytest.mark.parametrize("field", ["iscrowd", "ignore"])
def test_crowds_and_ignored_labels_are_neither_missed_nor_false(field, tmp_path):
    truth = save_coco(tmp_path / "truth", [[MIDDLE, CORNER]], **{field: 1})
    ours = save_predictions(tmp_path / "ours", {truth / "0.png": [MIDDLE]})
    summary = summary_of(ours, truth / "annotations.json", tmp_path / "out")
    assert (summary["objects"], summary["false"]) == (0, 0)


def test_predictions_in_the_undistorted_photo_meet_labels_in_the_original(tmp_path):
    lens = Lens(CAMERA, (-0.3,))
    truth = save_coco(tmp_path / "truth", [[CORNER]])
    found = {truth / "0.png": [CORNER]}
    undistorted = save_predictions(tmp_path / "undistorted", found, lens)
    with pytest.raises(PlantPoseError, match="Give the camera"):
        plantpose.evaluate(undistorted, truth, tmp_path / "out")

    for ours in (undistorted, save_predictions(tmp_path / "as-taken", found)):
        assert summary_of(ours, truth, tmp_path / "out", camera=lens)["mask_ap"]["value"] >= 0.9


def test_estimates_without_masks_are_drawn(tmp_path):
    posed = load_category("apple").mesh.moved(from_Rt(t=[0, 0, 0.5]))
    rows, columns = np.nonzero(np.isfinite(depth_image(posed, CAMERA)))
    box = [int(edge) for edge in (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)]
    truth = save_coco(tmp_path / "truth", [[box]])
    old = save_predictions(tmp_path / "old", {truth / "0.png": [CORNER]}, with_masks=False)
    summary = summary_of(old, truth, tmp_path / "out")
    assert summary["ap"]["value"] == 1 and "drawn from poses" in summary["notes"][0]


def test_other_photos_of_the_same_names_are_refused_and_the_report_stays(tmp_path):
    truth = save_coco(tmp_path / "truth", [[MIDDLE]])
    ours = save_predictions(tmp_path / "ours", {truth / "0.png": [MIDDLE]})
    plantpose.evaluate(ours, None, tmp_path / "out")
    plantpose.evaluate(ours, truth, tmp_path / "out")
    assert not (tmp_path / "out/review.json").exists()

    before = contents(tmp_path / "out")
    other = save_predictions(tmp_path / "other", {save_photo(tmp_path / "0.png", 9): [MIDDLE]})
    with pytest.raises(PlantPoseError, match="is another photo"):
        plantpose.evaluate(other, truth, tmp_path / "out")
    assert contents(tmp_path / "out") == before


def disturbed_truth(folder):
    """Results in which each true object is turned and moved a little."""
    rng = np.random.default_rng(19)
    results = {}
    for frame in open_ground_truth(folder).frames:
        results[frame.ids] = []
        for true in frame.objects:
            T = true.T_camera_model @ from_Rt(rotation_about(rng.normal(0, 0.1, 3)))
            T[:3, 3] += rng.normal(0, 0.004, 3)
            label = true.model.kind if true.model.category else true.model.number
            results[frame.ids].append(plantpose.Result(label, T, rng.random()))
    return results


def apples_on_labels(folder):
    """Results with an apple's shape at about each label's place, and of its kind."""
    rng = np.random.default_rng(19)
    camera = load_lens(folder / "camera.json").camera
    mesh = load_category("apple").mesh
    results = {}
    for photo in read_coco(folder / "annotations.json").photos:
        results[photo.path] = []
        for label in photo.fruit:
            low, high = label.box.reshape(2, 2) + rng.normal(0, 1, (2, 2))
            distance = camera.fx * mesh.extent[0] / np.mean(high - low)
            T = from_Rt(t=distance * camera.rays((low + high) / 2))
            results[photo.path].append(plantpose.Result(label.name, T, rng.random(), mesh=mesh))
    return results


def stored_dataset(folder):
    with tarfile.open(Path(__file__).parent / "releases/0.3.0.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "dataset"


@pytest.mark.parametrize("name", PYCOCOTOOLS)
def test_ap_is_that_of_pycocotools(name, tmp_path):
    truth = stored_dataset(tmp_path) if name == "generated" else shared(f"field/{name}")
    results = apples_on_labels(truth) if name == "tabletop" else disturbed_truth(truth)
    summary = summary_of({"mine": results}, truth, tmp_path / "out")
    assert [summary[key]["value"] for key in KEYS] == pytest.approx(PYCOCOTOOLS[name], rel=0.01)
