"""Candidate poses of the tool around a fruit, in the frame of the fruit's estimate."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Array
from ..core.estimation.estimate import Estimate
from ..core.geometry.transforms import rotation_about, rotation_between, unit

# A half turn about X, which points the tool's approach down.
_FLIP = np.diag([1.0, -1, -1])

# The azimuths at each tilt from a round fruit's axis. The tilts of 30° and 45° are the picking
# paper's. With no tilt, half a circle is enough, since the gripper is symmetric.
_AZIMUTHS_BY_TILT_DEG = {
    0: np.arange(0, 180, 15),
    15: np.arange(15, 360, 30),
    30: np.arange(0, 360, 30),
    45: np.arange(15, 360, 30),
}

# A long fruit's cross-sections and their Gaussian weights' width, as fractions of its length.
_SECTIONS = np.linspace(0.22, 0.78, num=17)
_END_SECTIONS = (np.linspace(0.02, 0.245, num=8), np.linspace(0.755, 0.98, num=8))
_SECTION_WIDTH = 0.04
# The rolls about the centre line at each tilt along it.
_ROLLS_BY_TILT_DEG = {0: (0, -15, 15, -30, 30, -45, 45), -25: (0, -25, 25), 25: (0, -25, 25)}


@dataclass(frozen=True, eq=False)
class ToolPoses:
    """A batch of the tool's poses: rotations `R` (G, 3, 3) and `positions` (G, 3) in metres."""

    R: Array
    positions: Array

    def __len__(self) -> int:
        return len(self.R)

    def __getitem__(self, selection: Array) -> "ToolPoses":
        return ToolPoses(self.R[selection], self.positions[selection])

    @property
    def closing_axes(self) -> Array:
        """The directions (G, 3) along which the jaws slide."""
        return self.R[..., 1]

    @property
    def approach_axes(self) -> Array:
        """The directions (G, 3) in which the fingers point."""
        return self.R[..., 2]

    def shifted(self, x: float, z: float) -> "ToolPoses":
        """The poses, each moved along its own X and Z."""
        return ToolPoses(self.R, self.positions + self.R @ (x, 0, z))


def sample_spherical(centre: Array, axis: Array, up: Array) -> ToolPoses:
    """Poses at a round fruit's centre, tilted from its axis and from the vertical."""
    upward_axis = axis * np.copysign(1, axis @ up)
    # A fruit on its side points its axis at the table's edge, so the vertical is sampled too.
    R = np.concatenate([z_to(pole) @ _ROTATIONS_ABOUT_POLE for pole in (upward_axis, up)])
    return ToolPoses(R, positions=np.tile(centre, (len(R), 1)))


def sample_antipodal(fruit: Estimate, up: Array) -> ToolPoses:
    """Poses across the middle half of a long fruit's centre line, from above and at a slant."""
    return _across(_centre_line(fruit, _SECTIONS), up)


def sample_ends(fruit: Estimate, up: Array) -> ToolPoses:
    """Such poses across both of a long fruit's ends."""
    tip, stem = (_across(_centre_line(fruit, sections), up) for sections in _END_SECTIONS)
    return ToolPoses(np.vstack([tip.R, stem.R]), np.vstack([tip.positions, stem.positions]))


def _across(centre_line: Array, up: Array) -> ToolPoses:
    tangents = unit(centre_line[2:] - centre_line[:-2])
    sideways = unit(np.cross(up, tangents))
    downward = np.cross(sideways, tangents)
    from_above = np.stack([np.cross(sideways, downward), sideways, downward], axis=2)

    turns = [
        rotation_about(np.radians([roll, 0, 0])) @ rotation_about(np.radians([0, tilt, 0]))
        for tilt, rolls in _ROLLS_BY_TILT_DEG.items()
        for roll in rolls
    ]
    return ToolPoses(
        R=np.concatenate([from_above @ turn for turn in turns]),
        positions=np.tile(centre_line[1:-1], (len(turns), 1)),
    )


def _centre_line(fruit: Estimate, sections: Array) -> Array:
    """The centroids (S, 3) of the cross-sections, which are cut along the base mesh's axis."""
    along = fruit.category.mesh.vertices @ fruit.category.axis
    along = (along - along.min()) / np.ptp(along)
    deviations = (along - sections[:, None]) / _SECTION_WIDTH
    weights = np.exp(-(deviations**2))
    return weights @ fruit.mesh().vertices / weights.sum(axis=1, keepdims=True).clip(min=1e-30)


def z_to(pole: Array) -> Array:
    """A rotation that takes Z to the pole."""
    # `rotation_between` is undefined for opposite directions, so start from the nearer of ±Z.
    start = _FLIP if pole[2] < 0 else np.eye(3)
    return rotation_between(start[:, 2], pole) @ start


def _rotations_about_pole() -> Array:
    """The tool's rotations (G, 3, 3) around a round fruit whose pole is Z."""
    rotations = []
    for tilt_deg, azimuths_deg in _AZIMUTHS_BY_TILT_DEG.items():
        tilt = rotation_about([0, np.radians(tilt_deg), 0])
        for azimuth in np.radians(azimuths_deg):
            rotations.append(rotation_about([0, 0, azimuth]) @ _FLIP @ tilt)
    return np.array(rotations)


_ROTATIONS_ABOUT_POLE = _rotations_about_pole()
