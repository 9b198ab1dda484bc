"""Prompt sets for retexturing, as TOML."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from .. import presets
from ..core.errors import PlantPoseError
from ..core.settings import Settings
from .files import checked, read_document

Texts = Annotated[tuple[str, ...], Meta(min_length=1)]

# The ripeness, from 0 to 1, at which each stage begins.
_RIPE_FROM = 0.25
_ROTTEN_FROM = 0.65
_GENERAL_PRESET = "any"


class Prompts(Settings, frozen=True):
    """The texts that prompts are made of, in which `{fruit}` stands for the fruit's name.

    A prompt is one text of the fruit's stage of ripeness, one blemish and the style.
    """

    unripe: Texts
    ripe: Texts
    rotten: Texts
    blemishes: Texts = ("",)
    style: str = "photograph, natural light, sharp skin detail"
    negative: str = "drawing, cartoon, render, plastic, text, sticker, sliced, peeled, blurry"

    def sample(self, fruit: str, ripeness: float | None, rng: np.random.Generator) -> str:
        """A random prompt of the stage that the ripeness label names, so that it stays true.

        A fruit with no such label gets a random stage.
        """
        if ripeness is None:
            ripeness = rng.random()
        stage = _choose(self._stage_texts(ripeness), rng)
        blemish = _choose(self.blemishes, rng)
        prompt = ", ".join(text for text in (stage, blemish, self.style) if text)
        return prompt.replace("{fruit}", fruit)

    def _stage_texts(self, ripeness: float) -> Texts:
        if ripeness < _RIPE_FROM:
            return self.unripe
        if ripeness < _ROTTEN_FROM:
            return self.ripe
        return self.rotten


def load_prompts(source: Prompts | dict[str, Any] | Path | str | None, fruit: str) -> Prompts:
    """The prompts of a file, a preset or a dict with a file's keys.

    With no source they are the fruit's own, or else general ones.
    """
    if isinstance(source, dict):
        try:
            return msgspec.convert(source, Prompts)
        except msgspec.ValidationError as error:
            raise PlantPoseError(f"Invalid prompts: {error}.", parameters=["prompts"]) from error
    if isinstance(source, Prompts):
        return checked(source)
    if not source:
        source = fruit if fruit in presets.files("prompts") else _GENERAL_PRESET
    return read_document(presets.find("prompts", source), Prompts)


def _choose(texts: Texts, rng: np.random.Generator) -> str:
    return texts[rng.integers(len(texts))]
