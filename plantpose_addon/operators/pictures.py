"""Pictures in panels. They are previews, not images, so they add nothing to the user's file."""

from pathlib import Path
from typing import TYPE_CHECKING

import bpy.utils.previews

if TYPE_CHECKING:
    from ..core.arrays import Array

_SIDE_PX = 256

_previews: bpy.utils.previews.ImagePreviewCollection | None = None
# The stamp of each picture that is shown, by its name.
_stamps: dict[str, object] = {}


def icon(name: str) -> int:
    """The icon id by which a panel draws a picture, or 0 if there is no such picture."""
    if _previews is None or name not in _stamps:
        return 0
    return _previews[name].icon_id


def show_file(name: str, path: Path) -> None:
    """Show an image file, if it exists. It is read again only when it has changed."""
    from ..formats.imaging.images import read_photo

    if not path.exists():
        return
    stamp = (path, path.stat().st_mtime_ns)
    if _stamps.get(name) != stamp:
        show(name, read_photo(path), stamp)


def show_curve(name: str, values: list[float]) -> None:
    """Show a plot of a growing list. It is drawn again only when the list has grown."""
    from ..core.display.drawing import draw_curve

    stamp = len(values)
    if _stamps.get(name) != stamp:
        show(name, draw_curve(values, _SIDE_PX), stamp)


def show(name: str, pixels: "Array", stamp: object) -> None:
    """Show 8-bit RGB pixels (H, W, 3). `stamp` is any value that changes with the picture."""
    import numpy as np
    from PIL import Image, ImageOps

    image = ImageOps.contain(Image.fromarray(pixels), (_SIDE_PX, _SIDE_PX)).convert("RGBA")
    # A preview's rows run upwards, and each of its pixels is one 32-bit number.
    rows_upwards = np.asarray(image)[::-1].copy()
    preview = _preview(name)
    preview.image_size = image.size
    preview.image_pixels.foreach_set(rows_upwards.view(np.int32).ravel())
    _stamps[name] = stamp


def hide(*names: str) -> None:
    """Stop showing these pictures."""
    for name in names:
        _stamps.pop(name, None)


def close() -> None:
    """Free all pictures."""
    global _previews
    _stamps.clear()
    if _previews is not None:
        bpy.utils.previews.remove(_previews)
        _previews = None


def _preview(name: str) -> bpy.types.ImagePreview:
    global _previews
    if _previews is None:
        _previews = bpy.utils.previews.new()
    if name not in _previews:
        _previews.new(name)
    return _previews[name]
