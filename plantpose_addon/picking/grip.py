"""Slipping avoidance: a static force from the limit surface, a dynamic one from a slip observer.

It sees only the fingertips' wrenches. Forces are the sum over both fingers.
"""

import math

import numpy as np

from ..core.arrays import Array
from .friction import Fingertip

SENSOR_HZ, COMMAND_HZ = 500, 50
# A third of the sensor's stated accuracy of 0.2 N, and that at a lever of 5 mm.
SENSOR_NOISE = np.array([0.067, 0.067, 0.067, 0.00033])
MAX_DYNAMIC, MAX_FORCE = 10.0, 11.0
# The static force rises at once, and lets go over this many seconds.
_RELEASE = 0.6
_MARGIN, _MIN_FORCE = 1.25, 0.3
_QUICK_SECONDS, _SLOW_SECONDS = 0.012, 0.08
# The LuGre observer's stiffness, viscosity and gain, and the controller's gains.
_SIGMA, _BETA, _GAIN = 50.0, 0.02, 2350.0
_LEVER = 0.05
_KP, _KI, _KDC = 13.0, 50.0, 35.0
# Slip rates below this, in radians a second, are the sensor's noise.
_STILL = 0.05


class SlipControl:
    def __init__(self, fingertip: Fingertip) -> None:
        self.fingertip, self.use_dynamic, self.firmness = fingertip, True, 1.0
        self._quick, self._slow = np.zeros((2, 2, 4))
        # For each finger: what its force and its torque each add to the observed load.
        self._measures = [(0.0, 0.0)] * 2
        self._rate = self._bristles = self._integral = self._peak = 0.0
        self.static = self.dynamic = 0.0

    def sense(self, wrenches: Array) -> None:
        """One sample (2, 4): each finger's normal force, two tangential ones, and torque."""
        step = 1 / SENSOR_HZ
        self._quick += (wrenches - self._quick) * (step / _QUICK_SECONDS)
        self._slow += (wrenches - self._slow) * (step / _SLOW_SECONDS)
        load, limit = self._load(), _LEVER * self.fingertip.mu * float(self._quick[:, 0].sum())
        # Implicit in both states, since the bristles stiffen without bound as the limit falls.
        relax = 1 + step * _SIGMA * abs(self._rate) / max(limit, 1e-3)
        push = self._rate + step * _GAIN * (load - _SIGMA * self._bristles / relax)
        self._rate = push / (1 + step * _GAIN * (_BETA + _SIGMA * step / relax))
        self._bristles = (self._bristles + step * self._rate) / relax
        slip = max(0.0, self._rate - _STILL)
        self._integral = min(
            MAX_DYNAMIC, self._integral + step * _KI * (slip - self._integral / _KDC)
        )
        self._peak = max(self._peak, _KP * slip + self._integral)

    def command(self) -> float:
        """The grip force to ask of the gripper now."""
        holding, before, tip = 0.0, self._load(), self.fingertip
        for finger, (normal, x, z, torque) in enumerate(self._slow.tolist()):
            force = math.hypot(x, z)
            holding += tip.holding(force, torque)
            centre, force_share, torque_share = tip.sliding(force, torque)
            lever = centre * tip.radius(max(normal, 0.1))
            # The load about the centre of rotation, scaled so that one set of gains suits any.
            arm = torque_share * tip.torsion(max(normal, 0.1)) / tip.mu + lever * force_share
            self._measures[finger] = (_LEVER * lever / arm, _LEVER / arm)
        # A centre of rotation that has moved changes the load's measure, which is not slip.
        self._bristles += (self._load() - before) / _SIGMA
        needed = max(_MIN_FORCE, min(_MARGIN * self.firmness * holding, MAX_FORCE))
        self.static = max(needed, self.static + (needed - self.static) / (_RELEASE * COMMAND_HZ))
        self.dynamic, self._peak = min(MAX_DYNAMIC, self._peak) * self.use_dynamic, 0.0
        return min(MAX_FORCE, self.static + self.dynamic)

    def _load(self) -> float:
        fingers = zip(self._quick.tolist(), self._measures, strict=True)
        return sum(a * math.hypot(x, z) + b * abs(torque) for (_, x, z, torque), (a, b) in fingers)
