"""YOLO11, the paper's detector, which Ultralytics trains with its own loop."""

import contextlib
import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.errors import PlantPoseError
from ...formats.dataset.exports import write_yolo
from ..data.training_set import TrainingSet
from ..schedule import Budget
from .task import OnStep

if TYPE_CHECKING:
    from ultralytics import YOLO

# Ultralytics fits the number of epochs to a time limit, so this only starts such a run off.
_EPOCHS_WITHOUT_STEPS = 100
# Ultralytics' default, "auto", ignores the learning rate. These are its own choices for AdamW.
_OPTIMISER = {"optimizer": "AdamW", "momentum": 0.9, "warmup_bias_lr": 0.0}


class YoloTask:
    """Trains YOLO11 on the training set, exported in YOLO's format to a temporary folder."""

    def __init__(
        self, training_set: TrainingSet, *, backbone: str, pretrained: bool, side: int
    ) -> None:
        # A name only: Ultralytics' weight files are pickles, and loading a stranger's would run it.
        if not re.fullmatch("yolo11[nsmlx]", backbone):
            raise PlantPoseError(
                f"YOLO's backbone is one of yolo11n, s, m, l and x, not {backbone!r}.",
                parameters=["backbone"],
            )
        self.training_set = training_set
        self.backbone = backbone
        self.pretrained = pretrained
        self.side = side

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
        samples = self.training_set.samples
        epochs = _EPOCHS_WITHOUT_STEPS
        if budget.steps is not None:
            epochs = max(1, round(budget.steps * batch_size / len(samples)))
        hours = None if budget.minutes is None else budget.minutes / 60
        began = time.monotonic()
        steps = 0

        def after_step(trainer: Any) -> None:
            nonlocal steps
            steps += 1
            on_step(budget.spent(steps, time.monotonic() - began), trainer.loss.item())
            if is_stopped():
                trainer.stop = True

        logs = (folder / "logs").resolve()
        # Ultralytics downloads into the working directory.
        with (
            tempfile.TemporaryDirectory(dir=folder.resolve()) as scratch,
            contextlib.chdir(scratch),
        ):
            self._configure_ultralytics(scratch)
            write_yolo(samples, self.training_set.category_names, Path(scratch))
            model = self._load_model()
            model.add_callback("on_train_batch_end", after_step)
            results = model.train(
                data=str(Path(scratch, "data.yaml")),
                imgsz=self.side,
                batch=batch_size,
                epochs=epochs,
                time=hours,
                lr0=learning_rate,
                seed=seed,
                pretrained=self.pretrained,
                # Ultralytics' check of mixed precision downloads a pretrained model.
                amp=self.pretrained,
                project=str(logs),
                plots=False,
                **_OPTIMISER,
            )
            exported = model.export(format="onnx", imgsz=self.side, simplify=False)
            network = Path(exported).read_bytes()
        return network, {"steps": steps, "validation/map50": float(results.box.map50)}

    def _configure_ultralytics(self, config_folder: str) -> None:
        """Ultralytics reads these variables as it is imported, so they are set first."""
        os.environ["YOLO_CONFIG_DIR"] = config_folder
        os.environ["YOLO_AUTOINSTALL"] = "false"
        if not self.pretrained:
            os.environ["YOLO_OFFLINE"] = "true"
        from ultralytics.utils.events import events

        # Ultralytics reports every run to its makers unless told not to.
        events.enabled = False

    def _load_model(self) -> "YOLO":
        from ultralytics import YOLO

        suffix = ".pt" if self.pretrained else ".yaml"
        try:
            return YOLO(self.backbone + suffix)
        except OSError as error:
            raise PlantPoseError(
                f"Cannot download {self.backbone}: {error} Try without pretrained weights.",
                parameters=["pretrained"],
            ) from error
