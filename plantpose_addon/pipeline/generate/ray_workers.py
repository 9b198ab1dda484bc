"""Rendering scenes on a Ray cluster."""

import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from ...formats.dataset import Dataset
from ...formats.dataset.store import stage_scene
from ...formats.files import pack
from ..process.cluster import map_on_cluster
from .workers import render_locally

# The contents of files by their relative paths, since the nodes share no disk.
_Files = dict[str, bytes]

# Starting a Blender takes about as long as a scene, so each task makes several.
_MAX_BATCH_SIZE = 8


def render_on_ray(
    dataset: Dataset, scenes: list[int], staging: Path, *, address: str, workers: int | None
) -> Generator[int | None, None, None]:
    """Yield each scene's number once it lies in `staging/<scene>`, and None while waiting."""

    def batches(worker_count: int) -> Iterator[list[int]]:
        size = max(1, min(_MAX_BATCH_SIZE, len(scenes) // worker_count))
        for start in range(0, len(scenes), size):
            yield scenes[start : start + size]

    results = map_on_cluster(address, _render_batch, dataset.header(), batches, workers=workers)
    with closing(results):
        for files_by_scene in results:
            yield None
            if files_by_scene is None:
                continue
            for scene, files in files_by_scene.items():
                stage_scene(staging / str(scene), files)
                yield scene


def _render_batch(header: _Files, scenes: list[int]) -> dict[int, _Files]:
    """Each scene's files, rendered on a node. `header` is the dataset without any scenes."""
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        folder = Path(scratch)
        staging = folder / "staging"
        stage_scene(folder, header)
        for _ in render_locally(folder, scenes, staging, workers=1, threads=1):
            pass
        files_by_scene = {}
        for scene in scenes:
            scene_folder = staging / str(scene)
            files_by_scene[scene] = pack(scene_folder, scene_folder.rglob("*.*"))
        return files_by_scene
