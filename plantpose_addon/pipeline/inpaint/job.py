"""Retexturing a dataset's fruit into a new dataset, with its labels and all other pixels kept."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...core.display.drawing import GREEN, draw_outline
from ...core.errors import PlantPoseError
from ...formats import bop
from ...formats.dataset import Dataset
from ...formats.dataset import reader as datasets
from ...formats.dataset.store import STAGING, commit_scene, stage_scene
from ...formats.files import (
    FORMAT_VERSION,
    checked,
    claim_folder,
    differences,
    exclusive,
    json_bytes,
    pack,
    read_document,
    write_file,
)
from ...formats.imaging.images import jpeg_bytes, png_bytes
from ...formats.prompts import Prompts, load_prompts
from ..process.extras import require
from ..progress import Progress, Report, silent
from .repaint import (
    CONTROLNET,
    MODEL,
    InpaintRecord,
    InpaintSettings,
    RuntimeSettings,
    painter_for,
    repaint,
)

MARKER = "inpaint.json"
SIDECAR = "scene_inpaint.json"
_STEPS, _FEW_STEPS = (25, 1.0), (8, 0.75)


class _Run(msgspec.Struct):
    format_version: int
    source: datasets.Manifest
    look: InpaintSettings


def inpaint(
    dataset: Path | str,
    out: Path | str,
    *,
    ray: str | None = None,
    report: Report = silent,
    **options: Any,
) -> dict[str, int]:
    """Repaint the scenes that the dataset `out` still lacks, and count what became of its fruit.

    `options` are those of `settings`.
    """
    source, folder = Dataset(dataset), Path(out)
    if source.folder.resolve() in (folder.resolve(), *folder.resolve().parents):
        raise PlantPoseError("The new dataset must lie outside its source, which is never changed.")
    look, machine = settings(source, report, **options)
    if ray:
        require("ray", "ray")
    else:
        report(
            Progress(
                0, 1, "Loading", notice=painter_for(look.model, look.controlnet, machine).remark
            )
        )
    claim_folder(folder, MARKER)
    with exclusive(folder):
        _start(source, folder, _Run(FORMAT_VERSION, source.manifest, look))
        scenes = source.scenes()
        missing = sorted(set(scenes) - set(Dataset(folder).scenes()))
        done = len(scenes) - len(missing)

        def tick() -> None:
            report(Progress(done, len(scenes), "Repainting"))

        try:
            for scene, files in _repainted(source, missing, look, machine, ray, tick):
                models = [
                    source.folder / bop.model_name(obj_id) for obj_id in source.sidecar(scene).fruit
                ]
                labels = [
                    p
                    for p in (source.folder / bop.scene_name(scene)).rglob("*.*")
                    if p.parent.name != "rgb"
                ]
                stage_scene(folder / STAGING, pack(source.folder, [*models, *labels]) | files)
                commit_scene(folder / STAGING, folder, scene)
                done += 1
                tick()
        finally:
            shutil.rmtree(folder / STAGING, ignore_errors=True)
    counts = Counter[str]()
    for scene in scenes:
        counts += count(
            read_document(folder / bop.scene_name(scene) / SIDECAR, list[InpaintRecord])
        )
    return dict(counts)


def settings(
    source: Dataset,
    report: Report,
    *,
    model: str | Path = MODEL,
    controlnet: str | Path = CONTROLNET,
    prompts: Prompts | dict[str, Any] | Path | str | None = None,
    steps: int | None = None,
    fast: bool = False,
    attempts: int = 3,
    keep_drifted: bool = False,
    seed: int = 0,
    batch_size: int = 4,
    precision: Any = "auto",
    low_memory: bool = False,
    download: bool = True,
) -> tuple[InpaintSettings, RuntimeSettings]:
    """Checked settings. A download is reported first, or refused without `download`."""
    given = Prompts(**prompts) if isinstance(prompts, dict) else prompts
    texts = {name: load_prompts(given, name) for name in source.manifest.categories}
    usual, strength = _FEW_STEPS if fast else _STEPS
    steps = usual if steps is None else steps
    look = checked(
        InpaintSettings(
            FORMAT_VERSION,
            str(model),
            str(controlnet),
            texts,
            steps,
            strength,
            attempts,
            keep_drifted,
            seed,
        )
    )
    machine = checked(RuntimeSettings(1 if low_memory else batch_size, precision, low_memory))
    for module in ("torch", "diffusers", "transformers", "accelerate"):
        require(module, "inpaint")
    from ...learn.inpainting import weights

    found = (
        weights.locate(look.model, weights.PIPELINE),
        weights.locate(look.controlnet, weights.CONTROLNET),
    )
    if notice := " ".join(one.notice() for one in found if one.missing):
        if not download:
            raise PlantPoseError(f"{notice} Tick Download to fetch it.")
        report(Progress(0, 1, "Downloading", notice=notice))
    return look, machine


def count(records: list[InpaintRecord]) -> Counter[str]:
    """Fruit that were `repainted`, `kept` or `small`, and rejected attempts by their outcome."""
    counts = Counter(attempt.outcome for record in records for attempt in record.attempts)
    counts["small"] = sum(not record.attempts for record in records)
    counts["kept"] = len(records) - counts["repainted"] - counts["small"]
    return counts


def summary(counts: dict[str, int]) -> str:
    known = Counter(counts)
    rejected = ", ".join(f"{known[why]} {why}" for why in ("drifted", "black", "flagged", "nan"))
    return (
        f"{known['repainted']} fruit were repainted. {known['kept']} failed every attempt and "
        f"{known['small']} were too small, and those keep their render. "
        f"Rejected attempts: {rejected}."
    )


def preview(dataset: str, scene: int, report: Report, **options: Any) -> str:
    """In a worker: report one frame before and after, with its fruit's outlines."""
    source = Dataset(dataset)
    if scene not in source.scenes():
        raise PlantPoseError(f"{dataset} has no scene {scene}.")
    sample = source.samples(scene)[0]
    look, machine = settings(source, report, **options)
    photos, records = repaint([sample], look, machine, lambda: report(Progress(0, 1, "Repainting")))
    pair = [sample.photo(), photos[sample.image]]
    for instance in sample.instances:
        pair = [draw_outline(photo, sample.mask(instance), GREEN) for photo in pair]
    path = Path(tempfile.mkdtemp(), "preview.jpg")
    write_file(path, jpeg_bytes(np.vstack(pair)))
    report(Progress(1, 1, "Repainting", picture=str(path)))
    return summary(count(records))


