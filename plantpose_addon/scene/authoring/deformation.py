"""The ways to change a fruit's shape besides dragging its lattice's points."""

import math

import numpy as np
from bpy.types import Object

from ...core.arrays import Array
from ...core.shape.variation import single_mode
from . import rig
from .fruit_objects import read_category
from .stored_values import SLIDER_MODES

# The applied amounts are stored as 32-bit floats, so a smaller change is only their rounding.
_SLIDER_TOLERANCE = 1e-5


def apply_sliders(fruit: Object) -> None:
    """Add each slider's change since the last call, on top of what has been dragged by hand."""
    settings = fruit.plantpose
    applied_amounts = settings.slid
    deformation = rig.read_deformation(fruit)
    axis = "xyz".index(settings.axis)
    offsets = deformation.raw
    for index, (slider, mode) in enumerate(SLIDER_MODES.items()):
        amount = getattr(settings, slider)
        if slider == "twist":
            # Blender holds an angle in radians, and the mode is for one degree.
            amount = math.degrees(amount)
        change = amount - applied_amounts[index]
        if abs(change) > _SLIDER_TOLERANCE:
            offsets = offsets + change * single_mode(deformation.space, axis, mode)
            applied_amounts[index] = amount
    rig.set_offsets(fruit, offsets)


def set_shape(fruit: Object, offsets: Array) -> None:
    """Give the lattice these offsets (K, 3), and put the sliders back to zero."""
    settings = fruit.plantpose
    applied_amounts = settings.slid
    for index, slider in enumerate(SLIDER_MODES):
        # In this order, the slider's update finds no change to apply.
        applied_amounts[index] = 0
        setattr(settings, slider, 0)
    rig.set_offsets(fruit, offsets)


def randomise(fruit: Object, seed: int) -> None:
    """Give the fruit a random, uncorrected shape within its bounds."""
    rng = np.random.default_rng(seed)
    set_shape(fruit, read_category(fruit).variation.sample(rng, correct=False))


def reset(fruit: Object) -> None:
    """Put the lattice's points back at rest."""
    set_shape(fruit, np.zeros_like(rig.read_deformation(fruit).raw))


def apply_correction(fruit: Object) -> None:
    """Move the lattice's points so that their offsets contain no rotation or translation."""
    set_shape(fruit, rig.read_deformation(fruit).corrected())
