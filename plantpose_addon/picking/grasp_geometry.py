"""Where the pads meet the fruit, and how far the gripper stays from all else, for many poses.

Lengths are in metres. G is the number of poses.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from ..core.arrays import Array
from ..core.geometry.pointcloud import PointCloud
from .grasp_sampling import ToolPoses
from .gripper import LEFT_FINGER, PAD_HALF_SIZE, PALM, collision_boxes

# The gripper counts as colliding with whatever is this near.
COLLISION_MARGIN = 0.002

# Obstacles are sampled densely up to this far beyond the fruit's ends, where the fingers go.
_NEAR_MARGIN = 0.04
_NEAR_POINTS = 1500
# They are sampled sparsely up to this far from its centre, which is as far as the palm reaches.
_FAR_RADIUS = 0.25
_FAR_POINTS = 400

_BOX_CORNERS = np.array(list(product((-1, 1), repeat=3)))


@dataclass(frozen=True, eq=False)
class PadContacts:
    """The pads closed on a fruit.

    Attributes:
        poses: The tool's poses, each centred between its two contacts.
        widths: The gaps (G,) between the pads.
        alignments: The cosine (G,) between the pad's normal and the fruit's at the worse of the
            two contacts, and no less than 0.
    """

    poses: ToolPoses
    widths: Array
    alignments: Array

    def __getitem__(self, selection: Array) -> "PadContacts":
        return PadContacts(
            self.poses[selection], self.widths[selection], self.alignments[selection]
        )


def close_pads(poses: ToolPoses, surface: PointCloud) -> PadContacts:
    """Find where the pads would first touch the fruit's surface, as they close at each pose."""
    points_in_tool = surface.points @ poses.R - poses.positions[:, None] @ poses.R
    x, y, z = points_in_tool.transpose(2, 0, 1)
    between_pads = (np.abs(x) < PAD_HALF_SIZE[0]) & (np.abs(z) < PAD_HALF_SIZE[2])
    right_contacts = np.where(between_pads, y, np.inf).argmin(axis=1)
    left_contacts = np.where(between_pads, y, -np.inf).argmax(axis=1)

    axes = poses.closing_axes
    right_alignments = -np.sum(surface.normals[right_contacts] * axes, axis=1)
    left_alignments = np.sum(surface.normals[left_contacts] * axes, axis=1)

    rows = np.arange(len(poses))
    right_y = y[rows, right_contacts]
    left_y = y[rows, left_contacts]
    midpoints = poses.positions + axes * (right_y + left_y)[:, None] / 2
    return PadContacts(
        poses=ToolPoses(poses.R, midpoints),
        widths=left_y - right_y,
        alignments=np.minimum(right_alignments, left_alignments).clip(min=0),
    )


def subsample_obstacles(
    points: Array, centre: Array, fruit_length: float, rng: np.random.Generator
) -> Array:
    """Some of the points (N, 3): many where the fingers go, and a few as far as the palm goes."""
    offsets = points - centre
    squared_distances = np.einsum("nd,nd->n", offsets, offsets)
    near_radius = fruit_length / 2 + _NEAR_MARGIN
    is_near = squared_distances < near_radius**2
    near = np.flatnonzero(is_near)
    far = np.flatnonzero(~is_near & (squared_distances < _FAR_RADIUS**2))

    kept_near = rng.choice(near, min(len(near), _NEAR_POINTS), replace=False)
    kept_far = rng.choice(far, min(len(far), _FAR_POINTS), replace=False)
    return points[np.concatenate([kept_near, kept_far])]


def obstacle_distances(
    contacts: PadContacts, openings: Array, obstacles: Array, table: Array | None
) -> Array:
    """The open gripper's distance (G,) from the obstacles (N, 3), at the grasp and on its approach.

    A gripper that touches the plane `table` (4,) has a distance of at most 0.
    """
    poses = contacts.poses
    centres, half_sizes = collision_boxes(openings)
    distances = np.full(len(poses), np.inf)
    if table is not None:
        distances[_touches_table(poses, centres, half_sizes, table)] = 0

    origins = (poses.positions[:, None] @ poses.R).transpose(0, 2, 1)
    points_in_tool = poses.R.transpose(0, 2, 1) @ obstacles.T - origins
    # The gripper is symmetric in X and Y, so one finger stands for both.
    x = np.abs(points_in_tool[:, 0])
    y = np.abs(points_in_tool[:, 1])
    z = points_in_tool[:, 2]

    def gaps_to(part: int) -> Array:
        """The points' gaps (G, N) to a part's box, extended inward and back along its path."""
        max_x, max_y, max_z = (centres[:, part] + half_sizes[part]).T[..., None]
        return np.maximum(np.maximum(x - max_x, y - max_y), z - max_z)

    # The fingers sweep inward as they close, so nothing may stand between them and the fruit.
    beside_fruit = y > contacts.widths[:, None] / 2
    finger_gaps = np.where(beside_fruit, gaps_to(LEFT_FINGER), np.inf)
    distances = np.minimum(distances, finger_gaps.min(axis=1, initial=np.inf))
    return np.minimum(distances, gaps_to(PALM).min(axis=1, initial=np.inf))


def _touches_table(poses: ToolPoses, centres: Array, half_sizes: Array, table: Array) -> Array:
    """Whether (G,) any corner of the gripper's boxes comes within the margin of the plane."""
    corners = centres[:, :, None] + half_sizes[:, None] * _BOX_CORNERS
    corners = corners.reshape(-1, len(half_sizes) * len(_BOX_CORNERS), 3)
    up_in_tool = table[:3] @ poses.R
    tool_heights = poses.positions @ table[:3] + table[3]
    corner_heights = corners @ up_in_tool[..., None] + tool_heights[:, None, None]
    return corner_heights.min(axis=(1, 2), initial=np.inf) <= COLLISION_MARGIN
