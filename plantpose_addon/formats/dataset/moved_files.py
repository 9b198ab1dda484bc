"""Knowing a dataset's recipe again after the user's textures and meshes have moved."""

import filecmp
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from ...core.synthesis.recipe import Recipe


def same_recipe(stored: Recipe, given: Recipe) -> bool:
    """Whether two recipes differ at most in the folders that their files lie in."""
    return _same_value(msgspec.to_builtins(stored), msgspec.to_builtins(given))


def _same_value(stored: Any, given: Any) -> bool:
    if stored == given:
        return True
    if isinstance(stored, dict):
        return all(_same_value(stored[key], given[key]) for key in stored)
    if isinstance(stored, tuple | list):
        return len(stored) == len(given) and all(map(_same_value, stored, given))
    return isinstance(stored, str) and _same_file(stored, given)


def _same_file(stored: str, given: str) -> bool:
    """Whether a file has the stored one's name and, if that is still there, its content."""
    # A Windows path takes both kinds of slash, so this reads one from any system.
    if PureWindowsPath(stored).name != Path(given).name:
        return False
    if Path(stored).is_file() and Path(given).is_file():
        return filecmp.cmp(stored, given, shallow=False)
    return True
