"""All the tracks of one clip: how they begin, get their numbers, and end."""

from collections.abc import Sequence

from ..arrays import Array
from .association import associate
from .sighting import Moment, Sighting
from .track import Snapshot, Track

# This is reached by one detection with a score of 0.87, two of 0.64 or three of 0.5.
_CONFIRMING_EVIDENCE = 2.0
# A track that is not confirmed ends after this many frames without a detection.
_TRIAL_FRAMES = 15
# A confirmed one ends after this many frames unseen, unless it stands still in a known world.
_MAX_FRAMES_UNSEEN = 60
# A track is looked for up to this share of the frame's size beyond its edges.
_VIEW_MARGIN = 0.25


class TrackSet:
    """The tracks of one clip. `numbered` has the confirmed ones, with those that have ended."""

    def __init__(self) -> None:
        self.numbered: dict[int, Track] = {}
        self._open: list[Track] = []
        self._last_number = 0

    @property
    def on_trial(self) -> list[Track]:
        """The tracks that are not confirmed yet."""
        return [track for track in self._open if track.number is None]

    def in_view(self, moment: Moment) -> list[Track]:
        """The tracks that a frame may show."""
        return [track for track in self._open if _is_in_view(track, moment)]

    def pan(self, shift: Array, moment: Moment) -> None:
        """Move all tracks with the picture, by a shift (2,) in pixels."""
        for track in self._open:
            track.place.pan(shift, moment)

    def without_match(
        self, tracks: list[Track], sightings: Sequence[Sighting], moment: Moment
    ) -> list[Track]:
        """Those of some tracks whose fruit is not among a frame's sightings."""
        matched = set(_matches(self.in_view(moment), sightings, moment).values())
        return [track for track in tracks if track not in matched]

    def add_known(self, sighting: Sighting) -> int:
        """Start a track at a fruit whose kind, shape and size are true, and return its number."""
        track = Track(sighting, is_known=True)
        self._open.append(track)
        return self.confirm(track)

    def confirm(self, track: Track, number: int | None = None) -> int:
        """Give a track this number, or else the next."""
        track.number = self._last_number + 1 if number is None else number
        self._last_number = max(self._last_number, track.number)
        self.numbered[track.number] = track
        return track.number

    def observe(self, sightings: Sequence[Sighting], moment: Moment) -> list[Snapshot]:
        """Take in one frame. Only a detection starts a track, and other strays are dropped.

        A sighting whose estimate has a `track` belongs to the track of that number.
        """
        snapshots = [self._observe_numbered(each) for each in sightings if each.estimate.track]
        taken = {snapshot.track for snapshot in snapshots}
        free = [sighting for sighting in sightings if not sighting.estimate.track]
        candidates = [track for track in self.in_view(moment) if track not in taken]
        matches = _matches(candidates, free, moment)
        for sighting in free:
            if sighting in matches:
                snapshots.append(matches[sighting].observe(sighting))
            elif sighting.is_detected:
                self._open.append(Track(sighting))
                snapshots.append(self._open[-1].last)

        for track in self.on_trial:
            if track.sure_count and track.evidence >= _CONFIRMING_EVIDENCE:
                self.confirm(track)
        self._open = [track for track in self._open if not _has_ended(track, moment)]
        return snapshots

    def _observe_numbered(self, sighting: Sighting) -> Snapshot:
        number = sighting.estimate.track
        if number in self.numbered:
            track = self.numbered[number]
            track.observe(sighting)
        else:
            track = Track(sighting)
            self.confirm(track, number)
        if track not in self._open:
            self._open.append(track)
        return track.last


def _matches(
    tracks: list[Track], sightings: Sequence[Sighting], moment: Moment
) -> dict[Sighting, Track]:
    """The track of each sighting that has one. Faint ones get only those that are left."""
    matches = associate(tracks, [each for each in sightings if not each.is_faint], moment)
    left = [track for track in tracks if track not in matches.values()]
    return matches | associate(left, [each for each in sightings if each.is_faint], moment)


def _is_in_view(track: Track, moment: Moment) -> bool:
    line = track.place.expected(moment).vector @ moment.R_world_camera
    if line[2] <= 0:
        return False
    shares = moment.camera.project(line) / moment.camera.size
    return bool(((shares > -_VIEW_MARGIN) & (shares < 1 + _VIEW_MARGIN)).all())


def _has_ended(track: Track, moment: Moment) -> bool:
    if track.number is None:
        return moment.clock - track.detected_at > _TRIAL_FRAMES
    return not track.place.motion.is_still and track.frames_unseen(moment) > _MAX_FRAMES_UNSEEN
