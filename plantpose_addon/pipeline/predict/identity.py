"""Which of a folder's earlier records belongs to a photo, wherever the photo lies now."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.arrays import Array
from ...formats.imaging import images
from ...formats.imaging.frame_files import bop_ids
from ...formats.results.predictions import ImageRecord, source_file

# The stored copy of a photo differs from it by less than this many levels, on average.
_JPEG_ERROR = 3.0


@dataclass(frozen=True)
class ImageKey:
    """One photo or video frame of this run, with all that decides its result.

    Attributes:
        path: Its file's absolute path.
        frame: Its number, if that file is a video.
        sha256: The SHA-256 of that file.
        settings_sha256: A digest of its camera, depth, boxes, models and options.
    """

    path: Path
    frame: int | None
    sha256: str
    settings_sha256: str


def real_place(path: Path) -> Path:
    """One spelling for a file's path. A link to a file is a name of its own, and is kept."""
    return path.parent.resolve() / path.name


class EarlierRecords:
    """The records that a folder held before this run. Each is handed to one photo at most."""

    def __init__(self, folder: Path, records: list[ImageRecord], inputs: Iterable[Path]) -> None:
        self._folder = folder
        self._input_places = {real_place(path) for path in inputs}
        self._input_names = {place.name for place in self._input_places}
        self._sources: dict[str, Path] = {}
        self._taken: set[str] = set()
        self._by_place: dict[Path, dict[int | None, ImageRecord]] = defaultdict(dict)
        # Those of files that are not among this run's inputs, and so may have moved.
        self._by_content: dict[tuple[str, int | None], list[ImageRecord]] = defaultdict(list)
        self._without_digest: dict[tuple[str, int | None], list[ImageRecord]] = defaultdict(list)

        # All frames of a video have one source, which is looked for once.
        found: dict[tuple[str, str | None], Path] = {}
        for record in records:
            stored = (record.source, record.source_folder)
            if stored not in found:
                found[stored] = source_file(record, folder)
            self._index(record, found[stored])

    def take(self, key: ImageKey) -> ImageRecord | None:
        """The record of the file at this place, or else that of the same file before it moved."""
        record = self._by_place[real_place(key.path)].get(key.frame)
        if record is None:
            record = self._moved(key)
        if record is not None:
            self._taken.add(record.name)
        return record

    def take_by_pixels(self, key: ImageKey, pixels: Array) -> ImageRecord | None:
        """A moved photo's record from 0.3.0, which has no digest but has a copy of the photo."""
        for record in self._without_digest[key.path.name, key.frame]:
            if record.name in self._taken or self._sources[record.name].exists():
                continue
            copy = self._folder / record.photo
            if copy.is_file() and _look_alike(images.read_photo(copy), pixels):
                self._taken.add(record.name)
                return record
        return None

    def left_over(self, path: Path) -> list[ImageRecord]:
        """The records of the file at this place that no frame has taken."""
        records = self._by_place[real_place(path)].values()
        return [record for record in records if record.name not in self._taken]

    def _index(self, record: ImageRecord, source: Path) -> None:
        self._sources[record.name] = source
        place = real_place(source)
        if place in self._input_places:
            self._by_place[place][record.frame] = record
        elif record.sha256 is None:
            self._without_digest[source.name, record.frame].append(record)
        else:
            self._by_content[record.sha256, record.frame].append(record)

    def _moved(self, key: ImageKey) -> ImageRecord | None:
        candidates = [
            record
            for record in self._by_content[key.sha256, key.frame]
            if record.name not in self._taken and self._is_same_photo(record, key)
        ]
        return max(
            candidates,
            key=lambda record: _shared_ending(self._sources[record.name], key.path),
            default=None,
        )

    def _is_same_photo(self, record: ImageRecord, key: ImageKey) -> bool:
        """Whether a record with the same content is this photo's, and not a second copy's."""
        source = self._sources[record.name]
        if source.name != key.path.name:
            return source.name not in self._input_names and not source.exists()
        has_same_result = record.settings_sha256 == key.settings_sha256
        return (has_same_result and bop_ids(source) == bop_ids(key.path)) or not source.exists()


def _shared_ending(first: Path, second: Path) -> int:
    """How many names two paths have in common at their ends."""
    count = 0
    for first_name, second_name in zip(first.parts[::-1], second.parts[::-1], strict=False):
        if first_name != second_name:
            break
        count += 1
    return count


def _look_alike(copy: Array, pixels: Array) -> bool:
    if copy.shape != pixels.shape:
        return False
    return bool(np.abs(copy.astype(np.int16) - pixels).mean() < _JPEG_ERROR)
