"""What a method gives the training loop."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np
from torch import Tensor, nn

from ...core.arrays import Array

Batch = dict[str, Tensor]


class DataSource(Protocol):
    held_out: Array
    side: int

    def prepare(self, path: Path, tick: Callable[[int, int], None]) -> None:
        """Do the work that is the same in every epoch, keeping it in the file `path`."""

    def load(self, indices: Array, rng: np.random.Generator | None) -> Batch:
        """Items from disk, on the CPU. Without a generator they are for validation."""

    def view(self, batch: Batch, augment: bool) -> Batch:
        """The batch with its `image` and labels ready, on the device."""


class TrainingTask(Protocol):
    """A `graphable` network takes RGB, and runs the same kernels whatever it sees."""

    source: DataSource
    network: nn.Module
    graphable: bool

    def losses(self, outputs: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        """The terms to be summed, already weighted."""

    def review(
        self, outputs: list[Array], batch: Batch, index: int
    ) -> tuple[Array, dict[str, float]]:
        """One validation item's overlay and errors, from its own outputs."""


def picture(batch: Batch, index: int) -> Array:
    return np.ascontiguousarray((batch["image"][index, :3] * 255).byte().permute(1, 2, 0).numpy())
