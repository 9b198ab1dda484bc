"""What a camera makes of linear light: white balance, exposure, a tone curve and resolution."""

import torch
from torch import Tensor
from torch.nn import functional

from ..sampler import Sampler
from .assets import GAMMA

# Automatic exposure divides by this power of the mean light, so bright scenes stay brighter.
_EXPOSURE_ADAPTATION = 0.65
_EXPOSURE_GAIN = 0.33

# A far fruit covers fewer pixels of the photo than of its crop, and their noise is enlarged. Each
# pair is a share of the crop's resolution, and the probability of having that share or less.
_LOW_RESOLUTIONS = ((0.75, 0.35), (0.55, 0.18), (0.38, 0.06))


def tone_map(light: Tensor, side: int, sampler: Sampler) -> Tensor:
    """Turn linear light (B, 3, S, S) into sRGB (B, 3, side, side) from 0 to 1."""
    per_image = (1, 1, 1)
    mean_colour = light.mean(dim=(2, 3), keepdim=True) + 1e-4
    mean_light = mean_colour.mean(dim=1, keepdim=True)
    white_balance = (mean_light / mean_colour) ** sampler.uniform(0, 0.3, shape=per_image)
    stops = sampler.uniform(-1, 0.9, shape=per_image)
    light = light * white_balance * _EXPOSURE_GAIN / mean_light**_EXPOSURE_ADAPTATION * 2**stops

    knee = sampler.uniform(0.5, 0.95, shape=per_image)
    highlights = (1 - knee) * torch.tanh((light - knee).relu() / (1 - knee))
    light = light.minimum(knee) + highlights
    contrast = sampler.uniform(0.8, 1.4, shape=per_image)
    return _resample(light ** (contrast / GAMMA), side, sampler).clamp(0, 1)


def _resample(image: Tensor, side: int, sampler: Sampler) -> Tensor:
    """Resize images to `side`, some of them by way of a lower resolution with noise."""
    result = functional.interpolate(image, (side, side), mode="bilinear", antialias=True)
    quantile = sampler.uniform(0, 1, shape=(1, 1, 1))
    for share, probability in _LOW_RESOLUTIONS:
        low_side = round(share * side)
        small = functional.interpolate(image, (low_side, low_side), mode="bilinear", antialias=True)
        noise = torch.randn_like(small)
        noise_sigma = sampler.uniform(0, 0.18, shape=(1, 1, 1)) ** 2
        small += noise * noise_sigma
        enlarged = functional.interpolate(small, (side, side), mode="bilinear")
        result = torch.where(quantile < probability, enlarged, result)
    return result
