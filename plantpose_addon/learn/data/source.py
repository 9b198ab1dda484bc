"""What the training loop asks of a method's data."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np
from torch import Tensor

from ...core.arrays import Array

# Tensors by name, each with one row for each item.
Batch = dict[str, Tensor]

# It is called with the number of items that are done, and the number of all.
OnProgress = Callable[[int, int], None]


class DataSource(Protocol):
    """Numbered training items, whose images are `side` pixels square.

    `held_out` (N,) marks the items that are kept for validation.
    """

    held_out: Array
    side: int

    def prepare(self, cache: Path, on_progress: OnProgress | None = None) -> None:
        """Do the work that is the same in every epoch, and keep it in the file `cache`."""

    def load(self, indices: Array, rng: np.random.Generator | None) -> Batch:
        """Read items from the disk, on the CPU. Without a generator they are for validation."""

    def transform(self, batch: Batch, *, augment: bool) -> Batch:
        """Add the network's input, `image`, and the labels to a loaded batch, on its device."""


def srgb_image(batch: Batch, index: int) -> Array:
    """One item of a transformed batch on the CPU, as sRGB bytes (S, S, 3)."""
    channels = (batch["image"][index, :3] * 255).byte()
    return np.ascontiguousarray(channels.permute(1, 2, 0).numpy())