def _start(source: Dataset, folder: Path, run: _Run) -> None:
    shutil.rmtree(folder / STAGING, ignore_errors=True)
    begun = (folder / datasets.MARKER).exists() and Dataset(folder).scenes()
    if begun and (changes := differences(read_document(folder / MARKER, _Run), run)):
        raise PlantPoseError(
            f"{folder} was made with other settings: {'; '.join(changes[:4])}. "
            "Use the same ones to resume it, or choose a new folder."
        )
    write_file(folder / MARKER, json_bytes(run))
    shared = [
        source.folder / name for name in ("base.ply", "camera.json", "models/models_info.json")
    ]
    stage_scene(folder, source.header() | pack(source.folder, filter(Path.exists, shared)))
    for name in ("models", bop.SPLIT):
        (folder / name).mkdir(exist_ok=True)
    write_file(
        folder / datasets.MARKER, json_bytes(msgspec.structs.replace(source.manifest, photos="png"))
    )


def _repainted(
    source: Dataset,
    scenes: list[int],
    look: InpaintSettings,
    machine: RuntimeSettings,
    ray: str | None,
    tick: Callable[[], None],
) -> Iterator[tuple[int, dict[str, bytes]]]:
    if not ray:
        yield from ((scene, _scene_files(source, scene, look, machine, tick)) for scene in scenes)
        return
    from ..process.cluster import spread

    def parcels(slots: int) -> Iterator[tuple[int, dict[str, bytes]]]:
        for scene in scenes:
            yield scene, pack(source.folder, (source.folder / bop.scene_name(scene)).rglob("*.*"))

    for result in spread(ray, _on_node, (source.header(), look, machine), parcels, None):
        tick()
        yield from [result] if result else []


def _on_node(
    shared: tuple[dict[str, bytes], InpaintSettings, RuntimeSettings],
    parcel: tuple[int, dict[str, bytes]],
) -> tuple[int, dict[str, bytes]]:
    (header, look, machine), (scene, files) = shared, parcel
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        stage_scene(Path(scratch), header | files)
        return scene, _scene_files(Dataset(scratch), scene, look, machine, lambda: None)


def _scene_files(
    source: Dataset,
    scene: int,
    look: InpaintSettings,
    machine: RuntimeSettings,
    tick: Callable[[], None],
) -> dict[str, bytes]:
    """Photos are PNG, since JPEG would change the pixels around the fruit."""
    photos, records = repaint(source.samples(scene), look, machine, tick)
    files = {f"rgb/{image:06d}.png": png_bytes(photo) for image, photo in photos.items()}
    files[SIDECAR] = json_bytes(records)
    return {f"{bop.scene_name(scene)}/{name}": content for name, content in files.items()}
