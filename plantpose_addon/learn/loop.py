"""The training loop of every method: one process, or many under `torchrun`."""

import ctypes
import math
import os
import platform
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

from ..core.arrays import Array
from ..core.display.drawing import contact_sheet
from ..core.errors import PlantPoseError
from ..formats.files import write_file
from ..formats.imaging.images import jpeg_bytes
from .batched import reseed
from .checkpoint import load_checkpoint, save_checkpoint
from .methods.task import Batch, DataSource, TrainingTask
from .sketch.supply import Sketches

OVERLAYS = "validation.jpg"

# Early on, when users watch, checkpoints come more often.
_CHECKPOINT_SECONDS = (30, 240)
_VALIDATION_ITEMS = 128
_OVERLAYS = 24
_WARM_UP = 0.03
_LOG_STEPS = 20


@dataclass(frozen=True)
class Budget:
    """A run ends at whichever comes first. The learning rate falls towards that end."""

    steps: int | None
    minutes: float | None

    def spent(self, step: int, seconds: float) -> float:
        return max(step / (self.steps or math.inf), seconds / 60 / (self.minutes or math.inf))


@dataclass(frozen=True)
class ProcessGroup:
    """This process's place among those that train together."""

    rank: int
    size: int
    device: torch.device

    def wait(self) -> None:
        if self.size > 1:
            distributed.barrier()

    def agree(self, value: float) -> float:
        """The first process's value, so that all act alike."""
        if self.size == 1:
            return value
        shared = torch.tensor([value], dtype=torch.float64, device=self.device)
        distributed.broadcast(shared, 0)
        return float(shared)


