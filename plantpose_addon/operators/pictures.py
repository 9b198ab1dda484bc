"""Pictures in panels. They are previews, not images, so they add nothing to the user's file."""

from pathlib import Path
from typing import Any

import bpy.utils.previews

_SIDE = 256

_previews: list[Any] = []
_shown: dict[str, object] = {}


def icon(name: str) -> int:
    """0 if there is no such picture."""
    return _previews[0][name].icon_id if name in _shown else 0


def show_file(name: str, path: Path) -> None:
    from ..formats.imaging.images import read_photo

    if path.exists() and _shown.get(name) != (stamp := (path, path.stat().st_mtime_ns)):
        show(name, read_photo(path), stamp)


def show_curve(name: str, values: list[float]) -> None:
    from ..core.display.drawing import draw_curve

    if _shown.get(name) != len(values):
        show(name, draw_curve(values, _SIDE), len(values))


def forget(*names: str) -> None:
    for name in names:
        _shown.pop(name, None)


def close() -> None:
    _shown.clear()
    while _previews:
        bpy.utils.previews.remove(_previews.pop())


def show(name: str, pixels: Any, stamp: object) -> None:
    """`stamp` tells whether the picture has changed."""
    import numpy as np
    from PIL import Image, ImageOps

    if not _previews:
        _previews.append(bpy.utils.previews.new())
    image = ImageOps.contain(Image.fromarray(pixels), (_SIDE, _SIDE)).convert("RGBA")
    preview = _previews[0].get(name) or _previews[0].new(name)
    preview.image_size = image.size
    preview.image_pixels.foreach_set(np.asarray(image)[::-1].copy().view(np.int32).ravel())
    _shown[name] = stamp
