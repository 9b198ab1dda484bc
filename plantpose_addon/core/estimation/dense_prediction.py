"""The dense network's maps of one crop, as the evidence that the solver fits."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from ..arrays import Array
from ..geometry.transforms import nearest_rotation, rotation_angle
from .detection import sigmoid

# `confidence` is the chance that a rotation is less far off than this.
FAR_OFF = np.radians(30)

_MAX_OUTLINE = 160


@dataclass(frozen=True, eq=False)
class Correspondences:
    """Pixels (N, 2), the base-mesh coordinates seen there (N, 3), and their expected errors."""

    pixels: Array
    coordinates: Array
    spread: Array


@dataclass(frozen=True, eq=False)
class Silhouette:
    """Pixels (N, 2) on the whole fruit's outline, outward normals, and how far each is seen."""

    pixels: Array
    normals: Array
    seen: Array


@dataclass(frozen=True, eq=False)
class RotationPrediction:
    """The network's own reading of the rotation: the fruit's X and Y axes (2, 3) in the crop
    camera's frame, their expected errors (2,), and the chance that it is not `FAR_OFF`.
    """

    axes: Array
    spread: Array
    confidence: float

    @classmethod
    def read(cls, values: Array) -> "RotationPrediction | None":
        """A network that cannot tell, or has not learnt to, gives axes of almost no length."""
        values = values.astype(float)
        if np.linalg.norm(values[:6]) < 0.2:
            return None
        return cls(values[:6].reshape(2, 3), np.exp(values[6:8]), float(sigmoid(values[8])))

    @cached_property
    def R(self) -> Array:
        return nearest_rotation(np.column_stack([*self.axes / self.spread[:, None], np.zeros(3)]))

    def mirrored(self, axis: int) -> "RotationPrediction":
        return replace(self, axes=self.axes * np.outer(1 - 2 * np.eye(3)[axis, :2], [-1, 1, 1]))

    def merged(self, other: "RotationPrediction") -> "RotationPrediction":
        gap = np.linalg.norm(other.R - self.R, axis=0)[:2]
        share = self.spread**2 / (self.spread**2 + other.spread**2)
        return RotationPrediction(
            self.axes + share[:, None] * (other.axes - self.axes),
            np.hypot(self.spread + share * (other.spread - self.spread), gap / 2),
            np.sqrt(self.confidence * other.confidence),
        )


