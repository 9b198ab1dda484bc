"""What a method gives the trainer.

Every task is built as `Task(training_set, backbone=..., pretrained=..., side=...)`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from torch import Tensor, nn

from ...core.arrays import Array
from ..data.source import Batch, DataSource
from ..schedule import Budget

# It is called with the share of the budget that is spent, and the latest loss.
OnStep = Callable[[float, float], None]


class TrainingTask(Protocol):
    """A method's data, network and losses, for the shared training loop.

    A network `supports_cuda_graph` if it takes RGB alone, and runs the same kernels on any input.
    """

    source: DataSource
    network: nn.Module
    supports_cuda_graph: bool

    def losses(self, outputs: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        """The weighted terms whose sum is the loss, by the names under which they are logged."""

    def evaluate(
        self, outputs: list[Array], batch: Batch, index: int
    ) -> tuple[Array, dict[str, float]]:
        """One validation item's overlay (S, S, 3) and errors. The `outputs` are that item's."""


class OwnLoopTask(Protocol):
    """A method that brings its own training loop, and so keeps no checkpoint of ours."""

    def train(
        self,
        folder: Path,
        *,
        budget: Budget,
        batch_size: int,
        learning_rate: float,
        seed: int,
        on_step: OnStep,
        is_stopped: Callable[[], bool],
    ) -> tuple[bytes, dict[str, float]]:
        """Return the trained network as ONNX, and its metrics. Logs go to `folder/logs`.

        Once `is_stopped`, it returns the network as it then is.
        """
