"""Sampling grasps on an estimated fruit, dropping those that cannot work, and ranking the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.estimation.estimate import Estimate
from ..core.geometry.pointcloud import PointCloud, sample_surface
from ..core.geometry.transforms import from_Rt, transform, unit
from ..core.shape.canonical_frame import is_elongated
from ..core.threads import one_thread
from .grasp_geometry import (
    COLLISION_MARGIN,
    PadContacts,
    close_pads,
    columns_under,
    obstacle_distances,
    subsample_obstacles,
)
from .grasp_sampling import ToolPoses, sample_antipodal, sample_ends, sample_spherical
from .gripper import Gripper

# Lengths are in metres.
APPROACH_DISTANCE = 0.12

_SURFACE_SAMPLES = 1200
_MAX_GRASPS = 16
# The search stops at this many grasps, once the best has this quality before its force penalty.
_ENOUGH_GRASPS = 6
_GOOD_QUALITY = 0.35

# The cosine between the approach and straight down.
_MIN_DOWNWARDNESS = 0.3
_MIN_ALIGNMENT = np.cos(np.radians(32))
# The gripper must be able to close this far past the fruit's width.
_MIN_OVERTRAVEL = 0.003
# A fruit that is up to this far above the table lies on something, such as a punnet's floor.
_MAX_SUPPORT_HEIGHT = 0.008
# Points up to this high are the noise of what the fruit lies on.
_MIN_OBSTACLE_HEIGHT = 0.004
# The palm stays this far from the fruit.
_PALM_CLEARANCE = 0.003

# The gap between each pad and the fruit before closing. A grasp takes the safest.
_WIDEST_CLEARANCE = 0.012
_TIGHTEST_CLEARANCE = 0.003
_CLEARANCES = np.array([_WIDEST_CLEARANCE, 0.006, _TIGHTEST_CLEARANCE])
# The camera does not see all of a wall, so a grasp that passes nearer than this ranks lower.
_SAFE_DISTANCE = 0.01

_ALIGNMENT_EXPONENT = 4
# The quality of a horizontal approach, and what coming from straight above adds to it.
_HORIZONTAL_QUALITY = 0.7
_FROM_ABOVE_QUALITY = 0.3
# The weight's lever about the closing axis that halves the quality.
_HALVING_LEVER = 0.01

# A long fruit's ridges meet the pads about 8° off square, which costs this much friction.
_RIDGE_FORCE_FACTOR = 1.3
# Tips and dimples give a pad little to rest on, so a grasp along the axis needs this much more.
_AXIAL_EXTRA_FORCE = 0.6
_AXIAL_EXPONENT = 4


class _Shift(NamedTuple):
    """A shift of the tool along its X and Z in half pads, and how much harder it must grip."""

    x: float
    z: float
    force_factor: float


# In a corner only the pads' edges reach the fruit. These are tried in order, as far as needed.
_ROUND_SHIFTS = (
    _Shift(x=0, z=0, force_factor=1),
    _Shift(x=0, z=-0.5, force_factor=1.3),
    _Shift(x=0.7, z=0, force_factor=1.4),
    _Shift(x=-0.7, z=0, force_factor=1.4),
    _Shift(x=0.7, z=-0.6, force_factor=1.8),
    _Shift(x=-0.7, z=-0.6, force_factor=1.8),
    _Shift(x=1.1, z=-0.8, force_factor=2.6),
    _Shift(x=-1.1, z=-0.8, force_factor=2.6),
    _Shift(x=1.5, z=-0.4, force_factor=3),
    _Shift(x=-1.5, z=-0.4, force_factor=3),
    _Shift(x=1.5, z=-1.2, force_factor=3.5),
    _Shift(x=-1.5, z=-1.2, force_factor=3.5),
)
# A long fruit's poses lie all along it, so they need only come less deep.
_LONG_SHIFTS = (*_ROUND_SHIFTS[:2], _Shift(x=0, z=-0.9, force_factor=1.8))


class NoGrasp(Enum):
    """Why a fruit has no grasp, as overlays and picks.json say it."""

    IN_DOUBT = "no grasp: place in doubt"
    TOO_WIDE = "no grasp: too wide"
    TOO_NARROW = "no grasp: too narrow"
    NO_HOLD = "no grasp: no hold"
    BLOCKED = "no grasp: blocked"


@dataclass(frozen=True, eq=False)
class Grasp:
    """One way for a parallel gripper to hold a fruit.

    Attributes:
        T: The tool's pose (4, 4) in metres, in the frame that the fruit's pose is given in, which
            is the camera's for a prediction. The tool's origin lies between the pads, its Z is
            the approach, and the jaws slide along its Y.
        width: The fruit's width between the pads, in metres.
        opening: The gap between the pads during the approach, in metres.
        quality: From 0 to 1. Higher is better.
        force_factor: How many times harder it must grip than a grasp that meets the fruit with
            the middles of the pads.
    """

    T: Array
    width: float
    opening: float
    quality: float
    force_factor: float = 1.0

    def __repr__(self) -> str:
        x, y, z = self.T[:3, 3]
        return (
            f"<Grasp at ({x:.3f}, {y:.3f}, {z:.3f}) m, "
            f"{1000 * self.width:.0f} mm wide, quality {self.quality:.2f}>"
        )

    def pregrasp_pose(self) -> Array:
        """The tool's pose (4, 4) at the start of the approach, 0.12 m behind `T`."""
        return self.T @ from_Rt(t=(0, 0, -APPROACH_DISTANCE))


