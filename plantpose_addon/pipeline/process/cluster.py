"""Work on a Ray cluster. Its nodes need PLANTPose with the job's extra, but no shared disk."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

import ray

from ...core.errors import PlantPoseError

_Shared = TypeVar("_Shared")
_Batch = TypeVar("_Batch")
_Result = TypeVar("_Result")

# How often Ray runs a task again after losing its worker.
_MAX_RETRIES = 5
_POLL_SECONDS = 0.2


def map_on_cluster(
    address: str,
    function: Callable[[_Shared, _Batch], _Result],
    shared: _Shared,
    batches: Callable[[int], Iterator[_Batch]],
    workers: int | None,
) -> Generator[_Result | None, None, None]:
    """Yield `function(shared, batch)` for each batch as it finishes, and None while waiting.

    Each of the `workers` takes one batch at a time. By default there is one for each GPU or, with
    none, for each core. `batches` gets their number and yields the batches. Ray runs a lost
    worker's batch again elsewhere.
    """
    with _connected(address):
        resources = ray.cluster_resources()
        has_gpus = resources.get("GPU", 0) >= 1
        if not workers:
            workers = int(resources["GPU"] if has_gpus else resources.get("CPU", 1))
        # Without `max_calls`, Ray ends a GPU's worker after each task, and its model with it.
        as_task = ray.remote(
            num_cpus=1, num_gpus=1 if has_gpus else 0, max_retries=_MAX_RETRIES, max_calls=0
        )
        task = as_task(function)
        shared_ref = ray.put(shared)

        waiting = batches(workers)
        running: list[Any] = []
        try:
            while True:
                for batch in islice(waiting, workers - len(running)):
                    running.append(task.remote(shared_ref, batch))
                if not running:
                    return
                ready, running = ray.wait(running, timeout=_POLL_SECONDS)
                yield None
                for result_ref in ready:
                    yield _fetch(result_ref)
        finally:
            for result_ref in running:
                ray.cancel(result_ref)


@contextmanager
def _connected(address: str) -> Iterator[None]:
    """A connection to a cluster. One that the caller has made already is used, and left open."""
    if ray.is_initialized():
        yield
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, log_to_driver=False, logging_level="ERROR")
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise PlantPoseError(f"Cannot reach the Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


def _fetch(result_ref: Any) -> Any:
    try:
        return ray.get(result_ref)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        if cause is None:
            cause = error
        raise PlantPoseError(f"A task on the Ray cluster failed: {cause}") from error
