"""Scoring all of an evaluation's frames. Many frames are shared out among the cores."""

import os
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...formats.files import json_bytes
from ...formats.imaging.frame_files import FrameFiles
from ...formats.results.review import FrameRecord, Item, Row
from ..generate.workers import core_count
from ..process.child import POLL_SECONDS, Child
from ..progress import Progress, Report
from .inputs import Inputs
from .scoring import ScoredMethod, Scorer

_FRAMES_PER_PROCESS, _MOST_PROCESSES = 2000, 4
# A helper reads the files for itself, which takes as long as scoring this share of the frames.
_HEAD_START = 0.15


def score_frames(
    inputs: Inputs, scorer: Scorer, methods: list[ScoredMethod], folder: Path, report: Report
) -> tuple[list[Row], list[bytes]]:
    """All rows, and each frame's record for the review in `folder`."""
    total = len(scorer.truth.frames)
    count = max(1, min(total // _FRAMES_PER_PROCESS, core_count(), _MOST_PROCESSES))
    ends = (total * np.linspace(_HEAD_START, 1, count + 1)[1:]).astype(int).tolist()
    with ExitStack() as stack:
        helpers = [
            stack.enter_context(Child(score_share, inputs=inputs, frames=frames, folder=folder))
            for frames in pairwise(ends)
        ]
        rows, records = _score(scorer, methods, range(ends[0]), folder, report)
        for helper in helpers:
            while helper.poll() or not helper.finished:
                report(Progress(ends[0], ends[0], "Scoring"))
                time.sleep(POLL_SECONDS)
            kind = tuple[list[Row], list[bytes], list[dict[str, int]]]
            more_rows, more_records, skipped = msgspec.convert(helper.result, kind)
            rows, records = rows + more_rows, records + more_records
            for method, counts in zip(methods, skipped, strict=True):
                method.skipped.update(counts)
    return rows, records


def score_share(inputs: dict[str, Any], frames: list[int], folder: str, report: Report) -> Any:
    """A helper's job."""
    scorer, methods = msgspec.convert(inputs, Inputs, str_keys=True).open()
    scored = _score(scorer, methods, range(*frames), Path(folder), report)
    return *scored, [dict(method.skipped) for method in methods]


def _score(
    scorer: Scorer, methods: list[ScoredMethod], frames: range, folder: Path, report: Report
) -> tuple[list[Row], list[bytes]]:
    rows, records = list[Row](), list[bytes]()
    for index in frames:
        items, own = scorer.score(index, methods)
        rows += own
        records.append(_record(scorer.truth.frames[index].shot, items, folder))
        if index % 50 == 0:
            report(Progress(index - frames.start, len(frames), "Scoring"))
    return rows, records


def _record(shot: FrameFiles, items: list[Item], folder: Path) -> bytes:
    """Files that lie beside the evaluation are named relative to it, so both can move together."""
    home = str(folder.absolute().parent) + os.sep
    paths = (str(path.absolute()) if path else None for path in (shot.photo, shot.depth))
    photo, depth = (f"../{p[len(home) :]}" if p and p.startswith(home) else p for p in paths)
    camera, distortion = (shot.lens.camera, shot.lens.distortion) if shot.lens else (None, ())
    return json_bytes(FrameRecord(photo, camera, distortion, depth, shot.depth_scale, items), 0)
