"""From rendered light and depth to what a camera would have recorded."""

import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter, minimum_filter

from ..arrays import Array
from ..geometry.camera import Camera
from .recipe import SensorRecipe

_MAX_LIGHT = 1e4
# Exposure is metered on a coarse grid, without highlights brighter than this many medians.
_METERING_STRIDE = 4
_HIGHLIGHT_RATIO = 4
# Like a real camera, ours corrects brightness and colour casts only in part: by these powers.
_EXPOSURE_CORRECTION = 0.8
_WHITE_BALANCE_CORRECTION = (0.1, 0.4)
# The gain of a scene whose mean light is 1 is mid grey to this power, times this factor.
_MID_GREY = 0.2
_MID_GREY_POWER = 0.6
_GAIN_FACTOR = 0.8
# Light above the knee is compressed into the headroom, which keeps the hue of what is bright.
_KNEE = 0.6
_HEADROOM = 0.4
# A Gaussian with a smaller sigma changes nothing.
_MIN_BLUR_PX = 0.25
# Shot noise grows with the light. Black still has the noise of this much.
_NOISE_FLOOR = 0.01

_GAMMA = 2.2
_DIMMING = 4
_DIM_NOISE_SIGMA = 0.02

_STEREO_BASELINE = 0.05
_DISPARITY_SIGMA_PX = 0.08
_SPECKLE_SIGMA_PX = 1.5
# A depth edge is a jump of this share of the depth, and this share of its pixels is lost.
_EDGE_JUMP = 0.03
_EDGE_DROPOUT = 0.5


def tone_map(light: Array, recipe: SensorRecipe, rng: np.random.Generator) -> Array:
    """The photo, as sRGB bytes (H, W, 3), that a camera takes of linear light (H, W, 3).

    It has automatic exposure and white balance, lens blur and sensor noise.
    """
    light = np.nan_to_num(light).clip(0, _MAX_LIGHT)
    light = light * _automatic_gain(light, recipe, rng).astype(np.float32)
    compressed = _KNEE + _HEADROOM * np.tanh((light - _KNEE) / _HEADROOM)
    light = np.where(light < _KNEE, light, compressed)

    blur_px = rng.uniform(*recipe.blur_px)
    noise_sigma = rng.uniform(*recipe.noise)
    if blur_px > _MIN_BLUR_PX:
        light = gaussian_filter(light, sigma=(blur_px, blur_px, 0), truncate=3)
    if noise_sigma:
        grain = rng.standard_normal(light.shape, np.float32)
        noise = grain * np.float32(noise_sigma) * np.sqrt(light + _NOISE_FLOOR)
        light = (light + noise).clip(0, 1)
    return _srgb_bytes(light)


def dimmed(photo: Array, rng: np.random.Generator) -> Array:
    """A photo (H, W, 3) as in poor light: two stops darker, and grainy from the camera's gain."""
    light = (photo / 255) ** _GAMMA / _DIMMING
    light += _DIM_NOISE_SIGMA * np.sqrt(light) * rng.standard_normal(photo.shape)
    return (255 * light.clip(0, 1) ** (1 / _GAMMA) + 0.5).astype(np.uint8)


def measure_depth(depth: Array, camera: Camera, strength: float, rng: np.random.Generator) -> Array:
    """What a depth camera reads of the true Z (H, W), in metres, with 0 for no reading.

    At strength 0 it is exact. At 1 it errs like a stereo camera with a 50 mm baseline: the error
    grows with the square of the distance, and some pixels along edges are lost.
    """
    depth = np.where(np.isfinite(depth), depth, 0)
    if not strength:
        return depth
    speckle = gaussian_filter(rng.standard_normal(depth.shape), sigma=_SPECKLE_SIGMA_PX)
    speckle /= speckle.std()
    sigma = strength * _DISPARITY_SIGMA_PX * depth**2 / (camera.fx * _STEREO_BASELINE)
    measured = (depth + sigma * speckle).clip(0)

    jump = maximum_filter(depth, size=3) - minimum_filter(depth, size=3)
    is_edge = jump > _EDGE_JUMP * depth
    is_lost = is_edge & (rng.random(depth.shape) < _EDGE_DROPOUT * strength)
    return np.where(is_lost, 0, measured)


def _automatic_gain(light: Array, recipe: SensorRecipe, rng: np.random.Generator) -> Array:
    """The factor (3,) by which exposure and white balance scale each channel."""
    samples = light[::_METERING_STRIDE, ::_METERING_STRIDE].reshape(-1, 3)
    highlight = _HIGHLIGHT_RATIO * np.median(samples) + 1e-3
    mean_colour = samples.clip(0, highlight).mean(axis=0) + 1e-6
    brightness = mean_colour.mean()

    white_balance = (brightness / mean_colour) ** rng.uniform(*_WHITE_BALANCE_CORRECTION)
    stops = recipe.exposure_stops * rng.uniform(-1, 1)
    gain = white_balance * 2**stops * _MID_GREY**_MID_GREY_POWER * _GAIN_FACTOR
    return gain / brightness**_EXPOSURE_CORRECTION


def _srgb_bytes(light: Array) -> Array:
    """Linear light from 0 to 1, encoded with the sRGB transfer function."""
    srgb = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (255 * srgb + 0.5).astype(np.uint8)
