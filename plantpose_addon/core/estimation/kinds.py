"""Naming the kind of fruit in a box, from the features of its crop."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.special import softmax

from ..arrays import Array
from ..geometry.crop import GREY

# The classes after the kinds: any other object or produce, and a bare surface.
OTHER = "(other)"
NOTHING = "(nothing)"

# A crop is this much wider than its box's longer side.
_MARGIN = 1.25

# The network's features say little of colour, so a histogram of the crop's middle joins them. Its
# axes are the logarithms of red over green and of yellow over blue, with these bins and widths.
_MIDDLE_SHARE = 3 / 7
_PIXEL_STEP = 3
_DARK_LEVEL = 12
_REDNESS_BINS = np.linspace(-0.3, 1.7, 11)
_REDNESS_SIGMA = 0.16
_YELLOWNESS_BINS = np.linspace(0, 2, 4)
_YELLOWNESS_SIGMA = 0.45
COLOUR_FEATURES = len(_REDNESS_BINS) * len(_YELLOWNESS_BINS)
# This makes the histogram's values vary about as much as the network's.
_HISTOGRAM_SCALE = 20

# Crops whose features have this cosine or less count for nothing in each other's kind, and those
# with the second or more count in full.
_SIMILARITY_RANGE = (0.6, 0.85)
# All the crops that look like one count at most this many times as much as that crop itself.
_MAX_NEIGHBOUR_WEIGHT = 3.0


@dataclass(frozen=True, eq=False)
class KindHead:
    """A perceptron with one hidden layer, from a crop's features (D,) to a logit for each class.

    Attributes:
        classes: The K kinds, and then `OTHER` and `NOTHING`.
        hidden: The first layer's weights (D + 1, H), whose last row is the bias.
        output: The second layer's weights (H + 1, K + 2), likewise.
    """

    classes: Sequence[str]
    hidden: Array
    output: Array

    def logits(self, features: Array) -> Array:
        """The logits (N, K + 2) for features (N, D)."""
        activations = (features @ self.hidden[:-1] + self.hidden[-1]).clip(min=0)
        return activations @ self.output[:-1] + self.output[-1]

    def probabilities(self, features: Array) -> Array:
        """The probabilities (N, K + 2) for the features (N, D) of one photo's crops.

        Fruit that look alike in one photo are of one kind, so such crops share their evidence.
        """
        logits = self.logits(features)
        directions = features / np.linalg.norm(features, axis=1, keepdims=True)
        weights = np.interp(directions @ directions.T, _SIMILARITY_RANGE, (0, 1))
        np.fill_diagonal(weights, 0)
        totals = weights.sum(axis=1, keepdims=True)
        weights *= _MAX_NEIGHBOUR_WEIGHT / totals.clip(min=_MAX_NEIGHBOUR_WEIGHT)
        np.fill_diagonal(weights, 1)
        return softmax(weights @ logits / weights.sum(axis=1, keepdims=True), axis=1)


def with_colours(features: Array, crop: Array) -> Array:
    """A network's features (D,) of a crop (S, S, 3), and after them the crop's colours."""
    margin = round(len(crop) * (1 - _MIDDLE_SHARE) / 2)
    middle = slice(margin, len(crop) - margin, _PIXEL_STEP)
    red, green, blue = np.log(crop[middle, middle].reshape(-1, 3) + float(_DARK_LEVEL)).T
    redness = _soft_bins(red - green, _REDNESS_BINS, _REDNESS_SIGMA)
    yellowness = _soft_bins((red + green) / 2 - blue, _YELLOWNESS_BINS, _YELLOWNESS_SIGMA)
    histogram = np.sqrt(redness.T @ yellowness / len(red))
    return np.concatenate([features, _HISTOGRAM_SCALE * histogram.ravel()], dtype=np.float32)


def _soft_bins(values: Array, centres: Array, sigma: float) -> Array:
    return np.exp(-0.5 * ((values[:, None] - centres) / sigma) ** 2)


def kind_crop(image: Image.Image, box: Array, side: int) -> Array:
    """The square around a box (x0, y0, x1, y1) as sRGB bytes (S, S, 3), grey beyond the image."""
    centre = (box[:2] + box[2:]) / 2 + 0.5
    width = max(1.0, _MARGIN * (box[2:] - box[:2]).max())
    square = np.concatenate([centre - width / 2, centre + width / 2])
    inside = square.clip(0, image.size * 2)
    left, top, right, bottom = np.rint((inside - np.tile(square[:2], 2)) * side / width).astype(int)
    crop = Image.new("RGB", (side, side), GREY)
    if right > left and bottom > top:
        size = (right - left, bottom - top)
        part = image.resize(size, Image.Resampling.BICUBIC, tuple(inside), reducing_gap=2)
        crop.paste(part, (left, top))
    return np.asarray(crop)