@dataclass(frozen=True, eq=False)
class FruitGrasps:
    """One fruit's grasps, the best first. Without any, `reason` and `note` say why."""

    grasps: list[Grasp]
    reason: NoGrasp | None = None
    note: str = ""


@dataclass(frozen=True, eq=False)
class _GraspTarget:
    """A fruit and what stands around it, in the frame of its estimate."""

    surface: PointCloud
    centre_of_mass: Array
    axis: Array
    up: Array
    table: Array | None
    obstacles: Array


def rank_grasps(
    fruit: Estimate, gripper: Gripper, table: Array | None = None, obstacles: Array | None = None
) -> list[Grasp]:
    """Up to 16 collision-free grasps of a fruit, the best first.

    The grasps, the table and the obstacles are in metres, in the frame that the fruit's pose is
    given in. For a prediction, that is the camera's. A fruit whose evidence of size failed gets no
    grasps, as its distance is unknown.

    Args:
        fruit: The estimate to grasp.
        gripper: The gripper, such as `Gripper.load("wsg-50")`.
        table: A plane (4,): its upward unit normal, then its offset, so that it is positive
            above the table. Without one, up is towards the camera.
        obstacles: Points (N, 3) of neighbours and of the depth cloud, without the fruit's own.
    """
    return find_grasps(fruit, gripper, table, obstacles).grasps


@one_thread
def find_grasps(
    fruit: Estimate, gripper: Gripper, table: Array | None = None, obstacles: Array | None = None
) -> FruitGrasps:
    """The grasps of `rank_grasps`, or why there are none."""
    if fruit.evidence_failed:
        return FruitGrasps([], NoGrasp.IN_DOUBT, fruit.note)
    target = _grasp_target(fruit, table, obstacles)
    if is_elongated(fruit.category.mesh.extent):
        poses = sample_antipodal(fruit, target.up)
        shape_force_factor = _RIDGE_FORCE_FACTOR
        shifts: Sequence[_Shift] = _LONG_SHIFTS
    else:
        poses = sample_spherical(target.centre_of_mass, target.axis, target.up)
        shape_force_factor = 1.0
        shifts = _ROUND_SHIFTS
    poses = _from_above(poses, target)

    grasps: list[Grasp] = []
    pad_x, _, pad_z = gripper.pad_half_size
    for shift in shifts:
        force_factor = shape_force_factor * shift.force_factor
        # No grasp that needs this much force can be better than the best so far.
        if len(grasps) >= _ENOUGH_GRASPS and _best_quality(grasps) * force_factor**2 > 1:
            break
        shifted = poses.shifted(shift.x * pad_x, shift.z * pad_z)
        grasps += _feasible_grasps(shifted, force_factor, gripper, target)
        has_enough = len(grasps) >= _ENOUGH_GRASPS
        if has_enough and _best_quality(grasps) * force_factor**2 > _GOOD_QUALITY:
            break
    if not grasps:
        return _why_none(close_pads(poses, target.surface, gripper), gripper)
    return FruitGrasps(_best_few(grasps))


