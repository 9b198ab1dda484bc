"""A first run: render a few scenes, predict on them, and evaluate the predictions."""

from pathlib import Path

from ..core.errors import PlantPoseError
from ..formats.dataset import Dataset
from ..formats.files import claim_folder, write_file
from ..formats.imaging.images import jpeg_bytes
from .check import CONTACT_SHEET_FILE, check, draw_labels
from .evaluate import evaluate
from .evaluate.job import REPORT
from .generate import generate
from .predict import predict
from .process.child import Child
from .progress import Report, silent
from .sessions.review import save_blend

_SCENES = 4
_VIEWS = 2


def demo(out: Path | str = "plantpose-demo", report: Report = silent) -> Path:
    """Render four scenes of bananas, predict on them, and evaluate the predictions.

    Args:
        out: A new or empty folder, or that of an earlier demo. It gets the dataset, the
            predictions, `report.html` and `demo.blend`.
        report: A function that gets each `Progress` of the rendering and the evaluation.

    Returns:
        The path of a contact sheet of the scenes with their labels.
    """
    folder = Path(out).absolute()
    claim_folder(folder, "dataset/plantpose.json")

    dataset = folder / "dataset"
    generate("banana", dataset, scenes=_SCENES, views=_VIEWS, report=report)
    findings = check(dataset, sheet=folder / CONTACT_SHEET_FILE)
    if findings.problems:
        raise PlantPoseError("\n".join(findings.problems))
    _write_overlays(Dataset(dataset), folder / "overlays")

    from_colour = folder / "from-colour"
    with_depth = folder / "with-depth"
    predict(dataset, from_colour, depth=False)
    predict(dataset, with_depth, depth=True)

    evaluation = folder / "evaluation"
    evaluate([from_colour, with_depth], dataset, evaluation, report=report)
    write_file(folder / REPORT, (evaluation / REPORT).read_bytes())

    blend_file = folder / "demo.blend"
    # The user may have worked in the one from an earlier run.
    if not blend_file.exists():
        with Child(save_blend, evaluation=evaluation, path=blend_file) as child:
            child.wait()
    return folder / CONTACT_SHEET_FILE


def _write_overlays(dataset: Dataset, folder: Path) -> None:
    for sample in dataset:
        overlay = draw_labels(sample.photo(), sample)
        write_file(folder / f"{sample.scene:06d}_{sample.image:06d}.jpg", jpeg_bytes(overlay))
