"""Work on a Ray cluster. Its nodes need PLANTPose with the job's extra, but no shared disk."""

import os
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import ray

from ...core.errors import PlantPoseError
from ...formats.dataset import Dataset
from ...formats.dataset.store import stage_scene
from ...formats.files import pack
from ..generate.workers import render_locally

# Starting a Blender takes about as long as a scene, so each task makes a few.
_BATCH = 8
_RETRIES = 5


def spread(
    address: str,
    function: Callable[[Any, Any], Any],
    shared: Any,
    parcels: Callable[[int], Iterator[Any]],
    workers: int | None,
) -> Generator[Any, None, None]:
    """Yield `function(shared, parcel)` for each parcel as it is done, and None while waiting.

    Each GPU or, with none, each core takes one at a time. `parcels` is told how many those are.
    Ray runs a lost worker's parcel again elsewhere.
    """
    connected = ray.is_initialized()
    if not connected:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            ray.init(address, log_to_driver=False, logging_level="ERROR")
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise PlantPoseError(f"Cannot reach the Ray cluster at {address}: {error}") from error
    running: list[Any] = []
    try:
        resources, job = ray.cluster_resources(), ray.put(shared)
        gpus = min(1, int(resources.get("GPU", 0)))
        slots = workers or int(resources["GPU"] if gpus else resources.get("CPU", 1))
        # Without `max_calls`, Ray ends a GPU's worker after each task, and its model with it.
        task = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=_RETRIES, max_calls=0)(function)
        waiting = parcels(slots)
        while running := running + [
            task.remote(job, p) for p in islice(waiting, slots - len(running))
        ]:
            ready, running = ray.wait(running, timeout=0.2)
            yield None
            for result in ready:
                try:
                    finished = ray.get(result)
                except ray.exceptions.RayError as error:
                    cause = getattr(error, "cause", None) or error
                    raise PlantPoseError(f"A task on the Ray cluster failed: {cause}") from error
                yield finished
    finally:
        for result in running:
            ray.cancel(result)
        if not connected:
            ray.shutdown()


def render_on_ray(
    dataset: Dataset, scenes: list[int], staging: Path, address: str, workers: int | None
) -> Generator[int | None, None, None]:
    """As `render_locally`."""

    def batches(slots: int) -> Iterator[list[int]]:
        size = max(1, min(_BATCH, len(scenes) // slots))
        return (scenes[start : start + size] for start in range(0, len(scenes), size))

    with closing(spread(address, _render_batch, dataset.header(), batches, workers)) as results:
        for finished in results:
            yield None
            for scene, files in (finished or {}).items():
                stage_scene(staging / str(scene), files)
                yield scene


def _render_batch(job: dict[str, bytes], scenes: list[int]) -> dict[int, dict[str, bytes]]:
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        folder, staging = Path(scratch), Path(scratch, "staging")
        stage_scene(folder, job)
        for _ in render_locally(folder, list(scenes), staging, workers=1, threads=1):
            pass
        return {s: pack(staging / str(s), (staging / str(s)).rglob("*.*")) for s in scenes}
