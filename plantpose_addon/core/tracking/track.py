"""One fruit through many frames."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array
from ..estimation.estimate import Estimate, SizeSource
from ..estimation.size_range import SizeRange
from ..geometry.transforms import from_Rt, invert
from .outlines import Outlines
from .place import Place, SightLine
from .reading import Reading
from .sighting import Moment, Sighting, base_radius, turned_covariance

# A rotation within this angle of a reading's belongs to it.
_SAME_READING_ANGLE = np.radians(40)
# A fruit that the user gave has only one reading, which therefore reaches further.
_KNOWN_READING_ANGLE = np.radians(80)
_MAX_READINGS = 6
# The share of its support that a reading keeps at each sighting. One that may have turned keeps
# less when the sighting fits it neither way round.
_KEPT_SUPPORT = 0.97
_KEPT_SUPPORT_WHEN_LEFT = 0.95
# A rival needs this many times the votes of the leading kind or reading to take its place. A stem
# can be misread for as long as one side of a turning fruit shows, so a reading needs more.
_KIND_MARGIN = 1.3
_READING_MARGIN = 1.75

# Views have settled the size once its sigma is under this share of it.
_SETTLED_SIZE_SIGMA = 0.05
# However many views there are, the outlines leave this share of the size open.
_VIEWS_SIZE_SIGMA = 0.04
# How the length, the diameter and the volume grow with the size.
_SIZE_POWERS = np.array([1, 1, 3])
# A frame's failed evidence stays marked if evidence fails this many times as often as it serves.
_MAX_FAILURE_RATIO = 3
# Successive frames err alike, so this share of one frame's covariance never averages out.
_LASTING_VARIANCE = 0.25
# So many fits to depth settle a shape well enough for only some frames to add to it.
_SETTLING_DEPTHS = 10
# A score counts as at most this, so that one detection's evidence is finite.
_MAX_SCORE = 0.99
# A cut-off fruit's place is unsure, so its track may be a second one of the same fruit.
_CUT_OFF_EVIDENCE = 0.6
# Finding it where it was expected says only a little more, however often that succeeds.
_FOLLOWED_EVIDENCE = 0.15
_MAX_FOLLOWED_EVIDENCE = 0.6


@dataclass(frozen=True, eq=False)
class Snapshot:
    """What a track believed just after a sighting. `Track.estimate_at` adds what it learns later.

    `measured_radius` is None while the size was only assumed. `rotations` has each reading's
    `R_world_fruit`.
    """

    track: "Track"
    sighting: Sighting
    sight_line: SightLine
    measured_radius: float | None
    rotations: dict[Reading, Array]


class Track:
    """One fruit through many frames.

    Attributes:
        number: What the `track` of its estimates is, counted from 1.
        frame_count: The number of frames that showed it.
    """

    def __init__(self, first: Sighting, *, is_known: bool = False) -> None:
        """`is_known` takes the first sighting's kind, shape, size and stem end for true."""
        self.number: int | None = None
        self.frame_count = 0
        self.place = Place(first, has_known_size=is_known)
        self.detected_at = first.moment.clock
        self.sure_count = 0
        self.best_followed_score = 0.0

        self._is_known = is_known
        self._reading = Reading(first)
        self._readings = [self._reading]
        self._kind_votes: dict[str, float] = defaultdict(float)
        self._size_from: SizeSource = first.estimate.size_from
        self._failed_count = 0
        self._followed_count = 0
        self._detected_evidence = 0.0
        self._best_size_sigmas: Array | None = None
        self._outlines = Outlines(since=first.moment.clock)
        self.last = self.observe(first)

    def __repr__(self) -> str:
        return f"<Track {self.number} of {self.kind} in {self.frame_count} frames>"

    @property
    def kind(self) -> str:
        """The name of the category that most frames vote for."""
        return self._reading.category.name

    @property
    def estimate(self) -> Estimate:
        """The fruit in the camera's frame of the last frame that showed it."""
        return self.estimate_at(self.last)

    @property
    def T_world_fruit(self) -> Array | None:
        """Its last pose (4, 4) in the world, if the camera's pose was given."""
        return self.estimate.T_world_fruit

    @property
    def evidence(self) -> float:
        """How surely it is a fruit: about minus the logarithm of the doubt."""
        followed = min(_FOLLOWED_EVIDENCE * self._followed_count, _MAX_FOLLOWED_EVIDENCE)
        return self._detected_evidence + followed

    @property
    def needs_only_distance(self) -> bool:
        """Whether depth has little else to add: it is round, and its shape has been measured."""
        return self._reading.category.is_axial and self._reading.depth_count >= _SETTLING_DEPTHS

    def frames_unseen(self, moment: Moment) -> float:
        return moment.clock - self.last.sighting.moment.clock

    def observe(self, sighting: Sighting) -> Snapshot:
        """Take in a sighting of this fruit."""
        estimate = sighting.estimate
        self.frame_count += 1
        self._failed_count += estimate.evidence_failed
        if not estimate.size_is_assumed:
            self._size_from = estimate.size_from
            known = [
                each for each in (self._best_size_sigmas, estimate.size_sigmas) if each is not None
            ]
            self._best_size_sigmas = np.min(known, axis=0) if known else None
        if sighting.is_detected:
            self.detected_at = sighting.moment.clock
            self.sure_count += not sighting.is_faint
            weight = _CUT_OFF_EVIDENCE if estimate.is_cut_off else 1.0
            self._detected_evidence -= weight * math.log1p(-min(estimate.score, _MAX_SCORE))
        else:
            self._followed_count += 1
            self.best_followed_score = max(self.best_followed_score, estimate.score)

        self.place.observe(sighting)
        if self.place.motion.has_moved:
            for reading in self._readings:
                reading.motion.unsettle(sighting.moment.clock)
        if self._is_known:
            self._follow_known_reading(sighting)
        else:
            leader = self._reading
            self._vote(sighting)
            self._fit_outlines(sighting, has_new_leader=self._reading is not leader)
        radius, source = self._size()
        self.last = Snapshot(
            track=self,
            sighting=sighting,
            sight_line=self.place.seen_from(sighting.moment),
            measured_radius=None if source == "category" else radius,
            rotations={reading: reading.rotation for reading in self._readings},
        )
        return self.last

    def expected(self, moment: Moment) -> Estimate:
        """The fruit as a later frame should show it."""
        radius, source = self._size()
        position = moment.eye + radius * self.place.expected(moment).vector
        T_world_fruit = from_Rt(self._reading.expected_rotation(moment.clock), position)
        return Estimate(
            category=self._reading.category,
            T_camera_fruit=invert(moment.T_world_camera) @ T_world_fruit,
            offsets=self._reading.offsets,
            scale=self._scale(radius),
            size_from=source,
        )

    def estimate_at(self, snapshot: Snapshot) -> Estimate:
        """The fruit in one of its frames, with all that the track knows by now."""
        seen = snapshot.sighting.estimate
        moment = snapshot.sighting.moment
        reading = self._reading
        radius, source = self._size()

        line = snapshot.sight_line
        line_unit = snapshot.measured_radius or radius
        if self.place.motion.was_still_at(moment.clock):
            line = self.place.seen_from(moment)
            line_unit = radius
        rotation = snapshot.rotations.get(reading, reading.first_rotation)
        if reading.motion.was_still_at(moment.clock):
            rotation = reading.rotation
        R_camera_world = moment.R_world_camera.T
        T_camera_fruit = from_Rt(
            R_camera_world @ rotation, R_camera_world @ line.vector * line_unit
        )

        mostly_failed = self._failed_count > _MAX_FAILURE_RATIO * self.place.measured_count
        averaged = replace(
            seen,
            category=reading.category,
            T_camera_fruit=T_camera_fruit,
            offsets=reading.offsets,
            scale=self._scale(radius),
            confidence=None if seen.confidence is None else self._confidence(),
            covariance=self._covariance(snapshot, line, radius),
            T_camera_flipped=None,
            size_from=source,
            note=seen.note if mostly_failed else "",
            size_sigmas=self._size_sigmas(source, seen),
            unrefined=None,
            track=self.number,
        )
        fitted = self._outlines.fitted
        is_still = self.place.motion.is_still and moment.clock >= self._outlines.since
        if fitted is None or source != "views" or not is_still:
            return averaged
        return replace(
            averaged,
            T_camera_fruit=invert(moment.T_world_camera) @ fitted.T_camera_fruit,
            offsets=fitted.offsets,
            scale=fitted.scale,
            size_sigmas=fitted.size_sigmas,
        )

    def _size(self) -> tuple[float, SizeSource]:
        """The radius in metres, and what it rests on."""
        place = self.place
        if self._is_known or place.measured_count:
            return place.radius, self._size_from
        usual = self._reading.assumed_radius
        is_settled = place.motion.is_still and place.size_sigma < _SETTLED_SIZE_SIGMA
        if is_settled and SizeRange.of(self._reading.category).holds(place.radius / usual):
            return place.radius, "views"
        return usual, "category"

    def _size_sigmas(self, source: SizeSource, seen: Estimate) -> Array | None:
        """Those of the best frame, since the frames' errors in size are mostly the same one."""
        if self.place.measured_count:
            return self._best_size_sigmas
        if source == "views":
            return np.hypot(self.place.size_sigma, _VIEWS_SIZE_SIGMA) * _SIZE_POWERS
        return seen.size_sigmas

    def _scale(self, radius: float) -> Array:
        return self._reading.proportions * radius / base_radius(self._reading.category)

    def _confidence(self) -> float:
        """The leading reading's share of its kind's votes, but no more than any frame claimed."""
        total = sum(each.support for each in self._readings if each.category.name == self.kind)
        return float(min(self._reading.support / total, self._reading.confidence))

    def _covariance(self, snapshot: Snapshot, line: SightLine, radius: float) -> Array | None:
        sighting = snapshot.sighting
        if sighting.estimate.covariance is None:
            return None
        lasting = 1.0 if self._size()[1] == "category" else _LASTING_VARIANCE
        covariance = sighting.covariance * _LASTING_VARIANCE
        covariance[3:, 3:] = sighting.covariance[3:, 3:] * lasting
        covariance[:3, :3] += self._reading.motion.belief.covariance[:3, :3]
        # The sight line's variance along itself is mostly the size's, which leaves the position be.
        ray = line.vector / np.linalg.norm(line.vector)
        across = np.eye(3) - np.outer(ray, ray)
        covariance[3:, 3:] += radius**2 * across @ line.covariance @ across
        return turned_covariance(covariance, sighting.moment.R_world_camera.T)

    def _fit_outlines(self, sighting: Sighting, *, has_new_leader: bool) -> None:
        """Without depth, fit a still fruit to its outlines. A round one's would tell little."""
        reading = self._reading
        moment = sighting.moment
        if not moment.has_pose or reading.category.is_axial or self.place.measured_count:
            return
        if has_new_leader:
            self._outlines.fitted = None
        if reading.motion.has_moved or self.place.motion.has_moved:
            self._outlines = Outlines(since=moment.clock)
        elif self._outlines.add(sighting) and self._size()[1] == "views":
            radius = self.place.radius
            position = moment.eye + radius * self.place.seen_from(moment).vector
            T_world_fruit = from_Rt(reading.rotation, position)
            self._outlines.fit(
                Estimate(
                    reading.category, T_world_fruit, reading.offsets, scale=self._scale(radius)
                )
            )

    def _follow_known_reading(self, sighting: Sighting) -> None:
        reading = self._reading
        if sighting.estimate.category.name != self.kind:
            return
        if reading.angle_to(sighting, sighting.estimate.T_camera_fruit) < _KNOWN_READING_ANGLE:
            reading.observe(sighting, keeps_shape=True)
        else:
            _follow_flipped(reading, sighting, max_angle=_KNOWN_READING_ANGLE)

    def _vote(self, sighting: Sighting) -> None:
        """Give a sighting to the reading that it agrees with or a new one, and pick the leader."""
        estimate = sighting.estimate
        kind = estimate.category.name
        # A fruit that was looked for as this kind says nothing about its kind.
        if sighting.is_detected:
            self._kind_votes[kind] += estimate.score * sighting.quality

        rivals = [reading for reading in self._readings if reading.category.name == kind]
        agreeing = [
            reading
            for reading in rivals
            if reading.angle_to(sighting, estimate.T_camera_fruit) < _SAME_READING_ANGLE
        ]
        chosen = max(agreeing, key=lambda reading: reading.support, default=None)
        for reading in rivals:
            follows = reading is chosen or _follow_flipped(reading, sighting, _SAME_READING_ANGLE)
            is_left = not follows and not reading.motion.is_still
            reading.support *= _KEPT_SUPPORT_WHEN_LEFT if is_left else _KEPT_SUPPORT
        if chosen is None:
            chosen = Reading(sighting)
            self._readings.append(chosen)
        chosen.observe(sighting)

        self._reading = self._leader()
        others = [each for each in self._readings if each not in (self._reading, chosen)]
        if len(self._readings) > _MAX_READINGS:
            self._readings.remove(min(others, key=lambda reading: reading.support))

    def _leader(self) -> Reading:
        def kind_votes(reading: Reading) -> float:
            votes = self._kind_votes[reading.category.name]
            return votes * (_KIND_MARGIN if reading.category.name == self.kind else 1)

        def support(reading: Reading) -> float:
            return reading.support * (_READING_MARGIN if reading is self._reading else 1)

        return max(self._readings, key=lambda reading: (kind_votes(reading), support(reading)))


def _follow_flipped(reading: Reading, sighting: Sighting, max_angle: float) -> bool:
    """Let a reading follow a sighting with its ends swapped, and say whether that fits it."""
    T_camera_flipped = sighting.estimate.T_camera_flipped
    if T_camera_flipped is None or reading.angle_to(sighting, T_camera_flipped) >= max_angle:
        return False
    reading.observe_flipped(sighting, T_camera_flipped)
    return True
