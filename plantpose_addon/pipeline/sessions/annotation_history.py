"""The annotations that are open in Blender, and their earlier states, which undo goes back to.

Blender's undo restores a scene, and knows nothing of files. So each state of the annotations has
a revision, and a scene holds the one that it shows.
"""

import itertools
import uuid
from functools import cached_property
from pathlib import Path

from ...core.labelling.doubts import Stretch, doubtful_stretches
from ...formats.ground_truth.annotations import MARKER, Annotations, Snapshot
from ...formats.moved_files import is_there

# A few revisions for each of the 256 undo steps that Blender can keep.
_MAX_REVISIONS = 1024
_MAX_OPEN_FOLDERS = 8

# Revisions sort by their age, and those in a saved file are unknown to a later Blender.
_RUN = uuid.uuid4().hex
_counter = itertools.count()


class Overview:
    """What the panel and the timeline show of all frames, worked out once for each revision."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._frames = snapshot.frames

    @cached_property
    def done_count(self) -> int:
        return sum(frame.done for frame in self._frames)

    @cached_property
    def stretches(self) -> list[Stretch]:
        """The doubtful ones, worst first."""
        return doubtful_stretches({} if each.done else each.pose_labels() for each in self._frames)

    @cached_property
    def keyframes(self) -> list[int]:
        """The frames in which a person has placed a fruit, or has asked the model to."""
        return [
            index
            for index, frame in enumerate(self._frames)
            if any(
                entry.provenance == "placed" or entry.is_requested
                for entry in frame.labels.values()
            )
        ]


class History:
    """A folder's `annotations`, their present `revision`, and its `overview`."""

    def __init__(self, folder: Path) -> None:
        self._stamp = _stamp_of(folder)
        self.annotations = Annotations(folder)
        self._snapshots: dict[str, Snapshot] = {}
        self._add_revision()
        self.annotations.on_saved = self._after_saving

    @property
    def is_current(self) -> bool:
        """Whether the file is as this left it, and no other program has written it since."""
        return self._stamp == _stamp_of(self.annotations.folder)

    def knows(self, revision: str) -> bool:
        return revision in self._snapshots

    def go_to(self, revision: str) -> None:
        """Put the annotations, and their file, into an earlier or a later state."""
        self.annotations.revert(self._snapshots[revision])
        self.revision = revision

    def _after_saving(self) -> None:
        self._stamp = _stamp_of(self.annotations.folder)
        self._add_revision()

    def _add_revision(self) -> None:
        self.revision = f"{_RUN}-{next(_counter):012d}"
        self._snapshots[self.revision] = self.annotations.snapshot()
        self.overview = Overview(self._snapshots[self.revision])
        if len(self._snapshots) > _MAX_REVISIONS:
            del self._snapshots[next(iter(self._snapshots))]


_open: dict[Path, History] = {}


def history_of(folder: Path) -> History:
    """A folder's history. It begins anew if another program has written, so undo spares that."""
    key = folder.resolve()
    history = _open.pop(key, None)
    if history is None or not history.is_current:
        history = History(folder)
    _open[key] = history
    if len(_open) > _MAX_OPEN_FOLDERS:
        del _open[next(iter(_open))]
    return history


def forget_histories() -> None:
    """Drop them all, as Blender drops its undo steps when it opens a file."""
    _open.clear()


def _stamp_of(folder: Path) -> tuple[int, int, int] | None:
    if not is_there(folder / MARKER):
        return None
    status = (folder / MARKER).stat()
    return status.st_mtime_ns, status.st_size, status.st_ino
