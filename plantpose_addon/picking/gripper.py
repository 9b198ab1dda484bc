"""A parallel gripper with the WSG 32's body and stroke. Lengths are in metres.

In the tool's frame the origin lies between the pads, Z is the approach, and the jaws slide along Y.
"""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Array
from ..core.shape.category import Category

STROKE = 0.068
FLANGE_TO_TOOL = 0.21
FINGER_LENGTH = 0.11
# A pad is the end of its finger.
PAD_HALF_SIZE = np.array([0.010, 0.004, 0.010])
PALM_HALF_SIZE = np.array([0.0162, 0.064, 0.03025])
# Newtons at one contact: the top of the fingertip sensor's range, not a measured limit of fruit.
BRUISING_FORCE = 8.0

# The order of the parts in `collision_boxes`. The left finger is on the positive side of Y.
LEFT_FINGER = 0
RIGHT_FINGER = 1
PALM = 2

# Fingers are mounted to close this far past the fruit's width, which is about half the stroke.
_OVERTRAVEL = 0.036


@dataclass(frozen=True)
class Gripper:
    """A parallel gripper with the WSG 32's body and its stroke of 68 mm.

    Attributes:
        min_opening: The gap between the pads when it is closed, in metres. It depends on how the
            fingers are mounted.
    """

    min_opening: float = 0.0

    @classmethod
    def for_width(cls, width: float) -> "Gripper":
        """A gripper whose fingers are mounted for fruit of about this width, in metres."""
        return cls(min_opening=max(0.0, round(width - _OVERTRAVEL, ndigits=3)))

    @classmethod
    def for_category(cls, category: Category) -> "Gripper":
        """A gripper whose fingers are mounted for the narrowest side of the base mesh."""
        return cls.for_width(float(category.mesh.extent.min()))

    def __repr__(self) -> str:
        return (
            f"<Gripper that opens from {1000 * self.min_opening:.0f} "
            f"to {1000 * self.max_opening:.0f} mm>"
        )

    @property
    def max_opening(self) -> float:
        """The gap between the pads when it is fully open, in metres."""
        return self.min_opening + STROKE

    def jaw_position(self, opening: float) -> float:
        """How far each jaw is from closed at this gap between the pads, in metres."""
        return (opening - self.min_opening) / 2


def collision_boxes(openings: Array) -> tuple[Array, Array]:
    """The boxes of both fingers and the palm in the tool's frame, at each of the openings (G,).

    Returns their centres (G, 3, 3) and their half sizes (3, 3), with one row for each part.
    """
    pad_x, pad_y, pad_z = PAD_HALF_SIZE
    finger_half_length = (FINGER_LENGTH + pad_z) / 2
    finger_half_size = np.array([pad_x, pad_y, finger_half_length])
    finger_y = openings / 2 + pad_y

    centres = np.zeros((len(openings), 3, 3))
    centres[:, LEFT_FINGER, 1] = finger_y
    centres[:, RIGHT_FINGER, 1] = -finger_y
    centres[:, [LEFT_FINGER, RIGHT_FINGER], 2] = pad_z - finger_half_length
    centres[:, PALM, 2] = -FINGER_LENGTH - PALM_HALF_SIZE[2]
    return centres, np.array([finger_half_size, finger_half_size, PALM_HALF_SIZE])
