"""Batched geometry in torch. None of it makes a GPU wait for the CPU."""

import torch
from torch import Tensor
from torch.nn import functional


def unit(vectors: Tensor) -> Tensor:
    """Vectors (..., D) scaled to a length of 1."""
    return functional.normalize(vectors, dim=-1)


def rotation_from_axis_angle(vectors: Tensor) -> Tensor:
    """The rotations (B, 3, 3) about vectors (B, 3), whose lengths are the angles in radians."""
    identity = torch.eye(3, device=vectors.device).expand(len(vectors), 3, 3)
    skew = torch.cross(identity, vectors[:, None].expand(-1, 3, -1), dim=2)
    # Rodrigues' formula. Written with sinc, it holds at an angle of zero too.
    angle_over_pi = vectors.norm(dim=1)[:, None, None] / torch.pi
    sine_term = torch.sinc(angle_over_pi) * skew
    cosine_term = torch.sinc(angle_over_pi / 2) ** 2 / 2 * skew @ skew
    return identity + sine_term + cosine_term


def rotation_from_6d(rotation_6d: Tensor) -> Tensor:
    """The rotations (B, 3, 3) whose first two columns are (B, 6), after Gram-Schmidt."""
    x = unit(rotation_6d[:, :3])
    y = unit(rotation_6d[:, 3:] - (x * rotation_6d[:, 3:]).sum(dim=1, keepdim=True) * x)
    z = torch.cross(x, y, dim=1)
    return torch.stack([x, y, z], dim=2)


def look_along(forward: Tensor, up: Tensor) -> Tensor:
    """The rotations (..., 3, 3) into frames with Z along `forward` and Y away from `up`.

    These are OpenCV's axes, so for vectors (..., 3) in the world the result is `R_camera_world`.
    """
    z = unit(forward)
    x = unit(torch.cross(z, up.expand_as(z), dim=-1))
    y = torch.cross(z, x, dim=-1)
    return torch.stack([x, y, z], dim=-2)


def direction(azimuth: Tensor, elevation_sine: Tensor) -> Tensor:
    """Unit vectors (..., 3) with Z up, from azimuths in radians and the sines of elevations."""
    elevation_cosine = (1 - elevation_sine**2).clamp(min=0).sqrt()
    x = elevation_cosine * azimuth.cos()
    y = elevation_cosine * azimuth.sin()
    return torch.stack([x, y, elevation_sine], dim=-1)


def pixel_rays(side: int, device: torch.device) -> Tensor:
    """The pixel centres (side * side, 3) of a square image that spans -1 to 1, at z = 1."""
    centres = (torch.arange(side, device=device) + 0.5) / side * 2 - 1
    x, y = torch.meshgrid(centres, centres, indexing="xy")
    return torch.stack([x, y, torch.ones_like(x)], dim=-1).view(-1, 3)
