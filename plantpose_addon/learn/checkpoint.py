"""A run's whole state in one safetensors file, which holds no code."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from ..formats.files import reading, write_file

NAME = "checkpoint.safetensors"


def save_checkpoint(
    folder: Path, network: nn.Module, optimiser: Any, step: int, seconds: float
) -> None:
    tensors = {f"network.{name}": value for name, value in network.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser.{index}.{name}": value for name, value in state.items()}
    tensors["clock"] = torch.tensor([step, seconds], dtype=torch.float64)
    write_file(folder / NAME, save({k: v.detach().cpu().contiguous() for k, v in tensors.items()}))


def load_checkpoint(folder: Path, network: nn.Module, optimiser: Any) -> tuple[int, float]:
    """Restore a run, and return its steps and seconds so far. Zeros if it has no checkpoint."""
    if not (folder / NAME).exists():
        return 0, 0.0
    with reading(folder / NAME, SafetensorError, RuntimeError, KeyError):
        tensors = load_file(folder / NAME)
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
