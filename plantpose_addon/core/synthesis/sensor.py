"""From rendered light and depth to what a camera would have recorded."""

import numpy as np

from ..arrays import Array
from ..geometry.camera import Camera
from .recipe import SensorRecipe

_MID_GREY = 0.2
_STEREO_BASELINE = 0.05
_DISPARITY_NOISE_PX = 0.08


def tone_map(light: Array, recipe: SensorRecipe, rng: np.random.Generator) -> Array:
    """sRGB bytes, after automatic exposure and white balance, lens blur and sensor noise."""
    from scipy.ndimage import gaussian_filter

    light = np.nan_to_num(light).clip(0, 1e4)
    coarse = light[::4, ::4].reshape(-1, 3)
    mean = coarse.clip(0, 4 * np.median(coarse) + 1e-3).mean(axis=0) + 1e-6
    # Like a real camera, this corrects a cast only in part, and keeps bright scenes bright.
    balance = (mean.mean() / mean) ** rng.uniform(0.1, 0.4)
    stops = recipe.exposure_stops * rng.uniform(-1, 1)
    gain = balance * 2**stops * _MID_GREY**0.6 * 0.8 / mean.mean() ** 0.8
    light = light * gain.astype(np.float32)
    # A soft shoulder keeps the hue of what is merely bright.
    light = np.where(light < 0.6, light, 0.6 + 0.4 * np.tanh((light - 0.6) / 0.4))

    blur, noise = rng.uniform(*recipe.blur_px), rng.uniform(*recipe.noise)
    if blur > 0.25:
        light = gaussian_filter(light, (blur, blur, 0), truncate=3)
    if noise:
        grain = rng.standard_normal(light.shape, np.float32)
        light = (light + grain * np.float32(noise) * np.sqrt(light + 0.01)).clip(0, 1)
    srgb = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (255 * srgb + 0.5).astype(np.uint8)


def dimmed(photo: Array, rng: np.random.Generator) -> Array:
    """The photo in poor light: two stops darker, and grainy from the camera's gain."""
    light = (photo / 255) ** 2.2 / 4
    light += 0.02 * np.sqrt(light) * rng.standard_normal(photo.shape)
    return (255 * light.clip(0, 1) ** (1 / 2.2) + 0.5).astype(np.uint8)


def measure_depth(depth: Array, camera: Camera, strength: float, rng: np.random.Generator) -> Array:
    """Z with 0 for no reading. At strength 1 it errs like a stereo camera with a 50 mm baseline.

    The error grows with the square of the distance, and some pixels along edges are lost.
    """
    from scipy.ndimage import gaussian_filter, maximum_filter, minimum_filter

    depth = np.where(np.isfinite(depth), depth, 0)
    if not strength:
        return depth
    speckle = gaussian_filter(rng.standard_normal(depth.shape), 1.5)
    speckle /= speckle.std()
    error = strength * _DISPARITY_NOISE_PX * depth**2 / (camera.fx * _STEREO_BASELINE)
    edge = maximum_filter(depth, 3) - minimum_filter(depth, 3) > 0.03 * depth
    lost = edge & (rng.random(depth.shape) < 0.5 * strength)
    return np.where(lost, 0, (depth + error * speckle).clip(0))
