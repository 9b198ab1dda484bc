"""Whether a depth image is registered to its photo, by the correlation of their edges."""

import numpy as np
from PIL import Image
from scipy import fft, ndimage

from ..arrays import Array

# The images are compared at this many cells along their longer side.
_CELLS = 128
_MIN_CELLS = 16
# The largest shift that is tried, and the largest that counts as none, as shares of that side.
_MAX_SHIFT = 0.25
_TOLERATED_SHIFT = 0.02

# Edges count as full from these steps between a cell's two neighbours, so that no few dominate.
_FULL_COLOUR_STEP = 40
_FULL_LOG_DEPTH_STEP = 0.025
# Depth cameras leave holes along edges, and those up to this many cells wide are closed.
_HOLE_CELLS = 5
# The mean over this many cells is taken off, since texture and slopes are no edges.
_BACKGROUND_CELLS = 7

# A shift stands if it correlates by this much, and this many times better than none.
_MIN_CORRELATION = 0.05
_MIN_GAIN = 2.0


def depth_shift_px(image: Image.Image, depth: Array) -> float:
    """How far the depth's (H, W) edges lie from the photo's, or 0 unless they clearly do."""
    cell_px = max(1, round(max(image.size) / _CELLS))
    sampled = depth[cell_px // 2 :: cell_px, cell_px // 2 :: cell_px].astype(np.float32)
    height, width = sampled.shape
    if min(height, width) < _MIN_CELLS:
        return 0.0
    colours = np.asarray(image.reduce(cell_px), dtype=np.float32)[:height, :width]

    reach = round(_MAX_SHIFT * max(height, width))
    correlation = _correlation(_depth_edges(sampled), _colour_edges(colours), reach)
    shifts = np.hypot(*(np.indices(correlation.shape) - reach))
    unshifted = correlation[shifts <= np.ceil(_TOLERATED_SHIFT * max(height, width))].max()
    if correlation.max() < max(_MIN_CORRELATION, _MIN_GAIN * unshifted):
        return 0.0
    return float(shifts.flat[correlation.argmax()] * cell_px)


def _colour_edges(colours: Array) -> Array:
    """The strength (2, h, w) of the edges down and across an image (h, w, 3)."""
    steps = np.maximum.reduce([_steps(colours[..., channel]) for channel in range(3)])
    return _normalised(steps.clip(max=_FULL_COLOUR_STEP))


def _depth_edges(depth: Array) -> Array:
    """The strength (2, h, w) of the depth's edges, which does not depend on its unit."""
    # A hole beside an object is its shadow on what lies behind.
    closed = np.where(depth > 0, depth, ndimage.maximum_filter(depth, size=_HOLE_CELLS))
    steps = _steps(np.log(np.where(closed > 0, closed, np.nan)))
    return _normalised(np.nan_to_num(steps).clip(max=_FULL_LOG_DEPTH_STEP))


def _steps(values: Array) -> Array:
    """The absolute differences (2, h, w) between each cell's neighbours, down and across."""
    steps = np.zeros((2, *values.shape), np.float32)
    steps[0, 1:-1] = values[2:] - values[:-2]
    steps[1, :, 1:-1] = values[:, 2:] - values[:, :-2]
    return np.abs(steps)


def _normalised(edges: Array) -> Array:
    """Edges (2, h, w) without their local mean, and with a norm of 1 unless there are none."""
    edges = edges - ndimage.uniform_filter(edges, size=(1, _BACKGROUND_CELLS, _BACKGROUND_CELLS))
    return edges / max(float(np.sqrt(np.sum(edges**2))), 1e-6)


def _correlation(first: Array, second: Array, reach: int) -> Array:
    """The correlation of two stacks (2, h, w) at each shift of up to `reach`, centred on none."""
    shape = [fft.next_fast_len(max(side, reach + 1) + reach, real=True) for side in first.shape[1:]]
    spectrum = np.sum(fft.rfft2(first, shape) * fft.rfft2(second, shape).conj(), axis=0)
    centred = np.roll(fft.irfft2(spectrum, shape), reach, axis=(0, 1))
    return centred[: 2 * reach + 1, : 2 * reach + 1]
