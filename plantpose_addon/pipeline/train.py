"""Training a model on datasets."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from ..core.errors import PlantPoseError
from ..core.settings import Settings, Share
from ..formats.dataset import Dataset
from ..formats.files import (
    FORMAT_VERSION,
    checked,
    claim_folder,
    differences,
    exclusive,
    json_bytes,
    read_document,
    write_file,
)
from ..formats.models import CHECKPOINT, NETWORK, ModelDescription, model_folder, save_model
from ..learn.data.training_set import TrainingSet, gather
from .methods import DEFAULT_METHOD, METHODS, method_named
from .process.extras import require
from .progress import Progress, Report, silent

MARKER = "training.json"
DEFAULT_MINUTES = 60.0


class Run(Settings, frozen=True):
    """What must stay the same for a run to resume."""

    format_version: int
    method: str
    backbone: str
    pretrained: bool
    side: Annotated[int, Meta(ge=64, le=1280, multiple_of=32)]
    batch_size: Annotated[int, Meta(ge=2, le=4096)]
    learning_rate: Annotated[float, Meta(gt=0, le=1)]
    seed: Annotated[int, Meta(ge=0)]
    categories: tuple[str, ...]
    sketches: Share = 0.0


def train(
    datasets: Path | str | Sequence[Path | str],
    out: Path | str,
    method: str = DEFAULT_METHOD,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    backbone: str | None = None,
    pretrained: bool = True,
    side: int | None = None,
    batch_size: int = 32,
    learning_rate: float | None = None,
    categories: Sequence[str] = (),
    seed: int = 0,
    start_from: Path | str | None = None,
    sketches: float = 0.0,
    report: Report = silent,
) -> dict[str, Any]:
    """Train a model into the folder `out`, or go on with the run there, and return its figures.

    `minutes` and `steps` count the whole run, earlier parts included. `start_from` is another
    model's folder or a shipped model's name, whose weights a new run begins with. `sketches` is
    the share of each batch that is drawn on the spot, so that a GPU has enough to learn from.
    """
    chosen = method_named(method)
    if not all(limit is None or limit > 0 for limit in (minutes, steps)):
        raise PlantPoseError("The minutes and steps to train for must be more than 0.")
    if minutes is None and steps is None:
        minutes = DEFAULT_MINUTES
    default_backbone, default_side, default_rate = (
        chosen.backbone,
        chosen.side,
        chosen.learning_rate,
    )
    backbone = backbone or default_backbone
    # Transformers lose what they were pretrained on at the rates that suit convolutions.
    default_rate /= 5 if "vit" in backbone else 1
    run = Run(
        FORMAT_VERSION, method, backbone, pretrained, side or default_side, batch_size,
        default_rate if learning_rate is None else learning_rate, seed, tuple(categories), sketches,
    )  # fmt: skip
    run = checked(run)
    if sketches and not chosen.trains_on_sketches:
        raise PlantPoseError("Only the methods dense, plantpose and detector train on sketches.")
    sources = [Dataset(d) for d in ([datasets] if isinstance(datasets, Path | str) else datasets)]
    require("timm", "train")
    if method == "yolo":
        if start_from:
            raise PlantPoseError("YOLO cannot start from another run.")
        require("ultralytics", "yolo")
    corpus = gather(sources, run.categories, by_name=chosen.is_detector)
    run = msgspec.structs.replace(run, categories=tuple(c.name for c in corpus.categories))
    if method == "yolo":
        return _train_yolo(run, corpus, Path(out), minutes, steps, report)
    return _train(run, corpus, Path(out), minutes, steps, start_from, report)


def _train(
    run: Run,
    corpus: TrainingSet,
    folder: Path,
    minutes: float | None,
    steps: int | None,
    start_from: Path | str | None,
    report: Report,
) -> dict[str, Any]:
    import torch

    from ..learn import checkpoint, loop
    from ..learn.export import onnx_bytes
    from ..learn.sketch.supply import Sketches

    resuming = (folder / CHECKPOINT).exists()
    torch.manual_seed(run.seed)
    method = METHODS[run.method]
    download = run.pretrained and not resuming and not start_from
    task = method.task_class()(corpus, run.backbone, download, run.side)
    if start_from and not resuming:
        checkpoint.load_weights(model_folder(start_from), task.network)
    count = round(run.sketches * run.batch_size)
    sketches = Sketches(task.source, count, run.seed) if count else None
    contents = [(d.folder.resolve(), d.manifest, d.scenes()) for d in corpus.datasets]
    cache = folder / "cache" / hashlib.sha256(json_bytes([contents, run])).hexdigest()[:16]

    with loop.process_group() as team, ExitStack() as stack:
        leading = team.rank == 0
        report = report if leading else silent
        if leading:
            stack.enter_context(_claim(folder, run, resuming))
            if not cache.exists():
                shutil.rmtree(cache.parent, ignore_errors=True)
                cache.parent.mkdir()
            task.source.prepare(
                cache, lambda done, total: report(Progress(done, total, "Preparing"))
            )
        team.wait()
        task.source.prepare(cache, lambda done, total: None)

        def tick(spent: float, loss: float) -> None:
            report(
                Progress(
                    min(1000, int(1000 * spent)),
                    1000,
                    "Training",
                    f"loss {loss:.3f}",
                    str(folder / loop.OVERLAYS),
                    loss,
                )
            )

        budget = loop.Budget(steps, minutes)
        figures = loop.fit(
            task, folder, team, budget, run.batch_size, run.learning_rate, run.seed, tick, sketches
        )
        team.wait()
        if leading:
            channels = 6 if method.needs_depth else 3
            whole_frames = method.sees_whole_frames
            network = onnx_bytes(task.network, channels, run.side, any_size=whole_frames)
            save_model(
                folder,
                _describe(run, corpus, figures),
                network,
                () if method.is_detector else corpus.categories,
            )
            shutil.rmtree(cache.parent)
    return figures


def _train_yolo(
    run: Run,
    corpus: TrainingSet,
    folder: Path,
    minutes: float | None,
    steps: int | None,
    report: Report,
) -> dict[str, Any]:
    from ..learn.methods.yolo import train_yolo

    with _claim(folder, run, resuming=False):
        report(Progress(0, 1, "Training"))
        network, figures = train_yolo(
            corpus,
            folder,
            run.backbone,
            run.pretrained,
            run.side,
            run.batch_size,
            run.seed,
            minutes,
            steps,
        )
        save_model(folder, _describe(run, corpus, figures), network, ())
        report(Progress(1, 1, "Training"))
    return figures


@contextmanager
def _claim(folder: Path, run: Run, resuming: bool) -> Iterator[None]:
    claim_folder(folder, MARKER)
    with exclusive(folder):
        if resuming and (changes := differences(read_document(folder / MARKER, Run), run)):
            raise PlantPoseError(
                f"The run in {folder} has other settings: {'; '.join(changes)}. "
                "Use the same ones to resume it, or choose a new folder."
            )
        if not resuming and (folder / NETWORK).exists():
            raise PlantPoseError(
                f"{folder} holds a model but no checkpoint to go on from. Choose a new folder."
            )
        write_file(folder / MARKER, json_bytes(run))
        yield


def _describe(run: Run, corpus: TrainingSet, figures: dict[str, Any]) -> ModelDescription:
    data = [
        {"scenes": len(d.scenes()), "seed": d.job.seed, "crops": d.job.crops}
        for d in corpus.datasets
    ]
    training = figures | {"datasets": data}
    return ModelDescription(
        FORMAT_VERSION, run.method, run.backbone, run.side, list(run.categories), training
    )
