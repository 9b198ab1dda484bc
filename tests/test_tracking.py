"""Tracks from made-up estimates, whose truth is known, and from a drawn banana."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import drawn_banana, wall_depth
from PIL import Image
from scipy.ndimage import gaussian_filter

from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.estimation.detection import box_iou
from plantpose_addon.core.estimation.estimate import Estimate
from plantpose_addon.core.estimation.visibility import with_rendered_masks
from plantpose_addon.core.geometry.camera import Camera, look_at
from plantpose_addon.core.geometry.transforms import direction, from_Rt, invert, rotation_about
from plantpose_addon.core.shape.symmetry import flip_transform, rotation_error
from plantpose_addon.core.tracking.panning import Panning
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.imaging.photos import open_photo
from plantpose_addon.pipeline.predictor import Predictor
from plantpose_addon.pipeline.tracking.tracker import Tracker, follow, tracked_fruit

CAMERA = Camera.centred(150.0, 160, 120)
BLANK = open_photo(np.zeros((120, 160, 3), np.uint8), CAMERA)


@pytest.fixture(scope="module")
def apple():
    return load_category("apple")


class Scripted(Predictor):
    """Finds the estimates that a test puts in `shown`. The detector misses those in `faint`."""

    def __init__(self):
        super().__init__("apple")
        self.shown = []
        self.faint = []
        self.detector_runs = 0

    def with_min_score(self, min_score):
        return self

    def __call__(self, photo, camera=None, boxes=None, depth=None, **options):
        if boxes is None:
            self.detector_runs += 1
            return list(self.shown)
        fruit = self.shown + self.faint
        if not fruit:
            return []
        own_boxes = np.array([photo.camera.box(each.mesh().vertices) for each in fruit])
        overlaps = box_iou(np.array([getattr(box, "box", box) for box in boxes]), own_boxes)
        return [
            replace(fruit[row.argmax()], given_id=getattr(box, "id", None))
            for box, row in zip(boxes, overlaps, strict=True)
            if row.max() > 0.2
        ]


@pytest.fixture
def tracker():
    return Tracker(Scripted())


def seen(category, position, turn=(0, 0, 0), **fields):
    offsets = np.zeros((category.space.lattice.count, 3))
    fields = {"score": 0.95, "confidence": 0.9, **fields}
    return Estimate(category, from_Rt(rotation_about(turn), position), offsets, **fields)


def step(tracker, *fruit, **options):
    tracker.predictor.shown = list(fruit)
    return tracker.update(BLANK, **options)


def test_fruit_on_a_belt_keep_their_numbers_behind_a_post(tracker, apple, rng):
    numbers = {index: set() for index in range(4)}
    for frame in range(70):
        xs = {index: -0.3 - 0.1 * index + 0.012 * frame for index in numbers}
        shown = {index: x for index, x in xs.items() if 0.05 < abs(x) < 0.3}
        noisy = [seen(apple, rng.normal([x, 0, 0.7], [1e-3, 1e-3, 0.02])) for x in shown.values()]
        for fruit in step(tracker, *noisy):
            x = 0.7 * fruit.position[0] / fruit.position[2]
            numbers[min(xs, key=lambda index: abs(xs[index] - x))].add(fruit.track)
    assert numbers == {0: {1}, 1: {2}, 2: {3}, 3: {4}}
    assert tracker.count == 4
    assert tracker.predictor.detector_runs < 35


def test_a_weak_detection_needs_others_and_a_lone_one_is_never_counted(tracker, apple):
    weak = seen(apple, [0, 0, 0.5], score=0.7)
    assert step(tracker, weak, seen(apple, [0.2, 0.1, 0.5], score=0.7)) == []
    assert [fruit.track for fruit in step(tracker, weak)] == [1]
    for _ in range(15):
        step(tracker, weak)
    assert tracker.count == 1


def test_a_fruit_on_trial_does_not_stand_in_for_a_lost_one(tracker, apple):
    lost = seen(apple, [-0.1, 0, 0.5])
    weak = seen(apple, [0.15, 0.1, 0.5], score=0.55)
    step(tracker, lost, weak)
    tracker.predictor.faint = [weak]
    step(tracker, lost)
    runs = tracker.predictor.detector_runs
    step(tracker)
    assert tracker.predictor.detector_runs == runs + 1


def test_a_fruit_that_the_detector_loses_is_followed(tracker, apple):
    step(tracker, seen(apple, [0, 0, 0.5]))
    for frame in range(1, 12):
        tracker.predictor.faint = [seen(apple, [0.005 * frame, 0, 0.5])]
        assert [fruit.track for fruit in step(tracker)] == [1]


def test_faint_detections_add_to_a_sure_one_but_alone_count_for_nothing(tracker, apple):
    faint = [seen(apple, [x, 0, 0.5], score=0.4) for x in (-0.15, 0.15)]
    step(tracker, replace(faint[0], score=0.55), faint[1])
    for _ in range(60):
        fruit = step(tracker, *faint)
    tracker.confirm_all()
    assert tracker.count == 1
    assert [each.position[0] < 0 for each in fruit] == [True]


def test_a_hidden_fruit_is_not_followed_on_what_hides_it(tracker, apple):
    for _ in range(3):
        step(tracker, seen(apple, [0, 0, 0.5]))
    tracker.predictor.faint = [seen(apple, [0, 0, 0.5], score=0.7)]
    shown = [bool(step(tracker)) for _ in range(20)]
    assert not any(shown[5:])


def test_a_partly_hidden_fruit_does_not_pass_its_track_to_a_neighbour(tracker, apple):
    def part_at(x):
        (whole,) = with_rendered_masks([seen(apple, [x, 0, 0.5])], CAMERA)
        return replace(whole, visible_share=0.4)

    crowd = [seen(apple, [0, y, 0.5]) for y in (-0.16, 0.16)]
    step(tracker, *crowd, part_at(0))
    fruit = step(tracker, *crowd, part_at(0.07))
    assert sorted(each.track for each in fruit) == [1, 2, 4]


def test_a_predictor_with_another_minimum_score_leaves_the_first_as_it_was():
    predictor = Predictor("apple")
    limit = predictor.detector.min_score
    assert predictor.with_min_score(0.2).detector.min_score < limit
    assert predictor.with_min_score(0.2).detector.model is predictor.detector.model
    assert (predictor.min_score, predictor.detector.min_score) == (0.5, limit)


def test_votes_settle_the_kind_and_the_stems_end_even_for_earlier_frames(tracker, apple):
    lime = load_category("lime")
    upright = seen(apple, [0, 0, 0.5], turn=(1, 0, 0))
    flipped = seen(apple, [0, 0, 0.5], turn=(1 - np.pi, 0, 0))
    as_lime = seen(lime, [0, 0, 0.5 * lime.length / apple.length])
    frames = [flipped, as_lime, *[upright, upright, flipped, upright, as_lime] * 3]
    snapshots = [tracker.observe(BLANK, fruit=[fruit]) for fruit in frames]
    assert tracker.count == 1
    for each in snapshots:
        (fruit,) = tracked_fruit(each)
        assert fruit.category is apple
        assert rotation_error(apple, fruit.T_camera_fruit, upright.T_camera_fruit) < 0.01
        assert fruit.position[2] == pytest.approx(0.5, rel=0.05)


def test_sizes_from_depth_are_averaged_and_carry_over_frames_without_it(tracker, apple, rng):
    diameters = []
    for frame in range(40):
        size = 1.2 * rng.normal(1, 0.01) * (1.4 if frame == 20 else 1)
        fruit = seen(apple, [0, 0, 0.6], scale=np.full(3, size), size_from="depth")
        if frame % 7 == 6:
            fruit = seen(apple, [0, 0, 0.5], note="No readings.")
        (tracked,) = step(tracker, fruit)
        assert tracked.size_from == "depth" and not tracked.evidence_failed
        assert tracked.position[2] == pytest.approx(0.6, abs=0.006)
        diameters.append(tracked.measures.diameter)
    assert np.ptp(diameters[10:]) < 0.0005
    assert tracked.scale == pytest.approx(1.2, rel=0.005)


def test_depth_that_always_fails_stays_marked(tracker, apple):
    for _ in range(3):
        (fruit,) = step(tracker, seen(apple, [0, 0, 0.5], note="Wrong scale."))
    assert fruit.evidence_failed and fruit.size_is_assumed


def test_a_moving_camera_gives_the_size_and_halves_the_rotations_error(tracker, banana, rng):
    T_world_fruit = from_Rt(rotation_about([0.3, 0.2, 1]), [1.0, 2.0, 0.1])
    single_errors = []
    for azimuth in np.linspace(0, 1.5, 30):
        eye = T_world_fruit[:3, 3] + 0.7 * direction(azimuth, 0.8)
        T_world_camera = look_at(eye, T_world_fruit[:3, 3])
        T_true = invert(T_world_camera) @ T_world_fruit
        T_seen = T_true @ from_Rt(rotation_about(rng.normal(0, 0.12, 3)))
        T_seen[:3, 3] *= rng.normal(1, 0.03) / 0.8
        single_errors.append(rotation_error(banana, T_seen, T_true))
        estimate = replace(seen(banana, [0, 0, 1]), T_camera_fruit=T_seen)
        (fruit,) = step(tracker, estimate, T_world_camera=T_world_camera)
    assert fruit.size_from == "views"
    assert fruit.scale == pytest.approx(0.8, rel=0.03)
    assert tracker.tracks[0].T_world_fruit[:3, 3] == pytest.approx(T_world_fruit[:3, 3], abs=0.005)
    assert rotation_error(banana, fruit.T_camera_fruit, T_true) < np.median(single_errors) / 3


def test_a_still_fruit_is_remembered_while_the_camera_looks_away(tracker, apple):
    fruit = seen(apple, [0, 0, 0.5])
    step(tracker, fruit, time=0.0, T_world_camera=np.eye(4))
    step(tracker, time=0.1, T_world_camera=from_Rt(rotation_about([0, 2, 0])))
    step(tracker, time=0.2, T_world_camera=from_Rt(rotation_about([0, 3, 0])))
    assert [each.track for each in step(tracker, fruit, time=600.0, T_world_camera=np.eye(4))] == [
        1
    ]


@pytest.mark.parametrize("T_world_camera", [None, np.eye(4)], ids=["no pose", "pose"])
def test_a_fruit_that_is_picked_up_and_turned_is_not_left_behind(tracker, banana, T_world_camera):
    for frame in range(45):
        moved = max(0, frame - 20)
        truth = seen(banana, [0.008 * moved - 0.1, 0, 0.7], turn=(0, 0, 0.1 * moved))
        (fruit,) = step(tracker, truth, T_world_camera=T_world_camera)
        assert fruit.track == 1
        assert np.linalg.norm(fruit.position - truth.position) < 0.02
        assert rotation_error(banana, fruit.T_camera_fruit, truth.T_camera_fruit) < np.radians(25)
    assert rotation_error(banana, fruit.T_camera_fruit, truth.T_camera_fruit) < 0.05


def test_a_jerk_by_one_fruits_spacing_swaps_no_tracks(tracker, apple, rng):
    texture = gaussian_filter(rng.normal(size=(120, 240)), 1.5)
    texture = (128 + 400 * texture).clip(0, 255).astype(np.uint8)[..., None].repeat(3, axis=2)
    for left_px in (0, 0, 0, 20, 20):
        xs = [(x_px - left_px) * 0.6 / CAMERA.fx for x_px in (-20, 0, 20, 40)]
        tracker.predictor.shown = [seen(apple, [x, 0, 0.6]) for x in xs]
        fruit = tracker.update(open_photo(texture[:, left_px : left_px + 160], CAMERA))
        assert [each.track for each in sorted(fruit, key=lambda f: f.position[0])] == [1, 2, 3, 4]


def test_unrelated_pictures_have_no_shift(rng):
    panning = Panning()
    for pixels in (
        rng.integers(0, 256, (2, 90, 120, 3), np.uint8),
        np.zeros((2, 90, 120, 3), "u1"),
    ):
        assert not any(panning.shift(Image.fromarray(each)).any() for each in pixels)


def test_a_known_fruit_keeps_its_shape_size_and_stem_end(banana):
    start = seen(banana, [0, 0, 0.55], scale=np.full(3, 1.1))
    start = replace(start, offsets=banana.variation.sample(np.random.default_rng(1)))
    predictor = Scripted()
    right = seen(banana, [0.01, 0, 0.5])
    wrong = replace(right, T_camera_fruit=right.T_camera_fruit @ flip_transform(banana))
    predictor.shown = [replace(wrong, T_camera_flipped=right.T_camera_fruit)]
    followed = follow(predictor, start, [BLANK] * 8)
    for _ in range(6):
        fruit = next(followed)
    assert np.array_equal(fruit.offsets, start.offsets)
    assert fruit.scale == pytest.approx(1.1, rel=1e-3)
    assert rotation_error(banana, fruit.T_camera_fruit, start.T_camera_fruit) < 0.01
    predictor.shown = []
    assert list(followed) == [None]
    assert predictor.detector_runs == 0


def test_bad_arguments_are_named(tracker):
    step(tracker, time=2.0)
    with pytest.raises(PlantPoseError, match="before the last"):
        step(tracker, time=1.0)
    with pytest.raises(PlantPoseError, match="number of seconds"):
        step(tracker, time=np.eye(4))
    with pytest.raises(PlantPoseError, match="4×4"):
        step(tracker, T_world_camera=np.eye(3))
    with pytest.raises(PlantPoseError, match="and then the camera"):
        Tracker(CAMERA)
    with pytest.raises(PlantPoseError, match="1 or more"):
        Tracker(tracker.predictor, detect_every=0)


def test_a_drawn_banana_is_tracked_with_depth(banana):
    camera = Camera.centred(400.0, 320, 240)
    tracker = Tracker(Predictor("banana"), camera)
    for frame in range(4):
        T = from_Rt(
            rotation_about([0, 0, 0.4]) @ rotation_about([2.9, 0, 0]), [0.01 * frame, 0, 0.5]
        )
        depth = wall_depth(banana.instance(None, 0.9).moved(T), camera)
        found = tracker.update(drawn_banana(banana, T, camera, scale=0.9), depth, frame / 30)
    (fruit,) = found
    assert (fruit.track, fruit.size_from) == (1, "depth")
    assert fruit.position == pytest.approx(T[:3, 3], abs=0.008)


def test_outlines_mend_a_tilt_that_every_frame_misreads_alike(tracker, banana):
    camera = Camera.centred(400.0, 320, 240)
    photo = open_photo(np.zeros((240, 320, 3), np.uint8), camera)
    for azimuth in np.linspace(0, 2, 6):
        T_world_camera = look_at(0.6 * direction(azimuth, 0.7), np.zeros(3))
        true = replace(seen(banana, [0, 0, 0]), T_camera_fruit=invert(T_world_camera))
        (true,) = with_rendered_masks([true], camera)
        tilted = true.T_camera_fruit @ from_Rt(rotation_about([0.1, 0.15, 0]))
        tracker.predictor.shown = [replace(true, T_camera_fruit=tilted)]
        (fruit,) = tracker.update(photo, T_world_camera=T_world_camera)
    assert rotation_error(banana, fruit.T_camera_fruit, true.T_camera_fruit) < 0.05


def test_a_run_of_misread_frames_changes_neither_the_axis_nor_the_shape(tracker, apple):
    right = seen(apple, [0, 0, 0.5], turn=(1, 0, 0), size_from="depth")
    wrong = seen(apple, [0, 0, 0.5], turn=(0, 1.5, 0), size_from="depth")
    wrong = replace(wrong, scale=np.array([1.1, 1.1, 1 / 1.21]))
    for estimate in [right] * 20 + [wrong] * 14 + [right] * 3:
        (fruit,) = step(tracker, estimate)
        assert rotation_error(apple, fruit.T_camera_fruit, right.T_camera_fruit) < 0.01
        assert fruit.scale == pytest.approx(1)


def test_a_measured_round_fruit_takes_only_its_distance_from_most_frames_depth(tracker, apple):
    for frame in range(16):
        distance = 0.5 + 0.002 * max(0, frame - 10) ** 2
        true = seen(apple, [0, 0, distance], scale=np.full(3, 1.2), size_from="depth")
        # From frame 12 on, the predictor is given no depth.
        tracker.predictor.shown = [true if frame < 12 else seen(apple, [0, 0, distance / 1.2])]
        (fruit,) = tracker.update(BLANK, wall_depth(true.mesh(), CAMERA))
    assert tracker.tracks[0].last.sighting.is_slid
    assert fruit.position[2] == pytest.approx(distance, abs=0.008)
    assert fruit.scale == pytest.approx(1.2, rel=1e-3)
