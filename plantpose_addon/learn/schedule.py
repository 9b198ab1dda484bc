"""How long a run trains, with which optimiser, and at what learning rate."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import nn
from torch.optim import Optimizer

_BETAS = (0.9, 0.98)
_WEIGHT_DECAY = 0.02
# The backbone learns more slowly than the new layers, or it forgets what it was pretrained on.
_BACKBONE_RATE_FACTOR = 0.4

# The learning rate rises over the first share of a run, and falls linearly over the last.
_WARM_UP_SHARE = 0.03
_DECAY_SHARE = 0.7
_INITIAL_RATE_FACTOR = 0.02
_FINAL_RATE_FACTOR = 0.005


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The limits of a run, which ends at whichever it reaches first. None is no limit."""

    steps: int | None
    minutes: float | None

    def spent(self, step: int, seconds: float) -> float:
        """The share of the run that is over after this many steps and seconds."""
        share = 0.0
        if self.steps is not None:
            share = step / self.steps
        if self.minutes is not None:
            share = max(share, seconds / 60 / self.minutes)
        return share


def make_optimiser(network: nn.Module, learning_rate: float) -> Optimizer:
    """AdamW, with a lower rate for the backbone and no weight decay for biases and norms."""
    parameters = defaultdict(list)
    for name, parameter in network.named_parameters():
        in_backbone = "backbone." in name
        decays = parameter.dim() > 1
        parameters[in_backbone, decays].append(parameter)
    groups = [
        {
            "params": members,
            "rate_factor": _BACKBONE_RATE_FACTOR if in_backbone else 1,
            "weight_decay": _WEIGHT_DECAY if decays else 0.0,
        }
        for (in_backbone, decays), members in parameters.items()
    ]
    return torch.optim.AdamW(groups, lr=learning_rate, betas=_BETAS, fused=True)


def set_learning_rate(optimiser: Optimizer, *, peak: float, spent: float) -> None:
    """Set the rate for the point of the run at which the share `spent` of its budget is gone."""
    warm_up = _INITIAL_RATE_FACTOR + spent / _WARM_UP_SHARE
    decay = (1 - spent) / _DECAY_SHARE + _FINAL_RATE_FACTOR
    rate = peak * min(warm_up, 1, decay)
    for group in optimiser.param_groups:
        group["lr"] = rate * group["rate_factor"]
