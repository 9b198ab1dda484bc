"""COCO's AP and NOCS's 3D IoU, against values from pycocotools and from geometry."""

import numpy as np
import pytest

from plantpose_addon.core.estimation.mask import Mask
from plantpose_addon.core.evaluation.average_precision import ScoredMask, TrueObject, best_first
from plantpose_addon.core.evaluation.drawn_masks import distorted_mask
from plantpose_addon.core.evaluation.nocs import iou_3d
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.lens import Lens
from plantpose_addon.core.geometry.transforms import from_Rt, rotation_about
from plantpose_addon.core.shape.symmetry import Symmetry
from plantpose_addon.formats.labelled.masks import polygon_mask
from plantpose_addon.pipeline.evaluate.detections import (
    detection_summary,
    frame_record,
    match_kind,
)

SIZE = (320, 240)
KINDS = ("apple", "pear", "lime")
# In the order of `COCOeval.stats`.
KEYS = [
    "ap",
    "ap50",
    "ap75",
    "ap_small",
    "ap_medium",
    "ap_large",
    "ar1",
    "ar10",
    "ar100",
    "ar_small",
    "ar_medium",
    "ar_large",
]
# What pycocotools gives for `random_images`, with boxes and with masks.
PYCOCOTOOLS = {
    "": [
        0.23944,
        0.35097,
        0.30845,
        0.30402,
        0.38229,
        0.32235,
        0.23428,
        0.52333,
        0.52333,
        0.52639,
        0.52786,
        0.49554,
    ],
    "mask_": [
        0.24129,
        0.34593,
        0.31266,
        0.311,
        0.36609,
        0.32633,
        0.23357,
        0.52901,
        0.52901,
        0.53264,
        0.53786,
        0.49196,
    ],
}
CUBE = np.array([[-1.0, -1, -1], [1, 1, 1]])


def ellipse(x, y, half_width, half_height):
    rows, columns = np.ogrid[: SIZE[1], : SIZE[0]]
    pixels = ((columns - x) / half_width) ** 2 + ((rows - y) / half_height) ** 2 <= 1
    return Mask.from_window(pixels, x=0, y=0, photo_size=SIZE)


def true_object(mask, **flags):
    return TrueObject(mask.box, mask.area, mask, **flags)


def random_images():
    """Each image's detections and true objects by kind, with crowds, ties and doubles.

    No lime is true, and the first image has more than 100 detections of a kind.
    """
    rng = np.random.default_rng(19)
    images = []
    for index in range(30):
        image = {}
        for kind in KINDS:
            found, truths = [], []
            for _ in range(rng.integers(5)):
                radius = rng.choice([9, 16, 30, 62])
                shape = np.array([*rng.uniform(40, 200, 2), *radius * rng.uniform(0.8, 1.2, 2)])
                is_crowd = rng.random() < 0.15
                if kind != "lime":
                    truths.append(true_object(ellipse(*shape), is_crowd=is_crowd))
                for _ in range(40 if index == 0 else rng.integers(3)):
                    moved = shape + rng.normal(0, 0.09 * radius, 4)
                    moved[2:] *= 0.4 if is_crowd else 1
                    found.append(ScoredMask(round(rng.random(), 1), ellipse(*moved)))
            image[kind] = (found, truths)
        images.append(image)
    return images


def summary_of(images):
    records = [
        frame_record(
            {kind: match_kind(best_first(found), true) for kind, (found, true) in image.items()}
        )
        for image in images
    ]
    return detection_summary(records)[0]


def test_all_figures_are_those_of_pycocotools():
    images = random_images()
    assert max(len(found) for found, _ in images[0].values()) > 100
    summary = summary_of(images)
    for prefix, expected in PYCOCOTOOLS.items():
        values = [summary[prefix + key]["value"] for key in KEYS]
        assert values == pytest.approx(expected, abs=1e-5)
    assert list(summary["ap_by_kind"]) == ["apple", "pear"]


def test_an_ignored_object_excuses_one_detection_and_a_crowd_any_number():
    wanted, other = ellipse(50, 50, 20, 20), ellipse(150, 150, 20, 20)
    found = [ScoredMask(0.9, other), ScoredMask(0.8, other), ScoredMask(0.7, wanted)]

    def ap50(**flags):
        truths = [true_object(wanted), true_object(other, **flags)]
        return summary_of([{"apple": (found, truths)}])["ap50"]

    assert ap50(is_ignored=True) == {"value": 0.5, "count": 1, "ci": None}
    assert ap50(is_crowd=True)["value"] == 1


def test_finding_nothing_scores_zero_and_no_truth_scores_nothing():
    mask = ellipse(50, 50, 20, 20)
    summary = summary_of([{"apple": ([], [true_object(mask)])}])
    assert summary["ap"]["value"] == summary["mask_ar100"]["value"] == 0
    assert "ap_large" not in summary
    assert summary_of([{"apple": ([ScoredMask(1, mask)], [])}]) == {}


def test_a_polygon_has_the_pixels_whose_centres_it_holds():
    square = np.array([[2.0, 3], [12, 3], [12, 9], [2, 9]])
    mask = polygon_mask([square], box=np.array([0, 0, 20, 20]))
    assert mask.sum() == 60
    assert mask[3:9, 2:12].all()


@pytest.mark.parametrize("k1", [-0.25, 0.25])
def test_distorting_a_mask_undoes_undistorting_it(k1):
    lens = Lens(Camera.centred(250, *SIZE), (k1,))
    taken = ellipse(260, 185, 20, 14).full()
    undistorted = lens.undistort(taken.astype(float)) > 0
    again = distorted_mask(Mask.from_window(undistorted, x=0, y=0, photo_size=SIZE), lens).full()
    assert (undistorted & taken).sum() / (undistorted | taken).sum() < 0.7
    assert (again & taken).sum() / (again | taken).sum() > 0.95


def test_the_3d_iou_is_of_volumes_wherever_the_boxes_are():
    """NOCS's uncorrected code gives another value at each of these places."""
    for place in ([0, 0, 5], [3, -2, 40]):
        T = from_Rt(t=place)
        assert iou_3d(CUBE, T, CUBE / 2, T, Symmetry()) == pytest.approx(1 / 8)
        shifted = T @ from_Rt(t=[1, 0, 0])
        assert iou_3d(CUBE, T, CUBE, shifted, Symmetry()) == pytest.approx(1 / 3)
        assert iou_3d(np.add(CUBE, [1, 0, 0]), T, CUBE, shifted, Symmetry()) == pytest.approx(1)
        assert iou_3d(CUBE, T, CUBE, T @ from_Rt(t=[3, 3, 0]), Symmetry()) == 0


def test_the_3d_iou_encloses_turned_boxes_and_forgives_symmetric_turns():
    def iou(degrees, symmetry):
        turned = from_Rt(rotation_about([0, 0, np.radians(degrees)]))
        return iou_3d(CUBE, np.eye(4), CUBE, turned, symmetry)

    assert iou(45, Symmetry()) == pytest.approx(1 / 2)
    about_z = Symmetry(axis=np.array([0.0, 0, 1]))
    assert iou(36, about_z) == pytest.approx(1)
    # Halfway between two of NOCS's 20 turns.
    assert iou(9, about_z) == pytest.approx(1 / (1 + np.sin(np.radians(18))))
    assert iou(45, Symmetry(axis=np.array([1.0, 0, 0]))) == pytest.approx(1 / 2)
