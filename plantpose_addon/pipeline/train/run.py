"""A training run: its settings, its folder, and the model that it leaves there."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from ...core.errors import PlantPoseError
from ...core.settings import Settings, Share
from ...formats.files import (
    FORMAT_VERSION,
    claim_folder,
    differences,
    exclusive,
    json_bytes,
    read_document,
    write_file,
)
from ...formats.models import CHECKPOINT, NETWORK, ModelDescription, save_model
from ...learn.data.training_set import TrainingSet
from ..methods import Method, method_named

MARKER = "training.json"

_CACHE_NAME_LENGTH = 16


class RunSettings(Settings, frozen=True):
    """What must stay the same for a run to resume. It is stored as `training.json`."""

    format_version: int
    method: str
    backbone: str
    pretrained: bool
    side: Annotated[int, Meta(ge=64, le=1280, multiple_of=32)]
    batch_size: Annotated[int, Meta(ge=2, le=4096)]
    learning_rate: Annotated[float, Meta(gt=0, le=1)]
    seed: Annotated[int, Meta(ge=0)]
    categories: tuple[str, ...]
    sketches: Share = 0.0


@dataclass(frozen=True, eq=False)
class TrainingRun:
    """A run in a folder, which may be new or hold a checkpoint to resume from."""

    folder: Path
    settings: RunSettings
    training_set: TrainingSet

    @property
    def method(self) -> Method:
        """The row of the table of methods that the run follows."""
        return method_named(self.settings.method)

    def is_resuming(self) -> bool:
        """Whether the folder has a checkpoint that the method can go on from."""
        return self.method.resumes and (self.folder / CHECKPOINT).exists()

    def cache_file(self) -> Path:
        """Where the prepared data is kept. The name changes with the datasets and the settings."""
        contents = [
            (dataset.folder.resolve(), dataset.manifest, dataset.scenes())
            for dataset in self.training_set.datasets
        ]
        digest = hashlib.sha256(json_bytes([contents, self.settings])).hexdigest()
        return self.folder / "cache" / digest[:_CACHE_NAME_LENGTH]

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Lock the folder and write the settings, unless that would spoil another run or model."""
        claim_folder(self.folder, MARKER)
        with exclusive(self.folder):
            if self.is_resuming():
                self._require_same_settings()
            elif (self.folder / NETWORK).exists():
                raise PlantPoseError(
                    f"{self.folder} holds a model but no checkpoint to go on from. "
                    "Choose a new folder."
                )
            write_file(self.folder / MARKER, json_bytes(self.settings))
            yield

    def save_model(self, network: bytes, metrics: dict[str, float]) -> None:
        """Write the model for an ONNX network, with a note of how it was trained."""
        datasets = [
            {
                "scenes": len(dataset.scenes()),
                "seed": dataset.spec.seed,
                "crops": dataset.spec.crops,
            }
            for dataset in self.training_set.datasets
        ]
        description = ModelDescription(
            format_version=FORMAT_VERSION,
            method=self.settings.method,
            backbone=self.settings.backbone,
            side=self.settings.side,
            categories=list(self.settings.categories),
            training={**metrics, "datasets": datasets},
        )
        categories = [] if self.method.is_detector else self.training_set.categories
        save_model(self.folder, description, network, categories)

    def _require_same_settings(self) -> None:
        changes = differences(read_document(self.folder / MARKER, RunSettings), self.settings)
        if changes:
            raise PlantPoseError(
                f"The run in {self.folder} has other settings: {'; '.join(changes)}. "
                "Use the same ones to resume it, or choose a new folder."
            )
