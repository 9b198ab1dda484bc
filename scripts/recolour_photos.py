"""Copy the photos of trees and vines in the colours of other varieties and of daylight.

    python scripts/recolour_photos.py PHOTOS OUT

The orchard's apples are all red, and the greenhouse is dark and lit in purple. A network that saw
only those would find fruit by these colours. The copies keep their photos' boxes and file names, so
that a photo and its copies are held out together.
"""

import sys
from pathlib import Path

import numpy as np
from model_labels import CocoFile
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage

from plantpose_addon.core.arrays import Array
from plantpose_addon.formats.labelled.coco import read_coco
from plantpose_addon.formats.labelled.listing import photos_under
from plantpose_addon.formats.labelled.photo_set import LabelledPhoto

# A pixel is red in full between the middle two of these hues, and not at all beyond the outer two.
RED_HUES_DEG = (-75, -45, 20, 55)
# The hue of a grey means nothing, so redness counts only from these levels of saturation on.
GREY_SATURATIONS = (15, 45)
# The ranges of the new hue and of the factor for saturation, for each kind that red apples become.
NEW_HUES_DEG = {"apple": (45, 85), "orange": (24, 36)}
SATURATION_FACTORS = {"apple": (0.7, 1.3), "orange": (1.5, 2.2)}
ORANGE_SHARE = 0.2
# Red is darker than yellow and green of the same value.
VALUE_FACTORS = (0.8, 1.05)

COPIES_OF_A_VINE = 8
VINE_SIDE = 800
VINE_SCALES = (0.5, 1.3)
LEAF_COLOUR = np.array([105, 125, 85])
LEAF_COLOUR_LOG_SIGMA = 0.1
UNRIPE_SHARE = 0.4
UNRIPE_HUES_DEG = (25, 90)
VINE_SATURATIONS = (0.6, 1.0)
# A pixel gives way to foliage in full at the first level, and not at all at the second.
DARK_LEVELS = (25, 60)


def with_red_as(
    photo: Image.Image, hue_deg: float, *, saturation: float, value: float
) -> Image.Image:
    """The photo with its red in another hue, and with that part's saturation and value scaled."""
    hues, saturations, values = np.moveaxis(np.asarray(photo.convert("HSV"), float), 2, 0)
    hues_deg = (hues * 360 / 255 + 180) % 360 - 180
    redness = np.interp(hues_deg, RED_HUES_DEG, (0, 1, 1, 0))
    redness *= np.interp(saturations, GREY_SATURATIONS, (0, 1))
    planes = [
        np.full_like(hues, hue_deg * 255 / 360),
        (saturations * saturation).clip(0, 255),
        (values * value).clip(0, 255),
    ]
    recoloured = Image.fromarray(np.dstack(planes).astype(np.uint8), "HSV").convert("RGB")
    return Image.composite(recoloured, photo, Image.fromarray(np.uint8(255 * redness)))


def in_daylight(
    photo: Image.Image, is_fruit: Array, foliage: Image.Image, rng: np.random.Generator
) -> Image.Image:
    """The photo with green leaves, and with foliage in its dark gaps."""
    pixels = np.asarray(photo, float)
    levels = ndimage.gaussian_filter(pixels.max(axis=2), 2)
    is_leaf = ~is_fruit & (levels > DARK_LEVELS[1])
    leaf_colour = LEAF_COLOUR * rng.lognormal(0, LEAF_COLOUR_LOG_SIGMA, size=3)
    pixels = (pixels * leaf_colour / pixels[is_leaf].mean(axis=0)).clip(0, 255)
    grey = pixels.mean(axis=2, keepdims=True)
    pixels = grey + rng.uniform(*VINE_SATURATIONS) * (pixels - grey)
    gaps = np.interp(levels, DARK_LEVELS, (1, 0)) * ndimage.gaussian_filter(1.0 - is_fruit, 4)
    backdrop = ImageOps.fit(foliage, photo.size).filter(ImageFilter.GaussianBlur(rng.uniform(0, 3)))
    return Image.composite(
        backdrop, Image.fromarray(np.uint8(pixels)), Image.fromarray(np.uint8(255 * gaps))
    )


def add_copy(coco: CocoFile, path: Path, photo: Image.Image, kind: str, boxes: Array) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    photo.save(path, quality=90)
    coco.add_photo(path, photo.size)
    for left, top, right, bottom in boxes.tolist():
        coco.add(kind, bbox=[left, top, right - left, bottom - top])


def boxes_of(photo: LabelledPhoto) -> Array:
    return np.reshape([label.box for label in photo.fruit], (-1, 4))


def write_trees(photos: Path, out: Path, rng: np.random.Generator) -> None:
    """Pear trees get the same change, or its marks on the branches would stand for apples."""
    coco = CocoFile(out / "annotations.json")
    for kind in ("apple", "pear"):
        for photo in read_coco(photos / f"orchard-{kind}s/annotations.json").photos:
            is_orange = kind == "apple" and rng.random() < ORANGE_SHARE
            look = "orange" if is_orange else "apple"
            copy = with_red_as(
                Image.open(photo.path).convert("RGB"),
                rng.uniform(*NEW_HUES_DEG[look]),
                saturation=rng.uniform(*SATURATION_FACTORS[look]),
                value=rng.uniform(*VALUE_FACTORS),
            )
            path = out / kind / photo.path.name
            add_copy(coco, path, copy, "orange" if is_orange else kind, boxes_of(photo))
    coco.write()


def write_vines(photos: Path, out: Path, rng: np.random.Generator) -> None:
    coco = CocoFile(out / "annotations.json")
    foliage = [Image.open(path).convert("RGB") for path in photos_under(photos / "foliage")]
    for photo in read_coco(photos / "greenhouse-tomatoes/annotations.json").photos:
        original = Image.open(photo.path).convert("RGB")
        for number in range(COPIES_OF_A_VINE):
            scale = VINE_SIDE / max(photo.size) * min(1, rng.uniform(*VINE_SCALES))
            copy = ImageOps.scale(original, scale)
            boxes = boxes_of(photo) * scale
            is_fruit = np.zeros(copy.size[::-1], bool)
            for left, top, right, bottom in boxes.astype(int):
                is_fruit[top:bottom, left:right] = True
            copy = in_daylight(copy, is_fruit, foliage[rng.integers(len(foliage))], rng)
            if rng.random() < UNRIPE_SHARE:
                hue_deg = rng.uniform(*UNRIPE_HUES_DEG)
                copy = with_red_as(copy, hue_deg, saturation=rng.uniform(0.4, 0.9), value=0.8)

            size = ImageOps.contain(original, (VINE_SIDE, VINE_SIDE)).size
            canvas = ImageOps.fit(foliage[rng.integers(len(foliage))], size)
            corner = (rng.random(2) * np.subtract(size, copy.size)).astype(int)
            canvas.paste(copy, tuple(corner.tolist()))
            path = out / str(number) / photo.path.name
            add_copy(coco, path, canvas, "tomato", boxes + np.tile(corner, 2))
    coco.write()


if __name__ == "__main__":
    photos, out = map(Path, sys.argv[1:])
    rng = np.random.default_rng(0)
    write_trees(photos, out / "trees", rng)
    write_vines(photos, out / "vines", rng)
