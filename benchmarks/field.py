"""Finding fruit in real photos: recall, precision, false finds, kinds and axes.

    python benchmarks/field.py FIELD [--detector DIR | --model DIR] [--limit N]

FIELD is the folder of real photos to measure on. Without `--detector` it measures the default
`Predictor`, and with it that detector alone. `--limit` takes N evenly spaced photos of each set.
"""

import argparse
import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from plantpose_addon.core.arrays import Array
from plantpose_addon.core.estimation.detection import box_iou
from plantpose_addon.core.geometry.transforms import rotation_about
from plantpose_addon.formats.imaging.images import read_photo
from plantpose_addon.formats.labelled.coco import read_coco
from plantpose_addon.formats.labelled.listing import photos_under
from plantpose_addon.formats.labelled.photo_set import FruitLabel
from plantpose_addon.formats.models import Model
from plantpose_addon.pipeline.methods import method_named
from plantpose_addon.pipeline.predictor import MIN_SCORE, Predictor

KINDS = ("banana", "apple", "lime", "lemon", "orange", "pear", "strawberry", "tomato")
# The least recall and precision of each set, and the most photos with a false find.
BOX_TARGETS = {
    "orchard-apples": 0.85,
    "orchard-pears": 0.85,
    "greenhouse-tomatoes": 0.85,
    "tabletop": 0.85,
    "plates": 0.85,
    "strawberries": 0.9,
}
FALSE_FIND_TARGETS = {"tabletop-no-fruit": 0.03, "shop/no-fruit": 0.1, "shop/other-produce": 0.3}
BIN_TARGET = 0.9
# The pears on the plates are round Asian ones, so their photos are left out.
LEFT_OUT = {"plates": "pear"}
MATCH_IOU = 0.5
MIN_LENGTH_PX = 16
GROSS_ERROR_DEG = 30

Item = TypeVar("Item")


class Find(NamedTuple):
    """A fruit's kind, and the box of its visible part with pixel centres on halves."""

    kind: str
    box: Array


# It gives a photo's fruit, the best first.
Finder = Callable[[Path], list[Find]]


def predictor_finder(predictor: Predictor) -> Finder:
    def find(path: Path) -> list[Find]:
        return [
            Find(fruit.category.name, fruit.visible_box + 0.5)
            for fruit in predictor(path)
            if fruit.visible_box is not None
        ]

    return find


def detector_finder(folder: Path) -> Finder:
    """As in prediction, a later pass runs only if the earlier ones find nothing."""
    model = Model(folder)
    detector_class = method_named(model.description.method).estimator_class()
    detector = detector_class(model, categories=KINDS, min_score=MIN_SCORE)

    def find(path: Path) -> list[Find]:
        image = Image.fromarray(read_photo(path))
        detections = next(filter(None, detector.passes(image)), [])
        return [
            Find(detection.category, (detection.box + 0.5).clip(0, image.size * 2))
            for detection in detections
        ]

    return find


def count_matches(finds: Sequence[Find], labels: Sequence[FruitLabel]) -> Counter[str]:
    """The right, false and missed fruit of a photo. Small fruit count neither way."""
    free = [label for label in labels if label.name in KINDS]
    counts: Counter[str] = Counter()
    for find in finds:
        rivals = [label for label in free if label.name == find.kind]
        iou = box_iou(find.box[None], np.reshape([label.box for label in rivals], (-1, 4)))[0]
        if rivals and iou.max() >= MATCH_IOU:
            matched = rivals[iou.argmax()]
            free.remove(matched)
            counts["right"] += is_large(matched.box)
        else:
            counts["false"] += is_large(find.box)
    counts["missed"] = sum(is_large(label.box) for label in free)
    return counts


def is_large(box: Array) -> bool:
    return bool((box[2:] - box[:2]).max() >= MIN_LENGTH_PX)


