"""Matching the keys of a user's file, such as one of boxes, to the photos that they name."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ...core.errors import PlantPoseError
from .search import absolute, listed


def match_keys(
    keys: Iterable[str], photos: Iterable[Path], *, base: Path, parameter: str
) -> dict[Path, str]:
    """The key of each photo that has one.

    A key is the end of a photo's path, with or without its suffix, or a path from the folder
    `base`. The longest key that fits a photo counts. One that still fits several is refused, in the
    name of the job's keyword `parameter`.
    """
    photos_by_ending: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for photo in photos:
        for spelling in {photo, photo.with_suffix("")}:
            parts = _parts(str(spelling))
            for start in range(len(parts)):
                photos_by_ending[parts[start:]].append(photo)

    keys_by_ending: dict[tuple[str, ...], str] = {}
    for key in keys:
        ending = _parts(str(key))
        if posixpath.pardir in ending:
            ending = _parts(str(absolute(base.joinpath(*ending))))
        if ending in keys_by_ending:
            message = f"The keys {keys_by_ending[ending]} and {key} name the same photo."
            raise PlantPoseError(message, parameters=[parameter])
        keys_by_ending[ending] = key

    matched: dict[Path, str] = {}
    for ending in sorted(keys_by_ending, key=_specificity, reverse=True):
        key = keys_by_ending[ending]
        fitting = [photo for photo in photos_by_ending[ending] if photo not in matched]
        if len(fitting) > 1:
            example = "/".join(_shortest_own_ending(fitting[0], fitting[1:]))
            names = listed([str(path) for path in fitting])
            raise PlantPoseError(
                f"The key {key} is ambiguous, as it fits {names}. "
                f"Give each photo's relative path, such as {example}.",
                parameters=[parameter],
            )
        if fitting:
            matched[fitting[0]] = key
    return matched


def _parts(path: str) -> tuple[str, ...]:
    """The names in a path from any system. macOS spells accents in its own way."""
    normal = posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/"))
    return tuple(normal.split("/"))


def _specificity(ending: tuple[str, ...]) -> tuple[int, int]:
    return len(ending), len(ending[-1])


def _shortest_own_ending(photo: Path, others: list[Path]) -> tuple[str, ...]:
    for length in range(1, len(photo.parts)):
        ending = photo.parts[-length:]
        if all(other.parts[-length:] != ending for other in others):
            return ending
    return photo.parts
