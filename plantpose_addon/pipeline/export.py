"""Exporting a dataset for other tools."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..core.errors import PlantPoseError
from ..formats.dataset import Dataset, Sample
from ..formats.dataset.exports import WRITERS
from ..formats.files import claim_folder
from .progress import Progress, Report, silent


def export(dataset: Path | str, format: str, out: Path | str, report: Report = silent) -> None:
    """Write `coco`, `yolo` or `dope` into a new or empty folder. A failure leaves it empty."""
    if format not in WRITERS:
        raise PlantPoseError(f"The format must be one of {', '.join(WRITERS)}, not {format!r}.")
    data = Dataset(dataset)
    scenes = data.scenes()
    claim_folder(Path(out))

    def samples() -> Iterator[Sample]:
        for done, scene in enumerate(scenes, 1):
            yield from data.samples(scene)
            report(Progress(done, len(scenes)))

    with tempfile.TemporaryDirectory(prefix=".", dir=out) as staging:
        WRITERS[format](samples(), data.manifest.categories, Path(staging))
        for path in list(Path(staging).iterdir()):
            path.rename(Path(out, path.name))
