"""Rendering scenes in worker processes on this machine."""

import os
import shutil
import time
from collections import Counter
from collections.abc import Generator
from pathlib import Path

from ..process.child import POLL_SECONDS, Child, ChildDied
from .scenes import stage_scenes

_RETRIES = 2


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def render_locally(
    folder: Path, scenes: list[int], staging: Path, workers: int, threads: int
) -> Generator[int | None, None, None]:
    """Yield each scene once it lies in `staging/<scene>`, and None while waiting.

    A worker that dies is replaced, unless the same scene keeps killing it.
    """
    queues: dict[Child, list[int]] = {}
    deaths = Counter[int]()

    def start(queue: list[int]) -> None:
        arguments = {"folder": folder, "scenes": queue, "staging": staging, "threads": threads}
        queues[Child(stage_scenes, **arguments)] = queue

    try:
        for worker in range(min(workers, len(scenes))):
            start(scenes[worker::workers])
        while queues:
            time.sleep(POLL_SECONDS)
            yield None
            for child, queue in list(queues.items()):
                try:
                    for progress in child.poll():
                        queue.remove(progress.done)
                        yield progress.done
                    if queue and child.finished:
                        raise ChildDied("A worker was interrupted.")
                except ChildDied:
                    deaths[queue[0]] += 1
                    if deaths[queue[0]] > _RETRIES:
                        raise
                    shutil.rmtree(staging / str(queue[0]), ignore_errors=True)
                    start(queue)
                else:
                    if queue:
                        continue
                del queues[child]
                child.close()
    finally:
        for child in queues:
            child.close()
