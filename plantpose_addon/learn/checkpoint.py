"""A run's whole state in one safetensors file, which holds no code."""

from pathlib import Path
from typing import Any

import torch
from google.protobuf.message import DecodeError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from ..core.errors import PlantPoseError
from ..formats.files import reading, write_file
from ..formats.models import CHECKPOINT, NETWORK
from .export import weights_in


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
    """Restore a run, and return its steps and seconds so far. Zeros if it has no checkpoint.

    Parts that the network has gained since keep their first weights, and the optimiser starts anew.
    """
    if not (folder / CHECKPOINT).exists():
        return 0, 0.0
    with reading(folder / CHECKPOINT, SafetensorError, RuntimeError, KeyError):
        tensors = load_file(folder / CHECKPOINT)
        step, seconds = tensors.pop("clock").tolist()
        weights, stored = network.state_dict(), _part(tensors, "network.")
        network.load_state_dict(weights | stored)
        if len(stored) < len(weights):
            return int(step), seconds
        state = dict[int, dict[str, Any]]()
        parameters = [p for group in optimiser.param_groups for p in group["params"]]
        for key, value in _part(tensors, "optimiser.").items():
            index, name = key.split(".")
            if value.dim():
                # The fused optimiser pairs values by their place in memory, not by their index.
                value = torch.empty_like(parameters[int(index)]).copy_(value)
            state.setdefault(int(index), {})[name] = value
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return int(step), seconds


def load_weights(folder: Path, network: nn.Module) -> None:
    """Take over those weights of another model that fit the network. Its whole backbone must."""
    if (folder / CHECKPOINT).exists():
        with reading(folder / CHECKPOINT, SafetensorError):
            stored = _part(load_file(folder / CHECKPOINT), "network.")
    else:
        with reading(folder / NETWORK, DecodeError, ValueError, TypeError):
            stored = weights_in((folder / NETWORK).read_bytes())
    weights = network.state_dict()
    for name, value in weights.items():
        other = stored.get(name)
        if other is not None and other.shape == value.shape:
            weights[name] = other
        elif "backbone." in name and value.dim():
            raise PlantPoseError(
                f"The model in {folder} has another backbone, or was made for prediction alone. "
                "Give its backbone, or start from a folder with a checkpoint.",
                parameters=["backbone", "start_from"],
            )
    network.load_state_dict(weights)


def _part(tensors: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): v for key, v in tensors.items() if key.startswith(prefix)}
