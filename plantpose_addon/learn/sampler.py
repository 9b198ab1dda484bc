"""Batched random draws from torch's global generator. None makes a GPU wait for the CPU."""

import numpy as np
import torch
from torch import Tensor

Shape = tuple[int, ...]


def reseed(*numbers: int) -> None:
    """Seed torch from several numbers, such as the run's seed, the step and the rank."""
    torch.manual_seed(np.random.SeedSequence(numbers).generate_state(1)[0])


class Sampler:
    """Draws tensors (count, *shape) on a device, with one row for each item of a batch."""

    def __init__(self, count: int, device: torch.device) -> None:
        self.count = count
        self.device = device

    def uniform(self, low: float, high: float, *, shape: Shape = ()) -> Tensor:
        """Values from `low` to `high`."""
        return low + (high - low) * torch.rand(self.count, *shape, device=self.device)

    def normal(self, sigma: float, *, shape: Shape = ()) -> Tensor:
        """Values with a mean of zero."""
        return sigma * torch.randn(self.count, *shape, device=self.device)

    def bernoulli(self, probability: float, *, shape: Shape = ()) -> Tensor:
        """Booleans that are true with this probability."""
        return self.uniform(0, 1, shape=shape) < probability

    def angle(self, *, shape: Shape = ()) -> Tensor:
        """Angles from -pi to pi."""
        return self.uniform(-torch.pi, torch.pi, shape=shape)

    def vector(self, *, shape: Shape = ()) -> Tensor:
        """Standard normal vectors (count, *shape, 3), which point every way alike."""
        return self.normal(1, shape=(*shape, 3))

    def choice(self, among: range, *, shape: Shape = ()) -> Tensor:
        """Integers of a range."""
        return torch.randint(among.start, among.stop, (self.count, *shape), device=self.device)
