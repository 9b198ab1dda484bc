"""A parallel gripper with the WSG 32's body and stroke.

In the tool's frame the origin lies between the pads, Z is the approach, and the jaws slide along Y.
"""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Array
from ..core.shape.category import Category

STROKE = 0.068
FLANGE_TO_TOOL = 0.21
# Newtons at one contact: the top of the fingertip sensor's range, not a measured limit of fruit.
BRUISING = 8.0
# Half sizes. A pad is the end of its finger.
PAD = np.array([0.010, 0.004, 0.010])
PALM = np.array([0.0162, 0.064, 0.03025])
FINGER_LENGTH = 0.11


@dataclass(frozen=True)
class Gripper:
    """`closed` is the gap between the pads at their nearest, which depends on their mounting."""

    closed: float = 0.0

    @classmethod
    def fitting(cls, width: float) -> "Gripper":
        """With its fingers mounted for fruit of about this width."""
        return cls(max(0.0, round(width - 0.036, 3)))

    @classmethod
    def for_category(cls, category: Category) -> "Gripper":
        return cls.fitting(float(category.mesh.extent.min()))

    @property
    def open(self) -> float:
        return self.closed + STROKE


def boxes(openings: Array) -> tuple[Array, Array]:
    """The centres (G, 3, 3) and half sizes (3, 3) of both fingers and the palm, at each opening."""
    finger = np.array([PAD[0], PAD[1], (FINGER_LENGTH + PAD[2]) / 2])
    centres = np.zeros((len(openings), 3, 3))
    centres[:, :2, 1] = np.outer(openings / 2 + PAD[1], [1, -1])
    centres[:, :2, 2], centres[:, 2, 2] = PAD[2] - finger[2], -FINGER_LENGTH - PALM[2]
    return centres, np.array([finger, finger, PALM])
