"""Random deformations: smooth, bounded, and never folding."""

import numpy as np

from ..arrays import Array
from .bounds import Bounds
from .shape_space import ShapeSpace

# No direction anywhere in the lattice's box is squeezed to less than this share of its length.
LEAST_STRETCH = 0.3

# Smoother control points, at the price of a slightly less faithful bend or taper.
_MODE_STIFFNESS = 100.0
_WOBBLE_MODES = 12


class Variation:
    """A category's shape distribution: a mean and smooth modes (M, K, 3), each weighted by ±1.

    Examples (E, K, 3) give the mean, and add modes with their own spread to those of the bounds.
    """

    def __init__(
        self, space: ShapeSpace, bounds: Bounds, axis: int, examples: Array | None = None
    ) -> None:
        self.space = space
        length = float(np.ptp(space.vertices, axis=0).max())
        self.limit = bounds.offset * length
        fields = _named_fields(space.vertices, bounds, axis)
        named = [space.fit(field, _MODE_STIFFNESS) for field in fields]
        wobble = _smooth_modes(space.lattice.rest_points() / length) * bounds.wobble * length
        self.modes = np.concatenate([named, wobble])
        self.mean = np.zeros((space.lattice.count, 3))
        if examples is not None:
            self.mean = examples.mean(axis=0)
            # Weights that are even between ±1 have a variance of a third.
            spread = (examples - self.mean) * np.sqrt(3 / len(examples))
            self.modes = np.concatenate([self.modes, spread])

    def sample(self, rng: np.random.Generator, amount: float = 1.0, correct: bool = True) -> Array:
        """Offsets (K, 3). `correct=False` leaves the hidden pose in, for the paper's ablation."""
        weights = rng.uniform(-amount, amount, len(self.modes))
        offsets = self.mean + np.tensordot(weights, self.modes, 1)
        if correct:
            offsets = self.space.correct(offsets)
        # Scaling keeps the offsets free of pose, because those constraints are linear.
        squeeze = 1 - self.space.lattice.least_stretch(offsets)
        reach = np.linalg.norm(offsets, axis=1).max()
        return offsets / max(1.0, squeeze / (1 - LEAST_STRETCH), reach / max(self.limit, 1e-12))


def single_mode(space: ShapeSpace, axis: int, name: str) -> Array:
    """The offsets (K, 3) of one kind of change, such as `bend`, at a bound of 1."""
    bounds = Bounds(**{field: float(field == name) for field in Bounds.__struct_fields__})
    return space.fit(_named_fields(space.vertices, bounds, axis).sum(axis=0), _MODE_STIFFNESS)


def _named_fields(vertices: Array, bounds: Bounds, axis: int) -> Array:
    """Vertex displacements (M, N, 3) for each kind of change at its bound."""
    order = np.roll(np.arange(3), -axis)
    points = (vertices - vertices.mean(axis=0))[:, order]
    half = np.ptp(points[:, 0]) / 2
    x, y, z = points.T
    s, zero = x / half, 0 * x

    def bend(sag: Array, slope: Array, across: Array = y) -> Array:
        # Cross-sections turn with the centre line, so the girth stays.
        return np.stack([-2 * slope * across, 2 * half * sag, zero])

    # The last stretch before the stem, and the points' places about the centre line.
    neck = ((s - 0.55) / 0.45).clip(0)
    section = np.stack([zero, y - np.polyval(np.polyfit(s, y, 4), s), z])
    fields = [
        bounds.size * points.T,
        bounds.stretch * np.stack([x, zero, zero]),
        bounds.girth * section,
        bounds.girth / 2 * section * [[0], [1], [-1]],
        bounds.bend * bend(s**2, 2 * s),
        bounds.side_bend * bend(s**2, 2 * s, across=z)[[0, 2, 1]],
        bounds.hook * bend(s**3, 3 * s**2),
        bounds.taper * s * section,
        bounds.belly * (1 - 2 * s**2) * section,
        bounds.neck * bend(neck**2, 2 * neck / 0.45, across=section[1]),
        bounds.neck * 2 * half * np.stack([neck**2, zero, zero]) / 1.5,
        bounds.neck * 5 * neck**2 * section,
        np.radians(bounds.twist_deg) * s * np.stack([zero, -z, y]),
    ]
    return np.stack(fields)[:, np.argsort(order)].transpose(0, 2, 1)


def _smooth_modes(points: Array) -> Array:
    """Long waves over control points that span about 1, along each axis: (M, K, 3)."""
    # Fixed waves, not eigenvectors, whose signs and order differ between machines.
    rng = np.random.default_rng(0)
    waves = rng.normal(0, 3.5, (_WOBBLE_MODES, 3))
    heights = np.cos(waves @ points.T + rng.uniform(0, 2 * np.pi, (_WOBBLE_MODES, 1)))
    modes = heights[:, None, :, None] * np.eye(3)[:, None, :]
    return modes.reshape(-1, len(points), 3) * np.sqrt(2 / _WOBBLE_MODES)
