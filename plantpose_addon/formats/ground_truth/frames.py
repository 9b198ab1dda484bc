"""A frame of ground truth with its objects, whichever kind of folder it came from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...core.arrays import Array
from ..imaging.frame_files import FrameFiles
from .object_model import ObjectModel

# As in BOP, an object that is less visible is neither missed nor falsely detected.
MIN_VISIBLE = 0.1


@dataclass(frozen=True, eq=False)
class GroundTruthInstance:
    """An object model at its true pose (4, 4) in one frame, with its visible fraction if known.

    `is_target` says whether a list of targets names it, and is None if there is no such list.
    """

    model: ObjectModel
    T_camera_model: Array
    visible: float | None = None
    is_target: bool | None = None

    @property
    def is_scored(self) -> bool:
        """Whether it counts as matched or missed."""
        if self.is_target is not None:
            return self.is_target
        return self.visible is None or self.visible >= MIN_VISIBLE


@dataclass(frozen=True, eq=False)
class GroundTruthFrame:
    """A frame's files, its scene id and image id, and its objects.

    Attributes:
        original: The photo that this frame's was copied from, as an annotated frame's is.
        original_sha256: The hash of that file, if it is known.
        target_counts: If a list of targets applies, how many estimates of each kind are scored.
    """

    files: FrameFiles
    ids: tuple[int, int]
    objects: list[GroundTruthInstance]
    original: Path | None = None
    original_sha256: str | None = None
    target_counts: Mapping[str, int] | None = None
