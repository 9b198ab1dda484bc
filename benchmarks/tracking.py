"""Tracking: steadiness on a real clip, counts and swaps on rendered fly-bys, and speed.

    python benchmarks/tracking.py FIELD --out DIR [--model NAME] [--parts PART...]

FIELD is the folder of real photos to measure on. `flybys.py` renders into DIR once. "Live" figures
are of what `Tracker.update` returns, and the others have the hindsight that `predict` has.

An estimate shows the true fruit that holds most of its mask. A fruit is there to be counted if half
of it shows in three frames. A track has swapped if it shows a second fruit in two frames or more.
"""

import argparse
import time
from collections import Counter, defaultdict
from pathlib import Path

import flybys
import numpy as np

from plantpose_addon.core.estimation.detection import box_iou
from plantpose_addon.core.geometry.transforms import invert
from plantpose_addon.core.shape.symmetry import rotation_error
from plantpose_addon.formats.ground_truth.poses import read_views
from plantpose_addon.formats.imaging.frame_files import open_frames
from plantpose_addon.formats.labelled.coco import read_coco
from plantpose_addon.pipeline.predictor import Predictor
from plantpose_addon.pipeline.tracking.hindsight import MAX_FRAMES
from plantpose_addon.pipeline.tracking.tracker import Tracker, tracked_fruit

PARTS = ("apple", "speed", "crate", "canopy", "bananas")
# Whether each run on a fly-by has the depth, and the camera's poses.
INPUTS = {"RGB": (False, False), "RGB with poses": (False, True), "RGB-D with poses": (True, True)}
MATCH_IOU = 0.5
SETTLING_FRAMES = 10
COUNTED_SHARE = 0.5
COUNTED_FRAMES = 3
SWAPPED_FRAMES = 2


def track(predictor, photos, poses=None):
    """The tracker, and each frame's fruit live and with hindsight."""
    tracker = Tracker(predictor)
    snapshots, live, late = [], [], []
    for number, photo in enumerate(photos):
        snapshots.append(tracker.observe(photo, T_world_camera=poses and poses[number]))
        live.append(tracked_fruit(snapshots[-1]))
        if number >= MAX_FRAMES:
            late.append(tracked_fruit(snapshots[number - MAX_FRAMES]))
    late += [tracked_fruit(each) for each in snapshots[len(late) :]]
    return tracker, live, late


def steadiness(frames, true_boxes):
    """A line on the track that covers the clip's one fruit best."""
    hits = defaultdict(dict)
    for number, (fruit, box) in enumerate(zip(frames, true_boxes, strict=True)):
        for each in fruit:
            if (
                each.visible_box is not None
                and box_iou(each.visible_box[None], box[None]) > MATCH_IOU
            ):
                hits[each.track][number] = each
    if not hits:
        return "not found"
    best = max(hits.values(), key=len)
    others = len({each.track for fruit in frames for each in fruit}) - 1
    pairs = [(best[number], best[number + 1]) for number in best if number + 1 in best]
    steps = np.degrees(
        [rotation_error(a.category, a.T_camera_fruit, b.T_camera_fruit) for a, b in pairs]
    )
    diameters = [1000 * best[n].measures.diameter for n in best if n >= SETTLING_FRAMES]
    return (
        f"one track covers {len(best)} of {len(frames)} frames (98 %), {others} other tracks (0); "
        f"nine in ten steps turn by at most {np.quantile(steps, 0.9):.1f}° (4); "
        f"the diameter of {np.mean(diameters):.1f} mm ranges over {np.ptp(diameters):.2f} (0.5), "
        f"with a standard deviation of {np.std(diameters):.2f}"
    )


def measure_apple(predictor, folder):
    photos = [frame.open() for frame in open_frames(folder)]
    labelled = read_coco(folder / "annotations.json").photos
    true_boxes = [photo.fruit[0].box - 0.5 for photo in labelled]
    _, live, late = track(predictor, photos)
    print(f"apple-video-1, live: {steadiness(live, true_boxes)}")
    print(f"apple-video-1: {steadiness(late, true_boxes)}")


