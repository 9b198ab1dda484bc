"""Reading photos no larger than they are needed, and cutting a fruit out of a blank ground."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

from ...core.errors import PlantPoseError
from ..imaging.images import open_image, size_and_orientation, upright_pixels

# A larger cut-out is shrunk, but not below this length.
_CUT_OUT_SIDE_PX = 160
_MIN_WHITE = 235
_OPAQUE = 128
# A cut-out may touch its picture's edges, but this share of their pixels is ground.
_MIN_BLANK_BORDER = 0.3
# Its largest piece has this share of all that is not ground.
_MIN_LARGEST_PIECE = 0.9


def inspect_photo(path: Path) -> tuple[tuple[int, int], int]:
    """A photo's upright width and height, and its EXIF orientation. A damaged one is refused."""
    with open_image(path) as file:
        file.draft(None, (1, 1))
        file.load()
    return size_and_orientation(path)


def read_reduced(path: Path, side: float) -> Image.Image:
    """An upright photo, shrunk by a whole factor that leaves its longer side `side` pixels or more.

    It is RGB, or RGBA if the file has transparency.
    """
    with open_image(path) as file:
        scale = side / max(file.size)
        # A JPEG decodes much faster at a fraction of its size.
        file.draft(None, (int(file.width * scale) + 1, int(file.height * scale) + 1))
        if file.has_transparency_data:
            image = ImageOps.exif_transpose(file).convert("RGBA")
        else:
            image = Image.fromarray(upright_pixels(file))
    return image.reduce(max(1, int(max(image.size) / side)))


def read_cut_out(path: Path) -> Image.Image:
    """The one fruit on a white or clear ground, as RGBA that is cropped to it."""
    image = read_reduced(path, _CUT_OUT_SIDE_PX)
    has_alpha = is_clear_in_places(image)
    if has_alpha:
        is_solid = np.asarray(image)[..., 3] >= _OPAQUE
    else:
        # Highlights are white too, but do not reach the picture's edge.
        is_solid = ndimage.binary_fill_holes(np.asarray(image)[..., :3].min(axis=2) < _MIN_WHITE)
    border = np.concatenate([is_solid[0], is_solid[-1], is_solid[:, 0], is_solid[:, -1]])
    if 1 - border.mean() < _MIN_BLANK_BORDER:
        raise PlantPoseError(f"{path} is no cut-out: its ground is neither white nor clear.")
    if not has_alpha:
        # The outermost pixels are mixed with white, and would give the fruit a halo.
        is_solid = ndimage.binary_erosion(is_solid)

    pieces, count = ndimage.label(is_solid)
    areas = np.bincount(pieces.ravel())[1:]
    if count == 0 or areas.max() < _MIN_LARGEST_PIECE * areas.sum():
        raise PlantPoseError(f"{path} is no cut-out of one fruit: it has {count} separate pieces.")
    alpha = Image.fromarray((pieces == 1 + areas.argmax()) * np.uint8(255))
    image.putalpha(alpha)
    return image.crop(alpha.getbbox())


def is_clear_in_places(image: Image.Image) -> bool:
    """Whether an image has an alpha channel, and uses it."""
    return image.mode == "RGBA" and bool(np.asarray(image)[..., 3].min() < _OPAQUE)
