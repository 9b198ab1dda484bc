"""Prompt sets for retexturing, as TOML."""

from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta

from .. import presets
from ..core.settings import Settings
from .files import checked, read_document

Texts = Annotated[tuple[str, ...], Meta(min_length=1)]
STAGES = ("unripe", "ripe", "rotten")
_RIPE_FROM, _ROTTEN_FROM = 0.25, 0.65


class Prompts(Settings, frozen=True):
    """A prompt is one text of the stage, one blemish and the style. `{fruit}` is the name."""

    unripe: Texts
    ripe: Texts
    rotten: Texts
    blemishes: Texts = ("",)
    style: str = "photograph, natural light, sharp skin detail"
    negative: str = "drawing, cartoon, render, plastic, text, sticker, sliced, peeled, blurry"

    def draw(self, fruit: str, ripeness: float | None, rng: np.random.Generator) -> str:
        """The stage follows the fruit's ripeness label, so that the label stays true."""
        stage = np.digitize(
            rng.random() if ripeness is None else ripeness, [_RIPE_FROM, _ROTTEN_FROM]
        )
        parts = [
            texts[rng.integers(len(texts))]
            for texts in (getattr(self, STAGES[stage]), self.blemishes)
        ]
        return ", ".join(filter(None, [*parts, self.style])).replace("{fruit}", fruit)


def load_prompts(source: Prompts | Path | str | None, fruit: str) -> Prompts:
    """With no source, those for the fruit's name, or general ones."""
    if isinstance(source, Prompts):
        return checked(source)
    source = source or (fruit if fruit in presets.files("prompts") else "any")
    return read_document(presets.find("prompts", source), Prompts)