def measure_speed(predictor, folder):
    photos = [frame.open() for frame in open_frames(folder)]
    tracker = Tracker(predictor, photos[0].camera)
    tracker.update(photos[0].pixels, photos[0].depth)
    started = np.array([time.perf_counter(), time.process_time()])
    for photo in photos[1:]:
        tracker.update(photo.pixels, photo.depth)
    wall, cpu = (np.array([time.perf_counter(), time.process_time()]) - started) / len(photos[1:])
    print(f"One fruit with depth: {1 / wall:.0f} frames a second (30), {1000 * cpu:.0f} ms of CPU")


def shown_fruit(estimate, indices):
    """The index of the true fruit that an estimate shows, or None."""
    values = estimate.mask.window_of(indices)[estimate.mask.pixels]
    counts = np.bincount(values, minlength=1)
    return int(counts.argmax()) - 1 if counts.argmax() else None


def counting(tracker, frames, truth):
    """A line with the count, and with what makes it differ from the truth."""
    shown = defaultdict(Counter)
    for fruit, indices in zip(frames, truth["indices"], strict=True):
        for each in fruit:
            shown[each.track][shown_fruit(each, indices)] += 1
    owners = [counts.most_common(1)[0][0] for counts in shown.values()]
    found = set(owners) - {None}
    swapped = sum(
        sum(count >= SWAPPED_FRAMES for index, count in counts.items() if index is not None) > 1
        for counts in shown.values()
    )
    countable = set(
        np.flatnonzero((truth["shares"] >= COUNTED_SHARE).sum(axis=0) >= COUNTED_FRAMES)
    )
    return (
        f"{tracker.count} counted of {len(countable)} (within 5 %), {swapped} swapped (2 %); "
        f"{len(countable - found)} missed, {len(found - countable)} more hidden ones found, "
        f"{len(owners) - owners.count(None) - len(found)} counted twice, {owners.count(None)} false"
    )


def rotation_errors(frames, poses, truth):
    """The median rotation error in degrees of the estimates that show a fruit, as text."""
    errors = []
    for fruit, pose, indices in zip(frames, poses, truth["indices"], strict=True):
        for each in fruit:
            if (index := shown_fruit(each, indices)) is not None:
                T_true = invert(pose) @ truth["T_world_fruit"][index]
                errors.append(rotation_error(each.category, each.T_camera_fruit, T_true))
    return f"{np.degrees(np.median(errors)):.1f}° over {len(errors)}" if errors else "none found"


def measure_flyby(predictor, folder, inputs):
    files = open_frames(folder)
    poses = list(read_views(folder / "views.json").values())
    truth = dict(np.load(folder / "truth.npz"))
    if folder.name == "bananas":
        singles = [predictor(frame.open(depth=False)) for frame in files]
        print(f"bananas, single frames from RGB: {rotation_errors(singles, poses, truth)}")
    for name in inputs:
        has_depth, has_poses = INPUTS[name]
        photos = (frame.open(depth=has_depth) for frame in files)
        tracker, live, late = track(predictor, photos, poses if has_poses else None)
        print(f"{folder.name}, {name}: {counting(tracker, late, truth)}")
        print(f"  Rotation {rotation_errors(late, poses, truth)}", end="")
        print(f", live {rotation_errors(live, poses, truth)}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("field", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", help="in place of the default one")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    parser.add_argument("--seed", type=int, default=flybys.SEED, help="of fly-bys in a new DIR")
    arguments = parser.parse_args()

    predictor = Predictor(arguments.model)
    clip = arguments.field / "apple-video-1"
    for part in arguments.parts:
        if part == "apple":
            measure_apple(predictor, clip)
        elif part == "speed":
            measure_speed(predictor, clip)
        else:
            flybys.render_missing(arguments.out, arguments.seed)
            measure_flyby(predictor, arguments.out / part, arguments.inputs)


if __name__ == "__main__":
    main()
