"""A soft fingertip's limit surface: what it can hold against a force and a torque together."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from ..core.arrays import Array

_K = 4
XI = 1.5 * _K * math.gamma(3 / _K) / (math.gamma(1 / _K) * math.gamma(2 / _K))
NU = float(special.beta(3 / _K, 1 + 1 / _K)) / _K
_MAX_RATIO = 30.0


def limit_surface(centres: Array) -> tuple[Array, Array]:
    """The shares of the largest force and torque at which a contact slides about these centres.

    Centres of rotation are in units of the contact's radius.
    """
    nodes, weights = np.polynomial.legendre.leggauss(64)
    r, turn = ((nodes + 1) / 2)[:, None], (np.arange(96) + 0.5) * np.pi / 96
    area = (weights[:, None] / 2) * (2 * np.pi / 96) * (1 - r**_K) ** (1 / _K) * r
    c = np.asarray(centres, float)[:, None, None]
    distance = np.sqrt(r**2 + c**2 - 2 * r * c * np.cos(turn))
    force = XI / np.pi * np.sum(area * (r * np.cos(turn) - c) / distance, axis=(1, 2))
    torque = np.sum(area * r * (r - c * np.cos(turn)) / distance, axis=(1, 2)) / (2 * np.pi * NU)
    return np.abs(force), torque


@cache
def _table(gamma: float) -> tuple[Array, Array, Array, Array]:
    centres = np.concatenate([[0], np.geomspace(0.01, 20, 120)])
    force, torque = limit_surface(centres)
    return force ** (1 + gamma) / torque, centres, force, torque


@dataclass(frozen=True)
class Fingertip:
    """Its contact has the radius `delta * force**gamma`, and the friction coefficient `mu`."""

    mu: float = 0.8
    delta: float = 0.0055
    gamma: float = 0.3

    def radius(self, normal: float) -> float:
        return float(self.delta * max(normal, 0.0) ** self.gamma)

    def torsion(self, normal: float) -> float:
        """The largest torque for each newton of normal force, in metres."""
        return 2 * self.mu * XI * NU * self.radius(normal)

    def sliding(self, force: float, torque: float) -> tuple[float, float, float]:
        """The centre about which this load would slide, and the `limit_surface` there."""
        lever = 2 * XI * NU * self.delta / self.mu**self.gamma * force ** (1 + self.gamma)
        ratio = min(_MAX_RATIO, lever / max(abs(torque), 1e-12))
        ratios, *columns = _table(self.gamma)
        centre, force_share, torque_share = (float(np.interp(ratio, ratios, c)) for c in columns)
        return centre, force_share, torque_share

    def holding(self, force: float, torque: float) -> float:
        """The least normal force that holds a steady load."""
        _, force_share, torque_share = self.sliding(force, torque)
        if force_share > 0.1:
            return force / (self.mu * force_share)
        return float((abs(torque) / (self.torsion(1) * torque_share)) ** (1 / (1 + self.gamma)))
