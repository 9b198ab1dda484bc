"""Comparing methods on the same true objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.evaluation import statistics
from ...core.evaluation.error_names import ERRORS
from ...formats.results.scores import ResultRow, true_rows
from .object_scores import object_scores

# With fewer scenes than this, an interval over them says next to nothing, so frames stand in.
_MIN_SCENES = 5


def differences(
    methods: Sequence[str], rows: Sequence[ResultRow], frame_names: Sequence[str]
) -> dict[str, Any]:
    """For each method but the first, its figures less the first's, with paired intervals.

    Shares are over the true objects that both were scored on, and errors over those that both
    matched. `independent` says whether the intervals take scenes or frames to be independent.
    """
    baseline, *others = _objects_by_method(rows, len(methods))
    scene_names = [name.rpartition("/")[0] for name in frame_names]
    scene_of_frame = np.unique(scene_names, return_inverse=True)[1]

    results = {}
    for name, objects in zip(methods[1:], others, strict=True):
        first, second = _aligned([baseline, objects])
        frames = np.array([row.frame for row in first], int)
        both_matched = _are_matched(first) & _are_matched(second)
        by_scene = len(np.unique(scene_of_frame[frames[both_matched]])) >= _MIN_SCENES
        results[name] = {
            "baseline": methods[0],
            "independent": "scenes" if by_scene else "frames",
            "objects": len(first),
            "matched": int(both_matched.sum()),
            **_paired_figures(first, second, scene_of_frame[frames] if by_scene else frames),
        }
    return results


def on_common_objects(
    methods: Sequence[str], rows: Sequence[ResultRow], keys: Sequence[str]
) -> dict[str, Any]:
    """Each method's errors of these keys, over the objects that every method matched."""
    matches = [row for row in rows if row.outcome == "matched"]
    aligned = _aligned(_objects_by_method(matches, len(methods)))
    summaries: dict[str, Any] = {name: {"matched": len(aligned[0])} for name in methods}
    for key in keys:
        errors = np.array([_errors(objects, key) for objects in aligned])
        # A method that has no such error at all, for want of a mesh, does not take it from others.
        known = np.isfinite(errors)
        common = known[known.any(axis=1)].all(axis=0)
        for name, values in zip(methods, errors, strict=True):
            summaries[name][key] = statistics.averages(values[common & np.isfinite(values)])
    return summaries


def _paired_figures(
    first: list[ResultRow], second: list[ResultRow], groups: Array
) -> dict[str, Any]:
    """The second's figures less the first's, of those that both have. The rows are aligned."""
    figures = {}
    first_scores = object_scores(first)
    for key, scores in object_scores(second).items():
        gains = scores - first_scores[key]
        if (known := np.isfinite(gains)).any():
            figures[key] = statistics.paired_proportion(gains[known], groups[known])
    for key in ERRORS:
        changes = _errors(second, key) - _errors(first, key)
        if (known := np.isfinite(changes)).any():
            figures[key] = statistics.paired_averages(changes[known], groups[known])
    return figures


def _objects_by_method(rows: Sequence[ResultRow], method_count: int) -> list[list[ResultRow]]:
    objects: list[list[ResultRow]] = [[] for _ in range(method_count)]
    for row in true_rows(rows):
        objects[row.method].append(row)
    return objects


def _aligned(methods: list[list[ResultRow]]) -> list[list[ResultRow]]:
    """Each method's rows of the true objects that all of them have, in one order."""
    identity = np.dtype([("frame", int), ("item", int)])
    identities = [np.array([(row.frame, row.item) for row in rows], identity) for rows in methods]
    common = identities[0]
    for others in identities[1:]:
        common = np.intersect1d(common, others, assume_unique=True)
    aligned = []
    for rows, own in zip(methods, identities, strict=True):
        indices = np.intersect1d(own, common, assume_unique=True, return_indices=True)[1]
        aligned.append([rows[index] for index in indices.tolist()])
    return aligned


def _are_matched(rows: list[ResultRow]) -> Array:
    return np.array([row.outcome == "matched" for row in rows], bool)


def _errors(rows: list[ResultRow], key: str) -> Array:
    """The rows' errors (N,) of one key, with NaN where there is none."""
    return np.array([row.errors.get(key, np.nan) for row in rows], float)
