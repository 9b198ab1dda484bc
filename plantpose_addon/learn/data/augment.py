"""Batched changes of colour, sharpness and background, for pictures (B, 3, H, W) from 0 to 1."""

import torch
from torch import Tensor
from torch.nn import functional

from ..batched import Sampler


def replace_background(images: Tensor, foreground: Tensor, allowed: Tensor) -> Tensor:
    """Some pictures as cut-outs on a plain ground, which renders never show."""
    dice = Sampler(len(images), images.device)
    plain = torch.where(dice.chance(0.5, 1), 1.0, dice.uniform(0, 1, 1) * dice.uniform(0.7, 1, 3))
    swap = (dice.chance(0.08) & allowed).view(-1, 1, 1, 1)
    return torch.lerp(images, plain[..., None, None].expand_as(images), (1 - foreground) * swap)


def photometric(images: Tensor) -> Tensor:
    """What differs between cameras: tone, colour, blur or sharpening, and noise."""
    dice = Sampler(len(images), images.device)
    saturation = dice.uniform(0.6, 1.5, 1, 1)
    mix = saturation * torch.eye(3, device=dice.device) + (1 - saturation) / 3
    mix = mix + dice.normal(0.04, 3, 3)
    gain = dice.uniform(-0.45, 0.35, 1, 1, 1).exp() * dice.uniform(0.92, 1.08, 3, 1, 1)
    contrast = dice.uniform(0.75, 1.35, 1, 1, 1)
    mixed = ((mix * (gain * contrast).view(-1, 3, 1)) @ images.flatten(2)).view_as(images)
    mixed += gain * (1 - contrast) * 0.4

    padded = functional.pad(mixed, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    soft = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
    mixed = torch.lerp(mixed, soft, dice.uniform(-1.2, 1.0, 1, 1, 1) * dice.chance(0.6, 1, 1, 1))
    # One field of noise serves the batch; one for each picture would cost more than all else.
    grain = torch.randn_like(images[:1]) + torch.randn_like(images[:1, :1])
    return mixed.addcmul_(grain, dice.uniform(0, 0.18, 1, 1, 1) ** 2).clamp_(0, 1)