@one_thread
def find_end_grasps(
    fruit: Estimate, gripper: Gripper, table: Array, obstacles: Array
) -> list[Grasp]:
    """Grasps of a long fruit's ends, the best first. They cannot lift it, but can drag it.

    Two fruit that lie side by side leave room for a finger only where they taper.
    """
    target = _grasp_target(fruit, table, obstacles)
    poses = _from_above(sample_ends(fruit, target.up), target)
    grasps = []
    for shift in _LONG_SHIFTS:
        shifted = poses.shifted(0, shift.z * gripper.pad_half_size[2])
        grasps += _feasible_grasps(shifted, shift.force_factor, gripper, target)
    return _best_few(grasps)


def _from_above(poses: ToolPoses, target: _GraspTarget) -> ToolPoses:
    return poses[poses.approach_axes @ target.up < -_MIN_DOWNWARDNESS]


def _best_few(grasps: list[Grasp]) -> list[Grasp]:
    return sorted(grasps, key=lambda grasp: -grasp.quality)[:_MAX_GRASPS]


def _why_none(contacts: PadContacts, gripper: Gripper) -> FruitGrasps:
    if _fits(contacts, gripper).any():
        note = "The gripper would touch the table or something beside the fruit."
        return FruitGrasps([], NoGrasp.BLOCKED, note)
    widths = contacts.widths[contacts.alignments > _MIN_ALIGNMENT]
    if len(widths) and not _is_in_stroke(widths, gripper).any():
        is_wide = widths.max() + 2 * _TIGHTEST_CLEARANCE > gripper.max_opening
        width = widths.min() if is_wide else widths.max()
        note = (
            f"It is {1000 * width:.0f} mm wide, and the gripper {gripper.name} opens from "
            f"{gripper.span}. It needs {2000 * _TIGHTEST_CLEARANCE:.0f} mm to spare when open, "
            f"and {1000 * _MIN_OVERTRAVEL:.0f} mm when closed."
        )
        return FruitGrasps([], NoGrasp.TOO_WIDE if is_wide else NoGrasp.TOO_NARROW, note)
    note = "From above, the pads cannot reach two opposite sides of it."
    return FruitGrasps([], NoGrasp.NO_HOLD, note)


def _grasp_target(fruit: Estimate, table: Array | None, obstacles: Array | None) -> _GraspTarget:
    rng = np.random.default_rng(0)
    mesh = fruit.mesh()
    surface = sample_surface(mesh, _SURFACE_SAMPLES, rng)
    centre = _centre_of_mass(fruit)
    if obstacles is None:
        obstacles = np.zeros((0, 3))

    if table is None:
        up = unit(-centre)
    else:
        up = table[:3]
        height = (mesh.vertices @ up).min() + table[3]
        table = table - (0, 0, 0, np.clip(height, 0, _MAX_SUPPORT_HEIGHT))
        obstacles = obstacles[obstacles @ up + table[3] > _MIN_OBSTACLE_HEIGHT]

    obstacles = subsample_obstacles(obstacles, centre, up, fruit.shape().extent.max())
    if table is not None:
        obstacles = np.vstack([obstacles, columns_under(obstacles, centre, up)])
    return _GraspTarget(
        surface=surface,
        centre_of_mass=centre,
        axis=fruit.T_camera_fruit[:3, :3] @ fruit.category.axis,
        up=up,
        table=table,
        obstacles=obstacles,
    )


