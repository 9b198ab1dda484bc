"""The folder that a Blender scene reviews: an evaluation, predictions or a dataset."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.custom_properties import (
    DATASET,
    PREDICTIONS,
    REVIEW,
    REVIEW_OF,
)
from ...formats.dataset import reader
from ...formats.moved_files import is_there
from ...formats.results import predictions
from ...formats.results.review import MARKER, Review
from .browsing import DatasetFrames
from .predicted_frames import PredictedFrames
from .scene_folders import folder_of

if TYPE_CHECKING:
    pass

Reviewed = Review | PredictedFrames | DatasetFrames

# How many folders of each kind stay open.
_OPEN_FOLDERS = 2


def reviewed_in(scene: Any) -> Reviewed:
    """What a scene shows. Panels ask at each redraw, so it is read only when it has changed."""
    folder = folder_of(scene, REVIEW)
    if scene.get(REVIEW_OF) == PREDICTIONS:
        return predictions_in(folder)
    if scene.get(REVIEW_OF) == DATASET:
        return dataset_in(folder)
    return review_in(folder)


def review_in(folder: Path) -> Review:
    return _read_review(folder, _modified_ns(folder / MARKER))


def predictions_in(folder: Path) -> PredictedFrames:
    return _read_predictions(folder, _modified_ns(folder / predictions.MARKER))


def dataset_in(folder: Path) -> DatasetFrames:
    return _read_dataset(folder, _modified_ns(folder / reader.MARKER))


def reopened_dataset(folder: Path) -> DatasetFrames:
    """A dataset with the scenes that it has gained since it was last read."""
    _read_dataset.cache_clear()
    return dataset_in(folder)


def _modified_ns(path: Path) -> int:
    return path.stat().st_mtime_ns if is_there(path) else 0


@lru_cache(maxsize=1)
def _read_review(folder: Path, modified_ns: int) -> Review:
    return Review(folder)


@lru_cache(_OPEN_FOLDERS)
def _read_predictions(folder: Path, modified_ns: int) -> PredictedFrames:
    import bpy

    return PredictedFrames(folder, scratch=Path(bpy.app.tempdir))


@lru_cache(_OPEN_FOLDERS)
def _read_dataset(folder: Path, modified_ns: int) -> DatasetFrames:
    return DatasetFrames(folder)
