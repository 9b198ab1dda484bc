"""YOLO11 through Ultralytics, the paper's detector."""

import contextlib
import os
import re
import tempfile
from pathlib import Path

from ...core.errors import PlantPoseError
from ...formats.dataset.exports import write_yolo
from ..data.training_set import TrainingSet


def train_yolo(
    corpus: TrainingSet,
    folder: Path,
    name: str,
    pretrained: bool,
    side: int,
    batch_size: int,
    seed: int,
    minutes: float | None,
    steps: int | None,
) -> tuple[bytes, dict[str, float]]:
    """The trained network as ONNX, and its figures. Ultralytics' own logs go to `folder/logs`."""
    # A name only: Ultralytics' weight files are pickles, and loading a stranger's would run it.
    if not re.fullmatch("yolo11[nsmlx]", name):
        raise PlantPoseError(f"YOLO's backbone is one of yolo11n, s, m, l and x, not {name!r}.")
    logs = (folder / "logs").resolve()
    with tempfile.TemporaryDirectory(dir=folder.resolve()) as scratch, contextlib.chdir(scratch):
        os.environ |= {"YOLO_CONFIG_DIR": scratch, "YOLO_AUTOINSTALL": "false"}
        if not pretrained:
            os.environ["YOLO_OFFLINE"] = "true"
        import ultralytics
        from ultralytics.utils.events import events

        # Ultralytics reports every run to its makers unless told not to.
        events.enabled = False
        names = [category.name for category in corpus.categories]
        write_yolo(corpus.samples, names, Path(scratch))
        try:
            model = ultralytics.YOLO(name + (".pt" if pretrained else ".yaml"))
        except OSError as error:
            raise PlantPoseError(
                f"Cannot download {name}: {error} Try without pretrained weights.",
                parameters=["pretrained"],
            ) from error
        epochs = max(1, round(steps * batch_size / len(corpus.samples))) if steps else 100
        results = model.train(
            data=str(Path(scratch, "data.yaml")),
            imgsz=side,
            batch=batch_size,
            epochs=epochs,
            time=minutes and minutes / 60,
            seed=seed,
            pretrained=pretrained,
            amp=pretrained,
            project=str(logs),
            plots=False,
        )
        network = Path(model.export(format="onnx", imgsz=side, simplify=False)).read_bytes()
    return network, {"validation/map50": float(results.box.map50)}
