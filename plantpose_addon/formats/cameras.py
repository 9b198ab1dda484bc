"""Camera files."""

from pathlib import Path

from .. import presets
from ..core.camera import Camera
from ..core.errors import PlantPoseError
from .files import read_document

DEFAULT_CAMERA = "realsense-d435"


def load_camera(source: Camera | Path | str) -> Camera:
    """A camera, given as itself, a preset's name or a BOP `camera.json`."""
    if isinstance(source, Camera):
        return source
    return read_document(presets.find("cameras", source), Camera)


def fit_camera(camera: Camera, width: int, height: int, photo: Path | str) -> Camera:
    """The camera for a photo, which may have been scaled but not cropped or turned."""
    if abs(width * camera.height / camera.width - height) > 1:
        raise PlantPoseError(
            f"{photo} is {width}×{height}, but the camera is {camera.width}×{camera.height}, "
            "which is another shape. Give the camera that took it."
        )
    return camera.resized(width, height)
