"""Camera files."""

import re
from pathlib import Path
from typing import Any, cast
from xml.etree import ElementTree

import msgspec
import numpy as np
import yaml

from ... import presets
from ...core.errors import PlantPoseError
from ...core.geometry.camera import Camera
from ...core.geometry.lens import Lens
from ..files import read_document, reading

DEFAULT_CAMERA = "realsense-d435"

# For photos that say nothing of their camera: a phone's main lens, as on 35 mm film.
TYPICAL_FOCAL_MM = 28.0
_FILM_DIAGONAL_MM = 43.27
_MAX_BYTES = 10**6

CameraSource = Lens | Camera | Path | str


class _Distortion(msgspec.Struct):
    distortion: tuple[float, ...] = ()


class _Loader(yaml.SafeLoader):
    """OpenCV tags its matrices, which are plain mappings."""

    def fetch_alias(self) -> None:
        # A few lines of them can stand for gigabytes.
        raise ValueError("a camera file has no use for YAML's aliases.")


_Loader.add_constructor(
    "tag:yaml.org,2002:opencv-matrix",
    lambda loader, node: loader.construct_mapping(cast(Any, node), True),
)
# The models that are OpenCV's, as ROS and RealSense name them once case and punctuation are gone.
_MODELS = re.compile(
    "(distortion)?(none|plumbbob|rationalpolynomial|(inverse|modified)?brownconrady)?"
)


def load_lens(source: CameraSource) -> Lens:
    """A camera, given as itself, a preset's name, or a BOP, ROS, RealSense or OpenCV file."""
    if isinstance(source, Lens | Camera):
        return source if isinstance(source, Lens) else Lens(source)
    path = presets.find("cameras", source)
    if path.stat().st_size > _MAX_BYTES:
        raise PlantPoseError(f"{path} is over 1 MB, so it is not one camera's file.")
    faults = (
        yaml.YAMLError,
        ElementTree.ParseError,
        PlantPoseError,
        TypeError,
        AttributeError,
        KeyError,
        OverflowError,
    )
    if path.suffix.lower() not in (".yaml", ".yml", ".xml"):
        info = read_document(path, dict[str, Any])
        if not {"ppx", "camera_matrix", "cameraMatrix", "intrinsic_matrix", "K", "k"} & set(info):
            return Lens(read_document(path, Camera), read_document(path, _Distortion).distortion)
    with reading(path, *faults):
        if path.suffix.lower() == ".xml":
            nodes = ElementTree.parse(path).getroot()
            info = {node.tag: (node.findtext("data") or node.text or "").split() for node in nodes}
        elif path.suffix.lower() != ".json":
            # OpenCV's first line is not valid YAML.
            text = re.sub(r"\A%YAML:.*", "", path.read_text(encoding="utf-8-sig"))
            info = next(yaml.load_all(text, _Loader), {}) or {}
        return _from_fields(info)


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


def _from_fields(info: dict[str, Any]) -> Lens:
    """ROS, `rostopic echo`, OpenCV, RealSense and Open3D name the same fields differently."""

    def field(*names: str, default: Any = None) -> Any:
        value = next((info[name] for name in names if name in info), default)
        if value is None:
            raise ValueError(f"it has no `{names[0]}`.")
        return np.array(value["data"] if isinstance(value, dict) else value, dtype=float).ravel()

    model = info.get("distortion_model") or info.get("model") or ""
    if not _MODELS.fullmatch(re.sub("[^a-z]", "", str(model).lower())):
        raise ValueError(f"the distortion model {model} is not supported.")
    if "ppx" in info:
        (fx,), (fy,), (cx,), (cy,) = map(field, ("fx", "fy", "ppx", "ppy"))
        K = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    else:
        K = field("camera_matrix", "cameraMatrix", "K", "k", "intrinsic_matrix").reshape(3, 3)
        # Open3D stores it by columns.
        K = K.T if K[2, :2].any() else K
    size = int(field("image_width", "width").item()), int(field("image_height", "height").item())
    names = (
        "distortion_coefficients",
        "dist_coeffs",
        "distCoeffs",
        "dist_coeff",
        "coeffs",
        "D",
        "d",
    )
    known = any(name in info for name in names) or not any(
        re.search("dist.*co", key) for key in info
    )
    distortion = field(*names, default=() if known else None)
    return Lens(Camera.from_matrix(K, *size), tuple(distortion.tolist()))
