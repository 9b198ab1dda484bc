"""A run's whole state in one safetensors file, which holds no code."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from ..core.errors import PlantPoseError
from ..formats.files import reading, write_file
from ..formats.models import CHECKPOINT


def save_checkpoint(
    folder: Path, network: nn.Module, optimiser: Any, step: int, seconds: float
) -> None:
    tensors = {f"network.{name}": value for name, value in network.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser.{index}.{name}": value for name, value in state.items()}
    tensors["clock"] = torch.tensor([step, seconds], dtype=torch.float64)
    write_file(
        folder / CHECKPOINT, save({k: v.detach().cpu().contiguous() for k, v in tensors.items()})
    )


def load_checkpoint(folder: Path, network: nn.Module, optimiser: Any) -> tuple[int, float]:
    """Restore a run, and return its steps and seconds so far. Zeros if it has no checkpoint."""
    if not (folder / CHECKPOINT).exists():
        return 0, 0.0
    with reading(folder / CHECKPOINT, SafetensorError, RuntimeError, KeyError):
        tensors = load_file(folder / CHECKPOINT)
        step, seconds = tensors.pop("clock").tolist()
        weights, state = {}, dict[int, dict[str, Any]]()
        parameters = [p for group in optimiser.param_groups for p in group["params"]]
        for key, value in tensors.items():
            kind, name = key.split(".", 1)
            if kind == "network":
                weights[name] = value
                continue
            index, name = name.split(".")
            if value.dim():
                # The fused optimiser pairs values by their place in memory, not by their index.
                value = torch.empty_like(parameters[int(index)]).copy_(value)
            state.setdefault(int(index), {})[name] = value
        network.load_state_dict(weights)
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return int(step), seconds


def load_weights(folder: Path, network: nn.Module) -> None:
    """Take over those weights of another run that fit the network. Its whole backbone must."""
    with reading(folder / CHECKPOINT, SafetensorError):
        stored = load_file(folder / CHECKPOINT)
    weights = network.state_dict()
    for name, value in weights.items():
        other = stored.get(f"network.{name}")
        if other is not None and other.shape == value.shape:
            weights[name] = other
        elif "backbone." in name:
            raise PlantPoseError(f"The run in {folder} has another backbone. Give that --backbone.")
    network.load_state_dict(weights)