def _centre_of_mass(fruit: Estimate) -> Array:
    """The mean of the tetrahedra from the fruit's origin to its faces, weighted by their volume."""
    shape = fruit.shape()
    triangles = shape.vertices[shape.faces]
    volumes = np.sum(shape.face_vectors() * triangles[:, 0], axis=1)
    centre = volumes @ triangles.sum(axis=1) / (4 * volumes.sum())
    return transform(fruit.T_camera_fruit, centre)


def _feasible_grasps(
    poses: ToolPoses, force_factor: float, gripper: Gripper, target: _GraspTarget
) -> list[Grasp]:
    """The best of the poses that fit the gripper and are free, each at its safest opening."""
    contacts = close_pads(poses, target.surface, gripper)
    contacts = contacts[_fits(contacts, gripper)]
    axial_cosines = contacts.poses.closing_axes @ target.axis
    force_factors = force_factor * (1 + _AXIAL_EXTRA_FORCE * axial_cosines**_AXIAL_EXPONENT)

    openings = np.minimum(contacts.widths + 2 * _CLEARANCES[:, None], gripper.max_opening)
    clearances = (openings - contacts.widths) / 2
    distances = obstacle_distances(contacts, openings, gripper, target.obstacles, target.table)
    safeties = np.sqrt(clearances / _WIDEST_CLEARANCE) * (distances / _SAFE_DISTANCE).clip(0, 1)
    safeties[distances <= COLLISION_MARGIN] = 0
    qualities = safeties.max(axis=0) * _contact_qualities(contacts, target) / force_factors**2
    return [
        Grasp(
            T=from_Rt(contacts.poses.R[index], contacts.poses.positions[index]),
            width=float(contacts.widths[index]),
            opening=float(openings[safeties[:, index].argmax(), index]),
            quality=float(qualities[index]),
            force_factor=float(force_factors[index]),
        )
        for index in np.argsort(-qualities)[:_MAX_GRASPS]
        if qualities[index] > 0
    ]


def _contact_qualities(contacts: PadContacts, target: _GraspTarget) -> Array:
    """From 0 to 1 (G,): best for square contacts, level jaws, no lever and a top approach."""
    poses = contacts.poses
    squareness = contacts.alignments**_ALIGNMENT_EXPONENT
    levelness = 1 - np.abs(poses.closing_axes @ target.up)
    downwardness = -poses.approach_axes @ target.up
    approach_quality = _HORIZONTAL_QUALITY + _FROM_ABOVE_QUALITY * downwardness
    # The weight's torque about the closing axis must be held by the pads' small torsional friction.
    moments = np.cross(target.centre_of_mass - poses.positions, target.up)
    levers = np.abs(np.sum(moments * poses.closing_axes, axis=1))
    return squareness * levelness * approach_quality / (1 + (levers / _HALVING_LEVER) ** 2)


def _fits(contacts: PadContacts, gripper: Gripper) -> Array:
    """Whether (G,) the fruit fits between the fingers, and both pads meet it nearly square."""
    clears_palm = contacts.depths + _PALM_CLEARANCE < gripper.finger_length
    is_square = contacts.alignments > _MIN_ALIGNMENT
    return _is_in_stroke(contacts.widths, gripper) & clears_palm & is_square


def _is_in_stroke(widths: Array, gripper: Gripper) -> Array:
    can_close = widths > gripper.min_opening + _MIN_OVERTRAVEL
    return can_close & (widths + 2 * _TIGHTEST_CLEARANCE <= gripper.max_opening)


def _best_quality(grasps: list[Grasp]) -> float:
    return max(grasp.quality for grasp in grasps)
