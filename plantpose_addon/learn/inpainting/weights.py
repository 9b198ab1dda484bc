"""Finding a diffusion model's files, on the Hub or in a folder. Only safetensors are taken."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub as hub

from ...core.errors import PlantPoseError
from ...formats.files import read_document

PIPELINE, CONTROLNET = "model_index.json", "config.json"
_LIBRARIES = (None, "diffusers", "transformers", "stable_diffusion")


@dataclass(frozen=True)
class Weights:
    """`missing` is the bytes still to download."""

    source: str
    index: str
    files: tuple[str, ...] = ()
    missing: int = 0
    licence: str = ""

    def notice(self) -> str:
        size = (
            f"{self.missing / 1e9:.1f} GB" if self.missing > 1e8 else f"{self.missing / 1e6:.0f} MB"
        )
        return f"{self.source} is a download of {size}, under the licence {self.licence}."

    def fetch(self) -> Path:
        folder = Path(self.source)
        if self.files:
            try:
                folder = Path(hub.snapshot_download(self.source, allow_patterns=list(self.files)))
            except Exception as error:
                # The hub's clients raise many kinds.
                raise _unreachable(self.source, error) from error
        if not (folder / self.index).is_file() or not any(folder.rglob("*.safetensors")):
            kind = "a diffusers pipeline" if self.index == PIPELINE else "a ControlNet"
            raise PlantPoseError(
                f"{self.source} is not {kind}: that needs {self.index} and safetensors weights. "
                "Give a folder made by `save_pretrained`, or a Hub id."
            )
        index = read_document(folder / self.index, dict[str, Any])
        parts = [v for v in index.values() if isinstance(v, list)] if self.index == PIPELINE else []
        if any(len(part) == 2 and part[0] not in _LIBRARIES for part in parts) or any(
            folder.glob("*/*.py")
        ):
            raise PlantPoseError(
                f"{self.source} brings code of its own, which PLANTPose does not run."
            )
        return folder


def locate(source: str, index: str) -> Weights:
    """Asks the Hub what a model weighs, without downloading it. Offline, the cache serves."""
    if Path(source).exists():
        return Weights(source, index)
    if source.count("/") != 1 or source.startswith((".", "/", "~")) or "\\" in source:
        raise PlantPoseError(
            f"There is no folder {source}, and it is not a Hub id like owner/name."
        )
    try:
        info = hub.model_info(source, files_metadata=True, timeout=20)
    except Exception as error:
        cached = hub.try_to_load_from_cache(source, index)
        if isinstance(cached, str):
            return Weights(str(Path(cached).parent), index)
        raise _unreachable(source, error) from error
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
    files = wanted_files(list(sizes), index)
    missing = sum(sizes[name] for name in files if not hub.try_to_load_from_cache(source, name))
    return Weights(
        source, index, files, missing, getattr(info.card_data, "license", None) or "on its Hub page"
    )


def wanted_files(names: list[str], index: str) -> tuple[str, ...]:
    """Settings, and one copy of each part's weights: the half-precision one if there is one."""
    parts = [name for name in names if name == index or name.count("/") == (index == PIPELINE)]
    half = {name.replace(".fp16", "") for name in parts if name.endswith(".fp16.safetensors")}
    kinds = (".json", ".txt", ".safetensors")
    return tuple(
        name
        for name in parts
        if name.endswith(kinds) and name not in half and "non_ema" not in name
    )


def _unreachable(source: str, error: Exception) -> PlantPoseError:
    cause = str(error).strip().partition("\n")[0]
    return PlantPoseError(
        f"Cannot download {source}: {cause} Check its name and your connection, "
        "or download it elsewhere and give its folder."
    )
