"""Batched geometry and random draws in torch. None of it makes a GPU wait for the CPU."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def unit(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors, dim=-1)


def rotation(vectors: Tensor) -> Tensor:
    """The rotations (B, 3, 3) about vectors (B, 3) by their lengths."""
    axes = torch.eye(3, device=vectors.device).expand(len(vectors), 3, 3)
    S = torch.cross(axes, vectors[:, None].expand(-1, 3, -1), dim=2)
    turns = vectors.norm(dim=1)[:, None, None] / torch.pi
    return axes + torch.sinc(turns) * S + torch.sinc(turns / 2) ** 2 / 2 * S @ S


def rotation_from_6d(six: Tensor) -> Tensor:
    """The matrices (B, 3, 3) whose first two columns are these, made orthonormal."""
    a = unit(six[:, :3])
    b = unit(six[:, 3:] - (a * six[:, 3:]).sum(1, keepdim=True) * a)
    return torch.stack([a, b, torch.cross(a, b, dim=1)], dim=2)


def frame_along(z: Tensor, up: Tensor) -> Tensor:
    """Rotations (..., 3, 3) whose last row is `z`, and whose second points away from `up`."""
    z = unit(z)
    x = unit(torch.cross(z, up.expand_as(z), dim=-1))
    return torch.stack([x, torch.cross(z, x, dim=-1), z], dim=-2)


def direction(azimuth: Tensor, sine: Tensor) -> Tensor:
    """Unit vectors (..., 3) with Z up, from the sine of their elevation."""
    level = (1 - sine**2).clamp(min=0).sqrt()
    return torch.stack([level * azimuth.cos(), level * azimuth.sin(), sine], dim=-1)


def pixel_rays(side: int, device: torch.device) -> Tensor:
    """(S S, 3): a square picture's pixel centres, from -1 to 1, at z = 1."""
    ruler = (torch.arange(side, device=device) + 0.5) / side * 2 - 1
    x, y = torch.meshgrid(ruler, ruler, indexing="xy")
    return torch.stack([x, y, torch.ones_like(x)], dim=-1).view(-1, 3)


def reseed(*numbers: int) -> None:
    torch.manual_seed(np.random.SeedSequence(numbers).generate_state(1)[0])


class Sampler:
    """Each draw has one row for each of `count` things, and then the given shape."""

    def __init__(self, count: int, device: torch.device) -> None:
        self.count, self.device = count, device

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(self.count, *shape, device=self.device)

    def normal(self, spread: float, *shape: int) -> Tensor:
        return spread * torch.randn(self.count, *shape, device=self.device)

    def chance(self, share: float, *shape: int) -> Tensor:
        return self.uniform(0, 1, *shape) < share

    def turn(self, *shape: int) -> Tensor:
        return self.uniform(-torch.pi, torch.pi, *shape)

    def pick(self, among: range, *shape: int) -> Tensor:
        return torch.randint(among.start, among.stop, (self.count, *shape), device=self.device)
