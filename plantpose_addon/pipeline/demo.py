"""A first run: a few labelled scenes, with their labels drawn on them."""

from pathlib import Path

from ..core.errors import PlantPoseError
from ..formats.dataset import Dataset
from ..formats.files import claim_folder, write_file
from ..formats.images import jpeg_bytes
from .check import SHEET, check, draw_labels
from .generate import generate
from .progress import Report, silent


def demo(out: Path | str = "plantpose-demo", report: Report = silent) -> Path:
    """Render four scenes into `out/dataset`, check them, and return their contact sheet's path."""
    folder = Path(out)
    claim_folder(folder, "dataset/plantpose.json")
    generate("banana", folder / "dataset", scenes=4, views=2, report=report)
    findings = check(folder / "dataset", folder / SHEET)
    if findings.problems:
        raise PlantPoseError("\n".join(findings.problems))
    for sample in Dataset(folder / "dataset"):
        overlay = jpeg_bytes(draw_labels(sample.photo(), sample))
        write_file(folder / f"overlays/{sample.scene:06d}_{sample.image:06d}.jpg", overlay)
    return folder / SHEET
