"""Loading a camera, and fitting it to a photo."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ... import presets
from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.camera import Camera
from ...core.geometry.lens import Lens
from ...core.geometry.orientation import UPRIGHT, turned_size
from ..files import reading
from .calibration import is_centred, lens_from, require_possible
from .camera_files import read_camera_file

CameraSource = Lens | Camera | Path | str | Mapping[str, Any] | Array | Sequence[Sequence[float]]

DEFAULT_CAMERA = "realsense-d435"

# For photos without EXIF data: the 35 mm equivalent focal length of a phone's main lens.
TYPICAL_FOCAL_MM = 28.0
FILM_DIAGONAL_MM = 43.27

# A file's fields can hold anything, and `Camera` and `Lens` check their own values.
_MALFORMED_FIELD_ERRORS = (PlantPoseError, TypeError, AttributeError, OverflowError)


def load_camera(source: CameraSource) -> Camera:
    """Load a pinhole camera: `fx`, `fy`, `cx`, `cy`, `width` and `height`, all in pixels.

    It has OpenCV's axes, with pixel centres on integers. The file's distortion is left out, so
    give `Predictor` the file itself to have photos undistorted.

    Args:
        source: A preset's name such as `realsense-d435`, a camera file that has the image's size,
            or a dict of such a file's fields. A `Camera` is returned as it is.
    """
    lens = load_lens(source)
    if lens.sizing == "unknown":
        raise PlantPoseError(
            f"With no photo to give the size, {_name_of(source)} needs `width` and `height`.",
            parameters=["camera"],
        )
    return lens.camera


def load_lens(source: CameraSource) -> Lens:
    """All that a source says of a camera. It may also be a 3×3 matrix, or a file with no size."""
    if isinstance(source, Lens):
        return source
    document: Any = source
    name = _name_of(source)
    if isinstance(source, Path | str):
        document = read_camera_file(presets.find("cameras", source))
    with reading(name, *_MALFORMED_FIELD_ERRORS):
        if isinstance(source, Camera):
            require_possible(source)
            return Lens(source)
        try:
            return lens_from(document)
        except KeyError as error:
            raise ValueError(f"it has no `{error.args[0]}`.") from None


def has_aspect_ratio(camera: Camera, width: int, height: int) -> bool:
    """Whether an image of this size is the camera's own image scaled, to within one pixel."""
    return abs(width * camera.height / camera.width - height) <= 1


def resized_lens(
    lens: Lens, width: int, height: int, photo: Path | str, orientation: int = UPRIGHT
) -> Lens:
    """The lens for an upright photo of this size, which may have been scaled but not cropped.

    The camera is the sensor's, so it turns by the photo's EXIF `orientation`. Only if it has the
    upright photo's shape and not the stored one's is it taken to be upright already.
    """
    if lens.orientation == UPRIGHT:
        stored = _camera_for(lens, *turned_size((width, height), orientation))
        if stored is not None:
            return replace(lens, camera=stored, sizing="scaled").turned(orientation)
    upright = _camera_for(lens, width, height)
    if upright is not None:
        return replace(lens, camera=upright, sizing="scaled")

    camera = lens.camera
    if lens.sizing == "unknown":
        cause = (
            f"the camera's principal point ({camera.cx:g}, {camera.cy:g}) belongs to another size, "
            f"of about {camera.width}×{camera.height}. Give it its `width` and `height`."
        )
    else:
        cause = (
            f"the camera is {camera.width}×{camera.height}, which is another shape. "
            "Give the camera that took it."
        )
    raise PlantPoseError(f"{photo} is {width}×{height}, but {cause}", parameters=["camera"])


def film_camera(focal_mm: float, width: int, height: int) -> Camera:
    """The camera that has this 35 mm equivalent focal length and image size."""
    focal = float(focal_mm * np.hypot(width, height) / FILM_DIAGONAL_MM)
    return Camera.centred(focal, width, height)


def _camera_for(lens: Lens, width: int, height: int) -> Camera | None:
    """The lens's camera for an image of this size, or None if it cannot have taken that."""
    camera = lens.camera
    if lens.sizing == "unknown":
        fits = is_centred(camera.cx, camera.cy, (width, height))
        return replace(camera, width=width, height=height) if fits else None
    if lens.sizing == "cropped" and not has_aspect_ratio(camera, width, height):
        wide_height = camera.width * 9 // 16
        camera = camera.cropped(0, (camera.height - wide_height) / 2, camera.width, wide_height)
    return camera.resized(width, height) if has_aspect_ratio(camera, width, height) else None


def _name_of(source: CameraSource) -> str:
    return str(source) if isinstance(source, Path | str) else "the camera"
