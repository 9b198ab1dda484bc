"""Carrying a plan out on the simulated robot, by what its fingertips feel.

Units are SI, and points are in the robot's frame. A grip force is the sum over both fingers.
"""

from itertools import pairwise

import numpy as np

from ..core.arrays import Array
from .grip import COMMAND_HZ
from .motion import Arrival, DragPlan, MotionPlan
from .simulation import OPENING_FORCE, FruitLost, PickFailed, Simulation

# The gripper closes until both pads feel a touch. Its force rises while the jaws all but stand.
_CLOSING_FORCE = 1.7
_CLOSING_STEP = 0.4
_MAX_CLOSING_FORCE = 6.0
_STALLED_SPEED = 0.008
_TOUCH_FORCE = 0.4
_DRAG_FORCE = 4.0
# A drag ends early if a fingertip feels this much.
_DRAG_GUARD_FORCE = 5.0
# A fruit is lowered with more force than held it, but its landing must not bruise it.
_LOWERING_FORCE_FACTOR = 1.2
_MAX_LOWERING_FORCE = 10.0
# A fruit has landed when the fingertips feel less than this share of its weight.
_LANDED_WEIGHT_SHARE = 0.5
# A fruit that needs this many times the force for its estimated mass is caught on something.
_FORCE_LIMIT_FACTOR = 1.6
_LEAST_FORCE_LIMIT = 9.0
# The approach stops if a fingertip feels this much.
_GUARD_FORCE = 2.5

_DESCENT_SECONDS = 1.0
# The worse a grasp is, the likelier a finger touches something, and the slower is the approach.
_APPROACH_SECONDS = (6.0, 1.5)
_APPROACH_QUALITIES = (0.3, 0.9)
_RAMP_STEP_SECONDS = 0.1
_SETTLE_SECONDS = 0.2
# The lift is slow, so that the weight passes gently from the table to the fingers.
_LIFT_SECONDS = 2.2
_DRAG_SECONDS = 3.5
_LOWER_SECONDS = 1.8
_RELEASE_SECONDS = 0.4
_RETREAT_SECONDS = 0.7
# A fruit that is set down may lean on a finger, which must not flick it.
_LEAVE_SECONDS = 1.6
# A move between two waypoints takes this long, plus its largest joint motion at this speed.
_MIN_MOVE_SECONDS = 0.5
_JOINT_SPEED = np.radians(50)
# Likewise for the touchdown and its distance.
_MIN_TOUCHDOWN_SECONDS = 2.0
_TOUCHDOWN_SPEED = 0.012

# The fruit is held if one of a few commands meets this force, and it is this near to the tool.
_HELD_CHECK_COMMANDS = 3
_MIN_HELD_FORCE = 0.1
_MAX_HELD_DISTANCE = 0.06
_PLACE_TOLERANCE = 0.04

_GRAVITY = 9.81


