"""A first run: render a few scenes, predict on them, and evaluate the predictions."""

from pathlib import Path

from ..core.errors import PlantPoseError
from ..formats.dataset import Dataset
from ..formats.files import claim_folder, write_file
from ..formats.imaging.images import jpeg_bytes
from .check import SHEET, check, draw_labels
from .evaluate import evaluate
from .evaluate.job import REPORT
from .generate import generate
from .predict import predict
from .process.child import Child
from .progress import Report, silent
from .sessions.review import save_blend


def demo(out: Path | str = "plantpose-demo", report: Report = silent) -> Path:
    """Fill `out` with four scenes, `report.html` and `demo.blend`. Returns the contact sheet."""
    folder = Path(out).absolute()
    dataset, evaluation = folder / "dataset", folder / "evaluation"
    claim_folder(folder, "dataset/plantpose.json")
    generate("banana", dataset, scenes=4, views=2, report=report)
    findings = check(dataset, folder / SHEET)
    if findings.problems:
        raise PlantPoseError("\n".join(findings.problems))
    for sample in Dataset(dataset):
        overlay = jpeg_bytes(draw_labels(sample.photo(), sample))
        write_file(folder / f"overlays/{sample.scene:06d}_{sample.image:06d}.jpg", overlay)
    methods = {folder / "from-colour": False, folder / "with-depth": True}
    for predictions, depth in methods.items():
        predict(dataset, predictions, depth=depth)
    evaluate(list(methods), dataset, evaluation, report=report)
    write_file(folder / REPORT, (evaluation / REPORT).read_bytes())
    # The user may have worked in the one from an earlier run.
    if not (folder / "demo.blend").exists():
        with Child(save_blend, evaluation=evaluation, path=folder / "demo.blend") as child:
            child.wait()
    return folder / SHEET
