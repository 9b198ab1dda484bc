"""Retexturing prompts as a flat list of lines, which is how a user edits them in Blender."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...formats.dataset import Dataset
from ...formats.prompts import Prompts, load_prompts

# These fields of `Prompts` are one text each. The others list alternatives.
_SINGLE_TEXTS = ("style", "negative")


class PromptLine(NamedTuple):
    """One text, and the name of the field of `Prompts` that it belongs to."""

    kind: str
    text: str


def default_lines(dataset: Path) -> list[PromptLine]:
    """The shipped prompts for a dataset's category, or the general ones if it has several."""
    categories = Dataset(dataset).manifest.categories
    fruit = categories[0] if len(categories) == 1 else "any"
    prompts = load_prompts(None, fruit)
    lines = []
    for kind in Prompts.__struct_fields__:
        if kind in _SINGLE_TEXTS:
            lines.append(PromptLine(kind, getattr(prompts, kind)))
        else:
            lines += [PromptLine(kind, text) for text in getattr(prompts, kind)]
    return lines


def prompts_document(lines: Sequence[PromptLine]) -> dict[str, list[str] | str]:
    """The lines as they would stand in a TOML file of prompts."""
    document: dict[str, list[str] | str] = {}
    for kind in Prompts.__struct_fields__:
        texts = [line.text.strip() for line in lines if line.kind == kind]
        document[kind] = ", ".join(texts) if kind in _SINGLE_TEXTS else texts
    if not document["blemishes"]:
        # Every prompt takes one blemish, so having none is written as an empty one.
        document["blemishes"] = [""]
    return document
