"""Random deformations that are smooth, bounded, and never fold the mesh."""

import numpy as np

from ..arrays import Array
from .bounds import Bounds
from .shape_space import ShapeSpace

# No direction anywhere in the lattice's box is compressed to less than this fraction of its length.
_MIN_STRETCH = 0.3
# Keeps an offset limit of zero from dividing by zero.
_TINY_LENGTH = 1e-12

# It gives smoother control points, at the price of a slightly less faithful bend or taper.
_MODE_STIFFNESS = 100.0
_CENTRE_LINE_DEGREE = 4

# The neck is the last part of the fruit before the stem, in half-lengths from the centroid.
_NECK_START = 0.55
_NECK_LENGTH = 0.45
# One bound sets the neck's angle, length and girth. These weigh the last two against the first.
_NECK_STRETCH_DIVISOR = 1.5
_NECK_GIRTH_FACTOR = 5

_WOBBLE_WAVES = 12
# The standard deviation of the waves' frequencies, in radians per length of the fruit.
_WOBBLE_FREQUENCY = 3.5


class Variation:
    """A category's shape distribution: a mean, plus smooth modes with weights uniform in ±1.

    Args:
        space: The lattice and the base mesh.
        bounds: The amplitude of each kind of deformation.
        axis: The index of the axis from the blossom end to the stem.
        examples: The offsets (E, K, 3) of known shapes. They give the mean, and add modes that
            have their covariance.

    Attributes:
        mean: Offsets (K, 3) in metres.
        modes: Offsets (M, K, 3) in metres.
        max_offset: The farthest that a control point may move, in metres.
    """

    def __init__(
        self, space: ShapeSpace, bounds: Bounds, axis: int, examples: Array | None = None
    ) -> None:
        self.space = space
        length = float(np.ptp(space.vertices, axis=0).max())
        self.max_offset = bounds.offset * length

        fields = _displacement_fields(space.vertices, bounds, axis)
        named_modes = [space.fit(field, stiffness=_MODE_STIFFNESS) for field in fields]
        wobble_modes = _wave_modes(space.lattice.rest_points() / length) * bounds.wobble * length
        self.modes = np.concatenate([named_modes, wobble_modes])
        self.mean = np.zeros((space.lattice.count, 3))
        if examples is not None:
            self.mean = examples.mean(axis=0)
            # Weights that are uniform between ±1 have a variance of a third.
            example_modes = (examples - self.mean) * np.sqrt(3 / len(examples))
            self.modes = np.concatenate([self.modes, example_modes])

    def __repr__(self) -> str:
        return f"<Variation of {self.space.lattice.count} control points, {len(self.modes)} modes>"

    def sample(self, rng: np.random.Generator, amount: float = 1.0, correct: bool = True) -> Array:
        """Random offsets (K, 3) in metres.

        Args:
            rng: The source of the random weights.
            amount: A factor on the weights.
            correct: Apply the Umeyama correction. The paper's ablation leaves it out, so that
                the offsets contain a rigid motion.
        """
        weights = rng.uniform(-amount, amount, len(self.modes))
        offsets = self.mean + np.tensordot(weights, self.modes, axes=1)
        if correct:
            offsets = self.space.correct(offsets)

        # Scaling the offsets down keeps them free of pose, because those constraints are linear.
        compression = 1 - self.space.lattice.min_stretch(offsets)
        compression_ratio = compression / (1 - _MIN_STRETCH)
        offset_ratio = np.linalg.norm(offsets, axis=1).max() / max(self.max_offset, _TINY_LENGTH)
        return offsets / max(1.0, compression_ratio, offset_ratio)


def single_mode(space: ShapeSpace, axis: int, name: str) -> Array:
    """The offsets (K, 3) of one field of `Bounds`, such as `bend`, at an amplitude of 1."""
    fields = _displacement_fields(space.vertices, Bounds.only(**{name: 1.0}), axis)
    return space.fit(fields.sum(axis=0), stiffness=_MODE_STIFFNESS)


def _displacement_fields(vertices: Array, bounds: Bounds, axis: int) -> Array:
    """The vertex displacements (M, N, 3) of each kind of deformation at its bound."""
    # The fields are built as (3, N), in a frame whose X is the fruit's axis.
    axis_order = np.roll(np.arange(3), -axis)
    points = (vertices - vertices.mean(axis=0))[:, axis_order]
    x, y, z = points.T
    zero = 0 * x
    half_length = np.ptp(x) / 2
    # `s` runs from about -1 at the blossom end to 1 at the stem, and `neck` from 0 to 1 near it.
    s = x / half_length
    neck = ((s - _NECK_START) / _NECK_LENGTH).clip(0)
    centre_line_y = np.polyval(np.polyfit(s, y, _CENTRE_LINE_DEGREE), s)
    radial_y = y - centre_line_y
    radial = np.stack([zero, radial_y, z])

    def bend(deflection: Array, slope: Array, across: Array) -> Array:
        # The cross-sections rotate with the centre line, so that the girth is kept.
        return np.stack([-2 * slope * across, 2 * half_length * deflection, zero])

    size = bounds.size * points.T
    stretch = bounds.stretch * np.stack([x, zero, zero])
    girth = bounds.girth * radial
    flattening = bounds.girth / 2 * radial * [[0], [1], [-1]]
    main_bend = bounds.bend * bend(s**2, 2 * s, across=y)
    side_bend = bounds.side_bend * bend(s**2, 2 * s, across=z)[[0, 2, 1]]
    hook = bounds.hook * bend(s**3, 3 * s**2, across=y)
    taper = bounds.taper * s * radial
    belly = bounds.belly * (1 - 2 * s**2) * radial
    neck_bend = bounds.neck * bend(neck**2, 2 * neck / _NECK_LENGTH, across=radial_y)
    along_neck = np.stack([neck**2, zero, zero])
    neck_stretch = bounds.neck * 2 * half_length * along_neck / _NECK_STRETCH_DIVISOR
    neck_girth = bounds.neck * _NECK_GIRTH_FACTOR * neck**2 * radial
    twist = np.radians(bounds.twist_deg) * s * np.stack([zero, -z, y])

    sizes = [size, stretch, girth, flattening]
    bends = [main_bend, side_bend, hook]
    fields = np.stack([*sizes, *bends, taper, belly, neck_bend, neck_stretch, neck_girth, twist])
    return fields[:, np.argsort(axis_order)].transpose(0, 2, 1)


def _wave_modes(points: Array) -> Array:
    """Modes (M, K, 3) that move control points (K, 3) by long plane waves, along each axis.

    The points span about 1.
    """
    # These are fixed waves, because the signs and order of eigenvectors differ between machines.
    rng = np.random.default_rng(0)
    wave_vectors = rng.normal(0, _WOBBLE_FREQUENCY, (_WOBBLE_WAVES, 3))
    phases = rng.uniform(0, 2 * np.pi, (_WOBBLE_WAVES, 1))
    heights = np.cos(wave_vectors @ points.T + phases)
    modes = heights[:, None, :, None] * np.eye(3)[:, None, :]
    return modes.reshape(-1, len(points), 3) * np.sqrt(2 / _WOBBLE_WAVES)
