"""Repainting the fruit of one scene, under the drift guard."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from ...core.arrays import Array
from ...core.settings import Settings
from ...core.synthesis.drift import MAX_DRIFT, drift
from ...core.synthesis.inpaint_crop import InpaintCrop
from ...formats.dataset import Instance, Sample
from ...formats.prompts import Prompts

MODEL = "stable-diffusion-v1-5/stable-diffusion-inpainting"
CONTROLNET = "lllyasviel/control_v11f1p_sd15_depth"
MIN_PIXELS = 100


class InpaintSettings(Settings, frozen=True):
    """All that decides the pictures, and so must stay the same for a run to resume."""

    format_version: int
    model: str
    controlnet: str
    prompts: dict[str, Prompts]
    steps: Annotated[int, Meta(ge=2, le=1000)]
    strength: Annotated[float, Meta(ge=0.5, le=1)]
    attempts: Annotated[int, Meta(ge=1, le=20)]
    keep_drifted: bool
    seed: Annotated[int, Meta(ge=0)]


class RuntimeSettings(Settings, frozen=True):
    batch_size: Annotated[int, Meta(ge=1, le=256)]
    precision: Literal["auto", "half", "full"]
    low_memory: bool


class Attempt(Struct):
    """`outcome` is `repainted`, `drifted`, `black`, `flagged` or `nan`."""

    seed: int
    outcome: str
    drift: float | None


class InpaintRecord(Struct):
    """One fruit in one image. If no attempt was `repainted`, it keeps its render."""

    image: int
    obj_id: int
    model: str
    prompt: str
    attempts: list[Attempt]


@dataclass(frozen=True, eq=False)
class _Task:
    sample: Sample
    patch: InpaintCrop
    record: InpaintRecord
    negative: str
    rng: np.random.Generator


@lru_cache(maxsize=1)
def painter_for(model: str, controlnet: str, machine: RuntimeSettings) -> Any:
    from ...learn.inpainting.diffusion import Inpainter
    from ...learn.inpainting.weights import CONTROLNET, PIPELINE, locate

    folders = locate(model, PIPELINE).fetch(), locate(controlnet, CONTROLNET).fetch()
    return Inpainter(*folders, machine.precision, machine.low_memory)


def repaint(
    samples: list[Sample],
    look: InpaintSettings,
    machine: RuntimeSettings,
    tick: Callable[[], None] = lambda: None,
) -> tuple[dict[int, Array], list[InpaintRecord]]:
    """Each image's new photo, and what became of each fruit that shows."""
    painter = painter_for(look.model, look.controlnet, machine)
    photos, records, waiting = {}, [], []
    for sample in samples:
        photo, depth = sample.photo(), sample.depth()
        photos[sample.image] = photo.copy()
        for instance in sample.instances:
            if instance.info.px_count_visib:
                task = _task(
                    sample, instance, InpaintCrop.around(photo, sample.mask(instance), depth), look
                )
                records.append(task.record)
                waiting += [task] if instance.info.px_count_visib >= MIN_PIXELS else []

    def on_step(pipeline: Any, step: int, timestep: Any, tensors: dict[str, Any]) -> dict[str, Any]:
        tick()
        return tensors

    while waiting:
        batch, waiting = waiting[: machine.batch_size], waiting[machine.batch_size :]
        seeds = [int(task.rng.integers(2**31)) for task in batch]
        results = painter.paint(
            [task.patch.inputs(painter.side) for task in batch],
            [(task.record.prompt, task.negative) for task in batch],
            seeds,
            num_inference_steps=look.steps,
            strength=look.strength,
            controlnet_conditioning_scale=1.0,
            callback_on_step_end=on_step,
        )
        for task, seed, result in zip(batch, seeds, results, strict=True):
            attempt = Attempt(seed, result if isinstance(result, str) else "repainted", None)
            if not isinstance(result, str):
                fitted = task.patch.fitted(result)
                attempt.drift = drift(task.patch.photo, fitted, task.patch.mask)
                if look.keep_drifted or attempt.drift <= MAX_DRIFT:
                    task.patch.paste(fitted, photos[task.sample.image])
                else:
                    attempt.outcome = "drifted"
            task.record.attempts.append(attempt)
            if attempt.outcome != "repainted" and len(task.record.attempts) < look.attempts:
                waiting.append(task)
    return photos, records


def _task(sample: Sample, instance: Instance, patch: InpaintCrop, look: InpaintSettings) -> _Task:
    rng = np.random.default_rng([look.seed, sample.scene, sample.image, instance.index])
    name = instance.category.name
    prompt = look.prompts[name].draw(name, instance.ripeness, rng)
    record = InpaintRecord(sample.image, instance.obj_id, look.model, prompt, [])
    return _Task(sample, patch, record, look.prompts[name].negative, rng)
