"""The boxes that a user gives in place of detection."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import PlantPoseError
from ...formats.boxes import read_boxes
from ...formats.imaging.photos import Photo
from .keys import match_keys

# Rows of (x0, y0, x1, y1) in pixels.
Boxes = Sequence[Sequence[float]]
# The same boxes for every photo, or each photo's own by its name or its relative path.
GivenBoxes = Boxes | Mapping[str, Boxes]

_BOX_RULE = "A box is four numbers: left, top, right and bottom, in pixels."
_MAX_SHOWN_CHARACTERS = 80


@dataclass(frozen=True)
class PhotoBoxes:
    """One photo's boxes (x0, y0, x1, y1) in pixels, and the text of the entries that are none."""

    rows: list[list[float]]
    malformed: list[str]

    def usable_in(self, photo: Photo) -> tuple[list[list[float]], list[str]]:
        """The boxes that can be used, and a message for each other one. If none can, it raises."""
        usable = []
        messages = [f"{text} is no box for {photo.name}. {_BOX_RULE}" for text in self.malformed]
        for row in self.rows:
            try:
                photo.boxes([row])
            except PlantPoseError as error:
                messages.append(error.message)
            else:
                usable.append(row)
        if messages and not usable:
            raise PlantPoseError("\n".join(messages))
        return usable, messages


class BoxesByPhoto:
    """`predict`'s `boxes`, shared out among the photos and videos at these paths.

    Attributes:
        unused_keys: The keys that fit none of them.
    """

    def __init__(self, boxes: GivenBoxes | Path | str | None, paths: Collection[Path]) -> None:
        self.unused_keys: list[str] = []
        base = Path.cwd()
        if isinstance(boxes, Path | str):
            base = Path(boxes).parent
            boxes = read_boxes(Path(boxes))
        if isinstance(boxes, Mapping):
            keys = match_keys(boxes, paths, base=base, parameter="boxes")
            used_keys = set(keys.values())
            self.unused_keys = [str(key) for key in boxes if key not in used_keys]
            self._entries: dict[Path, object] = {path: boxes[key] for path, key in keys.items()}
        else:
            self._entries = dict.fromkeys(paths, boxes)

    def of(self, path: Path) -> PhotoBoxes | None:
        """The boxes of one photo or video, or None if it is left to detection."""
        if path not in self._entries:
            raise PlantPoseError(f"The boxes have no entry for {path}.")
        entry = self._entries[path]
        if entry is None:
            return None
        items = _items(entry)
        rows = [_row(item) for item in items]
        malformed = [item for item, row in zip(items, rows, strict=True) if row is None]
        return PhotoBoxes(
            rows=[row for row in rows if row is not None],
            malformed=[str(item)[:_MAX_SHOWN_CHARACTERS] for item in malformed],
        )


def _items(entry: Any) -> list[Any]:
    """The items of a list or an array of boxes. Anything else, such as one box, is one item."""
    if hasattr(entry, "tolist"):
        entry = entry.tolist()
    if isinstance(entry, str) or not isinstance(entry, Sequence):
        return [entry]
    is_flat = len(entry) > 0 and all(map(np.isscalar, entry))
    return [entry] if is_flat else list(entry)


def _row(item: Any) -> list[float] | None:
    """An item as four finite numbers, or None if it is anything else."""
    try:
        row = np.array(item, dtype=float)
    except (TypeError, ValueError, OverflowError):
        return None
    return row.tolist() if row.shape == (4,) and np.isfinite(row).all() else None
