"""Reading a user's file of boxes: JSON with a list of boxes for each photo."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from .files import read_text, reading

_LAYOUT = '{"photo.jpg": [[x0, y0, x1, y1]]}'


def read_boxes(path: Path) -> dict[str, list[Any]]:
    """Each photo's list, by its key. The items are unchecked, so one bad box spoils no others."""
    with reading(path):
        text = read_text(path)
        if not text.strip():
            raise ValueError("it is empty.")
        try:
            document = json.loads(text, object_pairs_hook=_without_repeated_keys)
        except json.JSONDecodeError as error:
            raise ValueError(f"it is not valid JSON. {error}.") from error
        if not isinstance(document, dict):
            raise ValueError(f"it must have the layout {_LAYOUT}.")
    return {key: entry if isinstance(entry, list) else [entry] for key, entry in document.items()}


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON's parsers keep only the last of two equal keys, which would lose the first's boxes."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"it has the key {key} more than once. Put its boxes in one list.")
    return dict(pairs)