@dataclass(frozen=True, eq=False)
class DensePrediction:
    """Logits (2, S, S) of the visible and the whole mask, and coarser maps (3, s, s) of the
    coordinates, from -1 to 1 over the base mesh's box, and of the logarithm of their error.
    """

    masks: Array
    coordinates: Array = field(default_factory=lambda: np.zeros((3, 1, 1)))
    log_spread: Array = field(default_factory=lambda: np.zeros((3, 1, 1)))
    turn: RotationPrediction | None = None

    @classmethod
    def read(cls, outputs: Sequence[Array], category: int) -> "DensePrediction":
        """One category's part of a dense network's outputs. Not every model gives a rotation."""
        masks, coordinates, log_spread, *rest = (output[category] for output in outputs)
        return cls(
            masks, coordinates, log_spread, RotationPrediction.read(rest[0]) if rest else None
        )

    @cached_property
    def whole(self) -> Array:
        """Logits of the whole fruit, without the blobs that are apart from its main part."""
        logits = np.maximum(self.masks[0], self.masks[1])
        labels, _ = ndimage.label(logits > 0)
        areas = np.bincount(labels.ravel(), minlength=2)
        stray = areas < 0.25 * areas[1:].max()
        stray[0] = False
        return np.where(stray[labels], -4.0, logits)

    def extent(self) -> Array:
        """The pixels (N, 2) that the whole fruit covers, for aiming the next crop.

        Where the fruit runs out of the crop, they include a guess at the rest.
        """
        rows, columns = np.nonzero(self.whole > 0)
        pixels, side = np.column_stack([columns, rows]).astype(float), len(self.whole)
        at_edge = ((pixels < 1) | (pixels > side - 2)).any(axis=1)
        return np.vstack([pixels, pixels[at_edge] + 0.6 * (pixels[at_edge] - side / 2)])

    def certainty(self) -> float:
        """The mean probability of the pixels that are taken to show the fruit."""
        shown = self.masks[0][(self.masks[0] > 0) & (self.whole > 0)]
        return float(sigmoid(shown).mean()) if len(shown) else 0.0

    def with_mirrored(self, other: "DensePrediction", axis: int) -> "DensePrediction":
        """These maps averaged with those of the mirrored crop, for a fruit that mirrors on `axis`.

        Where the two readings disagree, the expected error grows to cover both.
        """
        coordinates, log_spread = other.coordinates[..., ::-1].copy(), other.log_spread[..., ::-1]
        if np.sum(self._cover() * coordinates[axis] * self.coordinates[axis]) < 0:
            coordinates[axis] *= -1
        masks, turn = (self.masks + other.masks[..., ::-1]) / 2, None
        if self.turn and other.turn:
            own, back = self.turn, other.turn.mirrored(axis)
            if rotation_angle(own.R.T @ back.R) > 2 * FAR_OFF:
                # Between two readings that are far apart lies no pose, so the surer one stands.
                doubted = own.confidence * back.confidence / 2
                if own.spread.sum() < back.spread.sum():
                    coordinates, log_spread, back = self.coordinates, self.log_spread, own
                return DensePrediction(
                    masks, coordinates, log_spread, replace(back, confidence=doubted)
                )
            turn = own.merged(back)
        share = sigmoid(2 * (self.log_spread - log_spread))
        gap = coordinates - self.coordinates
        spread = np.hypot(np.exp(self.log_spread + share * (log_spread - self.log_spread)), gap / 2)
        return DensePrediction(masks, self.coordinates + share * gap, np.log(spread), turn)

    def _cover(self) -> Array:
        """The share of each coarse cell that lies on the fruit."""
        cells = self.coordinates.shape[1]
        return (
            (self.whole > 0).reshape(cells, -1, cells, len(self.whole) // cells).mean(axis=(1, 3))
        )

    def matches(self) -> Correspondences:
        stride = len(self.whole) // self.coordinates.shape[1]
        rows, columns = np.nonzero(self._cover() > 0.7)
        pixels = (np.column_stack([columns, rows]) + 0.5) * stride - 0.5
        spread = np.exp(self.log_spread[:, rows, columns].T.astype(float))
        return Correspondences(pixels, self.coordinates[:, rows, columns].T.astype(float), spread)

    @cached_property
    def outline(self) -> Silhouette:
        """Where the logits cross zero between neighbouring pixels."""
        logits = ndimage.gaussian_filter(self.whole.clip(-4, 4), 0.5)
        crossings = []
        for plane, order in ((logits, [1, 0]), (logits.T, [0, 1])):
            rows, columns = np.nonzero((plane[:, :-1] > 0) != (plane[:, 1:] > 0))
            here, beside = plane[rows, columns], plane[rows, columns + 1]
            crossings.append(np.column_stack([rows, columns + here / (here - beside)])[:, order])
        pixels = np.concatenate(crossings)
        pixels = pixels[np.linspace(0, len(pixels) - 1, min(len(pixels), _MAX_OUTLINE)).astype(int)]
        slopes = np.gradient(ndimage.gaussian_filter(logits, 1.0))[::-1]
        normals = -np.column_stack([sample_bilinear(slope, pixels) for slope in slopes])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-9)
        return Silhouette(
            pixels, normals, sample_bilinear(sigmoid(self.masks[0]), pixels - 1.5 * normals)
        )


def sample_bilinear(plane: Array, pixels: Array) -> Array:
    return ndimage.map_coordinates(plane, pixels.T[::-1], order=1, mode="nearest")
