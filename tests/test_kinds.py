"""Finding fruit of several kinds: votes, scales, the classifier and sets of models."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import drawn_banana, needs, shared, wall_depth
from msgspec import structs
from PIL import Image

from plantpose_addon import presets
from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.estimation.detection import Detection, apart_from, box_iou
from plantpose_addon.core.estimation.kinds import (
    COLOUR_FEATURES,
    NOTHING,
    OTHER,
    KindHead,
    kind_crop,
    with_colours,
)
from plantpose_addon.core.estimation.scales import fuse_scales
from plantpose_addon.core.estimation.votes import STRIDE, boxes_from_votes
from plantpose_addon.core.evaluation.box_counts import BoxCounts, NamedBox, count_boxes
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.crop import GREY
from plantpose_addon.core.geometry.transforms import from_Rt, rotation_about
from plantpose_addon.formats import model_sets
from plantpose_addon.formats.categories import lacks_only_varieties, load_category
from plantpose_addon.formats.classifiers import Examples, read_head
from plantpose_addon.formats.ground_truth.truth import open_ground_truth
from plantpose_addon.formats.models import SHIPPED, Model
from plantpose_addon.pipeline.estimators.classifier import Classifier, least_useful_score
from plantpose_addon.pipeline.estimators.detectors import VotingDetector
from plantpose_addon.pipeline.estimators.round import RoundEstimator
from plantpose_addon.pipeline.predictor import Predictor

CAMERA = Camera.centred(400.0, 320, 240)


@pytest.fixture(scope="module")
def every_kind():
    return Predictor()


def cells_voting_for(boxes, logits_of_kinds):
    """A detector's outputs, in which the cells in each box's ellipse vote for that box."""
    y, x = (np.indices((24, 32)) + 0.5) * STRIDE
    logits = np.full((len(logits_of_kinds), 24, 32), -9.0)
    distances = np.ones((4, 24, 32))
    for left, top, right, bottom in boxes:
        across = (2 * x - left - right) / (right - left)
        down = (2 * y - top - bottom) / (bottom - top)
        inside = across**2 + down**2 < 1
        logits[:, inside] = np.array(logits_of_kinds)[:, None]
        distances[:, inside] = np.stack([x - left, y - top, right - x, bottom - y])[:, inside]
    return logits, distances


def test_doubt_about_the_kind_does_not_lower_a_fruits_score():
    box = [40, 40, 100, 100]
    (found,) = boxes_from_votes(*cells_voting_for([box], [4, 4.2, 4]), ["a", "b", "c"])
    np.testing.assert_allclose(found.box, box)
    assert found.score > 0.95
    assert found.category == "b"
    assert sum(found.shares.values()) == pytest.approx(1)


def test_a_box_between_two_fruit_scores_little():
    boxes = [[40, 40, 100, 100], [100, 40, 160, 100]]
    logits, distances = cells_voting_for(boxes, [5])
    logits[:, 5:12, 12] = 5
    y = (np.arange(5, 12) + 0.5) * STRIDE
    distances[:, 5:12, 12] = [30 + 0 * y, y - 40, 30 + 0 * y, 100 - y]
    found = boxes_from_votes(logits, distances, ["a"])
    assert [detection.score > 0.5 for detection in found] == [True, True, False]
    assert (box_iou(np.array(boxes), np.array([d.box for d in found[:2]])).max(axis=1) > 0.9).all()


def seen(*box, score=0.9):
    return Detection(np.array(box, float), score, "a", {"a": 1.0})


def test_a_box_that_suitable_scales_do_not_see_is_doubted():
    fruit = seen(0, 0, 60, 60)
    speck = seen(100, 0, 160, 60)
    tiny = seen(200, 0, 220, 20)
    fused = fuse_scales({0.1: [], 0.4: [fruit], 0.7: [fruit], 1.2: [fruit, speck, tiny]})
    scores = {int(detection.box[0]): detection.score for detection in fused}
    assert scores[0] == pytest.approx(0.9, abs=0.02)
    assert scores[100] < 0.35
    assert scores[200] > 0.6


def test_an_added_detector_only_adds_what_the_first_has_not_found():
    first = [seen(0, 0, 50, 50, score=0.6)]
    second = [seen(2, 2, 52, 52), seen(100, 0, 150, 50)]
    assert apart_from(second, first) == [second[1]]


def test_a_crop_is_centred_on_its_box_and_grey_beyond_the_photo():
    pixels = np.zeros((100, 100, 3), np.uint8)
    pixels[20:60, :40] = 255
    crop = kind_crop(Image.fromarray(pixels), np.array([-0.5, 19.5, 39.5, 59.5]), side=50)
    assert (crop[:, :5] == GREY).all()
    assert (crop[6:44, 6:44] == 255).all()
    assert (crop[:4, 6:] == 0).all()


def test_crops_that_look_alike_share_their_evidence():
    hidden = np.vstack([np.eye(3), np.zeros(3)])
    output = np.array([[0, 0, 0], [20, 0, 0], [0, 20, 0], [0, 0, 0]])
    head = KindHead(["a", OTHER, NOTHING], hidden, output)
    doubtful = [1, 0.1, 0.15]
    alike = np.array([doubtful, [1, 0.3, 0], [1, 0.3, 0]])
    unlike = np.array([doubtful, [0, 0.3, 0], [0, 0.3, 0]])
    assert head.probabilities(alike)[0].argmax() == 0
    assert head.probabilities(unlike)[0].argmax() == 1


def test_few_crops_of_a_full_bin_are_run_and_an_odd_fruit_still_is(monkeypatch):
    pixels = np.full((240, 320, 3), (200, 30, 30), np.uint8)
    pixels[200:, 280:] = (220, 200, 40)
    bin_of_fruit = [
        seen(x, y, x + 39, y + 39) for y in range(0, 240, 40) for x in range(0, 320, 40)
    ]
    classifier = Classifier(Model(SHIPPED / "classifier"))
    looked_at = []

    def features(image, boxes):
        looked_at.extend(boxes)
        return with_colours(np.ones(768), pixels[:98, :98])[None]

    monkeypatch.setattr(classifier, "features", features)
    assert len(classifier.judge(Image.fromarray(pixels), bin_of_fruit, prior={})) == 48
    assert len(looked_at) <= 6
    assert looked_at[-1] is bin_of_fruit[-1].box


@pytest.mark.parametrize("min_score", [0.2, 0.5, 0.8])
@pytest.mark.parametrize("prior", [{}, {"banana": 6.0}])
def test_no_box_is_passed_over_that_the_classifier_could_lift(min_score, prior, monkeypatch):
    classifier = Classifier(Model(SHIPPED / "classifier"))
    sure = np.eye(1, len(classifier.kinds) + 2)
    monkeypatch.setattr(KindHead, "probabilities", lambda self, features: sure)
    score = least_useful_score(min_score, is_expected=bool(prior))
    assert (score < least_useful_score(min_score)) == bool(prior)
    box = Detection(np.array([10.0, 10, 90, 90]), score)
    (judged,) = classifier.judge(
        Image.new("RGB", CAMERA.size), [box], prior=prior, is_expected=bool(prior)
    )
    assert judged.score == pytest.approx(min_score)


def test_a_bananas_stem_is_no_second_banana():
    predictor = Predictor("banana")
    for path in shared("photos/solymos-ripening").glob("*R.png"):
        assert len(predictor(path)) == 1


def test_an_added_kind_is_favoured_only_until_it_has_been_photographed(tmp_path):
    models = replace(model_sets.shipped_set(), kinds=["apple", "quince"])
    assert models.prior["quince"] > models.prior["apple"]
    photographed = replace(models, photographed=["quince"])
    assert photographed.prior["quince"] == photographed.prior["apple"]
    model_sets.copy_set(replace(photographed, kinds=["apple"]), tmp_path)
    assert model_sets.open_models(tmp_path).photographed == ["quince"]


def test_right_false_and_missed_fruit_are_counted():
    def named(kind, x, side=40):
        return NamedBox(kind, np.array([x, 0, x + side, side]))

    truth = [named("a", 0), named("a", 100), named("a", 200, side=10)]
    finds = [named("a", 2), named("a", 4), named("b", 100), named("a", 300), named("a", 400, 10)]
    assert count_boxes(finds, truth) == BoxCounts(right=1, false=3, missed=1)
    assert count_boxes(finds, truth, unknown=[np.array([290, 0, 390, 90])]).false == 2


@pytest.mark.parametrize("kind", presets.KINDS)
def test_each_kind_is_found_and_named_with_no_options(kind, every_kind):
    category = load_category(kind)
    T = from_Rt(rotation_about([2.2, 0, 0]), [0, 0, 3.5 * category.length])
    (fruit,) = every_kind(drawn_banana(category, T, CAMERA), CAMERA)
    assert fruit.category.name == kind
    cosine = fruit.T_camera_fruit[:3, :3] @ category.axis @ (T[:3, :3] @ category.axis)
    # The two ends of these look alike.
    assert (abs(cosine) if kind in ("lemon", "lime") else cosine) > 0.9
    assert fruit.T_camera_fruit[2, 3] == pytest.approx(T[2, 3], rel=0.15)
    assert fruit.confidence is not None


def test_one_reading_with_the_ends_swapped_is_outvoted(monkeypatch, every_kind):
    T = from_Rt(rotation_about([2.2, 0, 0]), [0, 0, 0.35])
    photo = drawn_banana(load_category("pear"), T, CAMERA)
    (agreed,) = every_kind(photo, CAMERA)
    aimed = RoundEstimator._aimed

    def swapped(segmentation):
        rotation = segmentation.prediction.rotation
        rotation = replace(rotation, axes=rotation.axes * [[1], [-1]])
        return replace(segmentation, prediction=replace(segmentation.prediction, rotation=rotation))

    monkeypatch.setattr(RoundEstimator, "_aimed", lambda *args: list(map(swapped, aimed(*args))))
    (outvoted,) = every_kind(photo, CAMERA)
    assert outvoted.T_camera_fruit[:3, 2] @ T[:3, 2] > 0.9
    assert outvoted.confidence == pytest.approx(2 / 3 * agreed.confidence, abs=0.1)


def test_a_name_limits_the_kinds_and_takes_no_other_fruit_for_them(every_kind):
    T = from_Rt(rotation_about([2.2, 0, 0]), [0, 0, 0.35])
    photo = drawn_banana(load_category("pear"), T, CAMERA)
    assert Predictor("apple-lime").wanted == ["apple", "lime"]
    assert Predictor("apple")(photo, CAMERA) == []
    (named,) = every_kind(photo, CAMERA, boxes=[[115, 60, 205, 180]])
    assert named.category.name == "pear"


def test_a_find_that_both_networks_doubt_is_dropped_unless_it_was_asked_for(monkeypatch):
    classifier = Classifier(Model(SHIPPED / "classifier"))
    probabilities = np.zeros((1, len(classifier.kinds) + 2))
    probabilities[0, [classifier.kinds.index("banana"), -2]] = 0.3, 0.7
    monkeypatch.setattr(KindHead, "probabilities", lambda self, features: probabilities)
    image = Image.new("RGB", CAMERA.size)
    find = Detection(np.array([10.0, 10, 90, 40]), 0.7, "banana")
    assert classifier.score_find(image, find, fit_score=0.95, is_expected=False) < 0.5
    assert classifier.score_find(image, find, fit_score=0.95, is_expected=True) > 0.5

    probabilities[0, [classifier.kinds.index("banana"), -2]] = 0.95, 0.05
    faint = replace(find, score=0.4)
    assert classifier.score_find(image, faint, fit_score=0.8, is_expected=False) > 0.5


def test_a_box_on_a_bare_wall_gives_no_fruit(every_kind):
    skipped = []
    wall = np.full((240, 320, 3), 170, np.uint8)
    assert every_kind(wall, boxes=[[100, 60, 200, 160]], on_skipped_box=skipped.append) == []
    assert "No fruit was found in the box" in skipped[0].message


def test_real_fruit_on_a_table_are_named_and_other_things_are_left_alone(every_kind):
    turntable = shared("field/turntable/rgb")
    for kind in ("apple", "pear", "tomato"):
        found = every_kind(turntable / f"{kind}1-066-063.jpg")
        assert [fruit.category.name for fruit in found] == [kind]
    assert every_kind(sorted(shared("field/tabletop-no-fruit/rgb").iterdir())[0]) == []


def test_a_set_uses_its_own_parts_and_the_shipped_ones_for_the_rest(tmp_path):
    shutil.copytree(SHIPPED / "banana", tmp_path / "set/poses/000")
    model_sets.write_set(tmp_path / "set", ["pear", "banana"])
    model_sets.copy_set(model_sets.open_models(tmp_path / "set"), tmp_path / "copy")
    shutil.rmtree(tmp_path / "set")
    models = Predictor(tmp_path / "copy").models
    assert models.kinds == ["pear", "banana"]
    assert tmp_path / "copy" in models.pose_model("banana").folder.parents
    assert models.pose_model("pear").folder == SHIPPED / "round"
    assert models.classifier == SHIPPED / "classifier"

    model_sets.write_set(tmp_path / "copy", ["quince"])
    with pytest.raises(PlantPoseError, match="no pose model for quince"):
        Predictor(tmp_path / "copy")


def test_a_classifiers_head_is_never_unpickled(tmp_path):
    (tmp_path / "network.onnx").write_bytes(b"")
    shutil.copy(SHIPPED / "classifier/model.json", tmp_path)
    np.savez(tmp_path / "head.npz", hidden=np.array([print], object))
    with pytest.raises(PlantPoseError, match=r"head\.npz"):
        read_head(Model(tmp_path))


@needs("timm")
def test_a_head_learns_a_new_kind_and_keeps_the_old_ones(monkeypatch):
    from plantpose_addon.learn.classifier.head import fit_head

    monkeypatch.setattr("plantpose_addon.learn.classifier.head._STEPS", 400)
    monkeypatch.setattr("plantpose_addon.learn.classifier.head._BATCH_SIZE", 32)
    rng = np.random.default_rng(0)
    names = np.repeat(["a", OTHER, NOTHING, "new"], 30)
    features = np.repeat(np.eye(4), 30, axis=0).repeat(6, axis=1) * 4 + rng.normal(5, 1, (120, 24))
    old = fit_head(Examples(features[:90], names[:90]), ["a"], seed=0)
    head = fit_head(Examples(features, names), ["a", "new"], seed=0, start=old)
    assert (np.take(head.classes, head.logits(features).argmax(axis=1)) == names).all()


@needs("timm")
def test_examples_in_any_colours_keep_their_look_and_take_those_of_fruit(rng):
    from plantpose_addon.learn.classifier.head import in_any_colours

    width = 5 + COLOUR_FEATURES
    known = Examples(np.ones((2, width)) * [[1], [2]], np.array(["apple", OTHER]))
    added = Examples(rng.normal(size=(20, width)), np.full(20, "quince"))
    features = in_any_colours(added, known, seed=0).features
    assert (features[:, :5] == added.features[:, :5]).all()
    assert (features[:, 5:] == 1).all()


def test_small_scales_share_a_run_and_each_gets_its_own_boxes():
    shapes = []

    def run(pixels):
        """Each white cell votes for a box that reaches 12 pixels from its centre."""
        shapes.append(pixels.shape)
        is_white = pixels[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE, 0] > 200
        return np.where(is_white, 9.0, -9.0)[None], np.full((4, *is_white.shape), 12.0)

    model = SimpleNamespace(run=run, description=SimpleNamespace(side=320, categories=["apple"]))
    image = Image.new("RGB", (640, 480))
    image.paste("white", (400, 100, 480, 180))
    detector = VotingDetector(model, min_score=0)
    sides = [96, 448, 160]
    together = detector.at_sides(image, sides)
    assert shapes == [(128, 256, 3), (352, 448, 3)]
    for side, detections in zip(sides, together, strict=True):
        (alone,) = detector.at_sides(image, [side])
        assert alone
        assert [each.box.tolist() for each in detections] == [each.box.tolist() for each in alone]


@needs("timm")
@pytest.mark.parametrize(
    ("count", "shape"), [(24, (2, 3, 192, 256)), (9, (1, 3, 192, 192)), (5, (5, 3, 64, 64))]
)
def test_each_window_of_a_mosaic_gets_its_own_cells(count, shape):
    import torch

    from plantpose_addon.learn.methods.detector import DetectorNetwork

    network = DetectorNetwork("test_resnet", pretrained=False, category_count=1)
    shapes = []

    class Pyramid(torch.nn.Module):
        def forward(self, images):
            shapes.append(images.shape)
            return [images[:, :1, ::STRIDE, ::STRIDE].expand(-1, 5, -1, -1)]

    network.pyramid, network.head = Pyramid(), torch.nn.Identity()
    windows = torch.rand(count, 3, 64, 64)
    logits, _ = network.train()(windows)
    assert shapes == [shape]
    assert torch.equal(logits, windows[:, :1, ::STRIDE, ::STRIDE])


def test_a_dataset_goes_on_after_a_preset_has_gained_varieties():
    apple = load_category("apple")

    def with_skins(*skins):
        return replace(apple, traits=structs.replace(apple.traits, skins=skins))

    first, *_ = apple.traits.skins
    assert lacks_only_varieties(with_skins(first), apple)
    own = structs.replace(first, grain=0.5)
    assert not lacks_only_varieties(with_skins(first), with_skins(first, own))
    assert not lacks_only_varieties(apple, with_skins(first))


def test_a_real_banana_in_clutter_is_found_whole_with_no_options(every_kind):
    for frame in open_ground_truth(shared("frames/ycb-video")).frames:
        (fruit,) = every_kind(frame.files.open().pixels)
        left, _, right, _ = fruit.visible_box
        assert fruit.category.name == "banana"
        assert right - left > 130


def test_depth_rejects_a_printed_fruit_beside_a_real_one(every_kind):
    apple = load_category("apple")
    real, printed = (from_Rt(rotation_about([2.2, 0, 0]), [x, 0, 0.5]) for x in (-0.07, 0.07))
    pixels = drawn_banana(apple, real, CAMERA)
    middle = CAMERA.width // 2
    pixels[:, middle:] = drawn_banana(apple, printed, CAMERA)[:, middle:]
    depth = wall_depth(apple.mesh.moved(real), CAMERA, wall=0.54)

    assert len(every_kind(pixels, CAMERA)) == 2
    (fruit,) = every_kind(pixels, CAMERA, depth=depth)
    assert fruit.size_from == "depth" and fruit.position[0] < 0
    # With nothing measured, the fault may be the depth's.
    both = every_kind(pixels, CAMERA, depth=np.full_like(depth, 0.54))
    assert [each.evidence_failed for each in both] == [True, True]


def test_depth_keeps_a_small_variety_beside_a_usual_fruit(every_kind):
    apple = load_category("apple")
    usual, far = (from_Rt(rotation_about([2.2, 0, 0]), [x, 0, 0.5]) for x in (-0.07, 0.07))
    pixels = drawn_banana(apple, usual, CAMERA)
    depth = wall_depth(apple.mesh.moved(usual), CAMERA, wall=0.54)
    right = np.s_[:, CAMERA.width // 2 :]
    pixels[right] = drawn_banana(apple, far, CAMERA)[right]
    depth[right] = 0.38 * wall_depth(apple.mesh.moved(far), CAMERA, wall=0.54)[right]

    left, small = sorted(every_kind(pixels, CAMERA, depth=depth), key=lambda each: each.position[0])
    assert left.size_from == "depth"
    assert "If the variety really is that small" in small.note
