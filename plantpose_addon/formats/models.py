"""Trained models: a folder with an ONNX network, a description and the categories it knows."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from .. import presets
from ..core.arrays import Array
from ..core.errors import PlantPoseError
from ..core.shape.category import Category
from .categories import load_category, save_category
from .files import json_bytes, read_document, reading, write_file

MARKER = "model.json"
NETWORK = "network.onnx"
CHECKPOINT = "checkpoint.safetensors"
SHIPPED = presets.FOLDER / "models"


class ModelDescription(Struct):
    """`side` is a crop's width or, for a detector and DOPE, the length of a frame's longer side."""

    format_version: int
    method: str
    backbone: str
    side: Annotated[int, Meta(ge=32, le=2048)]
    categories: list[str]
    training: dict[str, Any]


def model_folder(source: Path | str) -> Path:
    """A shipped model's folder for its name, unless the user has a model or a run of that name."""
    own = Path(source)
    if str(source) not in presets.MODELS or any((own / f).exists() for f in (MARKER, CHECKPOINT)):
        return own
    return SHIPPED / presets.MODELS[str(source)]


class Model:
    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        if not (self.folder / MARKER).exists():
            raise PlantPoseError(f"{folder} is not a trained model: it has no {MARKER}.")
        self.description = read_document(self.folder / MARKER, ModelDescription)
        with reading(self.folder / NETWORK):
            self._network = (self.folder / NETWORK).read_bytes()

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self._network).hexdigest()

    @cached_property
    def categories(self) -> list[Category]:
        count = len(self.description.categories)
        return [load_category(self.folder / f"categories/{index}") for index in range(count)]

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # Waiting threads would take the cores from the solver that runs between two networks.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        available = onnxruntime.get_available_providers()
        providers = [p for p in ("CUDAExecutionProvider", "CPUExecutionProvider") if p in available]
        with reading(self.folder / NETWORK, Exception):
            return onnxruntime.InferenceSession(self._network, options, providers=providers)

    def run(self, image: Array, points: Array | None = None) -> list[Array]:
        """The outputs for sRGB bytes (H, W, 3) and, for DenseFusion, each pixel's point."""
        planes = image.astype(np.float32) / 255
        if points is not None:
            planes = np.dstack([planes, points.astype(np.float32)])
        batch = planes.transpose(2, 0, 1)[None]
        outputs = self._session.run(None, {self._session.get_inputs()[0].name: batch})
        return [output[0] for output in outputs]


def save_model(
    folder: Path, description: ModelDescription, network: bytes, categories: Sequence[Category]
) -> None:
    """A detector needs no `categories`, only their names in its description."""
    for index, category in enumerate(categories):
        save_category(category.without_materials(), folder / f"categories/{index}")
    write_file(folder / NETWORK, network)
    write_file(folder / MARKER, json_bytes(description))
