"""Batched changes of colour, sharpness and background, for pictures (B, 3, H, W) from 0 to 1."""

import torch
from torch import Tensor
from torch.nn import functional


def uniform(images: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """One random number for each picture, or for each of its channels."""
    return low + (high - low) * torch.rand(len(images), channels, 1, 1, device=images.device)


def chance(images: Tensor, share: float) -> Tensor:
    return uniform(images, 0, 1) < share


def replace_background(images: Tensor, foreground: Tensor, allowed: Tensor) -> Tensor:
    """Some pictures as cut-outs on a plain ground, which renders never show."""
    plain = torch.where(
        chance(images, 0.5), 1.0, uniform(images, 0, 1) * uniform(images, 0.7, 1, 3)
    )
    swap = chance(images, 0.08) & allowed.view(-1, 1, 1, 1)
    return torch.lerp(images, plain.expand_as(images), (1 - foreground) * swap)


def photometric(images: Tensor) -> Tensor:
    """What differs between cameras: tone, colour, blur or sharpening, and noise."""
    count, device = len(images), images.device
    saturation = uniform(images, 0.6, 1.5).view(-1, 1, 1)
    mix = saturation * torch.eye(3, device=device) + (1 - saturation) / 3
    mix = mix + 0.04 * torch.randn(count, 3, 3, device=device)
    gain = torch.exp(uniform(images, -0.45, 0.35)) * uniform(images, 0.92, 1.08, 3)
    contrast = uniform(images, 0.75, 1.35)
    mixed = ((mix * (gain * contrast).view(-1, 3, 1)) @ images.flatten(2)).view_as(images)
    mixed += gain * (1 - contrast) * 0.4

    padded = functional.pad(mixed, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    soft = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
    mixed = torch.lerp(mixed, soft, uniform(images, -1.2, 1.0) * chance(images, 0.6))
    # One field of noise serves the batch; one for each picture would cost more than all else.
    grain = torch.randn_like(images[:1]) + torch.randn_like(images[:1, :1])
    return mixed.addcmul_(grain, uniform(images, 0, 0.18) ** 2).clamp_(0, 1)
