"""Batched changes of colour, sharpness and background, for images (B, 3, H, W) from 0 to 1."""

import torch
from torch import Tensor
from torch.nn import functional

from ..sampler import Sampler

_PLAIN_BACKGROUND_PROBABILITY = 0.08
_WHITE_PROBABILITY = 0.5
_BLUR_OR_SHARPEN_PROBABILITY = 0.6
# The grey level that a change of contrast leaves as it is.
_CONTRAST_PIVOT = 0.4


def replace_background(images: Tensor, foreground: Tensor, allowed: Tensor) -> Tensor:
    """Turn some images into cut-outs on a plain background, which renders never show.

    `foreground` (B, 1, H, W) runs from 0 to 1, and `allowed` (B,) marks those that may change.
    """
    sampler = Sampler(len(images), images.device)
    is_white = sampler.bernoulli(_WHITE_PROBABILITY, shape=(1,))
    brightness = sampler.uniform(0, 1, shape=(1,))
    tint = sampler.uniform(0.7, 1, shape=(3,))
    colour = torch.where(is_white, 1.0, brightness * tint)
    background = colour[..., None, None].expand_as(images)
    is_replaced = sampler.bernoulli(_PLAIN_BACKGROUND_PROBABILITY) & allowed
    return torch.lerp(images, background, (1 - foreground) * is_replaced.view(-1, 1, 1, 1))


def photometric(images: Tensor) -> Tensor:
    """Vary what differs between cameras: tone, colour, blur or sharpening, and noise."""
    sampler = Sampler(len(images), images.device)
    changed = _jitter_colours(images, sampler)
    changed = _blur_or_sharpen(changed, sampler)
    # One field of noise serves the batch, since one for each image would cost more than all else.
    colour_noise = torch.randn_like(images[:1])
    luminance_noise = torch.randn_like(images[:1, :1])
    noise_sigma = sampler.uniform(0, 0.18, shape=(1, 1, 1)) ** 2
    return changed.addcmul_(colour_noise + luminance_noise, noise_sigma).clamp_(0, 1)


def _jitter_colours(images: Tensor, sampler: Sampler) -> Tensor:
    saturation = sampler.uniform(0.6, 1.5, shape=(1, 1))
    crosstalk = sampler.normal(0.04, shape=(3, 3))
    exposure = sampler.uniform(-0.45, 0.35, shape=(1, 1, 1)).exp()
    white_balance = sampler.uniform(0.92, 1.08, shape=(3, 1, 1))
    contrast = sampler.uniform(0.75, 1.35, shape=(1, 1, 1))

    identity = torch.eye(3, device=sampler.device)
    colour_matrix = saturation * identity + (1 - saturation) / 3 + crosstalk
    gain = exposure * white_balance
    colour_matrix = colour_matrix * (gain * contrast).view(-1, 3, 1)
    jittered = (colour_matrix @ images.flatten(2)).view_as(images)
    jittered += gain * (1 - contrast) * _CONTRAST_PIVOT
    return jittered


def _blur_or_sharpen(images: Tensor, sampler: Sampler) -> Tensor:
    """Blend towards a 3×3 box blur. A negative amount is an unsharp mask."""
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    column_sums = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    blurred = (column_sums[..., :-2] + column_sums[..., 1:-1] + column_sums[..., 2:]) / 9
    amount = sampler.uniform(-1.2, 1.0, shape=(1, 1, 1))
    is_changed = sampler.bernoulli(_BLUR_OR_SHARPEN_PROBABILITY, shape=(1, 1, 1))
    return torch.lerp(images, blurred, amount * is_changed)
