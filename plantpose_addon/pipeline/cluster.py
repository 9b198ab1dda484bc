"""Rendering scenes on a Ray cluster. Its nodes need PLANTPose with Blender, but no shared disk."""

import os
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import ray

from ..core.errors import PlantPoseError
from ..formats.dataset import MARKER, Dataset
from ..formats.dataset_store import stage_scene
from .workers import render_locally

# Starting a Blender takes about as long as a scene, so each task makes a few.
_BATCH = 8
_RETRIES = 5


def render_on_ray(
    dataset: Dataset, scenes: list[int], staging: Path, address: str, workers: int | None
) -> Generator[int | None, None, None]:
    """As `render_locally`. Ray runs a lost worker's scenes again elsewhere."""
    connected = ray.is_initialized()
    if not connected:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            ray.init(address, log_to_driver=False, logging_level="ERROR")
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise PlantPoseError(f"Cannot reach the Ray cluster at {address}: {error}") from error
    running: list[Any] = []
    try:
        kept = [
            dataset.folder / MARKER,
            *dataset.folder.glob("categories/*/*"),
            *dataset.folder.glob("props/*/*"),
        ]
        job = ray.put(_pack(dataset.folder, kept))
        resources = ray.cluster_resources()
        gpus = min(1, int(resources.get("GPU", 0)))
        slots = workers or int(resources["GPU"] if gpus else resources.get("CPU", 1))
        size = max(1, min(_BATCH, len(scenes) // slots))
        waiting = [scenes[start : start + size] for start in range(0, len(scenes), size)][::-1]
        task = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=_RETRIES)(_render_batch)
        while waiting or running:
            while waiting and len(running) < slots:
                running.append(task.remote(job, waiting.pop()))
            ready, running = ray.wait(running, timeout=0.2)
            yield None
            for result in ready:
                try:
                    finished = ray.get(result)
                except ray.exceptions.RayError as error:
                    cause = getattr(error, "cause", None) or error
                    raise PlantPoseError(f"A task on the Ray cluster failed: {cause}") from error
                for scene, files in finished.items():
                    stage_scene(staging / str(scene), files)
                    yield scene
    finally:
        for result in running:
            ray.cancel(result)
        if not connected:
            ray.shutdown()


def _render_batch(job: dict[str, bytes], scenes: list[int]) -> dict[int, dict[str, bytes]]:
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        folder, staging = Path(scratch), Path(scratch, "staging")
        stage_scene(folder, job)
        for _ in render_locally(folder, list(scenes), staging, workers=1, threads=1):
            pass
        return {s: _pack(staging / str(s), list((staging / str(s)).rglob("*.*"))) for s in scenes}


def _pack(folder: Path, paths: list[Path]) -> dict[str, bytes]:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
