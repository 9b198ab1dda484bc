"""Depth images: 16-bit PNG or TIFF, EXR and NPY."""

import re
from pathlib import Path

import numpy as np

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ..files import reading
from .images import read_values

SUFFIXES = (".png", ".tif", ".tiff", ".exr", ".npy")
MAX_PIXELS = 64_000_000
# Renderers write a huge number for the sky.
_FARTHEST = 1000.0
_COLOUR_WORD = re.compile(r"colou?r|rgb", re.IGNORECASE)


def read_depth(path: Path, mm_per_unit: float | None = None) -> Array:
    """Z in metres, with 0 for no reading. Whole numbers default to mm, others to metres."""
    if mm_per_unit is not None and not 0 < mm_per_unit < np.inf:
        raise PlantPoseError(f"The depth scale must be more than 0, not {mm_per_unit}.")
    values = _values(path)
    if values.ndim == 3 and (values[..., :3] == values[..., :1]).all():
        values = values[..., 0]
    if values.ndim != 2 or values.dtype.kind not in "uif" or values.dtype.itemsize < 2:
        raise PlantPoseError(
            f"{path} is not a depth image: it needs one number for each pixel, of 16 bits or more. "
            "Save the raw depth, not a coloured view of it."
        )
    metres = values * ((mm_per_unit or (1000 if values.dtype.kind == "f" else 1)) / 1000)
    return cleaned(metres)


def cleaned(metres: Array) -> Array:
    return np.where((metres > 0) & (metres < _FARTHEST), metres, 0).astype(float)


def depth_beside(photo: Path, folder: Path | None = None) -> Path | None:
    """The depth image that is named after a photo: in `folder`, next to it or in `../depth`."""
    renamed = [_COLOUR_WORD.sub(word, photo.stem) for word in ("depth", "Depth")]
    stems = [*renamed, f"{photo.stem}_depth", f"{photo.stem}-depth", photo.stem]
    for place in [folder] if folder else [photo.parent, photo.parent.parent / "depth"]:
        for stem in stems:
            if place == photo.parent and stem == photo.stem:
                continue
            for suffix in (*SUFFIXES, *map(str.upper, SUFFIXES)):
                if (path := place / f"{stem}{suffix}").is_file():
                    return path
    return None


def _values(path: Path) -> Array:
    if path.suffix.lower() == ".npy":
        # NumPy lets its tokeniser's exceptions out of a damaged header.
        with reading(path, Exception):
            values = np.load(path, mmap_mode="r", allow_pickle=False)
            if values.size > MAX_PIXELS:
                raise ValueError("it has over 64 megapixels.")
            return np.array(values)
    if path.suffix.lower() != ".exr":
        return read_values(path)
    try:
        import OpenEXR
    except ImportError:
        raise PlantPoseError(f"Inside Blender, {path.name} must be a PNG or NPY file.") from None
    with reading(path, RuntimeError, IndexError):
        path.stat()
        low, high = OpenEXR.File(str(path), header_only=True).header()["dataWindow"]
        if np.prod(np.subtract(high, low, dtype=float)) > MAX_PIXELS:
            raise ValueError("it has over 64 megapixels.")
        file = OpenEXR.File(str(path), separate_channels=True)
        channels = {n: c.pixels for part in file.parts for n, c in part.channels.items()}
        named = [n for n in channels if n == "Z" or "depth" in n.lower()]
        return np.stack([channels[n] for n in named[:1] or channels if n != "A"], axis=-1)