class Executor:
    """Carries plans out in a simulation.

    Attributes:
        held: The fruit that the latest attempt has lifted, if any.
    """

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self.held: int | None = None

    def pick_and_place(self, plan: MotionPlan, estimated_mass: float = 0.0) -> None:
        """Raises `PickFailed` unless a fruit is lifted, carried and placed. It is then `held`."""
        self.pick_up(plan, estimated_mass)
        self._move_through(plan.carry)
        self._require_held(FruitLost("dropped while carried"))
        self._set_down(plan)

    def pick_up(self, plan: MotionPlan, estimated_mass: float = 0.0) -> None:
        """Reach for the fruit, close on it and lift it, with at least the force for this mass."""
        simulation = self.simulation
        self._take_hold(plan)
        controller = simulation.controller
        controller.force_factor = plan.grasp.force_factor
        expected_force = controller.force_to_hold(_GRAVITY * estimated_mass)
        simulation.min_force = max(_CLOSING_FORCE * plan.grasp.force_factor, expected_force)
        if estimated_mass:
            controller.max_force = max(_LEAST_FORCE_LIMIT, _FORCE_LIMIT_FACTOR * expected_force)
        for force in np.linspace(_CLOSING_FORCE, simulation.min_force, num=4).tolist():
            simulation.commanded_force = force
            simulation.hold(_SETTLE_SECONDS / 2)
        simulation.controller_is_on = True
        simulation.follow(plan.lift, _LIFT_SECONDS)
        simulation.min_force = expected_force
        self._require_held(PickFailed("slipped while lifted"))

    def drag(self, plan: DragPlan) -> None:
        """Reach for the fruit, pull it along the table and let it go. Raises `PickFailed`."""
        simulation = self.simulation
        self._take_hold(plan)
        simulation.commanded_force = _DRAG_FORCE
        simulation.hold(_SETTLE_SECONDS)
        self._follow_guarded(plan.drag, _DRAG_SECONDS, _DRAG_GUARD_FORCE)
        simulation.commanded_force = OPENING_FORCE
        simulation.hold(_RELEASE_SECONDS)

    def is_holding(self) -> bool:
        """Wait a moment, and tell whether a fruit is in the gripper. That one is then `held`."""
        simulation = self.simulation
        simulation.hold(_HELD_CHECK_COMMANDS / COMMAND_HZ)
        grip_force = max(
            sample.grip_force for sample in simulation.force_log[-_HELD_CHECK_COMMANDS:]
        )
        offsets = simulation.data.xipos[simulation.fruit_bodies] - simulation.tool_position
        distances = np.linalg.norm(offsets, axis=1)
        if grip_force < _MIN_HELD_FORCE or distances.min() > _MAX_HELD_DISTANCE:
            return False
        self.held = int(distances.argmin())
        return True

    def _take_hold(self, plan: MotionPlan | DragPlan) -> None:
        seconds = np.interp(plan.grasp.quality, _APPROACH_QUALITIES, _APPROACH_SECONDS)
        self._arrive(plan.arrival, approach_seconds=float(seconds))
        if not self._close_until_touch():
            self._back_out(plan.arrival)
            raise PickFailed("closed on nothing")

    def _arrive(self, arrival: Arrival, *, approach_seconds: float) -> None:
        simulation = self.simulation
        simulation.begin_attempt(arrival.reach[0], arrival.opening)
        self.held = None
        self._move_through(arrival.reach)
        simulation.follow(arrival.descent, _DESCENT_SECONDS)
        if not self._follow_guarded(arrival.approach, approach_seconds, _GUARD_FORCE):
            self._back_out(arrival)
            raise PickFailed("touched something on the way in")

    def _back_out(self, arrival: Arrival) -> None:
        simulation = self.simulation
        simulation.commanded_force = OPENING_FORCE
        simulation.hold(_RELEASE_SECONDS)
        simulation.follow(np.array([simulation.arm_targets, arrival.approach[0]]), _RETREAT_SECONDS)

    def _require_held(self, failure: PickFailed) -> None:
        if not self.is_holding():
            raise failure

    def _close_until_touch(self) -> bool:
        simulation = self.simulation
        # An off-centre fruit meets one finger first, which must push it over to the other.
        force = _CLOSING_FORCE
        while force <= _MAX_CLOSING_FORCE:
            simulation.commanded_force = force
            before = simulation.jaw_position
            simulation.hold(_RAMP_STEP_SECONDS)
            if simulation.wrenches[:, 0].min() > _TOUCH_FORCE:
                return True
            if before - simulation.jaw_position < _STALLED_SPEED * _RAMP_STEP_SECONDS:
                force += _CLOSING_STEP
        return False

    def _set_down(self, plan: MotionPlan) -> None:
        simulation = self.simulation
        # The table's push would read as slip, so the force is held steady.
        simulation.controller_is_on = False
        simulation.commanded_force = min(
            _LOWERING_FORCE_FACTOR * simulation.commanded_force, _MAX_LOWERING_FORCE
        )
        simulation.hold(_SETTLE_SECONDS)
        weight = simulation.felt_weight()

        def has_landed() -> bool:
            return simulation.felt_weight() < _LANDED_WEIGHT_SHARE * weight

        way = plan.set_down
        if simulation.follow_until(way.lower, _LOWER_SECONDS, has_landed):
            seconds = _MIN_TOUCHDOWN_SECONDS + way.touchdown_distance / _TOUCHDOWN_SPEED
            simulation.follow_until(way.touchdown, seconds, has_landed)
        self._require_held(FruitLost("dropped while lowered"))

        simulation.commanded_force = OPENING_FORCE
        simulation.hold(_RELEASE_SECONDS)
        assert self.held is not None
        position = simulation.data.xipos[simulation.fruit_bodies[self.held], :2]
        if np.linalg.norm(position - plan.place) > _PLACE_TOLERANCE:
            raise FruitLost("rolled away when placed")
        simulation.follow(np.array([simulation.arm_targets, way.lower[0]]), _LEAVE_SECONDS)

    def _move_through(self, waypoints: Array) -> None:
        """Move through joint positions (N, J), and stop at each."""
        simulation = self.simulation
        for start, end in pairwise(waypoints):
            seconds = _MIN_MOVE_SECONDS + np.abs(end - start).max() / _JOINT_SPEED
            simulation.follow(np.array([start, end]), seconds)

    def _follow_guarded(self, path: Array, seconds: float, max_force: float) -> bool:
        """Follow a path to its end, or stop and return False if a fingertip feels too much."""
        simulation = self.simulation

        def feels_too_much() -> bool:
            return bool(np.linalg.norm(simulation.wrenches[:, :3], axis=1).max() > max_force)

        return simulation.follow_until(path, seconds, feels_too_much)
