"""Camera files."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import yaml

from .. import presets
from ..core.camera import Camera
from ..core.errors import PlantPoseError
from ..core.lens import Lens
from .files import read_document, reading

DEFAULT_CAMERA = "realsense-d435"

# For photos that say nothing of their camera: a phone's main lens, as on 35 mm film.
TYPICAL_FOCAL_MM = 28.0
_FILM_DIAGONAL_MM = 43.27

CameraSource = Lens | Camera | Path | str


class _Distortion(msgspec.Struct):
    distortion: tuple[float, ...] = ()


def load_lens(source: CameraSource) -> Lens:
    """A camera, given as itself, a preset's name, BOP's JSON or ROS's `camera_info` YAML."""
    if isinstance(source, Lens | Camera):
        return source if isinstance(source, Lens) else Lens(source)
    path = presets.find("cameras", source)
    if path.suffix.lower() not in (".yaml", ".yml"):
        return Lens(read_document(path, Camera), read_document(path, _Distortion).distortion)
    with reading(path, yaml.YAMLError, PlantPoseError, TypeError, AttributeError):
        return _from_ros(next(yaml.safe_load_all(path.read_bytes()), {}) or {})


def load_camera(source: CameraSource) -> Camera:
    return load_lens(source).camera


def fit_lens(lens: Lens, width: int, height: int, photo: Path | str) -> Lens:
    """The camera for a photo, which may have been scaled but not cropped or turned."""
    camera = lens.camera
    if abs(width * camera.height / camera.width - height) > 1:
        raise PlantPoseError(
            f"{photo} is {width}×{height}, but the camera is {camera.width}×{camera.height}, "
            "which is another shape. Give the camera that took it."
        )
    return Lens(camera.resized(width, height), lens.distortion)


def film_camera(focal_mm: float, width: int, height: int) -> Camera:
    """The camera with this focal length's view on 35 mm film."""
    return Camera.centred(
        float(focal_mm * np.hypot(width, height) / _FILM_DIAGONAL_MM), width, height
    )


def _from_ros(info: dict[str, Any]) -> Lens:
    """Calibration files and `rostopic echo` name the same fields differently."""

    def field(*names: str) -> Any:
        for name in names:
            if name in info:
                return (
                    info[name]["data"]
                    if isinstance(info[name], dict) and "data" in info[name]
                    else info[name]
                )
        raise ValueError(f"it has no `{names[0]}`.")

    if info.get("distortion_model") not in (None, "", "plumb_bob", "rational_polynomial"):
        raise ValueError(f"the distortion model {info['distortion_model']} is not supported.")
    K = np.array(field("camera_matrix", "K", "k"), dtype=float).reshape(3, 3)
    size = int(field("image_width", "width")), int(field("image_height", "height"))
    distortion = field("distortion_coefficients", "D", "d")
    return Lens(Camera.from_matrix(K, *size), tuple(map(float, distortion)))