@contextmanager
def process_group() -> Iterator[ProcessGroup]:
    size = int(os.environ.get("WORLD_SIZE", 1))
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    elif torch.backends.mps.is_available() and size == 1:
        device = torch.device("mps")
    if size == 1:
        yield ProcessGroup(0, 1, device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield ProcessGroup(distributed.get_rank(), size, device)
    finally:
        distributed.destroy_process_group()


class Steps:
    """Batch n depends on the seed and n alone, which is what makes resuming exact."""

    def __init__(self, source: DataSource, batch_size: int, seed: int, team: ProcessGroup) -> None:
        self.source, self.batch_size, self.seed, self.team = source, batch_size, seed, team
        self.items = np.flatnonzero(~source.held_out)
        if not len(self.items):
            raise PlantPoseError("Only validation scenes show any fruit. Generate more scenes.")

    def __getitem__(self, step: int) -> Batch:
        first = (step * self.team.size + self.team.rank) * self.batch_size
        epoch, start = divmod(first, len(self.items))
        order = np.random.default_rng([self.seed, epoch]).permutation(self.items)
        indices = order.take(range(start, start + self.batch_size), mode="wrap")
        return self.source.load(
            indices, np.random.default_rng([self.seed, step, self.team.rank, 1])
        )


def fit(
    task: TrainingTask,
    folder: Path,
    team: ProcessGroup,
    budget: Budget,
    batch_size: int,
    learning_rate: float,
    seed: int,
    tick: Callable[[float, float], None],
    sketches: Sketches | None = None,
) -> dict[str, float]:
    """Train until the budget is spent, and return the run's figures.

    `tick` gets the share spent and the loss. If it raises, the run is saved first.
    """
    device = team.device
    _keep_freed_memory()
    network = task.network.to(device, memory_format=torch.channels_last)
    kinds = defaultdict[tuple[bool, bool], list[Any]](list)
    for name, parameter in network.named_parameters():
        kinds["backbone." in name, parameter.dim() > 1].append(parameter)
    # The backbone learns more slowly than the new layers, or it forgets what it was pretrained on.
    groups = [
        {"params": members, "share": 0.4 if backbone else 1, "weight_decay": 0.02 * decays}
        for (backbone, decays), members in kinds.items()
    ]
    optimiser = torch.optim.AdamW(groups, learning_rate, betas=(0.9, 0.98), fused=True)
    step, seconds = load_checkpoint(folder, network, optimiser)
    on_cuda = device.type == "cuda"
    shared = network
    if team.size > 1:
        shared = torch.nn.parallel.DistributedDataParallel(network)
    elif on_cuda and task.graphable:
        shared = _graphed(network, batch_size, task.source.side)
    if sketches:
        sketches.prepare(device)
    loaders = 0 if device.type == "cpu" else min(8, (os.cpu_count() or 1) // team.size)
    batches = DataLoader(
        Steps(task.source, batch_size - (sketches.count if sketches else 0), seed, team),
        None,
        sampler=range(step, 2**31),
        num_workers=loaders,
        pin_memory=on_cuda,
    )
    log = SummaryWriter(folder / "logs", purge_step=step + 1) if team.rank == 0 else None
    saved, recent = seconds, list[torch.Tensor]()
    began = time.monotonic() - seconds

    def save() -> None:
        if log:
            save_checkpoint(folder, network, optimiser, step, seconds)
            log.flush()

    for loaded in batches:
        spent = budget.spent(step, seconds)
        if spent >= 1:
            break
        rate = learning_rate * min(0.02 + spent / _WARM_UP, 1, (1 - spent) / 0.7 + 0.005)
        for group in optimiser.param_groups:
            group["lr"] = rate * group["share"]
        loaded = {name: value.to(device, non_blocking=True) for name, value in loaded.items()}
        if sketches:
            drawn = sketches.batch(step, team.rank)
            loaded = {k: torch.cat([loaded[k], v]) if loaded else v for k, v in drawn.items()}
        reseed(seed, step, team.rank)
        network.train()
        losses = _forward(task, shared, loaded, augment=True)[2]
        terms = torch.stack(list(losses.values()))
        optimiser.zero_grad()
        terms.sum().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        step, seconds = step + 1, team.agree(time.monotonic() - began)
        recent.append(terms.detach())
        # Reading the loss makes the CPU wait for a GPU, which then waits for its next work.
        if device.type != "cpu" and step % _LOG_STEPS and budget.spent(step, seconds) < 1:
            continue

        total = float(recent[-1].sum())
        if not math.isfinite(total):
            raise PlantPoseError(
                f"The loss diverged by step {step}. Lower the learning rate.",
                parameters=["learning_rate"],
            )
        if step % _LOG_STEPS == 0:
            for name, mean in zip(losses, torch.stack(recent).mean(dim=0).tolist(), strict=True):
                if log:
                    log.add_scalar(f"training/{name}", mean, step)
            recent.clear()
        try:
            tick(budget.spent(step, seconds), total)
        except BaseException:
            save()
            raise
        if log and seconds - saved > np.clip(saved, *_CHECKPOINT_SECONDS):
            save()
            _validate(task, device, folder, log, step)
            saved = seconds
    save()
    figures = {"steps": step, "images": step * batch_size * team.size, "minutes": seconds / 60}
    if log:
        figures |= _validate(task, device, folder, log, step)
        log.close()
    return figures


def _keep_freed_memory() -> None:
    """glibc hands every large tensor back to the kernel, which costs an eighth of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)


def _graphed(network: Any, batch_size: int, side: int) -> Any:
    """The network as a CUDA graph. Launching its small kernels takes longer than running them."""
    torch.backends.cudnn.benchmark = True
    # Graphs are recorded on a stream of their own, which torch takes for a mistake.
    warnings.filterwarnings("ignore", "The AccumulateGrad node's stream")
    buffers = [buffer.clone() for buffer in network.train().buffers()]
    example = torch.rand(batch_size, 3, side, side, device=buffers[0].device)
    with _autocast(example.device):
        graphed = torch.cuda.make_graphed_callables(
            torch.nn.Sequential(network), (example,), allow_unused_input=True
        )
    # The trial runs have moved the batch norms' statistics.
    for buffer, before in zip(network.buffers(), buffers, strict=True):
        buffer.copy_(before)
    return graphed


def _forward(
    task: TrainingTask, network: Any, loaded: Batch, augment: bool
) -> tuple[Batch, list[torch.Tensor], dict[str, torch.Tensor]]:
    batch = task.source.view(loaded, augment)
    with _autocast(batch["image"].device):
        outputs = network(batch["image"])
    return batch, outputs, task.losses([output.float() for output in outputs], batch)


def _autocast(device: torch.device) -> Any:
    return torch.autocast(device.type, torch.bfloat16, _has_bfloat16(device), cache_enabled=False)


def _has_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@torch.no_grad()
def _validate(
    task: TrainingTask, device: torch.device, folder: Path, log: Any, step: int
) -> dict[str, float]:
    """Medians over a fixed sample of the held-out scenes."""
    items = np.random.default_rng(0).permutation(np.flatnonzero(task.source.held_out))
    items = items[:_VALIDATION_ITEMS]
    task.network.eval()
    figures, overlays = defaultdict[str, list[float]](list), list[Array]()
    for start in range(0, len(items), 16):
        loaded = task.source.load(items[start : start + 16], None)
        loaded = {name: value.to(device) for name, value in loaded.items()}
        batch, outputs, losses = _forward(task, task.network, loaded, augment=False)
        batch = {name: value.cpu() for name, value in batch.items()}
        for name, value in losses.items():
            figures[f"{name}_loss"].append(value.item())
        for index in range(len(batch["image"])):
            own = [output[index].float().cpu().numpy() for output in outputs]
            overlay, errors = task.review(own, batch, index)
            overlays.append(overlay)
            for name, error in errors.items():
                figures[name].append(error)
    medians = {f"validation/{name}": float(np.median(values)) for name, values in figures.items()}
    for name, median in medians.items():
        log.add_scalar(name, median, step)
    if overlays:
        sheet = contact_sheet(overlays[:_OVERLAYS], 6, 160)
        write_file(folder / OVERLAYS, jpeg_bytes(sheet))
        log.add_image("validation/overlays", sheet, step, dataformats="HWC")
    return medians
