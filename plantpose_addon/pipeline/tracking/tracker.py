"""From frames to tracks: where to look in each frame, and what the tracks make of it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.estimation.detection import Detection
from ...core.estimation.estimate import Estimate
from ...core.estimation.mask_nms import MaskNms
from ...core.geometry.camera import Camera
from ...core.tracking.panning import Panning
from ...core.tracking.sighting import Moment, Sighting
from ...core.tracking.sliding import slid_to_depth
from ...core.tracking.timeline import Timeline
from ...core.tracking.track import Snapshot, Track
from ...core.tracking.track_set import TrackSet
from ...formats.imaging.cameras import CameraSource, load_lens
from ...formats.imaging.photos import Photo, open_photo, with_depth
from ..estimators.true_size import stated_evidence
from ..given_boxes import Boxes
from ..predictor import PhotoSource, Predictor
from ..world_frame import in_world, photo_pose

DETECT_EVERY = 15
# For so many frames after a new fruit has appeared, the detector runs this often. Among many fruit
# it then runs on each frame, since following them all takes over half as long.
_BUSY_FRAMES = 12
_BUSY_DETECT_EVERY = 5
_MANY_FRUIT = 8
# Once a fruit is unseen for more frames than this, it is left to the detector to find it again.
_MAX_FRAMES_SOUGHT = 3.5
# A fruit is looked for if this share of its box is expected inside the frame.
_MIN_SHARE_IN_FRAME = 0.25
# Detections down to this share of the minimum score continue tracks, and add to their evidence.
_FAINT_SHARE = 0.4
# Where leaves have hidden a fruit, a pose is still fitted to them, with a lower score. So a fruit
# that the detector has missed must be followed with this share of its best score.
_MIN_SHARE_OF_BEST = 0.88


class Tracker:
    """Follows fruit from frame to frame. Make one for each clip, and give it the frames in order.

    Each fruit keeps its `track` through motion and occlusion. Its kind and its stem's end are
    settled by votes, and its shape and size are fused over the frames.

    Args:
        predictor: What finds the fruit in a frame. The default is `Predictor()`.
        camera: The camera that takes the frames, in any form that `Predictor` accepts.
        detect_every: The detector runs at least once in this many frames, and more often while new
            fruit appear. In between, each fruit is looked for where its track expects it. None
            follows only the fruit given to `add`.
        length_mm: The length of every fruit, as for `Predictor`.
        table: The table under the fruit, as for `Predictor`. It suits only a camera that is fixed.
    """

    def __init__(
        self,
        predictor: Predictor | None = None,
        camera: CameraSource | None = None,
        *,
        detect_every: int | None = DETECT_EVERY,
        length_mm: float | None = None,
        table: Sequence[float] | None = None,
    ) -> None:
        if predictor is not None and not isinstance(predictor, Predictor):
            raise PlantPoseError(
                "A tracker takes a `Predictor` first, and then the camera.", parameters=["camera"]
            )
        if detect_every is not None and not detect_every >= 1:
            raise PlantPoseError(
                f"The detector can run once in 1 or more frames, not in {detect_every}.",
                parameters=["detect_every"],
            )
        stated_evidence(length_mm, table)
        self.predictor = predictor or Predictor()
        self._faint_predictor = self.predictor.with_min_score(
            _FAINT_SHARE * self.predictor.min_score
        )
        self._lens = None if camera is None else load_lens(camera)
        self._detect_every = detect_every
        self._length_mm = length_mm
        self._table = table

        self._tracks = TrackSet()
        self._timeline = Timeline()
        self._panning = Panning()
        self._frames_to_detection = 0
        self._busy_until: float = _BUSY_FRAMES
        self._missed: list[Track] = []

    def __repr__(self) -> str:
        return f"<Tracker with {self.count} tracks>"

    @property
    def tracks(self) -> list[Track]:
        """Every fruit so far, by its number, with those that are out of sight."""
        return [track for _, track in sorted(self._tracks.numbered.items())]

    @property
    def count(self) -> int:
        """How many different fruit the frames have shown."""
        return len(self._tracks.numbered)

    def update(
        self,
        rgb: PhotoSource,
        depth: Array | None = None,
        time: float | None = None,
        T_world_camera: ArrayLike | None = None,
        *,
        boxes: Boxes | None = None,
    ) -> list[Estimate]:
        """The fruit that the next frame shows, each with its `track`, the best score first.

        A fruit with a low score is held back until a second or third detection confirms it.

        Args:
            rgb: sRGB bytes (H, W, 3), a Pillow image or a file.
            depth: Z (H, W) in metres, with 0 or NaN for no reading.
            time: When it was taken, in seconds. Without it, the frames are evenly spaced.
            T_world_camera: The camera's pose (4, 4), in metres with OpenCV's axes. With it, a
                fruit that stands still is averaged over all views, and is never forgotten.
            boxes: Rows of (x0, y0, x1, y1) in pixels, in place of detection in this frame.
        """
        photo = self._read(rgb, depth)
        fruit = None if boxes is None else self._predict(photo, boxes, skips_bad_boxes=False)
        return tracked_fruit(self.observe(photo, time, T_world_camera, fruit=fruit))

    def add(
        self,
        fruit: Estimate,
        rgb: PhotoSource | None = None,
        time: float | None = None,
        T_world_camera: ArrayLike | None = None,
    ) -> int:
        """Start a track at a fruit whose kind, shape, size and stem end are true. They are kept.

        Args:
            fruit: The fruit, in the camera's frame.
            rgb: The frame that shows it. It may be left out if that was the last one given.
            time: As for `update`.
            T_world_camera: As for `update`.

        Returns:
            The track's number.
        """
        moment = self._timeline.last
        if rgb is not None:
            moment = self._advance(self._read(rgb, depth=None), time, T_world_camera)
        if moment is None:
            raise PlantPoseError("Give the frame that shows the fruit.", parameters=["rgb"])
        return self._tracks.add_known(Sighting(fruit, moment))

    def observe(
        self,
        photo: Photo,
        time: float | None = None,
        T_world_camera: ArrayLike | None = None,
        *,
        fruit: Sequence[Estimate] | None = None,
    ) -> list[Snapshot]:
        """Do as `update` does, but give what `tracked_fruit` can later read with hindsight.

        `fruit` are the frame's estimates, if they were found elsewhere. Each is certain to be a
        fruit, and one that has a `track` belongs to that.
        """
        moment = self._advance(photo, time, T_world_camera)
        found = self._search(photo, moment) if fruit is None else _detected(fruit, moment)
        estimates = in_world([each.estimate for each in found], photo, T_world_camera)
        sightings = [
            replace(sighting, estimate=estimate)
            for sighting, estimate in zip(found, estimates, strict=True)
        ]
        snapshots = self._tracks.observe(sightings, moment)
        if fruit is not None:
            self.confirm_all()
        elif any(map(_is_first_sure, snapshots)):
            # A new fruit's speed is unknown, so only the detector is sure to find it again.
            self._frames_to_detection = 0
            self._busy_until = moment.clock + _BUSY_FRAMES
        return snapshots

    def confirm_all(self) -> None:
        """Count the fruit that are still held back, as at the end of a clip of very few frames."""
        for track in self._tracks.on_trial:
            if track.sure_count:
                self._tracks.confirm(track)

    def _read(self, rgb: PhotoSource, depth: Array | None) -> Photo:
        photo = rgb if isinstance(rgb, Photo) else open_photo(rgb, self._lens)
        return photo if depth is None else with_depth(photo, np.asarray(depth))

    def _advance(
        self, photo: Photo, time: float | None, T_world_camera: ArrayLike | None
    ) -> Moment:
        """Move on to a frame. Until the camera has a pose, the tracks move with the picture."""
        moment = self._timeline.advance(photo.camera, time, photo_pose(photo, T_world_camera))
        if not moment.has_pose:
            self._tracks.pan(self._panning.shift(photo.image), moment)
        return moment

    def _search(self, photo: Photo, moment: Moment) -> list[Sighting]:
        """The fruit that the detector finds, if it runs, and those found where tracks expect."""
        if self.predictor.method.sees_whole_frames:
            return self._detect(photo, moment)
        sought = self._tracks.in_view(moment)
        if self._detect_every is None:
            return _distinct(self._follow(photo, moment, sought), besides=[])

        sought = [
            track
            for track in sought
            if track.sure_count and track.frames_unseen(moment) < _MAX_FRAMES_SOUGHT
        ]
        self._frames_to_detection -= 1
        if self._frames_to_detection > 0:
            # A track on trial may well be a false one, and is not missed.
            trusted = [track for track in sought if track.number is not None] or sought
            followed = _distinct(self._follow_quickly(photo, moment, trusted), besides=[])
            # If most are gone, the view has jumped or the fruit have left.
            if 2 * len(followed) > len(trusted):
                on_trial = [track for track in sought if track not in trusted]
                return followed + _distinct(self._follow(photo, moment, on_trial), besides=followed)

        self._frames_to_detection = self._detect_every
        if moment.clock < self._busy_until:
            interval = _BUSY_DETECT_EVERY if len(sought) < _MANY_FRUIT else 1
            self._frames_to_detection = min(self._detect_every, interval)
        detected = self._detect(photo, moment)
        self._missed = self._tracks.without_match(sought, detected, moment)
        return detected + _distinct(self._follow(photo, moment, self._missed), besides=detected)

    def _detect(self, photo: Photo, moment: Moment) -> list[Sighting]:
        return [
            Sighting(fruit, moment, is_faint=fruit.score < self.predictor.min_score)
            for fruit in self._predict(photo, boxes=None)
        ]

    def _follow_quickly(self, photo: Photo, moment: Moment, tracks: list[Track]) -> list[Sighting]:
        """Do as `_follow` does, without fitting to the depth where it would add only a distance."""
        settled = [track for track in tracks if track.needs_only_distance]
        if not settled or photo.depth is None or self.predictor.method.needs_depth:
            return self._follow(photo, moment, tracks)
        radii = [track.place.radius for track in settled]
        in_colour = self._follow(replace(photo, depth=None), moment, settled)
        slid = [slid_to_depth(sighting, photo.depth, radii) for sighting in in_colour]
        return slid + self._follow(photo, moment, [each for each in tracks if each not in settled])

    def _follow(self, photo: Photo, moment: Moment, tracks: list[Track]) -> list[Sighting]:
        """The fruit where these tracks expect them."""
        boxes = []
        scores_needed: dict[int | str | None, float] = {}
        for index, track in enumerate(tracks):
            if detection := _detection_of(track.expected(moment), photo.camera):
                boxes.append(replace(detection, id=index))
                scores_needed[index] = self._score_to_follow(track)
        found = self._predict(photo, boxes) if boxes else []
        return [
            Sighting(replace(fruit, given_id=None), moment, is_detected=False)
            for fruit in found
            if fruit.score >= scores_needed[fruit.given_id]
        ]

    def _score_to_follow(self, track: Track) -> float:
        if track not in self._missed:
            return self.predictor.min_score
        return max(self.predictor.min_score, _MIN_SHARE_OF_BEST * track.best_followed_score)

    def _predict(
        self, photo: Photo, boxes: Boxes | None, *, skips_bad_boxes: bool = True
    ) -> list[Estimate]:
        skipped: list[PlantPoseError] = []
        return self._faint_predictor(
            photo,
            boxes=boxes,
            length_mm=self._length_mm,
            table=self._table,
            on_skipped_box=skipped.append if skips_bad_boxes else None,
        )


def _detected(fruit: Sequence[Estimate], moment: Moment) -> list[Sighting]:
    return [Sighting(estimate, moment) for estimate in fruit]


def _is_first_sure(snapshot: Snapshot) -> bool:
    sighting = snapshot.sighting
    return sighting.is_detected and not sighting.is_faint and snapshot.track.sure_count == 1


def _distinct(followed: list[Sighting], *, besides: list[Sighting]) -> list[Sighting]:
    """The followed fruit, each once, without those that were detected `besides`."""
    if not followed or len(followed) + len(besides) == 1:
        return followed
    # A hidden fruit's box leads to the fruit before it, whose detection must win.
    rivals = [replace(each.estimate, score=np.inf) for each in besides]
    estimates = rivals + [each.estimate for each in followed]
    distinct = MaskNms(followed[0].moment.camera, estimates).distinct()
    return [each for each in followed if each.estimate in distinct]


def _detection_of(expected: Estimate, camera: Camera) -> Detection | None:
    """Where to look for a fruit, or None if too little of it is expected in the frame."""
    vertices = expected.mesh().vertices
    if not vertices[:, 2].min() > 0:
        return None
    box = camera.box(vertices)
    inside = box.clip(0, np.tile(camera.size, 2))
    if np.prod(inside[2:] - inside[:2]) < _MIN_SHARE_IN_FRAME * np.prod(box[2:] - box[:2]):
        return None
    return Detection(box, category=expected.category.name, is_given=True, start=expected)


def tracked_fruit(snapshots: Iterable[Snapshot]) -> list[Estimate]:
    """One frame's confirmed fruit, the best score first, with all that their tracks know by now."""
    fruit = [each.track.estimate_at(each) for each in snapshots if each.track.number is not None]
    return sorted(fruit, key=lambda estimate: -estimate.score)


def follow(
    predictor: Predictor,
    start: Estimate,
    photos: Iterable[Photo],
    poses: Iterable[ArrayLike | None] | None = None,
) -> Iterator[Estimate | None]:
    """A known fruit in each further frame, or None where it is not seen. Its shape is kept.

    Args:
        predictor: One that knows the fruit's kind.
        start: The fruit in the first of the photos.
        photos: The keyframe, and then the frames after it or, in reverse, those before it.
        poses: Each photo's `T_world_camera`.
    """
    tracker = Tracker(predictor, detect_every=None)
    frames = zip(photos, repeat(None) if poses is None else poses, strict=False)
    for photo, pose in frames:
        if tracker.count:
            yield next(iter(tracker.update(photo, T_world_camera=pose)), None)
        else:
            tracker.add(start, photo, T_world_camera=pose)
