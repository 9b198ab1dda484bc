"""Scoring all of an evaluation's frames. Many frames are shared out among the cores."""

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...formats.results.review import ReviewWriter
from ...formats.results.scores import BopPose, ResultRow
from ...formats.results.spool import Spool
from ..process.child import POLL_SECONDS, Child
from ..process.cores import core_count
from ..progress import Progress, Report
from .inputs import EvaluationInputs
from .scoring import Scorer

_FRAMES_PER_PROCESS = 300
_MAX_PROCESSES = 4
# A worker reads the files for itself, which takes as long as scoring this fraction of the frames.
_HEAD_START = 0.05
_FRAMES_PER_REPORT = 50
# Each process holds the truth and the estimates of all frames, so they must fit so many times over.
_MAX_FRAMES_HELD = 120_000


class ScoredFrames(msgspec.Struct):
    """The rows and poses of some frames, and for each frame each method's record for AP."""

    rows: list[ResultRow]
    poses: list[BopPose]
    detections: list[list[bytes]]


class _WorkerResult(msgspec.Struct):
    """`not_refined` is each method's count of the same name."""

    scored: ScoredFrames
    not_refined: list[dict[str, int]]


def score_frames(
    inputs: EvaluationInputs,
    scorer: Scorer,
    writer: ReviewWriter,
    encoded_frames: Spool,
    report: Report,
) -> ScoredFrames:
    """Score the first frames here, with `scorer`, and any others in workers that open `inputs`.

    Each frame is encoded for the review, and added to `encoded_frames`.
    """
    ends = _range_ends(len(scorer.truth.frames))
    own_frames = range(ends[0])
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workers = {}
        for start, stop in pairwise(ends):
            frames_file = scratch / f"{start}.jsonl"
            worker = Child(
                score_in_worker,
                inputs=inputs,
                start=start,
                stop=stop,
                folder=writer.folder,
                frames_file=frames_file,
            )
            workers[frames_file] = stack.enter_context(worker)

        scored = _score(scorer, own_frames, writer, encoded_frames.append, report)
        for frames_file, worker in workers.items():
            while worker.poll() or not worker.finished:
                report(Progress(len(own_frames), len(own_frames), "Scoring"))
                time.sleep(POLL_SECONDS)
            result = msgspec.convert(worker.result, _WorkerResult)
            scored.rows += result.scored.rows
            scored.poses += result.scored.poses
            scored.detections += result.scored.detections
            with frames_file.open("rb") as file:
                for line in file:
                    encoded_frames.append(line)
            for method, counts in zip(scorer.methods, result.not_refined, strict=True):
                method.not_refined.update(counts)
    return scored


def score_in_worker(
    *, inputs: dict[str, Any], start: int, stop: int, folder: str, frames_file: str, report: Report
) -> _WorkerResult:
    """A worker's job: score a range of frames. `inputs` are `EvaluationInputs` as JSON."""
    scorer = msgspec.convert(inputs, EvaluationInputs, str_keys=True).open()
    writer = ReviewWriter(Path(folder), scorer.categories())
    with Path(frames_file).open("wb") as file:
        scored = _score(scorer, range(start, stop), writer, file.write, report)
    return _WorkerResult(scored, [dict(method.not_refined) for method in scorer.methods])


def _range_ends(frame_count: int) -> list[int]:
    """Where each process's frames end. The first process is this one, and takes the most."""
    worth_starting = frame_count // _FRAMES_PER_PROCESS
    fitting = _MAX_FRAMES_HELD // frame_count
    process_count = max(1, min(worth_starting, fitting, core_count(), _MAX_PROCESSES))
    fractions = np.linspace(_HEAD_START, 1, process_count + 1)[1:]
    return (frame_count * fractions).astype(int).tolist()


def _score(
    scorer: Scorer,
    frames: range,
    writer: ReviewWriter,
    keep_frame: Callable[[bytes], object],
    report: Report,
) -> ScoredFrames:
    scored = ScoredFrames(rows=[], poses=[], detections=[])
    for index in frames:
        scores = scorer.score(index)
        scored.rows += scores.rows
        scored.poses += scores.poses
        scored.detections.append(scores.detections)
        keep_frame(writer.encode_frame(scorer.truth.frames[index].files, scores.estimates))
        if index % _FRAMES_PER_REPORT == 0:
            report(Progress(index - frames.start, len(frames), "Scoring"))
    return scored