def spaced(items: Sequence[Item], limit: int | None) -> Sequence[Item]:
    if limit is None or len(items) <= limit:
        return items
    return [items[index * len(items) // limit] for index in range(limit)]


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_boxes(field: Path, find: Finder, limit: int | None) -> None:
    print_header("Set", "Photos", "Fruit", "Recall", "Precision", "Target")
    for name, target in BOX_TARGETS.items():
        photos = [
            photo
            for photo in read_coco(field / name / "annotations.json").photos
            if all(label.name != LEFT_OUT.get(name) for label in photo.fruit)
        ]
        photos = spaced(photos, limit)
        counts = sum((count_matches(find(photo.path), photo.fruit) for photo in photos), Counter())
        true = counts["right"] + counts["missed"]
        found = counts["right"] + counts["false"]
        precision = f"{counts['right'] / found:.2f}" if found else "none found"
        print_row(
            name, len(photos), true, f"{counts['right'] / true:.2f}", precision, f"≥ {target}"
        )


def print_false_finds(field: Path, find: Finder, limit: int | None) -> None:
    print_header("Set", "Photos", "With a false find", "Target")
    for name, target in FALSE_FIND_TARGETS.items():
        photos = spaced(photos_under(field / name), limit)
        share = np.mean([bool(find(path)) for path in photos])
        print_row(name, len(photos), f"{share:.0%}", f"≤ {target:.0%}")


def print_bins(field: Path, find: Finder, limit: int | None) -> None:
    print_header("Shop bins", "Photos", "Commonest kind is right", "Target")
    outcomes = []
    for kind in KINDS:
        if not (field / "shop" / kind).is_dir():
            continue
        photos = spaced(photos_under(field / "shop" / kind), limit)
        is_right = [is_commonest(kind, find(path)) for path in photos]
        print_row(kind, len(photos), f"{np.mean(is_right):.0%}", "")
        outcomes += is_right
    print_row("all", len(outcomes), f"{np.mean(outcomes):.0%}", f"≥ {BIN_TARGET:.0%}")


def is_commonest(kind: str, finds: Sequence[Find]) -> bool:
    """A tie, or a photo in which nothing is found, is wrong."""
    counts = Counter(find.kind for find in finds)
    return counts.pop(kind, 0) > max(counts.values(), default=0)


def print_axes(field: Path, predictor: Predictor, limit: int | None) -> None:
    """Each photo is turned at random, so that an upright guess earns nothing."""
    folder = field / "turntable"
    document = json.loads((folder / "annotations.json").read_text())
    axes = {
        folder / image["file_name"]: np.array(image["R_camera_turntable"])[:, 2]
        for image in document["images"]
    }
    photo_set = read_coco(folder / "annotations.json")
    rng = np.random.default_rng(0)
    print_header("Turntable", "Photos", "Median axis error (≤ 7°)", "Missed or over 30° (≤ 5%)")
    for kind in photo_set.names:
        photos = spaced([photo for photo in photo_set.photos if photo.fruit[0].name == kind], limit)
        errors = []
        for photo in photos:
            roll = rng.uniform(0, 2 * np.pi)
            image = Image.fromarray(read_photo(photo.path))
            turned = image.rotate(
                np.degrees(roll), Image.Resampling.BICUBIC, fillcolor=image.getpixel((0, 0))
            )
            # Pillow turns anticlockwise, and the camera's Z points into the photo.
            axis = rotation_about([0, 0, -roll]) @ axes[photo.path]
            estimates = predictor(np.asarray(turned), folder / "camera.json")
            of_kind = [fruit for fruit in estimates if fruit.category.name == kind]
            if of_kind:
                cosine = of_kind[0].T_camera_fruit[:3, 2] @ axis
                errors.append(np.degrees(np.arccos(cosine.clip(-1, 1))))
        median = f"{np.median(errors):.1f}°" if errors else "none found"
        close = sum(error <= GROSS_ERROR_DEG for error in errors)
        print_row(kind, len(photos), median, f"{1 - close / len(photos):.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("field", type=Path)
    networks = parser.add_mutually_exclusive_group()
    networks.add_argument("--detector", type=Path, metavar="DIR", help="measure it alone")
    networks.add_argument("--model", metavar="DIR", help="in place of the Predictor's default")
    parser.add_argument("--limit", type=int, metavar="N", help="photos of each set")
    options = parser.parse_args()

    predictor = None if options.detector else Predictor(options.model)
    find = detector_finder(options.detector) if predictor is None else predictor_finder(predictor)
    print_boxes(options.field, find, options.limit)
    print_false_finds(options.field, find, options.limit)
    print_bins(options.field, find, options.limit)
    if predictor is not None:
        print_axes(options.field, predictor, options.limit)


if __name__ == "__main__":
    main()
