"""Scoring all of an evaluation's frames. Many frames are shared out among the cores."""

import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...formats.results.review import ReviewWriter
from ...formats.results.scores import BopPose, ResultRow
from ..process.child import POLL_SECONDS, Child, core_count
from ..progress import Progress, Report
from .inputs import EvaluationInputs
from .scoring import Scorer

_FRAMES_PER_PROCESS = 2000
_MAX_PROCESSES = 4
# A worker reads the files for itself, which takes as long as scoring this fraction of the frames.
_HEAD_START = 0.15
_FRAMES_PER_REPORT = 50


class ScoredFrames(msgspec.Struct):
    """The rows and poses of some frames, and each of those frames encoded for the review."""

    rows: list[ResultRow]
    poses: list[BopPose]
    encoded_frames: list[bytes]


class _WorkerResult(msgspec.Struct):
    """`not_refined` is each method's count of the same name."""

    scored: ScoredFrames
    not_refined: list[dict[str, int]]


def score_frames(
    inputs: EvaluationInputs, scorer: Scorer, writer: ReviewWriter, report: Report
) -> ScoredFrames:
    """Score the first frames here, with `scorer`, and any others in workers that open `inputs`."""
    ends = _range_ends(len(scorer.truth.frames))
    own_frames = range(ends[0])
    with ExitStack() as stack:
        workers = []
        for start, stop in pairwise(ends):
            worker = Child(
                score_in_worker, inputs=inputs, start=start, stop=stop, folder=writer.folder
            )
            workers.append(stack.enter_context(worker))

        scored = _score(scorer, own_frames, writer, report)
        for worker in workers:
            while worker.poll() or not worker.finished:
                report(Progress(len(own_frames), len(own_frames), "Scoring"))
                time.sleep(POLL_SECONDS)
            result = msgspec.convert(worker.result, _WorkerResult)
            scored.rows += result.scored.rows
            scored.poses += result.scored.poses
            scored.encoded_frames += result.scored.encoded_frames
            for method, counts in zip(scorer.methods, result.not_refined, strict=True):
                method.not_refined.update(counts)
    return scored


def score_in_worker(
    *, inputs: dict[str, Any], start: int, stop: int, folder: str, report: Report
) -> _WorkerResult:
    """A worker's job: score a range of frames. `inputs` are `EvaluationInputs` as JSON."""
    scorer = msgspec.convert(inputs, EvaluationInputs, str_keys=True).open()
    writer = ReviewWriter(Path(folder), scorer.categories())
    scored = _score(scorer, range(start, stop), writer, report)
    return _WorkerResult(scored, [dict(method.not_refined) for method in scorer.methods])


def _range_ends(frame_count: int) -> list[int]:
    """Where each process's frames end. The first process is this one, and takes the most."""
    process_count = max(1, min(frame_count // _FRAMES_PER_PROCESS, core_count(), _MAX_PROCESSES))
    fractions = np.linspace(_HEAD_START, 1, process_count + 1)[1:]
    return (frame_count * fractions).astype(int).tolist()


def _score(scorer: Scorer, frames: range, writer: ReviewWriter, report: Report) -> ScoredFrames:
    scored = ScoredFrames(rows=[], poses=[], encoded_frames=[])
    for index in frames:
        scores = scorer.score(index)
        scored.rows += scores.rows
        scored.poses += scores.poses
        scored.encoded_frames.append(
            writer.encode_frame(scorer.truth.frames[index].files, scores.estimates)
        )
        if index % _FRAMES_PER_REPORT == 0:
            report(Progress(index - frames.start, len(frames), "Scoring"))
    return scored
