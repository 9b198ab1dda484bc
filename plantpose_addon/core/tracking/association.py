"""Deciding which sighting is which track's fruit."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..arrays import Array
from ..estimation.detection import box_iou
from ..geometry.transforms import unit
from .sighting import Moment, Sighting
from .track import Track

# In radii across the view: the least sigma of a track's place, and the most for a lone fruit.
_MIN_ACROSS_SIGMA = 0.25
_MAX_ACROSS_SIGMA = 2.0
# However unsure a track is, its sigma stays under this share of the way to its nearest neighbour.
_NEIGHBOUR_SHARE = 0.2
# A partly hidden fruit's centre is less sure, by up to this many radii.
_HIDDEN_SIGMA = 0.25
# The sigma of the logarithm of the apparent size. A poor fit can get that far wrong, so it only
# adds so much to the cost, unless a well seen fruit is off by the factor.
_SIZE_SIGMA = 0.12
_MAX_SIZE_COST = 6.0
_MAX_SIZE_FACTOR = 2.0
_WELL_SEEN_QUALITY = 0.5
_OTHER_KIND_COST = 3.0
_MAX_COST = 16.0
# A track that is not confirmed yet may be a second one of the same fruit, and gives way.
_UNCONFIRMED_COST = 3.0
_NO_MATCH = 1e6
# A track is in a crowd if another is within this many radii.
_CROWD_GAP = 5.0
# Under this quality, a fruit is partly hidden. For a few frames, about the same part of it shows.
_PART_QUALITY = 0.7
_SAME_PART_FRAMES = 4.5
_SAME_PART_IOU = 0.2
_SAME_PART_RADII = 1.3


def associate(
    tracks: Sequence[Track], sightings: Sequence[Sighting], moment: Moment
) -> dict[Sighting, Track]:
    """The track of each sighting that has one, by the least total cost."""
    if not tracks or not sightings:
        return {}
    expected = [track.place.expected(moment) for track in tracks]
    lines = np.array([line.vector for line in expected])
    seen = np.array([sighting.sight_line for sighting in sightings])
    qualities = np.array([sighting.quality for sighting in sightings])

    gaps = _gaps_to_nearest(lines)
    sigmas = _across_sigmas(lines, np.array([line.covariance for line in expected]), gaps)
    variances = sigmas[:, None] ** 2 + _HIDDEN_SIGMA**2 * (1 - qualities)
    log_sizes = np.log(np.linalg.norm(lines, axis=1)[:, None] / np.linalg.norm(seen, axis=1))
    kinds = np.array([sighting.estimate.category.name for sighting in sightings])
    is_other_kind = np.array([track.kind for track in tracks])[:, None] != kinds

    distances = _radii_apart(lines, seen)
    costs = distances**2 / variances
    costs += np.minimum(qualities * (log_sizes / _SIZE_SIGMA) ** 2, _MAX_SIZE_COST)
    costs += _OTHER_KIND_COST * is_other_kind
    is_other_size = (np.abs(log_sizes) > np.log(_MAX_SIZE_FACTOR)) & (
        qualities > _WELL_SEEN_QUALITY
    )
    was_well_seen = np.array([track.last.sighting.quality > _WELL_SEEN_QUALITY for track in tracks])
    is_possible = (costs < _MAX_COST) & ~(is_other_size & was_well_seen[:, None])
    # In a crowd, a partly hidden fruit's centre is too unsure to tell it from its neighbours.
    for row, track in enumerate(tracks):
        if gaps[row] < _CROWD_GAP and _was_just_partly_seen(track, moment):
            overlaps = _part_overlaps(track, lines[row], sightings, moment)
            is_same_part = (overlaps >= _SAME_PART_IOU) & (distances[row] < _SAME_PART_RADII)
            is_possible[row] &= is_same_part | (qualities >= _PART_QUALITY)

    # By likelihood, a sure track goes before an unsure one at the same number of sigmas.
    costs += 2 * np.log(variances / _MIN_ACROSS_SIGMA**2)
    costs += _UNCONFIRMED_COST * np.array([track.number is None for track in tracks])[:, None]
    # Leaving a sighting alone has a price, so that no chain of poor pairs beats a few good ones.
    alone = np.full((len(sightings), len(sightings)), 2 * _MAX_COST)
    rows, columns = linear_sum_assignment(
        np.vstack([np.where(is_possible, costs, _NO_MATCH), alone])
    )
    return {
        sightings[column]: tracks[row]
        for row, column in zip(rows, columns, strict=True)
        if row < len(tracks)
    }


def _was_just_partly_seen(track: Track, moment: Moment) -> bool:
    is_part = track.last.sighting.quality < _PART_QUALITY
    return is_part and track.frames_unseen(moment) < _SAME_PART_FRAMES


def _part_overlaps(
    track: Track, line: Array, sightings: Sequence[Sighting], moment: Moment
) -> Array:
    """The IoU (S,) of each visible box with the track's last, moved to its sight line (3,)."""
    last = track.last.sighting
    shift = moment.pixel_of(line) - last.moment.pixel_of(track.last.sight_line.vector)
    expected_box = last.visible_box + np.tile(shift, 2)
    return box_iou(expected_box[None], np.array([each.visible_box for each in sightings]))[0]


def _gaps_to_nearest(lines: Array) -> Array:
    """How far (T,) each sight line (T, 3) is from its nearest neighbour, in radii."""
    gaps = _radii_apart(lines, lines)
    np.fill_diagonal(gaps, np.inf)
    return gaps.min(axis=1)


def _across_sigmas(lines: Array, covariances: Array, gaps: Array) -> Array:
    """How far (T,) from its sight line (T, 3) each track may be found, in radii."""
    rays = unit(lines)
    along = np.einsum("ti,tij,tj->t", rays, covariances, rays)
    across = (np.einsum("tii->t", covariances) - along) / 2
    limits = (_NEIGHBOUR_SHARE * gaps).clip(_MIN_ACROSS_SIGMA, _MAX_ACROSS_SIGMA)
    return np.minimum(np.sqrt(across + _MIN_ACROSS_SIGMA**2), limits)


def _radii_apart(lines: Array, others: Array) -> Array:
    """How far (N, M) other sight lines (M, 3) pass from the ends of these (N, 3)."""
    chords = np.linalg.norm(unit(lines)[:, None] - unit(others), axis=2)
    return chords * np.linalg.norm(lines, axis=1, keepdims=True)
