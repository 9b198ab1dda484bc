"""A soft fingertip's limit surface: what it can hold against a force and a torque together."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from ..core.arrays import Array

# The pressure at the fraction r of the contact's radius is proportional to (1 - r**K) ** (1 / K).
_K = 4
# The peak pressure over the mean pressure.
XI = 1.5 * _K * math.gamma(3 / _K) / (math.gamma(1 / _K) * math.gamma(2 / _K))
# The pressure profile's second moment along the radius, which sets the largest torque.
NU = float(special.beta(3 / _K, 1 + 1 / _K)) / _K

_RADIAL_NODES = 64
_ANGULAR_NODES = 96
# A load with a higher ratio of force to torque slides as one with this ratio does.
_MAX_LOAD_RATIO = 30.0
_MIN_TORQUE = 1e-12
# Below this normalised force, the torque is the better conditioned measure of the load.
_MIN_NORMALISED_FORCE = 0.1


def limit_surface(centres: Array) -> tuple[Array, Array]:
    """The force (N,) and torque (N,) at which a contact slides about each centre of rotation.

    `centres` (N,) are distances from the contact's middle, in units of its radius. The force and
    the torque are normalised: each is a fraction of the most that the contact holds of it alone.
    """
    nodes, weights = np.polynomial.legendre.leggauss(_RADIAL_NODES)
    r = ((nodes + 1) / 2)[:, None]
    dr = weights[:, None] / 2
    # The contact is symmetric, so half of it is sampled and counted twice.
    angle = (np.arange(_ANGULAR_NODES) + 0.5) * np.pi / _ANGULAR_NODES
    d_angle = 2 * np.pi / _ANGULAR_NODES
    pressure = (1 - r**_K) ** (1 / _K)
    load = dr * d_angle * pressure * r

    c = np.asarray(centres, float)[:, None, None]
    distance = np.sqrt(r**2 + c**2 - 2 * r * c * np.cos(angle))
    forces = load * (r * np.cos(angle) - c) / distance
    torques = load * r * (r - c * np.cos(angle)) / distance
    force = XI / np.pi * np.sum(forces, axis=(1, 2))
    torque = np.sum(torques, axis=(1, 2)) / (2 * np.pi * NU)
    return np.abs(force), torque


class LimitPoint(NamedTuple):
    """A point on the limit surface, in the units of `limit_surface`."""

    centre_of_rotation: float
    normalised_force: float
    normalised_torque: float


@dataclass(frozen=True)
class Fingertip:
    """A soft pad with the friction coefficient `mu`.

    Its contact has the radius `delta * normal_force**gamma`. Forces are in newtons, torques in
    newton metres and lengths in metres.
    """

    mu: float = 0.8
    delta: float = 0.0055
    gamma: float = 0.3

    def contact_radius(self, normal_force: float) -> float:
        return float(self.delta * max(normal_force, 0.0) ** self.gamma)

    def torsional_friction(self, normal_force: float) -> float:
        """The largest torque for each newton of normal force, in metres."""
        return 2 * self.mu * XI * NU * self.contact_radius(normal_force)

    def limit_point(self, force: float, torque: float) -> LimitPoint:
        """The point of the limit surface at which this tangential load would slide."""
        scale = 2 * XI * NU * self.delta / self.mu**self.gamma
        load_ratio = scale * force ** (1 + self.gamma) / max(abs(torque), _MIN_TORQUE)
        load_ratio = min(_MAX_LOAD_RATIO, load_ratio)
        table = _limit_table(self.gamma)
        return LimitPoint(
            centre_of_rotation=float(np.interp(load_ratio, table.load_ratios, table.centres)),
            normalised_force=float(np.interp(load_ratio, table.load_ratios, table.forces)),
            normalised_torque=float(np.interp(load_ratio, table.load_ratios, table.torques)),
        )

    def holding_force(self, force: float, torque: float) -> float:
        """The least normal force that holds a steady tangential load."""
        limit = self.limit_point(force, torque)
        if limit.normalised_force > _MIN_NORMALISED_FORCE:
            return force / (self.mu * limit.normalised_force)
        torque_at_one_newton = self.torsional_friction(normal_force=1) * limit.normalised_torque
        return float((abs(torque) / torque_at_one_newton) ** (1 / (1 + self.gamma)))


class _LimitTable(NamedTuple):
    """Samples of the limit surface, by a ratio of force to torque that no normal force changes."""

    load_ratios: Array
    centres: Array
    forces: Array
    torques: Array


@cache
def _limit_table(gamma: float) -> _LimitTable:
    centres = np.concatenate([[0], np.geomspace(0.01, 20, num=120)])
    forces, torques = limit_surface(centres)
    load_ratios = forces ** (1 + gamma) / torques
    return _LimitTable(load_ratios, centres, forces, torques)
