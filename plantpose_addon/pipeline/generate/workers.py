"""Rendering scenes in worker processes on this machine."""

import shutil
import time
from collections import Counter
from collections.abc import Generator, Iterator
from pathlib import Path

from ..process.child import POLL_SECONDS, Child, ChildDied
from ..process.cores import give_own_cores
from .scenes import stage_scenes

# How often a scene is tried again after its worker has died.
_MAX_RETRIES = 2


def render_locally(
    folder: Path, scenes: list[int], staging: Path, *, workers: int, threads: int
) -> Generator[int | None, None, None]:
    """Yield each scene's number once it lies in `staging/<scene>`, and None while waiting.

    `folder` is the dataset's, and each of the `workers` renders with this many `threads`.
    """
    running: list[_Worker] = []
    try:
        for index in range(min(workers, len(scenes))):
            share = scenes[index::workers]
            running.append(
                _Worker(folder, share, staging, index=index, workers=workers, threads=threads)
            )
        while running:
            time.sleep(POLL_SECONDS)
            yield None
            for worker in list(running):
                yield from worker.finished_scenes()
                if not worker.remaining:
                    running.remove(worker)
                    worker.close()
    finally:
        for worker in running:
            worker.close()


class _Worker:
    """A process that renders its scenes in order.

    If it dies it is started again, unless the same scene keeps killing it.
    """

    def __init__(
        self,
        folder: Path,
        scenes: list[int],
        staging: Path,
        *,
        index: int,
        workers: int,
        threads: int,
    ) -> None:
        self.remaining = scenes
        self._folder = folder
        self._staging = staging
        self._index = index
        self._workers = workers
        self._threads = threads
        self._deaths_by_scene = Counter[int]()
        self._child = self._start()

    def finished_scenes(self) -> Iterator[int]:
        """The scenes that were staged since the last call."""
        try:
            for progress in self._child.poll():
                self.remaining.remove(progress.done)
                yield progress.done
            if self.remaining and self._child.finished:
                raise ChildDied("A worker was interrupted.")
        except ChildDied:
            scene = self.remaining[0]
            self._deaths_by_scene[scene] += 1
            if self._deaths_by_scene[scene] > _MAX_RETRIES:
                raise
            self._child.close()
            shutil.rmtree(self._staging / str(scene), ignore_errors=True)
            self._child = self._start()

    def close(self) -> None:
        self._child.close()

    def _start(self) -> Child:
        child = Child(
            stage_scenes,
            folder=self._folder,
            scenes=self.remaining,
            staging=self._staging,
            threads=self._threads,
        )
        give_own_cores(child.process.pid, worker=self._index, workers=self._workers)
        return child
