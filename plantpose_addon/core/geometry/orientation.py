"""EXIF's eight orientations, which turn an image as it is stored into the one that is shown."""

import numpy as np

from ..arrays import Array
from .camera import Camera

UPRIGHT = 1

# For each orientation: whether x and y swap, and then the signs of the new x and y.
_TURNS = {
    1: (False, 1, 1),
    2: (False, -1, 1),
    3: (False, -1, -1),
    4: (False, 1, -1),
    5: (True, 1, 1),
    6: (True, -1, 1),
    7: (True, -1, -1),
    8: (True, 1, -1),
}
ORIENTATIONS = tuple(_TURNS)


def is_sideways(orientation: int) -> bool:
    """Whether an orientation swaps the width and the height."""
    return _TURNS[orientation][0]


def turned_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """The shown width and height for the stored ones, or the reverse."""
    width, height = size
    return (height, width) if is_sideways(orientation) else (width, height)


def turn_image(stored: Array, orientation: int) -> Array:
    """A stored image (H, W, ...) as it is shown."""
    swaps, sign_x, sign_y = _TURNS[orientation]
    image = stored.swapaxes(0, 1) if swaps else stored
    return image[::sign_y, ::sign_x]


def stored_image(shown: Array, orientation: int) -> Array:
    """The inverse of `turn_image`."""
    swaps, sign_x, sign_y = _TURNS[orientation]
    image = shown[::sign_y, ::sign_x]
    return image.swapaxes(0, 1) if swaps else image


def turn_matrix(orientation: int) -> Array:
    """`R_shown_stored` (3, 3) between the two cameras' axes. It reflects if the image mirrors."""
    swaps, sign_x, sign_y = _TURNS[orientation]
    if swaps:
        return np.array([[0, sign_x, 0], [sign_y, 0, 0], [0, 0, 1]], dtype=float)
    return np.diag([sign_x, sign_y, 1.0])


def turn_camera(stored: Camera, orientation: int) -> Camera:
    """The camera of the shown image, from that of the stored one."""
    swaps, sign_x, sign_y = _TURNS[orientation]
    width, height = turned_size(stored.size, orientation)
    fx, fy = (stored.fy, stored.fx) if swaps else (stored.fx, stored.fy)
    cx, cy = (stored.cy, stored.cx) if swaps else (stored.cx, stored.cy)
    return Camera(
        fx=fx,
        fy=fy,
        cx=cx if sign_x > 0 else width - 1 - cx,
        cy=cy if sign_y > 0 else height - 1 - cy,
        width=width,
        height=height,
    )
