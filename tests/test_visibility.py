"""Each fruit's visible mask, and boxes that give no fruit."""

import numpy as np
import pytest
from conftest import drawn_banana

from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.estimation.estimate import Estimate
from plantpose_addon.core.estimation.mask import Mask
from plantpose_addon.core.estimation.visibility import with_rendered_masks
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.raster import depth_image, rasterise
from plantpose_addon.core.geometry.transforms import from_Rt, rotation_about
from plantpose_addon.pipeline.predictor import Predictor

CAMERA = Camera.centred(400.0, 320, 240)
R = rotation_about([0, 0, 0.4]) @ rotation_about([2.9, 0, 0])
POSE = from_Rt(R, [0.03, -0.02, 0.5])


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


def share_in_frame(mesh):
    return rasterise(mesh, CAMERA).mask.sum() / rasterise(mesh, CAMERA, overscan=1).mask.sum()


@pytest.mark.parametrize("density", [0, 0.03, 0.5, 0.9, 1])
@pytest.mark.parametrize("window", [np.s_[:, :], np.s_[2:5, 3:6], np.s_[:, 2:5], np.s_[4:, 6:]])
def test_run_lengths_are_cocos_and_lead_back(density, window, rng):
    image = np.zeros((7, 9), bool)
    image[window] = rng.random(image[window].shape) < density
    counts = Mask.from_window(image, x=0, y=0, photo_size=(9, 7)).run_lengths()
    assert all(counts[1:])
    assert np.array_equal(np.repeat(np.arange(len(counts)) % 2, counts), image.ravel(order="F"))
    assert np.array_equal(Mask.from_run_lengths(counts, (9, 7)).full(), image)


def test_the_mask_leaves_out_what_hides_the_fruit(banana, predictor):
    photo = drawn_banana(banana, POSE, CAMERA)
    amodal = (photo != 170).any(axis=2)
    (clear,) = predictor(photo, CAMERA)
    assert iou(clear.mask.full(), amodal) > 0.9
    assert clear.visible_share > 0.95
    assert clear.mask.pixels.size < amodal.size / 4
    assert np.allclose(clear.visible_box, CAMERA.box(banana.mesh.moved(POSE).vertices), atol=4)

    photo[:, 170:200] = (40, 60, 160)
    visible = amodal.copy()
    visible[:, 170:200] = False
    (hidden,) = predictor(photo, CAMERA)
    assert iou(hidden.mask.full(), visible) > 0.85
    assert hidden.visible_share == pytest.approx(visible.sum() / amodal.sum(), abs=0.08)


def test_what_lies_outside_the_frame_counts_as_hidden(banana, predictor):
    T = from_Rt(R, [0.16, -0.02, 0.5])
    (found,) = predictor(drawn_banana(banana, T, CAMERA), CAMERA)
    assert found.visible_share == pytest.approx(share_in_frame(banana.mesh.moved(T)), abs=0.12)
    assert found.visible_box[2] == CAMERA.width - 0.5


def test_a_method_without_masks_gets_those_of_its_meshes(banana):
    offsets = np.zeros((banana.space.lattice.count, 3))
    poses = [POSE, from_Rt(rotation_about([0, 0, 1.5]), [0.03, 0, 0.4]), from_Rt(R, [-0.2, 0, 0.5])]
    behind, before, cut = with_rendered_masks([Estimate(banana, T, offsets) for T in poses], CAMERA)
    amodal, occluder = (np.isfinite(depth_image(each.mesh(), CAMERA)) for each in (behind, before))
    visible = amodal & ~occluder
    assert iou(behind.mask.full(), visible) > 0.95
    assert behind.visible_share == pytest.approx(visible.sum() / amodal.sum(), abs=0.02)
    assert before.visible_share == 1
    assert cut.visible_share == pytest.approx(share_in_frame(cut.mesh()), abs=0.07)


def test_a_bad_or_empty_box_is_reported_and_the_others_are_used(banana, predictor):
    photo = drawn_banana(banana, POSE, CAMERA)
    boxes = [[318, 0, 330, 90], CAMERA.box(banana.mesh.moved(POSE).vertices), [5, 190, 45, 230]]
    skipped = []
    assert len(predictor(photo, CAMERA, boxes, on_skipped_box=skipped.append)) == 1
    thin, empty = map(str, skipped)
    assert "318" in thin
    assert "No banana was found in the box [5.0, 190.0" in empty
    with pytest.raises(PlantPoseError, match="318"):
        predictor(photo, CAMERA, boxes)


def test_an_unknown_model_lists_the_shipped_ones():
    with pytest.raises(PlantPoseError, match=r"quince is neither .*\(banana, apple"):
        Predictor("quince")


@pytest.mark.parametrize("min_score", [-0.1, 50, np.nan])
def test_a_minimum_score_outside_0_to_1_is_refused(min_score):
    with pytest.raises(PlantPoseError, match="from 0 to 1"):
        Predictor(min_score=min_score)
