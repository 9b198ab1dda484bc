"""Stable Diffusion inpainting under a depth ControlNet, through diffusers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
import transformers
from PIL import Image
from safetensors import SafetensorError

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...formats.files import reading

Inputs = tuple[Image.Image, Image.Image, Image.Image]
_EMBEDDINGS = (
    "prompt_embeds",
    "negative_prompt_embeds",
    "pooled_prompt_embeds",
    "negative_pooled_prompt_embeds",
)


class Inpainter:
    """`side` is the model's own resolution, and `remark` says where and how it runs."""

    def __init__(self, model: Path, controlnet: Path, precision: str, low_memory: bool) -> None:
        for library in (diffusers, transformers):
            library.utils.logging.set_verbosity_error()
            library.utils.logging.disable_progress_bar()
        device = (
            "cuda"
            if torch.cuda.is_available()
            else "mps"
            if torch.backends.mps.is_available()
            else "cpu"
        )
        half = device != "cpu" and precision != "full"
        self.remark = f"Running on {device} in {'half' if half else 'full'} precision."
        if precision == "half" and not half:
            self.remark += " Half precision needs a GPU."
        self._device, dtype = device, torch.float16 if half else torch.float32
        large = (model / "text_encoder_2").is_dir()
        kind = (
            "StableDiffusionXLControlNetInpaintPipeline"
            if large
            else "StableDiffusionControlNetInpaintPipeline"
        )
        with _enough_memory():
            control = _load(diffusers.ControlNetModel, controlnet, dtype)
            self.pipeline = pipeline = _load(
                getattr(diffusers, kind), model, dtype, controlnet=control
            )
            if control.config.cross_attention_dim != pipeline.unet.config.cross_attention_dim:
                raise PlantPoseError(
                    f"The ControlNet {controlnet} was made for another family of models."
                )
            pipeline.scheduler = diffusers.DPMSolverMultistepScheduler.from_config(
                pipeline.scheduler.config
            )
            pipeline.set_progress_bar_config(disable=True)
            if low_memory:
                pipeline.vae.enable_tiling()
            if low_memory and device == "cuda":
                pipeline.enable_model_cpu_offload()
            else:
                pipeline.to(device)
        self.side = int(pipeline.unet.config.sample_size * pipeline.vae_scale_factor)
        self._embed = lru_cache(maxsize=256)(self._encode)

    def paint(
        self,
        inputs: Sequence[Inputs],
        prompts: Sequence[tuple[str, str]],
        seeds: Sequence[int],
        **options: Any,
    ) -> list[Array | str]:
        """Each picture's bytes, or what is wrong with it: `flagged`, `nan` or `black`.

        A prompt comes with its negative. `options` go to the pipeline.
        """
        images, masks, controls = map(list, zip(*inputs, strict=True))
        with _enough_memory():
            embeddings = zip(*(self._embed(*pair) for pair in prompts), strict=True)
            result = self.pipeline(
                image=images,
                mask_image=masks,
                control_image=controls,
                height=self.side,
                width=self.side,
                # On the CPU, so that a seed means the same on every device.
                generator=[torch.Generator().manual_seed(seed) for seed in seeds],
                output_type="np",
                **{
                    name: torch.cat(parts)
                    for name, parts in zip(_EMBEDDINGS, embeddings, strict=False)
                },
                **options,
            )
        flags = getattr(result, "nsfw_content_detected", None) or [False] * len(seeds)
        return [_checked(image, flag) for image, flag in zip(result.images, flags, strict=True)]

    @torch.no_grad()
    def _encode(self, prompt: str, negative: str) -> tuple[Any, ...]:
        return tuple(
            self.pipeline.encode_prompt(
                prompt=prompt,
                device=self._device,
                num_images_per_prompt=1,
                do_classifier_free_guidance=True,
                negative_prompt=negative,
            )
        )


def _load(kind: Any, folder: Path, dtype: Any, **parts: Any) -> Any:
    variant = "fp16" if any(folder.rglob("*.fp16.safetensors")) else None
    with reading(f"the model in {folder}", KeyError, TypeError, AttributeError, SafetensorError):
        return kind.from_pretrained(
            folder,
            dtype=dtype,
            variant=variant,
            use_safetensors=True,
            local_files_only=True,
            **parts,
        )


def _checked(image: Array, flagged: bool) -> Array | str:
    brightest = image.max()
    if flagged or not np.isfinite(brightest) or brightest < 0.02:
        return "flagged" if flagged else "black" if brightest < 0.02 else "nan"
    return (image * 255 + 0.5).astype(np.uint8)


@contextmanager
def _enough_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and "memory" not in str(error).lower():
            raise
        raise PlantPoseError(
            "There is too little memory for this model. "
            "Try the low-memory mode, or a smaller batch.",
            parameters=["low_memory", "batch_size"],
        ) from error
