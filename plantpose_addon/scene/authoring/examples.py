"""Editing a fruit's example shapes, which its random instances can resemble."""

import numpy as np
from bpy.types import Object

from ...core.errors import PlantPoseError
from . import gallery, rig
from .deformation import set_shape
from .fruit_objects import read_bounds, write_bounds


def keep_current_shape(fruit: Object) -> None:
    """Add the fruit's corrected shape to its examples."""
    rig.add_example(fruit, rig.read_deformation(fruit).corrected())
    gallery.reshape(fruit)


def remove_selected(fruit: Object) -> None:
    settings = fruit.plantpose
    settings.examples.remove(settings.example_index)
    settings.example_index = max(0, settings.example_index - 1)
    gallery.reshape(fruit)


def recall_selected(fruit: Object) -> None:
    """Give the fruit the selected example's shape."""
    set_shape(fruit, rig.read_examples(fruit)[fruit.plantpose.example_index])


def derive_variation(fruit: Object) -> None:
    """Let the examples, not the bounds, say how the fruit's shape varies."""
    if len(fruit.plantpose.examples) < 2:
        raise PlantPoseError("Keep at least two shapes, so that there is a variance to learn.")
    largest_offset = np.linalg.norm(rig.read_examples(fruit), axis=2).max()
    length = np.ptp(rig.base_vertices(fruit), axis=0).max()
    write_bounds(fruit, read_bounds(fruit).for_examples(float(largest_offset / length)))
    fruit.plantpose.use_examples = True
