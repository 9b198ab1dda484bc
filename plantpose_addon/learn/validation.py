"""A network's errors on the held-out scenes, and a sheet of its predictions to look at."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter

from ..core.arrays import Array
from ..core.display.drawing import contact_sheet
from ..formats.files import write_file
from ..formats.imaging.images import jpeg_bytes
from .acceleration import autocast
from .methods.task import TrainingTask

OVERLAY_SHEET = "validation.jpg"

_MAX_ITEMS = 128
_BATCH_SIZE = 16
_SHEET_OVERLAYS = 24
_SHEET_COLUMNS = 6
_OVERLAY_SIDE_PX = 160


def validate(
    task: TrainingTask, folder: Path, *, device: torch.device, log: SummaryWriter, step: int
) -> dict[str, float]:
    """Log and return the typical losses and errors, and write the overlays into `folder`."""
    metrics, overlays = _evaluate(task, device)
    figures = {f"validation/{name}": _typical(name, values) for name, values in metrics.items()}
    for name, figure in figures.items():
        log.add_scalar(name, figure, step)
    if overlays:
        sheet = contact_sheet(overlays[:_SHEET_OVERLAYS], _SHEET_COLUMNS, _OVERLAY_SIDE_PX)
        write_file(folder / OVERLAY_SHEET, jpeg_bytes(sheet))
        log.add_image("validation/overlays", sheet, step, dataformats="HWC")
    return figures


def _typical(name: str, values: list[float]) -> float:
    """The median, or the mean of F1 scores, since most windows have few fruit and score 0 or 1."""
    return float(np.mean(values) if name.endswith("_f1") else np.median(values))


@torch.no_grad()
def _evaluate(
    task: TrainingTask, device: torch.device
) -> tuple[dict[str, list[float]], list[Array]]:
    """Each batch's losses, and each item's errors and overlay. The items are always the same."""
    held_out = np.flatnonzero(task.source.held_out)
    items = np.random.default_rng(0).permutation(held_out)[:_MAX_ITEMS]
    task.network.eval()
    metrics: dict[str, list[float]] = defaultdict(list)
    overlays = []
    for start in range(0, len(items), _BATCH_SIZE):
        loaded = task.source.load(items[start : start + _BATCH_SIZE], rng=None)
        loaded = {name: value.to(device) for name, value in loaded.items()}
        batch = task.source.transform(loaded, augment=False)
        with autocast(device):
            outputs = task.network(batch["image"])
        outputs = [output.float() for output in outputs]
        for name, loss in task.losses(outputs, batch).items():
            metrics[f"{name}_loss"].append(loss.item())

        batch = {name: value.cpu() for name, value in batch.items()}
        for index in range(len(batch["image"])):
            item_outputs = [output[index].cpu().numpy() for output in outputs]
            overlay, errors = task.evaluate(item_outputs, batch, index)
            overlays.append(overlay)
            for name, error in errors.items():
                metrics[name].append(error)
    return metrics, overlays
