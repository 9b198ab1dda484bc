"""The focal length in a photo's EXIF data."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Base

from .cameras import FILM_DIAGONAL_MM

# The millimetres in each `FocalPlaneResolutionUnit`. EXIF's default is the inch.
_INCH = 2
_UNIT_MM = {_INCH: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}
# A sensor's diagonal lies between a small phone's and a medium format camera's.
_SENSOR_DIAGONAL_MM = (4.0, 70.0)
# Rounding changes a scaled photo's aspect ratio by less than this share, and a crop by more.
_ASPECT_TOLERANCE = 0.01


def film_focal_mm(image: Image.Image) -> float | None:
    """A photo's 35 mm equivalent focal length, if its EXIF data states or implies one."""
    exif = image.getexif().get_ifd(IFD.Exif)
    if stated_mm := _positive(exif, Base.FocalLengthIn35mmFilm):
        return stated_mm

    focal_mm = _positive(exif, Base.FocalLength)
    pixels_per_unit = _positive(exif, Base.FocalPlaneXResolution)
    unit_mm = _UNIT_MM.get(exif.get(Base.FocalPlaneResolutionUnit, _INCH))
    if not (focal_mm and pixels_per_unit and unit_mm):
        return None
    diagonal_mm = float(np.hypot(*_size_on_sensor(exif, image.size))) / pixels_per_unit * unit_mm
    low, high = _SENSOR_DIAGONAL_MM
    # An editor that scales a photo may change its recorded size, and leave the resolution stale.
    if not low <= diagonal_mm <= high:
        return None
    return focal_mm * FILM_DIAGONAL_MM / diagonal_mm


def _size_on_sensor(exif: Mapping[int, Any], size: tuple[int, int]) -> tuple[float, float]:
    """The photo's size in the pixels that the resolution counts: those before any scaling."""
    width = _positive(exif, Base.ExifImageWidth)
    height = _positive(exif, Base.ExifImageHeight)
    if not (width and height):
        return size
    aspect = max(width, height) / min(width, height)
    is_scaled = np.isclose(max(size) / min(size), aspect, rtol=_ASPECT_TOLERANCE)
    return (width, height) if is_scaled else size


def _positive(exif: Mapping[int, Any], tag: int) -> float | None:
    """A tag's number. Cameras write 0, or 0/0, for one that they do not know."""
    value = exif.get(tag)
    if isinstance(value, Real) and 0 < float(value) < np.inf:
        return float(value)
    return None
